"""Predictions as a folder with a YOLO text file for each image."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cocoeval_bridge.findings import Findings, counted, refusal
from cocoeval_bridge.formats.evidence import confident, decisive, sightings
from cocoeval_bridge.formats.folders import absolute, as_unicode, base_name, files_under, split_suffix
from cocoeval_bridge.formats.image_join import NameIndex, fits_by_id, join_images
from cocoeval_bridge.formats.letterbox import check_letterbox
from cocoeval_bridge.formats.mask_checks import checked_masks
from cocoeval_bridge.formats.reruns import check_reruns
from cocoeval_bridge.formats.rows import Rows, read_rows
from cocoeval_bridge.formats.truth import Truth
from cocoeval_bridge.formats.written import ImageKey, Placed
from cocoeval_bridge.formats.yolo_rows import (
    BOX_COLUMNS,
    pixel_boxes,
    pose_columns,
    row_boxes,
    row_keypoints,
    with_whole_classes,
)
from cocoeval_bridge.options import Options
from cocoeval_bridge.run import Detections, Task, box_area, keypoint_boxes
from cocoeval_bridge.segments import Bools, Ints

SCORED_BOX = BOX_COLUMNS + 1
COCO_POSE = (17, 3)


class TextPredictions:
    is_text = True

    def __init__(self, folder: Path, findings: Findings) -> None:
        home = absolute(folder)
        self.name = f"{home.name}/"
        paths = [path for path in files_under(home, {".txt"}) if base_name(path).lower() != "classes.txt"]
        if not paths:
            raise refusal(
                "missing-file",
                f"{folder} holds no predictions.json and no txt files. Validate with save_json=True, or with "
                "save_txt=True "
                "and save_conf=True. For a model that found nothing, give a JSON file that holds [].",
            )
        names = [as_unicode(path[len(home.as_posix()) + 1 :]) for path in paths]
        self.keys = [ImageKey(None, split_suffix(name)[0]) for name in names]
        self.rows = read_rows(paths, [self.name + name for name in names], findings)
        check_reruns(self.rows, findings)

    def place_on(self, truth: Truth, options: Options, findings: Findings) -> Placed:
        file_image = self._join(truth, options, findings)
        point_shape = truth.point_shape or (
            COCO_POSE if (self.rows.width == pose_columns(COCO_POSE) + 1).all() else None
        )
        rows, is_pose = _scored_rows(self.rows, point_shape, options.task, findings)
        joined = file_image[rows.file] >= 0
        rows, is_pose = rows.where(joined), is_pose[joined]
        image = file_image[rows.file]
        sizes = truth.images.sizes.take(image, axis=0)
        if not findings.refused and (sizes == 0).any():
            unsized = truth.images.names[image[np.argmax((sizes == 0).any(axis=1))]]
            raise refusal("bad-dataset", f"The ground truth gives no size for {unsized}, and txt predictions need it.")

        if _score_is_second(rows, image, truth, options, findings):
            rows = _with_score_last(rows)
        scores, is_polygon = rows.column(rows.width - 1), ~is_pose & (rows.width > SCORED_BOX)
        if len(rows) and (scores == np.floor(scores)).all() and scores.max() > 1:
            message = (
                "and every other row end in a whole number: a track id, not a score. Validate with save_conf=True."
            )
            findings.add("track-ids", f"{rows.place(int(np.argmax(scores)))} {message}")
        boxes, polygons = row_boxes(rows, is_polygon, rows.width - 1, sizes, findings)
        found = Detections(
            image=image, label=rows.column(0).astype(np.int64), boxes=boxes, area=box_area(boxes), scores=scores
        )
        if options.task == "keypoints" and point_shape:
            points = row_keypoints(rows, point_shape, sizes)
            found = replace(found, keypoints=points, area=box_area(keypoint_boxes(points)))
        if findings.refused or not check_letterbox(self.name, found, truth, findings):
            _check_range(rows, found, sizes, findings)
        if options.task == "segm" and not findings.refused:
            masks = checked_masks(polygons.segmentations(), sizes, rows.place, findings)
            found = replace(found, masks=masks, area=masks.runs.area)
        if not len(self.rows):
            findings.add("empty-results", f"{self.name} holds no detection, so every AP is 0.")
        tasks: list[Task] = ["keypoints"] if is_pose.any() else ["segm"] if is_polygon.any() else []
        return Placed(found, rows.place, tasks=tasks)

    def _join(self, truth: Truth, options: Options, findings: Findings) -> Ints:
        """A text file is named after its image, or failing that after a COCO image's id."""
        as_ids = [ImageKey(base_name(key.file_name or "")) for key in self.keys]
        way = options.image_ids
        if way is None and truth.format == "COCO JSON" and not any(NameIndex(truth.images.names).fits(self.keys)):
            way = "id" if all(fits_by_id(truth.images.ids, (key.id for key in as_ids))) else None
        keys = as_ids if way == "id" else self.keys
        rows = join_images(self.name, keys, truth, lambda _: 0, replace(options, image_ids=way or "name"), findings)
        shared = np.flatnonzero((rows >= 0) & (np.bincount(rows + 1)[rows + 1] > 1))
        message = (
            "more than one file is for the same image, as when a folder holds several runs. Give one run's folder."
        )
        findings.add_at(
            "ambiguous-image", shared[np.argsort(rows[shared], kind="stable")], self.rows.names.__getitem__, message
        )
        return rows


