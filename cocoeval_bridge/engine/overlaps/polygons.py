"""The IoU of quadrilaterals, convex or not, with no clipping and no branch.

Over any x, a polygon's sides lie in pairs, one going right and one going left, and it covers the heights between them.
So with each side signed by its direction, the height that two polygons share at x is minus half the sum, over every
side of one and every side of the other, of both signs times how far the two sides lie apart. For [0, 2] and [1, 5],
that is -(1 - 5 - 1 + 3) / 2 = 1. The shared area is the integral of that over x. Each of its 16 terms is a trapezoid
or, where two sides cross, two triangles. Sides that coincide need no care, since the terms are continuous.
"""

from fractions import Fraction
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cocoeval_bridge.core.boxes import Array, overlap_ratio
from cocoeval_bridge.core.quadrilaterals import enclosed_area

# Of the square of a pair's extent, the most that float64 can put an area off by. It is 70 times what the steps add to.
AREA_ERROR = 1e-12
NEXT_CORNER = [1, 2, 3, 0]


def polygon_overlap(first: Array, second: Array, region: Array | None, xp: ModuleType) -> Array:
    """For each row of two [N, 4, 2] arrays. Where `region` is set, it is the share of the first inside the second."""
    return overlap_ratio(_shared_area(first, second, xp), enclosed_area(first), enclosed_area(second), xp, region)


def exact_overlap(first: Tensor, second: Tensor, region: Tensor) -> Tensor:
    """`polygon_overlap` in fractions, rounded once. It takes about a millisecond a pair."""
    as_fractions = np.frompyfunc(Fraction, 1, 1)
    own, other = (as_fractions(each.cpu().numpy()) for each in (first, second))
    values = polygon_overlap(own, other, region.cpu().numpy(), np)
    return torch.from_numpy(values.astype(np.float64)).to(first.device)


def has_no_rounding(corners: Tensor) -> Tensor:
    """Upright rectangles on a grid of 1/64 pixel, for which every step before the last division is exact."""
    is_upright = ((corners - corners[:, NEXT_CORNER]) == 0).any(2).all(1)
    return is_upright & ((corners * 64 % 1 == 0) & (corners.abs() < 2**16)).flatten(1).all(1)


def _shared_area(first: Array, second: Array, xp: ModuleType) -> Array:
    own = [column[:, None] for column in _sides(first, xp)]  # against the other's, these make [4, 4, N]
    (own_left, own_right, own_y, own_slope, own_sign), (left, right, y, slope, sign) = own, _sides(second, xp)
    start, width = xp.maximum(own_left, left), xp.minimum(own_right, right)
    width -= start
    width = _at_least_zero(width)
    # How far the two sides lie apart at the start of the stretch of x that both cover, and at its end.
    first_gap = (start - own_left) * own_slope
    start -= left
    start *= slope
    first_gap -= start
    first_gap += own_y - y
    last_gap = (own_slope - slope) * width
    last_gap += first_gap
    both = abs(first_gap)
    both += abs(last_gap)
    # Twice the mean distance is `both`; if the sides cross, less twice the gaps' product over `both`.
    first_gap *= last_gap
    crossing = _at_least_zero(first_gap * -2)
    crossing /= both + (both == 0)
    both -= crossing
    both *= width
    both *= sign
    return abs((both.sum(1) * own_sign[:, 0]).sum(0)) / 4


def _sides(corners: Array, xp: ModuleType) -> tuple[Array, ...]:
    """[4, N] each: where a side begins and ends in x, its y at the left end, its slope, and its direction."""
    x, y = (xp.stack([corners[:, each, axis] for each in range(4)]) for axis in (0, 1))
    next_x, next_y = x[NEXT_CORNER], y[NEXT_CORNER]
    run, goes_right = next_x - x, next_x > x
    slope = (next_y - y) / (run + (run == 0))  # an upright side covers no stretch of x, so any slope will do
    return xp.minimum(x, next_x), xp.maximum(x, next_x), xp.where(goes_right, y, next_y), slope, 2 * goes_right - 1


def _at_least_zero(values: Any) -> Any:
    return values.clamp_(min=0) if isinstance(values, Tensor) else np.maximum(values, np.array(Fraction(0)))
