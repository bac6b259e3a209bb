"""A run's columns as tensors on one device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cocoeval_bridge.findings import refusal
from cocoeval_bridge.run import Run, Shapes, Task


class MaskTensors(NamedTuple):
    spans: Tensor
    offsets: Tensor
    area: Tensor
    boxes: Tensor


@dataclass(frozen=True)
class Side:
    """The objects or the detections; shapes and units as in `run.Shapes`."""

    image: Tensor
    label: Tensor
    boxes: Tensor
    area: Tensor
    masks: MaskTensors | None = None
    keypoints: Tensor | None = None


@dataclass(frozen=True)
class Scene:
    task: Task
    image_count: int
    classes: Sequence[str]
    objects: Side
    crowd: Tensor
    detections: Side
    scores: Tensor
    unlabelled: Tensor | None = None
    tie_order: Tensor | None = None
    sigmas: tuple[float, ...] = ()

    @classmethod
    def of(cls, run: Run, device: str | torch.device = "cpu") -> "Scene":
        """On a CPU the tensors share the run's memory; the engine never writes to them."""
        target = usable_device(device)

        def moved(column: NDArray[Any]) -> Tensor:
            return torch.from_numpy(np.require(column, requirements=("C", "W"))).to(target)

        def optional(column: NDArray[Any] | None) -> Tensor | None:
            return None if column is None else moved(column)

        def side(shapes: Shapes) -> Side:
            runs = shapes.masks.runs if shapes.masks else None
            masks = MaskTensors(*(moved(getattr(runs, name)) for name in MaskTensors._fields)) if runs else None
            image, label, boxes, area = map(moved, (shapes.image, shapes.label, shapes.boxes, shapes.area))
            return Side(image, label, boxes, area, masks, optional(shapes.keypoints))

        return cls(
            run.task,
            len(run.images),
            run.classes.names,
            side(run.objects),
            moved(run.objects.crowd),
            side(run.detections),
            moved(run.detections.scores),
            optional(run.objects.unlabelled),
            optional(run.detections.tie_order),
            run.sigmas,
        )


def usable_device(name: str | torch.device) -> torch.device:
    """The device, if it is present and computes in float64 as COCOeval does."""
    try:
        device = torch.device(name)
        torch.ones(1, dtype=torch.float64, device=device).item()
    except (RuntimeError, TypeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0].split(". ")[0]
        raise refusal(
            "bad-option",
            f"Device {str(name)!r} cannot be used ({reason}). The engine needs a device that is present and has "
            "float64, which Apple's MPS lacks. Use --device cpu.",
        ) from None
    return device
