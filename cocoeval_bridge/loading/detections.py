"""Parsed predictions of any format, placed on the ground truth's images and checked."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from cocoeval_bridge.core.boxes import box_area
from cocoeval_bridge.core.findings import Findings, Place, refusal
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.run import Detections, ResultBoxes
from cocoeval_bridge.core.written import WrittenShapes
from cocoeval_bridge.formats.parsed import Predictions
from cocoeval_bridge.loading.geometry import Geometries
from cocoeval_bridge.loading.rule import Doubt
from cocoeval_bridge.loading.shape_checks import are_turned_rectangles, check_detections_range, check_few_negative
from cocoeval_bridge.loading.spoiled import check_not_track_ids
from cocoeval_bridge.loading.truth import Truth
from cocoeval_bridge.tasks import ORIENTED
from cocoeval_bridge.tasks.base import Geometry, Task


@dataclass(frozen=True)
class Placed:
    """Detections on their images, in pixels. Their `label` is still the category id as written."""

    detections: Detections
    place: Place
    result_boxes: ResultBoxes
    holds: Collection[Task]  # what they could be scored on besides boxes
    files: Mapping[str, str]  # where there is a file for each image: by the image's name, the file's
    are_turned_rectangles: bool = False  # under the box task: its rows are polygons that are really oriented boxes
    have_four_corners: bool = False  # likewise: they could be


def place_on(
    truth: Truth, predictions: Predictions, task: Task, options: Options, findings: Findings, doubts: list[Doubt]
) -> Placed:
    """What has no image in `truth` is reported and left out."""
    join, parsed = Geometries(truth, predictions, task, options, findings).settled(doubts)
    image = join.rows[parsed.shapes.image]
    joined = image >= 0
    parsed, image = parsed.where(joined), image if joined.all() else image[joined]
    in_fractions = parsed.shapes.frame.fractions
    sizes = truth.images.sizes.take(image, axis=0) if in_fractions or not task.only_boxes else truth.images.sizes[:0]
    if in_fractions and not findings.refused and (sizes == 0).any():
        unsized = truth.images.names[image[np.argmax((sizes == 0).any(axis=1))]]
        message = f"The ground truth gives no size for {unsized}, and predictions in fractions of the image need it."
        remedy = " Put the pictures in an `images` folder beside the labels' folder, and give the folder above them."
        raise refusal("bad-dataset", message if truth.format.has_ids else message + remedy)

    shapes = parsed.shapes.in_pixels(sizes)
    found = Detections(
        image=image, label=shapes.category, boxes=shapes.boxes, area=box_area(shapes.boxes), scores=parsed.scores
    )
    if predictions.score_columns:
        check_not_track_ids(found, shapes.place, truth.objects, findings)
    # Pixels that were taken for fractions make shapes too large to build.
    is_vast = in_fractions and check_detections_range(shapes, sizes, findings)
    check_few_negative(shapes, findings)
    files = {
        truth.images.names[row]: file
        for row, file in zip(join.rows.tolist(), predictions.key_files, strict=False)
        if row >= 0
    }
    if task.only_boxes or is_vast:
        have_four = ORIENTED in parsed.holds or bool(shapes.polygons and (shapes.polygons.lengths == 4).all())
        return Placed(found, shapes.place, "none", parsed.holds, files, are_turned_rectangles(shapes), have_four)
    shapes = task.usual_results(shapes, truth.point_count, findings)
    found, result_boxes = _with_geometry(found, shapes, task, task.geometry(shapes, sizes, truth.point_count, findings))
    return Placed(found, shapes.place, result_boxes, parsed.holds, files)


def _with_geometry(
    found: Detections, shapes: WrittenShapes, task: Task, geometry: Geometry
) -> tuple[Detections, ResultBoxes]:
    """Detections sized by their own shape, unless pycocotools can load them only when their `bbox` sizes them."""
    sized = replace(found, area=geometry.area, **geometry.columns)
    if task.is_polygon or not shapes.has_box.all():
        return replace(sized, boxes=geometry.extent), "none"
    if shapes.json_values is None:  # a text row's box is never given to pycocotools
        return sized, "none"
    return (replace(sized, area=found.area), "gives-size") if task.is_sized_by_box(shapes) else (sized, "left-out")
