"""Working on several parts at once, since sorts, gathers and running sums use one core each.

Torch's own threads spin between operations, which takes the cores from ours or from other processes.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

MOST_THREADS = 4  # beyond this they wait for the interpreter
_Item = TypeVar("_Item")
_Outcome = TypeVar("_Outcome")
_held = threading.local()


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep torch to the calling thread."""
    allowed = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(allowed)  # a thread's own setting, and also the default for new threads


@contextmanager
def cores_for_parts() -> Iterator[None]:
    """Give the cores that torch may use to `side_by_side` alone."""
    _held.cores = torch.get_num_threads()
    try:
        with one_thread():
            yield
    finally:
        _held.cores = None


def thread_count(device: torch.device) -> int:
    """How many parts to work on at once; an accelerator is parallel by itself."""
    return min(getattr(_held, "cores", None) or torch.get_num_threads(), MOST_THREADS) if device.type == "cpu" else 1


def side_by_side(
    work: Callable[[_Item], _Outcome], items: Sequence[_Item], device: torch.device, worthwhile: bool = True
) -> list[_Outcome]:
    """`work` on each item, with the outcomes in order. Within such work, each thread keeps to itself."""
    threads = min(thread_count(device), len(items))
    if threads < 2 or not worthwhile:
        return list(map(work, items))
    with one_thread(), ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        return list(pool.map(torch.inference_mode()(work), items))
