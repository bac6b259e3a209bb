"""Pairs of poses, by object keypoint similarity.

OKS is the mean over an object's labelled points of exp(-d² / (2 * area * (2 * sigma)²)), where d is how far the
detection's point lies from it. Points are [N, points, 3]: x, y and a visibility, which is 0 where there is no label.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from cocoeval_bridge.core.boxes import box_area
from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.engine.overlaps.pairs import Pairs, over_all_pairs
from cocoeval_bridge.engine.primitives import positions, take, where_true
from cocoeval_bridge.engine.ranking import Block
from cocoeval_bridge.engine.tensors import RunTensors

BATCH_POINTS = 150_000
ROUGH_ERROR = 1e-3  # far more than float32 can be off by
WIDENING = 1e-4  # of a target, past its rounding in float32; the cube is past that of its centre in float64
HEAVIEST = 1e30  # of a point's weight, so that it fits float32
NEGLIGIBLE_EXPONENT = -30  # exp is slow on what underflows


def keypoint_pairs(
    run: RunTensors, block: Block, region: Tensor, convention: Convention, thresholds: Sequence[float]
) -> Pairs:
    """The pairs whose OKS reaches the first threshold. Crowd regions have no rule of their own here."""
    lowest = thresholds[0]
    predicted = run.detections.geometry["points"]
    points, boxes = take(run.objects.geometry["points"], block.objects), take(run.objects.boxes, block.objects)
    dtype = torch.float32 if convention.float32 else torch.float64
    area = take(run.objects.area, block.objects).to(dtype)
    if convention.oks_box_share:
        area = box_area(boxes).to(dtype) * convention.oks_box_share
    sigmas = run.other_sigmas.get(convention.sigmas, run.sigmas)
    variance = (torch.tensor(sigmas, dtype=dtype, device=area.device) * 2).square()

    # Distances are to a target from `low` to `high`. A labelled point is a target of no extent. For an object with no
    # labelled point, COCOeval lets every point aim at its box, widened by its own size on each side.
    labelled = points[..., 2] > 0
    blank = ~labelled.any(dim=1, keepdim=True)
    low, high = [], []
    for axis in (0, 1):
        start, size = boxes[:, axis, None], boxes[:, axis + 2, None]
        low.append(torch.where(blank, start - size, points[..., axis]).to(dtype))
        high.append(torch.where(blank, start + size * 2, points[..., axis]).to(dtype))
    # A tool that counts such an object averages over no point at all, so its OKS is 0.
    averaged = labelled if convention.counts_ignored else labelled | blank

    def measure(slots: Tensor, partners: Tensor) -> Pairs:
        guess = take(predicted, take(block.detections, slots)).to(dtype)
        dx, dy = (
            _distance(guess[..., axis].contiguous(), take(low[axis], partners), take(high[axis], partners))
            for axis in (0, 1)
        )
        squared, scale, used = dx.square_().add_(dy.square_()), take(area, partners)[:, None], take(averaged, partners)
        if convention.float32:
            error = squared / (variance * (scale + convention.epsilon) * 2)
            similarity = (error.neg_().exp_() * used).sum(1) / (used.sum(1).float() + convention.epsilon)
        else:
            similarity = _mean_exponential(squared.div_(variance).div_(scale + np.spacing(1)).mul_(-0.5), used)
        return Pairs(slots, partners, similarity.double()).reaching(lowest)

    batch = BATCH_POINTS // len(variance) + 1
    if convention.float32:
        return over_all_pairs(measure, block, positions(block.objects), batch)
    # A rough OKS rules most pairs out. The rest get COCOeval's very bits.
    rough = _RoughSimilarity(low, high, variance * (area[:, None] + np.spacing(1)), averaged)

    def close(is_blank: bool, slots: Tensor, partners: Tensor) -> Pairs:
        similarity = rough(take(predicted, take(block.detections, slots)), partners, is_blank)
        return Pairs(slots, partners, similarity).reaching(lowest - ROUGH_ERROR)

    near = Pairs.join(
        over_all_pairs(partial(close, each), block, where_true(blank[:, 0] == each), batch) for each in (False, True)
    )
    return Pairs.join(map(measure, near.slot.split(batch), near.object.split(batch)))


class _RoughSimilarity:
    """OKS in float32 and in few operations. It is never more than ROUGH_ERROR too low."""

    def __init__(self, low: Sequence[Tensor], high: Sequence[Tensor], spread: Tensor, averaged: Tensor) -> None:
        """All are [objects, points]; `low` and `high` have one for each axis. `spread` is area times variance."""
        # In the layout of a detection's points, so that whole rows subtract.
        start, end = (torch.stack([*each, torch.zeros_like(spread)], dim=2) for each in (low, high))
        self._centre = (start + end) / 2
        self._reach = ((end - start) * (0.5 + WIDENING) + self._centre.abs() * WIDENING**3).float()
        self._weight = (averaged / spread).mul_(-0.5).nan_to_num_(0).float().clamp_(min=-HEAVIEST)
        self._counted = averaged.sum(1)

    def __call__(self, guess: Tensor, objects: Tensor, have_extent: bool) -> Tensor:
        """float64 [P], for points [P, points, 3] that it may change. With `have_extent`, the targets are boxes."""
        offset = guess.sub_(take(self._centre, objects)).float()
        if have_extent:
            offset.abs_().sub_(take(self._reach, objects)).clamp_(min=0)
        squared = offset.mul_(offset).view(-1, 3)
        exponent = (squared[:, 0] + squared[:, 1]).view(offset.shape[:2]).mul_(take(self._weight, objects))
        total, counted = exponent.clamp_(min=NEGLIGIBLE_EXPONENT).exp_().sum(1).double(), take(self._counted, objects)
        # A point that is not averaged has no weight, and so added 1. Where float32 overflowed, the pair stays in.
        return total.sub_(offset.shape[1] - counted).div_(counted.clamp_(min=1)).nan_to_num_(1)


def _distance(guess: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """How far `guess` lies outside `low` to `high`, on one axis. Changes its arguments, which must be copies."""
    return low.sub_(guess).clamp_(min=0).add_(guess.sub_(high).clamp_(min=0))


def _mean_exponential(exponent: Tensor, used: Tensor) -> Tensor:
    """Each row's mean of exp over its used points.

    NumPy's exp and its order of summing set the last bit of COCOeval's OKS, so NumPy finishes the few close pairs.
    """
    values, mask = exponent.cpu().numpy(), used.cpu().numpy()
    counts, means = mask.sum(axis=1), np.zeros(len(values))
    for count in np.unique(counts[counts > 0]):
        rows = np.flatnonzero(counts == count)
        means[rows] = np.exp(values[rows][mask[rows]]).reshape(-1, count).sum(axis=1) / count
    return torch.from_numpy(means).to(exponent.device)
