"""Sharing jobs among pycocotools' worker processes, and keeping one for the next small run."""

import atexit
import os
import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from cocoeval_bridge.reference.process import Installation, Message, Worker

Errand = Callable[[Worker], Message]  # gives a worker its jobs, and returns the answer that counts

# Starting a worker takes as long as fifty of the audit's runs, so one waits here. It ends with this process.
_spare: list[Worker] = []
_inherited: list[Worker] = []


def start_early() -> None:
    """Let a worker start up while the caller does something else, such as reading the run."""
    if not _spare:
        _spare.append(Worker())


class Pool:
    """Up to `size` workers, for the length of a `with` block. With `keep_one`, one of them outlives it."""

    def __init__(self, size: int, keep_one: bool) -> None:
        self.size, self._keep_one = size, keep_one
        self._workers = [_spare_or_new()]
        self._free: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        self._free.put(self._workers[0])
        self._threads = ThreadPoolExecutor(size)
        self._pending: dict[Future[Message], int] = {}

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        is_reusable = self._keep_one and kind is None and not self._pending and not _spare
        if is_reusable:
            _spare.append(self._workers.pop())
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.kill()
        self._threads.shutdown()
        for worker in self._workers:
            worker.close()

    def installation(self) -> Installation:
        return self._workers[0].installation()

    def start(self, errands: Sequence[Errand]) -> None:
        """Begin them in their order. Each makes its jobs only when a worker is free, which bounds memory."""
        while len(self._workers) < min(self.size, len(errands)):
            self._workers.append(Worker())
            self._free.put(self._workers[-1])
        self._pending = {self._threads.submit(self._answer, each): number for number, each in enumerate(errands)}

    def answers(self) -> Iterator[tuple[int, Message]]:
        """(an errand's number, its answer) as they come. Raises if a worker dies."""
        while self._pending:
            # Without a timeout, Windows would not deliver Ctrl-C.
            for done in wait(list(self._pending)[: 2 * self.size], 0.5, FIRST_COMPLETED).done:
                yield self._pending.pop(done), done.result()

    def _answer(self, errand: Errand) -> Message:
        worker = self._free.get()
        try:
            return errand(worker)
        finally:
            self._free.put(worker)


def _spare_or_new() -> Worker:
    while True:
        try:
            worker = _spare.pop()
        except IndexError:
            return Worker()
        if worker.is_alive:
            return worker
        worker.close()


@atexit.register
def close_spare() -> None:
    while _spare:
        _spare.pop().close()


def _leave_spare_to_parent() -> None:
    """A forked child must neither talk to its parent's worker nor end it."""
    _inherited.extend(_spare)
    _spare.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_spare_to_parent)
