"""DOTA's text files: `labelTxt`, and results with a file for each class."""

import re
from collections.abc import Sequence

import numpy as np

from cocoeval_bridge.core.file_names import base_name, split_suffix
from cocoeval_bridge.core.findings import Findings
from cocoeval_bridge.core.quadrilaterals import CORNER_VALUES
from cocoeval_bridge.core.run import LabelFormat
from cocoeval_bridge.core.written import Polygons, WrittenShapes
from cocoeval_bridge.formats.parsed import ParsedTruth
from cocoeval_bridge.formats.syntax.json_data import Distinct
from cocoeval_bridge.formats.syntax.rows import NUMBERS, Rows, read_rows
from cocoeval_bridge.formats.syntax.text import first_lines
from cocoeval_bridge.tasks import ORIENTED

DOTA_LABELS = LabelFormat("DOTA labels", crowd_noun="difficult object", only_oriented=True)
LABEL_FORM = "A label is x and y of four corners, a class name, and perhaps a number that says if it is difficult."
CLASS_FILE = re.compile(r"(?:Task1_)?(.+)\.txt", re.IGNORECASE)
# In the order of Ultralytics' data sets, which is how its predictions number them.
CLASSES = (
    "plane", "ship", "storage-tank", "baseball-diamond", "tennis-court", "basketball-court", "ground-track-field",
    "harbor", "bridge", "large-vehicle", "small-vehicle", "helicopter", "roundabout", "soccer-ball-field",
    "swimming-pool", "container-crane", "airport", "helipad",
)  # fmt: skip
CLASS_COUNTS = (15, 16, 18)  # of versions 1.0, 1.5 and 2.0
ENOUGH_FOR_DOTA = 6  # of its class names; fewer may be any aerial data set's
PATCH_NAME = re.compile(r"__[0-9.]+__\d+___\d+")  # as the devkit and Ultralytics name a part of a split image


def look_like_labels(paths: Sequence[str]) -> bool:
    rows = [line.split() for line in first_lines(paths, skipping=_is_header)]
    return any(
        len(row) > CORNER_VALUES and NUMBERS.fullmatch(" ".join(row[:8])) and not NUMBERS.fullmatch(row[8])
        for row in rows
    )


def are_class_files(paths: Sequence[str]) -> bool:
    """YOLO's rows for an image have ten columns too, but start with a class index and hold fractions."""
    if any(base_name(path).lower().startswith("task1_") for path in paths):
        return True
    rows = [line.rsplit(None, CORNER_VALUES + 1) for line in first_lines(paths)]
    rows = [row for row in rows if len(row) == CORNER_VALUES + 2 and NUMBERS.fullmatch(" ".join(row[1:]))]
    in_pixels = [0 <= float(row[1]) <= 1 and max(map(float, row[2:])) > 3 and len(row[0].split()) == 1 for row in rows]
    return sum(in_pixels) > max(len(rows), 1) / 2


def parse_labels(
    paths: Sequence[str], files: Sequence[str], class_names: Sequence[str], findings: Findings
) -> ParsedTruth:
    words = Distinct()

    def as_numbers(line: str) -> str:
        values = line.split()
        if _is_header(line) or len(values) <= CORNER_VALUES:
            return "" if _is_header(line) else "?"
        has_flag = len(values) > CORNER_VALUES + 1 and NUMBERS.fullmatch(values[-1])
        name, flag = (values[CORNER_VALUES:-1], values[-1]) if has_flag else (values[CORNER_VALUES:], "0")
        if len(name) > 1 and any(map(NUMBERS.fullmatch, name)):  # a number too many, and no name with spaces
            return "?"
        return f"{' '.join(values[:CORNER_VALUES])} {words[' '.join(name)]} {flag}"

    rows = read_rows(paths, files, findings, as_numbers, LABEL_FORM)
    own = _dota_classes(list(words))
    return ParsedTruth(
        format=DOTA_LABELS,
        name="the labels",
        benchmark="dota-1.5" if len(own) > CLASS_COUNTS[0] else "dota",
        image_names=[f"{split_suffix(file)[0]}.png" for file in files],
        image_sizes=np.zeros((len(files), 2), np.int64),
        class_names=class_names or own,
        class_keys=list(words),
        shapes=corner_shapes(rows, 0, rows.file, rows.column(CORNER_VALUES).astype(np.int64)),
        fields={"iscrowd": rows.column(CORNER_VALUES + 1)},
        holds=[ORIENTED],
    )


def corner_shapes(rows: Rows, first: int, image: np.ndarray, category: np.ndarray) -> WrittenShapes:
    """From rows whose corners begin at column `first`."""
    polygons = Polygons(rows.columns(first, CORNER_VALUES).reshape(-1, 2), 4 * np.arange(len(rows) + 1, dtype=np.int64))
    boxes, has_box = np.zeros((len(rows), 4)), np.zeros(len(rows), bool)
    return WrittenShapes(
        place=rows.place, image=image, category=category, boxes=boxes, has_box=has_box, polygons=polygons
    )


def _is_header(line: str) -> bool:
    """Such as `imagesource:GoogleEarth` and `gsd:0.146`; or a blank line."""
    return not line.strip() or (len(line.split()) <= CORNER_VALUES and not NUMBERS.match(line))


def _dota_classes(used: Sequence[str]) -> Sequence[str]:
    """All classes of the version that these are from; none if they are another data set's."""
    fitting = (CLASSES[:count] for count in CLASS_COUNTS if set(used) <= set(CLASSES[:count]))
    return next(fitting, ()) if len(used) >= ENOUGH_FOR_DOTA else ()
