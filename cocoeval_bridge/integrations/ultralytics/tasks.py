"""Each of our tasks as an Ultralytics validator holds it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from cocoeval_bridge.core.boxes import box_area, from_corners, to_corners
from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.masks.rle import counts_of
from cocoeval_bridge.core.masks.segmentations import decode
from cocoeval_bridge.core.masks.sources import Rle
from cocoeval_bridge.core.quadrilaterals import (
    CORNER_VALUES,
    RECTANGLE_VALUES,
    boxes_around,
    corners_of_rectangles,
    enclosed_area,
)
from cocoeval_bridge.core.ragged import Floats, Ints
from cocoeval_bridge.core.run import Objects, Run, Shapes
from cocoeval_bridge.engine.conventions.yolo import POSE_BOX_SHARE
from cocoeval_bridge.tasks import BOXES, KEYPOINTS, MASKS, ORIENTED

Side = dict[str, Any]  # one image's labels or predictions: `cls`, xyxy `bboxes`, and the task's shapes
SAME_LABEL = 0.1  # pixels; float32 and the trainer's rounding of sizes lose far less
FAR = 1e6  # beyond any slack, so that in a `label_table` another class or an unlabelled point always differs
JsonFields = dict[str, list[Any]]  # a value for each detection
_Rows = TypeVar("_Rows", bound=Shapes)


class ValidatorTask:
    """The defaults are those of detection."""

    models: tuple[str, ...] = ("detect", "segment", "pose")  # Ultralytics' tasks whose validation has it
    metric = "box"  # the attribute of the validator's metrics that has its mAP
    is_saved_at_another_size = False  # its shapes are drawn anew for saving
    label_change = "holds labels in float32."  # what reading does to them, after the tool's name

    def captured(self, side: Side) -> Side:
        """A copy of the task's shapes, from the validator's tensors."""
        return {}

    def columns(self, sides: Sequence[Side], saved: Run) -> dict[str, Any]:
        """The shapes of all captured `sides`, with their boxes and areas, for `run.Shapes`."""
        boxes = from_corners(np.concatenate([side["bboxes"] for side in sides]))
        return {"boxes": boxes, "area": box_area(boxes)}

    def unpadded(self, shapes: _Rows, gain: Floats, pad: Floats) -> _Rows:
        """From the network's input to the image's pixels, by each row's [N, 2] `gain` and `pad`. Masks stay."""
        boxes = np.hstack([(shapes.boxes[:, :2] - pad) / gain, shapes.boxes[:, 2:] / gain])
        return replace(shapes, boxes=boxes, area=shapes.area / gain.prod(axis=1))

    def clipped(self, found: _Rows, sizes: Ints) -> _Rows:
        """As it clips them to their images on saving."""
        return replace(found, boxes=from_corners(to_corners(found.boxes).clip(0, np.tile(sizes, 2))))

    def label_table(self, objects: Objects) -> tuple[Floats, Floats]:
        """A row of numbers for each label, and how far each row's may move while it is still the same label."""
        return np.column_stack([objects.label * FAR, objects.boxes]), np.full(len(objects), SAME_LABEL)

    def found_in(self, result: Any) -> Any:
        """The part of what `predict` returns that has the classes and scores; None if it is of another task."""
        return result.boxes

    def of_result(self, result: Any) -> JsonFields:
        """The JSON fields, besides class and score, of what `predict` found on one image."""
        return {"bbox": from_corners(as_floats(result.boxes.xyxy)).tolist()}


class SegmentationTask(ValidatorTask):
    models, metric = ("segment",), "seg"
    is_saved_at_another_size = True

    def captured(self, side: Side) -> Side:
        return {"masks": _as_strings(side["masks"].bool().cpu().numpy() if len(side["cls"]) else [])}

    def columns(self, sides: Sequence[Side], saved: Run) -> dict[str, Any]:
        source = [mask for side in sides for mask in side["masks"]]
        return super().columns(sides, saved) | {"masks": decode(source, _sizes(source))[0]}

    def of_result(self, result: Any) -> JsonFields:
        import torch
        from ultralytics.utils.ops import scale_masks

        if result.masks is None:
            return super().of_result(result)
        # They are at the network's resolution, padding included, unless `retina_masks` was set.
        full = (
            scale_masks(each[None, None].float(), result.orig_shape)[0, 0]
            for each in map(torch.as_tensor, result.masks.data)
        )
        masks = _as_strings(each.gt(0.5).cpu().numpy() for each in full)
        return super().of_result(result) | {
            "segmentation": [{"size": each.size, "counts": each.counts} for each in masks]
        }


