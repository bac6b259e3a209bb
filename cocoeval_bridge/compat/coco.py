"""pycocotools' `COCO`, whose index and whose results' dicts are made only when they are asked for."""

import json
import time
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import msgspec
import numpy as np
from pycocotools.coco import COCO as PlainCOCO

from cocoeval_bridge.compat import tables
from cocoeval_bridge.compat.tables import Table, Unusual
from cocoeval_bridge.core.boxes import box_area
from cocoeval_bridge.core.findings import InputError
from cocoeval_bridge.core.process_state import collector_paused, prints_dropped
from cocoeval_bridge.formats.syntax.json_data import JsonData, JsonText, JsonValue
from cocoeval_bridge.tasks import BOXES, KEYPOINTS, MASKS
from cocoeval_bridge.tasks.base import Task

__all__ = ["COCO", "PlainCOCO", "Results"]

INDEX = ("anns", "cats", "imgs", "imgToAnns", "catToImgs")
LISTS = ("annotations", "images", "categories")


class Results(Protocol):
    """What stands in for a result object's dicts."""

    def table(self, task: Task) -> Table:
        """Raises Unusual if the dicts are needed."""

    def given(self) -> Any:
        """For pycocotools' `loadRes`."""


class COCO(PlainCOCO):  # type: ignore[misc]
    """It puts off two things, until `__getattr__` is asked for what they make.

    After `createIndex`, `_to_index` holds the lists to index. After `loadRes`, `_unread` holds the ground truth and
    the `Results` that have no dicts yet.
    """

    def __init__(self, annotation_file: str | PathLike[str] | None = None) -> None:
        super().__init__()
        if annotation_file is None:
            return
        print("loading annotations into memory...")
        start, text = time.time(), Path(annotation_file).read_bytes()
        with collector_paused():
            try:
                dataset = msgspec.json.decode(text)
            except msgspec.MsgspecError:  # such as NaN, which pycocotools reads
                dataset = json.loads(text)
        assert type(dataset) is dict, f"annotation file format {type(dataset)} not supported"
        print(f"Done (t={time.time() - start:0.2f}s)")
        self.dataset = dataset
        self.createIndex()

    @classmethod
    def of_results(cls, labels: Any, results: Results) -> "COCO":
        made = cls.__new__(cls)
        made._unread = labels, results
        return made

    def createIndex(self) -> None:
        print("creating index...")
        self._to_index = {key: list(self.dataset[key]) for key in LISTS if key in self.dataset}
        for name in INDEX:
            self.__dict__.pop(name, None)
        print("index created!")

    def loadRes(self, resFile: Any) -> Any:
        """DETR calls this unbound, so `self` may be a plain `COCO`."""
        start, given = time.time(), str(resFile) if isinstance(resFile, PathLike) else resFile
        try:
            with collector_paused():
                results = _GivenResults(given)
            if not set(results.image_ids) <= set(self.getImgIds()):
                raise Unusual
        except Unusual:
            return PlainCOCO.loadRes(self, given)
        print("Loading and preparing results...")
        if isinstance(given, np.ndarray):
            print("Converting ndarray to lists...", given.shape, sep="\n")
            print(*(f"{row}/{len(given)}" for row in range(0, len(given), 1_000_000)), sep="\n")
        print(f"DONE (t={time.time() - start:0.2f}s)", "creating index...", "index created!", sep="\n")
        return COCO.of_results(self, results)

    def unread_results(self) -> Results | None:
        """Once its dicts have been handed out they may have been changed, so then only they count."""
        return None if self.__dict__.keys() & {"dataset", *INDEX} else self._unread[1]

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        if name in ("dataset", *INDEX) and "_unread" in own and "_to_index" not in own:
            labels, results = own.pop("_unread")
            with prints_dropped():
                made = PlainCOCO.loadRes(labels, results.given())
            own.update({key: getattr(made, key) for key in ("dataset", *INDEX) if key not in own})
        elif name in INDEX and "_to_index" in own:
            plain = PlainCOCO()
            plain.dataset = own.pop("_to_index")
            with prints_dropped():
                plain.createIndex()
            own.update({key: getattr(plain, key) for key in INDEX if key not in own})
        else:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return own[name]


class _GivenResults:
    """`Results` from a file, a list or an N x 7 array. As in `loadRes`, the first says which shape gives all areas."""

    def __init__(self, given: Any) -> None:
        self._kind: Task  # the task whose shape sizes the results
        self._source = Path(given).read_bytes() if type(given) is str else given
        if type(given) is np.ndarray:
            self._source, self._kind = given.copy(), BOXES
            self._table = _of_array(self._source)
        elif type(given) in (str, list):
            self._source = list(given) if type(given) is list else self._source
            self._kind = self._kind_of_first()
            self._table = self._parsed(self._kind)
        else:
            raise Unusual
        self.image_ids = self._table.image_ids

    def table(self, task: Task) -> Table:
        if isinstance(self._source, list) and self._kind in (task, BOXES):
            # pycocotools keeps the caller's dicts, so it sees later edits; only their areas are those of `loadRes`.
            return replace(tables.of_results(self._data(), task), area=self._table.area)
        if task is self._kind:
            return self._table
        if self._kind is not BOXES or isinstance(self._source, np.ndarray):
            raise Unusual
        return self._parsed(task)

    def given(self) -> Any:
        return json.loads(self._source) if isinstance(self._source, bytes) else self._source

    def _data(self) -> JsonData:
        return JsonText("", self._source) if isinstance(self._source, bytes) else JsonValue("", self._source)

    def _kind_of_first(self) -> Task:
        try:
            first = next(self._data().decode_list(dict[str, Any], ""))[0]
        except (InputError, IndexError):
            raise Unusual from None
        first = first if isinstance(self._source, bytes) else self._source[0]
        kind = next((task for task in (BOXES, MASKS, KEYPOINTS) if task.json_field in first), None)
        value = kind and first[kind.json_field]
        # pycocotools computes areas in the numbers' own precision, and loads no polygons.
        is_plain = (
            isinstance(value, dict)
            if kind is MASKS
            else isinstance(value, list) and value and type(value[0]) in (int, float)
        )
        if not kind or not is_plain or "caption" in first:
            raise Unusual
        return kind

    def _parsed(self, task: Task) -> Table:
        table = tables.of_results(self._data(), task)
        if self._kind is BOXES and table.boxes is None:
            raise Unusual
        return replace(table, area=box_area(table.boxes)) if self._kind is BOXES and table.boxes is not None else table


def _of_array(rows: np.ndarray) -> Table:
    if rows.ndim != 2 or rows.shape[1] != 7 or not len(rows) or not (np.abs(rows) < 2**53).all():
        raise Unusual
    ids, image = np.unique(rows[:, 0].astype(np.int64), return_inverse=True)
    boxes, area, scores = (each.astype(np.float64) for each in (rows[:, 1:5], rows[:, 3] * rows[:, 4], rows[:, 5]))
    return Table(ids.tolist(), image, rows[:, 6].astype(np.int64), boxes, None, area, {"score": scores})
