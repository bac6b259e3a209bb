"""Lists with a dict of tensors for each image, as torchmetrics takes them, turned into the engine's input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.core.boxes import BoxFormat, as_xywh, box_area
from cocoeval_bridge.core.limits import MAX_CLASSES, MAX_MAGNITUDE, are_few
from cocoeval_bridge.core.masks.segmentations import Masks
from cocoeval_bridge.core.masks.spans import Spans
from cocoeval_bridge.core.options import AREA_FACTOR
from cocoeval_bridge.core.quadrilaterals import are_crossed, boxes_around, enclosed_area
from cocoeval_bridge.core.run import DEFAULT_BENCHMARK, Classes, Detections, ImageId, Images, Objects, Run
from cocoeval_bridge.engine.columns import Columns, PerImage
from cocoeval_bridge.engine.primitives import offsets_of, owners_at, take
from cocoeval_bridge.engine.tensors import RunTensors, ShapeTensors, usable_device
from cocoeval_bridge.engine.threads import engine_work
from cocoeval_bridge.tasks import BOXES, KEYPOINTS, MASKS, TASKS
from cocoeval_bridge.tasks.base import Task
from cocoeval_bridge.tasks.keypoints import COCO_SIGMAS

ClassNames = Sequence[str] | Mapping[int, str]
_SAME_IN_A_REPEAT = ("boxes", "labels", "parts")  # of the targets of an image that comes twice


def task_in(images: PerImage) -> Task:
    """The one whose shapes these dicts hold besides boxes, if any."""
    return next(
        (task for task in (MASKS, KEYPOINTS) if any(image.get(task.dict_key) is not None for image in images)), BOXES
    )


def _device_of(predictions: PerImage, task: Task) -> torch.device:
    """Where the first shapes are, if the engine can run there."""
    shapes = predictions[0].get(task.dict_key)
    return usable_device(shapes.device if isinstance(shapes, Tensor) else "cpu")


def _image_ids(targets: PerImage) -> list[ImageId | None]:
    ids: list[Any] = [target.get("image_id") for target in targets]
    return [each.item() if hasattr(each, "item") else each for each in ids]


@dataclass(frozen=True)
class Collected:
    """Images in the order that they arrived."""

    ids: Sequence[ImageId | None]
    predictions: Columns
    targets: Columns
    task_name: str = BOXES.name
    box_format: BoxFormat = "xyxy"
    benchmark: str = DEFAULT_BENCHMARK
    sigmas: Sequence[float] | None = None  # None: COCO's

    @classmethod
    def of(
        cls, predictions: PerImage, targets: PerImage, device: torch.device | None = None, task: Task = BOXES
    ) -> "Collected":
        if len(predictions) != len(targets):
            raise ValueError(f"There are predictions for {len(predictions)} images and targets for {len(targets)}")
        device = device or (_device_of(predictions, task) if len(predictions) else torch.device("cpu"))
        found = Columns.of(predictions, "predictions", device, task)
        objects = Columns.of(targets, "targets", device, task)
        return cls(_image_ids(targets), found, objects, task.name)

    @classmethod
    def join(cls, parts: Sequence["Collected"], device: torch.device, task: Task) -> "Collected":
        found, objects = [part.predictions for part in parts], [part.targets for part in parts]
        ids = [each for part in parts for each in part.ids]
        return cls(ids, Columns.join(found, device, task), Columns.join(objects, device, task), task.name)

    def as_tensors(self, names: ClassNames | None, from_zero: bool = False) -> tuple[RunTensors, list[ImageId]]:
        """The engine's input, and its images' ids. An image id that comes twice counts once.

        Args:
            names: by label; None to name the classes after their labels.
            from_zero: without `names`, have a class for every label up to the highest, not only for those that occur.
        """
        ids, image, found, objects = self._each_image_once()
        labels, names = _classes(torch.cat([found.labels, objects.labels]), names, from_zero)
        detections = self._shapes(found, image, labels[: len(found.labels)], are_detections=True)
        targets = self._shapes(objects, image, labels[len(found.labels) :], are_detections=False)
        scores, stated_areas = found.scores_or_areas, objects.scores_or_areas
        if not bool((scores.abs() < MAX_MAGNITUDE).all()):
            raise ValueError("A score is NaN or infinite")
        if bool((stated_areas.abs() >= MAX_MAGNITUDE).any()):
            raise ValueError("An area is infinite")
        if bool(((found.sizes != objects.sizes) & (found.sizes > 0) & (objects.sizes > 0)).any()):
            raise ValueError("An image's predicted masks are not of the same size as its targets' masks")
        task, ignore = TASKS[self.task_name], torch.zeros_like(objects.crowd)
        if task.needs_points:  # as in COCO, an object with no labelled point is ignored
            ignore = ~(targets.geometry["points"][..., 2] > 0).any(1)
        run = RunTensors(
            task=task,
            benchmark=BENCHMARKS[self.benchmark],
            image_count=len(ids),
            classes=names,
            objects=replace(targets, area=torch.where(stated_areas > 0, stated_areas, targets.area)),
            crowd=objects.crowd,
            ignore=ignore,
            detections=detections,
            scores=scores,
            sigmas=self._sigmas if task.needs_points else (),
            image_sizes=torch.zeros_like(found.sizes).index_copy_(0, image, found.sizes.maximum(objects.sizes)),
        )
        return run, ids

    @engine_work()
    def as_run(self, names: ClassNames | None = None) -> Run:
        """Without `names`, labels keep their values, so must be from 0."""
        run, ids = self.as_tensors(names, from_zero=True)
        assert run.image_sizes is not None
        sizes = run.image_sizes.cpu().numpy()

        def columns(side: ShapeTensors) -> dict[str, Any]:
            made: dict[str, Any] = {
                name: getattr(side, name).cpu().numpy() for name in ("image", "label", "boxes", "area")
            }
            geometry = {name: column.cpu().numpy() for name, column in side.geometry.items()}
            if run.task is MASKS:
                masks = Masks((), Spans(**geometry))
                return made | {"masks": replace(masks, source=masks.as_strings(sizes[made["image"]]))}
            return made | {"keypoints": geometry.get("points"), "corners": geometry.get("corners")}

        return Run(
            run.task.name,
            Images(ids, [str(each) for each in ids], sizes),
            Classes(list(range(1, len(run.classes) + 1)), run.classes),
            Objects(**columns(run.objects), crowd=run.crowd.cpu().numpy(), ignore=run.ignore.cpu().numpy()),
            Detections(**columns(run.detections), scores=run.scores.cpu().numpy()),
            run.sigmas,
            benchmark=self.benchmark,
        )

    @property
    def _sigmas(self) -> tuple[float, ...]:
        return tuple(self.sigmas or COCO_SIGMAS)

    def _each_image_once(self) -> tuple[list[ImageId], Tensor, Columns, Columns]:
        """The ids in rising order; each kept image's place among those; and its predictions and targets."""
        given_ids, found, objects = self.ids, self.predictions, self.targets
        ids, first = _first_arrivals(given_ids)
        if len(ids) < len(given_ids):
            arrivals = torch.tensor([first[each] for each in given_ids], device=found.counts.device)
            as_first = objects.of_images(arrivals)
            if not all(torch.equal(getattr(as_first, name), getattr(objects, name)) for name in _SAME_IN_A_REPEAT):
                raise ValueError(
                    "Two images with different targets have the same image_id; ids must be unique in the data set"
                )
            kept = arrivals.unique()
            found, objects, given_ids = found.of_images(kept), objects.of_images(kept), list(first)
        row = {each: index for index, each in enumerate(ids)}
        rows = [row[index if each is None else each] for index, each in enumerate(given_ids)]
        return ids, torch.tensor(rows, dtype=torch.int64, device=found.counts.device), found, objects

    def _shapes(self, columns: Columns, image: Tensor, labels: Tensor, are_detections: bool) -> ShapeTensors:
        """Checked and measured. `image` has a value for each image of `columns`, and `labels` for each shape."""
        task, arrival = TASKS[self.task_name], owners_at(offsets_of(columns.counts))
        image = take(image, arrival)
        if task is MASKS:
            parts = (columns.parts, columns.part_counts, take(columns.sizes[:, 1], arrival))
            spans = Spans.measure(*(each.cpu().numpy() for each in parts))
            geometry = {name: torch.from_numpy(column).to(image.device) for name, column in vars(spans).items()}
            return ShapeTensors(image, labels, geometry["boxes"], geometry["area"], geometry)
        if task.is_polygon:
            corners = _checked_corners(columns, are_detections)
            boxes, area = boxes_around(corners, torch), enclosed_area(corners)
            return ShapeTensors(image, labels, boxes, area, {"corners": corners})
        boxes = _checked_boxes(columns, self.box_format, are_detections)
        if not task.needs_points:
            return ShapeTensors(image, labels, boxes, box_area(boxes))
        points = _checked_points(columns, len(self._sigmas))
        if are_detections:
            low, high = points[..., :2].amin(1), points[..., :2].amax(1)
            boxes = torch.hstack([low, high - low])
        area = box_area(boxes) * (1 if are_detections else AREA_FACTOR)
        return ShapeTensors(image, labels, boxes, area, {"points": points})


