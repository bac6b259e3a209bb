"""Working on several parts at once, since sorts, gathers and running sums use one core each."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

MOST_THREADS = 4  # beyond this they wait for the interpreter
_Item = TypeVar("_Item")
_Outcome = TypeVar("_Outcome")


def thread_count(device: torch.device) -> int:
    """As many as torch itself may use; an accelerator is parallel by itself."""
    return min(torch.get_num_threads(), MOST_THREADS) if device.type == "cpu" else 1


@contextmanager
def one_thread() -> Iterator[None]:
    """For when other processes fill the cores: torch's threads would spin while they wait for each other."""
    allowed = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(allowed)


def side_by_side(
    work: Callable[[_Item], _Outcome], items: Sequence[_Item], device: torch.device, worthwhile: bool = True
) -> list[_Outcome]:
    """`work` on each item, with the outcomes in order. Within such work, the threads are already shared out."""
    threads, allowed = min(thread_count(device), len(items)), torch.get_num_threads()
    if threads < 2 or not worthwhile:
        return list(map(work, items))
    try:
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(allowed // threads,)) as pool:
            return list(pool.map(torch.inference_mode()(work), items))
    finally:
        torch.set_num_threads(
            allowed
        )  # the setting is a thread's own, but the last one is also the default for new ones
