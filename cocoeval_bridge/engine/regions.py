"""Which boxes lie in ignored regions, by VisDrone's count of pixels.

Its toolkit paints the regions on the image and counts the painted pixels under each box. Here the regions are cut into
rectangles that do not overlap, so the count is a sum of shared areas and nothing is painted.
"""

import torch
from torch import Tensor

from cocoeval_bridge.engine.primitives import batches, expand, is_first, offsets_of, take
from cocoeval_bridge.engine.sorting import stable_sort

LARGEST_SIDE = 2**20  # pixels; it also stands for a size that is not known
STRIDE = 2 * LARGEST_SIDE  # number * STRIDE + coordinate is one key that sorts by both
BATCH_PAIRS = 200_000


class Regions:
    def __init__(self, image: Tensor, boxes: Tensor, sizes: Tensor) -> None:
        """`boxes` are the regions as xywh, on images of `sizes` [images, 2]."""
        self._sizes = torch.where(sizes > 0, sizes, LARGEST_SIDE).clamp_(max=LARGEST_SIDE)
        start, _, end = self._pixels(image, boxes)
        left, top, right, bottom = *start.minimum(end).T, *end.T

        # Every left or right side cuts its image into upright slabs, and a region has a piece in each that it spans.
        cuts = torch.unique(torch.cat([left, right]) + image.repeat(2) * STRIDE)
        first, last = (torch.searchsorted(cuts, side + image * STRIDE) for side in (left, right))
        region, slab = expand(first, last - first)
        order = stable_sort(slab * STRIDE + take(top, region), len(cuts) * STRIDE)[1]
        region, slab = take(region, order), take(slab, order)
        # Within a slab, from the top down, a piece begins only where all before it have ended.
        top, bottom = take(top, region), take(bottom, region)
        reached = (bottom + slab * STRIDE).cummax(0).values - slab * STRIDE
        top = torch.where(is_first(slab), top, top.maximum(reached.roll(1)))
        self._starts = torch.stack([take(cuts, slab) % STRIDE, top], 1)
        self._ends = torch.stack([take(cuts, slab + 1) % STRIDE, bottom], 1)
        self._of_image = offsets_of(torch.bincount(take(image, region), minlength=len(sizes)))

    def cover(self, image: Tensor, boxes: Tensor) -> Tensor:
        """bool [N]: at least half of the box is painted. The toolkit's count passes over its first row and column."""
        start, size, end = self._pixels(image, boxes)
        first, count = take(self._of_image, image), take(self._of_image.diff(), image)
        painted = torch.zeros_like(image)
        for rows in batches(count, BATCH_PAIRS):
            box, piece = expand(first[rows], count[rows])
            shared = take(end[rows], box).minimum(take(self._ends, piece))
            shared -= (take(start[rows], box) + 1).maximum(take(self._starts, piece))
            painted[rows].index_add_(0, box, shared.clamp_(min=0).prod(1))
        return 2 * painted >= size.prod(1)

    def _pixels(self, image: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[N, 2] each: the first pixel, counted from 1; the size; and one past the last, which is first + size."""
        start, size = (boxes + 0.5).floor_().clamp_(min=1).split(2, dim=1)
        end = (start + size).minimum(take(self._sizes, image)) + 1
        return start.clamp(max=LARGEST_SIDE + 1).long(), size, end.long()
