"""The engine inside a validation loop."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from cocoeval_bridge.engine.evaluate import evaluate_scene
from cocoeval_bridge.engine.primitives import expand, take
from cocoeval_bridge.engine.scene import Scene, Side, usable_device
from cocoeval_bridge.engine.threads import engine_work
from cocoeval_bridge.formats.text import MAX_CLASSES, MAX_MAGNITUDE
from cocoeval_bridge.integrations.batches import BoxFormat, Columns, PerImage, device_of
from cocoeval_bridge.options import SCORING, Options, truth_value
from cocoeval_bridge.result import Result
from cocoeval_bridge.run import Classes, Detections, ImageId, Images, Objects, Run
from cocoeval_bridge.workflows.score import rules


class Evaluator:
    """Collects boxes batch by batch on their own device, and scores them as `score` would.

    Args:
        box_format: of `boxes`, in pixels.
        class_names: the name of each label 0, 1, ...; by default the classes are the labels that occur.
        distributed: under torch.distributed, gather all ranks in `compute`, which every rank must then call.
        options: `max_dets`, `iou`, `class_agnostic`, `convention` and `device`, as for `score`.
    """

    def __init__(
        self,
        box_format: BoxFormat = "xyxy",
        class_names: Sequence[str] | None = None,
        distributed: bool = True,
        **options: Any,
    ) -> None:
        if box_format not in get_args(BoxFormat):
            raise ValueError(f"box_format is one of {', '.join(get_args(BoxFormat))}, not {box_format!r}")
        self.box_format, self.distributed = box_format, truth_value(distributed)
        self.class_names = None if class_names is None else [class_names[label] for label in range(len(class_names))]
        self._options = Options.of(options, SCORING)
        self._rules = rules("bbox", self._options)
        self._chosen_device = usable_device(options["device"]) if options.get("device") else None
        self.reset()

    def reset(self) -> None:
        self._device = self._chosen_device
        self._ids: list[ImageId | None] = []
        self._predictions: list[Columns] = []
        self._targets: list[Columns] = []

    @engine_work()
    def update(self, predictions: PerImage, targets: PerImage) -> None:
        """Add a batch: a dict for each image, with `boxes` and `labels`.

        Predictions also have `scores`; targets may have `iscrowd`, `area` and `image_id`.
        """
        if len(predictions) != len(targets):
            raise ValueError(f"There are predictions for {len(predictions)} images and targets for {len(targets)}")
        if len(targets):
            device = self._device = self._device or device_of(predictions)
            found, objects = Columns.of(predictions, "predictions", device), Columns.of(targets, "targets", device)
            ids = [target.get("image_id") for target in targets]
            self._ids += [each.item() if hasattr(each, "item") else each for each in ids]  # type: ignore[union-attr]
            self._predictions.append(found)
            self._targets.append(objects)

    @engine_work()
    def compute(self) -> Result:
        """Score all that was added since `reset`. An image id that comes twice counts once."""
        return evaluate_scene(self._scene(self.class_names)[0], *self._rules)

    @engine_work()
    def as_run(self) -> Run:
        """The same boxes as a Run, for `verify` and the other analyses. Labels keep their values, so must be from 0."""
        scene, ids = self._scene(self.class_names, from_zero=True)
        objects, detections = (
            {name: getattr(side, name).cpu().numpy() for name in ("image", "label", "boxes", "area")}
            for side in (scene.objects, scene.detections)
        )
        return Run(
            "bbox",
            Images(ids, [str(each) for each in ids], np.zeros((len(ids), 2), np.int64)),
            Classes(list(range(1, len(scene.classes) + 1)), scene.classes),
            Objects(**objects, crowd=scene.crowd.cpu().numpy()),
            Detections(**detections, scores=scene.scores.cpu().numpy()),
        )

    def _gathered(self) -> tuple[list[ImageId | None], Columns, Columns]:
        device = self._device or torch.device("cpu")
        found, objects = Columns.join(self._predictions, device), Columns.join(self._targets, device)
        self._predictions, self._targets = [found], [objects]
        if not (self.distributed and torch.distributed.is_available() and torch.distributed.is_initialized()):
            return self._ids, found, objects
        ranks: list[Any] = [None] * torch.distributed.get_world_size()
        host = torch.device("cpu")
        with torch.inference_mode(False):  # gloo fills its buffers from a thread of its own, which is not in that mode
            torch.distributed.all_gather_object(ranks, (self._ids, found.to(host), objects.to(host)))
        ids, all_found, all_objects = zip(*ranks, strict=True)
        return (
            [each for rank in ids for each in rank],
            Columns.join(all_found, device),
            Columns.join(all_objects, device),
        )

    def _scene(self, names: Sequence[str] | None, from_zero: bool = False) -> tuple[Scene, list[ImageId]]:
        written, found, objects = self._gathered()
        ids, first = _first_arrivals(written)
        if len(ids) < len(written):
            arrivals = torch.tensor([first[each] for each in written], device=found.counts.device)
            if not torch.equal(objects.of_images(arrivals).boxes, objects.boxes):
                raise ValueError(
                    "Two images with different targets have the same image_id; ids must be unique in the data set"
                )
            kept = arrivals.unique()
            found, objects, written = found.of_images(kept), objects.of_images(kept), list(first)
        row = {each: index for index, each in enumerate(ids)}
        image = torch.tensor(
            [row[index if each is None else each] for index, each in enumerate(written)],
            dtype=torch.int64,
            device=found.counts.device,
        )

        labels, names = _classes(torch.cat([found.labels, objects.labels]), names, from_zero)
        detections, targets = (
            self._side(columns, image, own)
            for columns, own in zip(
                (found, objects), labels.split([len(found.labels), len(objects.labels)]), strict=True
            )
        )
        if not bool((found.values.abs() < MAX_MAGNITUDE).all()):
            raise ValueError("A score is NaN or infinite")
        targets = replace(targets, area=torch.where(objects.values.isnan(), targets.area, objects.values))
        return Scene("bbox", len(ids), names, targets, objects.crowd, detections, found.values), ids

    def _side(self, columns: Columns, image: Tensor, labels: Tensor) -> Side:
        boxes = columns.xywh(self.box_format)
        if len(boxes):
            low, high = torch.aminmax(boxes)
            if not bool(
                (low > -MAX_MAGNITUDE) & (high < MAX_MAGNITUDE) & (boxes[:, 2].min() >= 0) & (boxes[:, 3].min() >= 0)
            ):
                raise ValueError(f"A box is NaN, infinite or of negative size. Are the boxes really {self.box_format}?")
        owner = expand(torch.zeros_like(columns.counts), columns.counts)[0]
        return Side(take(image, owner), labels, boxes, boxes[:, 2] * boxes[:, 3])


def _first_arrivals(written: Sequence[ImageId | None]) -> tuple[list[ImageId], dict[Any, int]]:
    """The distinct ids in rising order, and when each first came. Images without ids are numbered as they came."""
    kinds = set(map(type, written))
    if kinds <= {type(None)}:
        return list(range(len(written))), {}
    if kinds not in ({int}, {str}):
        raise ValueError("Give every target an image_id, all whole numbers or all strings, or give none")
    first: dict[Any, int] = {}
    for index, each in enumerate(written):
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
