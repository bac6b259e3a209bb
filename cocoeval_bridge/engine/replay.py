"""Scoring again from matches that are already made: on some of the images, or with outcomes reordered or changed.

Matching stays within an image, so none of these needs it done again. Only the last stage is repeated.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.core.convention import COCO, Convention
from cocoeval_bridge.core.grid import ALL_AREAS, COCO_RECALLS, Grid
from cocoeval_bridge.core.ragged import Bools, Floats, Ints
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.core.summary import Statistic, Summariser
from cocoeval_bridge.engine.accumulate import Accumulator, Arrays
from cocoeval_bridge.engine.blocks import Outcomes, detection_lanes, totals_by_class
from cocoeval_bridge.engine.curves import Steps, false_if_unmatched, steps_by_word
from cocoeval_bridge.engine.integration import INTEGRATION_RULES
from cocoeval_bridge.engine.lanes import Lanes
from cocoeval_bridge.engine.primitives import offsets_of, take, where_true
from cocoeval_bridge.engine.sorting import falling_order, stable_sort
from cocoeval_bridge.engine.threads import engine_work, side_by_side

PASS_SIZE = 2_000_000  # steps, over all the subsets whose false positives are counted together
MOST_IN_A_PASS = 16  # subsets
WORTH_THREADS = 20_000  # steps
MEAN_AP = Statistic(recall=False)


class Replay:
    """A result's matches, ready to be accumulated again. It works on the host, where the result has them."""

    @engine_work()
    def __init__(self, run: Run, result: Result, names: Collection[str] | None = None) -> None:
        """`names` are the numbers of the summary that are wanted; by default all."""
        matches, grid = result.matches, result.grid
        assert matches is not None
        self._result, self._grid, self._class_count = result, grid, len(result.classes)
        self.statistics = {
            name: each for name, each in result.statistics.items() if each.panel(grid) and name in (names or [name])
        }
        precisions = (each for each in self.statistics.values() if not each.recall)  # a recall needs no curve
        self.panels = sorted({panel for each in precisions if (panel := each.panel(grid))} or {(0, 0)})
        self._rules = BENCHMARKS[run.benchmark].rules
        self._counted = torch.from_numpy(matches.counted)
        self._object_label = torch.from_numpy(grid.class_of(run.objects.label))

        found, ranked = run.detections, matches.ranked
        required = Lanes.of(grid).of_areas(torch.from_numpy(matches.required))[matches.pair_object]
        won, detection = torch.from_numpy(matches.pair_lanes), torch.from_numpy(matches.pair_detection)
        matched, hit = (each[:, ranked] for each in detection_lanes(won, detection, required, len(found)))
        class_starts = np.searchsorted(grid.class_of(found.label[ranked]), np.arange(self._class_count + 1))
        columns = map(torch.from_numpy, (class_starts, found.scores[ranked], matches.rank, matches.inside))
        self._outcomes = Outcomes(slice(0, self._class_count), *columns, matched, hit)  # type: ignore[call-arg]

    def _arrays(self, outcomes: Outcomes, counted: Tensor, steps: Sequence[Steps] | None = None) -> Arrays:
        to_find = totals_by_class(self._object_label, counted, self._class_count)
        accumulator = Accumulator(to_find, self._grid, self.panels, self._rules, with_scores=False)
        accumulator.add(outcomes, steps)
        return accumulator.finish()

    def _summariser(self, arrays: Arrays, weights: Floats | None = None) -> Summariser:
        ap = arrays.precision.mean(dim=1) if arrays.integral is None else arrays.integral
        frequencies, absent = self._result.frequencies, self._class_count - len(arrays.labels)
        groups = [frequencies[label] for label in arrays.labels.tolist()] if frequencies else ()
        return Summariser(self._grid, self.panels, ap.numpy(), arrays.recall.numpy(), absent, weights, groups)


class Reorderer(Replay):
    """The main number with the detections in another order."""

    def __init__(self, run: Run, result: Result) -> None:
        super().__init__(run, result, [result.main_name])

    @engine_work()
    def by_threshold(self, keys: Ints) -> Floats:
        """[IoU], once `Matches.ranked` is sorted stably by `keys`, which must keep each class in its place."""
        order, outcomes = stable_sort(torch.from_numpy(keys), int(keys.max(initial=0)) + 1)[1], self._outcomes
        inside, matched, hit = (
            torch.stack([take(row, order) for row in table])
            for table in (outcomes.inside, outcomes.matched, outcomes.hit)
        )
        outcomes = replace(outcomes, rank=take(outcomes.rank, order), inside=inside, matched=matched, hit=hit)
        summariser = self._summariser(self._arrays(outcomes, self._counted), self._result.curves.weights)
        (statistic,) = self.statistics.values()
        return np.array([summariser.overall(statistic._replace(iou=each)) or 0 for each in self._grid.iou])


class _Tally(NamedTuple):
    """Amounts to add up, each on an image and in a class."""

    image: Ints
    label: Ints
    amount: Floats

    def by_class(self, subset: Bools, class_count: int) -> Floats:
        return np.bincount(self.label, self.amount * subset[self.image], class_count).astype(np.float64)


