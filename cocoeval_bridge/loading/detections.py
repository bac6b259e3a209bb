"""Parsed predictions of any format, placed on the ground truth's images and checked."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from cocoeval_bridge.core.boxes import box_area
from cocoeval_bridge.core.findings import Findings, Place, refusal
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.ragged import Ints
from cocoeval_bridge.core.run import Detections, ResultBoxes
from cocoeval_bridge.core.written import WrittenShapes
from cocoeval_bridge.formats.parsed import ParsedDetections, Predictions
from cocoeval_bridge.loading.evidence import confident, sightings
from cocoeval_bridge.loading.image_join import join_files_to_images, join_images
from cocoeval_bridge.loading.letterbox import check_letterboxed_boxes, check_letterboxed_keypoints
from cocoeval_bridge.loading.score_column import check_not_track_ids, score_is_second
from cocoeval_bridge.loading.shape_checks import check_detections_range, check_not_negative, check_not_oriented
from cocoeval_bridge.loading.truth import Truth
from cocoeval_bridge.tasks.base import Geometry, Task


@dataclass(frozen=True)
class Placed:
    """Detections on their images, in pixels. Their `label` is still the category id as written."""

    detections: Detections
    place: Place
    result_boxes: ResultBoxes
    holds: Collection[Task]  # what they could be scored on besides boxes


def place_on(truth: Truth, predictions: Predictions, task: Task, options: Options, findings: Findings) -> Placed:
    """What has no image in `truth` is reported and left out."""
    parsed = predictions.detections(truth.point_shape, options["score_column"] or "last", findings)
    image = _images_of_keys(truth, predictions, parsed, task, options, findings)[parsed.shapes.image]
    joined = image >= 0
    parsed, image = parsed.where(joined), image if joined.all() else image[joined]
    in_fractions = parsed.shapes.frame.fractions
    sizes = truth.images.sizes.take(image, axis=0) if in_fractions or not task.only_boxes else truth.images.sizes[:0]
    if in_fractions and not findings.refused and (sizes == 0).any():
        unsized = truth.images.names[image[np.argmax((sizes == 0).any(axis=1))]]
        raise refusal("bad-dataset", f"The ground truth gives no size for {unsized}, and txt predictions need it.")
    if parsed.rows is not None:
        if not options["score_column"] and score_is_second(parsed.rows, image, truth, findings):
            parsed = predictions.detections(truth.point_shape, "second", Findings()).where(joined)
        check_not_track_ids(parsed, findings)

    shapes = parsed.shapes.in_pixels(sizes)
    check_not_oriented(shapes, findings)
    found = Detections(
        image=image, label=shapes.category, boxes=shapes.boxes, area=box_area(shapes.boxes), scores=parsed.scores
    )
    is_letterboxed = (
        in_fractions and not findings.refused and check_letterboxed_boxes(predictions.name, found, truth, findings)
    )
    if not is_letterboxed:
        if in_fractions:
            check_detections_range(shapes, sizes, findings)
        check_not_negative(shapes, findings)
    if task.only_boxes or any(
        each.code in ("out-of-range", "letterbox-coordinates") and each.severity == "refused" for each in findings.items
    ):  # pixels taken for fractions would make vast masks
        return Placed(found, shapes.place, "none", parsed.holds)

    found, result_boxes = _with_geometry(found, shapes, task, task.geometry(shapes, sizes, truth.point_count, findings))
    if in_fractions and not is_letterboxed and not findings.refused:
        check_letterboxed_keypoints(predictions.name, found, truth, findings)
    return Placed(found, shapes.place, result_boxes, parsed.holds)


def _images_of_keys(
    truth: Truth, predictions: Predictions, parsed: ParsedDetections, task: Task, options: Options, findings: Findings
) -> Ints:
    def support(image_rows: Ints) -> int:
        rows = confident(parsed.scores, truth.objects)
        best, largest = parsed.shapes.take(rows), truth.images.sizes.max(axis=0)
        boxes = best.boxes if best.has_box.all() else task.rough_extent(best, largest, truth.point_count)
        return len(sightings(truth.objects, rows, image_rows[best.image], boxes))

    if predictions.key_files:
        return join_files_to_images(predictions, truth, options["image_ids"], findings)
    return join_images(predictions.name, predictions.keys, truth, support, options["image_ids"], findings)


def _with_geometry(
    found: Detections, shapes: WrittenShapes, task: Task, geometry: Geometry
) -> tuple[Detections, ResultBoxes]:
    """Detections sized by their own shape, unless pycocotools can load them only when their `bbox` sizes them."""
    sized = replace(found, area=geometry.area, **geometry.columns)
    if not shapes.has_box.all():
        return replace(sized, boxes=geometry.extent), "none"
    if shapes.json_values is None:  # a text row's box is never given to pycocotools
        return sized, "none"
    return (replace(sized, area=found.area), "gives-size") if task.is_sized_by_box(shapes) else (sized, "left-out")
