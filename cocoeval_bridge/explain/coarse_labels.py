"""An imitation of the label masks that the YOLO trainers score.

A trainer draws an image's labels on one coarse grid, in which each cell belongs to one object, and later enlarges them
bilinearly. Here that is done on stretches of a column, for many objects at once and with no bitmap.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cocoeval_bridge.core.cores import in_threads
from cocoeval_bridge.core.masks.segmentations import Masks
from cocoeval_bridge.core.masks.spans import MASK_SHIFT, Spans
from cocoeval_bridge.core.ragged import Floats, Ints, batches_at, expand, offsets_of, owners
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.engine.conventions.ultralytics import MASK_RATIO

BATCH_SPANS = 100_000
# A cell is set if the label touches its two middle input pixels, so four points around its centre stand for it.
# As (x, the ys at that x), in cells from the centre.
PROBES = ((-1 / MASK_RATIO, (0,)), (1 / MASK_RATIO, (0,)), (0, (-1 / MASK_RATIO, 1 / MASK_RATIO)))


class _Grids(NamedTuple):
    """For each mask: its image's size in pixels, a cell's side in pixels, and the grid's size in cells."""

    width: Ints
    height: Ints
    cell: Floats
    columns: Ints
    rows: Ints


class _Stretches(NamedTuple):
    """Unbroken stretches of cells, each down one column of a mask's grid."""

    mask: Ints
    column: Ints
    top: Ints
    bottom: Ints  # one past the last


class _Ownership(NamedTuple):
    """All cells of all the images' grids, numbered down each column. Between two `cuts`, one mask owns them."""

    first_cell: Ints  # [masks], of its image
    cuts: Ints
    owner: Ints  # [cuts], from that cut on; -1 for none

    def at(self, cells: Ints) -> Ints:
        return self.owner[np.searchsorted(self.cuts, cells, "right") - 1]  # before the first cut, as after the last


def coarse_labels(run: Run, input_size: int) -> Masks:
    """The objects' masks as a trainer has them. Crowds, which it never draws, stay as they are."""
    masks, image = run.objects.masks, run.objects.image
    assert masks is not None
    drawn, crowds = np.flatnonzero(~run.objects.crowd), np.flatnonzero(run.objects.crowd)
    drawn = drawn[np.lexsort((-masks.spans.area[drawn], image[drawn]))]  # a later one covers an earlier one
    image_starts = offsets_of(np.bincount(image[drawn], minlength=len(run.images)))

    def redrawn(images: slice) -> Spans:
        rows = drawn[image_starts[images.start] : image_starts[images.stop]]
        width, height = run.images.sizes[image[rows]].astype(np.int64).T
        cell = MASK_RATIO * np.maximum(width, height) / input_size
        grids = _Grids(width, height, cell, _ceiling(width / cell), _ceiling(height / cell))
        return _enlarged(*_uncovered(_touched(masks.spans.take(rows), grids), image[rows], grids), grids)

    batches = list(batches_at(offsets_of(np.diff(masks.spans.offsets)[drawn])[image_starts], BATCH_SPANS))
    spans = Spans.join([*in_threads(redrawn, batches), masks.spans.take(crowds)])
    return replace(masks, spans=spans.take(np.argsort(np.concatenate([drawn, crowds]))))


def _touched(spans: Spans, grids: _Grids) -> _Stretches:
    """The cells in which a probe lies on the mask. Stretches may overlap."""
    starts, ends = spans.bounds.T + (owners(np.diff(spans.offsets)) << MASK_SHIFT)
    left, width = spans.boxes[:, 0] / grids.cell, spans.boxes[:, 2] / grids.cell
    first = np.maximum(left.astype(np.int64) - 1, 0)
    mask, column = expand(first, np.minimum((left + width).astype(np.int64) + 2, grids.columns) - first)
    cell, height, last_pixel = grids.cell[mask], grids.height[mask], grids.width[mask] - 1
    parts = []
    for x, ys in PROBES:
        # The spans in the probe's column of pixels, cut to that column.
        origin = (mask << MASK_SHIFT) + np.minimum(((column + 0.5 + x) * cell).astype(np.int64), last_pixel) * height
        low = np.searchsorted(ends, origin, "right")
        probe, span = expand(low, np.searchsorted(starts, origin + height) - low)
        own, own_cell, own_origin = mask[probe], cell[probe], origin[probe]
        top, bottom, rows = np.maximum(starts[span] - own_origin, 0), ends[span] - own_origin, grids.rows[own]
        to_edge = bottom >= height[probe]  # probes below the image count as in its last row
        for y in ys:
            first_row, end_row = (_ceiling(each / own_cell - 0.5 - y) for each in (top, bottom))
            parts.append((own, column[probe], first_row, np.where(to_edge, rows, end_row)))
    found = _Stretches(*map(np.concatenate, zip(*parts, strict=True)))
    kept = np.flatnonzero(found.top < found.bottom)
    return _Stretches(*(each[kept] for each in found))


