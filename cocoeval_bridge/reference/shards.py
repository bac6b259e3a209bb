"""Cutting an evaluation into jobs that COCOeval can score apart: classes and thresholds share nothing."""

from dataclasses import dataclass, replace

import numpy as np

from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.core.ragged import Ints, rows_by_key
from cocoeval_bridge.core.run import EVERY_ROW, Run
from cocoeval_bridge.formats.coco.export import ground_truth_json, results_json
from cocoeval_bridge.reference.filters import Kept
from cocoeval_bridge.reference.process import Message
from cocoeval_bridge.tasks import TASKS

# pycocotools' rough microseconds for each image of a class, each detection, and each pair of detection and object.
GROUP_COST, DETECTION_COST, PAIR_COST = 120, 8, 3


@dataclass(frozen=True)
class Shard:
    classes: slice  # of the run's classes
    thresholds: slice
    caps: slice
    objects: Ints
    detections: Ints
    cost: float
    on_every_image: bool = False  # and not only on those that its rows occupy

    def job(self, run: Run, grid: Grid) -> Message:
        images = None if self.on_every_image else run.occupied_images(self.objects, self.detections)
        truth = ground_truth_json(run, self.objects, images, self.classes)
        return job_for(
            run,
            replace(grid, iou=grid.iou[self.thresholds], max_dets=grid.max_dets[self.caps]),
            truth,
            results_json(run, self.detections),
        )


def job_for(run: Run, grid: Grid, truth: bytes | str, results: bytes | str) -> Message:
    """The arguments of `worker.evaluate`. The grid becomes attributes of COCOeval's `params`."""
    params = {
        "iouThrs": list(grid.iou),
        "recThrs": list(grid.recalls),
        "maxDets": list(grid.max_dets),
        "areaRng": [[area.low, area.high] for area in grid.areas],
        "areaRngLbl": [area.name for area in grid.areas],
        "useCats": int(not grid.class_agnostic or not TASKS[run.task].reference_pools_classes),
    }
    params |= {"kpt_oks_sigmas": list(run.sigmas)} if run.sigmas else {}
    scorer, _ = BENCHMARKS[run.benchmark].reference(TASKS[run.task])
    return {"truth": truth, "results": results, "scorer": scorer, "task": run.task, "params": params}


def whole(kept: Kept) -> Shard:
    return Shard(EVERY_ROW, EVERY_ROW, kept.caps, kept.objects, kept.detections, cost=1, on_every_image=True)


def plan(run: Run, grid: Grid, kept: Kept, workers: int) -> list[Shard]:
    """A shard for each class on the images that it occupies.

    A class that would keep one worker busy long after the others is split by IoU threshold.
    """
    count = len(grid.class_names(run.classes.names))
    objects, detections = (
        [rows[each] for each in rows_by_key(grid.class_of(side.label[rows]), count)]
        for side, rows in ((run.objects, kept.objects), (run.detections, kept.detections))
    )
    costs = {
        label: _cost(run, objects[label], detections[label], grid.max_dets[-1])
        for label in range(count)
        if len(objects[label])  # COCOeval leaves a class with no object at -1
    }
    fair_share = sum(map(sum, costs.values())) / workers

    shards = []
    for label, (fixed, matching) in costs.items():
        wanted = 1 if TASKS[run.task].costly_overlap else int(np.ceil((fixed + matching) / fair_share - 0.2))
        parts = max(1, min(wanted, len(grid.iou)))
        classes = EVERY_ROW if grid.class_agnostic else slice(label, label + 1)
        rows, cost = (objects[label], detections[label]), fixed + matching / parts
        shards += [Shard(classes, slice(part, None, parts), kept.caps, *rows, cost) for part in range(parts)]
    return shards


def _cost(run: Run, objects: Ints, detections: Ints, cap: int) -> tuple[float, float]:
    """The part of a class's time that every shard of it pays, and the part that thresholds share out."""
    own = np.bincount(run.objects.image[objects], minlength=len(run.images))
    found = np.bincount(run.detections.image[detections], minlength=len(run.images))
    fixed = GROUP_COST * np.count_nonzero(own + found) + DETECTION_COST * len(detections)
    return float(fixed), PAIR_COST * float((own * np.minimum(found, cap)).sum())
