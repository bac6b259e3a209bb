"""COCO's rules on oriented boxes."""

from typing import Any

import numpy as np
from pycocotools.cocoeval import COCOeval

from .polygons import overlaps


class OrientedEval(COCOeval):  # type: ignore[misc]
    """Only the overlap differs. Each annotation has its corners in `poly`."""

    def __init__(self, labels: Any, results: Any, task: str) -> None:
        super().__init__(labels, results, "bbox")

    def computeIoU(self, image: Any, category: Any) -> Any:
        objects, detections = self.group(image, category)
        if not objects or not detections:
            return []
        return overlaps(detections, objects, [each["iscrowd"] for each in objects], self.params.iouThrs)

    def group(self, image: Any, category: Any) -> tuple[list[Any], list[Any]]:
        """The objects and the detections that meet, in the order in which COCOeval takes them."""
        categories = [category] if self.params.useCats else self.params.catIds
        objects, detections = (
            [each for key in categories for each in side[image, key]] for side in (self._gts, self._dts)
        )
        best = np.argsort([-each["score"] for each in detections], kind="mergesort")[: self.params.maxDets[-1]]
        return objects, [detections[row] for row in best]
