"""Parsed ground truth of any format, joined within itself and checked."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.benchmarks.base import Benchmark
from cocoeval_bridge.core.boxes import box_area
from cocoeval_bridge.core.findings import Findings, counted, refusal
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.ragged import Floats, Ints
from cocoeval_bridge.core.run import Classes, Images, LabelFormat, Objects
from cocoeval_bridge.core.written import check_magnitude
from cocoeval_bridge.formats.parsed import ParsedTruth, PointShape
from cocoeval_bridge.loading.label_join import annotation_ids, joined_lists
from cocoeval_bridge.loading.shape_checks import (
    are_turned_rectangles,
    check_not_negative,
    check_not_pose,
    labels_out_of_range,
)
from cocoeval_bridge.tasks import MASKS
from cocoeval_bridge.tasks.base import Geometry, Task


@dataclass(frozen=True)
class Truth:
    """Ground truth before predictions are joined to it."""

    format: LabelFormat
    benchmark: str
    images: Images
    classes: Classes
    objects: Objects
    holds: Collection[Task]  # what it could be scored on besides boxes
    point_shape: PointShape | None
    sigmas: Sequence[float] | None  # the data set's own
    has_own_areas: bool  # none had to be made from a box
    has_image_names: bool  # else its ids stand in for them
    has_root: bool  # its first category is Roboflow's: no class, but the parent of all the others
    only_oriented: bool  # it has oriented boxes, and no others
    other_images: Sequence[str] = ()  # as `ParsedTruth.other_images`

    @property
    def point_count(self) -> int:
        return self.point_shape.points if self.point_shape else 0


def checked_truth(parsed: ParsedTruth, task: Task, options: Options, findings: Findings) -> Truth:
    has_shape = task.only_boxes or (task.is_polygon and parsed.format.only_oriented)
    if (parsed.format.only_boxes or parsed.format.only_oriented) and not has_shape:
        held = "oriented boxes" if parsed.format.only_oriented else "boxes"
        message = f"holds {held} only, so it cannot be scored with `--task {task.name}`."
        raise refusal("bad-option", f"The ground truth ({parsed.format.name}) {message}")
    images, classes, image, label = joined_lists(parsed, options["class_agnostic"], findings)
    rows = np.flatnonzero((image >= 0) & (label >= 0))
    ids = annotation_ids(parsed, findings)
    if task.needs_points and not parsed.point_shape:
        message = f"holds no {task.plural}, so it cannot be scored with `--task {task.name}`."
        raise refusal("bad-keypoints", f"{parsed.name} {message}")
    if parsed.rows is not None:
        if not task.is_polygon:
            check_not_pose(parsed.rows, parsed.point_shape, findings)
        repeats = parsed.rows.repeats()
        message = "repeats an earlier row exactly, and counts once."
        findings.add_at("duplicate-label", np.flatnonzero(repeats), parsed.shapes.place, message)
        rows = rows[~repeats[rows]]
    if not parsed.format.has_ids:  # its files have no order of their own, so they take the images'
        rows = rows[np.argsort(image[rows], kind="stable")]

    labels = _Labels(parsed, rows, images.sizes[image[rows]], findings)
    columns = labels.columns(task, BENCHMARKS[parsed.benchmark], options)
    objects = Objects(image=image[rows], label=label[rows], **columns)
    objects = objects if ids is None else replace(objects, ids=ids[rows])
    return Truth(
        format=parsed.format,
        benchmark=parsed.benchmark,
        images=images,
        classes=classes,
        objects=objects,
        holds=parsed.holds,
        point_shape=parsed.point_shape,
        sigmas=parsed.sigmas,
        has_own_areas=labels.has_own_areas,
        has_image_names=any(parsed.image_names),
        has_root=parsed.has_root and not (objects.label == 0).any(),
        only_oriented=parsed.format.only_oriented or are_turned_rectangles(labels.shapes),
        other_images=parsed.other_images,
    )


class _Labels:
    """The rows of parsed ground truth that are scored, on images of `sizes`."""

    def __init__(self, parsed: ParsedTruth, rows: Ints, sizes: Ints, findings: Findings) -> None:
        self.parsed, self.rows, self.sizes, self.findings = parsed, rows, sizes, findings
        self.has_own_areas = False  # as `Truth.has_own_areas`; `columns` finds out
        written = parsed.shapes.take(rows)
        check_magnitude(written.boxes, written.place, findings)
        outside = labels_out_of_range(written, findings)
        self.shapes = written.in_pixels(sizes)
        check_not_negative(self.shapes, findings, besides=outside)

    def columns(self, task: Task, benchmark: Benchmark, options: Options) -> dict[str, Any]:
        """For `Objects`, all but the image and the class."""
        shapes, findings = self.shapes, self.findings
        geometry = self._geometry(task, np.arange(len(shapes)))
        if task.needs_box:
            message = "needs a `bbox`: [left, top, width, height]."
            findings.add_at("bad-json", np.flatnonzero(~shapes.has_box), shapes.place, message)
        boxes = np.where(shapes.has_box[:, None] & (not task.is_polygon), shapes.boxes, geometry.extent)
        if task.only_boxes and shapes.polygons:
            count = counted(int(np.count_nonzero(shapes.polygons.lengths)), "polygon label")
            findings.add("polygon-as-box", f"{count}: each counts as the box around it.")

        area = self._areas(task, geometry, boxes, options)
        crowd = np.nan_to_num(self._stated("iscrowd", "none of them is taken as a crowd")) != 0
        ignore = benchmark.ignored(np.nan_to_num(self._stated("ignore")) != 0, crowd, shapes.place, findings)
        ignore |= task.unusable_labels(geometry, self._stated)
        return {"boxes": boxes, "area": area, "crowd": crowd, "ignore": ignore, **geometry.columns}

    def _geometry(self, task: Task, among: Ints) -> Geometry:
        shapes = self.shapes if len(among) == len(self.shapes) else self.shapes.take(among)
        others = self.parsed.other_fields
        if others and not task.only_boxes:
            shapes = replace(shapes, json_values=others.values(task, self.rows[among]))
            shapes = task.decoded(shapes, self.findings, are_labels=True)
        point_count = self.parsed.point_shape.points if self.parsed.point_shape else 0
        return task.geometry(shapes, self.sizes[among], point_count, self.findings)

    def _areas(self, task: Task, geometry: Geometry, boxes: Floats, options: Options) -> Floats:
        """As stated; else the mask's, which is what COCO's `area` means; else as the task has it."""
        repair = f"each got its mask's pixel count, or with no mask {task.label_area_words(options)}"
        area = self._stated("area", repair)
        is_placeholder = len(area) > 1 and (area == 0).all() and (box_area(boxes) > 0).all()
        unusable = np.flatnonzero((area < 0) | is_placeholder)
        code, remedy = "unusable-area", f"which pycocotools would take at its word; {repair}"
        if task.needs_points:  # here the area sets AP itself, not only the size ranges
            code, remedy = "bad-keypoints", "and OKS is measured against it. Give the true area, or leave it out"
        self.findings.add_at(code, unusable, self.shapes.place, f"`area` is negative, or 0 throughout, {remedy}.")
        area[unusable] = np.nan
        unstated = np.flatnonzero(np.isnan(area))
        area[unstated] = task.label_area(geometry, boxes, options)[unstated]
        check_magnitude(area, self.shapes.place, self.findings)
        others = self.parsed.other_fields
        if others and task.needs_box:  # a shape that needs no box has its own area already
            masked = unstated[others.rows_with(MASKS, self.rows[unstated])]
            area[masked] = self._geometry(MASKS, masked).area if len(masked) else 0
            unstated = np.setdiff1d(unstated, masked)
        self.has_own_areas = not len(unstated)
        return area

    def _stated(self, name: str, repair: str | None = None) -> Floats:
        """A `tasks.base.StatedField`. A field that the format does not have is no fault."""
        if name not in self.parsed.fields:
            return np.full(len(self.rows), np.nan)
        values = self.parsed.fields[name][self.rows]
        if repair and len(lacking := np.flatnonzero(np.isnan(values))):
            message = f"no `{name}` in {counted(len(lacking), 'annotation')}; {repair}."
            self.findings.add("missing-field", f"{self.shapes.place(int(lacking[0]))}: {message}")
        return values
