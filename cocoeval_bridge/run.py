"""A Run: the images, labelled objects and detections of one evaluation, as NumPy columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from cocoeval_bridge.findings import Finding
from cocoeval_bridge.masks.segmentations import Masks
from cocoeval_bridge.segments import Bools, Floats, Ints

Task = Literal["bbox", "segm", "keypoints"]
ImageId = int | str
LabelFormat = Literal["YOLO labels", "COCO JSON", "Pascal VOC XML"]
# What became of the `bbox` of mask or keypoint results. pycocotools loads polygon results only if it sizes them.
ResultBoxes = Literal["none", "left out", "size them"]
_Rows = TypeVar("_Rows", bound="Shapes")


@dataclass(frozen=True)
class Images:
    """In rising id order, which is the order in which COCOeval breaks score ties."""

    ids: Sequence[ImageId]
    names: Sequence[str]  # file names, with as much of the folder as tells them apart
    sizes: Ints  # [I, 2], width and height after EXIF rotation; 0 where a COCO file gives none
    folder: Path | None = None  # what `names` are relative to, where that is known

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, index: Ints) -> "Images":
        rows = index.tolist()
        return Images([self.ids[i] for i in rows], [self.names[i] for i in rows], self.sizes[index], self.folder)


@dataclass(frozen=True)
class Classes:
    """In rising COCO category id order."""

    ids: Sequence[int]
    names: Sequence[str]

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True, kw_only=True)
class Shapes:
    """The columns that objects and detections share. Rows keep their file order."""

    image: Ints  # [N], a row of Images
    label: Ints  # [N], a row of Classes
    boxes: Floats  # [N, 4], left, top, width, height in pixels
    area: Floats  # [N], what the size ranges test
    masks: Masks | None = None
    keypoints: Floats | None = None  # [N, points, 3], x, y, visibility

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


@dataclass(frozen=True, kw_only=True)
class Objects(Shapes):
    crowd: Bools  # COCO's crowds and VOC's difficult objects
    unlabelled: Bools | None = None  # keypoints only: `num_keypoints` is 0


@dataclass(frozen=True, kw_only=True)
class Detections(Shapes):
    scores: Floats
    tie_order: Ints | None = None  # another tool's observed order of equal scores, where a convention replays it


@dataclass(frozen=True)
class Source:
    """Where a run came from and how it was read."""

    format: LabelFormat = "COCO JSON"
    ground_truth: Path | None = None  # None for data given in memory
    predictions: Path | None = None  # the JSON file or txt folder that was read
    split: str | None = None
    remarks: Sequence[str] = ()  # choices made in reading that need no action
    category_map: Mapping[int, int] = field(default_factory=dict)  # a prediction's id as written -> category id
    result_boxes: ResultBoxes = "none"
    options: Mapping[str, object] = field(default_factory=dict)  # the reading options that were given


@dataclass(frozen=True)
class Run:
    """Checked once when it is read, then trusted."""

    task: Task
    images: Images
    classes: Classes
    objects: Objects
    detections: Detections
    sigmas: tuple[float, ...] = ()  # keypoints only
    source: Source = Source()
    findings: tuple[Finding, ...] = ()

    def __repr__(self) -> str:
        return f"Run({self.task}, {', '.join(f'{count} {name}' for name, count in self.counts.items())})"

    @property
    def counts(self) -> dict[str, int]:
        return {"images": len(self.images), "objects": len(self.objects), "detections": len(self.detections)}

    def take(self, objects: Ints, detections: Ints) -> "Run":
        """The same images and classes with only these rows."""
        return replace(self, objects=self.objects.take(objects), detections=self.detections.take(detections))

    def without_crowds(self) -> "Run":
        return self.take(np.flatnonzero(~self.objects.crowd), np.arange(len(self.detections)))

    def as_one_class(self) -> "Run":
        """Every row in one class, in its file order."""
        objects = replace(self.objects, label=np.zeros_like(self.objects.label))
        detections = replace(self.detections, label=np.zeros_like(self.detections.label))
        return replace(self, classes=Classes([1], ["all classes"]), objects=objects, detections=detections)

    def on_images(self, kept: Ints) -> "Run":
        """Only the images in `kept` (rising), with what lies on them."""
        new_row = np.full(len(self.images), -1)
        new_row[kept] = np.arange(len(kept))

        def moved(shapes: _Rows) -> _Rows:
            image = new_row[shapes.image]
            return replace(shapes, image=image).take(np.flatnonzero(image >= 0))

        return replace(
            self, images=self.images.take(kept), objects=moved(self.objects), detections=moved(self.detections)
        )


def box_area(boxes: Floats) -> Floats:
    """Width times height of [N, 4] xywh boxes."""
    return boxes[:, 2] * boxes[:, 3]


def to_corners(boxes: Floats) -> Floats:
    """[N, 4] xywh as xyxy."""
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def from_corners(corners: Floats) -> Floats:
    """[N, 4] xyxy as xywh."""
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])


def keypoint_boxes(keypoints: Floats) -> Floats:
    """The xywh extent of each row of [N, points, 3], which is what sizes a keypoint detection."""
    return from_corners(np.hstack([keypoints[..., :2].min(axis=1), keypoints[..., :2].max(axis=1)]))
