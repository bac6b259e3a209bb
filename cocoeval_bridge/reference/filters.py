"""What LVIS and VisDrone leave out before matching, in plain Python. It shares nothing with the engine's selection.

It runs before a run is cut into shards, since these rules look across classes.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cocoeval_bridge.benchmarks.visdrone import OTHERS, REGIONS
from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.core.ragged import Bools, Ints
from cocoeval_bridge.core.run import EVERY_ROW, Run

Rows = list[int]
Filter = Callable[[Run, Sequence[int]], Iterator[tuple[Rows, Rows]]]  # the objects and detections, for each cap


class Kept(NamedTuple):
    """The rows that COCOeval gets at some of the grid's caps."""

    objects: Ints
    detections: Ints
    caps: slice


def kept_rows(run: Run, grid: Grid) -> list[Kept]:
    if run.benchmark not in FILTERS:
        return [Kept(np.arange(len(run.objects)), np.arange(len(run.detections)), EVERY_ROW)]
    return [
        Kept(np.array(sorted(objects), np.int64), np.array(sorted(detections), np.int64), slice(place, place + 1))
        for place, (objects, detections) in enumerate(FILTERS[run.benchmark](run, grid.max_dets))
    ]


def _lvis(run: Run, caps: Sequence[int], capped_by: Ints) -> Iterator[tuple[Rows, Rows]]:
    labels, found, ids = run.objects, run.detections, run.classes.ids
    objects = [row for row, area in enumerate(labels.area.tolist()) if area > 0]
    looked_for = [set(checks.absent) for checks in run.images.checks]
    for row in objects:
        looked_for[labels.image[row]].add(ids[labels.label[row]])
    scores, image, label = found.scores.tolist(), found.image.tolist(), found.label.tolist()
    best_first = [sorted(rows, key=scores.__getitem__, reverse=True) for rows in _by_key(capped_by).values()]
    for cap in caps:
        best = (row for rows in best_first for row in rows[:cap])
        yield objects, [row for row in best if ids[label[row]] in looked_for[image[row]] and found.area[row] > 0]


def _visdrone(run: Run, caps: Sequence[int]) -> Iterator[tuple[Rows, Rows]]:
    labels, found = run.objects, run.detections
    names = [run.classes.names[label] for label in labels.label.tolist()]
    label_rows, found_rows = _by_key(labels.image), _by_key(found.image)
    objects: Rows = []
    by_image: list[Rows] = []
    for image, size in enumerate(run.images.sizes.tolist()):
        painted = _painted((labels.boxes[row] for row in label_rows[image] if names[row] == REGIONS), size)
        scored = (row for row in label_rows[image] if names[row] not in (REGIONS, OTHERS))
        objects += [row for row in scored if not _is_half_painted(labels.boxes[row], painted)]
        by_image.append([row for row in found_rows[image] if not _is_half_painted(found.boxes[row], painted)])
    for cap in caps:
        yield objects, [row for rows in by_image for row in rows[:cap]]


def _painted(regions: Iterable[Sequence[float]], size: Sequence[int]) -> Bools:
    """[y, x], counted from 1. A region includes both its ends. It is no larger than the regions need."""
    boxes = [_whole(each) for each in regions]
    ends = [max((box[axis] + box[axis + 2] for box in boxes), default=-1) for axis in (0, 1)]
    width, height = (min(end, side or end) for end, side in zip(ends, size, strict=True))
    painted = np.zeros((height + 1, width + 1), bool)
    for x, y, w, h in boxes:
        painted[y : y + h + 1, x : x + w + 1] = True
    return painted


def _is_half_painted(box: Sequence[float], painted: Bools) -> bool:
    if not painted.size:
        return False
    x, y, w, h = _whole(box)
    return int(np.count_nonzero(painted[y + 1 : y + h + 1, x + 1 : x + w + 1])) >= w * h / 2


def _whole(box: Sequence[float]) -> list[int]:
    return [max(1, math.floor(value + 0.5)) for value in box]


def _by_key(keys: Ints) -> dict[int, Rows]:
    rows: dict[int, Rows] = defaultdict(list)
    for row, key in enumerate(keys.tolist()):
        rows[key].append(row)
    return rows


FILTERS: dict[str, Filter] = {
    "lvis": lambda run, caps: _lvis(run, caps, run.detections.image),
    "lvis-fixed": lambda run, caps: _lvis(run, caps, run.detections.label),
    "visdrone": _visdrone,
}
