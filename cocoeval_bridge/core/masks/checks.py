"""Masks are checked here before pycocotools' C code, which trusts them, can see them."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from cocoeval_bridge.core.findings import Findings, Place
from cocoeval_bridge.core.masks.polygons import MAX_COORDINATE, MAX_OUTLINE
from cocoeval_bridge.core.masks.segmentations import Masks, decode
from cocoeval_bridge.core.masks.sources import Rle, Segmentation, strings_among
from cocoeval_bridge.core.masks.spans import MAX_PIXELS
from cocoeval_bridge.core.ragged import Ints
from cocoeval_bridge.core.written import items_at

NO_AREA: Segmentation = [[0.0] * 6]

_FAULTS = {
    "missing": "has no polygon or `segmentation`, and `--task segm` needs a mask for each. Score boxes, or add one.",
    "unsized": f"its image needs a width and height, of at most {MAX_PIXELS:,} pixels in all.",
    "size": "the mask's `size` is not its image's [height, width]. Write masks at the original image size.",
    "odd": "a polygon has an odd count of numbers; it must be x, y pairs.",
    "huge": f"a polygon has NaN, a coordinate beyond {MAX_COORDINATE:,} or an outline beyond {MAX_OUTLINE:,} pixels.",
    "damaged": "the RLE is damaged: its counts do not add up to the image. Encode the mask again.",
}


def checked_masks(source: Sequence[Segmentation | None], sizes: Ints, place: Place, findings: Findings) -> Masks:
    """The masks on images of `sizes`. A faulty one is reported and stands as empty."""
    width, height = sizes.T
    unsized = (width <= 0) | (height <= 0) | (width.astype(np.float64) * height > MAX_PIXELS)
    string_rows, strings, others = strings_among(source)
    is_other_size = (strings.sizes[:, 0] != height[string_rows]) | (strings.sizes[:, 1] != width[string_rows])
    faults: dict[str, list[int]] = {kind: [] for kind in _FAULTS}
    faults["unsized"] = np.flatnonzero(unsized).tolist()
    faults["size"] = string_rows[is_other_size & ~unsized[string_rows]].tolist()

    mended: dict[int, Segmentation] = {}
    others = others[~unsized[others]]
    for row, mask, size in zip(others.tolist(), items_at(source, others), sizes[others].tolist(), strict=True):
        if fault := _fault(mask, *size):
            faults[fault].append(row)
        elif isinstance(mask, list) and min(map(len, mask)) < 6:
            mended[row] = [ring for ring in mask if len(ring) >= 6] or NO_AREA
    degenerate = list(mended)
    mended |= dict.fromkeys(chain.from_iterable(faults.values()), NO_AREA)
    usable: Sequence[Any] = [mended.get(row, mask) for row, mask in enumerate(source)] if mended else source

    masks, faulty = decode(usable, np.where(unsized[:, None], 1, sizes))
    for row in np.flatnonzero(faulty).tolist():
        faults["damaged" if isinstance(usable[row], Rle) else "huge"].append(row)
    for kind, message in _FAULTS.items():
        findings.add_at("bad-mask", np.array(sorted(faults[kind])), place, message)
    message = "a polygon of under 3 points covers no pixel, and was left out of its mask."
    findings.add_at("degenerate-polygon", np.array(degenerate), place, message)
    return masks


def _fault(mask: Segmentation | None, width: int, height: int) -> str | None:
    if isinstance(mask, Rle):
        return None if mask.size == (height, width) else "size"
    if not mask:
        return "missing"
    return "odd" if any(len(ring) % 2 for ring in mask) else None
