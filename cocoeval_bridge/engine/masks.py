"""The segm task: intersect masks on their run lengths."""

import torch
from torch import Tensor

from cocoeval_bridge.engine.conventions import Convention
from cocoeval_bridge.engine.pairs import Pairs, over_all_pairs, overlap_ratio, shared_area
from cocoeval_bridge.engine.primitives import batches, expand, offsets_of, positions, ramp_at, take
from cocoeval_bridge.engine.ranking import Block
from cocoeval_bridge.engine.scene import MaskTensors, Scene

BATCH_PAIRS = 200_000
BATCH_RUNS = 100_000
MASK_STRIDE = 2.0**31  # lays masks end to end on one line


def mask_pairs(scene: Scene, block: Block, region: Tensor, convention: Convention, lowest: float) -> Pairs:
    """The pairs with mask IoU of at least `lowest`. `region` marks the block's objects that are crowd regions."""
    detections, objects = scene.detections.masks, scene.objects.masks
    assert detections is not None and objects is not None
    dtype = torch.float32 if convention.float32 else torch.float64

    def rows_of(pairs: Pairs) -> tuple[Tensor, Tensor]:
        return take(block.detections, pairs.slot), take(block.objects, pairs.object)

    def reaching(pairs: Pairs, shared: Tensor) -> Pairs:
        own, other = rows_of(pairs)
        own_area, other_area = take(detections.area, own).to(dtype), take(objects.area, other).to(dtype)
        shared = torch.minimum(shared.to(dtype), torch.minimum(own_area, other_area))
        overlap = overlap_ratio(shared, own_area, other_area, take(region, pairs.object))
        return pairs._replace(overlap=overlap).reaching(lowest)

    def measure(slots: Tensor, partners: Tensor) -> Pairs:
        pairs = Pairs(slots, partners, slots)
        own, other = rows_of(pairs)
        # Masks share at most what their boxes share, which rules most pairs out.
        pairs = reaching(pairs, shared_area(take(detections.boxes, own), take(objects.boxes, other)))
        return reaching(pairs, _shared_pixels(detections, objects, *rows_of(pairs)))

    return over_all_pairs(measure, block, positions(block.objects), BATCH_PAIRS)


def _shared_pixels(detections: MaskTensors, objects: MaskTensors, own: Tensor, other: Tensor) -> Tensor:
    """For each pair, the object's pixels before the end of each detection run, less those before its start."""
    first = take(detections.offsets, own)
    counts = take(detections.offsets[1:], own) - first
    shared = torch.zeros_like(own, dtype=torch.float64)
    for rows in batches(counts, BATCH_RUNS):
        distinct, place = torch.unique_consecutive(other[rows], return_inverse=True)
        start = take(objects.offsets, distinct)
        knots = _laid_out(objects, start, take(objects.offsets[1:], distinct) - start, positions(distinct))
        if not len(knots):
            continue
        covered = offsets_of(knots[:, 1] - knots[:, 0])
        heights = torch.stack([covered[:-1], covered[1:]], dim=1)
        edges = _laid_out(detections, first[rows], counts[rows], place)
        before = ramp_at(edges.view(-1), knots.view(-1), heights.view(-1))
        shared[rows] = take(offsets_of(before[1::2] - before[::2]), offsets_of(counts[rows])).diff()
    return shared


def _laid_out(masks: MaskTensors, first: Tensor, counts: Tensor, place: Tensor) -> Tensor:
    """float64 [runs, 2]: the chosen masks' runs, each mask moved to its `place` on the line."""
    owner, index = expand(first, counts)
    spans = take(masks.spans.reshape(-1).view(torch.int64), index).view(torch.int32).view(-1, 2)  # one gather a run
    return spans.double().add_(take(place.double() * MASK_STRIDE, owner)[:, None])
