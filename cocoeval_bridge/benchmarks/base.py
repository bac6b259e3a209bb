"""What every benchmark has to say."""

from abc import ABC, abstractmethod

from cocoeval_bridge.core.findings import Findings, Place
from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.core.ragged import Bools
from cocoeval_bridge.core.summary import Statistic
from cocoeval_bridge.tasks.base import Task


class Benchmark(ABC):
    name: str
    reference: str  # `module:class` of the second scorer: COCOeval, or a subclass that lies beside reference/worker.py

    @abstractmethod
    def ignored(self, marked: Bools, crowd: Bools, place: Place, findings: Findings) -> Bools:
        """The objects that it ignores, given those that the labels mark with `ignore`."""

    @abstractmethod
    def grid(self, task: Task) -> Grid:
        """Its thresholds, size ranges and caps."""

    @abstractmethod
    def statistics(self, task: Task, grid: Grid) -> dict[str, Statistic]:
        """Its summary numbers by name, in its order. `grid` may have other caps than its own."""
