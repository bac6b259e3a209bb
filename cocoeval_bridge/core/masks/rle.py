"""COCO's run-length encoding: lists of counts and their compressed strings, many masks at a time."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from cocoeval_bridge.core.masks.spans import Spans
from cocoeval_bridge.core.ragged import Bools, Ints, expand, group_starts, offsets_of

FIRST_CHARACTER = 48
MORE = 32  # set on every 5-bit group of a value but the last
MAX_GROUPS = 7


def decompress(strings: Sequence[str]) -> tuple[Ints, Ints]:
    """All counts, and how many each string holds. A damaged string's counts hold a negative one."""
    # A string that is empty or stops inside a value gives way to -1, so that it cannot run into the next.
    strings = [text if "0" <= text[-1:] < "P" else "O" for text in strings]
    groups = np.frombuffer("".join(strings).encode("ascii", "replace"), np.uint8) - FIRST_CHARACTER
    ends = offsets_of(list(map(len, strings)))
    continues = groups >= MORE
    values = ((groups[~continues] << 3).view(np.int8) >> 3).astype(np.int64)

    lower = np.flatnonzero(continues)
    owner = lower - np.arange(len(lower))
    first = group_starts(owner)
    depth = np.diff(first, append=len(lower))
    if len(lower):
        place = np.minimum(expand(np.zeros_like(first), depth)[1], MAX_GROUPS)
        low_bits = np.add.reduceat((groups[lower] & (MORE - 1)).astype(np.int64) << (5 * place), first)
        values[owner[first]] = (values[owner[first]] << (5 * np.minimum(depth, MAX_GROUPS))) + low_bits

    offsets = ends - np.searchsorted(lower, ends)
    lengths = np.diff(offsets)
    # From the fourth on, a count is stored minus the one two before it.
    absolute = expand(offsets[:-1], np.minimum(lengths, 3))[1]
    for parity in (0, 1):
        _cumulate(values[parity::2], absolute[absolute % 2 == parity] // 2)

    foreign = np.concatenate([lower[groups[lower] >= 2 * MORE], lower[first[depth >= MAX_GROUPS]]])
    values[offsets[np.searchsorted(ends, foreign, "right") - 1]] = -1
    values[offsets[:-1][~np.fromiter(map(str.isascii, strings), bool, len(strings))]] = -1
    return values, lengths


def spans_from_counts(counts: Ints, lengths: Ints, sizes: Ints) -> tuple[Spans, Bools]:
    """The masks' spans, and which masks are damaged: their counts do not tile an image of `sizes` (width, height)."""
    offsets = offsets_of(lengths)
    damaged = np.minimum.reduceat(counts, offsets[:-1]) < 0
    _cumulate(counts, offsets[:-1])
    damaged |= counts[offsets[1:] - 1] != sizes[:, 0] * sizes[:, 1]
    is_edge = np.ones(len(counts), bool)
    is_edge[offsets[1:][lengths % 2 == 1] - 1] = False  # trailing background
    return Spans.measure(counts.astype(np.int32)[is_edge].reshape(-1, 2), lengths // 2, sizes[:, 1]), damaged


def compress(spans: Spans, pixels: Ints) -> list[str]:
    """Each mask's string, for images of `pixels` pixels."""
    ends = 2 * spans.offsets[1:]
    edges = np.insert(spans.bounds.ravel().astype(np.int64), ends, pixels)
    mask, place = expand(np.zeros_like(ends), 2 * np.diff(spans.offsets) + 1)
    counts = np.where(place == 0, edges, edges - np.roll(edges, 1))
    values = np.where(place > 2, counts - np.roll(counts, 2), counts)
    kept = np.ones(len(counts), bool)
    last = ends + np.arange(len(ends))
    kept[last] = (counts[last] > 0) | (place[last] == 0)
    values, mask = values[kept], mask[kept]

    depth = 1 + np.searchsorted(
        2 ** np.arange(4, 5 * MAX_GROUPS, 5, dtype=np.int64), np.where(values < 0, ~values, values), "right"
    )
    value, place = expand(np.zeros_like(depth), depth)
    groups = (values[value] >> (5 * place) & (MORE - 1)) + MORE * (place + 1 < depth[value])
    text = (groups + FIRST_CHARACTER).astype(np.uint8).tobytes().decode()
    cuts = offsets_of(np.bincount(mask[value], minlength=len(pixels))).tolist()
    return [text[start:stop] for start, stop in pairwise(cuts)]


def counts_of(bitmap: NDArray[np.bool_]) -> list[int]:
    """The uncompressed counts of one [height, width] bitmap."""
    flips = np.flatnonzero(np.diff(bitmap.ravel("F"), prepend=False))
    return np.diff(flips, prepend=0, append=bitmap.size).tolist()


def _cumulate(values: Ints, starts: Ints) -> None:
    """Running sums in place, begun anew at each of `starts`."""
    if len(starts):
        values[starts[1:]] -= np.add.reduceat(values, starts)[:-1]
        np.cumsum(values, out=values)
