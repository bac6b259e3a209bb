"""Stage 3, match: COCOeval's greedy rule, for all groups and all lanes at once.

The rule: within a group, detections choose in order of score. Each takes the free object that it overlaps most,
provided that reaches the threshold. It takes an object that need not be found only if it can have no other.

Groups share nothing, so they move in step. In turn 0 the first contender of every group chooses, in turn 1 the second,
and so on, where a contender is a detection that has a pair with an object that can be used up. That makes as many turns
as the fullest group has contenders, and the work is linear in the pairs, however they chain.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.engine.overlaps.pairs import Pairs
from cocoeval_bridge.engine.primitives import (
    is_first,
    offsets_of,
    positions,
    quickest,
    stretches,
    take,
    where_true,
)
from cocoeval_bridge.engine.ranking import Block
from cocoeval_bridge.engine.sorting import falling_order, stable_sort

Column = Any  # int64, a value for each pair, as `quickest` gives it


class Choices(NamedTuple):
    """A turn's pairs as lists, one for each detection and best first, and the way to pick from all lists at once."""

    # At [k], for all but the first 2**k pairs: every bit set if the pair 2**k places before is in the same list, else
    # none. There are as many as the longest list needs.
    in_same_list: Sequence[Column]
    last: Column  # the row of the last pair of each pair's list

    def pick(self, available: Column, required: Column) -> Column:
        """Of each detection's pairs, the one that it takes in each lane. All three are sets of lanes.

        It is the first pair that is `available` and `required` there; failing that, the first that is `available`.
        """
        if not self.in_same_list:  # every list has one pair
            return available
        preferred = self._running_or(available & required)
        others = self._running_or(available & ~preferred[self.last])  # in the lanes where its list has no such pair
        return self._first_in_each_lane(preferred | others)

    def _running_or(self, lanes: Column) -> Column:
        """In place: the lanes that a pair or any before it in its list has. It ORs in from 1, 2, 4 places before."""
        for power, in_same_list in enumerate(self.in_same_list):
            lanes[1 << power :] |= lanes[: -(1 << power)] & in_same_list
        return lanes

    def _first_in_each_lane(self, running: Column) -> Column:
        """In place: where the running OR differs from that of the pair before, this pair is the first with the lane.

        lanes   running OR   first
        0011    0011         0011
        0110    0111         0100
        1111    1111         1000
        """
        running[1:] ^= running[:-1] & self.in_same_list[0]
        return running


class Matcher:
    """A block's pairs, laid out in turns. `pairs` has them by turn, then by detection, then best first."""

    def __init__(self, pairs: Pairs, block: Block, reusable: Tensor, convention: Convention) -> None:
        """`reusable` marks the block's objects that any number of detections may take."""
        slots, turn = _turns(pairs, block, reusable)
        self.pairs, detection = _by_preference(pairs, slots, block, convention)
        if not convention.fallback:  # a detection may try only its best object
            self.pairs, detection = self.pairs.take(where_true(is_first(detection))), positions(slots)
        self._turns = _choices_by_turn(detection, turn)
        # Taking a reusable object uses up a spare row of `free` in its place, which nothing reads.
        self._used_up = torch.where(take(reusable, self.pairs.object), len(reusable), self.pairs.object)

    def match(self, close: Tensor, required: Tensor, free: Tensor) -> Tensor:
        """[pairs]: the lanes, of one word, in which each of `self.pairs` is a match.

        Args:
            close: [pairs] the lanes in which the pair overlaps enough.
            required: [pairs] the lanes in which its object has to be found.
            free: [objects + 1] the lanes in which each object is not yet taken; updated in place.
        """
        outcome = torch.empty_like(close)
        columns = (outcome, close, required, free, self.pairs.object, self._used_up)
        won, is_close, is_required, is_free, objects, used_up = map(quickest, columns)
        for rows, choices in self._turns:
            were_free = is_free[objects[rows]]
            won[rows] = choices.pick(is_close[rows] & were_free, is_required[rows])
            is_free[used_up[rows]] = were_free ^ won[rows]  # an object that can be used up is in one pair of a turn
        return outcome


