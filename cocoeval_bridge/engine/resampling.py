"""Scoring again on many subsets of the images. A subset is bool [images].

Matching stays within an image, so the whole run's steps serve every subset: one on an image that is left out changes
nothing. All else that a subset needs is counts, and one pass over the run gives those for many subsets.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cocoeval_bridge.core.ragged import Bools, Floats
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.core.summary import Statistic
from cocoeval_bridge.engine.accumulate import Arrays
from cocoeval_bridge.engine.curves import Steps, false_if_unmatched, steps_by_word
from cocoeval_bridge.engine.lanes import Lanes
from cocoeval_bridge.engine.primitives import offsets_of, take, where_true
from cocoeval_bridge.engine.replay import Replay
from cocoeval_bridge.engine.threads import engine_work, side_by_side

PASS_SIZE = 2_000_000  # steps, over all the subsets that are counted together
MOST_IN_A_PASS = 16  # subsets
WORTH_THREADS = 20_000  # steps
EXACT_IN_FLOAT32 = 2**24


class _Tally(NamedTuple):
    """Detections or objects to count, in consecutive segments such as one for each class."""

    images: Tensor  # the image that each lies on
    starts: Tensor  # [segments]

    def counts(self, subsets: Tensor) -> Tensor:
        """int32 [subsets, segments].

        `embedding_bag` sums a table's rows for each segment of indices. Here a row says which subsets have an image.
        """
        table = subsets.T.contiguous().to(torch.float32 if len(self.images) <= EXACT_IN_FLOAT32 else torch.float64)
        return torch.nn.functional.embedding_bag(self.images, table, self.starts, mode="sum").int().T.contiguous()


class _Recall(NamedTuple):
    hits: _Tally  # a segment for each class, with a detection once for every threshold at which it is a hit
    thresholds: int
    area: int


class Resampler(Replay):
    """The summary on subsets of the images, as COCOeval gives it with only those."""

    @engine_work()
    def __init__(self, run: Run, result: Result, names: Collection[str] | None = None) -> None:
        super().__init__(run, result, names)
        assert result.matches is not None
        held = np.column_stack([run.objects.image, run.objects.label])[result.matches.counted[0]]
        self._images_and_classes = None if result.curves.weights is None else np.unique(held, axis=0).T
        self._image = torch.from_numpy(run.detections.image[result.matches.ranked])  # of each outcome
        self._steps = steps_by_word(self._outcomes, self._grid, self.panels)
        self._step_images = [take(self._image, steps.row) for steps in self._steps]

        are_false = false_if_unmatched(self._outcomes, self._grid, self.panels)
        false_images = torch.cat([take(self._image, where_true(each)) for each in are_false])
        self._new_false = [_Tally(false_images, offsets_of(steps.new_false.long())[:-1]) for steps in self._steps]
        self._to_find = [self._objects(run, counted) for counted in self._counted]
        self._recalls = {
            place: self._recall(each) for place, each in enumerate(self.statistics.values()) if each.recall
        }

    def _objects(self, run: Run, counted: Tensor) -> _Tally:
        """A segment for each class."""
        label, order = self._object_label[counted].sort()
        images = take(torch.from_numpy(run.objects.image)[counted], order)
        return _Tally(images, torch.searchsorted(label, torch.arange(self._class_count)))

    def _recall(self, statistic: Statistic) -> _Recall:
        grid, outcomes, panel = self._grid, self._outcomes, statistic.panel(self._grid)
        assert panel is not None
        (area, cap), lanes = panel, Lanes.of(grid)
        rows = where_true(outcomes.hit.any(dim=0) & (outcomes.rank < grid.max_dets[cap]))
        thresholds = range(len(grid.iou)) if statistic.iou is None else [grid.iou_index(statistic.iou) or 0]
        hit = outcomes.hit[:, rows].numpy()
        rows = rows.repeat_interleave(
            torch.from_numpy(np.sum([lanes.has(hit, each, area) for each in thresholds], 0, np.int64))
        )
        hits = _Tally(take(self._image, rows), torch.searchsorted(rows, outcomes.class_starts[:-1]))
        return _Recall(hits, len(thresholds), area)

    def arrays(self, subsets: Bools) -> Iterator[Arrays]:
        """For each row of `subsets`, the arrays for `self.panels`."""
        chosen = torch.from_numpy(subsets)
        to_find = torch.stack([each.counts(chosen) for each in self._to_find], dim=2).long()
        new_false = [each.counts(chosen) for each in self._new_false]
        for number, is_in in enumerate(chosen.short()):
            own_steps = []
            for steps, images, counts in zip(self._steps, self._step_images, new_false, strict=True):
                kept = take(is_in, images)
                own_steps.append(Steps(*steps[:2], steps.hit * kept, steps.not_false * kept, counts[number]))
            yield self._arrays(self._outcomes, to_find[number], own_steps)

    @engine_work()
    def class_values(self, subsets: Bools) -> Floats:
        """[subsets, statistics, classes], NaN where a class has nothing to find."""
        step_count = len(self._steps[0].row)
        together = min(PASS_SIZE // (step_count + 1) + 1, MOST_IN_A_PASS)
        passes = [subsets[start : start + together] for start in range(0, len(subsets), together)]
        is_large = step_count > WORTH_THREADS
        return np.concatenate(side_by_side(self._class_values, passes, self._counted.device, is_large))

    def class_weights(self, subsets: Bools) -> Floats | None:
        """[subsets, 1, classes] for the means of `class_values`; None if the classes weigh alike."""
        if self._images_and_classes is None:
            return None
        image, label = self._images_and_classes
        return np.array([[np.bincount(label, is_in[image], self._class_count)] for is_in in subsets], np.float64)

    def _class_values(self, subsets: Bools) -> Floats:
        values = np.full((len(subsets), len(self.statistics), self._class_count), np.nan)
        chosen = torch.from_numpy(subsets)
        for place, (hits, thresholds, area) in self._recalls.items():
            values[:, place] = (hits.counts(chosen).double() / self._to_find[area].counts(chosen) / thresholds).numpy()
        for own, arrays in zip(values, self.arrays(subsets), strict=True):
            summariser = self._summariser(arrays)
            for place, statistic in enumerate(self.statistics.values()):
                if not statistic.recall:
                    own[place, arrays.labels.numpy()] = summariser.by_class(statistic)
        counts_empty = [each.counts_empty for each in self.statistics.values()]
        values[:, counts_empty] = np.nan_to_num(values[:, counts_empty])
        return values
