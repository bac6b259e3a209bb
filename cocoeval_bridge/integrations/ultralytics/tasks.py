"""Each of our tasks as an Ultralytics validator holds it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cocoeval_bridge.core.boxes import box_area
from cocoeval_bridge.core.masks.rle import counts_of
from cocoeval_bridge.core.masks.segmentations import Rle, decode
from cocoeval_bridge.core.ragged import Floats, Ints
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.engine.conventions.ultralytics import POSE_BOX_SHARE
from cocoeval_bridge.tasks import BOXES, KEYPOINTS, MASKS

Side = dict[str, Any]  # one image's labels or predictions: `cls`, xyxy `bboxes`, and the task's shapes


class ValidatorTask:
    """The defaults are those of detection."""

    metric = "box"  # the attribute of the validator's metrics that has its mAP
    is_saved_at_another_size = False  # its shapes are drawn anew for saving, which happens only with `save_json`

    def captured(self, side: Side) -> Side:
        """A copy of the task's shapes, from the validator's tensors."""
        return {}

    def columns(self, sides: Sequence[Side], boxes: Floats, saved: Run) -> dict[str, Any]:
        """The shapes of all captured `sides`, and their areas, for `run.Shapes`."""
        return {"area": box_area(boxes)}


class SegmentationTask(ValidatorTask):
    metric = "seg"
    is_saved_at_another_size = True

    def captured(self, side: Side) -> Side:
        bitmaps = side["masks"].bool().cpu().numpy() if len(side["cls"]) else []
        source = [Rle(bitmap.shape, counts_of(bitmap)) for bitmap in bitmaps]
        return {"masks": decode(source, _sizes(source))[0].as_strings(_sizes(source))}

    def columns(self, sides: Sequence[Side], boxes: Floats, saved: Run) -> dict[str, Any]:
        source = [mask for side in sides for mask in side["masks"]]
        return {"area": box_area(boxes), "masks": decode(source, _sizes(source))[0]}


class PoseTask(ValidatorTask):
    metric = "pose"

    def captured(self, side: Side) -> Side:
        return {"keypoints": as_floats(side["keypoints"])}

    def columns(self, sides: Sequence[Side], boxes: Floats, saved: Run) -> dict[str, Any]:
        parts = [side["keypoints"] for side in sides if len(side["cls"])]
        points = np.concatenate(parts or [np.zeros((0, len(saved.sigmas), 3))])
        with_third_value = np.pad(points, ((0, 0), (0, 0), (0, 3 - points.shape[2])))
        return {"area": box_area(boxes) * POSE_BOX_SHARE, "keypoints": with_third_value}


VALIDATOR_TASKS = {BOXES.name: ValidatorTask(), MASKS.name: SegmentationTask(), KEYPOINTS.name: PoseTask()}


def as_floats(tensor: Any) -> Floats:
    return tensor.detach().cpu().double().numpy()


def _sizes(masks: Sequence[Rle]) -> Ints:
    return np.array([each.size[::-1] for each in masks], np.int64).reshape(-1, 2)
