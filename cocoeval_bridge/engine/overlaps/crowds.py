"""Each box's best crowd region. A region is never used up, so a detection takes no region but its best."""

from collections.abc import Callable

import torch
from torch import Tensor

from cocoeval_bridge.core.boxes import box_area, extents_of, share_of, shared_area
from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.engine.overlaps.pairs import Pairs
from cocoeval_bridge.engine.primitives import batches, expand, offsets_of, take, where_true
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
    parts, fewest, most = [], 1, int(counts.max())
    while fewest <= most:
        height = min(fewest * 3 // 2, most)
        alike = where_true((counts >= fewest) & (counts <= height))
        starts, sizes = (take(each, take(groups, alike)) for each in (block.group_start, block.group_size))
        for rows in batches(sizes * height, BATCH_PAIRS):
            own, (column, slots) = alike[rows], expand(starts[rows], sizes[rows])
            places = torch.arange(height, device=slots.device)[:, None].minimum(take(counts, own) - 1)
            region = places.add_(take(firsts, own))  # [height, groups]
            tables = [(take(start[region], column, 1), take(end[region], column, 1)) for start, end in edges]
            found = boxes_of(slots)
            shared = shared_area(tables, [(start.contiguous(), end) for start, end in extents_of(found)], torch)
            overlap, best = share_of(shared, box_area(found), torch, convention.epsilon).max(dim=0)
            parts.append(Pairs(slots, take(regions, region[best, column]), overlap))
        fewest = height + 1
    return Pairs.join(parts)
