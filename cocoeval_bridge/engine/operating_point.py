"""The P, R and F1 that the YOLO trainers print: at the one confidence with the best mean F1."""

import numpy as np

from cocoeval_bridge.core.ragged import Floats, Ints
from cocoeval_bridge.core.summary import OPERATING_POINT
from cocoeval_bridge.engine.matches import Matches

CONFIDENCES = np.linspace(0, 1, 1000)
SMOOTHING = 101  # confidences in the moving average of the mean F1


def trainer_operating_point(
    matches: Matches, scores: Floats, class_starts: Ints, to_find: Ints, is_smoothed: bool
) -> dict[str, Floats]:
    """P, R and F1 by class at the lowest IoU threshold, -1 for a class with no objects.

    `scores` and `class_starts` follow `matches.ranked`.
    """
    is_hit = matches.at(matches.grid.iou[0]).true_positive[matches.ranked]
    present = np.flatnonzero(to_find)
    precision, recall = np.zeros((2, len(present), len(CONFIDENCES)))
    for row, label in enumerate(present):
        own = slice(class_starts[label], class_starts[label + 1])
        if own.start < own.stop:
            # np.interp needs rising places, so the scores and the confidences are both negated.
            hits, rising = np.cumsum(is_hit[own]), -scores[own]
            recall[row] = np.interp(-CONFIDENCES, rising, hits / to_find[label], left=0)
            precision[row] = np.interp(-CONFIDENCES, rising, hits / np.arange(1, len(hits) + 1), left=1)
    f1 = 2 * precision * recall / (precision + recall + 1e-16)

    columns = np.full((3, len(to_find)), -1.0)
    if len(present):
        window = SMOOTHING if is_smoothed else 1
        padded = np.pad(f1.mean(axis=0), window // 2, mode="edge")
        best = np.convolve(padded, np.full(window, 1 / window), mode="valid").argmax()
        columns[:, present] = precision[:, best], recall[:, best], f1[:, best]
    return dict(zip(OPERATING_POINT, columns, strict=True))
