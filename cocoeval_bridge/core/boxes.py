"""Box arithmetic, for NumPy arrays and torch tensors alike. `xp` is the module, `numpy` or `torch`, that they are from.

The order of operations is that of pycocotools, since the last bit of an IoU can decide a match.
"""

from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any, Literal, TypeVar

Array = TypeVar("Array", bound=Any)
BoxFormat = Literal["xywh", "xyxy", "cxcywh", "yxyx"]
BOX_FORMATS: dict[BoxFormat, str] = {
    "xywh": "the top left corner and the size",
    "xyxy": "corners",
    "cxcywh": "the centre and the size",
    "yxyx": "corners with y first",
}
Extent = tuple[Array, Array]  # where each box starts and ends, on one axis


def as_xywh(boxes: Array, box_format: BoxFormat) -> Array:
    """[N, 4] boxes as left, top, width and height. They are copied unless that is their format already."""
    if box_format == "xywh":
        return boxes
    boxes = boxes[:, [1, 0, 3, 2]] if box_format == "yxyx" else boxes * 1
    for axis in (0, 1):
        if box_format != "cxcywh":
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


def extents_of(boxes: Array) -> Iterator[Extent[Array]]:
    """What [N, 4] xywh boxes cover across, and then down. Made one at a time, which spares large temporaries."""
    return ((boxes[:, axis], boxes[:, axis] + boxes[:, axis + 2]) for axis in (0, 1))


def shared_length(first: Extent[Array], second: Extent[Array], xp: ModuleType) -> Array:
    """How far each pair of extents overlaps; 0 where they lie apart."""
    length = xp.minimum(first[1], second[1])
    length -= xp.maximum(first[0], second[0])
    return getattr(length, "clamp_", length.clip)(min=0)  # in place for a tensor, which spares the engine a copy


def shared_area(first: Iterable[Extent[Array]], second: Iterable[Extent[Array]], xp: ModuleType) -> Array:
    """The area common to each pair of boxes, given by their two extents."""
    across, down = map(shared_length, first, second, (xp, xp))
    across *= down
    return across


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
    return share_of(shared, union, xp, epsilon)


def share_of(shared: Array, whole: Array, xp: ModuleType, epsilon: float = 0) -> Array:
    """`shared / (whole + epsilon)`, and 0 for 0 / 0. It may change `whole`."""
    if epsilon:
        whole += epsilon
    if not whole.all():  # rare, and the test is quicker than the remedy
        whole = xp.where((whole == 0) & (shared == 0), 1, whole)
    return shared / whole
