"""Ragged data kept as one flat array, in NumPy. Loading must work without torch; the engine has its own for tensors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]


def offsets_of(lengths: NDArray[Any] | list[int]) -> Ints:
    """Where each segment starts, followed by the total."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def owners(lengths: NDArray[Any] | list[int]) -> Ints:
    """For each item, the segment that it is in. As int64, which before NumPy 2 is not the default on Windows."""
    return np.repeat(np.arange(len(lengths), dtype=np.int64), lengths)


def expand(starts: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """Every index of the given ranges, as (the range it belongs to, the index)."""
    owner = owners(lengths)
    return owner, np.arange(len(owner), dtype=np.int64) + (starts - offsets_of(lengths)[:-1])[owner]


def group_starts(keys: NDArray[Any]) -> Ints:
    """Where each stretch of equal keys begins."""
    is_start = np.ones(len(keys), bool)
    is_start[1:] = keys[1:] != keys[:-1]
    return np.flatnonzero(is_start)


def rows_by_key(keys: Ints, count: int) -> list[Ints]:
    """For each key in 0..count-1, the rows that hold it, in their order."""
    order = np.argsort(keys.astype(np.min_scalar_type(count)), kind="stable")  # 16-bit keys get a radix sort
    return np.split(order, offsets_of(np.bincount(keys, minlength=count))[1:-1]) if count else []


def batches_at(offsets: Ints, size: int) -> Iterator[slice]:
    """Consecutive whole segments of about `size` items at a time, which bounds memory and stays in cache."""
    start = 0
    while start < len(offsets) - 1:
        stop = max(start + 1, int(np.searchsorted(offsets, offsets[start] + size, "right")) - 1)
        yield slice(start, stop)
        start = stop
