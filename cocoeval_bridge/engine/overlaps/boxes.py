"""Pairs of boxes, by IoU. Most boxes of a group lie far apart, so only those with nearby centres are measured."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from cocoeval_bridge.core.boxes import box_area, extents_of, overlap_ratio, shared_area
from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.engine.overlaps.centres import Centres
from cocoeval_bridge.engine.overlaps.crowds import best_regions
from cocoeval_bridge.engine.overlaps.pairs import PairCounter, Pairs, over_all_pairs, over_ranges
from cocoeval_bridge.engine.primitives import take, where_true
from cocoeval_bridge.engine.ranking import Block
from cocoeval_bridge.engine.tensors import RunTensors

BATCH_PAIRS = 200_000
BATCH_DETECTIONS = 50_000
LOWEST_PRUNED_IOU = 0.02  # below this the search window covers the image anyway


def box_pairs(
    run: RunTensors, block: Block, region: Tensor, convention: Convention, thresholds: Sequence[float]
) -> Pairs:
    """The pairs whose IoU reaches the first threshold. `region` marks the block's objects that are crowd regions."""
    lowest = thresholds[0]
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

    def with_nearby(centres: Centres, group: Tensor, slots: Tensor) -> Pairs:
        # At IoU t, the centres of two boxes lie at most (1 - t) / (2 * t) of either's size apart on each axis, which is
        # half a box at 0.5.
        boxes, spread = detection_boxes(slots), 1.001 * (1 - lowest) / (2 * lowest)  # with a margin for rounding
        return Pairs.join(
            within_room(measured(take(slots, near), take(boxes, near), take(searched, centre), None))
            for near, centre in centres.near(boxes, group, [boxes[:, axis] * spread for axis in (2, 3)])
        )

    if block.needs_every_pair or convention.float32 or not region.any():
        parts = [over_all_pairs(with_anything, block, where_true(anywhere), BATCH_PAIRS)]
    else:
        parts = [
            over_all_pairs(with_anything, block, where_true(anywhere & ~region), BATCH_PAIRS),
            best_regions(block, where_true(region), objects, detection_boxes, convention).reaching(lowest),
        ]
    if len(searched):
        centres = Centres(take(objects, searched), take(block.object_group, searched), len(block.group_start))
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
