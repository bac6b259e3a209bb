"""The bbox task: find the few pairs of boxes that can match, and their IoU."""

from collections.abc import Iterator

import torch
from torch import Tensor

from cocoeval_bridge.engine.conventions import Convention
from cocoeval_bridge.engine.pairs import PairCounter, Pairs, over_all_pairs, over_ranges, overlap_ratio, shared_area
from cocoeval_bridge.engine.primitives import (
    batches,
    expand,
    offsets_of,
    stable_sort,
    take,
    where_true,
)
from cocoeval_bridge.engine.ranking import Block
from cocoeval_bridge.engine.scene import Scene

BATCH_PAIRS = 200_000
BATCH_DETECTIONS = 50_000
BUCKETS_PER_OBJECT = 4
LOWEST_PRUNED_IOU = 0.02  # below this the search window covers the image anyway


def box_pairs(scene: Scene, block: Block, region: Tensor, convention: Convention, lowest: float) -> Pairs:
    """The pairs with IoU of at least `lowest`. `region` marks the block's objects that are crowd regions."""
    objects = _as_measured(take(scene.objects.boxes, block.objects), convention)

    def detection_boxes(slots: Tensor) -> Tensor:
        return _as_measured(take(scene.detections.boxes, take(block.detections, slots)), convention)

    def measured(slots: Tensor, boxes: Tensor, partners: Tensor, is_region: Tensor | None) -> Pairs:
        overlap = _iou(boxes, take(objects, partners), is_region, convention.float32)
        return Pairs(slots, partners, overlap).reaching(lowest)

    def with_anything(slots: Tensor, partners: Tensor) -> Pairs:
        return measured(slots, detection_boxes(slots), partners, take(region, partners))

    def with_nearby(group: Tensor, slots: Tensor) -> Pairs:
        boxes = detection_boxes(slots)
        return Pairs.join(
            counted(measured(take(slots, near), take(boxes, near), take(located, centre), None))
            for near, centre in centres.near(boxes, group, lowest)
        )

    counted = PairCounter(block)
    anywhere = region if lowest >= LOWEST_PRUNED_IOU else torch.ones_like(region)
    found = [over_all_pairs(with_anything, block, where_true(anywhere), BATCH_PAIRS)]
    if len(located := where_true(~anywhere)):
        centres = _Centres(take(objects, located), take(block.object_group, located), len(block.group_start))
        found.append(over_ranges(with_nearby, block.group_start, block.group_size, BATCH_DETECTIONS))
    return Pairs.join(found)


def _as_measured(boxes: Tensor, convention: Convention) -> Tensor:
    if convention.extra_pixel:
        boxes[:, 2:] += 1
    return boxes


def _iou(detections: Tensor, objects: Tensor, region: Tensor | None, float32: bool) -> Tensor:
    if not float32:
        areas = [boxes[:, 2] * boxes[:, 3] for boxes in (detections, objects)]
        return overlap_ratio(shared_area(detections, objects), areas[0], areas[1], region)
    # The trainers hold corners, and take sizes from the rounded corners.
    shared, *areas = (torch.ones_like(detections[:, 0], dtype=torch.float32) for _ in range(3))
    for axis in (0, 1):
        near = [boxes[:, axis].float() for boxes in (detections, objects)]
        far = [(boxes[:, axis] + boxes[:, axis + 2]).float() for boxes in (detections, objects)]
        shared *= (torch.minimum(*far) - torch.maximum(*near)).clamp_(min=0)
        areas = [area * (end - start) for area, start, end in zip(areas, near, far, strict=True)]
    return overlap_ratio(shared, areas[0], areas[1], region)


class _Centres:
    """Object centres, bucketed by x within each group.

    At IoU t the centres of two boxes lie at most (1 - t) / 2t of either's size apart, on each axis.
    """

    def __init__(self, boxes: Tensor, group: Tensor, group_count: int) -> None:
        x, y = (boxes[:, axis].add(boxes[:, axis + 2], alpha=0.5) for axis in (0, 1))
        blank = x.new_zeros(group_count)
        self.left = blank.scatter_reduce(0, group, x, "amin", include_self=False)
        right = blank.scatter_reduce(0, group, x, "amax", include_self=False)
        inner = torch.bincount(group, minlength=group_count) * BUCKETS_PER_OBJECT
        self.scale = inner / (right - self.left + 1e-3)
        offsets = offsets_of(inner + 2).double()  # an empty bucket at each end takes the windows that miss
        self.first, self.last = offsets[:-1], offsets[1:] - 1
        bucket_count = int(offsets[-1])
        (bucket,) = self._buckets(group, x)
        self.order = stable_sort(bucket, bucket_count)[1]
        self.bucket_starts = offsets_of(torch.bincount(bucket, minlength=bucket_count))
        self.y = take(y, self.order)
        self.slack = 1e-6 * float(boxes.abs().max())  # covers rounding, in float32 too

    def near(self, boxes: Tensor, group: Tensor, iou: float) -> Iterator[tuple[Tensor, Tensor]]:
        """(row of `boxes`, object) for every pair that may reach `iou`, and few others."""
        spread = 1.001 * (1 - iou) / (2 * iou)
        x, y = (boxes[:, axis].add(boxes[:, axis + 2], alpha=0.5) for axis in (0, 1))
        reach_x, reach_y = ((boxes[:, axis] * spread).add_(self.slack) for axis in (2, 3))
        low, high = self._buckets(group, x - reach_x, x + reach_x)
        start = take(self.bucket_starts, low)
        count = take(self.bucket_starts[1:], high).sub_(start).clamp_(min=0)
        for rows in batches(count, BATCH_PAIRS):
            box, centre = expand(start[rows], count[rows])
            close = where_true(take(self.y, centre).sub_(take(y[rows], box)).abs_() <= take(reach_y[rows], box))
            yield take(box, close).add_(rows.start), take(self.order, take(centre, close))

    def _buckets(self, group: Tensor, *places: Tensor) -> list[Tensor]:
        left, scale, first, last = (take(column, group) for column in (self.left, self.scale, self.first, self.last))
        return [(x - left).mul_(scale).add_(1).add_(first).clamp_(first, last).long() for x in places]
