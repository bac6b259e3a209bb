"""Cutting an evaluation into jobs that COCOeval can score apart: classes and thresholds share nothing."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cocoeval_bridge.formats.coco_export import ground_truth_json, results_json
from cocoeval_bridge.result import Grid
from cocoeval_bridge.run import Run
from cocoeval_bridge.segments import Ints, rows_by_key

# pycocotools' rough microseconds for each image of a class, each detection, and each pair of detection and object.
GROUP_COST, DETECTION_COST, PAIR_COST = 120, 8, 3


@dataclass(frozen=True)
class Shard:
    classes: slice  # of the result's class axis
    thresholds: slice
    objects: Ints
    detections: Ints
    cost: float
    is_whole: bool = False  # every image and category, as the textbook has it

    def job(self, run: Run, grid: Grid) -> dict[str, Any]:
        params, images = parameters(run, grid), None
        params["iouThrs"] = params["iouThrs"][self.thresholds]
        if not self.is_whole:
            images = np.union1d(run.objects.image[self.objects], run.detections.image[self.detections])
        classes = slice(None) if grid.class_agnostic else self.classes
        truth, results = ground_truth_json(run, self.objects, images, classes), results_json(run, self.detections)
        return {"truth": truth, "results": results, "task": run.task, "params": params}


def parameters(run: Run, grid: Grid) -> dict[str, Any]:
    """The grid as attributes of COCOeval's `params`."""
    params = {
        "iouThrs": list(grid.iou),
        "maxDets": list(grid.max_dets),
        "areaRng": [[area.low, area.high] for area in grid.areas],
        "areaRngLbl": [area.name for area in grid.areas],
        "useCats": int(not grid.class_agnostic),
    }
    return params | ({"kpt_oks_sigmas": list(run.sigmas)} if run.sigmas else {})


def whole(run: Run) -> Shard:
    everything = slice(None)
    return Shard(everything, everything, np.arange(len(run.objects)), np.arange(len(run.detections)), 1, is_whole=True)


def plan(run: Run, grid: Grid, workers: int) -> list[Shard]:
    """A shard for each class on the images that it occupies, costliest first.

    A class that would keep one worker busy long after the others is split by IoU threshold.
    """
    count = len(grid.class_names(run.classes.names))
    objects, detections = (rows_by_key(each.label * (count > 1), count) for each in (run.objects, run.detections))
    costs = {
        label: _cost(run, objects[label], detections[label], grid.max_dets[-1])
        for label in range(count)
        if len(objects[label])  # COCOeval leaves a class with no object at -1
    }
    fair_share = sum(map(sum, costs.values())) / workers

    shards = []
    for label, (fixed, matching) in costs.items():
        wanted = int(np.ceil((fixed + matching) / fair_share - 0.2)) if run.task != "keypoints" else 1
        parts = max(1, min(wanted, len(grid.iou)))
        rows, cost = (objects[label], detections[label]), fixed + matching / parts
        shards += [Shard(slice(label, label + 1), slice(part, None, parts), *rows, cost) for part in range(parts)]
    return sorted(shards, key=lambda shard: -shard.cost)


def _cost(run: Run, objects: Ints, detections: Ints, cap: int) -> tuple[float, float]:
    """The part of a class's time that every shard of it pays, and the part that thresholds share out."""
    own = np.bincount(run.objects.image[objects], minlength=len(run.images))
    found = np.bincount(run.detections.image[detections], minlength=len(run.images))
    fixed = GROUP_COST * np.count_nonzero(own + found) + DETECTION_COST * len(detections)
    return float(fixed), PAIR_COST * float((own * np.minimum(found, cap)).sum())
