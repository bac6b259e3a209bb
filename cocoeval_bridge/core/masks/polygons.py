"""COCO's polygon rasterisation, computed at the column crossings alone.

COCO traces each edge on a grid five times finer than the pixels, and flips the mask wherever the trace passes the
middle of a pixel column. Those places have a closed form, so no edge is traced here.
"""

import numpy as np

from cocoeval_bridge.core.masks.spans import MASK_SHIFT, Spans
from cocoeval_bridge.core.ragged import Floats, Ints, expand, offsets_of, owners

FINE = 5


def rasterise(points: Floats, lengths: Ints, owner: Ints, sizes: Ints) -> Spans:
    """The union of each mask's polygons.

    Args:
        points: [P, 2] vertices of all polygons, in pixels.
        lengths: [polygons] vertices in each.
        owner: [polygons] the mask that each belongs to.
        sizes: [masks, 2] width and height of each mask's image.
    """
    start = np.trunc(FINE * points + 0.5).astype(np.int64)
    offsets = offsets_of(lengths)
    following = np.arange(1, len(start) + 1)
    following[offsets[1:] - 1] = offsets[:-1]
    polygon = owners(lengths)
    width, height = sizes[owner[polygon]].T

    edge, column, fine_row = _crossings(start, start[following], width)
    row = np.clip((fine_row + 2) // FINE, 0, height[edge])
    flips = np.sort((polygon[edge] << MASK_SHIFT) + column * height[edge] + row).reshape(-1, 2)
    flips = flips[flips[:, 0] < flips[:, 1]]
    polygon = flips[:, 0] >> MASK_SHIFT
    return Spans.unite(flips + ((owner[polygon] - polygon) << MASK_SHIFT)[:, None], sizes[:, 1])


def _crossings(start: Ints, end: Ints, width: Ints) -> tuple[Ints, Ints, Ints]:
    """Each (edge, pixel column, fine row) where an edge steps between fine x = 5 * column + 2 and the next."""
    reach = np.abs(end - start)
    steep = reach[:, 1] > reach[:, 0]
    backwards = np.where(steep, start[:, 1] > end[:, 1], start[:, 0] > end[:, 0])[:, None]
    (x0, y0), (x1, y1) = np.where(backwards, end, start).T, np.where(backwards, start, end).T
    slope = np.where(steep, x1 - x0, y1 - y0) / np.maximum(reach.max(axis=1), 1)

    first = np.maximum((np.minimum(x0, x1) + 2) // FINE, 0)
    beyond = np.minimum((np.maximum(x0, x1) + 2) // FINE, width)
    edge, column = expand(first, np.maximum(beyond - first, 0))
    x, x0, y0, slope = FINE * column + 2, x0[edge], y0[edge], slope[edge]

    upper_step = x - x0 + (slope < 0)
    row = np.trunc(y0 + slope * upper_step + 0.5).astype(np.int64)
    on_steep = np.flatnonzero(steep[edge])
    row[on_steep] = y0[on_steep] + _last_step_before(x[on_steep] + 1, x0[on_steep], slope[on_steep])
    return edge, column, row


def _last_step_before(border: Ints, x0: Ints, slope: Floats) -> Ints:
    # Division finds the step to within one; the trace's own rounding settles it.
    guess = np.floor((border - 0.5 - x0) / slope).astype(np.int64)
    short = sum((x0 + slope * (guess + nudge) + 0.5 >= border) != (slope > 0) for nudge in (-1, 0, 1))
    return guess - 2 + short
