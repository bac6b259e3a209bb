"""How far the order of images can move AP when scores tie."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.engine.replay import ap_of_outcomes

SHUFFLES = 10


@dataclass(frozen=True)
class TieRange:
    shuffled: tuple[float, float]  # the least and greatest AP over the given and some random image orders
    bounds: tuple[float, float]  # no image order gives an AP outside these


def tie_range(run: Run, result: Result, seed: int) -> TieRange | None:
    """COCOeval takes equal scores in order of image id, so renaming images can change its number."""
    matches, found, official = result.matches, run.detections, result.main
    if matches is None or official is None:
        return None
    ranked, class_of = matches.ranked, result.grid.class_of
    label, scores, image = class_of(found.label[ranked]), found.scores[ranked], found.image[ranked]
    tie = np.cumsum((np.diff(label, prepend=-1) != 0) | (np.diff(scores, prepend=np.inf) != 0), dtype=np.int64)
    later_image = (np.diff(tie, prepend=0) == 0) & (np.diff(image, prepend=0) != 0)
    to_find = np.bincount(class_of(run.objects.label[matches.counted[0]]), minlength=len(result.classes))
    outcomes = [(each.true_positive[ranked], each.false_positive[ranked]) for each in map(matches.at, result.grid.iou)]
    movable = np.flatnonzero(np.bincount(tie, later_image)[tie])

    rules, statistic = BENCHMARKS[run.benchmark].rules, result.statistics[result.main_name]._replace(iou=None)

    def ordered_by(key: np.ndarray) -> np.ndarray:
        order = np.arange(len(ranked))
        order[movable] = movable[np.argsort(tie[movable] * (len(run.images) + 2) + key[movable], kind="stable")]
        return order

    def ap(orders: Sequence[np.ndarray]) -> float:
        kept = (order[(hit | false)[order]] for order, (hit, false) in zip(orders, outcomes, strict=True))
        values = [
            ap_of_outcomes(label[rows], scores[rows], hit[rows], to_find, rules, statistic, result.curves.weights) or 0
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
