"""Stage 1, rank: sort objects and detections into groups of one class and image, the best detection first."""

from dataclasses import dataclass, replace
from itertools import pairwise, starmap

import torch
from torch import Tensor

from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.engine.primitives import batches, owners_at, stretches, take, where_true
from cocoeval_bridge.engine.selection import Selection, group_keys
from cocoeval_bridge.engine.sorting import falling_order, stable_sort
from cocoeval_bridge.engine.tensors import RunTensors, ShapeTensors
from cocoeval_bridge.engine.threads import thread_count

SMALLEST_BLOCK, LARGEST_BLOCK = 60_000, 500_000  # detections


@dataclass(frozen=True)
class Block:
    """Consecutive classes, which share nothing with any others. A detection's place in its block is its slot.

    Slots run by class, then by image, then by falling score.
    """

    classes: slice
    class_starts: Tensor  # [classes + 1], each class's first slot
    detections: Tensor  # [slots], rows of the run
    scores: Tensor  # [slots]
    rank: Tensor  # [slots], place within the group, 0 for the best
    objects: Tensor  # [objects], rows of the run, by group and then in file order
    object_group: Tensor  # [objects]; only groups with an object are numbered, since no other can hold a match
    group_start: Tensor  # [groups], the first slot
    group_size: Tensor  # [groups], its detections within the largest cap
    is_never_false: Tensor | None = None  # bool [slots]: its class is only partly labelled on its image
    needs_every_pair: bool = False  # also those that could never be a match


class Ranking:
    """The run sorted by class and image, and cut into blocks: one for each thread, but small enough to stay in cache.

    The cheap sort into groups is done here for all. Sorting by score is left to `block`, so that threads share it.
    """

    def __init__(self, run: RunTensors, grid: Grid, convention: Convention, selection: Selection) -> None:
        self._scores = scores = run.scores.float().double() if convention.float32 else run.scores
        self._cap = grid.max_dets[-1]
        self._run, self._partly_labelled = run, selection.partly_labelled
        kept_objects = None if selection.objects is None else where_true(selection.objects)
        self._object_keys, self._objects = _by_group(run, run.objects, kept_objects, grid)
        self._keys, self._detections = _by_group(run, run.detections, selection.detections, grid)

        # A group's key is class * images + image, so each class begins at a multiple of the number of images.
        first_keys = torch.arange(len(grid.class_names(run.classes)) + 1, device=scores.device) * run.image_count
        self._class_starts = torch.searchsorted(self._keys, first_keys)
        self._slot_cuts = self._class_starts.tolist()
        self._object_cuts = torch.searchsorted(self._object_keys, first_keys).tolist()
        share = len(self._keys) // thread_count(scores.device) + 1
        self.class_ranges = list(batches(self._class_starts.diff(), min(max(share, SMALLEST_BLOCK), LARGEST_BLOCK)))

    def block(self, classes: slice) -> Block:
        """For one of `class_ranges`."""
        slots = slice(self._slot_cuts[classes.start], self._slot_cuts[classes.stop])
        objects = slice(self._object_cuts[classes.start], self._object_cuts[classes.stop])
        keys, rows = self._keys[slots], self._detections[slots]
        group, rank = stretches(keys)
        scores, order = falling_order(group, len(group), take(self._scores, rows))
        occupied, object_group = torch.unique_consecutive(self._object_keys[objects], return_inverse=True)
        start = torch.searchsorted(keys, occupied)
        return Block(
            classes=classes,
            class_starts=self._class_starts[classes.start : classes.stop + 1] - slots.start,
            detections=take(rows, order),
            scores=scores,
            rank=rank,
            objects=self._objects[objects],
            object_group=object_group,
            group_start=start,
            group_size=(torch.searchsorted(keys, occupied, right=True) - start).clamp_(max=self._cap),
            is_never_false=self._are_partly_labelled(rows),  # alike throughout a group, so `order` does not matter
        )

    def _are_partly_labelled(self, rows: Tensor) -> Tensor | None:
        if self._partly_labelled is None:
            return None
        image, label = (take(each, rows) for each in (self._run.detections.image, self._run.detections.label))
        return take(self._partly_labelled, group_keys(self._run, image, label))


def cut_for_threads(block: Block) -> list[tuple[slice, Block]]:
    """The block's groups in a part for each thread that it has to itself: (which of its objects, the part).

    Parts keep the block's slots.
    """
    count = min(thread_count(block.scores.device), 2 * len(block.detections) // SMALLEST_BLOCK)
    if count < 2:
        return [(slice(0, len(block.objects)), block)]
    parts = []
    share = int(block.group_size.sum()) // count + 1
    ends = block.group_size.cumsum(0)
    inner = torch.searchsorted(ends, torch.arange(1, count, device=ends.device) * share)
    cuts = torch.cat([inner.new_zeros(1), inner, inner.new_full((1,), len(ends))])
    object_cuts = torch.searchsorted(block.object_group, cuts).tolist()
    for (first, end), objects in zip(pairwise(cuts.tolist()), starmap(slice, pairwise(object_cuts)), strict=True):
        part = replace(
            block,
            objects=block.objects[objects],
            object_group=block.object_group[objects] - first,
            group_start=block.group_start[first:end],
            group_size=block.group_size[first:end],
        )
        parts.append((objects, part))
    return parts


def curve_order(run: RunTensors, block: Block, convention: Convention) -> tuple[Tensor, Tensor]:
    """Scores and slots in the order that the curves take them: by class, then by falling score across images."""
    class_count, label = len(block.class_starts) - 1, owners_at(block.class_starts)
    if convention.score_ties == "image":  # the slots are in image order already, and the sort is stable
        return falling_order(label, class_count, block.scores)
    tie = block.detections if run.tie_order is None else take(run.tie_order, block.detections)
    by_tie = stable_sort(label * len(run.scores) + tie, class_count * len(run.scores))[1]
    scores, order = falling_order(label, class_count, take(block.scores, by_tie))
    return scores, take(by_tie, order)


def _by_group(run: RunTensors, side: ShapeTensors, kept: Tensor | None, grid: Grid) -> tuple[Tensor, Tensor]:
    """The `kept` rows (None: all) by group, as (sorted keys of the groups, rows)."""
    image, label = (side.image, side.label) if kept is None else (take(side.image, kept), take(side.label, kept))
    class_count = len(run.classes)
    if grid.class_agnostic:  # COCOeval pools an image's classes in id order, which decides ties
        keys, order = stable_sort(label.add(image, alpha=class_count), class_count * run.image_count)
        keys = take(image, order)
    else:
        keys, order = stable_sort(image.add(label, alpha=run.image_count), class_count * run.image_count)
    return keys, order if kept is None else take(kept, order)
