"""Many masks as one flat array of spans. A span is an unbroken stretch of a mask's pixels: a run, in RLE's terms."""

from collections.abc import Iterable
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
    def unite(cls, starts: Ints, ends: Ints, heights: Ints) -> "Spans":
        """From spans in any order that may overlap. Both their ends have the mask's number above MASK_SHIFT."""
        if (starts[1:] < ends[:-1]).any():
            starts, ends = np.sort(starts), np.sort(ends)
        opens = np.ones(len(starts), bool)
        opens[1:] = starts[1:] > ends[:-1]
        starts = starts[opens]
        united = np.empty((len(starts), 2), np.int32)  # the cast drops the mask's number
        united[:, 0], united[:, 1] = starts, ends[np.roll(opens, -1)]
        offsets = np.searchsorted(starts, np.arange(len(heights) + 1, dtype=np.int64) << MASK_SHIFT)
        return cls.measure(united, np.diff(offsets), heights)

    @classmethod
    def join(cls, parts: Iterable["Spans"], room: int = 0) -> "Spans":
        """Each part is copied as it comes. So if all their spans fit into `room`, they are never in memory twice."""
        bounds = np.empty((room, 2), np.int32)  # what is never written to takes no memory
        columns = [(np.zeros(0, np.int64), np.zeros(0), np.zeros((0, 4)))]
        filled = 0
        for part in parts:
            if filled + len(part.bounds) > len(bounds):
                bounds, full = np.empty((2 * filled + len(part.bounds), 2), np.int32), bounds
                bounds[:filled] = full[:filled]
            bounds[filled : filled + len(part.bounds)] = part.bounds
            filled += len(part.bounds)
            columns.append((np.diff(part.offsets), part.area, part.boxes))
        counts, area, boxes = map(np.concatenate, zip(*columns, strict=True))
        return cls(bounds[:filled], offsets_of(counts), area, boxes)

    def take(self, index: Ints) -> "Spans":
        counts = np.diff(self.offsets)[index]
        bounds = self.bounds.take(expand(self.offsets[index], counts)[1], axis=0)
        return Spans(bounds, offsets_of(counts), self.area[index], self.boxes[index])

    def bitmap(self, index: int, width: int, height: int) -> NDArray[np.bool_]:
        """One mask as [height, width], for pictures; scoring never makes one."""
        edges = self.bounds[self.offsets[index] : self.offsets[index + 1]].ravel()
        lengths = np.diff(edges, prepend=0, append=width * height)
        return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(width, height).T
