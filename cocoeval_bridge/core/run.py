"""A Run: the images, labelled objects and detections of one evaluation, as NumPy columns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from cocoeval_bridge.core.findings import Finding
from cocoeval_bridge.core.masks.segmentations import Masks
from cocoeval_bridge.core.ragged import Bools, Floats, Ints
from cocoeval_bridge.core.written import items_at

ImageId = int | str
# What became of the `bbox` of mask or keypoint results. pycocotools loads polygon results only if it sizes them.
ResultBoxes = Literal["none", "left-out", "gives-size"]
# Which OKS sigmas a tool takes: the run's; those that follow from data.yaml's `kpt_shape`; or first data.yaml's own.
SigmaRule = Literal["given", "by-shape", "stated-or-by-shape"]
DEFAULT_BENCHMARK = "coco"
ALL_CLASSES = "all classes"
EVERY_ROW = slice(None)
UNSTATED: Any = np.zeros(0)  # stands for a column that has its default in every row
_Rows = TypeVar("_Rows", bound="Shapes")


def _items(values: Sequence[Any], index: Ints) -> list[Any]:
    return items_at(values, index) if values else []


class ImageChecks(NamedTuple):
    """LVIS looks for only some classes in each image: those that have objects there, and the `absent`."""

    absent: Sequence[int]  # category ids
    partly_labelled: Sequence[int]  # not all their objects have a label


@dataclass(frozen=True)
class Images:
    """In rising id order, which is the order in which COCOeval breaks score ties."""

    ids: Sequence[ImageId]
    names: Sequence[str]  # file names, with as much of the folder as tells them apart
    sizes: Ints  # [I, 2], width and height after EXIF rotation; 0 where a COCO file gives none
    folder: Path | None = None  # what `names` are relative to, where that is known
    checks: Sequence[ImageChecks] = ()  # for each image, if the labels are LVIS'

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, index: Ints) -> "Images":
        ids, names, checks = (_items(each, index) for each in (self.ids, self.names, self.checks))
        return Images(ids, names, self.sizes[index], self.folder, checks)


@dataclass(frozen=True)
class Classes:
    """In rising COCO category id order."""

    ids: Sequence[int]
    names: Sequence[str]
    frequencies: Sequence[str] = ()  # LVIS' groups: r, c or f for rare, common and frequent

    def __len__(self) -> int:
        return len(self.ids)


def told_apart(names: Sequence[str]) -> list[str]:
    """A name that several classes have gets each one's index."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(names)]


@dataclass(frozen=True, kw_only=True)
class Shapes:
    """The columns that objects and detections share. Rows keep their file order."""

    image: Ints  # [N], a row of Images
    label: Ints  # [N], a row of Classes
    boxes: Floats  # [N, 4], left, top, width, height in pixels
    area: Floats  # [N], what the size ranges test
    masks: Masks | None = None
    keypoints: Floats | None = None  # [N, points, 3], x, y, visibility
    corners: Floats | None = None  # [N, 4, 2], of an oriented box; `boxes` then holds the upright box around it

    def __post_init__(self) -> None:
        # The engine packs both into one key. Before NumPy 2, integers on Windows have 32 bits unless told otherwise.
        for name in ("image", "label"):
            object.__setattr__(self, name, getattr(self, name).astype(np.int64, copy=False))

    def __len__(self) -> int:
        return len(self.image)

    def take(self: _Rows, index: Ints) -> _Rows:
        """The given rows, in the given order."""
        columns = {each.name: getattr(self, each.name) for each in fields(self)}
        taken: dict[str, Any] = {
            name: column.take(index) if isinstance(column, Masks) else column.take(index, axis=0)
            for name, column in columns.items()
            if column is not None
        }
        return replace(self, **taken)

    def followed_by(self: _Rows, other: _Rows) -> _Rows:
        """These rows and then the other's, with the columns that both have."""
        pairs = {each.name: (getattr(self, each.name), getattr(other, each.name)) for each in fields(self)}
        joined: dict[str, Any] = {
            name: None
            if own is None or more is None
            else own + more
            if name == "masks"
            else np.concatenate([own, more])
            for name, (own, more) in pairs.items()
        }
        return replace(self, **joined)


@dataclass(frozen=True, kw_only=True)
class Objects(Shapes):
    """Neither a crowd nor an ignored object has to be found, and a detection that takes one is not false."""

    crowd: Bools  # COCO's crowds and VOC's difficult objects: any number of detections may take one
    ignore: Bools = field(
        default_factory=lambda: UNSTATED
    )  # one detection may take it; under COCO's rules, a person with no labelled keypoint
    ids: Ints = field(
        default_factory=lambda: UNSTATED
    )  # the annotations' own ids where those are distinct whole numbers, else from 1 in file order

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ignore is UNSTATED:
            object.__setattr__(self, "ignore", np.zeros(len(self), bool))
        if self.ids is UNSTATED:
            object.__setattr__(self, "ids", np.arange(1, len(self) + 1, dtype=np.int64))


@dataclass(frozen=True, kw_only=True)
class Detections(Shapes):
    scores: Floats
    tie_order: Ints | None = None  # another tool's observed order of equal scores, where a convention replays it


