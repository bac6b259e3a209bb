"""A benchmark says what the official number on a data set is. Other code asks `BENCHMARKS[run.benchmark]`."""

from dataclasses import replace

import numpy as np

from cocoeval_bridge.benchmarks.base import Benchmark
from cocoeval_bridge.benchmarks.coco import Coco
from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.summary import Statistic
from cocoeval_bridge.tasks import TASKS

BENCHMARKS: dict[str, Benchmark] = {benchmark.name: benchmark for benchmark in (Coco(),)}


def official_grid(task: str, benchmark: str) -> Grid:
    return BENCHMARKS[benchmark].grid(TASKS[task])


def statistics(task: str, grid: Grid, benchmark: str) -> dict[str, Statistic]:
    return BENCHMARKS[benchmark].statistics(TASKS[task], grid)


def chosen_grid(options: Options, task: str, benchmark: str) -> Grid:
    """The official grid, with what the options change."""
    official = official_grid(task, benchmark)
    iou, caps = (tuple(np.atleast_1d(each or ()).tolist()) for each in (options["iou"], options["max_dets"]))
    return replace(
        official, iou=iou or official.iou, max_dets=caps or official.max_dets, class_agnostic=options["class_agnostic"]
    )
