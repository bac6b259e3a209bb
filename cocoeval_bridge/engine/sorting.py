"""Stable sorts, made quick by packing all that decides the order into one int64 for each row."""

import math

import torch
from torch import Tensor

from cocoeval_bridge.engine import primitives
from cocoeval_bridge.engine.primitives import is_first, positions, take, where_true

MOST_VALUE_BITS = 50  # float64 has 53, and the scaling below must stay exact enough to keep the order


def stable_sort(keys: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """Sorted keys and their order, for int64 keys in 0..bound-1.

    With the row number in the bits below the key, no two values are equal, so NumPy's unstable vectorised sort is
    stable, and the order can be read back from those bits.
    """
    bits = len(keys).bit_length()
    if not primitives.on_host(keys) or (bound - 1).bit_length() + bits > 63:
        return torch.sort(keys, stable=True)
    packed = positions(keys).add_(keys, alpha=1 << bits)
    packed.numpy().sort()
    return packed >> bits, packed.bitwise_and_((1 << bits) - 1)


def falling_order(segments: Tensor, bound: int, values: Tensor) -> tuple[Tensor, Tensor]:
    """Values and their order when sorted stably, largest first, within each segment.

    `segments` holds each value's segment, rising, in 0..bound-1. So [0, 0, 1, 1] with values
    [.2, .9, .5, .5] give the order [1, 0, 2, 3].

    A float does not fit into a key beside its segment and its row, so a whole number has to stand for it. A quick
    stand-in comes first. Any segment that it leaves out of order is then sorted by an exact one.
    """
    same_segment = segments[1:] == segments[:-1]

    def rises_after(ordered: Tensor) -> Tensor:
        return where_true((ordered[1:] > ordered[:-1]).logical_and_(same_segment))

    def order_by(own_segments: Tensor, levels: Tensor, count: int) -> Tensor:
        return stable_sort(levels.add_(own_segments, alpha=count), bound * count)[1]

    if not len(rises_after(values)):  # as detectors write them
        return values, positions(values)
    # Of an int64's 63 bits, the row and the segment take theirs, and one is kept in hand.
    spare_bits = min(MOST_VALUE_BITS, 62 - len(values).bit_length() - bound.bit_length())
    rounded = _rounded(values, spare_bits)
    order = order_by(segments, *rounded) if rounded else positions(values)
    ordered = take(values, order)
    if len(faults := rises_after(ordered)):
        is_faulty = torch.zeros(bound, dtype=torch.bool, device=values.device).index_fill_(
            0, take(segments, faults), True
        )
        rows = where_true(take(is_faulty, segments))
        mended = take(rows, order_by(take(segments, rows), *_counted_larger(take(ordered, rows))))
        for column in (order, ordered):
            column.scatter_(0, rows, take(column, mended))
    return ordered, order


def _rounded(values: Tensor, bits: int) -> tuple[Tensor, int] | None:
    """Each value's distance below the largest, in 2**bits levels. Values that differ by less may come out as equal."""
    low, high = map(float, torch.aminmax(values))
    scale = (2.0**bits - 1) / (high - low)
    return ((high - values).mul_(scale).long(), 1 << bits) if bits > 0 and 0 < scale < math.inf else None


def _counted_larger(values: Tensor) -> tuple[Tensor, int]:
    """How many distinct values are larger than each, and how many there are. Exact, at the price of another sort."""
    order = torch.from_numpy(values.numpy().argsort()) if primitives.on_host(values) else values.argsort()
    rising = is_first(take(values, order)).cumsum(0)
    count = int(rising[-1])
    return torch.empty_like(order).scatter_(0, order, count - rising), count