@dataclass(frozen=True)
class LabelFormat:
    """What other code needs to know of a format of ground truth."""

    name: str
    has_ids: bool = False  # it numbers its images and categories, so those ids mean something to other programs
    has_areas: bool = False  # it states each object's area
    crowd_noun: str | None = None  # what it calls the objects that COCOeval gets as crowds, if it has any
    only_boxes: bool = False
    only_oriented: bool = False
    is_pycocotools_own: bool = False  # plain pycocotools can open the user's file itself
    is_ultralytics_own: bool = False  # Ultralytics can validate on it
    is_described_by_name: bool = False  # a sentence need not say what it has of crowds and areas


COCO_JSON = LabelFormat("COCO JSON", has_ids=True, has_areas=True, crowd_noun="crowd", is_pycocotools_own=True)


@dataclass(frozen=True)
class Source:
    """Where a run came from and how it was read."""

    label_format: LabelFormat = COCO_JSON
    ground_truth: Path | None = None  # None for data given in memory
    predictions: Path | None = None  # the JSON file or txt folder that was read
    working_folder: Path | None = None  # where the data set was found by a path that is relative to it
    split: str | None = None
    pictures: "Images | None" = None  # all of the split's, if their files gave the names or sizes
    remarks: Sequence[str] = ()  # choices made in reading that need no action
    methods: Sequence[str] = ()  # those of the remarks that belong in a paper's methods section
    category_map: Mapping[int, int] = field(default_factory=dict)  # a prediction's id as written -> category id
    result_boxes: ResultBoxes = "none"
    has_final_order: bool = False  # the predictions are in a benchmark's own files, whose order of rows it goes by
    options: Mapping[str, object] = field(default_factory=dict)  # the reading options, defaults included

    @property
    def format(self) -> str:
        return self.label_format.name


@dataclass(frozen=True)
class Run:
    """Checked once when it is read, then trusted."""

    task: str  # a key of `tasks.TASKS`
    images: Images
    classes: Classes
    objects: Objects
    detections: Detections
    sigmas: tuple[float, ...] = ()  # keypoints only
    source: Source = Source()
    findings: tuple[Finding, ...] = ()
    benchmark: str = DEFAULT_BENCHMARK  # a key of `benchmarks.BENCHMARKS`
    other_sigmas: Mapping[SigmaRule, tuple[float, ...]] = field(default_factory=dict)  # where they are not `sigmas`

    def __repr__(self) -> str:
        return f"Run({self.task}, {', '.join(f'{count} {name}' for name, count in self.counts.items())})"

    @property
    def counts(self) -> dict[str, int]:
        return {"images": len(self.images), "objects": len(self.objects), "detections": len(self.detections)}

    def take(self, objects: Ints, detections: Ints) -> "Run":
        """The same images and classes with only these rows."""
        return replace(self, objects=self.objects.take(objects), detections=self.detections.take(detections))

    def without_crowds(self) -> "Run":
        source = replace(self.source, options={**self.source.options, "crowds": False})  # for a record to repeat it
        return replace(self, objects=self.objects.take(np.flatnonzero(~self.objects.crowd)), source=source)

    def as_one_class(self) -> "Run":
        """Every row in one class, in its file order."""
        objects = replace(self.objects, label=np.zeros_like(self.objects.label))
        detections = replace(self.detections, label=np.zeros_like(self.detections.label))
        return replace(self, classes=Classes([1], [ALL_CLASSES]), objects=objects, detections=detections)

    def pooled(self) -> "Run":
        """As one class, with the rows class by class as COCOeval pools them, so that ties fall alike."""
        rows = (np.argsort(each.label, kind="stable") for each in (self.objects, self.detections))
        return self.take(*rows).as_one_class()

    def occupied_images(self, objects: Ints | slice = EVERY_ROW, detections: Ints | slice = EVERY_ROW) -> Ints:
        """The images, rising, on which any of these rows lies."""
        return np.union1d(self.objects.image[objects], self.detections.image[detections])

    def with_classes(self, kept: Ints) -> "Run":
        """Only the classes in `kept` (rising), with their rows."""
        classes = Classes(
            *(_items(each, kept) for each in (self.classes.ids, self.classes.names, self.classes.frequencies))
        )
        return replace(self._renumbered("label", kept, len(self.classes)), classes=classes)

    def on_images(self, kept: Ints) -> "Run":
        """Only the images in `kept` (rising), with what lies on them."""
        return replace(self._renumbered("image", kept, len(self.images)), images=self.images.take(kept))

    def _renumbered(self, column: str, kept: Ints, count: int) -> "Run":
        """The rows whose `column` is one of `kept`, with its place there in that column."""
        new_row = np.full(count, -1)
        new_row[kept] = np.arange(len(kept))

        def moved(shapes: _Rows) -> _Rows:
            values = new_row[getattr(shapes, column)]
            return replace(shapes, **{column: values}).take(np.flatnonzero(values >= 0))

        return replace(self, objects=moved(self.objects), detections=moved(self.detections))
