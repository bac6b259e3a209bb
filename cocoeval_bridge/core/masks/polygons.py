"""COCO's polygon rasterisation, computed at the column crossings alone.

COCO traces each edge on a grid five times finer than the pixels, and flips the mask wherever the trace passes the
middle of a pixel column. Those places have a closed form, so no edge is traced here.
"""

from collections.abc import Iterator

import numpy as np

from cocoeval_bridge.core.masks.spans import MASK_SHIFT, Spans
from cocoeval_bridge.core.ragged import Bools, Floats, Ints, expand, offsets_of, owners

FINE = 5
MAX_OUTLINE = 2_000_000  # pixels; pycocotools allocates 80 bytes for each
MAX_COORDINATE = 1_000_000


def too_large(points: Floats, lengths: Ints) -> Bools:
    """Which polygons pass the limits, or hold NaN. The arguments are as for `rasterise`."""
    starts = offsets_of(lengths)[:-1]
    points = points.clip(-2 * MAX_COORDINATE, 2 * MAX_COORDINATE)
    across, down = np.abs(np.diff(points, axis=0, prepend=points[:1])).T
    steps = across + down
    steps[starts] = 0
    is_near = np.maximum.reduceat(np.abs(points).ravel(), 2 * starts) <= MAX_COORDINATE
    return ~is_near | (np.add.reduceat(steps, starts) > MAX_OUTLINE)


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
    width, height = sizes.take(owner[polygon], axis=0).T

    flips = []
    for edge, column, fine_row in _crossings(start, start.take(following, axis=0), width):
        own_height = height[edge]
        row = np.minimum(np.maximum((fine_row + 2) // FINE, 0), own_height)
        flips.append((polygon << MASK_SHIFT)[edge] + column * own_height + row)
    starts, ends = np.sort(np.concatenate(flips)).reshape(-1, 2).T
    filled = starts < ends
    starts, ends = starts[filled], ends[filled]
    to_mask = ((owner - np.arange(len(owner))) << MASK_SHIFT)[starts >> MASK_SHIFT]  # from the polygon's number
    return Spans.unite(starts + to_mask, ends + to_mask, sizes[:, 1])


def _crossings(start: Ints, end: Ints, width: Ints) -> Iterator[tuple[Ints, Ints, Ints]]:
    """Each (edge, pixel column, fine row) where an edge steps between fine x = 5 * column + 2 and the next.

    COCO traces a flat edge along x and a steep one along y, so the two kinds come apart.
    """
    across, down = np.abs(end - start).T
    steep = down > across
    backwards = np.where(steep, start[:, 1] > end[:, 1], start[:, 0] > end[:, 0])[:, None]
    (x0, y0), (x1, y1) = np.where(backwards, end, start).T, np.where(backwards, start, end).T
    slope = np.where(steep, x1 - x0, y1 - y0) / np.maximum(np.maximum(across, down), 1)
    first = np.maximum((np.minimum(x0, x1) + 2) // FINE, 0)
    columns = np.maximum(np.minimum((np.maximum(x0, x1) + 2) // FINE, width) - first, 0)

    edge, column = expand(first, columns * ~steep)
    upper_step = FINE * column + (2 - x0 + (slope < 0))[edge]
    yield edge, column, (y0[edge] + slope[edge] * upper_step + 0.5).astype(np.int64)
    edge, column = expand(first, columns * steep)
    yield edge, column, y0[edge] + _last_step_before(FINE * column + 3, x0[edge], slope[edge])


def _last_step_before(border: Ints, x0: Ints, slope: Floats) -> Ints:
    # Division finds the step to within one; the trace's own rounding settles it.
    guess = np.floor((border - 0.5 - x0) / slope).astype(np.int64)
    short = sum((x0 + slope * (guess + nudge) + 0.5 >= border) != (slope > 0) for nudge in (-1, 0, 1))
    return guess - 2 + short
