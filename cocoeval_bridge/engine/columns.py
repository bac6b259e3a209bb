"""One side of a batch, given as a dict of tensors for each image, copied into a few long tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from cocoeval_bridge.core.quadrilaterals import CORNER_VALUES, RECTANGLE_VALUES, corners_of_rectangles
from cocoeval_bridge.engine.bitmaps import spans_of
from cocoeval_bridge.engine.primitives import expand, offsets_of, take
from cocoeval_bridge.engine.threads import side_by_side
from cocoeval_bridge.tasks import MASKS
from cocoeval_bridge.tasks.base import Task
from cocoeval_bridge.tasks.oriented import FULL_TURN

PerImage = Sequence[Mapping[str, Any]]
Side = Literal["predictions", "targets"]
_BY_SHAPE = ("boxes", "labels", "scores_or_areas", "crowd", "is_inverted")  # the plain columns, with N rows


@dataclass(frozen=True)
class Columns:
    """The predictions or the targets of some images, one image after another."""

    counts: Tensor  # [images]
    sizes: Tensor  # [images, 2], width and height, where masks show them; else 0
    boxes: Tensor  # float64 [N, 4] as given, or for oriented boxes [N, 8] corners; 0 where the task needs none
    labels: Tensor
    scores_or_areas: Tensor  # predictions' scores, or targets' areas with 0 or NaN for "the shape's own"
    crowd: Tensor
    is_inverted: Tensor  # bool [N], an oriented box that was given with a negative width or height
    part_counts: Tensor  # [N], each one's rows of `parts`
    parts: Tensor  # masks' spans as [., 2], or keypoints as [., 3]

    @classmethod
    def of(cls, images: PerImage, side: Side, device: torch.device, task: Task) -> "Columns":
        """A copy, so that the caller may reuse its tensors."""
        batch, is_target = _Batch(images, side, device, task), side == "targets"
        sizes, part_counts, parts = batch.masks() if task is MASKS else batch.points(task.needs_points)
        boxes, is_inverted = batch.boxes(task, is_needed=task.dict_key == "boxes" or (is_target and task.needs_box))
        return cls(
            torch.tensor(batch.counts, dtype=torch.int64, device=device),
            sizes,
            boxes,
            batch.labels(),
            batch.column("area", torch.float64, torch.nan) if is_target else batch.column("scores", torch.float64),
            batch.column("iscrowd", torch.int64, 0) != 0,
            is_inverted,
            part_counts,
            parts,
        )

    @classmethod
    def join(cls, parts: Sequence["Columns"], device: torch.device, task: Task) -> "Columns":
        parts = [part.to(device) for part in parts] or [cls.of([], "targets", device, task)]
        if len(parts) == 1:
            return parts[0]
        return cls(*(torch.cat([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    def to(self, device: torch.device) -> "Columns":
        if self.boxes.device == device:
            return self
        return Columns(*(getattr(self, each.name).to(device) for each in fields(self)))

    def of_images(self, images: Tensor) -> "Columns":
        counts, rows = _segments(self.counts, images)
        part_counts, part_rows = _segments(self.part_counts, rows)
        by_shape = {name: take(getattr(self, name), rows) for name in _BY_SHAPE}
        sizes, parts = take(self.sizes, images), take(self.parts, part_rows)
        return Columns(counts, sizes, **by_shape, part_counts=part_counts, parts=parts)


def _segments(lengths: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """The chosen segments' lengths, and their items."""
    own = take(lengths, chosen)
    return own, expand(take(offsets_of(lengths), chosen), own)[1]


