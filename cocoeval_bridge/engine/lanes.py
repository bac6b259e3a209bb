"""The lane layout. No other module knows which bit is which.

COCOeval matches each image once for every size range and IoU threshold. Here each such combination is a lane: one bit
of an int64, so that one bitwise operation takes a step in all of them. With 2 size ranges and 3 thresholds:

    bit          5     4     3     2     1     0
    size range   1     1     1     0     0     0
    threshold    2     1     0     2     1     0

A set of lanes is an int64 with those bits on. If there are more thresholds than fit, they are split over several
int64s, called words, which are matched one after another.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.core.ragged import Bools, Ints
from cocoeval_bridge.engine.primitives import as_tensor, quickest, take

MOST_THRESHOLDS = 15  # in a word, so that one size range's lanes fit a positive int16


@dataclass(frozen=True)
class Lanes:
    areas: int  # how many size ranges
    thresholds: int

    @classmethod
    def of(cls, grid: Grid) -> "Lanes":
        return cls(len(grid.areas), len(grid.iou))

    @property
    def width(self) -> int:
        """How many thresholds share a word."""
        return min(self.thresholds, MOST_THRESHOLDS, 63 // self.areas)

    @property
    def words(self) -> int:
        return -(-self.thresholds // self.width)

    def locate(self, threshold: int) -> tuple[int, int]:
        """A threshold's word, and its bit among one size range's lanes of that word."""
        return divmod(threshold, self.width)

    def of_areas(self, chosen: Tensor) -> Tensor:
        """[N]: every lane of the size ranges that are set in `chosen`, which is bool [areas, N]. Alike in all words."""
        one_area = (1 << self.width) - 1
        return (chosen * (self._lowest_lanes(chosen.device) * one_area)[:, None]).sum(0)

    def everywhere(self, chosen: Tensor) -> Tensor:
        """[words, N]: every lane where bool `chosen` [N] holds, and none elsewhere."""
        return self.of_areas(chosen.expand(self.areas, -1)).expand(self.words, -1)

    def reached(self, overlap: Tensor, thresholds: Tensor) -> list[Tensor]:
        """For each word, [N]: the lanes, in every size range, whose threshold each overlap reaches."""
        lowest = self._lowest_lanes(overlap.device).sum()
        # Reaching n thresholds sets the n low bits; multiplying repeats them in each size range.
        by_count = ((1 << torch.arange(self.width + 1, device=overlap.device)) - 1) * lowest
        values, words = quickest(overlap), []
        for word in thresholds.split(self.width):
            count = quickest(torch.zeros_like(overlap, dtype=torch.int8))
            for threshold in word.tolist():  # faster than a search, whose branches the CPU cannot foresee
                count += values >= threshold
            words.append(take(by_count, as_tensor(count).long()))
        return words

    def within_area(self, lanes: Tensor, area: int) -> Tensor:
        """int16 [N]: one size range's lanes of a word, moved down so that `locate` gives each threshold's bit."""
        return (lanes >> (area * self.width)).bitwise_and_((1 << self.width) - 1).short()

    def has(self, lanes: Ints, threshold: int, area: int) -> Bools:
        """[N]: whether one lane is set, in a NumPy array of [words, N]."""
        word, bit = self.locate(threshold)
        return lanes[word] >> (area * self.width + bit) & 1 == 1

    def _lowest_lanes(self, device: torch.device) -> Tensor:
        """[areas]: the lane of each size range's first threshold."""
        return 1 << (torch.arange(self.areas, device=device) * self.width)
