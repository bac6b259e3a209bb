"""Scoring again from matches that are already made: with images repeated, or with outcomes changed.

Matching stays within an image, so neither needs it done again. Only the last stage is repeated.
"""

from collections.abc import Collection, Sequence

import numpy as np
import torch

from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.core.convention import COCO, Convention
from cocoeval_bridge.core.grid import ALL_AREAS, COCO_RECALLS, Grid
from cocoeval_bridge.core.ragged import Bools, Floats, Ints
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.core.summary import Statistic, Summariser
from cocoeval_bridge.engine.accumulate import Accumulator, Arrays
from cocoeval_bridge.engine.blocks import Outcomes, detection_lanes, totals_by_class
from cocoeval_bridge.engine.curves import WORTH_THREADS
from cocoeval_bridge.engine.integration import INTEGRATION_RULES
from cocoeval_bridge.engine.lanes import Lanes
from cocoeval_bridge.engine.primitives import expand, is_first, offsets_of, take, where_true
from cocoeval_bridge.engine.sorting import falling_order, stable_sort
from cocoeval_bridge.engine.threads import engine_work, side_by_side

PASS_SIZE = 500_000  # detections, or cells of the curves, that several draws may have together
MEAN_AP = Statistic(recall=False)


class Resampler:
    """The summary for any number of copies of each image, as COCOeval gives it when copies take consecutive ids."""

    @engine_work()
    def __init__(self, run: Run, result: Result, names: Collection[str] | None = None) -> None:
        """`names` are the numbers of the summary that are wanted; by default all."""
        matches, grid = result.matches, result.grid
        assert matches is not None
        self._grid, self._class_count = grid, len(result.classes)
        self.statistics = {
            name: each for name, each in result.statistics.items() if each.panel(grid) and name in (names or [name])
        }
        self.panels = sorted({panel for each in self.statistics.values() if (panel := each.panel(grid))})
        self._counted = torch.from_numpy(matches.counted).long()
        self._rules, self._frequencies = BENCHMARKS[run.benchmark].rules, np.array(result.frequencies, str)
        held = np.column_stack([run.objects.image, run.objects.label])[matches.counted[0]]
        self._images_and_classes = None if result.curves.weights is None else np.unique(held, axis=0).T
        self._object_label = torch.from_numpy(grid.class_of(run.objects.label))
        self._object_image = torch.from_numpy(run.objects.image)

        # The detections' columns, in the order that the curves take them.
        found, ranked = run.detections, matches.ranked
        columns = (grid.class_of(found.label), found.image, found.scores)
        label, image, self._scores = (torch.from_numpy(column[ranked]) for column in columns)
        self._rank = torch.from_numpy(matches.rank)
        required = take(
            Lanes.of(grid).of_areas(torch.from_numpy(matches.required)), torch.from_numpy(matches.pair_object)
        )
        won, detection = torch.from_numpy(matches.pair_lanes), torch.from_numpy(matches.pair_detection)
        matched, hit = (each[:, ranked] for each in detection_lanes(won, detection, required, len(found)))
        self._inside_matched_hit = (torch.from_numpy(matches.inside), matched, hit)

        # A copy of a detection ties with it, and so comes straight after it. But an image's detections of one class
        # that tie with each other repeat as a unit: a, b, a, b. Most units are one detection.
        self._unit_starts = where_true(is_first(label) | is_first(image) | is_first(self._scores))
        self._unit_lengths = self._unit_starts.diff(append=torch.tensor([len(label)]))
        self._unit_image = take(image, self._unit_starts)
        self._first_unit_of_class = torch.searchsorted(
            take(label, self._unit_starts), torch.arange(self._class_count + 1)
        )

    @engine_work()
    def arrays(self, copies: Ints) -> Arrays:
        """The arrays for `self.panels`, with `copies[i]` of image i.

        Several draws, as the rows of `copies`, are scored in one pass as if each had classes of its own. On a small
        run that spares most of the time, which goes into starting torch's operations.
        """
        weights = torch.from_numpy(np.atleast_2d(copies)).long()
        draws, units, classes = len(weights), len(self._unit_starts), self._class_count
        sizes = weights.index_select(1, self._unit_image).mul_(self._unit_lengths).view(-1)
        # Two copies of the unit a, b count 0, 1, 2, 3; modulo its length, that is a, b, a, b.
        unit, count = expand(torch.zeros_like(sizes), sizes)
        unit = unit.remainder_(max(units, 1)) if draws > 1 else unit
        rows = count.remainder_(take(self._unit_lengths, unit)).add_(take(self._unit_starts, unit))
        inside, matched, hit = (torch.stack([take(row, rows) for row in table]) for table in self._inside_matched_hit)
        firsts = (self._first_unit_of_class[:-1] + units * torch.arange(draws)[:, None]).view(-1)
        starts = take(offsets_of(sizes), torch.cat([firsts, torch.tensor([draws * units])]))
        scores, rank = take(self._scores, rows), take(self._rank, rows)

        by_draw = (self._counted * take(each, self._object_image) for each in weights)
        to_find = torch.cat([totals_by_class(self._object_label, counted, classes) for counted in by_draw])
        accumulator = Accumulator(to_find, self._grid, self.panels, self._rules)
        accumulator.add(Outcomes(slice(0, draws * classes), starts, scores, rank, inside, matched, hit))
        return accumulator.finish()

    @engine_work()
    def class_values(self, draws: Sequence[Ints]) -> Floats:
        """[draws, statistics, classes] for each draw of copies, NaN where a class has nothing to find."""
        cells = self._class_count * len(self.panels) * len(self._grid.iou) * len(self._grid.recalls)
        step = max(PASS_SIZE // max(len(self._scores), cells), 1)
        passes = [np.array(draws[start : start + step]) for start in range(0, len(draws), step)]
        is_large = step * len(self._unit_starts) > WORTH_THREADS
        return np.concatenate(side_by_side(self._class_values, passes, self._unit_starts.device, is_large))

    def class_weights(self, draws: Sequence[Ints]) -> Floats | None:
        """[draws, 1, classes] for the means of `class_values`; None if the classes weigh alike."""
        if self._images_and_classes is None:
            return None
        image, label = self._images_and_classes
        return np.array([[np.bincount(label, copies[image], self._class_count)] for copies in draws], np.float64)

    def _class_values(self, copies: Ints) -> Floats:
        arrays = self.arrays(copies)
        ap = arrays.precision.mean(dim=1) if arrays.integral is None else arrays.integral
        groups = self._frequencies[arrays.labels.numpy() % self._class_count].tolist() if len(self._frequencies) else ()
        summariser = Summariser(self._grid, self.panels, ap.numpy(), arrays.recall.numpy(), frequencies=groups)
        values = np.full((len(self.statistics), len(copies) * self._class_count), np.nan)
        values[:, arrays.labels.numpy()] = list(map(summariser.by_class, self.statistics.values()))
        counts_empty = [each.counts_empty for each in self.statistics.values()]
        values[counts_empty] = np.nan_to_num(values[counts_empty])
        return values.reshape(len(values), len(copies), -1).swapaxes(0, 1)


@engine_work()
def ap_of_outcomes(
    label: Ints,
    scores: Floats,
    is_hit: Bools,
    to_find: Ints,
    rules: Convention = COCO,
    statistic: Statistic = MEAN_AP,
    weights: Floats | None = None,
) -> float | None:
    """AP at one threshold for detections that are each true or false. Ties keep the order given.

    `weights` are as `Curves.weights`.
    """
    class_count = len(to_find)
    labels, order = stable_sort(torch.from_numpy(label).long(), class_count)
    ranked, by_score = falling_order(labels, class_count, take(torch.from_numpy(scores), order))
    grid = Grid((0.5,), (ALL_AREAS,), (1,), recalls=INTEGRATION_RULES[rules.integration].recalls or COCO_RECALLS)
    hits = take(torch.from_numpy(is_hit), take(order, by_score))
    lanes = Lanes.of(grid).everywhere(hits)
    outcomes = Outcomes(
        classes=slice(0, class_count),
        class_starts=torch.searchsorted(labels, torch.arange(class_count + 1)),
        scores=ranked,
        rank=torch.zeros_like(labels),  # so that no cap cuts any
        inside=torch.ones_like(hits)[None],
        matched=lanes,
        hit=lanes,
    )
    accumulator = Accumulator(torch.from_numpy(to_find).long()[:, None], grid, grid.panels, rules)
    accumulator.add(outcomes)
    arrays = accumulator.finish()
    precision = arrays.precision if arrays.integral is None else arrays.integral
    absent = class_count - len(arrays.labels)
    return Summariser(grid, grid.panels, precision.numpy(), arrays.recall.numpy(), absent, weights).overall(statistic)
