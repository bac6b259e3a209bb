"""How far the order of images can move AP when scores tie."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cocoeval_bridge.core.ragged import Floats
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.engine.replay import Reorderer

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
    ranked = matches.ranked
    label, scores, image = result.grid.class_of(found.label[ranked]), found.scores[ranked], found.image[ranked]
    tie = np.cumsum((np.diff(label, prepend=-1) != 0) | (np.diff(scores, prepend=np.inf) != 0), dtype=np.int64)
    later_image = (np.diff(tie, prepend=0) == 0) & (np.diff(image, prepend=0) != 0)
    is_movable = np.bincount(tie, later_image)[tie] > 0  # its tie spans several images
    if not is_movable.any():
        return None
    reorderer, tie_starts = Reorderer(run, result), tie * (len(run.images) + 2)

    def with_ties_by(key: NDArray[Any]) -> Floats:
        return reorderer.by_threshold(tie_starts + key * is_movable)

    # Each threshold has its own worst order, with the hits last, and its own best.
    hits = [matches.at(iou).true_positive[ranked] for iou in result.grid.iou]
    low = float(np.mean([with_ties_by(hit)[place] for place, hit in enumerate(hits)]))
    high = float(np.mean([with_ties_by(~hit)[place] for place, hit in enumerate(hits)]))
    if high - low < 1e-12:
        return None
    rng = np.random.default_rng(seed)
    shuffled = [float(with_ties_by(rng.permutation(len(run.images))[image]).mean()) for _ in range(SHUFFLES)]
    return TieRange((min(official, *shuffled), max(official, *shuffled)), (min(low, official), max(high, official)))
