"""Box arithmetic, for NumPy arrays and torch tensors alike. `xp` is the module, `numpy` or `torch`, that they are from.

The order of operations is that of pycocotools, since the last bit of an IoU can decide a match.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, Literal, TypeVar

Array = TypeVar("Array", bound=Any)
BoxFormat = Literal["xyxy", "xywh", "cxcywh"]  # corners; the top left corner and the size; the centre and the size
Edges = Sequence[Array]  # left, top, right and bottom, an array each


def as_xywh(boxes: Array, box_format: BoxFormat) -> Array:
    """[N, 4] boxes as left, top, width and height. They are copied unless that is their format already."""
    if box_format == "xywh":
        return boxes
    boxes = boxes * 1
    for axis in (0, 1):
        if box_format == "xyxy":
            boxes[:, axis + 2] -= boxes[:, axis]
        else:
            boxes[:, axis] -= boxes[:, axis + 2] / 2
    return boxes


def from_corners(corners: Array) -> Array:
    """[N, 4] xyxy as xywh."""
    return as_xywh(corners, "xyxy")


def to_corners(boxes: Array) -> Array:
    """[N, 4] xywh as xyxy."""
    corners = boxes * 1
    corners[:, 2:] += boxes[:, :2]
    return corners


def box_area(boxes: Array) -> Array:
    """Width times height of [N, 4] xywh boxes."""
    return boxes[:, 2] * boxes[:, 3]


def edges_of(boxes: Array) -> Edges[Array]:
    """Of [N, 4] xywh boxes."""
    left, top = boxes[:, 0], boxes[:, 1]
    return left, top, left + boxes[:, 2], top + boxes[:, 3]


def shared_length(first: Sequence[Array], second: Sequence[Array], xp: ModuleType) -> Array:
    """How far each pair of (start, end) intervals overlaps; negative where they lie apart."""
    length = xp.minimum(first[1], second[1])
    length -= xp.maximum(first[0], second[0])
    return length


def shared_area(first: Edges[Array], second: Edges[Array], xp: ModuleType) -> Array:
    """The area common to each pair of boxes."""
    across, down = (shared_length(first[axis::2], second[axis::2], xp).clip(min=0) for axis in (0, 1))
    return across * down


def overlap_ratio(
    shared: Array,
    first_area: Array,
    second_area: Array,
    xp: ModuleType,
    region: Array | None = None,
    epsilon: float = 0,
) -> Array:
    """Intersection over union, from the areas of any two shapes; 0 where both are empty.

    Args:
        region: where set, the second shape is a crowd region, and the ratio is the share of the first that lies in it.
        epsilon: added to the union, as the YOLO trainers do.
    """
    union = first_area + second_area
    union -= shared
    if region is not None:
        union = xp.where(region, first_area, union)
    if epsilon:
        union += epsilon
    if not union.all():  # rare, and the test is quicker than the remedy
        union = xp.where((union == 0) & (shared == 0), 1, union)
    return shared / union