class Resampler(Replay):
    """The summary on subsets of the images, as COCOeval gives it with only those. A subset is bool [images].

    The steps of the whole run serve every subset: one on an image that is left out changes nothing. Only the false
    positives between steps have to be counted again, and one pass over the detections does that for many subsets.
    """

    @engine_work()
    def __init__(self, run: Run, result: Result, names: Collection[str] | None = None) -> None:
        super().__init__(run, result, names)
        assert result.matches is not None
        held = np.column_stack([run.objects.image, run.objects.label])[result.matches.counted[0]]
        self._images_and_classes = None if result.curves.weights is None else np.unique(held, axis=0).T
        self._object_image = torch.from_numpy(run.objects.image)
        image = torch.from_numpy(run.detections.image[result.matches.ranked])
        self._steps = steps_by_word(self._outcomes, self._grid, self.panels)
        self._step_images = [take(image, steps.row) for steps in self._steps]
        # In the order in which `Steps.new_false` counts them.
        are_false = false_if_unmatched(self._outcomes, self._grid, self.panels)
        self._false_images = torch.cat([take(image, where_true(each)) for each in are_false])
        self._recalls = {
            place: self._found_and_to_find(run, each)
            for place, each in enumerate(self.statistics.values())
            if each.recall
        }

    def _found_and_to_find(self, run: Run, statistic: Statistic) -> list[_Tally]:
        """The two sides of a recall. A detection counts by the share of the thresholds at which it is a hit."""
        grid, matches, panel = self._grid, self._result.matches, statistic.panel(self._grid)
        assert matches is not None and panel is not None
        (area, cap), hit = panel, self._outcomes.hit.numpy()
        places = np.flatnonzero(hit.any(axis=0) & (matches.rank < grid.max_dets[cap]))
        thresholds = range(len(grid.iou)) if statistic.iou is None else [grid.iou_index(statistic.iou) or 0]
        share = np.mean([Lanes.of(grid).has(hit[:, places], each, area) for each in thresholds], axis=0)
        found, objects = matches.ranked[places[share > 0]], np.flatnonzero(matches.counted[area])
        return [
            _Tally(run.detections.image[found], grid.class_of(run.detections.label[found]), share[share > 0]),
            _Tally(run.objects.image[objects], grid.class_of(run.objects.label[objects]), np.ones(len(objects))),
        ]

    def arrays(self, subsets: Bools) -> Iterator[Arrays]:
        """For each row of `subsets`, the arrays for `self.panels`."""
        by_image = torch.from_numpy(subsets).T.float().contiguous()
        new_false = [self._false_counts(steps, by_image) for steps in self._steps]
        for number, is_in in enumerate(torch.from_numpy(subsets)):
            own_steps = []
            for steps, images, counts in zip(self._steps, self._step_images, new_false, strict=True):
                kept = take(is_in.short(), images)
                own_steps.append(
                    Steps(steps.starts, steps.row, steps.hit * kept, steps.not_false * kept, counts[number])
                )
            yield self._arrays(self._outcomes, self._counted & take(is_in, self._object_image), own_steps)

    def _false_counts(self, steps: Steps, by_image: Tensor) -> Tensor:
        """int32 [subsets, S]: `steps.new_false` in each subset. `by_image` is [images, subsets], 0 or 1.

        `embedding_bag` sums the rows of a table over consecutive bags of indices; here, over each step's images.
        """
        table = (
            by_image if len(self._false_images) <= 2**24 else by_image.double()
        )  # float32 counts exactly up to there
        bags = offsets_of(steps.new_false.long())[:-1]
        return torch.nn.functional.embedding_bag(self._false_images, table, bags, mode="sum").int().T.contiguous()

    @engine_work()
    def class_values(self, subsets: Bools) -> Floats:
        """[subsets, statistics, classes], NaN where a class has nothing to find."""
        step_count = len(self._steps[0].row)
        together = min(PASS_SIZE // (step_count + 1) + 1, MOST_IN_A_PASS)
        passes = [subsets[start : start + together] for start in range(0, len(subsets), together)]

        def values(some: Bools) -> list[Floats]:
            return list(map(self._class_values, some, self.arrays(some)))

        return np.concatenate(side_by_side(values, passes, self._counted.device, step_count > WORTH_THREADS))

    def class_weights(self, subsets: Bools) -> Floats | None:
        """[subsets, 1, classes] for the means of `class_values`; None if the classes weigh alike."""
        if self._images_and_classes is None:
            return None
        image, label = self._images_and_classes
        return np.array([[np.bincount(label, is_in[image], self._class_count)] for is_in in subsets], np.float64)

    def _class_values(self, subset: Bools, arrays: Arrays) -> Floats:
        values, summariser = np.full((len(self.statistics), self._class_count), np.nan), self._summariser(arrays)
        for place, statistic in enumerate(self.statistics.values()):
            if statistic.recall:
                found, to_find = (each.by_class(subset, self._class_count) for each in self._recalls[place])
                np.divide(found, to_find, out=values[place], where=to_find > 0)
            else:
                values[place, arrays.labels.numpy()] = summariser.by_class(statistic)
        counts_empty = [each.counts_empty for each in self.statistics.values()]
        values[counts_empty] = np.nan_to_num(values[counts_empty])
        return values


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
    accumulator = Accumulator(torch.from_numpy(to_find).long()[:, None], grid, grid.panels, rules, with_scores=False)
    accumulator.add(outcomes)
    arrays = accumulator.finish()
    precision = arrays.precision if arrays.integral is None else arrays.integral
    absent = class_count - len(arrays.labels)
    return Summariser(grid, grid.panels, precision.numpy(), arrays.recall.numpy(), absent, weights).overall(statistic)
