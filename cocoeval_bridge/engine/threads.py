"""Working on several parts at once, since sorts, gathers and running sums use one core each.

Torch's own threads spin between operations, which takes the cores from ours, and on a busy machine slows everything
twentyfold. So each of our threads keeps torch to itself, through OpenMP's limit for that one thread.
`torch.set_num_threads` would also change the default of the whole process.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch
from threadpoolctl import ThreadpoolController

from cocoeval_bridge.core.cores import MOST_THREADS, in_threads
from cocoeval_bridge.core.findings import refusing_what_does_not_fit

_Item = TypeVar("_Item")
_Outcome = TypeVar("_Outcome")
_OPENMP = ThreadpoolController().select(user_api="openmp")
_this_thread = threading.local()


@contextmanager
def engine_work(cores: int | None = None) -> Iterator[None]:
    """Surrounds every call into the engine. Inside, torch uses one core, and `side_by_side` up to `cores` threads.

    By default that is as many as torch was allowed.
    """
    before = getattr(_this_thread, "cores", None)
    allowed = torch.get_num_threads()  # a thread's first call also sets its limit, so it must come before ours
    _this_thread.cores = cores or before or allowed
    try:
        with _OPENMP.limit(limits=1), torch.inference_mode(), refusing_what_does_not_fit():
            yield
    finally:
        _this_thread.cores = before


def thread_count(device: torch.device) -> int:
    """How many parts to work on at once; an accelerator is parallel by itself."""
    return min(getattr(_this_thread, "cores", None) or 1, MOST_THREADS) if device.type == "cpu" else 1


def side_by_side(
    work: Callable[[_Item], _Outcome], items: Sequence[_Item], device: torch.device, worthwhile: bool = True
) -> list[_Outcome]:
    """`work` on each item, with the outcomes in order. Within such work, each thread keeps to itself."""
    threads = min(thread_count(device), len(items))
    if threads < 2 or not worthwhile:
        return list(map(work, items))
    return list(in_threads(engine_work(cores=1)(work), items, threads))
