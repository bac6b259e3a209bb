"""The obb task: oriented boxes, or any quadrilaterals, by the IoU of their areas."""

from collections.abc import Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cocoeval_bridge.core.findings import Findings, counted
from cocoeval_bridge.core.limits import FRACTIONS_UP_TO, are_few
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.quadrilaterals import (
    CORNER_VALUES,
    RECTANGLE_VALUES,
    are_crossed,
    boxes_around,
    corners_of_boxes,
    corners_of_rectangles,
    enclosed_area,
)
from cocoeval_bridge.core.ragged import Floats, Ints, offsets_of
from cocoeval_bridge.core.run import Detections, Shapes
from cocoeval_bridge.core.written import NumberRows, Polygons, WrittenShapes, check_magnitude
from cocoeval_bridge.tasks.base import Geometry, Task

NUMBERS = tuple[float, ...]
FULL_TURN = 2 * np.pi + 1e-3  # a larger angle is in degrees
UNCROSSING_ORDERS = ((0, 1, 3, 2), (0, 2, 1, 3))  # the two other ways round four corners


class OrientedTask(Task):
    name, noun, plural = "obb", "oriented box", "oriented boxes"
    label_areas = "polygon areas"
    json_field, json_type = "poly", NUMBERS
    other_json_fields = MappingProxyType({"rbox": NUMBERS, "obb": NUMBERS, "segmentation": list[NUMBERS]})
    json_form = "x and y of four corners; or a centre, a width, a height and an angle in radians"
    is_polygon = True
    trainers_count_crowds = True
    needs_box = False
    overlap = "oriented"
    knobs = ("gaussian", "fits_rectangles")
    reference = "scorers.oriented:OrientedEval"
    reference_change = "overlaps from shapely"

    def compact(self, values: list[Any]) -> Sequence[Any]:
        return NumberRows.of([each if isinstance(each, tuple) else _only_polygon(each) for each in values])

    def joined(self, parts: Sequence[Any]) -> Sequence[Any]:
        return NumberRows.join(parts)

    def decoded(self, written: WrittenShapes, findings: Findings, are_labels: bool = False) -> WrittenShapes:
        values = written.json_values
        assert isinstance(values, NumberRows)
        counts, message = values.lengths, f"an oriented box is {self.json_form}."
        is_known = np.isin(counts, (CORNER_VALUES, RECTANGLE_VALUES)) | ((counts == 0) & written.has_box)
        findings.add_at("bad-corners", np.flatnonzero(~is_known), written.place, message)

        corners, rectangles = np.zeros((len(values), 4, 2)), values.of_length(RECTANGLE_VALUES)
        corners[counts == CORNER_VALUES] = values.of_length(CORNER_VALUES).reshape(-1, 4, 2)
        with np.errstate(all="ignore"):  # what is not finite is reported next
            corners[counts == RECTANGLE_VALUES] = corners_of_rectangles(rectangles, np)
        check_magnitude(corners, written.place, findings)
        in_degrees = np.flatnonzero(counts == RECTANGLE_VALUES)[np.abs(rectangles[:, 4]) > FULL_TURN]
        findings.add_at("bad-corners", in_degrees, written.place, "the angle looks like degrees. Give it in radians.")
        negative = np.flatnonzero(counts == RECTANGLE_VALUES)[(rectangles[:, 2:4] < 0).any(axis=1)]
        if are_labels or not are_few(len(negative), len(values)):
            message = (
                "the box has a negative width or height. Five values are a centre, a width, a height and an angle."
            )
            findings.add_at("negative-size", negative, written.place, message)
        else:
            findings.add_at("degenerate-detections", negative, written.place, "a negative size, read without its sign.")
        has_own = (counts > 0) | ~written.has_box
        polygons = Polygons(corners[has_own].reshape(-1, 2), offsets_of(4 * has_own))
        return replace(written, json_values=None, polygons=polygons if has_own.any() else None, has_box=~has_own)

    def usual_results(self, written: WrittenShapes, point_count: int, findings: Findings) -> WrittenShapes:
        """A model that places each corner on its own may cross a few. Many are corners in another order."""
        if not written.polygons or (written.polygons.lengths != 4).any():
            return written
        corners = written.polygons.points.reshape(-1, 4, 2)
        if 0 < np.abs(corners).max(initial=0) <= FRACTIONS_UP_TO and (corners % 1).any():
            message = "and the other corners lie within 0 to 1. Multiply them by each image's width and height."
            findings.add("boxes-look-normalised", f"{written.place(0)} {message}")
        crossed = np.flatnonzero(are_crossed(corners))
        if not len(crossed) or not are_few(len(crossed), len(corners)):
            return written
        findings.add_at("degenerate-detections", crossed, written.place, "two sides cross, so it finds nothing.")
        corners = corners.copy()
        corners[crossed] = corners[crossed, :1]
        return replace(written, polygons=replace(written.polygons, points=corners.reshape(-1, 2)))

    def geometry(self, written: WrittenShapes, sizes: Ints, point_count: int, findings: Findings) -> Geometry:
        corners = _corners_of(written, findings)
        crossed = np.flatnonzero(are_crossed(corners))
        message = "two sides cross. List the corners in the order that goes round the box, either way."
        findings.add_at("crossed-corners", crossed, written.place, message)
        for order in UNCROSSING_ORDERS:
            reordered = corners[crossed][:, order]
            is_mended = ~are_crossed(reordered)
            corners[crossed[is_mended]], crossed = reordered[is_mended], crossed[~is_mended]
        return Geometry({"corners": corners}, boxes_around(corners, np), enclosed_area(corners))

    def label_area_words(self, options: Options) -> str:
        return "its polygon's area"

    def own_area(self, shapes: Shapes) -> Floats:
        return enclosed_area(_corners(shapes))

    def arrays(self, shapes: Shapes) -> dict[str, NDArray[Any]]:
        return {"corners": _corners(shapes)}

    def json_columns(self, shapes: Shapes, rows: Ints, sizes: Ints | None = None) -> dict[str, Any]:
        columns = {"poly": _corners(shapes)[rows].reshape(-1, CORNER_VALUES)}
        return columns | ({"area": shapes.area[rows]} if isinstance(shapes, Detections) else {})

    def given_boxes(self, shapes: Shapes) -> Floats:
        return _corners(shapes)

    def outlines(self, shapes: Shapes, rows: Ints) -> Floats:
        return _corners(shapes)[rows]


