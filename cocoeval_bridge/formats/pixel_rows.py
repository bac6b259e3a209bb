"""The text files of home-made evaluators. A row starts with a word, and its box is in pixels.

Labels are `class x1 y1 x2 y2 [difficult]` and predictions `class score x1 y1 x2 y2`, with a file for each image;
some tools write a width and a height in place of the second corner. VOC's and Darknet's results have a file for each
class instead, with rows of `image score x1 y1 x2 y2`, and so have DOTA's, with four corners.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from cocoeval_bridge.core.boxes import BOX_FORMATS, BoxFormat
from cocoeval_bridge.core.file_names import base_name, split_suffix
from cocoeval_bridge.core.findings import Findings, refusal
from cocoeval_bridge.core.limits import MAX_CLASSES, are_few
from cocoeval_bridge.core.options import CategoryIds, ScoreColumn
from cocoeval_bridge.core.ragged import Floats
from cocoeval_bridge.core.run import LabelFormat
from cocoeval_bridge.core.written import Frame, WrittenShapes, plain_id
from cocoeval_bridge.formats import dota
from cocoeval_bridge.formats.parsed import ImageKey, ParsedDetections, ParsedTruth, PointShape, ResultFiles
from cocoeval_bridge.formats.syntax.json_data import Distinct
from cocoeval_bridge.formats.syntax.rows import CORRUPT, NUMBERS, Rows, read_rows
from cocoeval_bridge.formats.syntax.text import first_lines
from cocoeval_bridge.formats.voc import note_difficult
from cocoeval_bridge.tasks import ORIENTED

PIXEL_ROWS = LabelFormat("text labels in pixels", crowd_noun="difficult object", only_boxes=True)
CLASS_FILE = re.compile(r"(?:(?:comp\d+_(?:.+?_)?)?det_(?:test|val|trainval|train)|Task2)_(.+)\.txt", re.IGNORECASE)
LABEL_FORM = "A label is `class left top right bottom`, perhaps followed by `difficult`."
ENOUGH_FOR_CORNERS = 8  # rows; a width and a height both pass their corner's coordinates in about one row of four


def look_like_labels(paths: Sequence[str]) -> bool:
    """YOLO's labels have as many columns, but no value as large as a pixel's."""
    rows = [_split(_split_flag(line)[0], 4) for line in first_lines(paths)]
    return any(row and max(map(float, row[1].split())) > 2 for row in rows)


def name_their_classes(paths: Sequence[str]) -> bool:
    rows = [_split(line, 5) for line in first_lines(paths)]
    return sum(bool(row and not NUMBERS.fullmatch(row[0])) for row in rows) > len(rows) / 2


def class_files(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if CLASS_FILE.fullmatch(base_name(path))]


def parse_pixel_labels(
    paths: Sequence[str], files: Sequence[str], class_names: Sequence[str], box_format: BoxFormat | None,
    findings: Findings,
) -> ParsedTruth:  # fmt: skip
    words = Distinct()

    def as_numbers(line: str) -> str:
        """The class's place in `words`, the box, and 1 if it is difficult."""
        if not line.strip():
            return ""
        label, is_difficult = _split_flag(line)
        return f"{_numbered(label, 4, words)} {int(is_difficult)}"

    rows = read_rows(paths, files, findings, as_numbers, LABEL_FORM)
    boxes, difficult, category = rows.columns(1, 4), rows.column(5), rows.column(0).astype(np.int64)
    note_difficult(int(difficult.sum()), findings)
    indices = [index for index in map(plain_id, words) if isinstance(index, int) and index < MAX_CLASSES]
    are_indices = len(indices) == len(words) and not set(words) <= set(class_names)
    frame = Frame(box_format or _corners_or_sizes(boxes, rows))
    return ParsedTruth(
        format=PIXEL_ROWS,
        name="the labels",
        remarks=[f"The labels' boxes were read as {BOX_FORMATS[frame.box_format]}; --gt-box-format says otherwise."],
        image_names=[f"{split_suffix(file)[0]}.jpg" for file in files],
        image_sizes=np.zeros((len(files), 2), np.int64),
        class_names=class_names or (list(map(str, range(max(indices) + 1))) if are_indices else ()),
        class_keys=None if are_indices else list(words),
        shapes=WrittenShapes(
            place=rows.place,
            image=rows.file,
            category=np.array(indices, np.int64)[category] if are_indices else category,
            frame=frame,
            boxes=boxes,
            has_box=np.ones(len(rows), bool),
        ),
        fields={"iscrowd": difficult},
    )