class PoseTask(ValidatorTask):
    models, metric = ("pose",), "pose"

    def captured(self, side: Side) -> Side:
        return {"keypoints": as_floats(side["keypoints"])}

    def columns(self, sides: Sequence[Side], saved: Run) -> dict[str, Any]:
        parts = [side["keypoints"] for side in sides if len(side["cls"])]
        columns = super().columns(sides, saved)
        points = _with_third_value(np.concatenate(parts or [np.zeros((0, len(saved.sigmas), 3))]))
        return columns | {"area": columns["area"] * POSE_BOX_SHARE, "keypoints": points}

    def unpadded(self, shapes: _Rows, gain: Floats, pad: Floats) -> _Rows:
        return _with_points_moved(super().unpadded(shapes, gain, pad), lambda xy: (xy - pad[:, None]) / gain[:, None])

    def clipped(self, found: _Rows, sizes: Ints) -> _Rows:
        return _with_points_moved(super().clipped(found, sizes), lambda xy: xy.clip(0, sizes[:, None]))

    def label_table(self, objects: Objects) -> tuple[Floats, Floats]:
        assert objects.keypoints is not None
        (table, slack), is_labelled = super().label_table(objects), objects.keypoints[..., 2] > 0
        xs, ys = (np.where(is_labelled, objects.keypoints[..., axis], -FAR) for axis in (0, 1))
        return np.hstack([table, xs, ys]), slack

    def of_result(self, result: Any) -> JsonFields:
        if result.keypoints is None:
            return super().of_result(result)
        points = _with_third_value(as_floats(result.keypoints.data))
        return super().of_result(result) | {"keypoints": points.reshape(len(points), -1).tolist()}


class OrientedBoxTask(ValidatorTask):
    """Its `bboxes` are a centre, a width, a height and an angle."""

    models = ("obb",)
    label_change = "fits a rectangle to each label after resizing it, in float32."

    def columns(self, sides: Sequence[Side], saved: Run) -> dict[str, Any]:
        rectangles = np.concatenate([side["bboxes"].reshape(-1, RECTANGLE_VALUES) for side in sides])
        return _of_corners(corners_of_rectangles(rectangles, np))

    def unpadded(self, shapes: _Rows, gain: Floats, pad: Floats) -> _Rows:
        assert shapes.corners is not None
        return replace(shapes, **_of_corners((shapes.corners - pad[:, None]) / gain[:, None]))

    def clipped(self, found: _Rows, sizes: Ints) -> _Rows:
        return found

    def label_table(self, objects: Objects) -> tuple[Floats, Floats]:
        """It holds the rectangle around each label, so only the class and the rough place can be compared."""
        centres = objects.boxes[:, :2] + objects.boxes[:, 2:] / 2
        return np.column_stack([objects.label * FAR, centres]), SAME_LABEL + objects.boxes[:, 2:].max(axis=1) / 4

    def found_in(self, result: Any) -> Any:
        return result.obb

    def of_result(self, result: Any) -> JsonFields:
        return {"poly": as_floats(result.obb.xyxyxyxy).reshape(-1, CORNER_VALUES).tolist()}


VALIDATOR_TASKS = {
    BOXES.name: ValidatorTask(),
    MASKS.name: SegmentationTask(),
    KEYPOINTS.name: PoseTask(),
    ORIENTED.name: OrientedBoxTask(),
}


def task_for(model_task: str, chosen: str | None) -> str:
    """Our task for a model of one of Ultralytics' tasks: the chosen one, or else the first that it has."""
    has = [name for name, each in VALIDATOR_TASKS.items() if model_task in each.models]
    chosen = chosen or next(iter(has), "")
    if chosen not in has:
        instead = " or ".join(f"`--task {each}`" for each in has)
        remedy = f"Give {instead}, not {chosen}." if has else "It has no detection AP to check."
        raise refusal("bad-option", f"This is a model for Ultralytics' task {model_task!r}. {remedy}")
    return chosen


def as_floats(tensor: Any) -> Floats:
    return np.array(tensor.detach().cpu().double().numpy() if hasattr(tensor, "detach") else tensor, np.float64)


def _of_corners(corners: Floats) -> dict[str, Any]:
    return {"corners": corners, "boxes": boxes_around(corners, np), "area": enclosed_area(corners)}


def _with_third_value(points: Floats) -> Floats:
    return np.pad(points, ((0, 0), (0, 0), (0, 3 - points.shape[2])), constant_values=1)


def _with_points_moved(shapes: _Rows, move: Callable[[Floats], Floats]) -> _Rows:
    assert shapes.keypoints is not None
    return replace(
        shapes, keypoints=np.concatenate([move(shapes.keypoints[..., :2]), shapes.keypoints[..., 2:]], axis=2)
    )


def _as_strings(bitmaps: Iterable[Any]) -> list[Rle]:
    source = [Rle(bitmap.shape, counts_of(bitmap)) for bitmap in bitmaps]
    return decode(source, _sizes(source))[0].as_strings(_sizes(source))


def _sizes(masks: Sequence[Rle]) -> Ints:
    return np.array([each.size[::-1] for each in masks], np.int64).reshape(-1, 2)
