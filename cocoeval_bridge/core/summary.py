"""The summary: numbers such as AP50 and AR100, each a mean over some of the curves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cocoeval_bridge.core.grid import Grid, Panel
from cocoeval_bridge.core.ragged import Floats

Stats = dict[str, float | None]  # by name; None where a number is undefined
OPERATING_POINT = ("P", "R", "F1")  # what the trainers also print, all at one confidence


class Statistic(NamedTuple):
    """Which curves a summary number averages."""

    recall: bool  # it averages the recall that they reach, not their precision
    iou: float | None = None  # None: all thresholds
    area: str = "all"
    cap: int | None = None  # None: the largest
    counts_empty: bool = False  # a class with nothing to find counts in the mean, as 0
    is_weighted: bool = False  # each class by the number of images that hold it
    frequency: str | None = None  # only the classes of this one of LVIS' groups

    def panel(self, grid: Grid) -> Panel | None:
        """Its size range and cap; None if the grid lacks either, or its threshold."""
        area, cap = grid.area_index(self.area), self.cap or grid.max_dets[-1]
        if area is None or cap not in grid.max_dets or (self.iou is not None and grid.iou_index(self.iou) is None):
            return None
        return area, grid.max_dets.index(cap)


@dataclass(frozen=True)
class Summariser:
    """Takes the means. In both arrays, -1 stands where a class has nothing to find."""

    grid: Grid
    panels: Sequence[Panel]  # along the arrays' last axis
    precision: Floats  # [IoU, recall, class, panel]; or without the recall axis, each curve's AP
    recall: Floats  # [IoU, class, panel]
    absent_classes: int = 0  # those with nothing to find that the arrays have no place for
    weights: Floats | None = None  # [class]
    frequencies: Sequence[str] = ()  # [class]

    def overall(self, statistic: Statistic) -> float | None:
        """One flat mean over all that is defined, which is how COCOeval rounds."""
        values = self._values(statistic)
        if statistic.counts_empty and (values > -1).any():
            return float(np.nansum(self.by_class(statistic)) / (values.shape[-1] + self.absent_classes))
        if statistic.is_weighted and (values > -1).any():
            return float(class_mean(self.by_class(statistic), self.weights))
        return defined_mean(values)

    def by_class(self, statistic: Statistic) -> Floats:
        """NaN where it is undefined."""
        values = self._values(statistic)
        means = values.mean(axis=tuple(range(values.ndim - 1)))
        return np.where(means > -1, means, np.nan)

    def _values(self, statistic: Statistic) -> Floats:
        """What the statistic averages, with the classes last."""
        panel = statistic.panel(self.grid)
        if panel is None:
            return np.full((1, self.recall.shape[1]), -1.0)
        threshold = slice(None) if statistic.iou is None else self.grid.iou_index(statistic.iou)
        values = self.recall if statistic.recall else self.precision
        values = np.atleast_2d(values[threshold][..., self.panels.index(panel)])
        if statistic.frequency:
            return np.where(np.array(self.frequencies, str) == statistic.frequency, values, -1)
        return values


def class_mean(values: Floats, weights: Floats | None) -> Floats:
    """Along the last axis, passing over NaN."""
    if weights is None:
        return np.nanmean(values, axis=-1)
    return np.nansum(values * weights, axis=-1) / (~np.isnan(values) * weights).sum(axis=-1)


def defined_mean(values: Floats) -> float | None:
    defined = values[values > -1]
    return float(defined.mean()) if defined.size else None


def score_text(value: float | None, digits: int = 4) -> str:
    return "undefined" if value is None else f"{value:.{digits}f}"
