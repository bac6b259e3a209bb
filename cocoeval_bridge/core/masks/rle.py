"""COCO's run-length encoding: lists of counts and their compressed strings, many masks at a time."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cocoeval_bridge.core.masks.spans import MAX_PIXELS, Spans
from cocoeval_bridge.core.ragged import Bools, Ints, expand, offsets_of

# In a string, a value is cut into groups of 5 bits, the lowest first. Each group is one character.
FIRST_CHARACTER = 48
MORE = 32  # set on every group of a value but the last, whose top bit is the sign
MAX_GROUPS = 7
MINUS_ONE = "O"  # stands in for a string that is damaged
Int32s = NDArray[np.int32]


class Counts(NamedTuple):
    """Many masks' run lengths. Each mask has background and foreground in turn, and is damaged if one is negative."""

    pairs: Int32s  # [spans, 2], the background before each span, and its length
    offsets: Ints  # [masks + 1], each mask's rows of `pairs`
    rest: Int32s  # [masks], the background after the last span


def listed_counts(lists: Sequence[list[int]]) -> Counts:
    """From uncompressed RLE."""
    lists = [each if each and 0 <= min(each) <= max(each) <= MAX_PIXELS else [-1] for each in lists]
    values = np.fromiter(chain.from_iterable(lists), np.int32)
    ends = offsets_of(list(map(len, lists)))
    return _paired(values, np.ones(len(values), bool), ends[1:] - 1, np.diff(ends))


def decompress(text: str, ends: Ints) -> Counts:
    """From strings laid end to end. `ends` is where each starts, followed by the total."""
    groups, last = np.frombuffer(text.encode("ascii", "replace"), np.uint8) - FIRST_CHARACTER, ends[1:] - 1
    if not text.isascii() or not np.diff(ends).all() or (groups[last] >= MORE).any():
        # One that is empty or stops inside a value would run into the next.
        strings = [text[start:stop] for start, stop in pairwise(ends.tolist())]
        strings = [each if each.isascii() and "0" <= each[-1:] < "P" else MINUS_ONE for each in strings]
        return decompress("".join(strings), offsets_of(list(map(len, strings))))
    continues = groups >= MORE
    lower = np.flatnonzero(continues)
    values, unreadable = _values(groups, lower)
    lengths = np.diff(ends - np.searchsorted(lower, ends))
    pairs, offsets, rest = _paired(values, ~continues, last, lengths)

    # From the fourth on, a count is stored minus the one two before it. With the third made so too, both columns are
    # running sums.
    spans = np.diff(offsets)
    several = offsets[:-1][spans > 1]
    pairs[several + 1, 0] -= pairs[several, 0]
    for column in pairs.T:
        _cumulate(column, offsets[:-1][spans > 0])
    has_stored_rest = (spans > 1) & (lengths % 2 == 1)
    rest[has_stored_rest] += pairs[offsets[1:][has_stored_rest] - 1, 0]
    rest[np.searchsorted(ends, unreadable, "right") - 1] = -1
    return Counts(pairs, offsets, rest)


def _values(groups: NDArray[np.uint8], lower: Ints) -> tuple[Int32s, Ints]:
    """Each value, in the place of its last group; and the places of groups that belong to no int32.

    `lower` are the places of the groups that are not a value's last. They are few, and are added from the top down.
    """
    values = ((groups * 8).view(np.int8) >> 3).astype(np.int32)  # up and down again spreads the sign bit
    unreadable = [lower[groups[lower] >= 2 * MORE]]
    place = lower[groups[lower + 1] < MORE]
    top = place + 1
    for groups_read in range(1, MAX_GROUPS):
        so_far = values[top]
        if groups_read == MAX_GROUPS - 1:  # the sign of so long a value is lost on pycocotools, whose shift overflows
            unreadable.append(top[(so_far < 0) | (so_far > MAX_PIXELS // MORE)])
        values[top] = so_far * MORE + (groups[place] - MORE)
        goes_on = np.flatnonzero(groups[place - 1] >= MORE)
        top, place = top[goes_on], place[goes_on] - 1
    return values, np.concatenate([*unreadable, top])


def _paired(values: Int32s, is_value: Bools, last: Ints, lengths: Ints) -> Counts:
    """From masks of `lengths` values each, which end at the places `last`. Changes `is_value`."""
    has_rest = lengths % 2 == 1
    is_value[last[has_rest]] = False
    return Counts(values[is_value].reshape(-1, 2), offsets_of(lengths // 2), values[last] * has_rest)


def spans_from_counts(counts: Counts, sizes: Ints) -> tuple[Spans, Bools]:
    """The masks' spans, and which masks are damaged: their counts do not tile an image of `sizes` (width, height)."""
    edges, spans = counts.pairs.reshape(-1), np.diff(counts.offsets)
    filled = np.flatnonzero(spans)
    starts, damaged, total = 2 * counts.offsets[filled], counts.rest < 0, counts.rest.astype(np.int64)

    def note_negatives() -> None:
        if edges.min(initial=0) < 0:
            damaged[filled] |= np.minimum.reduceat(edges, starts) < 0

    note_negatives()
    _cumulate(edges, starts)
    note_negatives()  # a sum that overflows
    total[filled] += edges[2 * counts.offsets[filled + 1] - 1]
    return Spans.measure(edges.reshape(-1, 2), spans, sizes[:, 1]), damaged | (total != sizes[:, 0] * sizes[:, 1])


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


def _cumulate(values: Int32s, starts: Ints) -> None:
    """Running sums in place, begun anew at each of `starts`."""
    if len(starts):
        values[starts[1:]] -= np.add.reduceat(values, starts, dtype=np.int32)[:-1]
        np.cumsum(values, dtype=np.int32, out=values)
