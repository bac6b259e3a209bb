"""Oriented boxes as [N, 4, 2] corners, for NumPy arrays and torch tensors alike. `xp` is the module that they are from.

The corners go round in either direction, and need not form a rectangle.
"""

from types import ModuleType
from typing import Any

from cocoeval_bridge.core.boxes import Array

CORNER_VALUES, RECTANGLE_VALUES = 8, 5
AROUND = ((-1, -1), (1, -1), (1, 1), (-1, 1))  # a rectangle's corners, in halves of its width and height


def corners_of_rectangles(rectangles: Array, xp: ModuleType) -> Array:
    """From [N, 5]: centre, width, height, and the angle in radians by which the width is turned from x towards y."""
    x, y, width, height, angle = rectangles.T
    cos, sin = xp.cos(angle), xp.sin(angle)
    steps = [(width * (along / 2), height * (across / 2)) for along, across in AROUND]
    return xp.stack([xp.stack([x + u * cos - v * sin, y + u * sin + v * cos], -1) for u, v in steps], 1)


def corners_of_boxes(boxes: Array, xp: ModuleType) -> Array:
    """From upright [N, 4] xywh."""
    left, top, right, bottom = boxes[:, 0], boxes[:, 1], boxes[:, 0] + boxes[:, 2], boxes[:, 1] + boxes[:, 3]
    return xp.stack([left, top, right, top, right, bottom, left, bottom], 1).reshape(-1, 4, 2)


def boxes_around(corners: Array, xp: ModuleType) -> Array:
    """Upright [N, 4] xywh."""
    a, b, c, d = (corners[:, each] for each in range(4))
    low, high = (pick(pick(a, b), pick(c, d)) for pick in (xp.minimum, xp.maximum))
    return xp.hstack([low, high - low])


def enclosed_area(corners: Array) -> Array:
    """Half the cross product of the diagonals."""
    return abs(_cross(corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1])) / 2


def are_crossed(corners: Any) -> Any:
    """Whether two opposite sides cross, like a bow tie. Then two corners turn left and two right."""
    sides = [corners[:, (each + 1) % 4] - corners[:, each] for each in range(4)]
    turns = [_cross(sides[each - 1], sides[each]) for each in range(4)]
    left, right = sum((turn > 0) * 1 for turn in turns), sum((turn < 0) * 1 for turn in turns)
    return (left == 2) & (right == 2)


def _cross(first: Array, second: Array) -> Array:
    return first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]