def _only_polygon(segmentation: Any) -> tuple[float, ...]:
    """A `segmentation` is a list of polygons, of which there must be one."""
    return segmentation[0] if len(segmentation or ()) == 1 else ()


def _corners(shapes: Shapes) -> Floats:
    assert shapes.corners is not None
    return shapes.corners


def _corners_of(written: WrittenShapes, findings: Findings) -> Floats:
    """A copy. A row with an upright box alone gets that box's corners."""
    lengths = written.polygons.lengths if written.polygons else np.zeros(len(written), np.int64)
    if written.polygons and (lengths == 4).all():
        return written.polygons.points.reshape(-1, 4, 2).copy()
    message = "an oriented box has four corners. For outlines of more, use `--task segm`."
    findings.add_at("bad-corners", np.flatnonzero((lengths != 0) & (lengths != 4)), written.place, message)
    if len(upright := np.flatnonzero(lengths == 0)):
        count = counted(len(upright), "row")
        findings.add(
            "box-as-corners", f"{written.place(int(upright[0]))}: an upright box stands for itself in {count}."
        )
    corners, rows = corners_of_boxes(written.boxes, np), np.flatnonzero(lengths == 4)
    if written.polygons:
        corners[rows] = written.polygons.take(rows).points.reshape(-1, 4, 2)
    return corners
