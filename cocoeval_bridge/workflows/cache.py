"""pycocotools' results, kept in the user's cache folder.

An entry is written whole and then renamed, and carries a checksum, so concurrent runs need no lock. A cache that
cannot be read or written costs time and nothing else.
"""

import io
import os
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from cocoeval_bridge.files import write_atomically
from cocoeval_bridge.reference.official import pycocotools_version
from cocoeval_bridge.result import Grid, Result
from cocoeval_bridge.run import Run
from cocoeval_bridge.version import VERSION
from cocoeval_bridge.workflows.content import digest

MAX_BYTES = 1024 * 2**20
FOLDER_VARIABLE = "COCOEVAL_BRIDGE_CACHE"
SUFFIX = ".cocoeval"
CHECKSUM_LENGTH = 64


def cache_folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or user_cache_path("cocoeval-bridge", False))


class Entry:
    def __init__(self, run: Run, grid: Grid, *content: object) -> None:
        """The place for pycocotools' result on `content` and `grid`."""
        self.run, self.grid = run, grid
        self.key = digest(VERSION, pycocotools_version(), np.__version__, astuple(grid), *content)
        self.path = cache_folder() / f"{self.key}{SUFFIX}"

    def read(self) -> Result | None:
        try:
            data = self.path.read_bytes()
        except OSError:
            return None
        if data[:CHECKSUM_LENGTH] != digest(self.key, memoryview(data)[CHECKSUM_LENGTH:]).encode():
            return None
        with suppress(OSError):
            os.utime(self.path)  # the least recently used go first
        stream = io.BytesIO(data)
        stream.seek(CHECKSUM_LENGTH)
        precision, recall, scores = (np.load(stream) for _ in range(3))
        return Result(
            self.run.task, self.grid.class_names(self.run.classes.names), self.grid, precision, recall, scores
        )

    def write(self, result: Result) -> None:
        stream = io.BytesIO()
        for array in (result.precision, result.recall, result.scores):
            np.save(stream, array)
        if stream.tell() <= MAX_BYTES / 2:
            with suppress(OSError):
                write_atomically(self.path, digest(self.key, stream.getbuffer()).encode() + stream.getbuffer())
                _trim(self.path.parent)


def _trim(folder: Path) -> None:
    entries = []
    for path in folder.glob(f"*{SUFFIX}*"):  # also what a killed run left half written
        with suppress(FileNotFoundError):
            entries.append((path.stat(), path))
    room = MAX_BYTES
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)
