"""The geometry of YOLO text rows, for labels and predictions alike."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cocoeval_bridge.findings import Findings
from cocoeval_bridge.formats.rows import Rows
from cocoeval_bridge.masks.segmentations import Segmentation
from cocoeval_bridge.run import from_corners
from cocoeval_bridge.segments import Bools, Floats, Ints, offsets_of

BOX_COLUMNS = 5
CORNER_COLUMNS = 9


@dataclass(frozen=True)
class Polygons:
    points: Floats  # [P, 2], in pixels
    offsets: Ints

    @classmethod
    def of(cls, rows: Rows, stop: Ints, sizes: Ints) -> "Polygons":
        """From columns 1 up to `stop`, on images of `sizes`."""
        row, values = rows.cells(1, stop)
        return cls(values.reshape(-1, 2) * sizes[row[::2]], offsets_of((stop - 1) // 2))

    def boxes(self) -> Floats:
        if not len(self.points):
            return np.zeros((0, 4))
        extremes = [each.reduceat(self.points, self.offsets[:-1]) for each in (np.minimum, np.maximum)]
        return from_corners(np.hstack(extremes))

    def segmentations(self) -> list[Segmentation]:
        flat, cuts = self.points.ravel(), (2 * self.offsets).tolist()
        return [[flat[start:stop]] for start, stop in pairwise(cuts)]

    def are_oriented_boxes(self) -> bool:
        """All are rectangles, and some are turned."""
        if not len(self.points) or (np.diff(self.offsets) != 4).any():
            return False
        corners = self.points.reshape(-1, 4, 2)
        sides = np.roll(corners, -1, axis=1) - corners
        directions = sides / np.maximum(np.linalg.norm(sides, axis=2, keepdims=True), 1e-12)
        square = np.abs((directions * np.roll(directions, -1, axis=1)).sum(axis=2)).max(axis=1) < 0.05
        turned = np.abs(directions[:, 0]).min(axis=1) > 0.02
        return bool(square.mean() >= 0.9 and (square & turned).any())


def pixel_boxes(centred: Floats, sizes: Ints) -> Floats:
    """[N, 4] fractions (cx, cy, w, h) turned in place into pixel xywh, unrounded and unclipped."""
    for axis in (0, 1):
        centred[:, axis] -= centred[:, axis + 2] / 2
        centred[:, axis::2] *= sizes[:, axis, None]
    return centred


def row_boxes(rows: Rows, is_polygon: Bools, stop: Ints, sizes: Ints, findings: Findings) -> tuple[Floats, Polygons]:
    """Each row's box, a polygon's being the one around it, and the polygons."""
    polygons = Polygons.of(rows.where(is_polygon), stop[is_polygon], sizes[is_polygon])
    if is_polygon.all() and polygons.are_oriented_boxes():
        findings.add(
            "oriented-boxes", f"{rows.place(0)} and the other rows are oriented boxes, which are not supported."
        )
    boxes = pixel_boxes(rows.columns(1, 4), sizes)
    boxes[is_polygon] = polygons.boxes()
    return boxes, polygons


def row_keypoints(rows: Rows, point_shape: tuple[int, int], sizes: Ints) -> Floats:
    """[N, points, 3] in pixels. Points with no third value are labelled unless negative."""
    count, values = point_shape
    points = rows.columns(BOX_COLUMNS, count * values).reshape(-1, count, values)
    third = points[..., 2:] if values == 3 else 2.0 * (points >= 0).all(axis=2, keepdims=True)
    return np.concatenate([points[..., :2] * sizes[:, None], third], axis=2)


def pose_columns(point_shape: tuple[int, int] | None) -> int:
    """The width of a pose label row; 0 where the data set has no keypoints."""
    return BOX_COLUMNS + point_shape[0] * point_shape[1] if point_shape else 0


def with_whole_classes(rows: Rows, findings: Findings) -> Rows:
    label = rows.column(0)
    message = "the first column must be a class index: a whole number from 0."
    return rows.without((label < 0) | (label != np.floor(label)), findings, "corrupt-row", message)
