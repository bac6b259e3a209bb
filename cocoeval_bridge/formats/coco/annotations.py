"""A COCO annotation file."""

import math
import operator
import struct
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from types import NoneType
from typing import Any

import msgspec
import numpy as np

from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.core.findings import Findings, InputError, Place, refusal
from cocoeval_bridge.core.limits import MAX_MAGNITUDE
from cocoeval_bridge.core.quadrilaterals import RECTANGLE_VALUES
from cocoeval_bridge.core.ragged import Bools, Floats, Ints
from cocoeval_bridge.core.run import COCO_JSON
from cocoeval_bridge.core.written import WrittenId, WrittenShapes, packed
from cocoeval_bridge.formats.coco.lvis import IMAGE_FIELDS, with_lvis_fields
from cocoeval_bridge.formats.parsed import ParsedTruth, PointShape
from cocoeval_bridge.formats.syntax.json_data import Distinct, JsonData, box_rows
from cocoeval_bridge.tasks import KEYPOINTS, TASKS
from cocoeval_bridge.tasks.base import Task

FORM = "A COCO annotation file is an object with `images`, `annotations` and `categories`."
NUMERIC_FIELDS = ("area", "iscrowd", "ignore", "num_keypoints")
BENCHMARK_KEY = "cocoeval_bridge_benchmark"  # in `info`, so that a converted file is scored as its source was
POSES_COUNTED = 200
NO_BOX = (0.0,) * 4
FIVE_VALUES = (
    "has five values in `bbox`, whose angle tools measure in different ways. Write an oriented box as `poly` (four "
    "corners) or as `rbox` (centre, width, height, and radians from x towards y)."
)


class Image(msgspec.Struct, gc=False):
    id: WrittenId
    file_name: str | None = None
    width: float | None = None
    height: float | None = None


class Category(msgspec.Struct, gc=False):
    id: WrittenId
    name: str | int | None = None
    keypoints: list[Any] | None = None
    supercategory: Any = None
    frequency: Any = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: WrittenId
    category_id: WrittenId
    id: WrittenId | None = None
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | str | None = None
    ignore: bool | float | None = None
    num_keypoints: int | str | None = None


def other_tasks() -> list[Task]:
    """Those whose shape has a field beside `bbox`."""
    return [task for task in TASKS.values() if not task.only_boxes]


@cache
def _file_type(deferred: Any) -> Any:
    """The whole file, with each task's geometry deferred."""
    fields = dict.fromkeys(field for task in other_tasks() for field in task.json_fields)
    geometry = [(field, deferred, None) for field in fields]
    annotation: Any = msgspec.defstruct("Annotation", geometry, bases=(_Annotation,), gc=False)
    of_lvis = [("coco_url", Any, None), *((field, deferred, None) for field in IMAGE_FIELDS)]
    image: Any = msgspec.defstruct("Image", of_lvis, bases=(Image,), gc=False)
    lists = [("images", list[image]), ("categories", list[Category])]
    labels: Any = ("annotations", list[annotation], [])  # a test server's list of images has none
    return msgspec.defstruct("File", [*lists, labels, ("info", deferred, msgspec.UNSET)])


def parse_annotations(data: JsonData, findings: Findings) -> ParsedTruth:
    if data.is_a(list):
        raise refusal("bad-json", f"{data.name} is a list, as results are. {FORM} The ground truth comes first.")
    file = data.decode(_file_type(data.deferred), FORM)
    if not file.images or not file.categories:
        raise refusal("bad-dataset", f"{data.name} lists no images or no categories. {FORM}")
    is_lvis = any(each.neg_category_ids is not None for each in file.images)
    if file.info is msgspec.UNSET and not is_lvis:
        message = "has no `info`, on which pycocotools 2.0.9 and 2.0.10 stop with a KeyError. No number depends on it."
        findings.add("missing-info", f"{data.name} {message}")

    annotations, geometry = file.annotations, _Geometry(data, file.annotations)
    image_keys, class_keys = Distinct(), Distinct()
    image = image_keys.places([each.image_id for each in annotations])
    category = class_keys.places([each.category_id for each in annotations])
    image_ids = [each.id for each in file.images]
    if any(isinstance(key, float) and not math.isfinite(key) for key in (*image_ids, *image_keys, *class_keys)):
        raise refusal("not-finite", f"{data.name} has NaN or infinity as an id.")
    stated_boxes = [each.bbox or () for each in annotations]
    lengths = np.fromiter(map(len, stated_boxes), np.int64, len(annotations))
    if (lengths == RECTANGLE_VALUES).any():
        raise refusal("oriented-boxes", f"{geometry.place(int(np.argmax(lengths == RECTANGLE_VALUES)))} {FIVE_VALUES}")
    if (lengths != 4).any():
        stated_boxes = [each if len(each) == 4 else NO_BOX for each in stated_boxes]
    boxes = box_rows(stated_boxes)

    sizes = np.array([(each.width or 0, each.height or 0) for each in file.images])
    point_count = geometry.usual_point_count() or len(file.categories[0].keypoints or ())
    parsed = ParsedTruth(
        format=COCO_JSON,
        name=data.name,
        image_ids=image_ids,
        image_names=[each.file_name or "" for each in file.images],
        image_sizes=np.nan_to_num(sizes).clip(0, MAX_MAGNITUDE).astype(np.int64),
        class_ids=[each.id for each in file.categories],
        class_names=[str(each.id if each.name is None else each.name) for each in file.categories],
        has_root=_has_root(file.categories),
        shapes=WrittenShapes(place=geometry.place, image=image, category=category, boxes=boxes, has_box=lengths == 4),
        image_keys=list(image_keys),
        class_keys=list(class_keys),
        annotation_ids=[each.id for each in annotations],
        fields={name: _numbers(annotations, name, geometry.place, findings) for name in NUMERIC_FIELDS},
        other_fields=geometry,
        holds=[task for task in other_tasks() if (point_count if task.needs_points else geometry.any_with(task))],
        point_shape=PointShape(point_count, 3) if point_count else None,
    )
    parsed = with_lvis_fields(parsed, data, file.images, file.categories, findings) if is_lvis else parsed
    return replace(parsed, benchmark=_stated_benchmark(data, file.info) or parsed.benchmark)


