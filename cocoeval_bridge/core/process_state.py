"""Changes to settings of the whole process that last for a block, and are undone whichever threads overlap in it."""

import gc
import io
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stdout


def among_threads(change: Callable[[], Iterator[None]]) -> Callable[[], AbstractContextManager[None]]:
    """Like `contextmanager`, but the first thread to enter makes the change and the last to leave undoes it.

    If each thread saved and restored the setting itself, the second would save the first one's change, and restore it
    for good.
    """
    lock, undo, inside = threading.Lock(), ExitStack(), 0

    @contextmanager
    def block() -> Iterator[None]:
        nonlocal inside
        with lock:
            if not inside:
                undo.enter_context(contextmanager(change)())
            inside += 1
        try:
            yield
        finally:
            with lock:
                inside -= 1
                if not inside:
                    undo.close()

    return block


@among_threads
def collector_paused() -> Iterator[None]:
    """Millions of new containers would set off full garbage collections that find nothing."""
    was_on = gc.isenabled()
    gc.disable()
    yield
    if was_on:
        gc.enable()


@among_threads
def warnings_ignored() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@among_threads
def prints_to_stderr() -> Iterator[None]:
    """For other people's code: standard output is for results."""
    with redirect_stdout(sys.stderr):
        yield


@among_threads
def prints_dropped() -> Iterator[None]:
    with redirect_stdout(io.StringIO()):
        yield


@contextmanager
def importable(folder: str) -> Iterator[None]:
    """Put `folder` last on `sys.path`, so that a user's file never stands in for a library."""
    sys.path.append(folder)
    try:
        yield
    finally:
        places = [place for place, each in enumerate(sys.path) if each is folder]
        if places:
            del sys.path[places[-1]]
