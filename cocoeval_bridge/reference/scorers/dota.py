"""DOTA's matching, with COCOeval's curves."""

from typing import Any

import numpy as np

from .oriented import OrientedEval
from .polygons import overlaps


class DotaEval(OrientedEval):
    def is_difficult(self, annotation: Any) -> bool:
        return bool(annotation["iscrowd"])

    def computeIoU(self, image: Any, category: Any) -> Any:
        return []  # COCOeval would keep every image's overlaps, which without a cap fills the memory

    def evaluateImg(self, image: Any, category: Any, area_range: Any, cap: int) -> Any:
        """A detection goes to its best object, taken or not, if their IoU is above the threshold."""
        objects, detections = self.group(image, category)
        if not objects and not detections:
            return None
        thresholds, difficult = self.params.iouThrs, [self.is_difficult(each) for each in objects]
        outside, is_out_of_range = (
            np.array([not area_range[0] <= each["area"] <= area_range[1] for each in side], bool)
            for side in (objects, detections)
        )
        is_true, is_ignored = np.zeros((2, len(thresholds), len(detections)), bool)
        if objects and detections:
            table = overlaps(detections, objects, [False] * len(objects), thresholds)
            choices = list(zip(table.argmax(axis=1).tolist(), table.max(axis=1).tolist(), strict=True))
            for level, threshold in enumerate(thresholds):
                taken = set()
                for place, (best, overlap) in enumerate(choices):
                    if overlap <= min(threshold, 1 - 1e-10):
                        continue
                    if difficult[best]:
                        is_ignored[level, place] = True
                    elif best not in taken:
                        (is_ignored if outside[best] else is_true)[level, place] = True
                        taken.add(best)
        scores = [each["score"] for each in detections]
        is_ignored |= is_out_of_range & ~is_true  # DOTA itself has no size ranges, so these go as in COCO
        return {
            "dtScores": scores,
            "dtMatches": is_true,
            "dtIgnore": is_ignored,
            "gtIgnore": outside | np.array(difficult, bool),
        }


class DotaEvalCountingDifficult(DotaEval):
    def is_difficult(self, annotation: Any) -> bool:
        return False
