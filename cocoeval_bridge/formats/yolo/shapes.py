"""The shapes in YOLO text rows, for labels and predictions alike.

A row is a class index and then, in fractions of the image: a box as `cx cy w h`; or a polygon's points; or a box and
a pose's points.
"""

import numpy as np

from cocoeval_bridge.core.findings import Findings
from cocoeval_bridge.core.ragged import Bools, Floats, Ints, offsets_of
from cocoeval_bridge.core.written import Frame, Polygons, WrittenShapes
from cocoeval_bridge.formats.parsed import PointShape
from cocoeval_bridge.formats.syntax.rows import Rows
from cocoeval_bridge.tasks import KEYPOINTS, MASKS, ORIENTED
from cocoeval_bridge.tasks.base import Task

BOX_COLUMNS = 5  # with the class
FRAME = Frame("cxcywh", fractions=True)


def pose_columns(point_shape: PointShape | None) -> int:
    """The width of a pose label row; 0 where the data set has no keypoints."""
    return BOX_COLUMNS + point_shape.points * point_shape.values if point_shape else 0


def with_whole_classes(rows: Rows, findings: Findings) -> Rows:
    label = rows.column(0)
    message = "the first column must be a class index: a whole number from 0."
    return rows.without((label < 0) | (label != np.floor(label)), findings, "corrupt-row", message)


def row_shapes(rows: Rows, stop: Ints, image: Ints, point_shape: PointShape | None, task: Task) -> WrittenShapes:
    """The shape in each row's columns up to `stop`."""
    is_pose = stop == pose_columns(point_shape)
    is_polygon = ~is_pose & (stop > BOX_COLUMNS)
    polygons = None
    if is_polygon.any():
        ends = np.where(is_polygon, stop, 1)
        polygons = Polygons(rows.cells(1, ends)[1].reshape(-1, 2), offsets_of((ends - 1) // 2))
    return WrittenShapes(
        place=rows.place,
        image=image,
        category=rows.column(0).astype(np.int64),
        frame=FRAME,
        boxes=rows.columns(1, 4),
        has_box=~is_polygon,
        polygons=polygons,
        points=_points(rows, is_pose, point_shape) if task.needs_points and point_shape else None,
    )


def tasks_held(shapes: WrittenShapes, has_poses: bool) -> list[Task]:
    """What the rows could be scored on besides boxes."""
    if has_poses:
        return [KEYPOINTS]
    if not shapes.polygons:
        return []
    return [ORIENTED if (shapes.polygons.lengths == 4).all() else MASKS]


def _points(rows: Rows, is_pose: Bools, point_shape: PointShape) -> Floats:
    """[N, points, 3]. Points with no third value are labelled unless negative."""
    count, values = point_shape
    written = rows.where(is_pose).columns(BOX_COLUMNS, count * values).reshape(-1, count, values)
    if values == 2:
        written = np.concatenate([written, 2.0 * (written >= 0).all(axis=2, keepdims=True)], axis=2)
    if is_pose.all():
        return written
    points = np.full((len(rows), count, 3), np.nan)
    points[is_pose] = written
    return points
