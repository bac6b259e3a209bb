"""Many text files of numbers, read as one ragged table."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cocoeval_bridge.core.findings import Findings, refusal
from cocoeval_bridge.core.limits import MAX_MAGNITUDE, MAX_ROWS
from cocoeval_bridge.core.ragged import Bools, Floats, Ints, expand, offsets_of
from cocoeval_bridge.formats.syntax.text import read_text

BATCH_CHARACTERS = 1_000_000
CORRUPT = "?"  # what an `as_numbers` gives for a line that is no row of its format
NUMBERS = re.compile(r"\s*(?:[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|nan|inf)(?:\s+|$))+")


@dataclass(frozen=True)
class Rows:
    """The rows that hold something, by file and line."""

    names: Sequence[str]  # of the files, for messages
    values: Floats
    file: Ints
    line: Ints
    start: Ints  # in `values`
    width: Ints

    def __len__(self) -> int:
        return len(self.file)

    def place(self, row: int) -> str:
        return f"{self.names[self.file[row]]}:{self.line[row]}"

    def where(self, kept: Bools) -> "Rows":
        if kept.all():
            return self
        return Rows(self.names, self.values, self.file[kept], self.line[kept], self.start[kept], self.width[kept])

    def without(self, faulty: Bools, findings: Findings, code: str, message: str) -> "Rows":
        """Report the faulty rows and go on with the rest, so that other faults show in the same go."""
        findings.add_at(code, np.flatnonzero(faulty), self.place, message)
        return self.where(~faulty)

    def column(self, index: int | Ints) -> Floats:
        return self.values[self.start + index]

    def columns(self, first: int, count: int) -> Floats:
        if not len(self):
            return np.zeros((0, count))
        return sliding_window_view(self.values[first:], count)[self.start]

    def repeats(self) -> Bools:
        """Which rows are exactly an earlier row of their file."""
        data, size = (self.values + 0.0).tobytes(), self.values.itemsize  # adding 0 makes -0.0 the same as 0.0
        first_row: dict[tuple[int, bytes], int] = {}
        rows = zip(self.file.tolist(), (self.start * size).tolist(), (self.width * size).tolist(), strict=True)
        keys = ((file, data[start : start + length]) for file, start, length in rows)
        return np.array([first_row.setdefault(key, row) != row for row, key in enumerate(keys)], bool)

    def cells(self, first: int, stop: Ints) -> tuple[Ints, Floats]:
        """Columns `first` up to `stop` of each row, as (row, value)."""
        row, index = expand(self.start + first, stop - first)
        return row, self.values[index]


def read_rows(
    paths: Sequence[str], names: Sequence[str], findings: Findings, as_numbers: Callable[[str], str] | None = None,
    form: str = "A row holds numbers with a decimal point, separated by spaces, and nothing else.",
) -> Rows:  # fmt: skip
    """Rows that are not all finite numbers, once `as_numbers` has rewritten them, are reported and left out."""
    line_counts: list[int] = []
    parts: list[tuple[Floats, Ints, Bools]] = []
    pending: list[str] = []
    pending_size = total = 0
    for path, name in zip(paths, names, strict=True):
        text = ""
        with findings.collecting():
            text = read_text(path, name=name)
        lines = list(map(as_numbers, text.splitlines())) if as_numbers else text.splitlines()
        line_counts.append(len(lines))
        pending += lines
        pending_size, total = pending_size + len(text), total + len(lines)
        if total > MAX_ROWS:
            raise refusal("over-limit", f"{name}: the text files pass the limit of {MAX_ROWS:,} rows in all.")
        if pending_size > BATCH_CHARACTERS:
            parts.append(_parse(pending))
            pending, pending_size = [], 0
    parts.append(_parse(pending))
    values, width, corrupt = (np.concatenate(column) for column in zip(*parts, strict=True))

    del parts
    file, line = expand(np.ones(len(names), np.int64), np.array(line_counts, np.int64))
    rows = Rows(names, values, file, line, offsets_of(width)[:-1], width)
    message = f"{'not a row of this kind' if as_numbers else 'not a row of numbers'}. {form}"
    rows = rows.without(corrupt, findings, "corrupt-row", message)
    rows = rows.where(rows.width > 0)
    unusable = np.flatnonzero(~((values > -MAX_MAGNITUDE) & (values < MAX_MAGNITUDE)))
    if not len(unusable):
        return rows
    faulty = np.searchsorted(unusable, rows.start) < np.searchsorted(unusable, rows.start + rows.width)
    return rows.without(faulty, findings, "not-finite", "a value is NaN, infinite or absurdly large. Fix the row.")


def _parse(lines: list[str]) -> tuple[Floats, Ints, Bools]:
    """All values, each line's count of them, and which lines are corrupt."""
    width = np.fromiter(map(len, map(str.split, lines)), np.int64, len(lines))
    offsets = offsets_of(width)
    values, corrupt = np.zeros(offsets[-1]), np.zeros(len(lines), bool)
    for count in np.flatnonzero(np.bincount(width)[1:]) + 1:
        rows = np.flatnonzero(width == count)
        try:
            table = np.loadtxt([lines[row] for row in rows.tolist()], comments=None, ndmin=2)
        except ValueError:
            corrupt[rows] = [not NUMBERS.fullmatch(lines[row]) for row in rows.tolist()]
            rows = rows[~corrupt[rows]]
            table = np.array([lines[row].split() for row in rows.tolist()], np.float64).reshape(-1, count)
        values[offsets[rows, None] + np.arange(count)] = table
    return values, width, corrupt
