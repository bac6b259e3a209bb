"""Oriented boxes as Ultralytics compares them: as rectangles, by ProbIoU."""

import math

import torch
from torch import Tensor

CORNER_PAIRS = ([0, 1, 2, 3, 0, 1], [1, 2, 3, 0, 2, 3])  # the sides, then the diagonals
FARTHEST = 100.0  # of a Bhattacharyya distance


def enclosing_rectangles(corners: Tensor) -> Tensor:
    """[N, 5]: the centre, width, height and angle of the smallest rectangle around each of [N, 4, 2].

    One of its sides lies along the line through two corners. Of equally small ones, the first is taken, so a rectangle
    gets its own numbers back.
    """
    step = corners[:, CORNER_PAIRS[1]] - corners[:, CORNER_PAIRS[0]]
    angle = torch.atan2(step[..., 1], step[..., 0])
    cos, sin = angle.cos()[..., None], angle.sin()[..., None]
    x, y = (corners - corners[:, :1])[:, None].unbind(-1)
    (left, right), (top, bottom) = (torch.aminmax(each, dim=2) for each in (x * cos + y * sin, y * cos - x * sin))
    area = (right - left) * (bottom - top)
    best = (area <= area.amin(1, keepdim=True) * (1 + 1e-9)).byte().argmax(1, keepdim=True)
    along, across, width, height, angle = (
        each.gather(1, best)[:, 0]
        for each in ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top, angle)
    )
    centre_x = corners[:, 0, 0] + along * angle.cos() - across * angle.sin()
    centre_y = corners[:, 0, 1] + along * angle.sin() + across * angle.cos()
    return torch.stack([centre_x, centre_y, width, height, angle], 1)


def as_gaussians(rectangles: Tensor) -> Tensor:
    """float32 [N, 5]: the mean, the variances in x and y, and the covariance of points spread evenly over each."""
    x, y, width, height, angle = rectangles.float().T.contiguous()
    along, across, cos, sin = width.square() / 12, height.square() / 12, angle.cos(), angle.sin()
    spreads = [along * first.square() + across * second.square() for first, second in ((cos, sin), (sin, cos))]
    return torch.stack([x, y, *spreads, (along - across) * cos * sin], 1)


def prob_iou(detections: Tensor, objects: Tensor, epsilon: float) -> Tensor:
    """One minus the Hellinger distance, for each row of two tensors from `as_gaussians`.

    Llerena et al., "Gaussian Bounding Boxes and Probabilistic Intersection-over-Union for Object Detection", 2021. The
    epsilons stand where Ultralytics has them, since in float32 they decide the last digits.
    """
    dx, dy = (objects[:, :2] - detections[:, :2]).T
    in_x, in_y, joint = (objects[:, 2:] + detections[:, 2:]).T
    determinant = in_x * in_y - joint.square()
    own, other = ((each[:, 2] * each[:, 3] - each[:, 4].square()).clamp_(min=0) for each in (objects, detections))
    apart = (in_x * dy.square() + in_y * dx.square()) / (determinant + epsilon) * 0.25
    apart += joint * -dx * dy / (determinant + epsilon) * 0.5
    unlike = (determinant / (4 * (own * other).sqrt() + epsilon) + epsilon).log() * 0.5
    bhattacharyya = (apart + unlike).clamp_(epsilon, FARTHEST)
    return (1 - (1 - (-bhattacharyya).exp() + epsilon).sqrt()).double()


def reach_at(threshold: float) -> float:
    """How far two centres can lie apart on an axis at this ProbIoU, as a share of both upright sizes together."""
    bhattacharyya = -math.log1p(-((1 - threshold) ** 2))
    return 1.01 * math.sqrt(bhattacharyya / 3)  # a variance is at most a twelfth of the squared size