class _Batch:
    """Reads one key at a time from all the dicts of a side."""

    def __init__(self, images: PerImage, side: Side, device: torch.device, task: Task) -> None:
        self._images, self._side, self._device = images, side, device
        self._require(task.dict_key)
        self.counts = [len(image[task.dict_key]) for image in images]

    def column(self, key: str, dtype: torch.dtype, default: float | None = None, width: int = 1) -> Tensor:
        """Flat, with `width` values for each shape. Without a `default`, every image must have the key."""
        if default is None:
            self._require(key)
        elif not any(key in image for image in self._images):
            return torch.full((sum(self.counts),), default, dtype=dtype, device=self._device)
        parts = []
        for index, (image, count) in enumerate(zip(self._images, self.counts, strict=True)):
            part = self._tensor(image[key] if key in image else [default] * count, dtype)
            if part.numel() != count * width or (width > 1 and count and part.ndim < 2):
                raise ValueError(f"{self._side}[{index}][{key!r}] has shape {list(part.shape)}, for {count} shapes")
            parts.append(part if part.ndim == 1 else part.reshape(-1))
        return torch.cat(parts).detach() if parts else torch.empty(0, dtype=dtype, device=self._device)

    def labels(self) -> Tensor:
        if all(getattr(image.get("labels"), "dtype", None) == torch.int64 for image in self._images):
            return self.column("labels", torch.int64)
        labels = self.column("labels", torch.float64)
        if not labels.is_meta and bool((labels % 1 != 0).any()):
            raise ValueError(f"A label in {self._side} is not a whole number. Are scores in the labels' place?")
        return labels.long()

    def boxes(self, task: Task, is_needed: bool) -> tuple[Tensor, Tensor]:
        """`Columns.boxes` and `is_inverted`."""
        none_inverted = torch.zeros(sum(self.counts), dtype=torch.bool, device=self._device)
        if not is_needed:
            return self._zeros(sum(self.counts), 4).double(), none_inverted
        if not task.is_polygon or self._shape_of("boxes") != (RECTANGLE_VALUES,):
            width = CORNER_VALUES if task.is_polygon else 4
            return self.column("boxes", torch.float64, width=width).view(-1, width), none_inverted
        rectangles = self.column("boxes", torch.float64, width=RECTANGLE_VALUES).view(-1, RECTANGLE_VALUES)
        if bool((rectangles[:, 4].abs() > FULL_TURN).any()):
            raise ValueError(f"An angle in {self._side} looks like degrees. Give it in radians")
        return corners_of_rectangles(rectangles, torch).flatten(1), (rectangles[:, 2:4] < 0).any(1)

    def masks(self) -> tuple[Tensor, Tensor, Tensor]:
        """`Columns.sizes`, `part_counts` and `parts`."""
        sizes, filled = self._zeros(len(self.counts), 2), np.flatnonzero(self.counts).tolist()
        masks = [self._tensor(self._images[index]["masks"], None) for index in filled]
        spans = side_by_side(spans_of, masks, self._device)
        for index, each in zip(filled, masks, strict=True):
            sizes[index, 0], sizes[index, 1] = each.shape[-1], each.shape[-2]
        counts, bounds = map(torch.cat, zip((self._zeros(0), self._zeros(0, 2).int()), *spans, strict=True))
        return sizes, counts, bounds

    def points(self, is_needed: bool) -> tuple[Tensor, Tensor, Tensor]:
        """As `masks`, for keypoints; with no parts unless they are needed."""
        shape = self._shape_of("keypoints") if is_needed else ()
        if shape and (len(shape) != 2 or shape[1] not in (2, 3)):
            given = ", ".join(map(str, shape))
            raise ValueError(f"Keypoints have the shape [N, points, 3] or [N, points, 2], not [N, {given}]")
        count, width = shape or (0, 3)
        points = self.column("keypoints", torch.float64, width=count * width) if count else self._zeros(0).double()
        points = torch.constant_pad_nd(points.view(-1, width), (0, 3 - width), 1)  # with no flag, all are labelled
        return self._zeros(len(self.counts), 2), self._zeros(sum(self.counts)) + count, points

    def _require(self, key: str) -> None:
        for index, image in enumerate(self._images):
            if key not in image:
                raise ValueError(f"{self._side}[{index}] has no {key!r}")

    def _shape_of(self, key: str) -> tuple[int, ...]:
        """Of one shape's values; empty if the batch has no shape."""
        return next((tuple(np.shape(image[key])[1:]) for image in self._images if len(image[key])), ())

    def _tensor(self, values: Any, dtype: torch.dtype | None) -> Tensor:
        if isinstance(values, np.ndarray):
            values = values.copy() if min(values.strides, default=0) < 0 else values  # torch takes no flipped view
        elif isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
            values = torch.stack(list(values))
        elif isinstance(values, list | tuple) and values and isinstance(values[0], dict):
            raise ValueError(
                f"The {self._side} hold dicts in place of numbers. For masks as RLE, use `load` and `score`"
            )
        if not isinstance(values, Tensor):
            return torch.as_tensor(values, dtype=dtype, device=self._device)
        if values.dtype == dtype and values.device == self._device:
            return values
        return values.to(self._device).to(dtype)  # in one step, some torch versions turn MPS tensors into zeros

    def _zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.int64, device=self._device)
