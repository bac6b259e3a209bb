"""Masks as COCO files spell them: polygons, or RLE with its counts listed or compressed to a string."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Annotated, Any

import msgspec
import numpy as np

from cocoeval_bridge.core.ragged import Floats, Ints, offsets_of
from cocoeval_bridge.core.written import items_at, packed

_Side = Annotated[int, msgspec.Meta(gt=-(2**63), lt=2**63 - 1)]  # any that an array can hold


class Rle(msgspec.Struct, gc=False):
    size: tuple[_Side, _Side]  # height, width
    counts: str | list[int]


Segmentation = Rle | Sequence[Sequence[float] | Floats]


@dataclass(frozen=True, eq=False)
class RleStrings(Sequence[Rle]):
    """Compressed RLEs, as columns. Models write them by the 100,000, and each pass over so many objects is slow."""

    text: str  # every mask's `counts`, end to end
    offsets: Ints  # [masks + 1], into `text`
    sizes: Ints  # [masks, 2], height and width

    @classmethod
    def of(cls, masks: Sequence[Any]) -> "RleStrings":
        """Raises AttributeError or TypeError unless all are compressed RLEs."""
        strings = [each.counts for each in masks]
        sizes = packed(reduce(operator.iadd, [each.size for each in masks], []), "q")
        return cls("".join(strings), offsets_of(list(map(len, strings))), np.frombuffer(sizes, np.int64).reshape(-1, 2))

    @classmethod
    def join(cls, parts: Sequence["RleStrings"]) -> "RleStrings":
        lengths = np.concatenate([each.offsets[1:] - each.offsets[:-1] for each in parts])
        sizes = np.concatenate([each.sizes for each in parts])
        return cls("".join(each.text for each in parts), offsets_of(lengths), sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, row: Any) -> Any:
        return self.take(np.arange(len(self))[row]) if isinstance(row, slice) else self.take(np.array([row]))[0]

    def __iter__(self) -> Iterator[Rle]:
        return iter(self[:])

    def take(self, rows: Ints) -> list[Rle]:
        columns = (self.offsets[:-1][rows], self.offsets[1:][rows], *self.sizes[rows].T)
        return [
            Rle((height, width), self.text[start:stop])
            for start, stop, height, width in zip(*(each.tolist() for each in columns), strict=True)
        ]


def strings_among(source: Sequence[Segmentation | None]) -> tuple[Ints, RleStrings, Ints]:
    """The rows that are compressed RLE; those masks; and the other rows."""
    if isinstance(source, RleStrings):
        return np.arange(len(source)), source, np.zeros(0, np.int64)
    is_string = np.array([isinstance(each, Rle) and isinstance(each.counts, str) for each in source], bool)
    rows = np.flatnonzero(is_string)
    return rows, RleStrings.of(items_at(source, rows)), np.flatnonzero(~is_string)
