"""The engine inside a validation loop."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

import torch
from typing_extensions import Unpack

from cocoeval_bridge.benchmarks import BENCHMARKS, benchmark_for
from cocoeval_bridge.core.boxes import BoxFormat
from cocoeval_bridge.core.option_values import TRUTH_VALUE, one_of
from cocoeval_bridge.core.options import Scoring, checked
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import DEFAULT_BENCHMARK, Run
from cocoeval_bridge.engine.evaluate import evaluate_tensors
from cocoeval_bridge.engine.per_image import Collected, PerImage
from cocoeval_bridge.engine.tensors import usable_device
from cocoeval_bridge.engine.threads import engine_work
from cocoeval_bridge.tasks import BOXES, ORIENTED, TASKS
from cocoeval_bridge.workflows.score import refuse_unused, rules


class Evaluator:
    """Collects boxes batch by batch on their own device, and scores them as `score` would.

    Args:
        box_format: of `boxes`, in pixels.
        class_names: the name of each label 0, 1, ...; by default the classes are the labels that occur.
        distributed: under torch.distributed, gather all ranks in `compute`, which every rank must then call.
        task: with "obb", `boxes` are corners as [N, 4, 2] or [N, 8], or [N, 5]: centre, width, height and radians.
        options: as for `score`.
    """

    def __init__(
        self,
        box_format: BoxFormat = "xyxy",
        class_names: Sequence[str] | None = None,
        distributed: bool = True,
        task: Literal["bbox", "obb"] = "bbox",
        **options: Unpack[Scoring],
    ) -> None:
        if box_format not in get_args(BoxFormat):
            raise ValueError(f"box_format is one of {', '.join(get_args(BoxFormat))}, not {box_format!r}")
        self.box_format, self.distributed = box_format, TRUTH_VALUE.read("distributed", distributed)
        self.class_names = None if class_names is None else [class_names[label] for label in range(len(class_names))]
        chosen = checked(options, Scoring)
        self.task = one_of((BOXES.name, ORIENTED.name)).read("task", task)
        if TASKS[self.task].is_polygon and box_format != "xyxy":
            raise ValueError("box_format is for upright boxes; the shape of oriented ones says what they are")
        self.benchmark = benchmark_for(chosen["benchmark"], DEFAULT_BENCHMARK, TASKS[self.task]).name
        if BENCHMARKS[self.benchmark].rules.caps_across_groups:
            raise ValueError(f"{self.benchmark}'s rules need its own annotation files; use `load` and `score`")
        refuse_unused(chosen, self.task, self.benchmark)
        self._rules = rules(chosen, self.task, self.benchmark)
        self._chosen_device = usable_device(chosen["device"]) if options.get("device") else None
        self.reset()

    def reset(self) -> None:
        self._device = self._chosen_device
        self._batches: list[Collected] = []

    @engine_work()
    def update(self, predictions: PerImage, targets: PerImage) -> None:
        """Add a batch: a dict for each image, with `boxes` and `labels`.

        Predictions also have `scores`; targets may have `iscrowd`, `area` and `image_id`.
        """
        batch = Collected.of(predictions, targets, self._device, TASKS[self.task])
        if batch.ids:
            self._device = batch.predictions.boxes.device
            self._batches.append(batch)

    @engine_work()
    def compute(self) -> Result:
        """Score all that was added since `reset`. An image id that comes twice counts once."""
        return evaluate_tensors(self._gathered().as_tensors(self.class_names)[0], *self._rules)

    @engine_work()
    def as_run(self) -> Run:
        """The same boxes as a Run, for `verify` and the other analyses. Labels keep their values, so must be from 0."""
        return self._gathered().as_run(self.class_names)

    def _gathered(self) -> Collected:
        device, task = self._device or torch.device("cpu"), TASKS[self.task]
        self._batches = [everything := Collected.join(self._batches, device, task)]
        if self.distributed and torch.distributed.is_available() and torch.distributed.is_initialized():
            ranks: list[Any] = [None] * torch.distributed.get_world_size()
            with torch.inference_mode(False):  # gloo fills its buffers from its own thread, which is not in that mode
                torch.distributed.all_gather_object(ranks, Collected.join([everything], torch.device("cpu"), task))
            everything = Collected.join(ranks, device, task)
        return replace(everything, box_format=self.box_format, benchmark=self.benchmark)
