"""Gathering, counting and ragged ranges, on any device.

Ragged data is one flat tensor that is cut into consecutive segments, given by their lengths or by their offsets. Loops
over images or classes become a few whole-tensor operations on that.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

ACCELERATOR_BATCHES = 64


def on_host(tensor: Tensor) -> bool:
    """Whether it is on the CPU, where a few functions borrow NumPy's faster kernel for the tensor's own memory."""
    return tensor.device.type == "cpu"


def take(values: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    """`values[index]` along an axis, without advanced indexing's overhead."""
    if values.ndim > 1 and on_host(values):  # there NumPy is twice as fast, or more
        return torch.from_numpy(values.numpy().take(index.numpy(), axis))
    return values.index_select(axis, index)


def zeros(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """A large float64 tensor. On the host NumPy makes it, since it asks for huge pages, which fill far faster."""
    blank = torch.zeros(0, dtype=torch.float64, device=device)
    return torch.from_numpy(np.zeros(shape)) if on_host(blank) else blank.new_zeros(shape)


def quickest(tensor: Tensor) -> Any:
    """The same memory, for operators and indexing. NumPy compares faster, and has less overhead on few values."""
    return tensor.numpy() if on_host(tensor) else tensor


def as_tensor(values: Any) -> Tensor:
    """Back from `quickest`."""
    return values if isinstance(values, Tensor) else torch.from_numpy(values)


def positions(like: Tensor) -> Tensor:
    """0..len(like)-1 on the same device."""
    return torch.arange(len(like), device=like.device)


def where_true(mask: Tensor) -> Tensor:
    """The indices at which a 1-D bool tensor holds."""
    return torch.from_numpy(np.flatnonzero(mask.numpy())) if on_host(mask) else mask.nonzero().squeeze(1)


def inverse(order: Tensor) -> Tensor:
    """Where each row went in a permutation: [2, 0, 1] gives [1, 2, 0]."""
    return torch.empty_like(order).scatter_(0, order, positions(order))


def is_first(keys: Tensor) -> Tensor:
    """Which entries begin a stretch of equal keys: [5, 5, 8] gives [True, False, True]."""
    first = torch.ones_like(keys, dtype=torch.bool)
    values = quickest(keys)
    quickest(first)[1:] = values[1:] != values[:-1]
    return first


class Stretches(NamedTuple):
    number: Tensor
    place: Tensor


def stretches(keys: Tensor) -> Stretches:
    """Each entry's stretch of equal keys, and its place within that: [5, 5, 8] gives [0, 0, 1] and [0, 1, 0]."""
    first = is_first(keys)
    stretch = first.cumsum(0).sub_(1)
    return Stretches(stretch, positions(keys).sub_(take(where_true(first), stretch)))


def offsets_of(lengths: Tensor) -> Tensor:
    """Where each segment starts, followed by the total: [2, 0, 1] gives [0, 2, 2, 3]."""
    offsets = lengths.new_zeros(len(lengths) + 1)
    torch.cumsum(lengths, 0, dtype=offsets.dtype, out=offsets[1:])
    return offsets


def owners_at(offsets: Tensor) -> Tensor:
    """The segment that each item is in: offsets [0, 2, 2, 3] give [0, 0, 2].

    An item's segment is the number of segments that end at or before it. So the ends are marked and then summed, which
    is several times faster than `repeat_interleave`.
    """
    total = int(offsets[-1])
    return torch.bincount(offsets[1:], minlength=total + 1)[:total].cumsum_(0)


def expand(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Every index of the given ranges, as (the range that it belongs to, the index).

    Starts [10, 50] with lengths [2, 1] give [0, 0, 1] and [10, 11, 50].
    """
    offsets = offsets_of(lengths)
    owner = owners_at(offsets)
    return owner, take(starts - offsets[:-1], owner).add_(positions(owner))


def batches(lengths: Tensor, size: int) -> Iterator[slice]:
    """Consecutive whole segments of about `size` items at a time; at least one batch, perhaps empty.

    The size suits a CPU's cache. An accelerator takes many times as much, to keep its launches few.
    """
    ends = lengths.cumsum(0)
    total = int(ends[-1]) if len(ends) else 0
    size *= 1 if on_host(lengths) else ACCELERATOR_BATCHES
    marks = torch.arange(1, max(1, -(-total // size)), device=lengths.device) * size
    cuts = sorted({0, *torch.searchsorted(ends, marks, right=True).tolist()})
    return map(slice, cuts, [*cuts[1:], len(lengths)])


def covered_before(points: Tensor, spans: Tensor) -> Tensor:
    """How much of the `spans` lies before each point. All are whole numbers in float64.

    `spans` is [N, 2], starts and ends, rising and apart. With [2, 5] and [8, 9], points 1, 4, 7 and 20 give 0, 2, 3
    and 4. As a function of the point, that is flat between spans and rises with slope 1 inside them, so it is a linear
    interpolation between the spans' ends.
    """
    covered = offsets_of(spans[:, 1] - spans[:, 0])
    knots, heights = spans.view(-1), torch.stack([covered[:-1], covered[1:]], dim=1).view(-1)
    if on_host(points):
        return torch.from_numpy(np.interp(points.numpy(), knots.numpy(), heights.numpy()))
    knot = (torch.searchsorted(knots, points, right=True) - 1).clamp_(min=0)
    is_inside = 1 - (knot & 1)  # even knots are starts
    return take(heights, knot) + (points - take(knots, knot)).clamp_(min=0) * is_inside
