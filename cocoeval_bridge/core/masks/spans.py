"""Many masks as one flat array of spans. A span is an unbroken stretch of a mask's pixels: a run, in RLE's terms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cocoeval_bridge.core.ragged import Floats, Ints, expand, offsets_of

MAX_PIXELS = 2**31 - 1
MASK_SHIFT = 32  # a mask's number goes above its pixel numbers, so that one sort orders both


@dataclass(frozen=True)
class Spans:
    """Pixels are numbered down each column, left to right, as in COCO's RLE."""

    bounds: NDArray[np.int32]  # [spans, 2], first pixel and one past the last, rising within a mask
    offsets: Ints  # [masks + 1], each mask's rows of `bounds`
    area: Floats  # [masks], in pixels
    boxes: Floats  # [masks, 4], xywh

    @classmethod
    def measure(cls, bounds: NDArray[np.int32], counts: Ints, heights: Ints) -> "Spans":
        """Spans with their areas and boxes, from `counts[i]` spans of an image `heights[i]` high for each mask."""
        offsets = offsets_of(counts)
        area, boxes = np.zeros(len(counts)), np.zeros((len(counts), 4))
        filled = np.flatnonzero(counts)
        if len(filled):
            first, last, height = offsets[filled], offsets[filled + 1] - 1, heights[filled]
            lengths = bounds[:, 1] - bounds[:, 0]
            rows = bounds[:, 0] % np.repeat(heights.astype(np.int32), counts)
            bottom = np.maximum.reduceat(rows + lengths, first)
            top = np.where(bottom > height, 0, np.minimum.reduceat(rows, first))  # it wraps to the next column
            left, right = bounds[first, 0] // height, (bounds[last, 1] - 1) // height + 1
            area[filled] = np.add.reduceat(lengths, first)
            boxes[filled] = np.column_stack([left, top, right - left, np.minimum(bottom, height) - top])
        return cls(bounds, offsets, area, boxes)

    @classmethod
    def unite(cls, bounds: Ints, heights: Ints) -> "Spans":
        """From [N, 2] spans in any order that may overlap, each with its mask's number above MASK_SHIFT."""
        starts, ends = np.sort(bounds[:, 0]), np.sort(bounds[:, 1])
        opens = np.ones(len(starts), bool)
        opens[1:] = starts[1:] > ends[:-1]
        united = np.column_stack([starts[opens], ends[np.roll(opens, -1)]])
        counts = np.bincount(united[:, 0] >> MASK_SHIFT, minlength=len(heights))
        return cls.measure(united.astype(np.int32), counts, heights)  # the cast drops the mask's number

    @classmethod
    def join(cls, parts: Sequence["Spans"]) -> "Spans":
        if len(parts) == 1:
            return parts[0]
        parts = parts or [cls.measure(np.zeros((0, 2), np.int32), np.zeros(0, np.int64), np.zeros(0, np.int64))]
        return cls(
            np.concatenate([part.bounds for part in parts]),
            offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
            np.concatenate([part.area for part in parts]),
            np.concatenate([part.boxes for part in parts]),
        )

    def take(self, index: Ints) -> "Spans":
        counts = np.diff(self.offsets)[index]
        bounds = self.bounds.take(expand(self.offsets[index], counts)[1], axis=0)
        return Spans(bounds, offsets_of(counts), self.area[index], self.boxes[index])

    def bitmap(self, index: int, width: int, height: int) -> NDArray[np.bool_]:
        """One mask as [height, width], for pictures; scoring never makes one."""
        edges = self.bounds[self.offsets[index] : self.offsets[index + 1]].ravel()
        lengths = np.diff(edges, prepend=0, append=width * height)
        return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(width, height).T
