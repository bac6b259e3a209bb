"""VisDrone's text files, one for each image: `left,top,width,height,score,category,truncation,occlusion`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from cocoeval_bridge.benchmarks.visdrone import CLASSES, OTHERS, REGIONS, VisDrone
from cocoeval_bridge.core.file_names import split_suffix
from cocoeval_bridge.core.findings import Findings
from cocoeval_bridge.core.options import CategoryIds, ScoreColumn
from cocoeval_bridge.core.run import LabelFormat
from cocoeval_bridge.core.written import Frame, WrittenShapes
from cocoeval_bridge.formats.parsed import ParsedDetections, ParsedTruth, PointShape, ResultFiles
from cocoeval_bridge.formats.syntax.rows import Rows, read_rows
from cocoeval_bridge.formats.syntax.text import first_lines

VISDRONE_LABELS = LabelFormat("VisDrone annotations", crowd_noun="ignored row", only_boxes=True)
BY_CATEGORY = (REGIONS, *CLASSES, OTHERS)  # as its files number them
ALL_CLASSES = (*CLASSES, OTHERS, REGIONS)  # as a run has them: category 0 goes last, so that a YOLO model's indices fit
ROW = re.compile(r"[-+.\deE]+(\s*,\s*[-+.\deE]+){5,7}\s*,?")
FORM = "A VisDrone row is `left,top,width,height,score,category,truncation,occlusion`."
SCORE, CATEGORY = 4, 5
WIDTHS = (6, 8)  # the toolkit reads the first six


def are_its_files(paths: Sequence[str]) -> bool:
    lines = first_lines(paths)
    return sum(bool(ROW.fullmatch(line)) for line in lines) >= max(len(lines), 1) / 2


def parse_labels(paths: Sequence[str], files: Sequence[str], findings: Findings) -> ParsedTruth:
    rows = _read(paths, files, findings)
    shapes = _shapes(rows)
    is_ignored = (rows.column(SCORE) == 0) | (shapes.category >= len(CLASSES))
    return ParsedTruth(
        format=VISDRONE_LABELS,
        name="the annotations",
        benchmark=VisDrone.name,
        remarks=[f"Of the objects, {is_ignored.sum():,} are ignored regions, `others` or marked to be ignored."],
        image_names=[f"{split_suffix(file)[0]}.jpg" for file in files],
        image_sizes=np.zeros((len(files), 2), np.int64),
        class_names=ALL_CLASSES,
        shapes=shapes,
        fields={"iscrowd": is_ignored * 1.0},
    )


class VisDroneResults:
    """One of `parsed.Predictions`."""

    numbering: CategoryIds | Literal["named"] = "named"
    category_names: Mapping[int, str] = dict(enumerate(ALL_CLASSES))
    score_columns: Sequence[ScoreColumn] = ()
    only_oriented = False

    def __init__(self, folder: Path, paths: Sequence[str], findings: Findings) -> None:
        files = ResultFiles(folder, paths)
        self.name, self.keys = files.folder_name, files.image_keys()
        self.key_files: Sequence[str] = files.shown
        self._rows = _read(paths, self.key_files, findings)

    def __len__(self) -> int:
        return len(self._rows)

    def detections(
        self, point_shape: PointShape | None, score_column: ScoreColumn, findings: Findings
    ) -> ParsedDetections:
        return ParsedDetections(shapes=_shapes(self._rows), scores=self._rows.column(SCORE))


def _read(paths: Sequence[str], files: Sequence[str], findings: Findings) -> Rows:
    rows = read_rows(paths, files, findings, lambda line: line.replace(",", " "), FORM)
    rows = rows.without(~np.isin(rows.width, WIDTHS), findings, "corrupt-row", f"too few or too many values. {FORM}")
    is_unknown = ~np.isin(rows.column(CATEGORY), range(len(ALL_CLASSES)))
    return rows.without(is_unknown, findings, "corrupt-row", "VisDrone's categories are 0 to 11.")


def _shapes(rows: Rows) -> WrittenShapes:
    return WrittenShapes(
        place=rows.place,
        image=rows.file,
        category=(rows.column(CATEGORY).astype(np.int64) - 1) % len(ALL_CLASSES),
        frame=Frame("xywh"),
        boxes=rows.columns(0, 4),
        has_box=np.ones(len(rows), bool),
    )