def all_free(words: int, object_count: int, device: torch.device) -> Tensor:
    """[words, objects + 1]: `free` for each word, before anything is matched. -1 has every bit set."""
    return torch.full((words, object_count + 1), -1, dtype=torch.int64, device=device)


def _turns(pairs: Pairs, block: Block, reusable: Tensor) -> tuple[Tensor, Tensor]:
    """The slots that have a pair, by turn; and their turns. One with only reusable objects need not wait: it has 0."""
    # For each slot: 2 + its group if it is a contender, 1 if it has other pairs, else 0. So the marks [2, 0, 1, 2, 3]
    # are two contenders in group 0 and one in group 1, which gives the slots [0, 2, 3, 4] the turns [0, 0, 1, 0].
    marks = take(torch.where(reusable, 1, block.object_group + 2), pairs.object)
    marks = marks.new_zeros(len(block.detections)).scatter_reduce_(0, pairs.slot, marks, "amax")
    slots = where_true(marks.bool())
    marks = take(marks, slots)
    contenders = where_true(marks > 1)
    turn = torch.zeros_like(slots).scatter_(0, contenders, stretches(take(marks, contenders)).place)
    turn, order = stable_sort(turn, len(slots))
    return take(slots, order), turn


def _by_preference(pairs: Pairs, slots: Tensor, block: Block, convention: Convention) -> tuple[Pairs, Tensor]:
    """The pairs in the order of `slots`, then by falling overlap, then by the convention's rule for equal overlaps.

    Also each pair's place in `slots`.
    """
    count = len(block.objects)
    place = take(torch.empty_like(block.detections).scatter_(0, slots, positions(slots)), pairs.slot)
    tie = pairs.object if convention.iou_ties == "first" else count - 1 - pairs.object
    by_tie = stable_sort(tie.add(place, alpha=count), count * len(slots))[1]
    place = take(place, by_tie)
    overlap, order = falling_order(place, len(slots), take(pairs.overlap, by_tie))
    return Pairs(take(slots, place), take(pairs.object, take(by_tie, order)), overlap), place


def _choices_by_turn(detection: Tensor, turn: Tensor) -> list[tuple[slice, Choices]]:
    """Each turn's rows and choices. `detection` is [pairs], rising, and `turn` has each detection's, rising too.

    They are worked out for all turns in one go, and then cut. In a turn with lists of 3 pairs and 1, `last` is
    [2, 2, 2, 3], and `in_same_list` is [-1, -1, 0] and [-1, 0].
    """
    if not len(turn):
        return []
    lengths, turn_starts = torch.bincount(detection), offsets_of(torch.bincount(turn))
    list_starts = offsets_of(lengths)
    cuts = take(list_starts, turn_starts)
    last = quickest(take(list_starts[1:] - 1 - take(cuts, turn), detection))
    longest = lengths.new_zeros(len(cuts) - 1).scatter_reduce_(0, turn, lengths, "amax").tolist()
    # Minus each pair's place in its list: [0, -1, -2, 0]. With `distance - 1` added, it is negative just where the list
    # has a pair that far before. Shifting the sign bit all the way down then gives -1 there, and 0 elsewhere.
    behind = take(list_starts, detection).sub_(positions(detection))
    distances = [1 << power for power in range((max(longest) - 1).bit_length())]
    masks = [quickest((behind + (distance - 1)).bitwise_right_shift_(63)) for distance in distances]

    def choices(start: int, stop: int, length: int) -> Choices:
        needed = range((length - 1).bit_length())
        return Choices([masks[power][start + distances[power] : stop] for power in needed], last[start:stop])

    return [
        (slice(start, stop), choices(start, stop, length))
        for (start, stop), length in zip(pairwise(cuts.tolist()), longest, strict=True)
    ]
