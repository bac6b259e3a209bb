"""Stage 3, match: COCOeval's greedy rule, for all groups and all lanes at once.

The rule: within a group, detections choose in order of score. Each takes the free object that it overlaps most,
provided that reaches the threshold. It takes an object that need not be found only if it can have no other.

Groups share nothing, so they move in step. In turn 0 the first contender of every group chooses, in turn 1 the second,
and so on, where a contender is a detection that has a pair. That makes as many turns as the fullest group has
contenders, and the work is linear in the pairs, however they chain.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.engine.overlaps.pairs import Pairs
from cocoeval_bridge.engine.primitives import is_first, offsets_of, positions, stretches, take, where_true
from cocoeval_bridge.engine.ranking import Block
from cocoeval_bridge.engine.sorting import falling_order, stable_sort


class Choices:
    """A turn's pairs as lists, one for each detection and best first, and the way to pick from all lists at once."""

    def __init__(self, earlier: Sequence[Tensor], last: Tensor) -> None:
        """Both hold, for each pair, 1 + another pair's row in the turn, or 0 where the list has no such pair.

        Args:
            earlier: at [k], the pair 2**k places before it in its list. As many as the longest list needs.
            last: the last pair of its list.
        """
        self._earlier, self._last = earlier, last

    def pick(self, available: Tensor, required: Tensor) -> Tensor:
        """Of each detection's pairs, the one that it takes in each lane. All three are [pairs], sets of lanes.

        It is the first pair that is `available` and `required` there; failing that, the first that is `available`.
        """
        if not self._earlier:  # every list has one pair
            return available
        preferred, running = self._first_in_each_lane(available & required)
        still_unmatched = ~take(running, self._last)
        return preferred | self._first_in_each_lane(available & still_unmatched)[0]

    def _first_in_each_lane(self, lanes: Tensor) -> tuple[Tensor, Tensor]:
        """Each lane kept for only the first pair of a list that has it; and the running OR, after a leading 0.

        A running OR down each list shows the lanes that a pair or any before it has. Where that differs from the
        running OR of the pair before, this pair is the first:

            lanes   running OR   first
            0011    0011         0011
            0110    0111         0100
            1111    1111         1000

        The running OR is built by doubling: it ORs in the value from 1, then 2, then 4 places before.
        """
        padded = torch.constant_pad_nd(lanes, (1, 0))  # row 0 has no lanes, and stands for "no such pair"
        running = padded[1:]
        for earlier in self._earlier:
            running |= take(padded, earlier)
        return running ^ take(padded, self._earlier[0]), padded


class Matcher:
    """A block's pairs, laid out in turns. `pairs` has them by turn, then by detection, then best first."""

    def __init__(self, pairs: Pairs, block: Block, reusable: Tensor, convention: Convention) -> None:
        """`reusable` marks the block's objects that any number of detections may take."""
        pairs = _by_preference(pairs, block, convention)
        if not convention.fallback:  # a detection may try only its best object
            pairs = pairs.take(where_true(is_first(pairs.slot)))
        # A contender's turn is its place among its group's contenders, and each pair takes its contender's turn.
        first = is_first(pairs.slot)
        contenders_turn = stretches(take(block.object_group, take(pairs.object, where_true(first)))).place
        turn, order = stable_sort(take(contenders_turn, first.cumsum(0).sub_(1)), len(contenders_turn))
        self.pairs = pairs.take(order)
        self._turn_sizes = torch.bincount(turn).tolist()
        self._choices = _choices_by_turn(self.pairs.slot, turn, self._turn_sizes)
        # Taking a reusable object uses up a spare row of `free` in its place, which nothing reads.
        self._used_up = torch.where(take(reusable, self.pairs.object), len(reusable), self.pairs.object)

    def match(self, close: Tensor, required: Tensor, free: Tensor) -> Tensor:
        """[pairs]: the lanes, of one word, in which each of `self.pairs` is a match.

        Args:
            close: [pairs] the lanes in which the pair overlaps enough.
            required: [pairs] the lanes in which its object has to be found.
            free: [objects + 1] the lanes in which each object is not yet taken; updated in place.
        """
        if not len(close):
            return close
        columns = (column.split(self._turn_sizes) for column in (close, required, self.pairs.object, self._used_up))
        won = []
        for choices, is_close, is_required, objects, used_up in zip(self._choices, *columns, strict=True):
            won.append(choices.pick(is_close & take(free, objects), is_required))
            # Torch has no scattering AND. But a lane that was won was free, so subtracting its bit clears it.
            free.index_add_(0, used_up, won[-1], alpha=-1)
        return torch.cat(won)


def all_free(words: int, object_count: int, device: torch.device) -> Tensor:
    """[words, objects + 1]: `free` for each word, before anything is matched. -1 has every bit set."""
    return torch.full((words, object_count + 1), -1, dtype=torch.int64, device=device)


def _by_preference(pairs: Pairs, block: Block, convention: Convention) -> Pairs:
    """By detection, then by falling overlap, then by the convention's rule for equal overlaps."""
    count = len(block.objects)
    tie = pairs.object if convention.iou_ties == "first" else count - 1 - pairs.object
    pairs = pairs.take(stable_sort(tie.add(pairs.slot, alpha=count), count * len(block.detections))[1])
    overlap, order = falling_order(pairs.slot, len(block.detections), pairs.overlap)
    return Pairs(pairs.slot, take(pairs.object, order), overlap)


def _choices_by_turn(slot: Tensor, turn: Tensor, sizes: list[int]) -> list[Choices]:
    """The indices are worked out for all turns in one go, and then split.

    In a turn with lists of 3 pairs and 1, the rows are [1, 2, 3, 4], `last` is [3, 3, 3, 4], and `earlier` is
    [0, 1, 2, 0] and [0, 0, 1, 0].
    """
    if not sizes:
        return []
    place_in_list = stretches(slot).place
    row = positions(turn).sub_(take(offsets_of(torch.bincount(turn)), turn)).add_(1)  # within the turn, from 1
    last = take(torch.bincount(slot), slot).add_(row).sub_(place_in_list).sub_(1)
    deepest = turn.new_zeros(len(sizes)).scatter_reduce_(0, turn, place_in_list, "amax").tolist()
    distances = [1 << power for power in range(max(deepest, default=0).bit_length())]
    earlier = [((row - distance) * (place_in_list >= distance)).split(sizes) for distance in distances]
    return [
        Choices([each[number] for each in earlier[: depth.bit_length()]], own_last)
        for number, (depth, own_last) in enumerate(zip(deepest, last.split(sizes), strict=True))
    ]
