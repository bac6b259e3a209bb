"""Reading users' files, within stated limits."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from cocoeval_bridge.core.findings import InputError, refusal
from cocoeval_bridge.core.limits import MAX_TEXT_BYTES, MEGABYTE


@contextmanager
def opened(path: str | Path, limit: int, name: str | None = None) -> Iterator[FileIO]:
    """The file, if it is within the limit. `name` is how messages call it."""
    name = name or str(path)
    try:
        with FileIO(path, opener=_without_waiting) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise refusal("unreadable-file", f"{name} is not an ordinary file. Save its content to one.")
            if status.st_size > limit:
                size = f"{status.st_size / MEGABYTE:,.0f} MB"
                raise refusal("over-limit", f"{name} has {size}; the limit for it is {limit // MEGABYTE:,} MB.")
            yield file
    except FileNotFoundError:
        raise refusal("missing-file", f"{name} does not exist. Check the path.") from None
    except OSError as error:
        raise refusal("unreadable-file", f"{name} cannot be read: {error.strerror}.") from None


def _without_waiting(path: str | Path, flags: int) -> int:
    """Opening a named pipe would otherwise wait until something writes to it."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def read_bytes(path: str | Path, limit: int, name: str | None = None) -> bytes:
    with opened(path, limit, name) as file:
        return file.readall()


def read_text(path: str | Path, limit: int = MAX_TEXT_BYTES, name: str | None = None) -> str:
    data = read_bytes(path, limit, name)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise refusal("unreadable-file", f"{name or path}:{line} is not UTF-8 text. Save the file as UTF-8.") from None


def read_lines(path: str | Path) -> list[str]:
    """The lines that hold something, without the space around them."""
    return [line for line in map(str.strip, read_text(path).splitlines()) if line]


def first_lines(paths: Iterable[str], skipping: Callable[[str], bool] = lambda line: False) -> list[str]:
    """Some lines of the first file that has any, to tell a format by. A file that cannot be read is passed over."""
    for path in paths:
        with suppress(InputError):
            if lines := [line for line in read_lines(path)[:100] if not skipping(line)]:
                return lines
    return []
