"""Masks are checked here before pycocotools' C code, which trusts them, can see them."""

from collections.abc import Sequence

import numpy as np

from cocoeval_bridge.core.findings import Findings, Place
from cocoeval_bridge.core.masks.segmentations import Masks, Rle, Segmentation, decode
from cocoeval_bridge.core.masks.spans import MAX_PIXELS
from cocoeval_bridge.core.ragged import Ints

MAX_OUTLINE = 2_000_000  # pixels; pycocotools allocates 80 bytes for each
MAX_COORDINATE = 1_000_000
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
    unsized = (sizes <= 0).any(axis=1) | (sizes.astype(np.float64).prod(axis=1) > MAX_PIXELS)
    sizes = np.where(unsized[:, None], 1, sizes)
    faults: dict[str, list[int]] = {kind: [] for kind in _FAULTS}
    usable, degenerate = [], []
    for row, (mask, width, height, no_size) in enumerate(zip(source, *sizes.T.tolist(), unsized.tolist(), strict=True)):
        if fault := "unsized" if no_size else _fault(mask, width, height):
            faults[fault].append(row)
            mask = NO_AREA
        elif isinstance(mask, list) and min(map(len, mask)) < 6:
            degenerate.append(row)
            mask = [ring for ring in mask if len(ring) >= 6] or NO_AREA
        usable.append(mask or NO_AREA)

    for row in _too_large(usable):
        faults["huge"].append(row)
        usable[row] = NO_AREA
    masks, damaged = decode(usable, sizes)
    faults["damaged"] = np.flatnonzero(damaged).tolist()
    for kind, rows in faults.items():
        findings.add_at("bad-mask", np.array(rows), place, _FAULTS[kind])
    message = "a polygon of under 3 points covers no pixel, and was left out of its mask."
    findings.add_at("degenerate-polygon", np.array(degenerate), place, message)
    return masks


def _fault(mask: Segmentation | None, width: int, height: int) -> str | None:
    if isinstance(mask, Rle):
        return None if mask.size == (height, width) else "size"
    if not mask:
        return "missing"
    return "odd" if any(len(ring) % 2 for ring in mask) else None


def _too_large(masks: Sequence[Segmentation]) -> list[int]:
    rings = [(row, ring) for row, mask in enumerate(masks) if not isinstance(mask, Rle) for ring in mask]
    if not rings:
        return []
    points = np.concatenate([ring for _, ring in rings]).reshape(-1, 2).clip(-2 * MAX_COORDINATE, 2 * MAX_COORDINATE)
    starts = np.cumsum([0] + [len(ring) // 2 for _, ring in rings[:-1]])
    steps = np.abs(np.diff(points, axis=0, prepend=points[:1])).sum(axis=1)
    steps[starts] = 0
    far = ~(np.maximum.reduceat(np.abs(points).ravel(), 2 * starts) <= MAX_COORDINATE)  # also NaN
    return sorted({rings[ring][0] for ring in np.flatnonzero(far | (np.add.reduceat(steps, starts) > MAX_OUTLINE))})