class WordedPredictions:
    """One of `parsed.Predictions`: a file for each image with rows that name a class, or the other way round."""

    numbering: CategoryIds | Literal["named"] = "named"

    def __init__(self, folder: Path, paths: Sequence[str], findings: Findings, has_corners: bool = False) -> None:
        """With `has_corners` they are DOTA's files for each class, whose rows end in four corners."""
        files, words = ResultFiles(folder, paths), Distinct()
        self.name, self.only_oriented = files.folder_name, has_corners
        self.score_columns: Sequence[ScoreColumn] = ("second",) if has_corners else ("second", "last")
        self._by_class = has_corners or bool(class_files(paths))
        shape, count = ("x1 y1 x2 y2 x3 y3 x4 y4", 9) if has_corners else ("left top right bottom", 5)
        form = f"A prediction is `{'image' if self._by_class else 'class'} score {shape}`."

        def as_numbers(line: str) -> str:
            return _numbered(line, count, words) if line.strip() else ""

        self._rows = read_rows(paths, files.shown, findings, as_numbers, form)
        self.key_files: Sequence[str] = () if self._by_class else files.shown
        if self._by_class:
            pattern = dota.CLASS_FILE if has_corners else CLASS_FILE
            classes = [pattern.sub(r"\1", base_name(name)) for name in files.names]
            if len(set(classes)) < len(classes):
                raise refusal("missing-file", f"{self.name} holds several result files for one class. Give one run's.")
            self.keys = [ImageKey(word) for word in words]
        else:
            self.keys, classes = files.image_keys(), list(words)
        self.category_names: Mapping[int, str] = dict(enumerate(classes))

    def __len__(self) -> int:
        return len(self._rows)

    def detections(
        self, point_shape: PointShape | None, score_column: ScoreColumn, findings: Findings
    ) -> ParsedDetections:
        rows, word = self._rows, self._rows.column(0).astype(np.int64)
        if self.only_oriented:
            return ParsedDetections(
                shapes=dota.corner_shapes(rows, 2, word, rows.file), scores=rows.column(1), holds=[ORIENTED]
            )
        score_at, box_at = (1, 2) if score_column == "second" else (5, 1)
        shapes = WrittenShapes(
            place=rows.place,
            image=word if self._by_class else rows.file,
            category=rows.file if self._by_class else word,
            frame=Frame("xyxy", is_prescribed=self._by_class),
            boxes=rows.columns(box_at, 4),
            has_box=np.ones(len(rows), bool),
        )
        return ParsedDetections(shapes=shapes, scores=rows.column(score_at))


def _corners_or_sizes(boxes: Floats, rows: Rows) -> BoxFormat:
    """Corners are always in order, and sizes only by chance."""
    out_of_order = int((boxes[:, 2:] < boxes[:, :2]).any(axis=1).sum())
    if out_of_order and not are_few(out_of_order, len(boxes)):
        return "xywh"
    if 0 < len(boxes) < ENOUGH_FOR_CORNERS:
        message = "could end in a corner or in a size. Say `--gt-box-format xyxy` or `--gt-box-format xywh`."
        raise refusal("ambiguous-box-format", f"{rows.place(0)} and the other labels {message}")
    return "xyxy"


def _split_flag(line: str) -> tuple[str, bool]:
    """A label's line less the word `difficult`, or a 0 or 1 in its place; and whether it is difficult."""
    line = line.strip()
    if line[-2:].lstrip() in ("0", "1") and _split(line, 5):
        return line[:-1].strip(), line[-1] == "1"
    label = re.sub(r"\sdifficult$", "", line, flags=re.IGNORECASE)
    return label, label != line


def _split(line: str, count: int) -> tuple[str, str] | None:
    """The word, which may have spaces in it, and the `count` numbers after it; None for another kind of line."""
    word, *numbers = line.strip().rsplit(None, count) or [""]
    rest = " ".join(numbers)
    if len(numbers) != count or not NUMBERS.fullmatch(rest):
        return None
    # A name may end in a number, as "route 66" does. One with a point, or one after a class index, is a value too many.
    parts = word.split()
    has_one_more = len(parts) > 1 and ("." in parts[-1] or parts[0].isdigit()) and NUMBERS.fullmatch(parts[-1])
    return None if has_one_more else (word, rest)


def _numbered(line: str, count: int, words: Distinct) -> str:
    """The line with its word replaced by that word's place in `words`."""
    row = _split(line, count)
    return f"{words[row[0]]} {row[1]}" if row else CORRUPT
