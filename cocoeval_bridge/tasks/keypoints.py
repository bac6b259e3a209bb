"""The keypoints task: poses, by object keypoint similarity (OKS)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cocoeval_bridge.core.boxes import box_area, from_corners, to_corners
from cocoeval_bridge.core.findings import Findings, refusal
from cocoeval_bridge.core.grid import ALL_AREAS, COCO_AREAS, Grid
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.ragged import Bools, Floats, Ints
from cocoeval_bridge.core.run import Objects, Shapes, SigmaRule
from cocoeval_bridge.core.written import NumberRows, WrittenShapes, are_usable, check_magnitude
from cocoeval_bridge.tasks.base import Geometry, StatedField, Task

BATCH_POSES = 1_000  # which stay in the cache
# Divided as pycocotools divides them, which decides their last bit.
COCO_SIGMAS = tuple(
    each / 10
    for each in (0.26, 0.25, 0.25, 0.35, 0.35, 0.79, 0.79, 0.72, 0.72, 0.62, 0.62, 1.07, 1.07, 0.87, 0.87, 0.89, 0.89)
)
# Which of COCO's 17 points are joined in a picture: the face, the arms, the trunk and the legs.
SKELETON = (
    (0, 1), (0, 2), (1, 3), (2, 4), (5, 7), (7, 9), (6, 8), (8, 10), (5, 6), (5, 11), (6, 12), (11, 12), (11, 13),
    (13, 15), (12, 14), (14, 16),
)  # fmt: skip


class KeypointTask(Task):
    name, noun, plural = "keypoints", "keypoint", "keypoints"
    measure = "OKS"
    label_areas = "areas from boxes"
    json_field, json_type = "keypoints", tuple[float, ...]
    json_form = "x, y and a third value for each point"
    dict_key = "keypoints"
    needs_points = True
    own_options = ("sigmas", "area_factor")
    grid = Grid(areas=(ALL_AREAS, *COCO_AREAS[2:]), max_dets=(20,))
    recall_by_cap = False
    overlap = "keypoints"
    knobs = ("sigmas", "oks_box_share", "counts_ignored")
    reference_pools_classes = False

    def compact(self, values: list[Any]) -> Sequence[Any]:
        return NumberRows.of(values)

    def joined(self, parts: Sequence[Any]) -> Sequence[Any]:
        return NumberRows.join(parts)

    def geometry(self, written: WrittenShapes, sizes: Ints, point_count: int, findings: Findings) -> Geometry:
        points, values = written.points, written.json_values
        if isinstance(values, NumberRows):
            point_count = point_count or int(values.lengths.max(initial=0)) // 3 or 1
            points = _poses(values, point_count)
        assert points is not None
        if not are_usable(points):
            points, lacking = points.copy(), np.flatnonzero(np.isnan(points[:, 0, 2]))
            needed = f"{point_count} keypoints; in JSON that is {3 * point_count} numbers, as x, y and a third value"
            findings.add_at("bad-keypoints", lacking, written.place, f"needs {needed}.")
            points[lacking] = 0
            check_magnitude(points, written.place, findings)
        extent = _extent(points)
        return Geometry({"keypoints": points}, extent, box_area(extent))

    def usual_results(self, written: WrittenShapes, point_count: int, findings: Findings) -> WrittenShapes:
        values = written.json_values
        if not isinstance(values, NumberRows) or not values or (values.lengths != 2 * point_count).any():
            return written
        message = "and the other results have x and y alone for each point. OKS never uses a result's third value."
        findings.add("two-value-points", f"{written.place(0)} {message}")
        points = values.numbers.reshape(len(values), point_count, 2)
        return replace(written, json_values=None, points=np.pad(points, ((0, 0), (0, 0), (0, 1)), constant_values=1))

    def label_area_words(self, options: Options) -> str:
        return f"{options['area_factor']:g} of its box's area"

    def label_area(self, geometry: Geometry, boxes: Floats, options: Options) -> Floats:
        return box_area(boxes) * options["area_factor"]  # stands in for the mask's area, which OKS expects

    def unusable_labels(self, geometry: Geometry, stated: StatedField) -> Bools:
        counts = stated("num_keypoints", "their labelled points were counted")
        return np.where(np.isnan(counts), _labelled_points(geometry.columns["keypoints"]), counts) == 0

    def sigmas(
        self, stated: Sequence[float] | None, point_count: int, has_areas: bool, options: Options, findings: Findings
    ) -> tuple[tuple[float, ...], list[str]]:
        """The user's, else data.yaml's, else COCO's for 17 points, else Ultralytics' 1/K."""
        if given := options["sigmas"] or stated:
            sigmas, origin = tuple(given), "those of --sigmas" if options["sigmas"] else "data.yaml's"
        elif point_count == len(COCO_SIGMAS):
            sigmas, origin = COCO_SIGMAS, "COCO's"
        else:
            sigmas, origin = (1 / point_count,) * point_count, f"1/{point_count} each"
            message = f"COCO has no sigmas for {point_count} points, so each is 1/{point_count}, as in Ultralytics."
            findings.add("default-sigmas", f"{message} Give yours with `--sigmas`.")
        if len(sigmas) != point_count:
            message = f"There are {len(sigmas)} sigmas for {point_count} keypoints. Give one for each."
            raise refusal("bad-keypoints", message)
        area = "each annotation's `area`" if has_areas else f"{options['area_factor']:g} of each label's box area"
        return sigmas, [f"OKS uses {area}; the sigmas are {origin}."]

    def other_sigmas(
        self, stated: Sequence[float] | None, point_shape: tuple[int, int] | None, options: Options
    ) -> dict[SigmaRule, tuple[float, ...]]:
        """Ultralytics takes COCO's for the shape [17, 3] alone. The user's own hold under every convention."""
        if options["sigmas"] or not point_shape:
            return {}
        count = point_shape[0]
        by_shape = COCO_SIGMAS if point_shape == (len(COCO_SIGMAS), 3) else (1 / count,) * count
        return {"by-shape": by_shape, "stated-or-by-shape": tuple(stated or by_shape)}

    def own_area(self, shapes: Shapes) -> Floats:
        return box_area(_extent(_points(shapes)))

    def given_boxes(self, shapes: Shapes) -> Floats:
        return to_corners(shapes.boxes if isinstance(shapes, Objects) else _extent(_points(shapes)))

    def arrays(self, shapes: Shapes) -> dict[str, NDArray[Any]]:
        return {"points": _points(shapes)}

    def json_columns(self, shapes: Shapes, rows: Ints, sizes: Ints | None = None) -> dict[str, Any]:
        points = _points(shapes)[rows]
        columns: dict[str, Any] = {"keypoints": points.reshape(len(rows), 3 * points.shape[1])}
        if isinstance(shapes, Objects):  # COCOeval ignores an object by this count, whatever its points say
            columns["num_keypoints"] = np.where(shapes.ignore[rows], 0, np.maximum(_labelled_points(points), 1))
        return columns

    def strokes(self, shapes: Shapes, row: int, size: tuple[int, int]) -> list[Floats]:
        points = _points(shapes)[row]
        limbs = SKELETON if len(points) == len(COCO_SIGMAS) else ()
        parts = [*map(list, limbs), *([each] for each in range(len(points)))]
        return [points[each, :2] for each in parts if (points[each, 2] > 0).all()]


def _points(shapes: Shapes) -> Floats:
    assert shapes.keypoints is not None
    return shapes.keypoints


def _poses(rows: NumberRows, point_count: int) -> Floats:
    """[N, points, 3]; NaN for a row with another number of points."""
    whole = rows.of_length(3 * point_count).reshape(-1, point_count, 3)
    if len(whole) == len(rows):
        return whole
    poses = np.full((len(rows), point_count, 3), np.nan)
    poses[rows.lengths == 3 * point_count] = whole
    return poses


def _labelled_points(points: Floats) -> Ints:
    return (points[..., 2] > 0).sum(axis=1)


def _extent(points: Floats) -> Floats:
    corners = np.empty((len(points), 4))
    for start in range(0, len(points), BATCH_POSES):
        rows = slice(start, start + BATCH_POSES)
        by_point = points[rows, :, :2].transpose(1, 2, 0).copy()  # NumPy reduces far faster along the first axis
        corners[rows, :2], corners[rows, 2:] = by_point.min(axis=0).T, by_point.max(axis=0).T
    return from_corners(corners)
