"""A split of a YOLO data set as ground truth."""

from collections.abc import Sequence

import numpy as np

from cocoeval_bridge.findings import Findings, counted, refusal
from cocoeval_bridge.formats.folders import relative_names
from cocoeval_bridge.formats.image_headers import image_sizes
from cocoeval_bridge.formats.label_files import find_labels
from cocoeval_bridge.formats.layouts import Layout
from cocoeval_bridge.formats.mask_checks import checked_masks
from cocoeval_bridge.formats.rows import Rows, read_rows
from cocoeval_bridge.formats.truth import Truth, number_classes, number_images
from cocoeval_bridge.formats.yolo_rows import (
    BOX_COLUMNS,
    CORNER_COLUMNS,
    pose_columns,
    row_boxes,
    row_keypoints,
    with_whole_classes,
)
from cocoeval_bridge.options import Options
from cocoeval_bridge.run import Images, Objects, Task, box_area
from cocoeval_bridge.segments import Bools

RANGE_SLACK = 0.01  # Ultralytics' own allowance for rounding
PIXEL_LIKE = 2


def read_yolo_truth(layout: Layout, paths: Sequence[str], options: Options, findings: Findings) -> Truth:
    """The images at `paths` with their labels."""
    folder, names = relative_names(paths)
    ids, order = number_images(names)
    paths, names = [paths[row] for row in order], [names[row] for row in order]
    images = Images(ids, names, image_sizes(paths, names, findings), folder)
    classes, point_shape = number_classes(layout.class_names or ()), _point_shape(layout, options.task)

    found = {image: label for image, label in enumerate(find_labels(paths, names, findings)) if label}
    home = f"{layout.folder.as_posix()}/"
    places = [
        path.removeprefix(home) if path.startswith(home) else "/".join(path.split("/")[-3:]) for path in found.values()
    ]
    rows = _checked(
        read_rows(list(found.values()), places, findings), len(classes), point_shape, options.task, findings
    )

    image = np.array(list(found), np.int64)[rows.file]
    sizes, is_polygon = images.sizes[image], _is_polygon(rows, point_shape)
    boxes, polygons = row_boxes(rows, is_polygon, rows.width, sizes, findings)
    area, masks, keypoints, unlabelled = box_area(boxes), None, None, None
    if options.task == "segm":
        masks = checked_masks(polygons.segmentations(), sizes, rows.place, findings)
        area = masks.runs.area
    elif options.task == "keypoints" and point_shape:
        keypoints = row_keypoints(rows, point_shape, sizes)
        area, unlabelled = area * options.area_factor, keypoints[..., 2].max(axis=1) <= 0
    elif is_polygon.any():
        findings.add(
            "polygon-as-box", f"{counted(is_polygon.sum(), 'polygon label')}: each counts as the box around it."
        )

    objects = Objects(
        image=image,
        label=rows.column(0).astype(np.int64),
        boxes=boxes,
        area=area,
        crowd=np.zeros(len(rows), bool),
        masks=masks,
        keypoints=keypoints,
        unlabelled=unlabelled,
    )
    tasks: list[Task] = ["keypoints"] if point_shape else ["segm"] if len(rows) and is_polygon.all() else []
    sigmas = layout.settings.get("kpt_oks_sigmas") if options.task == "keypoints" else None
    return Truth("YOLO labels", images, classes, objects, point_shape, Options.of({"sigmas": sigmas}).sigmas, tasks)


def _point_shape(layout: Layout, task: Task) -> tuple[int, int] | None:
    written = layout.settings.get("kpt_shape")
    if written is None and task != "keypoints":
        return None
    match written:
        case [str(count), "2" | "3" as values] if count.isascii() and count.isdigit() and 0 < int(count[:6]) <= 10_000:
            return int(count), int(values)
    raise refusal(
        "bad-dataset", f"{layout.source.name}: keypoints need `kpt_shape: [points, 2 or 3]`, such as [17, 3]."
    )


