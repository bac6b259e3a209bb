"""pycocotools' results, kept in the user's cache folder.

An entry is written whole and then renamed, and carries a checksum, so concurrent runs need no lock. A cache that
cannot be read or written costs time and nothing else.
"""

import io
import os
import re
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from cocoeval_bridge.core.digests import digest
from cocoeval_bridge.core.files import write_atomically
from cocoeval_bridge.core.findings import InputError
from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.core.result import Curves
from cocoeval_bridge.formats.syntax.text import read_bytes
from cocoeval_bridge.reference.process import Installation
from cocoeval_bridge.version import VERSION

MAX_BYTES = 1024 * 2**20
FOLDER_VARIABLE = "COCOEVAL_BRIDGE_CACHE"
SUFFIX = ".cocoeval"
CHECKSUM_LENGTH = 64
OUR_FILES = re.compile(r"\.?[0-9a-f]{64}\.cocoeval(\.\w+\.tmp)?")  # entries, and what a killed run left half written


def cache_folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or user_cache_path("cocoeval-bridge", False))


class Entry:
    def __init__(self, pycocotools: Installation, grid: Grid, *content: object) -> None:
        """The place for the result of this very pycocotools on `content` and `grid`."""
        self.key = digest(VERSION, pycocotools, astuple(grid), *content)
        self.path = cache_folder() / f"{self.key}{SUFFIX}"

    def read(self) -> Curves | None:
        try:
            data = read_bytes(self.path, MAX_BYTES)
        except InputError:
            return None
        if data[:CHECKSUM_LENGTH] != digest(self.key, memoryview(data)[CHECKSUM_LENGTH:]).encode():
            return None
        with suppress(OSError):
            os.utime(self.path)  # the least recently used go first
        return Curves(**np.load(io.BytesIO(data[CHECKSUM_LENGTH:])))

    def write(self, curves: Curves) -> None:
        stream = io.BytesIO()
        np.savez(stream, **{name: array for name, array in curves._asdict().items() if array is not None})
        if stream.tell() <= MAX_BYTES / 2:
            with suppress(OSError):
                write_atomically(self.path, digest(self.key, stream.getbuffer()).encode() + stream.getbuffer())
                _trim(self.path.parent)


def _trim(folder: Path) -> None:
    entries = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            entries += [(path.stat(), path)] if OUR_FILES.fullmatch(path.name) else []
    room = MAX_BYTES
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)