def _is_tolerable(is_degenerate: Tensor, are_detections: bool) -> bool:
    """As in loading, a few detections may be degenerate, and no target may."""
    count = int(is_degenerate.sum())
    return not count or (are_detections and are_few(count, len(is_degenerate)))


def _checked_boxes(columns: Columns, box_format: BoxFormat, are_detections: bool) -> Tensor:
    """[N, 4], xywh"""
    boxes = as_xywh(columns.boxes, box_format)
    if len(boxes):
        low, high = torch.aminmax(boxes)
        is_finite = bool((low > -MAX_MAGNITUDE) & (high < MAX_MAGNITUDE))
        if not is_finite or not _is_tolerable((boxes[:, 2] < 0) | (boxes[:, 3] < 0), are_detections):
            raise ValueError(f"A box is NaN, infinite or of negative size. Are the boxes really {box_format}?")
    return boxes


def _checked_corners(columns: Columns, are_detections: bool) -> Tensor:
    """[N, 4, 2]. A crossed detection shrinks to a point, so that it finds nothing."""
    corners = columns.boxes.view(-1, 4, 2)
    if not bool((corners.abs() < MAX_MAGNITUDE).all()):
        raise ValueError("A box is NaN or infinite")
    if not _is_tolerable(columns.is_inverted, are_detections):
        raise ValueError("A box is of negative size. Are the boxes really a centre, a width, a height and an angle?")
    crossed = are_crossed(corners)
    if not _is_tolerable(crossed, are_detections):
        raise ValueError("Two sides of a box cross. List its corners in the order that goes round it")
    return torch.where(crossed[:, None, None], corners[:, :1], corners) if bool(crossed.any()) else corners


