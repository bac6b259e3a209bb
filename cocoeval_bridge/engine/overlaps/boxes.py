"""Pairs of boxes, by IoU. Most boxes of a group lie far apart, so only those with nearby centres are measured."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from cocoeval_bridge.core.boxes import box_area, extents_of, overlap_ratio, shared_area
from cocoeval_bridge.engine.conventions.base import Convention
from cocoeval_bridge.engine.overlaps.pairs import PairCounter, Pairs, over_all_pairs, over_ranges
from cocoeval_bridge.engine.primitives import batches, expand, offsets_of, take, where_true
from cocoeval_bridge.engine.ranking import Block
from cocoeval_bridge.engine.sorting import stable_sort
from cocoeval_bridge.engine.tensors import RunTensors

BATCH_PAIRS = 200_000
BATCH_DETECTIONS = 50_000
BUCKETS_PER_OBJECT = 4
LOWEST_PRUNED_IOU = 0.02  # below this the search window covers the image anyway


def box_pairs(run: RunTensors, block: Block, region: Tensor, convention: Convention, lowest: float) -> Pairs:
    """The pairs with IoU of at least `lowest`. `region` marks the block's objects that are crowd regions."""
    objects = _as_measured(take(run.objects.boxes, block.objects), convention)
    within_room = PairCounter(block)
    # A small detection can match a crowd region far from the region's centre, so regions are set against all.
    anywhere = region if lowest >= LOWEST_PRUNED_IOU else torch.ones_like(region)
    searched = where_true(~anywhere)

    def detection_boxes(slots: Tensor) -> Tensor:
        boxes = _as_measured(take(run.detections.boxes, take(block.detections, slots)), convention)
        if convention.shift:
            boxes[:, :2] += convention.shift
        return boxes

    def measured(slots: Tensor, boxes: Tensor, partners: Tensor, is_region: Tensor | None) -> Pairs:
        overlap = _iou(boxes, take(objects, partners), is_region, convention)
        return Pairs(slots, partners, overlap).reaching(lowest)

    def with_anything(slots: Tensor, partners: Tensor) -> Pairs:
        return measured(slots, detection_boxes(slots), partners, take(region, partners))

    def with_nearby(centres: _Centres, group: Tensor, slots: Tensor) -> Pairs:
        boxes = detection_boxes(slots)
        return Pairs.join(
            within_room(measured(take(slots, near), take(boxes, near), take(searched, centre), None))
            for near, centre in centres.near(boxes, group, lowest)
        )

    parts = [over_all_pairs(with_anything, block, where_true(anywhere), BATCH_PAIRS)]
    if len(searched):
        centres = _Centres(take(objects, searched), take(block.object_group, searched), len(block.group_start))
        parts.append(over_ranges(partial(with_nearby, centres), block.group_start, block.group_size, BATCH_DETECTIONS))
    return Pairs.join(parts)


def _as_measured(boxes: Tensor, convention: Convention) -> Tensor:
    """Changes `boxes`, which must be a copy."""
    if convention.extra_pixel:
        boxes[:, 2:] += 1
    return boxes


def _iou(detections: Tensor, objects: Tensor, region: Tensor | None, convention: Convention) -> Tensor:
    """float64 [P], for each row of two xywh tensors."""
    if convention.float32:  # such tools hold corners, and take their sizes from the rounded corners
        own, other = (
            [(start.float(), end.float()) for start, end in extents_of(each)] for each in (detections, objects)
        )
        shared = shared_area(own, other, torch)
        areas = [(right - left) * (bottom - top) for (left, right), (top, bottom) in (own, other)]
    else:
        shared = shared_area(extents_of(detections), extents_of(objects), torch)
        areas = [box_area(detections), box_area(objects)]
    return overlap_ratio(shared, areas[0], areas[1], torch, region, convention.epsilon).double()


class _Centres:
    """An index of objects' centres, to look up those near a detection's.

    At IoU t, the centres of two boxes lie at most (1 - t) / (2 * t) of either's size apart on each axis, which
    is half a box at 0.5.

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

    def near(self, boxes: Tensor, group: Tensor, iou: float) -> Iterator[tuple[Tensor, Tensor]]:
        """In batches, (row of `boxes`, object) for every pair that may reach `iou`, and for few others."""
        spread = 1.001 * (1 - iou) / (2 * iou)  # with a margin for rounding
        x, y = _centres(boxes)
        reach_x, reach_y = ((boxes[:, axis] * spread).add_(self._slack) for axis in (2, 3))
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
