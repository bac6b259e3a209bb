"""Pairs of masks, by IoU, measured on their spans with no bitmap. A span is an unbroken stretch of a mask's pixels."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from cocoeval_bridge.core.boxes import extents_of, overlap_ratio, shared_area
from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.engine.overlaps.pairs import Pairs, over_all_pairs
from cocoeval_bridge.engine.primitives import batches, covered_before, expand, offsets_of, positions, take
from cocoeval_bridge.engine.ranking import Block
from cocoeval_bridge.engine.tensors import RunTensors

BATCH_PAIRS = 200_000
BATCH_SPANS = 100_000
MASK_STRIDE = 2.0**31  # more than any image's pixels
# "bounds": int32 [spans, 2], the first pixel and one past the last; "offsets": [masks + 1], each mask's spans;
# "area": [masks], in pixels; "boxes": [masks, 4], xywh.
MaskTensors = Mapping[str, Tensor]


def mask_pairs(
    run: RunTensors, block: Block, region: Tensor, convention: Convention, thresholds: Sequence[float]
) -> Pairs:
    """The pairs whose IoU reaches the first threshold. `region` marks the block's objects that are crowd regions."""
    lowest = thresholds[0]
    detections, objects = run.detections.geometry, run.objects.geometry
    dtype = torch.float32 if convention.float32 else torch.float64

    def rows_of(slots: Tensor, partners: Tensor) -> tuple[Tensor, Tensor]:
        return take(block.detections, slots), take(block.objects, partners)

    def reaching(slots: Tensor, partners: Tensor, shared: Tensor) -> Pairs:
        """The pairs that reach `lowest` if they share that many pixels, or as many as they can."""
        own, other = rows_of(slots, partners)
        own_area, other_area = take(detections["area"], own).to(dtype), take(objects["area"], other).to(dtype)
        shared = torch.minimum(shared.to(dtype), torch.minimum(own_area, other_area))
        overlap = overlap_ratio(shared, own_area, other_area, torch, take(region, partners), convention.epsilon)
        return Pairs(slots, partners, overlap.double()).reaching(lowest)

    def measure(slots: Tensor, partners: Tensor) -> Pairs:
        # Masks share at most what their boxes share, which rules most pairs out before any span is read.
        own, other = rows_of(slots, partners)
        boxes = take(detections["boxes"], own), take(objects["boxes"], other)
        at_most = shared_area(extents_of(boxes[0]), extents_of(boxes[1]), torch)
        slots, partners, _ = reaching(slots, partners, at_most)
        rows, count = rows_of(slots, partners), partial(_shared_pixels, detections, objects)
        return reaching(slots, partners, run.shared_pixels.values(*rows, count) if run.shared_pixels else count(*rows))

    return over_all_pairs(measure, block, positions(block.objects), BATCH_PAIRS)


def _shared_pixels(detections: MaskTensors, objects: MaskTensors, own: Tensor, other: Tensor) -> Tensor:
    """How many pixels each detection `own` has in common with its object `other`.

    What a span shares with a mask is the mask's pixels before the span's end, less those before its start. To answer
    that for many masks in one search, the objects are laid on one line, MASK_STRIDE apart, and each detection's spans
    are moved to where its object lies.
    """
    first = take(detections["offsets"], own)
    counts = take(detections["offsets"][1:], own) - first
    shared = torch.zeros_like(own, dtype=torch.float64)
    for rows in batches(counts, BATCH_SPANS):
        distinct, place = torch.unique_consecutive(other[rows], return_inverse=True)
        start = take(objects["offsets"], distinct)
        line = _laid_out(objects, start, take(objects["offsets"][1:], distinct) - start, positions(distinct))
        if len(line):
            before = covered_before(_laid_out(detections, first[rows], counts[rows], place).view(-1), line)
            running = offsets_of(before[1::2] - before[::2])
            shared[rows] = take(running, offsets_of(counts[rows])).diff()  # the sum over each pair's spans
    return shared


def _laid_out(masks: MaskTensors, first: Tensor, counts: Tensor, place: Tensor) -> Tensor:
    """float64 [spans, 2]: `counts` spans from each of `first` on, each mask moved to its `place` on the line."""
    owner, index = expand(first, counts)
    both_ends = masks["bounds"].reshape(-1).view(torch.int64)  # a span's two int32s as one item, to gather them at once
    bounds = take(both_ends, index).view(torch.int32).view(-1, 2)
    return bounds.double().add_(take(place.double() * MASK_STRIDE, owner)[:, None])
