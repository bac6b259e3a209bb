"""Predictions as a YOLO text file for each image: a label's row, and a score."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from cocoeval_bridge.core.findings import Findings, refusal
from cocoeval_bridge.core.limits import are_few
from cocoeval_bridge.core.options import CategoryIds, ScoreColumn
from cocoeval_bridge.core.ragged import expand
from cocoeval_bridge.formats.parsed import ParsedDetections, PointShape, ResultFiles
from cocoeval_bridge.formats.syntax.rows import Rows, read_rows
from cocoeval_bridge.formats.yolo.shapes import BOX_COLUMNS, pose_columns, row_shapes, tasks_held, with_whole_classes
from cocoeval_bridge.tasks.base import Task

SCORED_BOX = BOX_COLUMNS + 1
SCORED_TRIANGLE = 8  # columns: a class, three points and a score
COCO_POSE = PointShape(17, 3)


class TextPredictions:
    """One of `parsed.Predictions`."""

    numbering: CategoryIds | Literal["named"] = "zero-based"
    only_oriented = False  # a row of four corners is also a polygon

    def __init__(self, folder: Path, paths: Sequence[str], task: Task, findings: Findings) -> None:
        """The files at `paths`, which lie under `folder`."""
        files = ResultFiles(folder, paths)
        self.name, self.keys = files.folder_name, files.image_keys()
        self.key_files: Sequence[str] = files.shown
        self.category_names: Mapping[int, str] = {}
        self._rows, self._task = read_rows(paths, self.key_files, findings), task
        only_boxes = len(self._rows) and (self._rows.width == SCORED_BOX).all()
        self.score_columns: Sequence[ScoreColumn] = ("last", "second") if only_boxes else ("last",)

    def __len__(self) -> int:
        return len(self._rows)

    def detections(
        self, point_shape: PointShape | None, score_column: ScoreColumn, findings: Findings
    ) -> ParsedDetections:
        if point_shape is None and (self._rows.width == pose_columns(COCO_POSE) + 1).all():
            point_shape = COCO_POSE  # no polygon has that many columns and a score
        rows = self._rows if point_shape else _with_empty_masks_filled(self._rows, findings)
        rows = with_whole_classes(_scored_rows(rows, point_shape, self._task, findings), findings)
        rows = _with_score_last(rows) if score_column == "second" else rows
        stop = rows.width - 1
        shapes = row_shapes(rows, stop, rows.file, point_shape, self._task)
        holds = tasks_held(shapes, bool((stop == pose_columns(point_shape)).any()))
        return ParsedDetections(shapes=shapes, scores=rows.column(stop), holds=holds)


def _with_empty_masks_filled(rows: Rows, findings: Findings) -> Rows:
    """Among polygons, Ultralytics up to 8.4.100 writes an empty mask with under 3 points. It gets 3, all at 0."""
    if (rows.width > SCORED_BOX).sum() <= len(rows) / 2:
        return rows
    two_points = rows.width == SCORED_BOX  # or a box, if there are many
    empty = np.flatnonzero(np.isin(rows.width, (2, 4)) | (two_points & are_few(two_points.sum(), len(rows))))
    if not len(empty):
        return rows
    findings.add_at("degenerate-detections", empty, rows.place, "an empty mask, which finds nothing.")
    filled, start, width = np.zeros((len(empty), SCORED_TRIANGLE)), rows.start.copy(), rows.width.copy()
    filled[:, 0], filled[:, -1] = rows.column(0)[empty], rows.column(rows.width - 1)[empty]
    start[empty], width[empty] = len(rows.values) + SCORED_TRIANGLE * np.arange(len(empty)), SCORED_TRIANGLE
    return replace(rows, values=np.append(rows.values, filled), start=start, width=width)


def _scored_rows(rows: Rows, point_shape: PointShape | None, task: Task, findings: Findings) -> Rows:
    """The rows that have a class, a shape and a score. The others are reported, with the likeliest cause."""
    pose = pose_columns(point_shape)
    if point_shape:
        fits = (rows.width == SCORED_BOX) | (rows.width == pose + 1)
        form = f"{pose + 1} columns: class, box, points and score"
    else:
        fits = (rows.width >= SCORED_BOX) & (rows.width % 2 == 0)
        form = "`class cx cy w h score`, or a polygon and score"
    if fits.all():
        return rows

    last, before = rows.column(rows.width - 1), rows.column(np.maximum(rows.width - 2, 0))
    has_score_then_id = (before < 1) & (last >= 1) & (last == np.floor(last))
    ends_in_id = (rows.width > SCORED_BOX) & (rows.width != pose) & has_score_then_id
    if (~fits & ends_in_id).all():
        message = "and every other row end in a track id. Score a validation run instead."
        raise refusal("track-ids", f"{rows.place(0)} {message}")
    is_label = (rows.width == BOX_COLUMNS) | ((rows.width == pose) if point_shape else (rows.width > SCORED_BOX))
    message = (
        "no score, and without scores there is no ranking. Validate with save_conf=True. If these are labels, give the "
        "model's predictions instead."
    )
    findings.add_at("no-scores", np.flatnonzero(~fits & is_label), rows.place, message)
    code = "bad-keypoints" if task.needs_points else "corrupt-row"
    message = f"wrong number of columns. A prediction is {form}."
    findings.add_at(code, np.flatnonzero(~fits & ~is_label), rows.place, message)
    return rows.where(fits)


def _with_score_last(rows: Rows) -> Rows:
    """Each row's second value moved to its end."""
    values = rows.values.copy()
    _, after_score = expand(rows.start + 2, rows.width - 2)
    values[after_score - 1] = rows.values[after_score]
    values[rows.start + rows.width - 1] = rows.column(1)
    return replace(rows, values=values)
