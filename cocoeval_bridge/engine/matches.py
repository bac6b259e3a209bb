"""Which detection took which object, as a Result keeps it for the analyses. All arrays are NumPy's."""

from dataclasses import dataclass

import numpy as np

from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.core.ragged import Bools, Floats, Ints
from cocoeval_bridge.engine.lanes import Lanes


@dataclass(frozen=True)
class Assignment:
    """The matching at one IoU threshold and size range, by the run's rows."""

    object: Ints  # [detections], the object taken, or -1
    overlap: Floats  # [detections], with that object, or 0
    true_positive: Bools  # [detections]
    false_positive: Bools  # [detections]; neither: excused, unmatched and out of range, or beyond a cap
    missed: Bools  # [objects], had to be found and was not


@dataclass(frozen=True)
class Matches:
    """Every match at every threshold and size range, at the largest cap."""

    grid: Grid
    detection_count: int
    ranked: Ints  # the rows of the run's detections by class, then by falling score; also those beyond a group's cap
    rank: Ints  # [ranked], place among the detections that the caps are on: for COCO, those of an image and class
    inside: Bools  # [areas, ranked], unmatched, the detection would be false
    required: Bools  # [areas, objects], the object has to be found
    counted: Bools  # [areas, objects], it counts in recall's denominator; but for VisDrone's crowds, the same
    pair_detection: Ints  # [pairs], rows of the pairs that are a match at some threshold and size range
    pair_object: Ints
    pair_overlap: Floats
    pair_lanes: Ints  # [words, pairs], the lanes in which the pair is a match

    def at(self, iou: float = 0.5, area: str = "all") -> Assignment:
        """The outcome of each detection and object at one threshold and size range."""
        threshold, size = self.grid.iou_index(iou), self.grid.area_index(area)
        if threshold is None or size is None:
            raise ValueError(f"IoU {iou} and area {area!r} were not scored; score with iou=[{iou}]")
        won = np.flatnonzero(Lanes.of(self.grid).has(self.pair_lanes, threshold, size))
        detections, objects = self.pair_detection[won], self.pair_object[won]

        taken, overlap = np.full(self.detection_count, -1), np.zeros(self.detection_count)
        taken[detections], overlap[detections] = objects, self.pair_overlap[won]
        true_positive, false_positive = np.zeros((2, self.detection_count), bool)
        true_positive[detections] = self.required[size, objects]
        false_positive[self.ranked] = self.inside[size] & (self.rank < self.grid.max_dets[-1])
        false_positive[detections] = False
        missed = self.required[size].copy()
        missed[objects] = False
        return Assignment(taken, overlap, true_positive, false_positive, missed)

    def thresholds_matched(self, pairs: Ints) -> Ints:
        """At how many thresholds each of these pairs is a match, in the size range "all"."""
        layout, lanes = Lanes.of(self.grid), self.pair_lanes[:, pairs]
        return np.sum([layout.has(lanes, threshold, 0) for threshold in range(len(self.grid.iou))], axis=0)
