"""The overlaps of quadrilaterals, by shapely.

No two ways of clipping polygons round alike. So an overlap that lies near a threshold, or near a rival's, is worked out
again in fractions, and then rounded once. Every decision is thus the one that the true overlaps give.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import shapely

Point = tuple[Fraction, Fraction]
# shapely places new corners to within about 1e-16 of their coordinates' size, or 1e-12 where it has to snap them.
PLACING_ERROR = 1e-10


def overlaps(detections: Any, objects: Any, is_crowd: Any, thresholds: Sequence[float]) -> Any:
    """[detections, objects], for two lists of annotations. With a crowd, the share of the detection inside it."""
    corners = [np.array([each["poly"] for each in side], float).reshape(-1, 4, 2) for side in (detections, objects)]
    first, second = (shapely.polygons(each) for each in corners)
    row, column = shapely.STRtree(second).query(first)  # those whose upright boxes meet
    is_crowd = np.array(is_crowd, bool)[column]

    # shapely takes no polygon that is flat or doubles back along a side.
    is_valid = shapely.is_valid(first)[row] & shapely.is_valid(second)[column]
    shared = np.zeros(len(row))
    shared[is_valid] = shapely.area(shapely.intersection(first[row[is_valid]], second[column[is_valid]]))
    own, other = shapely.area(first)[row], shapely.area(second)[column]
    whole = np.maximum(np.where(is_crowd, own, own + other - shared), 1e-200)
    values = shared / whole

    size = np.maximum(*(np.abs(each).max(axis=(1, 2))[rows] for each, rows in zip(corners, (row, column), strict=True)))
    error = PLACING_ERROR * size * (shapely.length(first)[row] + shapely.length(second)[column]) / whole
    error[~is_valid] = np.inf
    for pair in np.flatnonzero(_are_close_calls(row, values, error, thresholds)):
        values[pair] = _exact_overlap(corners[0][row[pair]], corners[1][column[pair]], is_crowd[pair])
    matrix = np.zeros((len(first), len(second)))
    matrix[row, column] = values
    return matrix


def _are_close_calls(row: Any, values: Any, error: Any, thresholds: Sequence[float]) -> Any:
    widest = np.zeros(row.max(initial=0) + 1)
    np.maximum.at(widest, row, error)
    margin, limits = widest[row], np.minimum(thresholds, 1 - 1e-10)  # COCOeval lowers a threshold of 1 so
    is_close = (np.abs(values[:, None] - limits) <= margin[:, None]).any(axis=1)
    order = np.lexsort((values, row))
    lower, upper = order[:-1], order[1:]
    are_rivals = (row[lower] == row[upper]) & (values[upper] - values[lower] <= 2 * margin[upper])
    are_rivals &= values[upper] + margin[upper] >= limits.min()
    is_close[lower[are_rivals]] = is_close[upper[are_rivals]] = True
    return is_close


def _exact_overlap(detection: Any, other: Any, is_crowd: bool) -> float:
    """A quadrilateral is two triangles on one diagonal. If that lies outside it, one of them counts negatively."""
    first, second = ([(Fraction(x), Fraction(y)) for x, y in each.tolist()] for each in (detection, other))
    shared = Fraction(0)
    for window in (second[:3], [second[0], *second[2:]]):
        if turn := _signed_area(window):
            for triangle in (first[:3], [first[0], *first[2:]]):
                inside = _clipped(triangle, window if turn > 0 else window[::-1])
                shared += _signed_area(inside) * (1 if turn > 0 else -1)
    own = abs(_signed_area(first))
    whole = own if is_crowd else own + abs(_signed_area(second)) - abs(shared)
    return float(abs(shared) / whole) if whole else 0.0


def _signed_area(points: list[Point]) -> Fraction:
    return sum((a[0] * b[1] - b[0] * a[1] for a, b in _sides(points)), Fraction(0)) / 2


def _sides(points: list[Point]) -> Any:
    return zip(points, points[1:] + points[:1], strict=True)


def _clipped(points: list[Point], window: list[Point]) -> list[Point]:
    """Sutherland and Hodgman's way: cut off what lies outside each side of the window in turn."""
    for (x0, y0), (x1, y1) in _sides(window):
        depth = {(x, y): (x1 - x0) * (y - y0) - (y1 - y0) * (x - x0) for x, y in points}
        kept = []
        for a, b in _sides(points):
            if depth[a] >= 0:
                kept.append(a)
            if depth[a] * depth[b] < 0:
                share = depth[a] / (depth[a] - depth[b])
                kept.append((a[0] + share * (b[0] - a[0]), a[1] + share * (b[1] - a[1])))
        points = kept
    return points
