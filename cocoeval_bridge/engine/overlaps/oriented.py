"""Pairs of oriented boxes. Their upright boxes rule most out, and only the rest are measured as polygons."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cocoeval_bridge.core.boxes import box_area, extents_of, shared_area
from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.core.quadrilaterals import boxes_around, corners_of_rectangles, enclosed_area
from cocoeval_bridge.engine.overlaps import gaussians
from cocoeval_bridge.engine.overlaps.centres import Centres
from cocoeval_bridge.engine.overlaps.pairs import PairCounter, Pairs, over_all_pairs, over_ranges
from cocoeval_bridge.engine.overlaps.polygons import AREA_ERROR, exact_overlap, has_no_rounding, polygon_overlap
from cocoeval_bridge.engine.primitives import ACCELERATOR_BATCHES, on_host, positions, take, where_true
from cocoeval_bridge.engine.ranking import Block
from cocoeval_bridge.engine.sorting import falling_order, stable_sort
from cocoeval_bridge.engine.tensors import RunTensors, ShapeTensors

BATCH_PAIRS = 100_000
BATCH_DETECTIONS = 50_000
BATCH_POLYGONS = 6_000  # pairs; each takes 16 numbers in every step
LOWEST_PRUNED = 1e-3
SLACK = 1e-9  # of the upright boxes' areas, for rounding in the bound on a pair's IoU


class _Side(NamedTuple):
    """A block's detections or its objects."""

    corners: Tensor
    boxes: Tensor  # upright
    gaussians: Tensor | None

    @classmethod
    def of(cls, shapes: ShapeTensors, rows: Tensor, convention: Convention) -> "_Side":
        corners = take(shapes.geometry["corners"], rows)
        if not convention.fits_rectangles:
            return cls(corners, take(shapes.boxes, rows), None)
        rectangles = torch.cat([gaussians.enclosing_rectangles(part) for part in corners.split(BATCH_DETECTIONS)])
        corners = corners_of_rectangles(rectangles, torch)
        return cls(corners, boxes_around(corners, torch), gaussians.as_gaussians(rectangles))


def oriented_pairs(
    run: RunTensors, block: Block, region: Tensor, convention: Convention, thresholds: Sequence[float]
) -> Pairs:
    """The pairs whose overlap reaches the first threshold. `region` marks the block's crowd regions."""
    found = _Side.of(run.detections, block.detections, convention)
    objects, lowest = _Side.of(run.objects, block.objects, convention), thresholds[0]
    if not convention.gaussian:
        polygons = _Polygons(found, objects, region, thresholds)
        return polygons.settled(_over_nearby(polygons.measure, found, objects, block, lowest, 0.5)).reaching(lowest)

    def measure(slots: Tensor, partners: Tensor) -> Pairs:
        assert found.gaussians is not None and objects.gaussians is not None
        own, other = take(found.gaussians, slots), take(objects.gaussians, partners)
        return Pairs(slots, partners, gaussians.prob_iou(own, other, convention.epsilon)).reaching(lowest)

    return _over_nearby(measure, found, objects, block, lowest, gaussians.reach_at(max(lowest, LOWEST_PRUNED)))


def _over_nearby(
    measure: Callable[[Tensor, Tensor], Pairs], found: _Side, objects: _Side, block: Block, lowest: float, share: float
) -> Pairs:
    """What `measure` finds among pairs whose centres are within `share` of their upright sizes together."""
    if lowest < LOWEST_PRUNED or not len(block.objects):
        return over_all_pairs(measure, block, positions(block.objects), BATCH_PAIRS)
    centres, within_room = Centres(objects.boxes, block.object_group, len(block.group_start)), PairCounter(block)
    blank = objects.boxes.new_zeros(len(block.group_start))
    largest = [blank.scatter_reduce(0, block.object_group, objects.boxes[:, axis], "amax") for axis in (2, 3)]

    def with_nearby(group: Tensor, slots: Tensor) -> Pairs:
        boxes = take(found.boxes, slots)
        reach = [take(size, group).add_(boxes[:, axis]).mul_(share) for axis, size in enumerate(largest, 2)]
        nearby = centres.near(boxes, group, reach)
        return Pairs.join(within_room(measure(take(slots, near), partners)) for near, partners in nearby)

    return over_ranges(with_nearby, block.group_start, block.group_size, BATCH_DETECTIONS)


