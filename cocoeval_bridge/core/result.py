"""What either scorer returns: COCOeval's arrays and their summary."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cocoeval_bridge.core.findings import Finding
from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.core.ragged import Floats, Ints
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.core.shown import Shown
from cocoeval_bridge.core.summary import Statistic, Stats, Summariser, defined_mean

if TYPE_CHECKING:
    import pandas as pd

    from cocoeval_bridge.engine.matches import Matches


class Curves(NamedTuple):
    """COCOeval's arrays, for only the classes that have something to find.

    Every other class is -1 throughout, and at 200 kB a class, a long list of them would fill the memory.
    """

    labels: Ints  # rising: the class that each place on the class axis stands for
    precision: Floats  # [IoU, recall, class, area, cap]
    recall: Floats  # [IoU, class, area, cap]
    scores: Floats  # [IoU, recall, class, area, cap]
    integral: Floats | None = None  # [IoU, class, area, cap], AP where it is not the mean of `precision`
    weights: Floats | None = None  # [class], how many images hold it, where the mean is weighted by that

    def for_classes(self, labels: Ints) -> "Curves":
        """The same arrays with `labels` (rising, and all of its own among them) along the class axis."""
        if len(labels) == len(self.labels):
            return self
        places = np.searchsorted(labels, self.labels)
        precision, recall, scores = (_spread(array, places, len(labels)) for array in self[1:4])
        integral = None if self.integral is None else _spread(self.integral, places, len(labels))
        weights = None if self.weights is None else np.bincount(places, self.weights, len(labels)).astype(float)
        return Curves(labels, precision, recall, scores, integral, weights)


@dataclass(frozen=True, eq=False)
class Result(Shown):
    """`precision`, `recall` and `scores` are laid out as `COCOeval.eval`'s, with -1 where there is nothing to find."""

    task: str
    classes: Sequence[str]
    grid: Grid
    statistics: Mapping[str, Statistic]  # what each number of `stats` averages
    curves: Curves
    convention: str = "coco"
    matches: "Matches | None" = None  # from the engine only
    operating_point: Mapping[str, Floats] = field(default_factory=dict)  # a trainer's P, R and F1 by class
    list_findings: Callable[[], Iterable[Finding]] = tuple
    frequencies: Sequence[str] = ()  # as `Classes.frequencies`
    run: Run | None = None  # where `score` made it, to print it with

    def __repr__(self) -> str:
        return f"Result({self.task}, {self.convention}, {self.main_name}={self.main})"

    @property
    def main_name(self) -> str:
        """The summary's first number, which is the one that people quote: AP, or on DOTA AP50."""
        return next(iter(self.statistics))

    @property
    def main(self) -> float | None:
        return self.stats[self.main_name]

    def main_by_class(self) -> Floats:
        return self.class_stats()[self.main_name]

    @cached_property
    def precision(self) -> Floats:
        """[IoU, recall, class, area, cap]"""
        return _spread(self.curves.precision, self.curves.labels, len(self.classes))

    @cached_property
    def recall(self) -> Floats:
        """[IoU, class, area, cap]"""
        return _spread(self.curves.recall, self.curves.labels, len(self.classes))

    @cached_property
    def scores(self) -> Floats:
        """[IoU, recall, class, area, cap]"""
        return _spread(self.curves.scores, self.curves.labels, len(self.classes))

    @cached_property
    def ap(self) -> Floats:
        """AP by [IoU, class, area, cap], NaN where it is undefined."""
        curves = self.curves
        ap = curves.precision.mean(axis=1) if curves.integral is None else curves.integral
        return _spread(np.where(curves.recall > -1, ap, np.nan), curves.labels, len(self.classes), np.nan)

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """The run's repairs and notes, and the notes on its scoring. Those take a second scoring, done when asked."""
        return tuple(self.list_findings())

    @cached_property
    def stats(self) -> Stats:
        """The summary numbers, None where undefined."""
        summary = {name: self.mean(statistic) for name, statistic in self.statistics.items()}
        return summary | {name: defined_mean(values) for name, values in self.operating_point.items()}

    def mean(self, statistic: Statistic) -> float | None:
        return self._summariser.overall(statistic)

    def class_means(self, statistic: Statistic) -> Floats:
        """The statistic for each class, NaN where it is undefined."""
        means = np.full(len(self.classes), np.nan)
        means[self.curves.labels] = self._summariser.by_class(statistic)
        return np.nan_to_num(means) if statistic.counts_empty and statistic.panel(self.grid) else means

    def class_stats(self) -> dict[str, Floats]:
        """Each summary number by class. Here AP is at the largest cap under every convention, as in their tables."""
        columns = {
            name: self.class_means(statistic if statistic.recall else statistic._replace(cap=None))
            for name, statistic in self.statistics.items()
        }
        return columns | {name: np.where(values > -1, values, np.nan) for name, values in self.operating_point.items()}

    def class_rows(self) -> list[tuple[str, Stats]]:
        """Each class's name and summary numbers."""
        columns = {key: np.where(np.isnan(each), None, each).tolist() for key, each in self.class_stats().items()}  # type: ignore[call-overload]
        return [(name, {key: each[row] for key, each in columns.items()}) for row, name in enumerate(self.classes)]

    def per_class(self) -> "pd.DataFrame":
        """One row for each class, with the columns of `stats`."""
        import pandas as pd

        return pd.DataFrame(self.class_stats(), index=pd.Index(self.classes, name="class"))

    @cached_property
    def _summariser(self) -> Summariser:
        curves, panels = self.curves, self.grid.panels
        arrays = (curves.precision if curves.integral is None else curves.integral, curves.recall)
        precision, recall = (each.reshape(*each.shape[:-2], len(panels)) for each in arrays)
        frequencies = [self.frequencies[label] for label in curves.labels.tolist()] if self.frequencies else ()
        absent = len(self.classes) - len(curves.labels)
        return Summariser(self.grid, panels, precision, recall, absent, curves.weights, frequencies)


def _spread(array: Floats, places: Ints, count: int, blank: float = -1) -> Floats:
    """`array` with its class axis, the third from last, moved to `places` among `count` classes."""
    if len(places) == count:
        return array
    wider = np.full((*array.shape[:-3], count, *array.shape[-2:]), float(blank))
    wider[..., places, :, :] = array
    return wider
