"""A benchmark says what the official number on a data set is. Other code asks `BENCHMARKS[run.benchmark]`."""

from dataclasses import replace

import numpy as np

from cocoeval_bridge.benchmarks.base import Benchmark
from cocoeval_bridge.benchmarks.coco import Coco
from cocoeval_bridge.benchmarks.dota import Dota, DotaCountingDifficult
from cocoeval_bridge.core.findings import Findings, by_weight, refusal
from cocoeval_bridge.core.grid import NO_CAP, Grid
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.run import DEFAULT_BENCHMARK, Run
from cocoeval_bridge.core.summary import Statistic
from cocoeval_bridge.tasks import TASKS
from cocoeval_bridge.tasks.base import Task

BENCHMARKS: dict[str, Benchmark] = {each.name: each for each in (Coco(), Dota(), DotaCountingDifficult())}
BENCHMARK_NOTES = ("converted-labels", "empty-classes")  # the findings of `Benchmark.adopted`


def benchmark_for(chosen: str | None, implied: str, task: Task) -> Benchmark:
    """The user's; else the one that the ground truth's format implies, if it has the task; else COCO's."""
    benchmark = BENCHMARKS[chosen or implied]
    if benchmark.rules.scores(task.name):
        return benchmark
    if chosen:
        tasks = " or ".join(f"`--task {each}`" for each in benchmark.rules.tasks)
        raise refusal("bad-option", f"`--benchmark {chosen}` has no rules for {task.plural}. It takes {tasks}.")
    return BENCHMARKS[DEFAULT_BENCHMARK]


def under_benchmark(run: Run, name: str | None) -> Run:
    """A loaded run for another benchmark's rules, with that one's notes in place of the earlier one's."""
    if name in (None, run.benchmark):
        return run
    findings = Findings()
    findings.items += [each for each in run.findings if each.code not in BENCHMARK_NOTES]
    run = benchmark_for(name, run.benchmark, TASKS[run.task]).adopted(run, findings)
    findings.stop_if_refused()
    source = replace(run.source, options={**run.source.options, "benchmark": name})
    return replace(run, source=source, findings=by_weight(findings.items))


def official_grid(task: str, benchmark: str) -> Grid:
    return BENCHMARKS[benchmark].grid(TASKS[task])


def statistics(task: str, grid: Grid, benchmark: str) -> dict[str, Statistic]:
    return BENCHMARKS[benchmark].statistics(TASKS[task], grid)


def chosen_grid(options: Options, task: str, benchmark: str) -> Grid:
    """The official grid, with what the options change."""
    official = official_grid(task, benchmark)
    iou, caps = (tuple(np.atleast_1d(each or ()).tolist()) for each in (options["iou"], options["max_dets"]))
    caps = () if official.max_dets == (NO_CAP,) else caps
    return replace(
        official, iou=iou or official.iou, max_dets=caps or official.max_dets, class_agnostic=options["class_agnostic"]
    )
