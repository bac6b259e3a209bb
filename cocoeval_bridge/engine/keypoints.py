"""The keypoints task: object keypoint similarity (OKS)."""

import numpy as np
import torch
from torch import Tensor

from cocoeval_bridge.engine.conventions import TRAINER_POSE_AREA, Convention
from cocoeval_bridge.engine.pairs import TRAINER_EPSILON, Pairs, over_all_pairs
from cocoeval_bridge.engine.primitives import positions, take, where_true
from cocoeval_bridge.engine.ranking import Block
from cocoeval_bridge.engine.scene import Scene

BATCH_POINTS = 200_000


def keypoint_pairs(scene: Scene, block: Block, region: Tensor, convention: Convention, lowest: float) -> Pairs:
    """The pairs with OKS of at least `lowest`. Crowd regions have no rule of their own here."""
    predicted = scene.detections.keypoints
    assert predicted is not None and scene.objects.keypoints is not None
    points, boxes = take(scene.objects.keypoints, block.objects), take(scene.objects.boxes, block.objects)
    dtype = torch.float32 if convention.float32 else torch.float64
    area = take(scene.objects.area, block.objects).to(dtype)
    if convention.trainer_oks:
        area = (boxes[:, 2] * boxes[:, 3]).to(dtype) * TRAINER_POSE_AREA
    variance = (torch.tensor(scene.sigmas, dtype=dtype, device=area.device) * 2).square()

    # A labelled point is a target of no extent; an object with none is a target three times its box for every point.
    counted = points[..., 2] > 0
    blank = ~counted.any(dim=1, keepdim=True)
    low = [torch.where(blank, (boxes[:, a] - boxes[:, a + 2])[:, None], points[..., a]).to(dtype) for a in (0, 1)]
    high = [torch.where(blank, (boxes[:, a] + boxes[:, a + 2] * 2)[:, None], points[..., a]).to(dtype) for a in (0, 1)]
    if not convention.trainer_oks:
        counted |= blank

    def measure(slots: Tensor, partners: Tensor) -> Pairs:
        guess = take(predicted, take(block.detections, slots)).to(dtype)
        dx, dy = (
            _distance(guess[..., a].contiguous(), take(low[a], partners), take(high[a], partners)) for a in (0, 1)
        )
        squared, scale, used = dx.square_().add_(dy.square_()), take(area, partners)[:, None], take(counted, partners)
        if convention.float32:
            error = squared / (variance * (scale + TRAINER_EPSILON) * 2)
            similarity = (error.neg_().exp_() * used).sum(1) / (used.sum(1).float() + TRAINER_EPSILON)
            pairs = Pairs(slots, partners, similarity.double())
        else:
            exponent = squared.div_(variance).div_(scale + np.spacing(1)).mul_(-0.5)
            rough = exponent.float().clamp_(min=-30).exp_().mul_(used).sum(1) / used.sum(1).clamp_(min=1)
            close = where_true(rough >= lowest - 1e-4)
            exact = _mean_exponential(take(exponent, close), take(used, close))
            pairs = Pairs(take(slots, close), take(partners, close), exact)
        return pairs.reaching(lowest)

    return over_all_pairs(measure, block, positions(block.objects), BATCH_POINTS // len(variance) + 1)


def _distance(guess: Tensor, low: Tensor, high: Tensor) -> Tensor:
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
