"""Using more than one core for NumPy's work, which goes on outside the interpreter's lock."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

MOST_THREADS = 4  # beyond this they wait for the interpreter
_Item = TypeVar("_Item")
_Outcome = TypeVar("_Outcome")


def usable_cores() -> int:
    """Those that this process may run on, which under a job scheduler are fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(
    work: Callable[[_Item], _Outcome], items: Sequence[_Item], most: int = MOST_THREADS
) -> Iterator[_Outcome]:
    """`work` on each item, with the outcomes in order."""
    threads = min(most, usable_cores(), len(items))
    if threads < 2:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(work, items)
