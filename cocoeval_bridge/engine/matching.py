"""Greedy matching for every size range and IoU threshold at once, one bit of an int64 for each."""

import torch
from torch import Tensor

from cocoeval_bridge.engine.conventions import Convention
from cocoeval_bridge.engine.pairs import Pairs
from cocoeval_bridge.engine.primitives import (
    falling_order,
    is_first,
    offsets_of,
    place_in_stretch,
    positions,
    stable_sort,
    take,
    where_true,
)
from cocoeval_bridge.engine.ranking import Block


class Matcher:
    """The pairs of a block, laid out in turns.

    In turn n the n-th contending detection of every group chooses, so there is a step for each detection of the
    fullest group and the work is linear in the pairs, however they chain.
    """

    def __init__(self, pairs: Pairs, block: Block, reusable: Tensor, convention: Convention) -> None:
        """`reusable` marks the block's objects that any number of detections may take."""
        pairs = _by_preference(pairs, block, convention)
        first = is_first(pairs.slot)
        if not convention.fallback:
            pairs = pairs.take(where_true(first))
            first = is_first(pairs.slot)
        detection = first.cumsum(0).sub_(1)
        turn = place_in_stretch(take(block.object_group, take(pairs.object, where_true(first))))
        turn, order = stable_sort(take(turn, detection), len(turn))
        self.pairs = pairs.take(order)
        self.object_count = len(reusable)

        depth = place_in_stretch(self.pairs.slot)
        turn_count = int(turn[-1]) + 1 if len(turn) else 0
        self.sizes = torch.bincount(turn, minlength=turn_count).tolist()
        self.depths = turn.new_zeros(turn_count).scatter_reduce_(0, turn, depth, "amax").tolist()
        # Indices within a turn's rows, shifted past a leading zero that stands for "none".
        place = positions(turn).sub_(take(offsets_of(torch.bincount(turn)), turn)).add_(1)
        self.earlier = [
            ((place - (1 << level)) * (depth >= 1 << level)).split(self.sizes)
            for level in range(max(self.depths, default=0).bit_length())
        ]
        options = torch.bincount(self.pairs.slot)
        self.last = (place - depth + take(options, self.pairs.slot) - 1).split(self.sizes)
        self.spent = torch.where(take(reusable, self.pairs.object), self.object_count, self.pairs.object)

    def match(self, close: Tensor, counts: Tensor, free: Tensor) -> Tensor:
        """The lanes in which each of `self.pairs` is a match.

        Args:
            close: [P] the lanes in which the pair overlaps enough.
            counts: [P] the lanes in which its object has to be found. Other objects are a detection's last resort.
            free: [objects + 1] the lanes in which each object is not yet taken; updated in place.
        """
        won = torch.empty_like(close)
        columns = (close, counts, self.pairs.object, self.spent, won)
        turns = zip(*(column.split(self.sizes) for column in columns), strict=True)
        for turn, (near, counted, objects, spent, out) in enumerate(turns):
            torch.bitwise_and(near, take(free, objects), out=out)
            if self.depths[turn]:
                preferred, chosen = self._first_choice(out & counted, turn)
                torch.bitwise_or(preferred, self._first_choice(out & ~take(chosen, self.last[turn]), turn)[0], out=out)
            free.index_add_(0, spent, out, alpha=-1)
        return won

    def _first_choice(self, open_lanes: Tensor, turn: int) -> tuple[Tensor, Tensor]:
        """Each lane for the first of a detection's pairs that has it, and the running union that shows which."""
        padded = torch.constant_pad_nd(open_lanes, (1, 0))
        seen = padded[1:]
        for earlier in self.earlier[: self.depths[turn].bit_length()]:
            seen |= take(padded, earlier[turn])
        return seen ^ take(padded, self.earlier[0][turn]), padded


def _by_preference(pairs: Pairs, block: Block, convention: Convention) -> Pairs:
    """By detection, then by falling overlap, then by the convention's rule for equal overlaps."""
    count = len(block.objects)
    tie = pairs.object if convention.iou_ties == "first" else count - 1 - pairs.object
    pairs = pairs.take(stable_sort(tie.add(pairs.slot, alpha=count), count * len(block.detections))[1])
    detection = is_first(pairs.slot).cumsum(0)
    overlap, order = falling_order(detection, len(detection) + 1, pairs.overlap)
    return Pairs(pairs.slot, take(pairs.object, order), overlap)
