"""COCO results JSON, such as Ultralytics' predictions.json."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from cocoeval_bridge.findings import Findings, InputError, listed, refusal
from cocoeval_bridge.formats.coco_shapes import WrittenMask, check_boxes, check_magnitude, checked_keypoints
from cocoeval_bridge.formats.coco_truth import Category, Image
from cocoeval_bridge.formats.evidence import confident, sightings
from cocoeval_bridge.formats.image_join import join_images
from cocoeval_bridge.formats.json_text import (
    Distinct,
    JsonText,
    WrittenId,
    float_rows,
    packed,
    plain_id,
)
from cocoeval_bridge.formats.mask_checks import checked_masks
from cocoeval_bridge.formats.text import MAX_MAGNITUDE, MAX_ROWS
from cocoeval_bridge.formats.truth import Truth
from cocoeval_bridge.formats.written import ImageKey, Placed, moved_place
from cocoeval_bridge.masks.segmentations import Rle
from cocoeval_bridge.options import Options
from cocoeval_bridge.process_state import collector_paused
from cocoeval_bridge.run import Detections, ResultBoxes, Task, box_area, keypoint_boxes
from cocoeval_bridge.segments import Floats, Ints

WRAPPER_KEYS = ("annotations", "results", "predictions", "detections")
SHAPE_FIELDS: dict[Task, str] = {"bbox": "bbox", "segm": "segmentation", "keypoints": "keypoints"}
OTHER_TASKS: tuple[Task, ...] = ("segm", "keypoints")
FORM = "Results are a list of objects with `image_id`, `category_id`, `bbox` and `score`, all numbers finite."


class _Result(msgspec.Struct, gc=False, kw_only=True):
    image_id: WrittenId | None = None
    file_name: str | None = None
    category_id: WrittenId
    score: float


class _BoxResult(_Result, gc=False, kw_only=True):
    bbox: tuple[float, float, float, float]
    segmentation: msgspec.Raw = msgspec.Raw()
    keypoints: msgspec.Raw = msgspec.Raw()


class _MaskResult(_Result, gc=False, kw_only=True):
    segmentation: WrittenMask
    bbox: tuple[float, ...] | None = None


class _PoseResult(_Result, gc=False, kw_only=True):
    keypoints: tuple[float, ...]
    bbox: tuple[float, ...] | None = None


RESULT_TYPES = {"bbox": _BoxResult, "segm": _MaskResult, "keypoints": _PoseResult}


class JsonPredictions:
    is_text = False

    def __init__(self, text: JsonText, task: Task, findings: Findings) -> None:
        self.name = text.name
        self.category_names: dict[int, str] = {}
        file_names: dict[WrittenId | None, str | None] = {}
        if text.starts_with(b"{"):
            text, file_names = self._unwrap(text, findings)
        with collector_paused():
            self._read_columns(text, task, file_names, findings)
        if not len(self.scores):
            findings.add("empty-results", f"{self.name} holds no detection, so every AP is 0.")

    def place(self, row: int) -> str:
        return f"{self.name}[{row}]"

    def place_on(self, truth: Truth, options: Options, findings: Findings) -> Placed:
        def support(image_rows: Ints) -> int:
            rows = confident(self.scores, truth.objects)
            return len(sightings(truth.objects, rows, image_rows[self.key[rows]], self._rough_boxes(rows, truth)))

        image = join_images(self.name, self.keys, truth, support, options, findings)[self.key]
        kept = np.flatnonzero(image >= 0)
        place = moved_place(self.place, kept)
        boxes = np.zeros((len(image), 4)) if self.boxes is None else self.boxes
        found = Detections(image=image, label=self.category, boxes=boxes, area=box_area(boxes), scores=self.scores)
        shapes = self.shapes
        if len(kept) < len(image):
            found, shapes = found.take(kept), shapes and [shapes[row] for row in kept]

        if options.task == "segm":
            masks = checked_masks(shapes, truth.images.sizes[found.image], place, findings)
            found, extent = replace(found, masks=masks, area=masks.runs.area), masks.runs.boxes
        elif options.task == "keypoints" and truth.point_shape:
            points = checked_keypoints(shapes, truth.point_shape[0], place, findings)
            extent = keypoint_boxes(points)
            found = replace(found, keypoints=points, area=box_area(extent))
        result_boxes: ResultBoxes = "none"
        if self.boxes is None:
            found = replace(found, boxes=extent)
        elif options.task == "segm" and any(isinstance(each, list) for each in shapes):
            found, result_boxes = replace(found, area=box_area(found.boxes)), "size them"
        elif options.task != "bbox":
            result_boxes = "left out"
        return Placed(found, place, result_boxes, self.tasks, self.category_names)

    def _read_columns(self, text: JsonText, task: Task, file_names: dict[Any, str | None], findings: Findings) -> None:
        images, categories, count = Distinct(), Distinct(), 0
        parts: list[tuple[Ints, Ints, Floats]] = []
        boxes: list[Floats | None] = []
        self.shapes: list[Any] = []
        self.tasks: list[Task] = []
        for batch in _decode(text, task):
            if task == "bbox" and batch and not count:
                self.tasks = [
                    other for other in OTHER_TASKS if len(getattr(batch[0], SHAPE_FIELDS[other])) > len("null")
                ]
            if (count := count + len(batch)) > MAX_ROWS:
                raise refusal("over-limit", f"{self.name} passes the limit of {MAX_ROWS:,} detections.")
            keys, names = [each.image_id for each in batch], [each.file_name for each in batch]
            if any(names):
                keys = [pair if pair[1] else pair[0] for pair in zip(keys, names, strict=True)]
            scores = np.frombuffer(packed([each.score for each in batch]))
            parts.append((images.places(keys), categories.places([each.category_id for each in batch]), scores))
            own = [each.bbox for each in batch]
            boxes.append(float_rows(own, 4) if task == "bbox" or all(len(box or ()) == 4 for box in own) else None)
            if task != "bbox":
                self.shapes += [each.segmentation if task == "segm" else packed(each.keypoints) for each in batch]

        self.key, category, self.scores = map(np.concatenate, zip(*parts, strict=True))
        self.keys = [
            ImageKey(*each) if isinstance(each, tuple) else ImageKey(each, file_names.get(each)) for each in images
        ]
        if None in images:
            raise refusal(
                "bad-json", f"{self.place(int(np.argmax(self.key == images[None])))} has no `image_id`. {FORM}"
            )
        self.category = self._category_ids(list(categories), findings)[category]
        check_magnitude(self.scores, self.place, findings)
        whole = [each for each in boxes if each is not None]
        self.boxes = np.concatenate(whole) if len(whole) == len(boxes) else None
        if self.boxes is not None:
            check_boxes(self.boxes, self.place, findings)

    def _category_ids(self, written: list[WrittenId], findings: Findings) -> Ints:
        numbers = [plain_id(each) for each in written]
        if odd := [each for each in numbers if isinstance(each, str) or abs(each) >= MAX_MAGNITUDE]:
            raise refusal(
                "bad-json", f"{self.name}: `category_id` must be a whole number, not {listed(map(repr, odd))}."
            )
        if any(isinstance(each, str) for each in written):
            findings.add("id-types", f"{self.name} has category ids as strings; they were read as numbers.")
        return np.array(numbers, np.int64)

    def _rough_boxes(self, rows: Ints, truth: Truth) -> Floats:
        """Boxes to weigh an image join with, before the images are known."""
        if self.boxes is not None:
            return self.boxes[rows]
        shapes, unheard = [self.shapes[row] for row in rows], Findings()
        if truth.objects.keypoints is not None:
            return keypoint_boxes(checked_keypoints(shapes, truth.objects.keypoints.shape[1], str, unheard))
        largest = truth.images.sizes.max(axis=0)
        sizes = np.array([each.size[::-1] if isinstance(each, Rle) else largest for each in shapes], np.float64)
        return checked_masks(shapes, sizes.clip(0, MAX_MAGNITUDE).astype(np.int64), str, unheard).runs.boxes

    def _unwrap(self, text: JsonText, findings: Findings) -> tuple[JsonText, dict[WrittenId | None, str | None]]:
        """The list inside an object, and the file names that the object gives to image ids."""
        members = {
            key: JsonText(self.name, bytes(raw)) for key, raw in text.decode(dict[str, msgspec.Raw], FORM).items()
        }
        lists = [
            key for key, member in members.items() if member.starts_with(b"[") and key not in ("images", "categories")
        ]
        keys = [key for key in lists if key in WRAPPER_KEYS] or lists
        if len(keys) != 1:
            raise refusal("bad-json", f"{self.name} is an object with no single list of detections in it. {FORM}")
        findings.add("wrapped-results", f"{self.name}: the detections were taken from under {keys[0]!r}.")

        def listing(key: str, shape: Any) -> Any:
            return members[key].decode(shape, f"That is in `{key}`.") if key in members else []

        categories = {plain_id(each.id): each.name for each in listing("categories", list[Category])}
        self.category_names = {key: str(name) for key, name in categories.items() if isinstance(key, int)}
        return members[keys[0]], {each.id: each.file_name for each in listing("images", list[Image])}


def _decode(text: JsonText, task: Task) -> Iterator[list[Any]]:
    try:
        yield from text.decode_list(RESULT_TYPES[task], FORM)
    except InputError as error:
        message = error.findings[0].message
        if "missing required field `score`" in message:
            raise refusal(
                "no-scores",
                f"{message.removesuffix(FORM)}Without scores there is no ranking. If these are labels, give "
                "the model's "
                "predictions instead.",
            ) from None
        if text.has_key("rbox") or ("length 4, got 5" in message and "[0].bbox" in message):
            raise refusal("oriented-boxes", f"{text.name} holds oriented boxes, which are not supported.") from None
        if f"missing required field `{SHAPE_FIELDS[task]}`" in message:
            held = [other for other, key in SHAPE_FIELDS.items() if other != task and text.has_key(key)]
            hint = f"--task {task} needs it." + (f" Try --task {held[-1]}." if held else "")
            raise refusal("bad-json", message.removesuffix(FORM) + hint) from None
        if "`float`, got `null`" in message or "Number out of range" in message:
            raise refusal(
                "not-finite", f"{message.removesuffix(FORM)}A value is NaN, null or infinite. Fix it."
            ) from None
        raise
