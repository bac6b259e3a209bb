"""Masks in both their forms: as COCO files spell them, and as the spans that the engine works on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from cocoeval_bridge.core.cores import in_threads
from cocoeval_bridge.core.masks import polygons, rle
from cocoeval_bridge.core.masks.sources import Rle, RleStrings, Segmentation, strings_among
from cocoeval_bridge.core.masks.spans import Spans
from cocoeval_bridge.core.ragged import Bools, Ints, batches_at, offsets_of, owners
from cocoeval_bridge.core.written import items_at

BATCH_COUNTS = 600_000
POLYGON_WEIGHT = 25  # a polygon's coordinate takes as much memory to trace as this many counts
_Decoder = Callable[[slice, Ints], tuple[Spans, Bools]]  # of some masks of one form, on images of these sizes


@dataclass(frozen=True)
class Masks:
    """The reference is given `source`, so it decodes and rasterises for itself."""

    source: Sequence[Segmentation]
    spans: Spans

    def take(self, index: Ints) -> "Masks":
        return Masks(items_at(self.source, index), self.spans.take(index))

    def __add__(self, other: "Masks") -> "Masks":
        return Masks([*self.source, *other.source], Spans.join([self.spans, other.spans]))

    def as_strings(self, sizes: Ints) -> list[Rle]:
        """Compressed RLE, the one form that pycocotools loads in results."""
        strings: list[str] = []
        for rows in batches_at(self.spans.offsets, BATCH_COUNTS):
            strings += rle.compress(
                self.spans.take(np.arange(rows.start, rows.stop)), sizes[rows].prod(axis=1, dtype=np.int64)
            )
        return [Rle((height, width), text) for (width, height), text in zip(sizes.tolist(), strings, strict=True)]


def decode(source: Sequence[Segmentation], sizes: Ints) -> tuple[Masks, Bools]:
    """Masks on images of `sizes` (width, height), and which are faulty: damaged RLE, or polygons too large to trace."""
    string_rows, strings, others = strings_among(source)
    other_masks = items_at(source, others)
    is_listed = np.array([isinstance(each, Rle) for each in other_masks], bool)
    lists: list[Any] = [each.counts for each in other_masks if isinstance(each, Rle)]
    outlines = [each for each in other_masks if not isinstance(each, Rle)]
    coordinates = offsets_of([sum(map(len, each)) for each in outlines])
    # Each form's decoder, its rows, and the running total of their counts.
    forms: list[tuple[_Decoder, Ints, Ints]] = [
        (partial(_from_strings, strings), string_rows, strings.offsets),
        (partial(_from_lists, lists), others[is_listed], offsets_of(list(map(len, lists)))),
        (partial(_from_polygons, outlines), others[~is_listed], POLYGON_WEIGHT * coordinates),
    ]
    batches = [(decoder, part, rows[part]) for decoder, rows, ends in forms for part in batches_at(ends, BATCH_COUNTS)]
    faulty = np.zeros(len(source), bool)

    def decoded(batch: tuple[_Decoder, slice, Ints]) -> Spans:
        decoder, part, rows = batch
        spans, faulty[rows] = decoder(part, sizes[rows])
        return spans

    counts = sum(int(ends[-1]) for _, _, ends in forms)
    parts = in_threads(decoded, batches) if counts > BATCH_COUNTS else map(decoded, batches)
    spans, order = Spans.join(parts, room=counts // 2), np.concatenate([rows for _, rows, _ in forms])
    return Masks(source, spans if (np.diff(order) > 0).all() else spans.take(np.argsort(order))), faulty


def _from_strings(strings: RleStrings, part: slice, sizes: Ints) -> tuple[Spans, Bools]:
    ends = strings.offsets[part.start : part.stop + 1]
    return rle.spans_from_counts(rle.decompress(strings.text[ends[0] : ends[-1]], ends - ends[0]), sizes)


def _from_lists(lists: list[list[int]], part: slice, sizes: Ints) -> tuple[Spans, Bools]:
    return rle.spans_from_counts(rle.listed_counts(lists[part]), sizes)


def _from_polygons(outlines: list[Any], part: slice, sizes: Ints) -> tuple[Spans, Bools]:
    outlines = outlines[part]
    rings = list(chain.from_iterable(outlines))
    points = np.concatenate([np.zeros(0), *rings]).reshape(-1, 2)
    lengths, owner = np.array(list(map(len, rings)), np.int64) // 2, owners(list(map(len, outlines)))
    huge = polygons.too_large(points, lengths)
    points[np.repeat(huge, lengths)] = 0
    return polygons.rasterise(points, lengths, owner, sizes), np.bincount(owner[huge], minlength=len(outlines)) > 0