def _stated_benchmark(data: JsonData, info: Any) -> str | None:
    if info is msgspec.UNSET:
        return None
    with suppress(InputError):  # `info` may hold anything
        stated = str(data.part("info", info).decode(dict[str, Any], "").get(BENCHMARK_KEY))
        return stated if stated in BENCHMARKS else None
    return None


def _has_root(categories: Sequence[Category]) -> bool:
    first, *others = categories
    return first.id == 0 and bool(others) and all(first.name in (each.supercategory, each.name) for each in others)


def _numbers(annotations: Sequence[Any], name: str, place: Place, findings: Findings) -> Floats:
    values = list(map(operator.attrgetter(name), annotations))
    if not values or (values[0] is None and values.count(None) == len(values)):
        return np.full(len(values), np.nan)
    if NoneType in set(map(type, values)):
        values = [math.nan if each is None else each for each in values]
    try:
        numbers = np.frombuffer(packed(values)).copy()
        odd = (np.floor(numbers) < numbers) if name == "iscrowd" else np.zeros(0, bool)
    except struct.error:  # text, or a whole number beyond float64
        numbers = np.array([_spelled(each, f"{place(row)}: `{name}`") for row, each in enumerate(values)])
        odd = np.array([isinstance(each, str) for each in values])
    if np.isinf(numbers).any():
        raise refusal("not-finite", f"An annotation's `{name}` is infinite or absurdly large.")
    message = f'`{name}` is text or a fraction, and was read for what it says. To pycocotools, even "0" is not 0.'
    findings.add_at("field-types", np.flatnonzero(odd), place, message)
    return numbers


def _spelled(value: object, where: str) -> float:
    text = str(value).lower()
    try:
        return float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        raise refusal("bad-json", f"{where} must be a number, not {value!r}.") from None


class _Geometry:
    """The annotations' deferred fields, as `OtherFields`."""

    def __init__(self, data: JsonData, annotations: Sequence[Any]) -> None:
        self._data, self._annotations = data, annotations

    def place(self, row: int) -> str:
        return f"{self._data.name} annotations[{row}]"

    def any_with(self, task: Task) -> bool:
        return self._any_has(task.json_field)

    def _field(self, task: Task) -> str:
        """The first of the task's fields that the file uses."""
        return (
            next(filter(self._any_has, task.json_fields), task.json_field)
            if task.other_json_fields
            else task.json_field
        )

    def _any_has(self, field: str) -> bool:
        values = map(operator.attrgetter(field), self._annotations)
        return not all(map(self._data.is_blank, filter(partial(operator.is_not, None), values)))

    def rows_with(self, task: Task, rows: Ints) -> Bools:
        return np.array([not self._data.is_blank(each) for each in self._deferred(task, rows)], bool)

    def values(self, task: Task, rows: Ints) -> Sequence[Any]:
        return task.compact(self._decoded(task, rows))

    def usual_point_count(self) -> int:
        """Among the first poses. One with another count is refused later, if poses are scored at all."""
        if not self.any_with(KEYPOINTS):
            return 0
        posed = (row for row, each in enumerate(self._annotations) if not self._data.is_blank(each.keypoints))
        poses = self._decoded(KEYPOINTS, np.array(list(islice(posed, POSES_COUNTED))))
        counts = Counter(len(points) // 3 for points in poses if points)
        return max(counts, key=counts.__getitem__, default=0)

    def _deferred(self, task: Task, rows: Ints) -> list[Any]:
        field = self._field(task)
        return [getattr(self._annotations[row], field) for row in rows.tolist()]

    def _decoded(self, task: Task, rows: Ints) -> list[Any]:
        field = self._field(task)
        values, shape = self._deferred(task, rows), task.json_fields[field] | None
        remedy = f"That is in `{field}`, which holds {task.json_form}."
        with suppress(InputError):
            return self._data.parts(values).decode(list[shape], remedy)  # type: ignore[valid-type]
        # One by one, to name the place.
        places = map(self.place, rows.tolist())
        return [self._data.part(*each).decode(shape, remedy) for each in zip(places, values, strict=True)]
