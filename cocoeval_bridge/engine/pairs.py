"""What a task gives the matcher: the pairs of a detection and an object that overlap enough to match."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from cocoeval_bridge.engine.primitives import batches, expand, take, where_true
from cocoeval_bridge.engine.ranking import Block
from cocoeval_bridge.engine.threads import side_by_side

TRAINER_EPSILON = 1e-7
# Matching takes about 300 bytes a pair. Real runs have one or two pairs for each detection.
FEWEST_PAIRS_HELD, PAIRS_HELD_EACH = 500_000, 8


class Pairs(NamedTuple):
    slot: Tensor  # [P], the detection's place in its block
    object: Tensor  # [P], the object's place in its block
    overlap: Tensor  # [P], float64

    def take(self, index: Tensor) -> "Pairs":
        return Pairs(*(take(column, index) for column in self))

    def reaching(self, threshold: float) -> "Pairs":
        return self.take(where_true(self.overlap >= threshold))

    @classmethod
    def join(cls, parts: Iterable["Pairs"]) -> "Pairs":
        return cls(*map(torch.cat, zip(*parts, strict=True)))


class TooManyPairs(Exception):
    """More pairs overlap than should be held at once."""


class PairCounter:
    """Passes pairs on as they are found, until they are too many for the size of the block."""

    def __init__(self, block: Block) -> None:
        self._room = max(FEWEST_PAIRS_HELD, PAIRS_HELD_EACH * (len(block.detections) + len(block.objects)))

    def __call__(self, pairs: Pairs) -> Pairs:
        self._room -= len(pairs.slot)
        if self._room < 0:
            raise TooManyPairs
        return pairs


def in_rounds(find: Callable[[Block], Pairs], block: Block, patient: bool = True) -> Iterator[Pairs]:
    """The block's pairs: all at once, or if they are too many, for a few ranks of detections at a time, best first.

    A heap of n boxes makes n * n pairs. Detections choose in order of rank, so each round can be matched and
    forgotten before the next is found.
    """
    first, ranks = 0, int(block.group_size.max()) if len(block.group_size) else 0
    step = max(ranks, 1)
    while first < max(ranks, 1):
        sizes = (block.group_size - first).clamp_(0, step)
        try:
            pairs = find(replace(block, group_start=block.group_start + first, group_size=sizes))
        except TooManyPairs:
            if not patient:
                raise
            step = -(-step // 2)  # one rank always fits: it has at most a pair for each object
            continue
        yield pairs
        first += step


def over_ranges(measure: Callable[[Tensor, Tensor], Pairs], starts: Tensor, lengths: Tensor, batch_size: int) -> Pairs:
    """What `measure` finds for every (range, index in it), given a batch at a time."""

    def batch(rows: slice) -> Pairs:
        owner, index = expand(starts[rows], lengths[rows])
        return measure(owner.add_(rows.start), index)

    return Pairs.join(side_by_side(batch, list(batches(lengths, batch_size)), starts.device))


def over_all_pairs(measure: Callable[[Tensor, Tensor], Pairs], block: Block, objects: Tensor, batch_size: int) -> Pairs:
    """What `measure` finds for every (slot, object) of `objects` and the detections of their groups."""
    group = take(block.object_group, objects)
    starts, lengths = take(block.group_start, group), take(block.group_size, group)
    counted = PairCounter(block)
    return over_ranges(lambda owner, slot: counted(measure(slot, take(objects, owner))), starts, lengths, batch_size)


def shared_area(first: Tensor, second: Tensor) -> Tensor:
    """The area common to each pair of xywh boxes, [P, 4] each."""
    x, y, width, height = first.unbind(1)
    other_x, other_y, other_width, other_height = second.unbind(1)
    across = torch.minimum(x + width, other_x + other_width).sub_(torch.maximum(x, other_x))
    down = torch.minimum(y + height, other_y + other_height).sub_(torch.maximum(y, other_y))
    return across.clamp_(min=0).mul_(down.clamp_(min=0))


def overlap_ratio(shared: Tensor, detection_area: Tensor, object_area: Tensor, region: Tensor | None) -> Tensor:
    """IoU as float64, or for a crowd `region` the share of the detection that lies in it.

    Float32 areas get the trainers' epsilon. The order of operations is the evaluators' own: the last bit decides
    matches.
    """
    union = (detection_area + object_area).sub_(shared)
    if region is not None:
        union = torch.where(region, detection_area, union)
    if union.dtype == torch.float32:
        union += TRAINER_EPSILON
    return (shared / union).nan_to_num_(0.0, torch.inf, -torch.inf).double()  # 0 / 0 is no overlap
