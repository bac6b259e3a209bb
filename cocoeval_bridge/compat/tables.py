"""Annotations and results as columns, taken exactly as pycocotools takes them: nothing is repaired or guessed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import msgspec
import numpy as np

from cocoeval_bridge.core.findings import Findings, InputError
from cocoeval_bridge.core.ragged import Floats, Ints
from cocoeval_bridge.core.written import WrittenId, WrittenShapes, check_magnitude, packed
from cocoeval_bridge.formats.coco.results import JsonResults
from cocoeval_bridge.formats.syntax.json_data import Distinct, JsonData, JsonValue, box_rows
from cocoeval_bridge.tasks.base import Task


class Unusual(Exception):
    """Only pycocotools itself can say what it makes of this."""


@dataclass(frozen=True)
class Table:
    """The annotations or the results of a `COCO` object, in its order."""

    image_ids: Sequence[Any]  # distinct
    image: Ints  # [N], a place in `image_ids`
    category: Ints  # [N], ids
    boxes: Floats | None = None  # [N, 4], xywh
    values: Any = None  # each row's mask as JSON has it; or keypoints, packed or as [N, points, 3]
    area: Floats | None = None  # None: the shape's own
    numbers: dict[str, Floats] = field(default_factory=dict)  # `score`; or `iscrowd` and `num_keypoints`

    def shapes(self) -> WrittenShapes:
        has_box, is_array = np.full(len(self.image), self.boxes is not None), isinstance(self.values, np.ndarray)
        boxes = np.zeros((len(self.image), 4)) if self.boxes is None else self.boxes
        made = WrittenShapes(place=str, image=self.image, category=self.category, boxes=boxes, has_box=has_box)
        return replace(made, points=self.values) if is_array else replace(made, json_values=self.values)


def of_results(data: JsonData, task: Task) -> Table:
    """From results that have not been through `loadRes`."""
    findings = Findings()
    try:
        results = JsonResults(data, task, findings)
    except InputError:
        raise Unusual from None
    parsed = results.detections(None, "last", findings)
    if findings.items:
        raise Unusual
    shapes = parsed.shapes
    boxes = shapes.boxes if shapes.has_box.all() else None
    ids = [key.id for key in results.keys]
    return Table(ids, shapes.image, shapes.category, boxes, shapes.json_values, numbers={"score": parsed.scores})


def of_annotations(annotations: list[Any], task: Task, numbers: tuple[str, ...]) -> Table:
    """From the dicts of a `COCO` object, each of which must have these numeric fields and its `area`."""
    has_boxes = task.only_boxes or (task.needs_box and "score" not in numbers)
    try:
        rows = JsonValue("", annotations).decode(list[_row_type(task, numbers, has_boxes)], "")  # type: ignore[misc]
    except InputError:
        raise Unusual from None
    try:
        columns = {name: np.frombuffer(packed([getattr(each, name) for each in rows])) for name in ("area", *numbers)}
        category = np.frombuffer(packed([each.category_id for each in rows], "q"), np.int64)
    except Exception:  # text in a number's place
        raise Unusual from None
    images, findings = Distinct(), Findings()
    image = images.places([each.image_id for each in rows])
    boxes = box_rows([each.bbox for each in rows]) if has_boxes else None
    for column in (*columns.values(), *([] if boxes is None else [boxes])):
        check_magnitude(column.copy(), str, findings)
    if findings.items:
        raise Unusual
    values = None if task.only_boxes else task.compact([getattr(each, task.json_field) for each in rows])
    return Table(list(images), image, category, boxes, values, columns.pop("area"), columns)


@cache
def _row_type(task: Task, numbers: tuple[str, ...], has_boxes: bool) -> Any:
    """Text is let through as text, since pycocotools does not read "1" as 1."""
    fields: dict[str, Any] = dict.fromkeys(("image_id", "category_id"), WrittenId)
    fields |= dict.fromkeys(("area", *numbers), bool | float | str)
    fields |= {task.json_field: task.json_type} | ({"bbox": tuple[float, float, float, float]} if has_boxes else {})
    return msgspec.defstruct("Row", list(fields.items()), gc=False)
