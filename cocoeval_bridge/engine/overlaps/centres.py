"""Finding the objects whose centres lie near a detection's, without trying every pair."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from cocoeval_bridge.engine.primitives import batches, expand, offsets_of, take, where_true
from cocoeval_bridge.engine.sorting import stable_sort

BATCH_PAIRS = 200_000
BUCKETS_PER_OBJECT = 4


class Centres:
    """An index of objects' centres, from their upright xywh boxes.

    Each group's x range is cut into even buckets, and all groups' buckets are laid end to end. So with the objects
    sorted by bucket, those in any window of x are one range of rows, which two look-ups find. y is tested directly.
    """

    def __init__(self, boxes: Tensor, group: Tensor, group_count: int) -> None:
        x, y = _centres(boxes)
        blank = x.new_zeros(group_count)
        self._left = blank.scatter_reduce(0, group, x, "amin", include_self=False)
        right = blank.scatter_reduce(0, group, x, "amax", include_self=False)
        inner = torch.bincount(group, minlength=group_count) * BUCKETS_PER_OBJECT
        self._buckets_a_pixel = inner / (right - self._left + 1e-3)  # a lone centre has a range of 0
        offsets = offsets_of(inner + 2).double()  # an empty bucket at each end takes the windows that miss
        self._first, self._last = offsets[:-1], offsets[1:] - 1
        bucket_count = int(offsets[-1])
        (bucket,) = self._buckets(group, x)
        self._order = stable_sort(bucket, bucket_count)[1]
        self._bucket_starts = offsets_of(torch.bincount(bucket, minlength=bucket_count))
        self._y = take(y, self._order)
        self._slack = 1e-6 * float(boxes.abs().max())  # covers rounding, in float32 too

    def near(self, boxes: Tensor, group: Tensor, reach: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        """In batches, (row of `boxes`, object) for every pair within `reach` in x and in y, and for few others."""
        x, y = _centres(boxes)
        reach_x, reach_y = (each + self._slack for each in reach)
        low, high = self._buckets(group, x - reach_x, x + reach_x)
        start = take(self._bucket_starts, low)
        count = take(self._bucket_starts[1:], high).sub_(start).clamp_(min=0)
        for rows in batches(count, BATCH_PAIRS):
            box, centre = expand(start[rows], count[rows])
            close = where_true(take(self._y, centre).sub_(take(y[rows], box)).abs_() <= take(reach_y[rows], box))
            yield take(box, close).add_(rows.start), take(self._order, take(centre, close))

    def _buckets(self, group: Tensor, *xs: Tensor) -> list[Tensor]:
        """For each tensor of x values, their buckets in the given groups."""
        columns = (self._left, self._buckets_a_pixel, self._first, self._last)
        left, scale, first, last = (take(column, group) for column in columns)
        return [(x - left).mul_(scale).add_(1).add_(first).clamp_(first, last).long() for x in xs]


def _centres(boxes: Tensor) -> list[Tensor]:
    return [boxes[:, axis].add(boxes[:, axis + 2], alpha=0.5) for axis in (0, 1)]
