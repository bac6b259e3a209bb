"""COCO results JSON, such as Ultralytics' predictions.json."""

import math
import operator
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from typing import Any, Literal

import msgspec
import numpy as np

from cocoeval_bridge.core.findings import Findings, InputError, listed, refusal
from cocoeval_bridge.core.limits import MAX_MAGNITUDE, MAX_ROWS
from cocoeval_bridge.core.options import CategoryIds, ScoreColumn
from cocoeval_bridge.core.quadrilaterals import RECTANGLE_VALUES
from cocoeval_bridge.core.ragged import Floats, Ints
from cocoeval_bridge.core.written import WrittenId, WrittenShapes, check_magnitude, packed, plain_id
from cocoeval_bridge.formats.coco.annotations import FIVE_VALUES, Category, Image, other_tasks
from cocoeval_bridge.formats.parsed import ImageKey, ParsedDetections, PointShape
from cocoeval_bridge.formats.syntax.json_data import Distinct, JsonData, WrongShape, box_rows
from cocoeval_bridge.tasks import BOXES, MASKS, ORIENTED, TASKS
from cocoeval_bridge.tasks.base import Task

WRAPPER_KEYS = ("annotations", "results", "predictions", "detections")
ORIENTED_FIELDS = ORIENTED.json_fields.keys() - MASKS.json_fields.keys()
PYCOCOTOOLS_SIZES = " Plain pycocotools sizes a mask by its pixels, which can change APs, APm and APl."
FORM = "Results are a list of objects with `image_id`, `category_id`, `bbox` and `score`, all numbers finite."


@dataclass(frozen=True)
class ModelResults:
    """Results in memory whose category ids are a model's class indices, with the names of those classes."""

    rows: list[dict[str, Any]]
    names: Mapping[int, str]


class _Result(msgspec.Struct, gc=False, kw_only=True):
    image_id: WrittenId | None = None
    file_name: str | None = None
    category_id: WrittenId
    score: float


