"""A run's columns as tensors on one device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.benchmarks.base import Benchmark
from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.run import Run, Shapes, SigmaRule
from cocoeval_bridge.engine.memo import PairMemo
from cocoeval_bridge.tasks import TASKS
from cocoeval_bridge.tasks.base import Task


@dataclass(frozen=True)
class ShapeTensors:
    """The objects or the detections, in file order."""

    image: Tensor  # int64 [N], the image's place in id order
    label: Tensor  # int64 [N]
    boxes: Tensor  # float64 [N, 4], xywh in pixels
    area: Tensor  # float64 [N], in square pixels: what the size ranges test
    geometry: Mapping[str, Tensor] = field(default_factory=dict)  # whatever else the task's pair finder needs


@dataclass(frozen=True)
class RunTensors:
    """What the engine needs of a `Run`."""

    task: Task
    benchmark: Benchmark
    image_count: int
    classes: Sequence[str]
    objects: ShapeTensors
    crowd: Tensor  # bool [objects]
    ignore: Tensor  # bool [objects]
    detections: ShapeTensors
    scores: Tensor  # [detections]
    tie_order: Tensor | None = None  # a permutation of the detections, to order equal scores in place of file order
    sigmas: tuple[float, ...] = ()  # for OKS, one for each keypoint
    other_sigmas: Mapping[SigmaRule, tuple[float, ...]] = field(default_factory=dict)
    image_sizes: Tensor | None = None  # int64 [images, 2]
    frequencies: Sequence[str] = ()
    # `Images.checks`, each as image * classes + label
    absent: Tensor | None = None
    partly_labelled: Tensor | None = None
    shared_pixels: PairMemo | None = None  # of pairs of masks, as far as earlier scorings counted them

    @classmethod
    def of(cls, run: Run, device: str | torch.device = "cpu") -> "RunTensors":
        """On a CPU the tensors share the run's memory; the engine never writes to them."""
        target, task = usable_device(device), TASKS[run.task]

        def moved(column: NDArray[Any]) -> Tensor:
            return torch.from_numpy(np.require(column, requirements=("C", "W"))).to(target)

        def side(shapes: Shapes) -> ShapeTensors:
            image, label, boxes, area = map(moved, (shapes.image, shapes.label, shapes.boxes, shapes.area))
            geometry = {name: moved(column) for name, column in task.arrays(shapes).items()}
            return ShapeTensors(image, label, boxes, area, geometry)

        absent, partly_labelled = [moved(_keys(run, each)) for each in zip(*run.images.checks, strict=True)] or (
            None,
            None,
        )
        return cls(
            task=task,
            benchmark=BENCHMARKS[run.benchmark],
            image_count=len(run.images),
            classes=run.classes.names,
            objects=side(run.objects),
            crowd=moved(run.objects.crowd),
            ignore=moved(run.objects.ignore),
            detections=side(run.detections),
            scores=moved(run.detections.scores),
            tie_order=None if run.detections.tie_order is None else moved(run.detections.tie_order),
            sigmas=run.sigmas,
            other_sigmas=run.other_sigmas,
            image_sizes=moved(run.images.sizes.astype(np.int64)),
            frequencies=run.classes.frequencies,
            absent=absent,
            partly_labelled=partly_labelled,
        )


def _keys(run: Run, listed: Sequence[Sequence[int]]) -> NDArray[np.int64]:
    """From category ids for each image. Ids that the run has no class for are passed over."""
    ids, known = np.fromiter(chain.from_iterable(listed), np.int64), np.array(run.classes.ids, np.int64)
    image = np.repeat(np.arange(len(listed), dtype=np.int64), list(map(len, listed)))
    label = np.searchsorted(known, ids).clip(max=len(known) - 1)
    return (image * len(known) + label)[known[label] == ids]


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
            "float64, which Apple's MPS lacks. Use `--device cpu`.",
        ) from None
    return device