def _scored_rows(rows: Rows, point_shape: tuple[int, int] | None, task: Task, findings: Findings) -> tuple[Rows, Bools]:
    """The rows that have a class, the task's shape and a score; and which of them are poses."""
    pose = pose_columns(point_shape)
    last, before = rows.column(rows.width - 1), rows.column(np.maximum(rows.width - 2, 0))
    fits = (rows.width == pose + 1) & (pose > 0) | (rows.width >= SCORED_BOX) & (rows.width % 2 == 0) & (
        rows.width != pose
    )
    if point_shape:
        fits &= (rows.width == pose + 1) | (rows.width == SCORED_BOX)
    tracked = ~fits & (rows.width > SCORED_BOX) & (last >= 1) & (last == np.floor(last)) & (before < 1)
    if tracked.any() and tracked.all() and (pose == 0 or (rows.width != pose).all()):
        raise refusal(
            "track-ids", f"{rows.place(0)} and every other row end in a track id. Score a validation run instead."
        )
    unscored = ~fits & ((rows.width == BOX_COLUMNS) | (rows.width == pose) | (rows.width > SCORED_BOX) & (pose == 0))
    message = (
        "no score, and without scores there is no ranking. Validate with save_conf=True. If these are labels, give the "
        "model's predictions instead."
    )
    findings.add_at("no-scores", np.flatnonzero(unscored), rows.place, message)
    form = (
        f"{pose + 1} columns: class, box, points and score"
        if pose
        else "`class cx cy w h score`, or a polygon and score"
    )
    code = "bad-keypoints" if task == "keypoints" else "corrupt-row"
    findings.add_at(
        code, np.flatnonzero(~fits & ~unscored), rows.place, f"wrong number of columns. A prediction is {form}."
    )

    rows = with_whole_classes(rows.where(fits), findings)
    if task == "segm":
        wrong = (rows.width == SCORED_BOX) | (rows.width == pose + 1)
        rows = rows.without(wrong, findings, "bad-mask", "not a polygon, and --task segm needs a mask for each.")
    elif task == "keypoints":
        rows = rows.without(rows.width != pose + 1, findings, "bad-keypoints", f"no keypoints. A prediction is {form}.")
    return rows, rows.width == pose + 1


def _score_is_second(rows: Rows, image: Ints, truth: Truth, options: Options, findings: Findings) -> bool:
    if options.score_column or not len(rows) or (rows.width != SCORED_BOX).any():
        return options.score_column == "second"
    support, inside = [], []
    for score_column, box_column in ((BOX_COLUMNS, 1), (1, 2)):
        best = confident(rows.column(score_column), truth.objects, 2000)
        centred = rows.values[rows.start[best, None] + np.arange(box_column, box_column + 4)]
        boxes = pixel_boxes(centred.copy(), truth.images.sizes[image[best]])
        support.append(len(sightings(truth.objects, best, image[best], boxes)))
        inside.append((np.abs(centred[:, :2] - 0.5) + centred[:, 2:] / 2 < 0.55).all(axis=1).mean() > 0.95)
    second = decisive(support[1], support[0])
    if not second and not decisive(support[0], support[1]) and not inside[0] and inside[1]:
        second = support[1] > support[0] == 0
        if not second and not findings.refused:
            message = (
                "the score could be the last column or the second. Say --score-column last or --score-column second."
            )
            findings.add("ambiguous-score-column", f"{rows.place(0)}: {message}")
    if second:
        findings.add("score-second", f"{counted(len(rows), 'row')} read as `class score cx cy w h`, as the boxes show.")
    return second


def _with_score_last(rows: Rows) -> Rows:
    values = rows.values.copy()
    row, shifted = rows.cells(2, rows.width)
    values[np.arange(len(row)) + (rows.start + 1 - np.searchsorted(row, np.arange(len(rows))))[row]] = shifted
    values[rows.start + rows.width - 1] = rows.column(1)
    return replace(rows, values=values)


def _check_range(rows: Rows, found: Detections, sizes: Ints, findings: Findings) -> None:
    # A box may overhang its image several times over; pixels are far larger, or are so in most rows.
    reach = np.zeros(len(found))
    for column in range(4):
        np.maximum(reach, np.abs(found.boxes[:, column]) / np.maximum(sizes[:, column % 2], 1), out=reach)
    outside = np.flatnonzero(reach > (3 if (reach > 3).sum() > len(reach) / 2 else 30))
    message = "coordinates look like pixels. Text rows hold fractions of the image's width and height."
    findings.add_at("out-of-range", outside, rows.place, message)
    negative = np.flatnonzero((found.boxes[:, 2] < 0) | (found.boxes[:, 3] < 0))
    findings.add_at("negative-size", negative, rows.place, "the box has a negative width or height. Fix the row.")
