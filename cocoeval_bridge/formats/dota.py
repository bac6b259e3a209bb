"""DOTA's text files: `labelTxt`, and results with a file for each class."""

import re
from collections.abc import Sequence

import numpy as np

from cocoeval_bridge.benchmarks.base import Benchmark
from cocoeval_bridge.benchmarks.dota import Dota, DotaCountingDifficult
from cocoeval_bridge.core.file_names import base_name, split_suffix
from cocoeval_bridge.core.findings import Findings
from cocoeval_bridge.core.quadrilaterals import CORNER_VALUES
from cocoeval_bridge.core.ragged import Ints
from cocoeval_bridge.core.run import LabelFormat
from cocoeval_bridge.core.written import Polygons, WrittenShapes
from cocoeval_bridge.formats.parsed import ParsedTruth
from cocoeval_bridge.formats.syntax.json_data import Distinct
from cocoeval_bridge.formats.syntax.rows import CORRUPT, NUMBERS, Rows, read_rows
from cocoeval_bridge.formats.syntax.text import first_lines
from cocoeval_bridge.tasks import ORIENTED

DOTA_LABELS = LabelFormat("DOTA labels", crowd_noun="difficult object", only_oriented=True)
LABEL_FORM = "A label is x and y of four corners, a class name, and perhaps a number that says if it is difficult."
PREFIX = "Task1_"
HEADER = re.compile(r"\s*(#.*|[A-Za-z][\w ]*:.*)?")  # such as `gsd:0.146`; or a comment, or a blank line
CLASS_FILE = re.compile(rf"(?:{PREFIX})?(.+)\.txt", re.IGNORECASE)
# In the order of Ultralytics' data sets, which is how its predictions number them.
CLASSES = (
    "plane", "ship", "storage-tank", "baseball-diamond", "tennis-court", "basketball-court", "ground-track-field",
    "harbor", "bridge", "large-vehicle", "small-vehicle", "helicopter", "roundabout", "soccer-ball-field",
    "swimming-pool", "container-crane", "airport", "helipad",
)  # fmt: skip
ENOUGH_FOR_DOTA = 6  # of its class names; fewer may be any aerial data set's
PATCH_NAME = re.compile(r"__[0-9.]+__\d+___\d+")  # as the devkit and Ultralytics name a part of a split image


def look_like_labels(paths: Sequence[str]) -> bool:
    """A list of images may lie among them, with a word a line."""
    return any(map(is_label, first_lines(paths, skipping=lambda line: _is_header(line) or len(line.split()) == 1)))


def is_label(line: str) -> bool:
    """It starts with four corners and a word."""
    values = line.split()
    if len(values) <= CORNER_VALUES or NUMBERS.fullmatch(values[CORNER_VALUES]):
        return False
    return bool(NUMBERS.fullmatch(" ".join(values[:CORNER_VALUES])))


def class_files(paths: Sequence[str]) -> list[str]:
    """The files for each class among `paths`; none if they are of another format.

    YOLO's rows for an image have ten columns too, but start with a class index and hold fractions.
    """
    named = [path for path in paths if base_name(path).lower().startswith(PREFIX.lower())]
    lines = first_lines(named or paths)
    rows = [line.rsplit(None, CORNER_VALUES + 1) for line in lines]
    rows = [row for row in rows if len(row) == CORNER_VALUES + 2 and NUMBERS.fullmatch(" ".join(row[1:]))]
    in_pixels = [row for row in rows if max(map(float, row[2:])) > 3 and len(row[0].split()) == 1]
    if named:
        return named if in_pixels or (not lines and len(named) == len(paths)) else []
    scored = sum(0 <= float(row[1]) <= 1 for row in in_pixels)
    return list(paths) if scored > max(len(rows), 1) / 2 else []


def parse_labels(
    paths: Sequence[str], files: Sequence[str], class_names: Sequence[str], chosen: Benchmark | None,
    findings: Findings,
) -> ParsedTruth:  # fmt: skip
    """The files at `paths`, which messages call `files`. `chosen` is the benchmark that the user named."""
    words = Distinct()

    def as_numbers(line: str) -> str:
        """The corners, the class's place in `words`, and the flag."""
        if _is_header(line):
            return ""
        values = re.sub(r"\sdifficult\s*$", " 1", line, flags=re.IGNORECASE).split()
        if len(values) <= CORNER_VALUES:
            return CORRUPT
        has_flag = len(values) > CORNER_VALUES + 1 and NUMBERS.fullmatch(values[-1])
        name, flag = (values[CORNER_VALUES:-1], values[-1]) if has_flag else (values[CORNER_VALUES:], "0")
        if len(name) > 1 and any(map(NUMBERS.fullmatch, name)):  # a number too many, and no name with spaces
            return CORRUPT
        return f"{' '.join(values[:CORNER_VALUES])} {words[_as_dota_spells(' '.join(name))]} {flag}"

    rows = read_rows(paths, files, findings, as_numbers, LABEL_FORM)
    of_version = _dota_classes(list(words), (chosen if isinstance(chosen, Dota) else Dota).class_counts)
    users_spelling = {_as_dota_spells(name): name for name in class_names}
    is_later = len(of_version) in DotaCountingDifficult.class_counts
    later = (
        "The labels have a class that DOTA 1.0 lacks, so version 1.5's rules apply; --benchmark dota says otherwise."
    )
    return ParsedTruth(
        format=DOTA_LABELS,
        name="the labels",
        benchmark=(DotaCountingDifficult if is_later else Dota).name,
        remarks=[later] if is_later and not chosen else [],
        image_names=[f"{split_suffix(file)[0]}.png" for file in files],
        image_sizes=np.zeros((len(files), 2), np.int64),
        class_names=class_names or of_version,
        takes_predicted_classes=not (class_names or of_version),
        class_keys=[users_spelling.get(word, word) for word in words],
        shapes=corner_shapes(rows, 0, rows.file, rows.column(CORNER_VALUES).astype(np.int64)),
        fields={"iscrowd": rows.column(CORNER_VALUES + 1)},
        holds=[ORIENTED],
    )


def corner_shapes(rows: Rows, first: int, image: Ints, category: Ints) -> WrittenShapes:
    """From rows whose corners begin at column `first`."""
    polygons = Polygons(rows.columns(first, CORNER_VALUES).reshape(-1, 2), 4 * np.arange(len(rows) + 1, dtype=np.int64))
    boxes, has_box = np.zeros((len(rows), 4)), np.zeros(len(rows), bool)
    return WrittenShapes(
        place=rows.place, image=image, category=category, boxes=boxes, has_box=has_box, polygons=polygons
    )


def _is_header(line: str) -> bool:
    return bool(HEADER.fullmatch(line))


def _as_dota_spells(name: str) -> str:
    plain = re.sub("[ _]", "-", name.lower())
    return plain if plain in CLASSES else name


def _dota_classes(used: Sequence[str], counts: Sequence[int]) -> Sequence[str]:
    """All classes of the version that these are from; none if they are another data set's."""
    fitting = (CLASSES[:count] for count in counts if set(used) <= set(CLASSES[:count]))
    return next(fitting, ()) if len(used) >= ENOUGH_FOR_DOTA else ()
