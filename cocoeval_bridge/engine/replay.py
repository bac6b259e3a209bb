"""Scoring again from matches that are already made: with the outcomes reordered or changed.

Only the last stage is repeated.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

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
from cocoeval_bridge.engine.curves import Steps
from cocoeval_bridge.engine.integration import INTEGRATION_RULES
from cocoeval_bridge.engine.lanes import Lanes
from cocoeval_bridge.engine.primitives import take
from cocoeval_bridge.engine.sorting import falling_order, stable_sort
from cocoeval_bridge.engine.threads import engine_work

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

    def _arrays(self, outcomes: Outcomes, to_find: Tensor, steps: Sequence[Steps] | None = None) -> Arrays:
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
        self._to_find = totals_by_class(self._object_label, self._counted, self._class_count)

    @engine_work()
    def by_threshold(self, keys: Ints) -> Floats:
        """[IoU], once `Matches.ranked` is sorted stably by `keys`, which must keep each class in its place."""
        order, outcomes = stable_sort(torch.from_numpy(keys), int(keys.max(initial=0)) + 1)[1], self._outcomes
        inside, matched, hit = (
            torch.stack([take(row, order) for row in table])
            for table in (outcomes.inside, outcomes.matched, outcomes.hit)
        )
        outcomes = replace(outcomes, rank=take(outcomes.rank, order), inside=inside, matched=matched, hit=hit)
        summariser = self._summariser(self._arrays(outcomes, self._to_find), self._result.curves.weights)
        (statistic,) = self.statistics.values()
        return np.array([summariser.overall(statistic._replace(iou=each)) or 0 for each in self._grid.iou])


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
