"""How many of pycocotools' workers a run should get."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from cocoeval_bridge.core.cores import usable_cores
from cocoeval_bridge.core.run import Run

WORTH_WORKERS = 4_000  # objects and detections; a smaller run is done before a second worker has started
ROWS_A_WORKER = 25_000  # about a second's work; with less, they would only wait for the caller to write their jobs
# A worker holds NumPy, and one class's rows as Python objects.
WORKER_BYTES, ROW_BYTES = 60_000_000, 4_000
MEMORY_SHARE = 0.5  # of what is free, for the workers beyond the first
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")  # cgroup 2, and 1


def is_small(run: Run) -> bool:
    return len(run.objects) + len(run.detections) < WORTH_WORKERS


def free_memory() -> int:
    """In bytes. In a container psutil sees the host's, which may be a hundred times the container's limit."""
    free = [psutil.virtual_memory().available]
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            free.append(int(Path(path).read_text()) - psutil.Process().memory_info().rss)
    return min(free)


def worker_count(run: Run) -> int:
    """One for each core, as far as the run has work for them and the memory has room."""
    if is_small(run):
        return 1
    rows = np.bincount(np.concatenate([run.objects.label, run.detections.label]))
    wanted = min(usable_cores(), 2 + int(rows.sum()) // ROWS_A_WORKER)
    # At worst the largest classes are scored at the same time. The parts of one class take no more than the whole.
    largest_first = np.pad(np.sort(rows)[::-1], (0, wanted))
    needed = np.cumsum(WORKER_BYTES + ROW_BYTES * largest_first[1:wanted])
    return 1 + int(np.count_nonzero(needed <= MEMORY_SHARE * free_memory()))
