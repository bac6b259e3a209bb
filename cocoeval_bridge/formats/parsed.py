"""What a format gives to loading: ground truth or predictions, as their files have them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from cocoeval_bridge.core.file_names import names_under, split_suffix
from cocoeval_bridge.core.findings import Findings
from cocoeval_bridge.core.options import CategoryIds, ScoreColumn
from cocoeval_bridge.core.ragged import Bools, Floats, Ints
from cocoeval_bridge.core.run import DEFAULT_BENCHMARK, ImageChecks, LabelFormat
from cocoeval_bridge.core.written import WrittenId, WrittenShapes
from cocoeval_bridge.formats.syntax.rows import Rows
from cocoeval_bridge.tasks.base import Task


class ImageKey(NamedTuple):
    """How predictions name one image."""

    id: WrittenId | None
    file_name: str | None = None


class ResultFiles:
    """A folder's text files of predictions, by the names that messages and the join of images use."""

    def __init__(self, folder: Path, paths: Sequence[str]) -> None:
        self.folder_name = f"{folder.name}/"
        self.names = names_under(folder, paths)
        self.shown = [self.folder_name + name for name in self.names]

    def image_keys(self) -> list[ImageKey]:
        """Where each file is named after its image."""
        return [ImageKey(None, split_suffix(name)[0]) for name in self.names]


class PointShape(NamedTuple):
    points: int  # keypoints an object
    values: int  # numbers a point in text rows: 2 or 3


class OtherFields(Protocol):
    """Annotations' geometry that is parsed only when it is needed, since masks are most of a COCO file."""

    def rows_with(self, task: Task, rows: Ints) -> Bools:
        """Which of these rows have the task's shape."""

    def values(self, task: Task, rows: Ints) -> Sequence[Any]:
        """For `WrittenShapes.json_values`."""


@dataclass(frozen=True, kw_only=True)
class ParsedTruth:
    format: LabelFormat
    name: str  # for messages
    remarks: Sequence[str] = ()  # for `Source.remarks`
    benchmark: str = DEFAULT_BENCHMARK  # the one that the format implies

    image_names: Sequence[str]  # empty where the file gives none
    image_sizes: Ints  # [images, 2], width and height; 0 where the file gives none
    image_ids: Sequence[WrittenId] = ()  # if the format has ids
    image_folder: Path | None = None  # what the names are relative to, where that is known
    image_checks: Sequence[ImageChecks] = ()  # LVIS only
    other_images: Sequence[str] = ()  # names that belong to the split, though the annotations leave them out
    class_names: Sequence[str]
    class_frequencies: Sequence[str] = ()  # LVIS only
    class_ids: Sequence[WrittenId] = ()  # if the format has ids
    # It lists no classes, yet a class with no object counts. So the result files say which there are.
    takes_predicted_classes: bool = False
    has_root: bool = False  # the category with id 0 is the parent of the others

    shapes: WrittenShapes
    # What `shapes.image` and `shapes.category` point into. None: straight into the lists of images and classes.
    image_keys: Sequence[WrittenId] | None = None
    class_keys: Sequence[WrittenId] | None = None
    annotation_ids: Sequence[WrittenId | None] | None = None
    # The objects' numeric fields that the format has, by COCO's names, such as `area`. NaN where one is left out.
    fields: Mapping[str, Floats] = field(default_factory=dict)
    other_fields: OtherFields | None = None
    rows: Rows | None = None  # in a text format, the row of numbers behind each shape

    holds: Collection[Task] = ()  # what it could be scored on besides boxes
    point_shape: PointShape | None = None
    sigmas: Sequence[float] | None = None


@dataclass(frozen=True, kw_only=True)
class ParsedDetections:
    shapes: WrittenShapes  # `image` points into the predictions' `keys`; `category` is the number as written
    scores: Floats
    holds: Collection[Task] = ()  # what they could be scored on besides boxes

    def where(self, kept: Bools) -> "ParsedDetections":
        if kept.all():
            return self
        return replace(self, shapes=self.shapes.where(kept), scores=self.scores[kept])


class Predictions(Protocol):
    """A results file or folder that has been read."""

    name: str  # for messages
    keys: list[ImageKey]  # the images that it names
    key_files: Sequence[str]  # in a format with a file for each image, the file behind each key; else empty
    numbering: CategoryIds | Literal["named"]  # how the format prescribes that categories are numbered
    category_names: Mapping[int, str]  # where it brings its own list
    score_columns: Sequence[ScoreColumn]  # in a text format, where the score could stand; the usual place first
    only_oriented: bool  # its format or its fields say that it has oriented boxes and no others

    def __len__(self) -> int: ...

    def detections(
        self, point_shape: PointShape | None, score_column: ScoreColumn, findings: Findings
    ) -> ParsedDetections:
        """Its rows as columns. Text rows do not say how many points a pose has, nor which column is the score."""
