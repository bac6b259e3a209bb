"""Each box's best crowd region. A region is never used up, so a detection takes no region but its best."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from cocoeval_bridge.core.boxes import box_area, extents_of, share_of, shared_area
from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.engine.overlaps.pairs import Pairs
from cocoeval_bridge.engine.primitives import expand, offsets_of, take, where_true
from cocoeval_bridge.engine.ranking import Block

BATCH_PAIRS = 100_000


def best_regions(
    block: Block, regions: Tensor, boxes: Tensor, boxes_of: Callable[[Tensor], Tensor], convention: Convention
) -> Pairs:
    """A pair for each detection whose group has any of the block's objects `regions`.

    Groups with about as many regions are laid out as one table of [regions, detections], so that a detection's values
    are gathered once and not for each pair. A group with fewer regions than the table has rows repeats its last.

    Args:
        boxes: [objects, 4], xywh for all the block's objects.
        boxes_of: the same for the detections in some slots.
    """
    if convention.iou_ties != "first":  # of equal values, `max` finds the first
        regions = regions.flip(0)
    groups, counts = torch.unique_consecutive(take(block.object_group, regions), return_counts=True)
    firsts = offsets_of(counts)[:-1]
    edges = [(start.contiguous(), end) for start, end in extents_of(take(boxes, regions))]
    parts = []
    for alike, height in _with_about_as_many(counts):
        rows = torch.arange(height, device=alike.device)[:, None].minimum(take(counts, alike) - 1)
        table = rows.add_(take(firsts, alike))  # [height, groups], places in `regions`
        by_group = [(start[table], end[table]) for start, end in edges]
        members = expand(*(take(each, take(groups, alike)) for each in (block.group_start, block.group_size)))
        for column, slots in zip(*(each.split(BATCH_PAIRS // height + 1) for each in members), strict=True):
            found = boxes_of(slots)
            by_detection = [(take(start, column, 1), take(end, column, 1)) for start, end in by_group]
            shared = shared_area(by_detection, [(start.contiguous(), end) for start, end in extents_of(found)], torch)
            overlap, best = share_of(shared, box_area(found), torch, convention.epsilon).max(dim=0)
            parts.append(Pairs(slots, take(regions, table[best, column]), overlap))
    return Pairs.join(parts)


def _with_about_as_many(counts: Tensor) -> Iterator[tuple[Tensor, int]]:
    """Sets of groups whose `counts` of regions differ by at most a half, each with a bound on them."""
    fewest, most = 1, int(counts.max())
    while fewest <= most:
        bound = min(fewest * 3 // 2, most)
        if len(groups := where_true((counts >= fewest) & (counts <= bound))):
            yield groups, bound
        fewest = bound + 1
