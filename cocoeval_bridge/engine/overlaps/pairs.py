"""Pairs of a detection and an object, and going through all that a block could hold in batches."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from cocoeval_bridge.engine.primitives import as_tensor, batches, expand, quickest, take, where_true
from cocoeval_bridge.engine.ranking import Block
from cocoeval_bridge.engine.threads import side_by_side

# Matching takes about 300 bytes a pair. Real runs have one or two pairs for each detection.
LOWEST_PAIR_LIMIT, PAIRS_A_SHAPE = 500_000, 8


class Pairs(NamedTuple):
    slot: Tensor  # [P], the detection's place in its block
    object: Tensor  # [P], the object's place in its block
    overlap: Tensor  # [P], float64

    def take(self, index: Tensor) -> "Pairs":
        return Pairs(*(take(column, index) for column in self))

    def reaching(self, threshold: float) -> "Pairs":
        return self.take(where_true(as_tensor(quickest(self.overlap) >= threshold)))

    @classmethod
    def join(cls, parts: Iterable["Pairs"]) -> "Pairs":
        every = list(parts)
        filled = [part for part in every if len(part.slot)] or every[:1]
        return filled[0] if len(filled) == 1 else cls(*map(torch.cat, zip(*filled, strict=True)))


class TooManyPairs(Exception):
    """More pairs overlap than should be held at once."""


class PairCounter:
    """Passes pairs on as they are found, until they are too many for the size of the block."""

    def __init__(self, block: Block) -> None:
        self._room = max(LOWEST_PAIR_LIMIT, PAIRS_A_SHAPE * (len(block.detections) + len(block.objects)))

    def __call__(self, pairs: Pairs) -> Pairs:
        self._room -= len(pairs.slot)
        if self._room < 0:
            raise TooManyPairs
        return pairs


def over_ranges(measure: Callable[[Tensor, Tensor], Pairs], starts: Tensor, lengths: Tensor, batch_size: int) -> Pairs:
    """What `measure` finds for every (range, index in it), given a batch at a time."""

    def batch(rows: slice) -> Pairs:
        owner, index = expand(starts[rows], lengths[rows])
        return measure(owner.add_(rows.start), index)

    return Pairs.join(side_by_side(batch, list(batches(lengths, batch_size)), starts.device))


def over_all_pairs(measure: Callable[[Tensor, Tensor], Pairs], block: Block, objects: Tensor, batch_size: int) -> Pairs:
    """What `measure(slots, objects)` finds when each of `objects` is set against every detection of its group."""
    group = take(block.object_group, objects)
    starts, lengths = take(block.group_start, group), take(block.group_size, group)
    counted = PairCounter(block)
    return over_ranges(lambda owner, slot: counted(measure(slot, take(objects, owner))), starts, lengths, batch_size)
