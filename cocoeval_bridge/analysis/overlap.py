"""Overlap measures for batches of xyxy boxes, in torch.

Each takes two [..., 4] tensors that broadcast against each other and returns [...] on their device, with gradients.
For all pairs of [N, 4] and [M, 4], pass `first[:, None]` and `second`.
"""

import math

import torch
from torch import Tensor

from cocoeval_bridge.core.boxes import overlap_ratio, shared_area


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union; 0 where both boxes are empty."""
    return overlap_ratio(*_areas(first, second), torch)


def giou(first: Tensor, second: Tensor) -> Tensor:
    """IoU less the share of the enclosing box that neither covers (Rezatofighi et al., 2019)."""
    shared, *own = _areas(first, second)
    hull = _hull(first, second).prod(-1)
    return iou(first, second) - _ratio(hull - (own[0] + own[1] - shared), hull)


def diou(first: Tensor, second: Tensor) -> Tensor:
    """IoU less the squared distance of the centres over the enclosing box's squared diagonal (Zheng et al., 2020)."""
    return iou(first, second) - _ratio(_offset(first, second).square().sum(-1), _hull(first, second).square().sum(-1))


def ciou(first: Tensor, second: Tensor) -> Tensor:
    """DIoU less a term for differing aspect ratios (Zheng et al., 2020)."""
    angles = [torch.atan2(*_size(boxes).unbind(-1)) for boxes in (first, second)]
    aspect = 4 / math.pi**2 * (angles[0] - angles[1]).square()
    weight = _ratio(aspect, 1 - iou(first, second) + aspect).detach()
    return diou(first, second) - weight * aspect


def siou(first: Tensor, second: Tensor) -> Tensor:
    """IoU less the mean of an angle-weighted distance cost and a shape cost with exponent 4 (Gevorgyan, 2022)."""
    offset = _offset(first, second)
    angle = _ratio(2 * offset.prod(-1).abs(), offset.square().sum(-1))  # the sine of twice the angle to an axis
    distance = 1 - torch.exp((angle[..., None] - 2) * _ratio(offset, _hull(first, second)).square())
    shape = 1 - torch.exp(-_ratio((_size(first) - _size(second)).abs(), torch.maximum(_size(first), _size(second))))
    return iou(first, second) - (distance.sum(-1) + shape.pow(4).sum(-1)) / 2


MEASURES = {"IoU": iou, "GIoU": giou, "DIoU": diou, "CIoU": ciou, "SIoU": siou}


def _size(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def _offset(first: Tensor, second: Tensor) -> Tensor:
    return (first[..., :2] + first[..., 2:] - second[..., :2] - second[..., 2:]) / 2


def _hull(first: Tensor, second: Tensor) -> Tensor:
    return torch.maximum(first[..., 2:], second[..., 2:]) - torch.minimum(first[..., :2], second[..., :2])


def _areas(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """What they share, and each one's own."""
    own, other = ([(each[..., axis], each[..., axis + 2]) for axis in (0, 1)] for each in (first, second))
    return shared_area(own, other, torch), _size(first).prod(-1), _size(second).prod(-1)


def _ratio(part: Tensor, whole: Tensor) -> Tensor:
    return part / torch.where(whole == 0, 1, whole)
