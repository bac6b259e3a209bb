"""Whether one model or method scores higher than another, by more than luck."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from cocoeval_bridge.analysis.uncertainty import Interval, Spread, difference_interval
from cocoeval_bridge.core.masks.segmentations import Masks
from cocoeval_bridge.core.ragged import Floats
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import Objects, Run

CLASSES_SHOWN = 3
ONE_RUN_CAVEAT = (
    "With one run a side, this compares these weights and not the methods: training again with another seed can move "
    "AP by more."
)


class Side(NamedTuple):
    """A method's runs, one for each training seed."""

    name: str
    results: Sequence[Result]
    spreads: Sequence[Spread]


@dataclass(frozen=True)
class Difference:
    """`delta` is b's number less a's."""

    a: str
    b: str
    delta: float
    interval: Interval | None
    gained: Sequence[tuple[str, float]]
    lost: Sequence[tuple[str, float]]
    metric: str
    counts_seeds: bool  # both sides have several, so it compares methods and not just these weights

    @property
    def distinguishable(self) -> bool:
        return self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]

    @property
    def verdict(self) -> str:
        if self.interval is None:
            return f"too few images hold objects to test {self.b} against {self.a}"
        if not self.distinguishable:
            return f"{self.b} is not distinguishable from {self.a}"
        if self.counts_seeds:
            return f"{self.b} is {'better' if self.delta > 0 else 'worse'} than {self.a}"
        return f"{self.b} scores {'higher' if self.delta > 0 else 'lower'} than {self.a} with these weights"

    def __str__(self) -> str:
        spread = f", 95% interval {self.interval[0]:+.4f} to {self.interval[1]:+.4f}" if self.interval else ""
        return f"{self.verdict}: {self.metric} {self.delta:+.4f}{spread}."


def difference(a: Side, b: Side, metric: str, comparisons: int) -> Difference:
    """One of so many `comparisons`, whose intervals all hold together with 95%."""
    before, after = (float(np.mean([each.stats[metric] or 0 for each in side.results])) for side in (a, b))
    by_class = [np.mean([each.class_stats()[metric] for each in side.results], axis=0) for side in (a, b)]
    change, classes = np.nan_to_num(by_class[1] - by_class[0]), b.results[0].classes
    gained = [(classes[row], float(change[row])) for row in _most_positive(change)]
    lost = [(classes[row], float(change[row])) for row in _most_positive(-change)]
    interval = difference_interval(a.spreads, b.spreads, comparisons)
    counts_seeds = len(a.results) > 1 and len(b.results) > 1
    return Difference(a.name, b.name, after - before, interval, gained, lost, metric, counts_seeds)


def _most_positive(values: Floats) -> list[int]:
    """The rows of the few largest values above 0."""
    return [row for row in np.argsort(-values, kind="stable")[:CLASSES_SHOWN].tolist() if values[row] > 0]


def have_same_truth(one: Run, other: Run) -> bool:
    """Whether their scores differ only through their detections. Ids may differ, since they only name things."""
    columns = [each.name for each in fields(Objects) if each.name != "ids"]
    return _setting(one) == _setting(other) and all(
        _is_same_column(getattr(one.objects, name), getattr(other.objects, name)) for name in columns
    )


def _setting(run: Run) -> tuple[object, ...]:
    """What a score depends on besides the objects and the detections."""
    lists = (run.images.names, run.images.checks, run.classes.names, run.classes.frequencies)
    return run.task, run.benchmark, run.sigmas, *map(list, lists)


def _is_same_column(one: Any, other: Any) -> bool:
    if isinstance(one, Masks) and isinstance(other, Masks):
        first, second = one.spans, other.spans
        return np.array_equal(first.offsets, second.offsets) and np.array_equal(first.bounds, second.bounds)
    return one is other if one is None or other is None else np.array_equal(one, other)
