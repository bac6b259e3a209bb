"""What every benchmark has to say."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.core.findings import Findings, Place
from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.core.ragged import Bools
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.core.summary import Statistic
from cocoeval_bridge.tasks.base import Task


class Benchmark(ABC):
    name: str
    rules: Convention  # the engine's knobs for it
    own_mean: tuple[str, str] | None = None  # if not a plain mean over classes with objects: `explain`'s step, and why

    def ignored(self, marked: Bools, crowd: Bools, place: Place, findings: Findings) -> Bools:
        """The objects that it ignores, given those that the labels mark with `ignore`."""
        message = (
            "`ignore` is set, but pycocotools overwrites it, so the object counts. Set `iscrowd` to have it ignored."
        )
        findings.add_at("ignore-field", np.flatnonzero(marked & ~crowd), place, message)
        return np.zeros_like(marked)

    def adopted(self, run: Run, findings: Findings) -> Run:
        """The run as it is to be scored by these rules. `findings` is told what may make the number mislead."""
        return replace(run, benchmark=self.name)

    @abstractmethod
    def reference(self, task: Task) -> tuple[str, str]:
        """The second scorer: COCOeval or a subclass in reference/scorers, as `module:class`; and what that changes."""

    @abstractmethod
    def grid(self, task: Task) -> Grid:
        """Its thresholds, size ranges and caps."""

    @abstractmethod
    def statistics(self, task: Task, grid: Grid) -> dict[str, Statistic]:
        """Its summary numbers by name, the main one first. `grid` may have other thresholds or caps than its own."""
