"""Checks of labels' and detections' coordinates, for every format."""

import numpy as np

from cocoeval_bridge.core.findings import Findings
from cocoeval_bridge.core.limits import are_few
from cocoeval_bridge.core.ragged import Bools, Ints, owners
from cocoeval_bridge.core.written import WrittenShapes
from cocoeval_bridge.formats.parsed import PointShape
from cocoeval_bridge.formats.syntax.rows import Rows

RANGE_SLACK = 0.01  # Ultralytics' own allowance for rounding
PIXEL_LIKE = 2  # no fraction of an image is this large
MOST_OVERHANG = 3  # in images; most of a model's boxes reach less far, and none ten times as far
RECTANGLES_LOOKED_AT = 20_000
TWO_POINT_POSE = 9  # columns: a class, a box and two points


def labels_out_of_range(written: WrittenShapes, findings: Findings) -> Bools:
    """Report, and give, the labels that should be fractions of the image and are not."""
    outside = np.zeros(len(written), bool)
    if not written.frame.fractions:
        return outside
    boxes, polygons = written.boxes[written.has_box], written.polygons
    outside[written.has_box] = ((boxes < -RANGE_SLACK) | (boxes > 1 + RANGE_SLACK)).any(axis=1)
    largest = boxes.max(initial=0)
    if polygons:  # their points may leave the image, as a box's corners may
        far = ((polygons.points < 1 - PIXEL_LIKE) | (polygons.points > PIXEL_LIKE)).any(axis=1)
        outside[owners(polygons.lengths)[far]] = True
        largest = polygons.points.max(initial=largest)
    cause = "these look like pixels. Divide by" if largest > PIXEL_LIKE else "they must be fractions of"
    message = f"coordinates lie outside 0 to 1; {cause} the image's width and height: `class cx cy w h`."
    findings.add_at("out-of-range", np.flatnonzero(outside), written.place, message)
    return outside


def check_detections_range(shapes: WrittenShapes, sizes: Ints, findings: Findings) -> bool:
    """For detections that were read as fractions. A box may overhang its image several times over; pixels are far
    larger, or are so in most rows. Says whether they were refused."""
    reach = np.zeros(len(shapes))  # each box's largest value, in widths or heights of its image
    for column in range(4):
        np.maximum(reach, np.abs(shapes.boxes[:, column]) / np.maximum(sizes[:, column % 2], 1), out=reach)
    are_most_far = (reach > MOST_OVERHANG).sum() > len(reach) / 2
    outside = np.flatnonzero(reach > (MOST_OVERHANG if are_most_far else 10 * MOST_OVERHANG))
    message = "coordinates look like pixels. Text rows hold fractions of the image's width and height."
    findings.add_at("out-of-range", outside, shapes.place, message)
    return bool(len(outside)) and "out-of-range" not in findings.accepted


def check_few_negative(shapes: WrittenShapes, findings: Findings) -> None:
    """End-to-end detectors leave the odd box inside out. Many are another box format."""
    rows = np.flatnonzero(_are_negative(shapes))
    if are_few(len(rows), len(shapes)):
        message = "a negative width or height. Such a box finds nothing, and is scored as pycocotools scores it."
        findings.add_at("degenerate-detections", rows, shapes.place, message)
    else:
        check_not_negative(shapes, findings)


def check_not_negative(shapes: WrittenShapes, findings: Findings, besides: Bools | None = None) -> None:
    """`shapes` are in pixels. Rows in `besides` have been reported for another fault."""
    negative = _are_negative(shapes)
    rows = np.flatnonzero(negative if besides is None else negative & ~besides)
    message = "the box has a negative width or height. In COCO JSON, `bbox` is [left, top, width, height]."
    findings.add_at("negative-size", rows, shapes.place, message)


def _are_negative(shapes: WrittenShapes) -> Bools:
    return (shapes.boxes[:, 2] < 0) | (shapes.boxes[:, 3] < 0)


def are_turned_rectangles(shapes: WrittenShapes) -> bool:
    """Whether polygons, in pixels, are oriented boxes: all have four corners, most are rectangles, some are turned."""
    if not shapes.polygons or not len(shapes) or (shapes.polygons.lengths != 4).any():
        return False
    corners = shapes.polygons.points.reshape(-1, 4, 2)[:: len(shapes) // RECTANGLES_LOOKED_AT + 1]
    sides = np.roll(corners, -1, axis=1) - corners
    directions = sides / np.maximum(np.linalg.norm(sides, axis=2, keepdims=True), 1e-12)
    cosines = (directions * np.roll(directions, -1, axis=1)).sum(axis=2)  # of the angle at each corner
    is_rectangle = np.abs(cosines).max(axis=1) < 0.05
    is_turned = np.abs(directions[:, 0]).min(axis=1) > 0.02  # its first side follows neither axis
    return bool(is_rectangle.mean() >= 0.9 and (is_rectangle & is_turned).any())


def check_not_pose(rows: Rows, point_shape: PointShape | None, findings: Findings) -> None:
    """Pose rows with two values a point have a polygon's column count: a box, and points that fill it."""
    if point_shape or not len(rows) or rows.width[0] < TWO_POINT_POSE or (rows.width != rows.width[0]).any():
        return
    table = rows.columns(1, rows.width[0] - 1).reshape(len(rows), -1, 2)
    centre, size, points = table[:, :1], np.maximum(table[:, 1:2], 1e-9), table[:, 2:]
    # How far the labelled points go from the centre along each axis; the box's edge is at 0.5.
    reach = np.where((points > 0).all(axis=2, keepdims=True), np.abs(points - centre) / size, 0).max(axis=1)
    fills_box = ((reach > 0.15) & (reach < 0.55)).all(axis=1)
    # Taken for a point, a box's size lies far off the outline. In a polygon no point is special in every row.
    outline = np.delete(table, 1, axis=1)
    low, high = outline.min(axis=1), outline.max(axis=1)
    is_spike = (np.maximum(low - table[:, 1], table[:, 1] - high) > 0.25 * (high - low)).any(axis=1)
    if fills_box.mean() >= 0.8 and is_spike.mean() >= 0.5 and len(rows) > 1:
        message = "and the other rows look like a box with keypoints, not polygons. Give a data.yaml with `kpt_shape`."
        findings.add("looks-like-pose", f"{rows.place(0)} {message}")