class _BareBox(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """COCO's own four fields. Most large files have no other, and are read a tenth faster for knowing so."""

    image_id: WrittenId
    category_id: WrittenId
    bbox: tuple[float, float, float, float]
    score: float


@cache
def _result_type(task: Task, field: str, deferred: Any) -> Any:
    """A result must have the task's shape in `field`. Boxes may come with other shapes, and other shapes with a box."""
    others: list[Any] = [(other.json_field, deferred, None) for other in other_tasks() if other.json_field != field]
    if not task.only_boxes:
        others.append(("bbox", deferred if task.is_polygon else tuple[float, ...] | None, None))
    return msgspec.defstruct(
        "Result", [(field, task.json_fields[field]), *others], bases=(_Result,), gc=False, kw_only=True
    )


class JsonResults:
    """One of `parsed.Predictions`."""

    key_files: Sequence[str] = ()
    numbering: CategoryIds | Literal["named"] = "as-written"
    score_columns: Sequence[ScoreColumn] = ()

    def __init__(self, data: JsonData, task: Task | None, findings: Findings) -> None:
        """With no `task`, as boxes; or as oriented boxes, if it has only those."""
        self.name = data.name
        self.category_names: Mapping[int, str] = {}
        self._file_names: dict[WrittenId | None, str | None] = {}
        if data.is_a(dict):
            data = self._unwrap(data, findings)
        self._first = _first_result(data)
        self.only_oriented = "bbox" not in self._first and bool(self._first.keys() & ORIENTED_FIELDS)
        task = task or (ORIENTED if self.only_oriented else BOXES)
        with suppress(WrongShape):
            if task.only_boxes:
                self.keys, self._detections = self._parse(data, task, findings, is_bare=True)
                return
        try:
            self.keys, self._detections = self._parse(data, task, findings)
        except WrongShape as error:
            if not (task.only_boxes and self._parse_shapes_as_boxes(data, findings)):
                raise _diagnosis(data, task) or error from None

    def __len__(self) -> int:
        return len(self._detections.scores)

    def detections(
        self, point_shape: PointShape | None, score_column: ScoreColumn, findings: Findings
    ) -> ParsedDetections:
        return self._detections

    def _place(self, row: int) -> str:
        return f"{self.name}[{row}]"

    def _parse(
        self, data: JsonData, task: Task, findings: Findings, is_bare: bool = False
    ) -> tuple[list[ImageKey], ParsedDetections]:
        images, count, text_ids = Distinct(), 0, False
        parts: list[tuple[Ints, Ints, Floats, Floats]] = []
        values: list[Any] = []
        holds: list[Task] = []
        form = FORM.replace("`bbox`", f"`{task.json_field}` ({task.json_form})") if task.is_polygon else FORM
        all_have_boxes = not task.is_polygon
        field = next((each for each in task.json_fields if not data.is_blank(self._first.get(each))), task.json_field)
        for batch in data.decode_list(_BareBox if is_bare else _result_type(task, field, data.deferred), form):
            if batch and not count and not is_bare:
                others = (each for each in other_tasks() if each is not task and each.json_field != field)
                holds = [each for each in others if not data.is_blank(getattr(batch[0], each.json_field))]
                is_turned = any(not data.is_blank(self._first.get(each)) for each in ORIENTED_FIELDS)
                holds += [ORIENTED] if is_turned and task.only_boxes and ORIENTED not in holds else []
            if (count := count + len(batch)) > MAX_ROWS:
                raise refusal("over-limit", f"{self.name} passes the limit of {MAX_ROWS:,} detections.")
            keys, names = [each.image_id for each in batch], [] if is_bare else [each.file_name for each in batch]
            if any(names):
                keys = [pair if pair[1] else pair[0] for pair in zip(keys, names, strict=True)]
            boxes = [each.bbox for each in batch]
            if not task.only_boxes:
                all_have_boxes = all_have_boxes and all(boxes) and set(map(len, boxes)) <= {4}
                values.append(task.compact(list(map(operator.attrgetter(field), batch))))
            scores = np.frombuffer(packed([each.score for each in batch]))
            ids = [each.category_id for each in batch]
            try:
                category = np.frombuffer(packed(ids, "q"), np.int64)
            except struct.error:  # not all are plain whole numbers
                category, text_ids = self._whole_numbers(ids), text_ids or str in map(type, ids)
            parts.append((images.places(keys), category, scores, box_rows(boxes if all_have_boxes else ())))

        image, category, scores, all_boxes = map(np.concatenate, zip(*parts, strict=True))
        self._whole_numbers([int(category.min(initial=0)), int(category.max(initial=0))])
        if text_ids:
            findings.add("id-types", f"{self.name} has category ids as strings; they were read as numbers.")
        if None in images:
            row = int(np.argmax(image == images[None]))
            raise refusal("bad-json", f"{self._place(row)} has no `image_id`. {FORM}")
        shapes = WrittenShapes(
            place=self._place,
            image=image,
            category=category,
            boxes=all_boxes if all_have_boxes else np.zeros((count, 4)),
            has_box=np.full(count, all_have_boxes),
            json_values=None if task.only_boxes else task.joined(values),
        )
        for column in (scores, shapes.boxes):
            check_magnitude(column, self._place, findings)
        shapes = task.decoded(shapes, findings)
        if MASKS in holds and task.needs_points and not all_have_boxes:
            message = "Plain pycocotools would size each result by its `segmentation`, and print other APm and APl."
            findings.add("bbox-sizes-differ", f"{self.name}: {message} Here the {task.plural} size it.")
        named = (each if isinstance(each, tuple) else (each, self._file_names.get(each)) for each in images)
        return [ImageKey(*each) for each in named], ParsedDetections(shapes=shapes, scores=scores, holds=holds)

    def _parse_shapes_as_boxes(self, data: JsonData, findings: Findings) -> bool:
        """As pycocotools does for results that have masks or keypoints and no `bbox`. Says whether they are such."""
        for task in other_tasks():
            with suppress(WrongShape):
                if "bbox" in self._first or all(data.is_blank(self._first.get(each)) for each in task.json_fields):
                    continue
                self.keys, parsed = self._parse(data, task, findings)
                boxes = task.rough_extent(parsed.shapes, np.zeros(2, np.int64), 0, findings)
                shapes = replace(
                    parsed.shapes, boxes=boxes, has_box=np.ones(len(boxes), bool), json_values=None, polygons=None
                )
                self._detections = replace(parsed, shapes=shapes, holds=[task])
                findings.add(
                    "boxes-from-shapes",
                    f"{self.name} has no `bbox`, so the boxes around its {task.plural} were scored, each at "
                    f"its own size.{PYCOCOTOOLS_SIZES * (not task.is_polygon)}",
                )
                return True
        return False

    def _whole_numbers(self, category_ids: list[WrittenId]) -> Ints:
        numbers = {each: plain_id(each) for each in dict.fromkeys(category_ids)}
        if odd := [each for each in numbers.values() if isinstance(each, str) or abs(each) >= MAX_MAGNITUDE]:
            message = f"`category_id` must be a whole number, not {listed(map(repr, odd))}."
            raise refusal("bad-json", f"{self.name}: {message}")
        return np.array([numbers[each] for each in category_ids], np.int64)

    def _unwrap(self, data: JsonData, findings: Findings) -> JsonData:
        """The list inside an object. The object may also name the images and categories."""
        deferred = data.decode(dict[str, data.deferred], FORM)  # type: ignore[name-defined]
        members = {key: data.part(self.name, value) for key, value in deferred.items()}
        lists = [key for key, member in members.items() if member.is_a(list) and key not in ("images", "categories")]
        keys = [key for key in lists if key in WRAPPER_KEYS] or lists
        if len(keys) != 1:
            raise refusal("bad-json", f"{self.name} is an object with no single list of detections in it. {FORM}")
        findings.add("wrapped-results", f"{self.name}: the detections were taken from under {keys[0]!r}.")

        def listing(key: str, shape: Any) -> Any:
            return members[key].decode(shape, f"That is in `{key}`.") if key in members else []

        categories = {plain_id(each.id): each.name for each in listing("categories", list[Category])}
        self.category_names = {key: str(name) for key, name in categories.items() if isinstance(key, int)}
        self._file_names = {each.id: each.file_name for each in listing("images", list[Image])}
        return members[keys[0]]


def plain_results(given: Any) -> Any:
    """The list behind a `COCO` object, or behind pycocotools' array. Anything else stays as it is."""
    if isinstance(dataset := getattr(given, "dataset", None), dict):
        return dataset.get("annotations", [])
    if getattr(given, "ndim", 0) != 2:
        return given
    if given.shape[1] != 7 or not hasattr(given, "tolist"):
        raise refusal(
            "bad-json", "An array of results has 7 columns: image id, left, top, width, height, score, category."
        )
    return [{"image_id": row[0], "bbox": row[1:5], "score": row[5], "category_id": row[6]} for row in given.tolist()]


def _first_result(data: JsonData) -> dict[str, Any]:
    """Empty if there is none, or if the file has a fault, which parsing it will report."""
    with suppress(InputError, IndexError):
        return next(data.decode_list(dict[str, data.deferred], FORM))[0]  # type: ignore[name-defined]
    return {}


def _diagnosis(data: JsonData, task: Task) -> InputError | None:
    """For results that did not decode: the first one with a fault that we can say more about than its type."""
    with suppress(InputError):
        for row, result in enumerate(chain.from_iterable(data.decode_list(dict[str, Any], FORM))):
            if fault := _usual_fault(result, task):
                return refusal(fault[0], f"{data.name}: the result at `$[{row}]` {fault[1]}")
    return None


def _usual_fault(result: dict[str, Any], task: Task) -> tuple[str, str] | None:
    """(code, message)"""
    box, shape = result.get("bbox"), result.get(task.json_field)
    if "score" not in result:
        message = "Without scores there is no ranking. If these are labels, give the model's predictions instead."
        return "no-scores", f"has no `score`. {message}"
    if isinstance(box, list) and len(box) == RECTANGLE_VALUES and not result.keys() & ORIENTED_FIELDS:
        return "oriented-boxes", FIVE_VALUES
    if not result.keys() & task.json_fields:
        held = [f" Try `--task {other.name}`." for other in TASKS.values() if other.json_field in result]
        return "bad-json", f"has no `{task.json_field}`, and `--task {task.name}` needs it.{''.join(held[-1:])}"
    if _is_not_finite(result["score"]) or any(_is_not_finite(each) for each in (box, shape) if each is not None):
        return "not-finite", "has a value that is NaN, null or infinite. Fix it."
    return None


def _is_not_finite(value: Any, depth: int = 2) -> bool:
    if isinstance(value, list | tuple):
        return depth > 0 and any(_is_not_finite(each, depth - 1) for each in value)
    return value is None or (isinstance(value, float) and not math.isfinite(value))
