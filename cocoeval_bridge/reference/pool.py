"""Worker processes for pycocotools.

They are plain subprocesses, not multiprocessing's, so a caller's script needs no `__main__` guard on any system.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cocoeval_bridge.findings import refusal

Message = dict[str, Any]
MAX_WORKERS = 8  # each holds a class's detections as Python objects, so more would cost memory for little time
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def worker_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MAX_WORKERS)


class Pool:
    """Starts on its jobs at once, in their order. Each job is made only when a worker is free for it."""

    def __init__(self, jobs: Sequence[Callable[[], Message]], workers: int) -> None:
        self._count = len(jobs)
        self._waiting = list(enumerate(jobs))[::-1]
        self._done: queue.SimpleQueue[tuple[int, Message | BaseException]] = queue.SimpleQueue()
        self._processes = [_start_worker() for _ in range(min(workers, len(jobs)))]
        self._threads = [threading.Thread(target=self._feed, args=(each,), daemon=True) for each in self._processes]
        for thread in self._threads:
            thread.start()

    def answers(self) -> Iterator[tuple[int, Message]]:
        """(job number, answer) as they come. Raises if a worker dies."""
        for _ in range(self._count):
            number, answer = self._next()
            if isinstance(answer, BaseException):
                raise answer
            yield number, answer

    def close(self) -> None:
        self._waiting.clear()
        for process in self._processes:
            process.kill()
        for thread in self._threads:
            thread.join()

    def _next(self) -> tuple[int, Message | BaseException]:
        while True:
            with suppress(queue.Empty):
                return self._done.get(timeout=0.5)  # without a timeout, Windows would not deliver Ctrl-C

    def _feed(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        with suppress(IndexError, OSError), process:  # ends when no job is waiting
            while True:
                number, make_job = self._waiting.pop()
                try:
                    pickle.dump(make_job(), process.stdin, pickle.HIGHEST_PROTOCOL)
                    process.stdin.flush()
                    self._done.put((number, pickle.load(process.stdout)))
                except (OSError, EOFError, pickle.UnpicklingError):
                    process.kill()
                    message = f"A pycocotools worker ended with status {process.wait()}, perhaps out of memory."
                    return self._done.put((number, refusal("reference-failed", f"{message} There is no verdict.")))
                except BaseException as error:
                    return self._done.put((number, error))


def _start_worker() -> "subprocess.Popen[bytes]":
    # Run by path, so that nothing in the working folder can be imported. In its own session, Ctrl-C passes it by.
    return subprocess.Popen(
        [sys.executable, str(Path(__file__).with_name("worker.py"))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | ONE_THREAD,
        start_new_session=True,
    )
