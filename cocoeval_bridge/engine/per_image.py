"""Lists with a dict of tensors for each image, as torchmetrics takes them, turned into the engine's input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.core.boxes import BoxFormat, as_xywh, box_area
from cocoeval_bridge.core.limits import MAX_CLASSES, MAX_MAGNITUDE, are_few
from cocoeval_bridge.core.quadrilaterals import (
    CORNER_VALUES,
    RECTANGLE_VALUES,
    are_crossed,
    boxes_around,
    corners_of_rectangles,
    enclosed_area,
)
from cocoeval_bridge.core.run import DEFAULT_BENCHMARK, Classes, Detections, ImageId, Images, Objects, Run
from cocoeval_bridge.engine.primitives import expand, offsets_of, owners_at, take
from cocoeval_bridge.engine.tensors import RunTensors, ShapeTensors, usable_device
from cocoeval_bridge.engine.threads import engine_work
from cocoeval_bridge.tasks import BOXES, TASKS
from cocoeval_bridge.tasks.base import Task
from cocoeval_bridge.tasks.oriented import FULL_TURN

PerImage = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Columns:
    """The predictions or the targets of some images, one image after another."""

    counts: Tensor  # [images]
    boxes: Tensor  # float64 [N, 4] as given, or for oriented boxes [N, 8] corners
    labels: Tensor
    scores_or_areas: Tensor  # predictions' scores, or targets' areas with NaN for "the box's"
    crowd: Tensor

    @classmethod
    def of(
        cls, images: PerImage, side: Literal["predictions", "targets"], device: torch.device, task: Task
    ) -> "Columns":
        """A copy, so that the caller may reuse its tensors."""

        def column(key: str, dtype: torch.dtype, default: float | None = None, width: int = 1) -> Tensor:
            if default is not None and not any(key in image for image in images):
                return torch.full((sum(counts),), default, dtype=dtype, device=device)
            parts = []
            for index, (image, count) in enumerate(zip(images, counts, strict=True)):
                if key not in image and default is None:
                    raise ValueError(f"{side}[{index}] has no {key!r}")
                part = image[key] if key in image else [default] * count
                if not isinstance(part, Tensor):
                    part = torch.as_tensor(part, dtype=dtype, device=device)
                elif part.dtype != dtype or part.device != device:
                    part = part.to(device).to(dtype)  # in one step, some torch versions turn MPS tensors into zeros
                if part.numel() != count * width or (width > 1 and count and part.ndim < 2):
                    raise ValueError(f"{side}[{index}][{key!r}] has shape {list(part.shape)}, for {count} boxes")
                parts.append(part if part.ndim == 1 else part.reshape(-1))
            return torch.cat(parts).detach() if parts else torch.empty(0, dtype=dtype, device=device)

        counts = [len(image.get("boxes", ())) for image in images]
        is_target = side == "targets"
        given = next((image["boxes"] for image, count in zip(images, counts, strict=True) if count), None)
        is_rectangle = task.is_polygon and given is not None and np.shape(given)[1:] == (RECTANGLE_VALUES,)
        width = RECTANGLE_VALUES if is_rectangle else CORNER_VALUES if task.is_polygon else 4
        boxes = column("boxes", torch.float64, width=width).view(-1, width)
        if is_rectangle and bool((boxes[:, 4].abs() > FULL_TURN).any()):
            raise ValueError(f"An angle in {side} looks like degrees. Give it in radians")
        return cls(
            torch.tensor(counts, dtype=torch.int64, device=device),
            corners_of_rectangles(boxes, torch).flatten(1) if is_rectangle else boxes,
            column("labels", torch.int64),
            column("area", torch.float64, torch.nan) if is_target else column("scores", torch.float64),
            column("iscrowd", torch.int64, 0) != 0,
        )

    @classmethod
    def join(cls, parts: Sequence["Columns"], device: torch.device, task: Task) -> "Columns":
        parts = [part.to(device) for part in parts] or [cls.of([], "targets", device, task)]
        return (
            parts[0]
            if len(parts) == 1
            else cls(*(torch.cat([getattr(part, each.name) for part in parts]) for each in fields(cls)))
        )

    def to(self, device: torch.device) -> "Columns":
        return (
            self
            if self.boxes.device == device
            else Columns(*(getattr(self, each.name).to(device) for each in fields(self)))
        )

    def of_images(self, images: Tensor) -> "Columns":
        counts = take(self.counts, images)
        rows = expand(take(offsets_of(self.counts), images), counts)[1]
        return Columns(
            counts, *(take(column, rows) for column in (self.boxes, self.labels, self.scores_or_areas, self.crowd))
        )


def device_of(predictions: PerImage) -> torch.device:
    """Where the first boxes are, if the engine can run there."""
    boxes = predictions[0].get("boxes")
    return usable_device(boxes.device if isinstance(boxes, Tensor) else "cpu")


def image_ids(targets: PerImage) -> list[ImageId | None]:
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

    @classmethod
    def of(
        cls, predictions: PerImage, targets: PerImage, device: torch.device | None = None, task: Task = BOXES
    ) -> "Collected":
        if len(predictions) != len(targets):
            raise ValueError(f"There are predictions for {len(predictions)} images and targets for {len(targets)}")
        device = device or (device_of(predictions) if len(predictions) else torch.device("cpu"))
        found, objects = (
            Columns.of(predictions, "predictions", device, task),
            Columns.of(targets, "targets", device, task),
        )
        return cls(image_ids(targets), found, objects, task.name)

    @classmethod
    def join(cls, parts: Sequence["Collected"], device: torch.device, task: Task) -> "Collected":
        found, objects = [part.predictions for part in parts], [part.targets for part in parts]
        ids = [each for part in parts for each in part.ids]
        return cls(ids, Columns.join(found, device, task), Columns.join(objects, device, task), task.name)

    def as_tensors(self, names: Sequence[str] | None, from_zero: bool = False) -> tuple[RunTensors, list[ImageId]]:
        """The engine's input, and its images' ids. An image id that comes twice counts once.

        Args:
            names: of the labels 0, 1, ...; None to name the classes after their labels.
            from_zero: without `names`, have a class for every label up to the highest, not only for those that occur.
        """
        given_ids, found, objects = self.ids, self.predictions, self.targets
        ids, first = _first_arrivals(given_ids)
        if len(ids) < len(given_ids):
            arrivals = torch.tensor([first[each] for each in given_ids], device=found.counts.device)
            if not torch.equal(objects.of_images(arrivals).boxes, objects.boxes):
                raise ValueError(
                    "Two images with different targets have the same image_id; ids must be unique in the data set"
                )
            kept = arrivals.unique()
            found, objects, given_ids = found.of_images(kept), objects.of_images(kept), list(first)
        row = {each: index for index, each in enumerate(ids)}
        rows = [row[index if each is None else each] for index, each in enumerate(given_ids)]
        image = torch.tensor(rows, dtype=torch.int64, device=found.counts.device)

        labels, names = _classes(torch.cat([found.labels, objects.labels]), names, from_zero)
        detections = self._shapes(found, image, labels[: len(found.labels)], are_detections=True)
        targets = self._shapes(objects, image, labels[len(found.labels) :], are_detections=False)
        if not bool((found.scores_or_areas.abs() < MAX_MAGNITUDE).all()):
            raise ValueError("A score is NaN or infinite")
        targets = replace(
            targets, area=torch.where(objects.scores_or_areas.isnan(), targets.area, objects.scores_or_areas)
        )
        flags = objects.crowd, torch.zeros_like(objects.crowd)
        return RunTensors(
            TASKS[self.task_name],
            BENCHMARKS[self.benchmark],
            len(ids),
            names,
            targets,
            *flags,
            detections,
            found.scores_or_areas,
        ), ids

    @engine_work()
    def as_run(self, names: Sequence[str] | None = None) -> Run:
        """Labels keep their values, so must be from 0."""
        run, ids = self.as_tensors(names, from_zero=True)
        objects: dict[str, Any]
        detections: dict[str, Any]
        objects, detections = (
            {
                name: column.cpu().numpy()
                for name, column in (vars(side) | dict(side.geometry)).items()
                if name != "geometry"
            }
            for side in (run.objects, run.detections)
        )
        return Run(
            run.task.name,
            Images(ids, [str(each) for each in ids], np.zeros((len(ids), 2), np.int64)),
            Classes(list(range(1, len(run.classes) + 1)), run.classes),
            Objects(**objects, crowd=run.crowd.cpu().numpy()),
            Detections(**detections, scores=run.scores.cpu().numpy()),
            benchmark=self.benchmark,
        )

    def _shapes(self, columns: Columns, image: Tensor, labels: Tensor, are_detections: bool) -> ShapeTensors:
        image = take(image, owners_at(offsets_of(columns.counts)))
        if TASKS[self.task_name].is_polygon:
            corners = _checked_corners(columns.boxes.view(-1, 4, 2), are_detections)
            return ShapeTensors(
                image, labels, boxes_around(corners, torch), enclosed_area(corners), {"corners": corners}
            )
        boxes = as_xywh(columns.boxes, self.box_format)
        if len(boxes):
            low, high = torch.aminmax(boxes)
            inverted = int(((boxes[:, 2] < 0) | (boxes[:, 3] < 0)).sum())
            is_sound = not inverted or (are_detections and are_few(inverted, len(boxes)))
            if not (bool((low > -MAX_MAGNITUDE) & (high < MAX_MAGNITUDE)) and is_sound):
                raise ValueError(f"A box is NaN, infinite or of negative size. Are the boxes really {self.box_format}?")
        return ShapeTensors(image, labels, boxes, box_area(boxes))


def _checked_corners(corners: Tensor, are_detections: bool) -> Tensor:
    """As in loading, a few crossed detections find nothing, and any other crossed box is an error."""
    if not bool((corners.abs() < MAX_MAGNITUDE).all()):
        raise ValueError("A box is NaN or infinite")
    crossed = are_crossed(corners)
    if (count := int(crossed.sum())) and not (are_detections and are_few(count, len(corners))):
        raise ValueError("Two sides of a box cross. List its corners in the order that goes round it")
    return torch.where(crossed[:, None, None], corners[:, :1], corners) if count else corners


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


def _classes(labels: Tensor, names: Sequence[str] | None, from_zero: bool) -> tuple[Tensor, Sequence[str]]:
    """Labels as rows of a class list, and that list."""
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
