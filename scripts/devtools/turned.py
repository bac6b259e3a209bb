"""Small runs of oriented boxes built to hurt.

A linear map keeps every IoU. So `hurtful`'s boxes, all sent through one, still share edges, nest, tie and lie on
thresholds: exactly under a map of whole numbers, and to within rounding under any other.
"""

import numpy as np

from devtools import hurtful

SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
OTHER_OUTLINES = (
    [[0.5, -0.2071067811865476], [1.2071067811865476, 0.5], [0.5, 1.2071067811865476], [-0.2071067811865476, 0.5]],
    [[0.5, 0], [1, 0.5], [0.5, 1], [0, 0.5]],  # half the box
    [[0, 0], [1, 0], [0.25, 0.25], [0, 1]],  # not convex
    [[0, 0], [1, 0], [1, 0], [0, 1]],  # a triangle
    [[0, 0], [1, 0], [0.5, 0], [0, 1]],  # doubles back along a side
)
WHOLE_MAPS = ([[1, 0], [0, 1]], [[1, 1], [-1, 1]], [[3, 4], [-4, 3]], [[1, 0], [7, 1]], [[100, 99], [101, 100]])


def make(seed, upright=False):
    """As `hurtful.make`. With `upright`, every shape is its `bbox`."""
    truth, results, _, scoring = hurtful.make(seed)
    rng = np.random.default_rng([seed, 1])
    angle = rng.choice([rng.uniform(0, 2 * np.pi), np.pi / 4, np.pi / 2, 1e-9])
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    maps = [turn, turn, np.diag([30, 1e-3]) @ turn, *WHOLE_MAPS]
    linear, offset = np.array(maps[rng.integers(len(maps))]), rng.choice([0, 10_000, 9999.9], 2)
    for each in (*truth["annotations"], *results):
        outline = SQUARE
        if not upright and rng.random() < 0.2:
            outline = np.array(OTHER_OUTLINES[rng.integers(len(OTHER_OUTLINES))])
        corners = outline * each["bbox"][2:] + each["bbox"][:2]
        corners = corners if upright else corners @ linear + offset
        each["poly"] = np.roll(corners[:: rng.choice([1, -1])], rng.integers(4), axis=0).ravel().tolist()
    return truth, results, {**hurtful.AS_WRITTEN, "task": "obb"}, scoring
