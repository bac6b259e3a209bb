"""A Run as COCO JSON. `convert` writes it and the reference reads it."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import msgspec
import numpy as np

from cocoeval_bridge.core.files import Content
from cocoeval_bridge.core.process_state import collector_paused
from cocoeval_bridge.core.ragged import Ints
from cocoeval_bridge.core.run import DEFAULT_BENCHMARK, EVERY_ROW, Run, Shapes
from cocoeval_bridge.formats.coco.annotations import BENCHMARK_KEY
from cocoeval_bridge.formats.coco.lvis import IMAGE_FIELDS
from cocoeval_bridge.tasks import TASKS
from cocoeval_bridge.version import VERSION

BATCH_ROWS = 5_000
_ENCODER = msgspec.json.Encoder(enc_hook=np.ndarray.tolist)


def coco_files(run: Run, with_predictions: bool = True) -> dict[str, Content]:
    """The files that plain pycocotools takes, and what their ids stand for."""
    files: dict[str, Content] = {"id_maps.json": id_maps_json(run), "ground_truth.json": ground_truth_json(run)}
    return files | ({"predictions.json": results_in_parts(run, for_plain_loading=True)} if with_predictions else {})


def ground_truth_json(
    run: Run, rows: Ints | None = None, images: Ints | None = None, classes: slice = EVERY_ROW
) -> bytes:
    """The annotation file; with `rows`, `images` and `classes`, only those objects, images and categories."""
    objects, names, ids = run.objects, run.images.names, run.images.ids
    rows = np.arange(len(objects)) if rows is None else rows
    columns = {
        "id": rows + 1,  # not `objects.ids`: pycocotools takes a match to id 0 for no match
        "bbox": objects.boxes[rows],
        "area": objects.area[rows],
        "iscrowd": objects.crowd[rows] * 1,
    }
    columns |= _id_columns(run, objects, rows, np.array(ids, object)) | TASKS[run.task].json_columns(objects, rows)
    if objects.ignore.any() and "num_keypoints" not in columns:  # for a benchmark's own subclass of COCOeval
        columns["ignore"] = objects.ignore[rows] * 1
    images = np.arange(len(ids)) if images is None else images
    listing: dict[str, Any] = {"id": [ids[row] for row in images], "file_name": [names[row] for row in images]}
    info = {"description": f"Converted from {run.source.format} by cocoeval-bridge {VERSION}"}
    categories = {"id": run.classes.ids[classes], "name": run.classes.names[classes]}
    if run.images.checks:
        listing |= {name: [run.images.checks[row][side] for row in images] for side, name in enumerate(IMAGE_FIELDS)}
        categories["frequency"] = run.classes.frequencies[classes]
    return _ENCODER.encode(
        {
            "info": info if run.benchmark == DEFAULT_BENCHMARK else info | {BENCHMARK_KEY: run.benchmark},
            "images": msgspec.Raw(
                _records(listing | dict(zip(("width", "height"), run.images.sizes[images].T, strict=True)))
            ),
            "categories": msgspec.Raw(_records(categories)),
            "annotations": msgspec.Raw(_records(columns)),
        }
    )


def results_json(run: Run, rows: Ints | None = None) -> bytes:
    """The results file, with each shape as its own file had it."""
    return b"".join(results_in_parts(run, rows))


def results_in_parts(run: Run, rows: Ints | None = None, for_plain_loading: bool = False) -> Iterator[bytes]:
    """The results file in pieces, so that a large one need never be in memory whole.

    With `for_plain_loading`, shapes take the form that `COCO.loadRes` needs: it loads no polygons, for one.
    """
    found, task = run.detections, TASKS[run.task]
    image_ids = np.array(run.images.ids, object)

    def columns(batch: slice) -> dict[str, Any]:
        own = np.arange(*batch.indices(len(found))) if rows is None else rows[batch]
        sizes = run.images.sizes.take(found.image[own], axis=0) if for_plain_loading else None
        made = _id_columns(run, found, own, image_ids) | task.json_columns(found, own, sizes)
        if task.only_boxes or run.source.result_boxes == "gives-size":
            made["bbox"] = found.boxes.take(own, axis=0)
        return made | {"score": found.scores[own]}

    return _in_parts(columns, len(found if rows is None else rows))


def id_maps_json(run: Run) -> bytes:
    """What each id of the converted files stands for."""
    written = {category: key for key, category in run.source.category_map.items()}
    categories = [
        {"id": key, "name": name, "class_index": index, "predicted_as": written.get(key)}
        for index, (key, name) in enumerate(zip(run.classes.ids, run.classes.names, strict=True))
    ]
    images = msgspec.Raw(_records({"id": run.images.ids, "file_name": run.images.names}))
    return msgspec.json.format(_ENCODER.encode({"images": images, "categories": categories}), indent=1)


def _id_columns(run: Run, shapes: Shapes, rows: Ints, image_ids: np.ndarray) -> dict[str, Any]:
    category_ids = np.array(run.classes.ids, np.int64)
    return {"image_id": image_ids[shapes.image[rows]], "category_id": category_ids[shapes.label[rows]]}


def _records(columns: Mapping[str, Any]) -> bytes:
    """A JSON list with an object for each row of the columns."""
    count = len(next(iter(columns.values())))
    return b"".join(_in_parts(lambda batch: {name: column[batch] for name, column in columns.items()}, count))


def _in_parts(columns_of: Callable[[slice], Mapping[str, Any]], count: int) -> Iterator[bytes]:
    yield b"["
    for start in range(0, count, BATCH_ROWS):
        with collector_paused():
            columns = columns_of(slice(start, start + BATCH_ROWS))
            lists = [each.tolist() if isinstance(each, np.ndarray) else each for each in columns.values()]
            part = _ENCODER.encode(list(map(_record_type(tuple(columns)), *lists)))
            del lists
        yield b"," * bool(start) + part[1:-1]
    yield b"]"


@cache
def _record_type(fields: tuple[str, ...]) -> Any:
    return msgspec.defstruct("Record", fields, gc=False)
