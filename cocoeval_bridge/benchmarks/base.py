"""What every benchmark has to say."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.core.findings import Findings, Place
from cocoeval_bridge.core.grid import OWN_SIZE, Grid
from cocoeval_bridge.core.ragged import Bools
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.core.summary import Statistic
from cocoeval_bridge.tasks import BOXES, TASKS
from cocoeval_bridge.tasks.base import Task


class Benchmark(ABC):
    name: str
    rules: Convention  # the engine's knobs for it
    default_task: Task = BOXES
    is_generic: bool = False  # people score any data set by its rules, even one that has rules of its own
    honours_ignore: bool = False  # an object that the labels mark with `ignore` need not be found
    needs_image_checks: bool = False  # the labels must say which classes were looked for in each image
    # Before matching it leaves out rows, by what only its own annotation files say and by caps that span classes or
    # images. So a class cannot be scored without the others' detections, and some mistakes cost nothing.
    filters_rows: bool = False
    own_mean: tuple[str, str] | None = None  # if not a plain mean over classes with objects: `explain`'s step, and why
    other_tools: tuple[Convention, ...] = ()  # rules that only its data is scored by, for `explain` to try

    def ignored(self, marked: Bools, crowd: Bools, place: Place, findings: Findings) -> Bools:
        """The objects that it ignores, given those that the labels mark with `ignore`."""
        if self.honours_ignore:
            return marked
        message = (
            "`ignore` is set, but pycocotools overwrites it, so the object counts. Set `iscrowd` to have it ignored."
        )
        findings.add_at("ignore-field", np.flatnonzero(marked & ~crowd), place, message)
        return np.zeros_like(marked)

    def adopted(self, run: Run, findings: Findings) -> Run:
        """The run as it is to be scored by these rules. `findings` is told what may make the number mislead."""
        # A pose with no labelled point is ignored by any rules.
        if not self.honours_ignore and not TASKS[run.task].needs_points and run.objects.ignore.any():
            findings.add("ignore-field", f"Objects that the labels mark `ignore` count by {self.rules.tool}'s rules.")
            run = replace(run, objects=replace(run.objects, ignore=np.zeros(len(run.objects), bool)))
        return replace(run, benchmark=self.name)

    def converted_labels(self, run: Run) -> str | None:
        """If the labels are this benchmark's in another format: why the number is then not its official one."""
        return None

    def summary(self, task: Task, grid: Grid) -> dict[str, Statistic]:
        """`statistics`, and the main number for each size range that the user gave."""
        named = self.statistics(task, grid)
        main = next(iter(named.values()))._replace(counts_empty=False)
        own = [area.name for area in grid.areas if area.name.endswith(OWN_SIZE)]
        return named | {f"AP{name}": main._replace(area=name) for name in own}

    @abstractmethod
    def reference(self, task: Task) -> tuple[str, str]:
        """The second scorer: COCOeval or a subclass in reference/scorers, as `module:class`; and what that changes."""

    @abstractmethod
    def grid(self, task: Task) -> Grid:
        """Its thresholds, size ranges and caps."""

    @abstractmethod
    def statistics(self, task: Task, grid: Grid) -> dict[str, Statistic]:
        """Its summary numbers by name, the main one first. `grid` may have other thresholds or caps than its own."""
