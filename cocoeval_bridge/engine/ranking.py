"""Sorting objects and detections into groups of one class and image, the best detection first."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cocoeval_bridge.engine.conventions import Convention
from cocoeval_bridge.engine.primitives import (
    batches,
    falling_order,
    is_first,
    place_in_stretch,
    positions,
    stable_sort,
    take,
    where_true,
)
from cocoeval_bridge.engine.scene import Scene, Side
from cocoeval_bridge.engine.threads import thread_count
from cocoeval_bridge.result import Grid

SMALLEST_BLOCK, LARGEST_BLOCK = 60_000, 500_000  # detections


@dataclass(frozen=True)
class Block:
    """Consecutive classes, which share nothing with any others. A detection's place in a block is its slot."""

    classes: slice
    class_starts: Tensor  # [classes + 1], slots
    detections: Tensor  # [slots], rows of the scene
    scores: Tensor  # [slots]
    rank: Tensor  # [slots], place within the group
    objects: Tensor  # [objects], rows of the scene, by group and then in file order
    object_group: Tensor  # [objects]; only groups with an object are numbered
    group_start: Tensor  # [groups], the first slot
    group_size: Tensor  # [groups], detections within the largest cap


class Ranking:
    """The scene sorted by class and image, and cut into `spans` of classes that are small enough to stay in cache."""

    def __init__(self, scene: Scene, grid: Grid, convention: Convention) -> None:
        self._scores = scores = scene.scores.float().double() if convention.float32 else scene.scores
        self._cap = grid.max_dets[-1]
        kept_objects = where_true(~scene.crowd) if convention.crowds == "dropped" else None
        kept_detections = _within_image_cap(scene, scores, convention) if convention.cap == "image" else None
        self._object_keys, self._objects = _by_group(scene, scene.objects, kept_objects, grid)
        self._keys, self._detections = _by_group(scene, scene.detections, kept_detections, grid)

        first_keys = torch.arange(len(grid.class_names(scene.classes)) + 1, device=scores.device) * scene.image_count
        self._class_starts = torch.searchsorted(self._keys, first_keys)
        self._slot_cuts = self._class_starts.tolist()
        self._object_cuts = torch.searchsorted(self._object_keys, first_keys).tolist()
        share = len(scores) // thread_count(scores.device) + 1
        self.spans = list(batches(self._class_starts.diff(), min(max(share, SMALLEST_BLOCK), LARGEST_BLOCK)))

    def block(self, classes: slice) -> Block:
        slots, objects = (
            slice(cuts[classes.start], cuts[classes.stop]) for cuts in (self._slot_cuts, self._object_cuts)
        )
        keys, rows = self._keys[slots], self._detections[slots]
        first = is_first(keys)
        group = first.cumsum(0).sub_(1)
        scores, order = falling_order(group, len(group), take(self._scores, rows))
        group_keys, object_group = torch.unique_consecutive(self._object_keys[objects], return_inverse=True)
        start = torch.searchsorted(keys, group_keys)
        return Block(
            classes=classes,
            class_starts=self._class_starts[classes.start : classes.stop + 1] - slots.start,
            detections=take(rows, order),
            scores=scores,
            rank=positions(keys).sub_(take(where_true(first), group)),
            objects=self._objects[objects],
            object_group=object_group,
            group_start=start,
            group_size=(torch.searchsorted(keys, group_keys, right=True) - start).clamp_(max=self._cap),
        )


def curve_order(scene: Scene, block: Block, convention: Convention) -> tuple[Tensor, Tensor]:
    """Scores and slots by class, then by falling score across images."""
    class_count = len(block.class_starts) - 1
    label = torch.bincount(block.class_starts[1:], minlength=len(block.scores) + 1)[:-1].cumsum_(0)
    if convention.score_ties == "image":
        return falling_order(label, class_count, block.scores)
    tie = block.detections if scene.tie_order is None else take(scene.tie_order, block.detections)
    by_tie = stable_sort(label * len(scene.scores) + tie, class_count * len(scene.scores))[1]
    scores, order = falling_order(label, class_count, take(block.scores, by_tie))
    return scores, take(by_tie, order)


def _by_group(scene: Scene, side: Side, kept: Tensor | None, grid: Grid) -> tuple[Tensor, Tensor]:
    """Sorted keys of class and image, and the rows in that order."""
    image, label = (side.image, side.label) if kept is None else (take(side.image, kept), take(side.label, kept))
    class_count = len(scene.classes)
    if grid.class_agnostic:  # COCOeval pools an image's classes in id order, which decides ties
        keys, order = stable_sort(label.add(image, alpha=class_count), class_count * scene.image_count)
        keys = take(image, order)
    else:
        keys, order = stable_sort(image.add(label, alpha=scene.image_count), class_count * scene.image_count)
    return keys, order if kept is None else take(kept, order)


def _within_image_cap(scene: Scene, scores: Tensor, convention: Convention) -> Tensor | None:
    """The rows that a cap on each image's detections keeps, or None for all."""
    cap = convention.image_cap
    if convention.cap_grows and len(scene.crowd):
        cap = max(cap, int(torch.bincount(scene.objects.image[~scene.crowd], minlength=1).max()))
    if int(torch.bincount(scene.detections.image, minlength=1).max()) <= cap:
        return None
    image, rows = stable_sort(scene.detections.image, scene.image_count)
    rows = take(rows, falling_order(image, scene.image_count, take(scores, rows))[1])
    return stable_sort(rows[place_in_stretch(image) < cap], len(scores))[0]
