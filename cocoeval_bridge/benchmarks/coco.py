"""COCO's rules, as pycocotools has them."""

from cocoeval_bridge.benchmarks.base import Benchmark
from cocoeval_bridge.core.convention import COCO
from cocoeval_bridge.core.grid import NO_CAP, Grid
from cocoeval_bridge.core.summary import Statistic
from cocoeval_bridge.tasks.base import Task


class Coco(Benchmark):
    name = "coco"
    rules = COCO
    is_generic = True

    def reference(self, task: Task) -> tuple[str, str]:
        return task.reference, task.reference_change

    def grid(self, task: Task) -> Grid:
        return task.grid

    def statistics(self, task: Task, grid: Grid) -> dict[str, Statistic]:
        named: dict[str, Statistic] = {}
        for prefix, is_recall in (("AP", False), ("AR", True)):
            if is_recall and task.recall_by_cap:
                caps = task.grid.max_dets if grid.max_dets == (NO_CAP,) else grid.max_dets
                named |= {f"AR{cap}": Statistic(True, cap=cap) for cap in caps}
            else:
                named[prefix] = Statistic(is_recall)
                named |= {f"{prefix}{percent}": Statistic(is_recall, percent / 100) for percent in (50, 75)}
            named |= {prefix + size.name[0]: Statistic(is_recall, area=size.name) for size in task.grid.areas[1:]}
        return named