def _checked_points(columns: Columns, point_count: int) -> Tensor:
    """[N, points, 3]"""
    if bool((columns.part_counts != point_count).any()):
        raise ValueError(f"There are {point_count} sigmas. Give `sigmas` with one for each keypoint")
    if not bool((columns.parts.abs() < MAX_MAGNITUDE).all()):
        raise ValueError("A keypoint is NaN or infinite")
    return columns.parts.view(-1, point_count, 3)


def _first_arrivals(given_ids: Sequence[ImageId | None]) -> tuple[list[ImageId], dict[Any, int]]:
    """The distinct ids in rising order, and when each first came. Images without ids are numbered as they came."""
    kinds = set(map(type, given_ids))
    if kinds <= {type(None)}:
        return list(range(len(given_ids))), {}
    if kinds not in ({int}, {str}):
        raise ValueError("Give every target an image_id, all whole numbers or all strings, or give none")
    first: dict[Any, int] = {}
    for index, each in enumerate(given_ids):
        first.setdefault(each, index)
    return sorted(first), first


def _classes(labels: Tensor, names: ClassNames | None, from_zero: bool) -> tuple[Tensor, Sequence[str]]:
    """Labels as rows of a class list, and that list."""
    if isinstance(names, Mapping):
        known = labels.new_tensor(sorted(names))
        if len(unknown := labels[~torch.isin(labels, known)]):
            raise ValueError(f"There is a label {int(unknown[0])}, which the classes do not cover")
        return torch.searchsorted(known, labels), [names[label] for label in sorted(names)]
    low, high = map(int, torch.aminmax(labels)) if len(labels) else (0, 0)
    if names is not None or from_zero:
        if low < 0 or high >= (MAX_CLASSES if names is None else len(names)):
            raise ValueError(f"Labels run from {low} to {high}, which the classes do not cover")
        return labels, [str(label) for label in range(high + 1)] if names is None else names
    if high - low < MAX_CLASSES:  # counting beats sorting
        present = torch.bincount(labels - low, minlength=1) > 0
        used, rows = present.nonzero().squeeze(1) + low, take(present.cumsum(0) - 1, labels - low)
    else:
        used, rows = labels.unique(return_inverse=True)
    return rows, [str(label) for label in used.tolist()] or ["0"]
