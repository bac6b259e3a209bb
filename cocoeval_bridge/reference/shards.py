"""Cutting an evaluation into jobs that COCOeval can do apart.

Classes share nothing, so each is scored alone. Within a class, images are matched apart and only the curves need them
all. So a large class is matched in parts, whose outcomes one COCOeval then accumulates, as in distributed training.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.core.ragged import Floats, Ints, rows_by_key
from cocoeval_bridge.core.run import EVERY_ROW, Run, Shapes
from cocoeval_bridge.formats.coco.export import ground_truth_json, results_json
from cocoeval_bridge.reference.filters import Kept
from cocoeval_bridge.reference.process import Message
from cocoeval_bridge.tasks import TASKS

# pycocotools' rough microseconds for each image of a class, each detection, and each pair of detection and object.
GROUP_COST, DETECTION_COST, PAIR_COST = 120, 8, 3
PARTS_A_WORKER = 6  # those costs are rough, so a worker gets several parts and the quicker one takes more


@dataclass(frozen=True)
class Shard:
    """Rows whose curves one COCOeval gives."""

    classes: slice  # of the run's classes
    caps: slice
    objects: Ints
    detections: Ints
    cost: float
    parts: tuple["Shard", ...] = ()  # the same rows cut by image, if they are too many for one worker
    on_every_image: bool = False  # and not only on those that its rows occupy

    def job(self, run: Run, grid: Grid, step: str) -> Message:
        """For the worker's step "score", or for "match" if this is a part."""
        return self._job(run, grid, step) | {"results": results_json(run, self.detections)}

    def accumulating_job(self, run: Run, grid: Grid, matched: list[bytes]) -> Message:
        """`matched` is what the workers made of its parts."""
        return self._job(run, grid, "accumulate") | {"matched": matched}

    def _job(self, run: Run, grid: Grid, step: str) -> Message:
        images = None if self.on_every_image else run.occupied_images(self.objects, self.detections)
        truth = ground_truth_json(run, self.objects, images, self.classes)
        return job_for(run, replace(grid, max_dets=grid.max_dets[self.caps]), step, truth)


def job_for(run: Run, grid: Grid, step: str, truth: bytes | str) -> Message:
    """What each of `worker.STEPS` needs. The grid becomes attributes of COCOeval's `params`."""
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
    return {"step": step, "truth": truth, "scorer": scorer, "task": run.task, "params": params}


def whole(kept: Kept) -> Shard:
    return Shard(EVERY_ROW, kept.caps, kept.objects, kept.detections, cost=1, on_every_image=True)


def plan(run: Run, grid: Grid, kept: Kept, workers: int) -> list[Shard]:
    """A shard for each class on the images that it occupies.

    A class that would keep one worker busy long after the others is cut into parts.
    """
    count = len(grid.class_names(run.classes.names))
    objects, detections = _cut_by(lambda side: grid.class_of(side.label), count, run, kept)
    shards = []
    for label, rows in enumerate(zip(objects, detections, strict=True)):
        if len(objects[label]):  # COCOeval leaves a class with no object at -1
            classes = EVERY_ROW if grid.class_agnostic else slice(label, label + 1)
            shards.append(Shard(classes, kept.caps, *rows, float(_image_costs(run, grid, *rows).sum())))
    fair_share = sum(each.cost for each in shards) / workers
    return [
        _in_parts(run, grid, each, math.ceil(PARTS_A_WORKER * each.cost / fair_share))
        if each.cost > fair_share
        else each
        for each in shards
    ]


def _in_parts(run: Run, grid: Grid, shard: Shard, count: int) -> Shard:
    """With up to `count` parts of about equal cost, each on consecutive images."""
    costs = _image_costs(run, grid, shard.objects, shard.detections)
    part_of_image = np.minimum((np.cumsum(costs) - costs) * count // shard.cost, count - 1).astype(np.int64)
    objects, detections = _cut_by(lambda side: part_of_image[side.image], count, run, shard)
    parts = (
        replace(shard, objects=objects[part], detections=detections[part], cost=cost)
        for part, cost in enumerate(np.bincount(part_of_image, costs).tolist())
        if cost
    )
    return replace(shard, parts=tuple(parts))


def _cut_by(key_of: Callable[[Shapes], Ints], count: int, run: Run, among: Kept | Shard) -> list[list[Ints]]:
    """For the objects and then the detections: the rows of `among` that have each key in 0..count-1."""
    sides = ((run.objects, among.objects), (run.detections, among.detections))
    return [[rows[each] for each in rows_by_key(key_of(side)[rows], count)] for side, rows in sides]


def _image_costs(run: Run, grid: Grid, objects: Ints, detections: Ints) -> Floats:
    """[images]: the time that these rows of one class take on each."""
    own = np.bincount(run.objects.image[objects], minlength=len(run.images))
    found = np.bincount(run.detections.image[detections], minlength=len(run.images))
    pairs = own * np.minimum(found, grid.max_dets[-1])
    return (GROUP_COST * (own + found > 0) + DETECTION_COST * found + PAIR_COST * pairs).astype(np.float64)
