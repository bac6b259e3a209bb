"""VisDrone's recall, AP and class weights, on COCOeval's matching. Its regions and caps were applied before."""

from typing import Any

import numpy as np
from pycocotools.cocoeval import COCOeval


class VisDroneEval(COCOeval):  # type: ignore[misc]
    """For one cap at a time."""

    def evaluateImg(self, image: Any, category: Any, area_range: Any, cap: int) -> Any:
        """An ignored label is matched as a crowd, and yet counts in recall's denominator."""
        outcome = super().evaluateImg(image, category, area_range, cap)
        if outcome:
            areas = [self.cocoGt.anns[key]["area"] for key in outcome["gtIds"]]
            outcome["gtIgnore"] = np.array([not area_range[0] <= area <= area_range[1] for area in areas], bool)
        return outcome

    def accumulate(self) -> None:
        super().accumulate()
        params = self.params
        self.eval["weights"] = np.array([len(set(self.cocoGt.catToImgs[key])) for key in params.catIds], float)
        self.eval["integral"] = integral = np.full_like(self.eval["recall"], -1)
        shape = len(params.catIds), len(params.areaRng), len(params.imgIds)
        by_curve = np.array(self.evalImgs, object).reshape(shape)
        for place, area in np.ndindex(shape[:2]):
            if self.eval["recall"][0, place, area, 0] > -1:
                integral[:, place, area, 0] = _areas([each for each in by_curve[place, area] if each])


def _areas(images: list[Any]) -> list[float]:
    """At each threshold, the area under the envelope: its height at each true positive, over the objects to find."""
    to_find = sum(np.count_nonzero(~each["gtIgnore"]) for each in images)
    order = np.argsort([-score for each in images for score in each["dtScores"]], kind="mergesort")
    matched, ignored = (np.hstack([each[key] for each in images])[:, order] != 0 for key in ("dtMatches", "dtIgnore"))
    areas = []
    for is_matched, is_ignored in zip(matched, ignored, strict=True):
        is_true = is_matched[~is_ignored]
        precision = np.cumsum(is_true) / (np.arange(1, len(is_true) + 1) + np.spacing(1))
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        areas.append(
            np.cumsum([0.0, *envelope[is_true]])[-1] / to_find
        )  # added in order, so that the last bit is fixed
    return areas
