"""The engine inside a validation loop."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import get_args

import torch
from typing_extensions import Unpack

from cocoeval_bridge.benchmarks import BENCHMARKS, benchmark_for
from cocoeval_bridge.core.boxes import BoxFormat
from cocoeval_bridge.core.option_values import TRUTH_VALUE
from cocoeval_bridge.core.options import Scoring, TaskName, checked, refuse_ignored
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import DEFAULT_BENCHMARK, Run
from cocoeval_bridge.engine.columns import PerImage
from cocoeval_bridge.engine.evaluate import evaluate_tensors
from cocoeval_bridge.engine.per_image import ClassNames, Collected, task_in
from cocoeval_bridge.engine.ranks import from_all_ranks, is_distributed
from cocoeval_bridge.engine.tensors import usable_device
from cocoeval_bridge.engine.threads import engine_work
from cocoeval_bridge.tasks import TASKS, task_of
from cocoeval_bridge.workflows.score import refuse_unused, rules


class Evaluator:
    """Collects shapes batch by batch on their own device, and scores them as `score` would.

    Args:
        box_format: of `boxes`, in pixels.
        class_names: a list for the labels 0, 1, ..., or a dict by label; by default the classes are those that occur.
        distributed: under torch.distributed, gather all ranks in `compute`, which every rank must then call.
        task: "segm" scores `masks` as [N, height, width], and "keypoints" scores `keypoints` as [N, points, 3]. With
            "obb", `boxes` are corners as [N, 4, 2] or [N, 8], or [N, 5]: centre, width, height and radians.
        sigmas: for keypoints; by default COCO's 17.
        options: as for `score`.
    """

    def __init__(
        self,
        box_format: BoxFormat = "xyxy",
        class_names: ClassNames | None = None,
        distributed: bool = True,
        task: TaskName | None = None,
        sigmas: Sequence[float] | None = None,
        **options: Unpack[Scoring],
    ) -> None:
        if box_format not in get_args(BoxFormat):
            raise ValueError(f"box_format is one of {', '.join(get_args(BoxFormat))}, not {box_format!r}")
        self.box_format, self.distributed = box_format, TRUTH_VALUE.read("distributed", distributed)
        self.class_names: ClassNames | None = None
        if isinstance(class_names, Mapping):
            self.class_names = {int(label): str(name) for label, name in class_names.items()}
        elif class_names is not None:
            self.class_names = list(class_names)
        chosen, shapes = checked(options, Scoring), checked({"task": task, "sigmas": sigmas})
        self.task, self.sigmas, self._is_task_chosen = task_of(shapes).name, shapes["sigmas"], task is not None
        if not TASKS[self.task].needs_points:
            refuse_ignored(shapes, {"sigmas": "no keypoints are scored"})
        if not TASKS[self.task].needs_box and box_format != "xyxy":
            raise ValueError("box_format is for upright boxes, and this task has none")
        self.benchmark = benchmark_for(chosen["benchmark"], DEFAULT_BENCHMARK, TASKS[self.task]).name
        if BENCHMARKS[self.benchmark].filters_rows:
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
        """Add a batch: a dict for each image, with `labels` and the task's `boxes`, `masks` or `keypoints`.

        Predictions also have `scores`; targets may have `iscrowd`, `area` and `image_id`. Targets with keypoints
        need `boxes` too.
        """
        if not self._is_task_chosen and not (held := task_in(predictions)).only_boxes:
            raise ValueError(
                f'The predictions have {held.plural}. Say task="{held.name}", or task="bbox" for the boxes'
            )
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
        """The same shapes as a Run, for `verify` and the other analyses. Unnamed labels must be from 0."""
        return self._gathered().as_run(self.class_names)

    def _gathered(self) -> Collected:
        device, task = self._device or torch.device("cpu"), TASKS[self.task]
        everything = Collected.join(self._batches, device, task)
        self._batches = [everything]  # so that they are neither kept twice nor joined again
        if self.distributed and is_distributed():
            on_host = Collected.join([everything], torch.device("cpu"), task)
            everything = Collected.join(from_all_ranks(on_host), device, task)
        return replace(everything, box_format=self.box_format, benchmark=self.benchmark, sigmas=self.sigmas)
