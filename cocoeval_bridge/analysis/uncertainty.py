"""How far a number could move: with another sample of images, and with another order of tied scores."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from cocoeval_bridge.engine.replay import Resampler, ap_of_outcomes
from cocoeval_bridge.result import Result
from cocoeval_bridge.run import Run
from cocoeval_bridge.segments import Floats

Interval = tuple[float, float]
LEVEL = 0.95
SHUFFLES = 10


@dataclass(frozen=True)
class Replicates:
    """Resamples of one run. Runs on the same images with the same seed get the same resamples, so they pair."""

    names: Sequence[str]
    summary: Floats  # [replicates, statistics]
    class_ap: Floats  # [replicates, classes], NaN where a resample lacks the class


@dataclass(frozen=True)
class TieRange:
    shuffled: Interval  # the least and greatest AP over the given and some random image orders
    bounds: Interval  # no image order gives an AP outside these


@dataclass(frozen=True)
class Uncertainty:
    replicates: int
    seed: int
    summary: dict[str, Interval | None]
    class_ap: list[Interval | None]
    ties: TieRange | None  # None if image order cannot move AP


def resample(run: Run, result: Result, count: int, seed: int, progress: Callable[[float], None]) -> Replicates:
    resampler, rng, images = Resampler(run, result), np.random.default_rng(seed), len(run.images)
    summary, class_ap = np.zeros((count, len(resampler.statistics))), np.zeros((count, len(result.classes)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a size range may be empty in a resample
        for replicate in range(count):
            values = resampler.class_values(np.bincount(rng.integers(images, size=images), minlength=images))
            summary[replicate], class_ap[replicate] = np.nanmean(values, axis=1), values[0]
            progress((replicate + 1) / count)
    return Replicates(list(resampler.statistics), summary, class_ap)


def interval(estimate: float | None, replicates: Floats, lowest: float = 0) -> Interval | None:
    """The 95% interval; None where the estimate or nearly all replicates are undefined."""
    values = replicates[~np.isnan(replicates)]
    if estimate is None or np.isnan(estimate) or len(values) < 2:
        return None
    reach = NormalDist().inv_cdf(0.5 + LEVEL / 2) * values.std(ddof=1)
    return float(max(estimate - reach, lowest)), float(min(estimate + reach, 1))


def uncertainty(run: Run, result: Result, count: int, seed: int, progress: Callable[[float], None]) -> Uncertainty:
    replicates = resample(run, result, count, seed, progress)
    summary = {
        name: interval(result.stats[name], column)
        for name, column in zip(replicates.names, replicates.summary.T, strict=True)
    }
    by_class = list(map(interval, result.class_stats()["AP"], replicates.class_ap.T))
    return Uncertainty(count, seed, dict.fromkeys(result.stats) | summary, by_class, tie_range(run, result, seed))


def tie_range(run: Run, result: Result, seed: int) -> TieRange | None:
    """COCOeval takes equal scores in order of image id, so renaming images can change its number."""
    matches, found, official = result.matches, run.detections, result.stats["AP"]
    if matches is None or official is None:
        return None
    ranked, pooled = matches.ranked, int(not result.grid.class_agnostic)
    label, scores, image = found.label[ranked] * pooled, found.scores[ranked], found.image[ranked]
    tie = np.cumsum((np.diff(label, prepend=-1) != 0) | (np.diff(scores, prepend=np.inf) != 0))
    later_image = (np.diff(tie, prepend=0) == 0) & (np.diff(image, prepend=0) != 0)
    to_find = np.bincount(run.objects.label[matches.counts[0]] * pooled, minlength=len(result.classes))
    outcomes = [(each.true_positive[ranked], each.false_positive[ranked]) for each in map(matches.at, result.grid.iou)]
    movable = np.flatnonzero(np.bincount(tie, later_image)[tie])

    def ordered_by(key: np.ndarray) -> np.ndarray:
        order = np.arange(len(ranked))
        order[movable] = movable[np.argsort(tie[movable] * (len(run.images) + 2) + key[movable], kind="stable")]
        return order

    def ap(orders: Sequence[np.ndarray]) -> float:
        kept = (order[(hit | false)[order]] for order, (hit, false) in zip(orders, outcomes, strict=True))
        values = [
            ap_of_outcomes(label[rows], scores[rows], hit[rows], to_find) or 0
            for rows, (hit, _) in zip(kept, outcomes, strict=True)
        ]
        return float(np.mean(values))

    low, high = ap([ordered_by(hit) for hit, _ in outcomes]), ap([ordered_by(~hit) for hit, _ in outcomes])
    if high - low < 1e-12:
        return None
    rng = np.random.default_rng(seed)
    shuffled = [
        official,
        *(ap([ordered_by(rng.permutation(len(run.images))[image])] * len(outcomes)) for _ in range(SHUFFLES)),
    ]
    return TieRange((min(shuffled), max(shuffled)), (min(low, official), max(high, official)))