def _is_polygon(rows: Rows, point_shape: tuple[int, int] | None) -> Bools:
    return (rows.width > BOX_COLUMNS) & (rows.width % 2 == 1) & (point_shape is None)


def _checked(rows: Rows, class_count: int, point_shape: tuple[int, int] | None, task: Task, findings: Findings) -> Rows:
    if point_shape:
        fits = (rows.width == pose_columns(point_shape)) | ((rows.width == BOX_COLUMNS) & (task == "bbox"))
        message = f"kpt_shape {list(point_shape)} needs {pose_columns(point_shape)} columns: class, box and points."
        rows = rows.without(~fits, findings, "bad-keypoints", message)
    else:
        message = (
            "wrong number of columns. A label is `class cx cy w h`, or a class and a polygon of 3 or more points; it "
            "has no score, and pose labels need `kpt_shape` in data.yaml."
        )
        rows = rows.without((rows.width != BOX_COLUMNS) & ~_is_polygon(rows, None), findings, "corrupt-row", message)
        _check_not_pose(rows, findings)
    if task == "segm":
        message = "not a polygon, and --task segm needs a mask for every object. Score boxes, or label it."
        rows = rows.without(~_is_polygon(rows, point_shape), findings, "bad-mask", message)

    rows = with_whole_classes(rows, findings)
    message = f"the class is not among the data set's {class_count} (0 to {class_count - 1}). Fix the row or the names."
    rows = rows.without(rows.column(0) >= class_count, findings, "corrupt-row", message)
    _check_range(rows, _is_polygon(rows, point_shape), findings)
    return rows.without(_repeats(rows), findings, "duplicate-label", "repeats an earlier row exactly, and counts once.")


def _check_range(rows: Rows, is_polygon: Bools, findings: Findings) -> None:
    row, values = rows.cells(1, np.where(is_polygon, rows.width, BOX_COLUMNS))
    # A polygon's points may leave the image, as a box's corners may.
    slack = np.where(is_polygon[row], PIXEL_LIKE - 1, RANGE_SLACK)
    outside = np.unique(row[(values < -slack) | (values > 1 + slack)])
    cause = "these look like pixels. Divide by" if values.max(initial=0) > PIXEL_LIKE else "they must be fractions of"
    message = f"coordinates lie outside 0 to 1; {cause} the image's width and height: `class cx cy w h`."
    findings.add_at("out-of-range", outside, rows.place, message)
    negative = np.setdiff1d(np.flatnonzero(~is_polygon & (rows.columns(3, 2) < 0).any(axis=1)), outside)
    findings.add_at("negative-size", negative, rows.place, "the box has a negative width or height. Fix the row.")


def _check_not_pose(rows: Rows, findings: Findings) -> None:
    """Pose rows with two values a point have a polygon's column count: a box, and points that fill it."""
    if not len(rows) or rows.width[0] <= CORNER_COLUMNS or (rows.width != rows.width[0]).any():
        return
    table = rows.columns(1, rows.width[0] - 1).reshape(len(rows), -1, 2)
    points, size = table[:, 2:], np.maximum(table[:, 1:2], 1e-9)
    reach = np.where((points > 0).all(axis=2, keepdims=True), np.abs(points - table[:, :1]) / size, 0).max(axis=1)
    if ((reach > 0.15) & (reach < 0.55)).all(axis=1).mean() >= 0.8 and len(rows) >= 5:
        message = "and the other rows look like a box with keypoints, not polygons. Give a data.yaml with `kpt_shape`."
        findings.add("looks-like-pose", f"{rows.place(0)} {message}")


def _repeats(rows: Rows) -> Bools:
    data, size = (rows.values + 0.0).tobytes(), rows.values.itemsize
    first_row: dict[tuple[int, bytes], int] = {}
    spans = enumerate(zip(rows.file.tolist(), (rows.start * size).tolist(), (rows.width * size).tolist(), strict=True))
    return np.array([first_row.setdefault((file, data[at : at + n]), row) != row for row, (file, at, n) in spans], bool)
