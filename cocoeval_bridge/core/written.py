"""Shapes as a file has them. Each format fills these columns, and loading makes a Run's rows of them."""

import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from cocoeval_bridge.core.boxes import BoxFormat, as_xywh, from_corners
from cocoeval_bridge.core.findings import Findings, Place
from cocoeval_bridge.core.limits import MAX_MAGNITUDE
from cocoeval_bridge.core.ragged import Bools, Floats, Ints, expand, offsets_of

WrittenId = int | float | str


class Frame(NamedTuple):
    """How a file's coordinates are to be read."""

    box_format: BoxFormat = "xywh"
    fractions: bool = False  # of the image's width and height, in place of pixels
    is_prescribed: bool = True  # by the format; else it is only where to start, and the boxes must decide


PIXEL_XYWH = Frame()


@dataclass(frozen=True)
class Polygons:
    """At most one polygon for each row."""

    points: Floats  # [P, 2]
    offsets: Ints  # [rows + 1], each row's points

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    def take(self, rows: Ints) -> "Polygons":
        lengths = self.lengths[rows]
        return Polygons(self.points[expand(self.offsets[rows], lengths)[1]], offsets_of(lengths))

    def boxes(self) -> Floats:
        """The xywh box around each polygon, for the rows that have one."""
        starts = self.offsets[:-1][self.lengths > 0]
        return from_corners(np.hstack([each.reduceat(self.points, starts) for each in (np.minimum, np.maximum)]))


@dataclass(frozen=True, eq=False)
class NumberRows(Sequence[Floats]):
    """Lists of numbers in one array, which takes a quarter of the memory of Python's floats."""

    numbers: Floats
    lengths: Ints  # [rows]

    @classmethod
    def of(cls, rows: Sequence[Sequence[float] | None]) -> "NumberRows":
        """None counts as an empty row."""
        with suppress(struct.error, TypeError, IndexError):  # nearly always, all are as long as the first
            length = len(rows[0] or ())
            numbers = bytearray().join(starmap(_packer(length, "d"), rows))  # type: ignore[arg-type]
            return cls(np.frombuffer(numbers), np.full(len(rows), length, np.int64))
        numbers = bytearray().join(packed(each or ()) for each in rows)
        return cls(np.frombuffer(numbers), np.array([len(each or ()) for each in rows], np.int64))

    @classmethod
    def join(cls, parts: Sequence["NumberRows"]) -> "NumberRows":
        return cls(np.concatenate([each.numbers for each in parts]), np.concatenate([each.lengths for each in parts]))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, row: Any) -> Any:
        return self.numbers[self._offsets[:-1][row] : self._offsets[1:][row]]

    @cached_property
    def _offsets(self) -> Ints:
        return offsets_of(self.lengths)

    def take(self, rows: Ints) -> "NumberRows":
        lengths = self.lengths[rows]
        return NumberRows(self.numbers[expand(self._offsets[rows], lengths)[1]], lengths)

    def of_length(self, length: int) -> Floats:
        """[., length]: the rows of that length. It may share the memory of `numbers`."""
        fits = self.lengths == length
        return (self.numbers if fits.all() else self.numbers[np.repeat(fits, self.lengths)]).reshape(-1, length)


@dataclass(frozen=True, kw_only=True)
class WrittenShapes:
    """A row for each label or detection, in file order."""

    place: Place
    image: Ints  # [N], an index into the file's own list of images
    category: Ints  # [N], as the file that holds these rows says
    frame: Frame = PIXEL_XYWH
    boxes: Floats  # [N, 4], meaningless where the row has none
    has_box: Bools
    # A row's other geometry. COCO JSON has a field for each task; text rows have numbers.
    json_values: Sequence[Any] | None = None
    polygons: Polygons | None = None
    points: Floats | None = None  # [N, points, 3], NaN where the row has none

    def __len__(self) -> int:
        return len(self.image)

    def take(self, rows: Ints) -> "WrittenShapes":
        place = self.place
        return replace(
            self,
            place=lambda row: place(int(rows[row])),
            image=self.image[rows],
            category=self.category[rows],
            boxes=self.boxes.take(rows, axis=0),
            has_box=self.has_box[rows],
            json_values=None if self.json_values is None else items_at(self.json_values, rows),
            polygons=self.polygons and self.polygons.take(rows),
            points=None if self.points is None else self.points[rows],
        )

    def where(self, kept: Bools) -> "WrittenShapes":
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def in_pixels(self, sizes: Ints) -> "WrittenShapes":
        """With xywh boxes and all else in pixels, unrounded and unclipped. `sizes` is each row's image's.

        A polygon's row gets the box around it.
        """
        boxes, polygons, points = pixel_boxes(self.boxes, self.frame, sizes), self.polygons, self.points
        if self.frame.fractions and polygons:
            polygons = replace(polygons, points=polygons.points * np.repeat(sizes, polygons.lengths, axis=0))
        if self.frame.fractions and points is not None:
            points = np.concatenate([points[..., :2] * sizes[:, None], points[..., 2:]], axis=2)
        has_box = self.has_box
        if polygons:
            boxes[polygons.lengths > 0], has_box = polygons.boxes(), has_box | (polygons.lengths > 0)
        return replace(self, frame=PIXEL_XYWH, boxes=boxes, has_box=has_box, polygons=polygons, points=points)


def items_at(values: Sequence[Any], rows: Ints) -> Any:
    """Those rows of a list, or of columns that stand for one."""
    return values.take(rows) if hasattr(values, "take") else [values[row] for row in rows.tolist()]


def pixel_boxes(boxes: Floats, frame: Frame, sizes: Ints) -> Floats:
    """[N, 4] boxes in `frame` as pixel xywh, on images of `sizes` [N, 2]."""
    made = as_xywh(boxes, frame.box_format)
    if frame.fractions:
        made = made.copy() if made is boxes else made
        for axis in (0, 1):
            made[:, axis::2] *= sizes[:, axis, None]
    return made


def plain_id(written: WrittenId) -> int | str:
    """An id as a whole number if it spells one: 7, 7.0, "7" and "007" are one id."""
    if isinstance(written, float):
        return int(written) if written.is_integer() else str(written)
    if isinstance(written, str) and written.isascii() and written.isdigit() and len(written) < 300:
        return int(written)
    return written


def packed(values: Sequence[float], code: str = "d") -> bytes:
    """Python's floats as float64s (or with code "q", its ints as int64s), at twice the speed of NumPy's own way."""
    return _packer(len(values), code)(*values)


@lru_cache(maxsize=4096)
def _packer(count: int, code: str) -> Callable[..., bytes]:
    return struct.Struct(f"{count}{code}").pack


def are_usable(values: Floats) -> bool:
    """None is NaN, infinite or absurdly large."""
    return bool(-MAX_MAGNITUDE < values.min(initial=0) <= values.max(initial=0) < MAX_MAGNITUDE)


def check_magnitude(values: Floats, place: Place, findings: Findings) -> None:
    """Report rows with a value that is no usable number, and zero them in place."""
    if not are_usable(values):
        unusable = ~(np.abs(values) < MAX_MAGNITUDE).reshape(len(values), -1).all(axis=1)
        findings.add_at("not-finite", np.flatnonzero(unusable), place, "a value is NaN, infinite or absurdly large.")
        values[unusable] = 0
