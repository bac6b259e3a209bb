"""YOLO label files, with what their data.yaml says of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cocoeval_bridge.core.file_names import split_suffix
from cocoeval_bridge.core.findings import Findings, refusal
from cocoeval_bridge.core.option_values import SIGMAS
from cocoeval_bridge.core.ragged import Ints
from cocoeval_bridge.core.run import Images, LabelFormat
from cocoeval_bridge.core.written import plain_id
from cocoeval_bridge.formats.parsed import ParsedTruth, PointShape
from cocoeval_bridge.formats.syntax.rows import Rows
from cocoeval_bridge.formats.yolo.shapes import BOX_COLUMNS, pose_columns, row_shapes, tasks_held, with_whole_classes
from cocoeval_bridge.tasks.base import Task

YOLO_LABELS = LabelFormat("YOLO labels", is_ultralytics_own=True)
MAX_POINTS = 10_000
UNLISTED_SUFFIXES = (".gif", ".jfif", ".jpe", ".pfm", ".pgm", ".ppm")  # pictures that Ultralytics does not look for


def parse_labels(
    rows: Rows, image_of_file: Ints, images: Images, class_names: Sequence[str], point_shape: PointShape | None,
    task: Task, findings: Findings,
) -> ParsedTruth:  # fmt: skip
    """From the rows of all label files. `image_of_file` is each file's row of `images`, which need no ids yet."""
    is_box = rows.width == BOX_COLUMNS
    if point_shape:
        message = f"kpt_shape {list(point_shape)} needs {pose_columns(point_shape)} columns: class, box and points."
        rows = rows.without(~is_box & (rows.width != pose_columns(point_shape)), findings, "bad-keypoints", message)
    else:
        message = (
            "wrong number of columns. A label is `class cx cy w h`, or a class and a polygon of 3 or more points; it "
            "has no score, and pose labels need `kpt_shape` in data.yaml."
        )
        rows = rows.without((rows.width < BOX_COLUMNS) | (rows.width % 2 == 0), findings, "corrupt-row", message)
    rows = with_whole_classes(rows, findings)
    shapes = row_shapes(rows, rows.width, image_of_file[rows.file], point_shape, task)
    return ParsedTruth(
        format=YOLO_LABELS,
        name="the labels",
        image_names=images.names,
        image_sizes=images.sizes,
        image_folder=images.folder,
        class_names=class_names,
        shapes=shapes,
        rows=rows,
        holds=tasks_held(shapes, bool(point_shape)) if point_shape or not shapes.has_box.any() else (),
        point_shape=point_shape,
    )


def note_skipped_images(parsed: ParsedTruth, findings: Findings) -> None:
    """Those that Ultralytics leaves out of a validation, with a line in its log at most."""
    names, shapes, count = parsed.image_names, parsed.shapes, len(parsed.image_names)
    boxes, polygons = (
        np.bincount(shapes.image[kind], minlength=count) > 0 for kind in (shapes.has_box, ~shapes.has_box)
    )
    smaller_side = parsed.image_sizes.min(axis=1)
    reasons = {
        "a side under 10 pixels": (smaller_side > 0) & (smaller_side < 10),
        "this suffix": np.array([split_suffix(name)[1] in UNLISTED_SUFFIXES for name in names]),
        "both boxes and polygons in its label file": boxes & polygons,
    }
    for reason, skipped in reasons.items():
        message = f"Ultralytics skips an image with {reason}. Here its objects count; --subset leaves images out."
        findings.add_at("trainer-skips", np.flatnonzero(skipped), names.__getitem__, message)


def stated_point_shape(settings: Mapping[str, Any], file: str, task: Task) -> PointShape | None:
    """A data.yaml's `kpt_shape`."""
    written = settings.get("kpt_shape")
    if written is None and not task.needs_points:
        return None
    match written:
        case [str(text), "2" | "3" as values] if isinstance(count := plain_id(text), int) and 0 < count <= MAX_POINTS:
            return PointShape(count, int(values))
    raise refusal("bad-dataset", f"{file}: keypoints need `kpt_shape: [points, 2 or 3]`, such as [17, 3].")


def stated_sigmas(settings: Mapping[str, Any], task: Task) -> Sequence[float] | None:
    """A data.yaml's `kpt_oks_sigmas`."""
    written = settings.get("kpt_oks_sigmas") if task.needs_points else None
    return None if written is None else SIGMAS.read("sigmas", written)
