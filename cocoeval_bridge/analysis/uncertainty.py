"""How far a number could move with another sample of images.

AP reads high on few objects, because its envelope keeps every lucky stretch of the curve. Resampling with replacement
sees little of that, so the bias is measured apart: it goes as one over the root of the size, and half samples show it.
"""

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
from cocoeval_bridge.engine.replay import Resampler

Interval = tuple[float, float]
LEVEL = 0.95
HALVINGS = 15
BATCH = 40
LEAST_PRESENCE = 0.9  # a class on one or two images is absent from more resamples than this allows


@dataclass(frozen=True)
class Spread:
    """One number over the resamples. Runs on the same images with the same seed get the same ones, so they subtract."""

    estimate: float  # NaN where undefined
    replicates: Floats
    bias: float

    def __sub__(self, other: "Spread") -> "Spread":
        return Spread(self.estimate - other.estimate, self.replicates - other.replicates, self.bias - other.bias)

    def interval(self, lowest: float = 0) -> Interval | None:
        """The normal 95% interval, stretched on one side by the bias; None where too few images bear on it."""
        values = self.replicates[~np.isnan(self.replicates)]
        if np.isnan(self.estimate) or len(values) < max(2, LEAST_PRESENCE * len(self.replicates)):
            return None
        reach = NormalDist().inv_cdf(0.5 + LEVEL / 2) * values.std(ddof=1)
        low, high = self.estimate - max(self.bias, 0) - reach, self.estimate - min(self.bias, 0) + reach
        return float(max(low, lowest)), float(min(high, 1))


@dataclass(frozen=True)
class Uncertainty:
    replicates: int
    seed: int
    summary: dict[str, Interval | None]
    class_ap: list[Interval | None]
    ties: TieRange | None  # None if image order cannot move AP


def resample(
    run: Run, result: Result, count: int, seed: int, progress: TaskProgress
) -> tuple[dict[str, Spread], list[Spread]]:
    """The spread of each summary number, and of each class's AP."""
    resampler, rng, images = Resampler(run, result), np.random.default_rng(seed), len(run.images)
    once = [np.ones(images, np.int64)]
    (whole,) = resampler.class_values(once)
    summary, class_ap = np.zeros((count, len(whole))), np.zeros((count, len(result.classes)))
    with warnings_ignored():  # NumPy warns when a class or a size is absent from a resample
        sides = [rng.permutation(images) % 2 for _ in range(HALVINGS)]
        halves = np.nanmean(resampler.class_values([*sides, *(1 - side for side in sides)]), axis=0)
        bias = (halves - whole) / (np.sqrt(2) - 1)
        summary_bias, class_bias = (
            np.nan_to_num(class_mean(bias[None], resampler.class_weights(once))[0]),
            np.nan_to_num(bias[0]),
        )
        for start in range(0, count, BATCH):
            rows = range(start, min(start + BATCH, count))
            draws = [np.bincount(rng.integers(images, size=images), minlength=images) for _ in rows]
            values = resampler.class_values(draws)
            summary[rows], class_ap[rows] = class_mean(values, resampler.class_weights(draws)), values[:, 0]
            progress(rows.stop / count)
    estimates = np.array([result.stats[name] for name in resampler.statistics], np.float64)
    by_name = dict(zip(resampler.statistics, map(Spread, estimates, summary.T, summary_bias), strict=True))
    return by_name, list(map(Spread, whole[0], class_ap.T, class_bias))


def uncertainty(run: Run, result: Result, count: int, seed: int, progress: TaskProgress) -> Uncertainty:
    by_name, by_class = resample(run, result, count, seed, progress)
    summary = dict.fromkeys(result.stats) | {name: each.interval() for name, each in by_name.items()}
    return Uncertainty(count, seed, summary, [each.interval() for each in by_class], tie_range(run, result, seed))
