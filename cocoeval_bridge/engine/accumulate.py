"""Sampling and integrating the curves into COCOeval's arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cocoeval_bridge.engine.conventions import Convention
from cocoeval_bridge.engine.curves import Panel, Points, for_each_threshold
from cocoeval_bridge.engine.outcomes import Outcomes
from cocoeval_bridge.engine.primitives import expand, offsets_of, take, where_true
from cocoeval_bridge.result import Grid


class Arrays(NamedTuple):
    """The last two axes are the classes in `labels` and the panels."""

    labels: Tensor  # the classes that have something to find
    precision: Tensor  # [IoU, recall, ., .]
    recall: Tensor  # [IoU, ., .]
    scores: Tensor  # [IoU, recall, ., .]
    integral: Tensor | None  # [IoU, ., .]


class Accumulator:
    """Takes each block's outcomes with `add`, from any thread, then gives the arrays with `finish`."""

    def __init__(self, objects: Tensor, grid: Grid, panels: Sequence[Panel], convention: Convention) -> None:
        """`objects` is [classes, areas]: how many there are to find."""
        self.grid, self.panels, self.convention = grid, panels, convention
        self.objects = objects
        self.panel_area = torch.tensor([area for area, _ in panels], device=objects.device)
        # Classes with nothing to find share one spare place at the end of the arrays, which `finish` cuts off.
        has_objects = objects.any(dim=1)
        self.labels = where_true(has_objects)
        self.place = torch.where(has_objects, has_objects.cumsum(0) - 1, len(self.labels))
        kept = take(objects, torch.cat([self.labels, where_true(~has_objects)[:1]]))
        self.to_find = kept.index_select(1, self.panel_area).view(-1)  # by cell: place, then panel
        samples = np.linspace(0, 1, 11 if convention.integration == "11-point" else 101)
        self.samples = torch.from_numpy(samples).to(objects.device)

        shape = (len(grid.iou), len(samples), len(self.to_find))
        self.blank = (self.to_find > 0).double() - 1
        self.precision, self.scores = (self.blank.expand(shape).clone() for _ in range(2))
        self.recall, self.final_precision, self.exact_area = self.blank.new_zeros(3, shape[0], shape[2])
        self.top_scores = self.blank.clone()
        self.has_negative_scores = False

    def add(self, outcomes: Outcomes) -> None:
        classes = self.place[outcomes.classes]
        panel_count = len(self.panels)
        cell = (classes * panel_count + torch.arange(panel_count, device=classes.device)[:, None]).view(-1)
        to_find = take(self.to_find, cell)
        reached, table_starts = self._samples_reached(self.objects[outcomes.classes])
        self._note_scores(outcomes, cell)

        def add_points(threshold: int, points: Points) -> None:
            self.recall[threshold].index_copy_(0, cell, points.final_hits.double() / to_find)
            entry = take(table_starts, points.curve).add_(points.true_positives)
            target = take(cell, points.curve).add_(take(reached, entry), alpha=len(self.to_find))
            self.scores[threshold].view(-1).scatter_reduce_(0, target, points.scores, "amax")
            if self.convention.integration == "raw":
                self._add_raw(threshold, points, reached, entry, cell)
            else:
                self.precision[threshold].view(-1).scatter_reduce_(0, target, points.precision, "amax")
            if self.convention.integration == "all-point":
                self.exact_area[threshold].index_copy_(0, cell, _envelope_sums(points) / to_find)
            if self.convention.ramp:
                last = points.final_hits.double() / points.final_detections.clamp(min=1)
                self.final_precision[threshold].index_copy_(0, cell, last)

        for_each_threshold(add_points, outcomes, self.grid, self.panels)

    def finish(self) -> Arrays:
        # Each point sits at the last recall sample that it reaches, and stands for all earlier samples too.
        _maximum_from_right(self.scores)
        if self.convention.integration != "raw":
            _maximum_from_right(self.precision)
        undefined = where_true(self.to_find == 0)
        self.scores[:, 0] = self.top_scores
        if self.has_negative_scores:
            self.scores.nan_to_num_(neginf=0.0)
        for array in (self.precision, self.scores, self.recall):
            array.index_fill_(-1, undefined, -1)

        integral = None
        if self.convention.integration == "trapezoid":
            integral = self._trapezoids().index_fill_(-1, undefined, -1)
        elif self.convention.integration == "all-point":
            integral = self.exact_area.index_fill_(-1, undefined, -1)

        def by_class(array: Tensor) -> Tensor:
            return array.unflatten(-1, (-1, len(self.panels)))[..., : len(self.labels), :]

        precision, recall, scores = map(by_class, (self.precision, self.recall, self.scores))
        return Arrays(self.labels, precision, recall, scores, None if integral is None else by_class(integral))

    def _samples_reached(self, objects: Tensor) -> tuple[Tensor, Tensor]:
        """For 0..n true positives, the last recall sample reached; and where each curve's entries start."""
        totals = objects.T.reshape(-1)
        owner, hits = expand(torch.zeros_like(totals), totals + 1)
        recall = hits.double() / take(totals, owner).clamp_(min=1)
        # The trainers' interpolation reads a sample that falls on a step from the step's far side.
        reached = torch.bucketize(recall, self.samples, right=self.convention.integration != "trapezoid")
        starts = offsets_of(totals + 1)[:-1].view(objects.shape[1], len(objects))
        return reached.sub_(1).clamp_(min=0), take(starts, self.panel_area).view(-1)

    def _note_scores(self, outcomes: Outcomes, cell: Tensor) -> None:
        """Recall 0 is reached by a class's best detection, whatever its outcome."""
        if not len(outcomes.scores):
            return
        starts = outcomes.class_starts
        best = take(outcomes.scores, starts[:-1].clamp(max=len(outcomes.scores) - 1))
        self.top_scores.index_copy_(0, cell, torch.where(starts.diff() > 0, best, 0).repeat(len(self.panels)))
        if outcomes.scores.min() < 0:  # the zeros that fill the array would win the maximum
            self.scores.index_fill_(-1, cell, -torch.inf)
            self.has_negative_scores = True

    def _add_raw(self, threshold: int, points: Points, reached: Tensor, entry: Tensor, cell: Tensor) -> None:
        """With no envelope, a sample is the precision at the true positive that first reaches it."""
        hits = where_true(points.is_hit.bool())
        entry, precision = take(entry, hits), take(points.precision, hits)
        opens_curve = (take(points.true_positives, hits) == 1) & (precision > 0.75)
        first = torch.where(opens_curve, 0, take(reached, entry - 1) + 1)
        hit, sample = expand(first, take(reached, entry) + 1 - first)
        self.precision[threshold, sample, take(cell, take(points.curve, take(hits, hit)))] = take(precision, hit)

    def _trapezoids(self) -> Tensor:
        if self.convention.ramp:
            recall, samples = self.recall[:, None], self.samples[:, None]
            line = self.final_precision[:, None] * (1 - samples) / (1 - recall).clamp(min=np.spacing(1))
            self.precision += torch.where((samples >= recall) & (recall >= 0), line, 0)
        return torch.trapezoid(self.precision, self.samples, dim=1)


def _maximum_from_right(samples: Tensor) -> None:
    rows = samples.unbind(1)
    for row, following in zip(rows[-2::-1], rows[:0:-1], strict=True):
        torch.maximum(row, following, out=row)


def _envelope_sums(points: Points) -> Tensor:
    """For each curve, the sum over its true positives of the best precision from there on."""
    # Lifting earlier curves above later ones lets one running maximum serve them all.
    best = (points.precision - 2 * points.curve).flip(0).cummax(0).indices
    envelope = take(points.precision.flip(0), best).flip(0) * points.is_hit
    return envelope.new_zeros(len(points.final_hits)).index_add_(0, points.curve, envelope)
