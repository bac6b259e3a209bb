"""Stage 4, second half: sample every curve at the grid's recalls, into COCOeval's arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.core.grid import Grid, Panel
from cocoeval_bridge.engine.blocks import Outcomes
from cocoeval_bridge.engine.curves import Points, Steps, for_all_thresholds, steps_by_word
from cocoeval_bridge.engine.integration import INTEGRATION_RULES, Reach, Sampled, maximum_from_right, scatter_maximum
from cocoeval_bridge.engine.primitives import expand, offsets_of, take, where_true, zeros
from cocoeval_bridge.engine.threads import side_by_side

WORTH_THREADS = 2_000_000  # samples


class Arrays(NamedTuple):
    """The last two axes are the classes in `labels` and the panels. -1 stands where there is nothing to find."""

    labels: Tensor  # the classes that have something to find
    precision: Tensor  # [IoU, recall, ., .]
    recall: Tensor  # [IoU, ., .]
    scores: Tensor  # [IoU, recall, ., .], the score at which each recall is reached
    integral: Tensor | None  # [IoU, ., .], AP where it is not the mean of `precision`


class Accumulator:
    """Takes each block's outcomes with `add`, from any thread, then gives the arrays with `finish`.

    Until then the arrays have a column for each curve: by class, then by panel. Blocks write to different columns.
    """

    def __init__(
        self, to_find: Tensor, grid: Grid, panels: Sequence[Panel], convention: Convention, with_scores: bool = True
    ) -> None:
        """`to_find` is [classes, areas]: how many objects are required. Unless `with_scores`, that array is empty."""
        self._grid, self._panels, self._ramp = grid, panels, convention.ramp
        self._rule = INTEGRATION_RULES[convention.integration]
        self._to_find_by_class, device = to_find, to_find.device
        self._panel_area = torch.tensor([area for area, _ in panels], device=device)
        self._recalls = torch.tensor(grid.recalls, dtype=torch.float64, device=device)

        # Classes with nothing to find share one spare place at the end of the arrays, which `finish` cuts off.
        has_objects = to_find.any(dim=1)
        self._labels = where_true(has_objects)
        self._place = torch.where(has_objects, has_objects.cumsum(0) - 1, len(self._labels))
        kept = take(to_find, torch.cat([self._labels, where_true(~has_objects)[:1]]))
        self._to_find = kept.index_select(1, self._panel_area).view(-1)

        shape = (len(grid.iou), len(grid.recalls), len(self._to_find))
        self._with_scores = with_scores
        self._precision, self._scores = zeros(shape, device), zeros(shape if with_scores else (0, *shape[1:]), device)
        self._recall, self._final_precision, self._integral = self._recalls.new_zeros(3, shape[0], shape[2])
        self._top_scores = self._recalls.new_zeros(shape[2])
        self._has_negative_scores = False

    def add(self, outcomes: Outcomes, steps: Sequence[Steps] | None = None) -> None:
        """`steps` are the outcomes' `steps_by_word`, if the caller has them."""
        panel_count, rule = len(self._panels), self._rule
        panel = torch.arange(panel_count, device=self._place.device)
        # Points number a block's curves by panel, then by class. `columns[curve]` translates that to our order.
        columns = (self._place[outcomes.classes] * panel_count + panel[:, None]).view(-1)
        to_find = take(self._to_find, columns)
        last_reached, table_starts = self._recall_tables(self._to_find_by_class[outcomes.classes])
        _, recall_count, column_count = self._precision.shape
        if self._with_scores:
            self._note_scores(outcomes, columns)

        def add_points(thresholds: slice, own_steps: Steps, points: Points) -> None:
            count = thresholds.stop - thresholds.start
            entry = take(table_starts.repeat(count), points.curve).add_(points.true_positives)  # in its curve's table
            last = take(last_reached, entry)
            at_recall_0 = columns + torch.arange(count, device=last.device)[:, None] * (recall_count * column_count)
            flat = take(at_recall_0.view(-1), points.curve).add_(last, alpha=column_count)
            reach = Reach(last, lambda: take(last_reached, entry - 1), flat)
            rule.sample(self._precision[thresholds], points, reach)
            if self._with_scores:  # they only fall, so theirs is an envelope
                scatter_maximum(
                    self._scores[thresholds], reach, take(outcomes.scores, take(own_steps.row, points.step))
                )

            def note(array: Tensor, by_curve: Tensor) -> None:
                array[thresholds].index_copy_(1, columns, by_curve.view(count, len(columns)))

            note(self._recall, points.final_hits.double() / to_find.repeat(count))
            if rule.area_of_points:
                note(self._integral, rule.area_of_points(points, to_find.repeat(count)))
            if self._ramp != "none":
                note(self._final_precision, points.final_hits.double() / points.final_detections.clamp(min=1))

        for_all_thresholds(add_points, steps or steps_by_word(outcomes, self._grid, self._panels), self._grid)

    def finish(self) -> Arrays:
        undefined = where_true(self._to_find == 0)

        def completed(samples: Tensor) -> None:
            if samples is self._scores or self._rule.is_envelope:
                maximum_from_right(samples)
            if samples is self._scores:
                samples[:, 0] = self._top_scores
                if self._has_negative_scores:
                    samples.nan_to_num_(neginf=0.0)  # COCOeval has 0 at a recall that is never reached
            samples.index_fill_(-1, undefined, -1)

        arrays = [each for each in (self._precision, self._scores) if len(each)]
        side_by_side(completed, arrays, undefined.device, self._scores.numel() > WORTH_THREADS)
        self._recall.index_fill_(-1, undefined, -1)

        area = self._integral if self._rule.area_of_points else None
        if self._rule.area_of_samples:
            curves = Sampled(self._recalls, self._precision, self._recall, self._final_precision)
            area = self._rule.area_of_samples(curves, self._ramp)

        def by_class(array: Tensor) -> Tensor:
            return array.unflatten(-1, (-1, len(self._panels)))[..., : len(self._labels), :]

        integral = None if area is None else by_class(area.index_fill_(-1, undefined, -1))
        return Arrays(self._labels, by_class(self._precision), by_class(self._recall), by_class(self._scores), integral)

    def _recall_tables(self, to_find: Tensor) -> tuple[Tensor, Tensor]:
        """Tables, end to end, of the highest recall that 0, 1, ... n true positives reach; and each curve's start.

        A table depends only on n, the objects to find, so all thresholds and caps share it, and each point needs a
        look-up in place of a search.
        """
        totals = to_find.T.reshape(-1)
        table, hits = expand(torch.zeros_like(totals), totals + 1)
        recall = hits.double() / take(totals, table).clamp_(min=1)
        # This counts the recalls that are reached, so 1 less is the index of the highest.
        reached = torch.bucketize(recall, self._recalls, right=not self._rule.must_pass)
        starts = offsets_of(totals + 1)[:-1].view(to_find.shape[1], len(to_find))
        return reached.sub_(1).clamp_(min=0), take(starts, self._panel_area).view(-1)

    def _note_scores(self, outcomes: Outcomes, columns: Tensor) -> None:
        """Recall 0 is reached by a class's best detection, whatever its outcome."""
        if not len(outcomes.scores):
            return
        starts = outcomes.class_starts
        best = take(outcomes.scores, starts[:-1].clamp(max=len(outcomes.scores) - 1))
        self._top_scores.index_copy_(0, columns, torch.where(starts.diff() > 0, best, 0).repeat(len(self._panels)))
        if outcomes.scores.min() < 0:  # the zeros that fill the array would win the maximum
            self._scores.index_fill_(-1, columns, -torch.inf)
            self._has_negative_scores = True
