"""Boxes and keypoints as COCO annotations and results both spell them."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from cocoeval_bridge.findings import Findings
from cocoeval_bridge.formats.json_text import packed
from cocoeval_bridge.formats.text import MAX_MAGNITUDE
from cocoeval_bridge.masks.segmentations import Rle
from cocoeval_bridge.segments import Floats

WrittenMask = Rle | list[list[float]] | None
Place = Callable[[int], str]


def check_magnitude(values: Floats, place: Place, findings: Findings) -> None:
    """Report rows with a value that is no usable number, and zero them in place."""
    if not -MAX_MAGNITUDE < values.min(initial=0) <= values.max(initial=0) < MAX_MAGNITUDE:
        unusable = ~(np.abs(values) < MAX_MAGNITUDE).reshape(len(values), -1).all(axis=1)
        findings.add_at("not-finite", np.flatnonzero(unusable), place, "a value is NaN, infinite or absurdly large.")
        values[unusable] = 0


def check_boxes(boxes: Floats, place: Place, findings: Findings) -> None:
    check_magnitude(boxes, place, findings)
    message = "`bbox` has a negative width or height. It must be [left, top, width, height]."
    findings.add_at("negative-size", np.flatnonzero((boxes[:, 2] < 0) | (boxes[:, 3] < 0)), place, message)


def usual_point_count(written: Sequence[Sequence[float]]) -> int:
    counts = Counter(len(points) // 3 for points in written if points)
    return max(counts, key=counts.__getitem__, default=0)


def checked_keypoints(written: Sequence[bytes], count: int, place: Place, findings: Findings) -> Floats:
    """[N, count, 3] from `packed` rows. A row with another number of points is reported and stands as zeros."""
    blank = packed((0.0,) * (3 * count))
    wrong = np.flatnonzero(np.fromiter(map(len, written), np.int64, len(written)) != len(blank))
    message = f"`keypoints` must hold {3 * count} numbers: x, y and a third value for each of {count} points."
    findings.add_at("bad-keypoints", wrong, place, message)
    if len(wrong):
        written = [points if len(points) == len(blank) else blank for points in written]
    points = np.frombuffer(bytearray().join(written)).reshape(len(written), count, 3)
    check_magnitude(points, place, findings)
    return points