def _uncovered(touched: _Stretches, image: Ints, grids: _Grids) -> tuple[_Stretches, _Ownership]:
    """What is left of each mask once every cell has gone to the last mask that touches it."""
    # A spare cell after each column keeps stretches from running on into the next.
    stride, is_first = grids.rows + 1, np.diff(image, prepend=-1) > 0
    first_cell = offsets_of((grids.columns * stride)[is_first])[np.cumsum(is_first) - 1]
    origin = first_cell[touched.mask] + touched.column * stride[touched.mask]
    is_cut = np.zeros(int((first_cell + grids.columns * stride).max(initial=0)), bool)
    is_cut[origin + touched.top] = is_cut[origin + touched.bottom] = True
    cuts = np.flatnonzero(is_cut)
    low, high = (np.searchsorted(cuts, origin + each) for each in (touched.top, touched.bottom))
    stretch, piece = expand(low, high - low)
    owner = np.full(len(cuts), -1, np.int64)
    np.maximum.at(owner, piece, touched.mask[stretch])

    changes = np.flatnonzero(np.diff(owner, prepend=-1))
    cuts, owner = cuts[changes], owner[changes]
    owned = np.flatnonzero(owner >= 0)
    mask = owner[owned]
    column, top = np.divmod(cuts[owned] - first_cell[mask], stride[mask])
    return _Stretches(mask, column, top, top + cuts[owned + 1] - cuts[owned]), _Ownership(first_cell, cuts, owner)


def _enlarged(own: _Stretches, ownership: _Ownership, grids: _Grids) -> Spans:
    """The pixels at which the bilinear interpolation of a mask's cells is above a half.

    A column of pixels lies between two columns of cells, and the nearer weighs more than half. So it has that column's
    stretches, and the farther one only moves their ends.
    """
    mask = own.mask
    width, height, cell, rows = grids.width[mask], grids.height[mask], grids.cell[mask], grids.rows[mask]
    first = _ceiling(own.column * cell - 0.5)
    stretch, x = expand(first, np.minimum(_ceiling((own.column + 1) * cell - 0.5), width) - first)
    own_cell = cell[stretch]
    towards_right = (x + 0.5) / own_cell - 0.5 - own.column[stretch]
    weight = np.minimum(np.abs(towards_right), 0.5 - 1e-9)  # of the farther column
    side = stretch + len(mask) * (towards_right > 0)  # into values for the left neighbours, followed by the right ones
    beside: Ints = np.clip([own.column - 1, own.column + 1], 0, grids.columns[mask] - 1)
    neighbours = ownership.first_cell[mask] + beside * (rows + 1)  # [2, stretches], those columns' first cells

    def inset(outer: Ints, inner: Ints) -> Floats:
        """How far from the row of cells `outer` towards `inner` the interpolation passes a half."""
        at_outer, at_inner = (
            np.concatenate([ownership.at(each + row) == mask for each in neighbours])[side] for row in (outer, inner)
        )
        from_outer = weight * at_outer
        return (0.5 - from_outer) / (1 - weight * ~at_inner - from_outer)

    top = np.floor((own.top[stretch] - 0.5 + inset(own.top - 1, own.top)) * own_cell + 0.5).astype(np.int64)
    bottom = _ceiling((own.bottom[stretch] + 0.5 - inset(own.bottom, own.bottom - 1)) * own_cell - 0.5)
    own_height = height[stretch]
    top[(own.top == 0)[stretch]] = 0  # beyond the outermost cells' centres, their values go on to the image's edge
    bottom = np.where((own.bottom == rows)[stretch], own_height, np.minimum(bottom, own_height))
    origin, filled = (mask << MASK_SHIFT)[stretch] + x * own_height, top < bottom
    return Spans.unite((origin + top)[filled], (origin + bottom)[filled], grids.height)


def _ceiling(values: NDArray[Any]) -> Ints:
    return np.ceil(values).astype(np.int64)
