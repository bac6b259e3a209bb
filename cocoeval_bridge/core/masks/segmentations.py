"""Masks as COCO files spell them, beside the spans that the engine works on."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from cocoeval_bridge.core.masks import polygons, rle
from cocoeval_bridge.core.masks.spans import Spans
from cocoeval_bridge.core.ragged import Bools, Floats, Ints, batches_at, offsets_of, owners

THREADS = 2
BATCH_SIZE = {"polygons": 20_000, "string": 400_000, "counts": 400_000}


class Rle(msgspec.Struct, gc=False):
    size: tuple[int, int]  # height, width
    counts: str | list[int]


Segmentation = Rle | Sequence[Sequence[float] | Floats]


@dataclass(frozen=True)
class Masks:
    """The reference is given `source`, so it decodes and rasterises for itself."""

    source: Sequence[Segmentation]
    spans: Spans

    def take(self, index: Ints) -> "Masks":
        return Masks([self.source[row] for row in index.tolist()], self.spans.take(index))

    def __add__(self, other: "Masks") -> "Masks":
        return Masks([*self.source, *other.source], Spans.join([self.spans, other.spans]))

    def as_strings(self, sizes: Ints) -> list[Rle]:
        """Compressed RLE, the one form that pycocotools loads in results."""
        strings: list[str] = []
        for rows in batches_at(self.spans.offsets, BATCH_SIZE["string"]):
            strings += rle.compress(
                self.spans.take(np.arange(rows.start, rows.stop)), sizes[rows].prod(axis=1, dtype=np.int64)
            )
        return [Rle((height, width), text) for (width, height), text in zip(sizes.tolist(), strings, strict=True)]


def decode(source: Sequence[Segmentation], sizes: Ints) -> tuple[Masks, Bools]:
    """Masks on images of `sizes` (width, height), and which of them are damaged RLE."""
    forms = np.array([_form(each) for each in source], object)
    jobs, order = [], []
    for form, batch_size in BATCH_SIZE.items():
        rows = np.flatnonzero(forms == form)
        items: list[Any] = [source[row] for row in rows.tolist()]
        if form == "polygons":
            weights = [sum(map(len, item)) for item in items]
        else:
            items = [item.counts for item in items]
            weights = list(map(len, items))
        jobs += [(form, items[batch], sizes[rows[batch]]) for batch in batches_at(offsets_of(weights), batch_size)]
        order.append(rows)
    with ThreadPoolExecutor(THREADS) as pool:  # NumPy works outside the interpreter's lock
        parts = list((pool.map if len(jobs) > len(BATCH_SIZE) else map)(lambda job: _decode_batch(*job), jobs))
    spans, decoded = Spans.join([spans for spans, _ in parts]), np.concatenate(order)
    damaged = np.zeros(len(source), bool)
    damaged[decoded] = np.concatenate([damaged[:0], *(faulty for _, faulty in parts)])
    in_order = (np.diff(decoded) > 0).all()
    return Masks(source, spans if in_order else spans.take(np.argsort(decoded))), damaged


def _form(segmentation: Segmentation) -> str:
    if isinstance(segmentation, Rle):
        return "string" if isinstance(segmentation.counts, str) else "counts"
    return "polygons"


def _decode_batch(form: str, items: list[Any], sizes: Ints) -> tuple[Spans, Bools]:
    if form == "string":
        return rle.spans_from_counts(*rle.decompress(items), sizes)
    if form == "counts":
        items = [item if item and 0 <= min(item) <= max(item) < 2**31 else [-1] for item in items]
        counts = np.fromiter(chain.from_iterable(items), np.int64)
        return rle.spans_from_counts(counts, np.array(list(map(len, items))), sizes)
    rings = list(chain.from_iterable(items))
    points = np.concatenate([np.zeros(0), *rings]).reshape(-1, 2)
    lengths = np.array([len(ring) // 2 for ring in rings], np.int64)
    owner = owners(list(map(len, items)))
    return polygons.rasterise(points, lengths, owner, sizes), np.zeros(len(items), bool)
