"""How far a number could move on another validation set of the same size, and with other training seeds.

A random half of the images departs from the whole set about as far as the whole set departs from the average of all
sets of its size. So the deviation over many halves is the number's standard error. Resampling with replacement costs
twice as much, and its intervals are too narrow on small sets.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from cocoeval_bridge.analysis.ties import TieRange, tie_range
from cocoeval_bridge.core.process_state import warnings_ignored
from cocoeval_bridge.core.progress import TaskProgress
from cocoeval_bridge.core.ragged import Floats
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.core.summary import class_mean
from cocoeval_bridge.engine.resampling import Resampler

Interval = tuple[float, float]
RISK = 0.05  # that an interval misses
BATCH = 128  # halves between reports of progress
LEAST_PRESENCE = 0.8  # a class on one or two images is absent from more halves than this allows


@dataclass(frozen=True)
class Spread:
    """One number over the halves. Runs on the same images with the same seed get the same halves, so they subtract."""

    estimate: float  # NaN where undefined
    replicates: Floats

    def variance(self) -> float | None:
        """None where too few images bear on the number."""
        values = self.replicates[~np.isnan(self.replicates)]
        if np.isnan(self.estimate) or len(values) < max(2, LEAST_PRESENCE * len(self.replicates)):
            return None
        return float(values.var(ddof=1))

    def interval(self) -> Interval | None:
        variance = self.variance()
        return None if variance is None else _around(self.estimate, variance, NormalDist().inv_cdf(1 - RISK / 2), 0)


@dataclass(frozen=True)
class Uncertainty:
    replicates: int
    seed: int
    summary: dict[str, Interval | None]
    class_ap: list[Interval | None]
    ties: TieRange | None  # None if image order cannot move AP


def resample(
    run: Run, result: Result, count: int, seed: int, progress: TaskProgress, names: Sequence[str] | None = None
) -> tuple[dict[str, Spread], list[Spread]]:
    """The spread of each summary number, or of those in `names`; and of each class's value of the first."""
    resampler, rng, images = Resampler(run, result, names), np.random.default_rng(seed), len(run.images)
    summary, class_ap = np.zeros((count, len(resampler.statistics))), np.zeros((count, len(result.classes)))
    with warnings_ignored():  # NumPy warns when a class or a size is absent from a half
        for start in range(0, count, BATCH):
            rows = range(start, min(start + BATCH, count))
            halves = np.array([rng.permutation(images) % 2 == 1 for _ in rows])
            values = resampler.class_values(halves)
            summary[rows], class_ap[rows] = class_mean(values, resampler.class_weights(halves)), values[:, 0]
            progress(rows.stop / count)
    estimates = np.array([result.stats[name] for name in resampler.statistics], np.float64)
    by_name = dict(zip(resampler.statistics, map(Spread, estimates, summary.T), strict=True))
    return by_name, list(map(Spread, result.class_stats()[next(iter(by_name))], class_ap.T))


def spread_of(name: str, run: Run, result: Result, count: int, seed: int, progress: TaskProgress) -> Spread:
    """Of one summary number."""
    if result.stats[name] is None:
        return Spread(np.nan, np.zeros(count))
    return resample(run, result, count, seed, progress, [name])[0][name]


def uncertainty(run: Run, result: Result, count: int, seed: int, progress: TaskProgress) -> Uncertainty:
    by_name, by_class = resample(run, result, count, seed, progress)
    summary = dict.fromkeys(result.stats) | {name: each.interval() for name, each in by_name.items()}
    return Uncertainty(count, seed, summary, [each.interval() for each in by_class], tie_range(run, result, seed))


def difference_interval(a: Sequence[Spread], b: Sequence[Spread], comparisons: int = 1) -> Interval | None:
    """For the mean of the runs `b` less that of the runs `a`, which are one training seed each.

    The variance is the images' plus the seeds'. A few seeds tell theirs poorly, so the quantile is Student's, with
    Welch's degrees of freedom. The risk is shared among all `comparisons` (Bonferroni).
    """
    with warnings_ignored():  # importing it adds a warning filter
        from scipy.special import stdtrit

    before, after = (np.mean([np.r_[each.estimate, each.replicates] for each in side], axis=0) for side in (a, b))
    paired = Spread(after[0] - before[0], (after - before)[1:])
    if (variance := paired.variance()) is None:
        return None
    # A lone run is taken to vary from seed to seed as the other side's runs do.
    lone = float(min(len(a), len(b)) == 1)
    of_seeds = [
        (float(np.var([each.estimate for each in side], ddof=1)) * (1 / len(side) + lone), len(side) - 1)
        for side in (a, b)
        if len(side) > 1
    ]
    variance += sum(share for share, _ in of_seeds)
    unsureness = sum(share**2 / freedom for share, freedom in of_seeds)
    freedom = variance**2 / unsureness if unsureness else 1e9
    return _around(paired.estimate, variance, stdtrit(freedom, 1 - RISK / 2 / comparisons), -1)


def _around(estimate: float, variance: float, quantile: float, lowest: float) -> Interval:
    reach = quantile * np.sqrt(variance)
    return float(max(estimate - reach, lowest)), float(min(estimate + reach, 1))
