"""Lists with a dict of tensors for each image, as torchmetrics takes them, turned into columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import torch
from torch import Tensor

from cocoeval_bridge.engine.primitives import expand, offsets_of, take
from cocoeval_bridge.engine.scene import usable_device

BoxFormat = Literal["xyxy", "xywh", "cxcywh"]
PerImage = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Columns:
    """The predictions or the targets of some images, one image after another."""

    counts: Tensor  # [images]
    boxes: Tensor  # [N, 4], float64, as given
    labels: Tensor
    values: Tensor  # scores, or areas with NaN for "the box's"
    crowd: Tensor

    @classmethod
    def of(cls, images: PerImage, side: Literal["predictions", "targets"], device: torch.device) -> "Columns":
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
                if part.numel() != count * width or (width > 1 and count and part.ndim != 2):
                    raise ValueError(f"{side}[{index}][{key!r}] has shape {list(part.shape)}, for {count} boxes")
                parts.append(part if part.ndim == 1 else part.reshape(-1))
            return torch.cat(parts).detach() if parts else torch.empty(0, dtype=dtype, device=device)

        counts = [len(image.get("boxes", ())) for image in images]
        is_target = side == "targets"
        return cls(
            torch.tensor(counts, dtype=torch.int64, device=device),
            column("boxes", torch.float64, width=4).view(-1, 4),
            column("labels", torch.int64),
            column("area", torch.float64, torch.nan) if is_target else column("scores", torch.float64),
            column("iscrowd", torch.int64, 0) != 0,
        )

    @classmethod
    def join(cls, parts: Sequence["Columns"], device: torch.device) -> "Columns":
        parts = [part.to(device) for part in parts] or [cls.of([], "targets", device)]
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
        return Columns(counts, *(take(column, rows) for column in (self.boxes, self.labels, self.values, self.crowd)))

    def xywh(self, box_format: BoxFormat) -> Tensor:
        near, other = self.boxes[:, :2], self.boxes[:, 2:]
        if box_format == "xywh":
            return self.boxes
        return torch.cat([near, other - near] if box_format == "xyxy" else [near - other / 2, other], dim=1)


def device_of(predictions: PerImage) -> torch.device:
    """Where the first boxes are, if the engine can run there."""
    boxes = predictions[0].get("boxes")
    return usable_device(boxes.device if isinstance(boxes, Tensor) else "cpu")