class _Polygons:
    """Polygon IoU in float64, and exactly where rounding could decide a match.

    That is where an IoU lies within its rounding error of a threshold, or of the IoU of another pair of the same
    detection. So every match is the one that the true IoUs give, and another program that takes the same care agrees.
    """

    def __init__(self, found: _Side, objects: _Side, region: Tensor, thresholds: Sequence[float]) -> None:
        self._found, self._objects, self._region, self._thresholds = found, objects, region, thresholds
        self._has_regions, self._object_areas = bool(region.any()), enclosed_area(objects.corners)
        self._areas = enclosed_area(found.corners)

    def measure(self, slots: Tensor, partners: Tensor) -> Pairs:
        """The pairs that reach the first threshold, or may do so."""
        lowest, region = self._thresholds[0], take(self._region, partners) if self._has_regions else None
        own, other = take(self._found.boxes, slots), take(self._objects.boxes, partners)
        own_area, other_area = take(self._areas, slots), take(self._object_areas, partners)
        # Polygons share no more than their upright boxes do, nor more than either has.
        at_most = torch.minimum(shared_area(extents_of(own), extents_of(other), torch), own_area.minimum(other_area))
        whole = own_area + other_area - at_most
        whole = whole if region is None else torch.where(region, own_area, whole)
        slack = box_area(own).add_(box_area(other)).add_(1).mul_(SLACK)
        kept = where_true(at_most.add_(slack) >= whole.mul_(lowest))

        size = BATCH_POLYGONS * (1 if on_host(slots) else ACCELERATOR_BATCHES)
        slots, partners = take(slots, kept), take(partners, kept)
        overlap = torch.cat(list(map(self._overlap, slots.split(size), partners.split(size))))
        pairs = Pairs(slots, partners, overlap.nan_to_num_(lowest, lowest))  # a slope overflowed: it is settled later
        return pairs.take(where_true(overlap + self._error(pairs) >= lowest))

    def settled(self, pairs: Pairs) -> Pairs:
        """With the close calls worked out exactly."""
        error, thresholds = self._error(pairs), pairs.overlap.new_tensor(self._thresholds)
        below, above = (torch.bucketize(pairs.overlap + sign * error, thresholds, right=sign > 0) for sign in (-1, 1))
        is_close = below != above
        is_close[self._near_a_rival(pairs, error)] = True
        close = where_true(is_close & (error > 0))
        if len(close):
            own, other = take(self._found.corners, pairs.slot[close]), take(self._objects.corners, pairs.object[close])
            lie_apart = ((own.amin(1) >= other.amax(1)) | (other.amin(1) >= own.amax(1))).any(1)
            pairs.overlap[close[lie_apart]] = 0
            rest = where_true(~(lie_apart | (has_no_rounding(own) & has_no_rounding(other))))
            region = take(self._region, pairs.object[close[rest]])
            pairs.overlap[close[rest]] = exact_overlap(own[rest], other[rest], region)
        return pairs

    def _overlap(self, slots: Tensor, partners: Tensor) -> Tensor:
        region = take(self._region, partners) if self._has_regions else None
        return polygon_overlap(take(self._found.corners, slots), take(self._objects.corners, partners), region, torch)

    def _error(self, pairs: Pairs) -> Tensor:
        """The most that each pair's IoU can be off by."""
        own, other = take(self._found.boxes, pairs.slot), take(self._objects.boxes, pairs.object)
        extent = (own[:, 2] + own[:, 3]).add_(other[:, 2]).add_(other[:, 3])
        extent += (own[:, 1] - other[:, 1]).abs_()  # which matters only at a threshold of 0, where they may lie apart
        whole = take(self._areas, pairs.slot)
        if not self._has_regions:
            whole = whole.maximum(take(self._object_areas, pairs.object))
        return extent.square_().mul_(AREA_ERROR).div_(whole.clamp_(min=1e-200))

    def _near_a_rival(self, pairs: Pairs, error: Tensor) -> Tensor:
        count = len(self._areas)
        rows = where_true(take(torch.bincount(pairs.slot, minlength=1), pairs.slot) > 1)
        slot, order = stable_sort(take(pairs.slot, rows), count)
        overlap, by_overlap = falling_order(slot, count, take(pairs.overlap, take(rows, order)))
        rows = take(take(rows, order), by_overlap)
        widest = error.new_zeros(count).scatter_reduce_(0, slot, take(error, rows), "amax")
        upper = where_true((slot[1:] == slot[:-1]) & (overlap[:-1] - overlap[1:] <= 2 * take(widest, slot[1:])))
        return take(rows, torch.cat([upper, upper + 1]))
