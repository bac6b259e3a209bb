"""Sorting, searching and ragged ranges on any device.

On a CPU, four of these borrow NumPy's kernel for the tensor's own memory, which is several times faster than torch's.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor


def on_host(tensor: Tensor) -> bool:
    return tensor.device.type == "cpu"


def take(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]` along the first axis, without advanced indexing's overhead."""
    return values.index_select(0, index)


def positions(like: Tensor) -> Tensor:
    """0..len(like)-1 on the same device."""
    return torch.arange(len(like), device=like.device)


def where_true(mask: Tensor) -> Tensor:
    """The indices at which a 1-D bool tensor holds."""
    return torch.from_numpy(np.flatnonzero(mask.numpy())) if on_host(mask) else mask.nonzero().squeeze(1)


def stable_sort(keys: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """Sorted keys and their order, for int64 keys in 0..bound-1."""
    bits = len(keys).bit_length()
    if not on_host(keys) or (bound - 1).bit_length() + bits > 63:
        return torch.sort(keys, stable=True)
    packed = positions(keys).add_(keys, alpha=1 << bits)
    packed.numpy().sort()
    return packed >> bits, packed.bitwise_and_((1 << bits) - 1)


def distinct_places(values: Tensor) -> tuple[int, Tensor]:
    """How many distinct values there are, and each value's place among them in rising order."""
    order = torch.from_numpy(values.numpy().argsort()) if on_host(values) else values.argsort()
    places = is_first(take(values, order)).cumsum(0).sub_(1)
    return int(places[-1]) + 1, torch.empty_like(order).scatter_(0, order, places)


def ramp_at(points: Tensor, knots: Tensor, heights: Tensor) -> Tensor:
    """A function that rises with slope 1 from each even knot and is flat from each odd one, in whole float64s."""
    if on_host(points):
        return torch.from_numpy(np.interp(points.numpy(), knots.numpy(), heights.numpy()))
    knot = (torch.searchsorted(knots, points, right=True) - 1).clamp_(min=0)
    return take(heights, knot) + (points - take(knots, knot)).clamp_(min=0) * (1 - (knot & 1))


def falling_order(segments: Tensor, bound: int, values: Tensor) -> tuple[Tensor, Tensor]:
    """Values and their order when sorted stably, largest first, within rising `segments` in 0..bound-1."""
    same_segment = segments[1:] == segments[:-1]

    def falls(ordered: Tensor) -> bool:
        return not len(where_true((ordered[1:] > ordered[:-1]).logical_and_(same_segment)))

    if falls(values):
        return values, positions(values)
    # Values rounded to the bits that a key has to spare nearly always sort right, in one pass.
    spare = min(50, 62 - len(values).bit_length() - bound.bit_length())
    low, high = map(float, torch.aminmax(values))
    scale = (2.0**spare - 1) / (high - low)
    if spare > 0 and 0 < scale < math.inf:
        rounded = (high - values).mul_(scale).long()
        order = stable_sort(rounded.add_(segments, alpha=1 << spare), bound << spare)[1]
        if falls(ordered := take(values, order)):
            return ordered, order
    # Otherwise each value's place among the distinct values stands for it exactly.
    distinct, place = distinct_places(values)
    order = stable_sort((distinct - 1 - place).add_(segments, alpha=distinct), bound * distinct)[1]
    return take(values, order), order


def is_first(keys: Tensor) -> Tensor:
    """Which entries begin a stretch of equal keys."""
    first = torch.ones_like(keys, dtype=torch.bool)
    torch.ne(keys[1:], keys[:-1], out=first[1:])
    return first


def place_in_stretch(keys: Tensor) -> Tensor:
    """How many equal keys come directly before each entry."""
    first = is_first(keys)
    return positions(keys).sub_(take(where_true(first), first.cumsum(0).sub_(1)))


def offsets_of(lengths: Tensor) -> Tensor:
    """Where each segment starts, followed by the total."""
    offsets = lengths.new_zeros(len(lengths) + 1)
    torch.cumsum(lengths, 0, out=offsets[1:])
    return offsets


def expand(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Every index of the given ranges, as (the range it belongs to, the index)."""
    offsets = offsets_of(lengths)
    total = int(offsets[-1])
    owner = torch.bincount(offsets[1:], minlength=total + 1)[:total].cumsum_(0)
    return owner, take(starts - offsets[:-1], owner).add_(positions(owner))


def batches(lengths: Tensor, size: int) -> Iterator[slice]:
    """Consecutive whole segments of about `size` items at a time; at least one batch, perhaps empty.

    The size suits a CPU's cache. An accelerator takes many times as much, to keep its launches few.
    """
    ends = lengths.cumsum(0)
    total = int(ends[-1]) if len(ends) else 0
    size *= 1 if on_host(lengths) else 64
    marks = torch.arange(1, max(1, -(-total // size)), device=lengths.device) * size
    cuts = sorted({0, *torch.searchsorted(ends, marks, right=True).tolist()})
    return map(slice, cuts, [*cuts[1:], len(lengths)])
