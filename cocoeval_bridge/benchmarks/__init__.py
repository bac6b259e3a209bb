"""A benchmark says what the official number on a data set is. Other code asks `BENCHMARKS[run.benchmark]`."""

from dataclasses import replace

import numpy as np

from cocoeval_bridge.benchmarks.base import Benchmark
from cocoeval_bridge.benchmarks.coco import Coco
from cocoeval_bridge.benchmarks.dota import Dota, DotaCountingDifficult
from cocoeval_bridge.benchmarks.lvis import Lvis, LvisFixed
from cocoeval_bridge.benchmarks.visdrone import VisDrone
from cocoeval_bridge.core.findings import Findings, by_weight, refusal
from cocoeval_bridge.core.grid import NO_CAP, OWN_SIZE, Area, Grid, size_ranges
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.run import DEFAULT_BENCHMARK, Run
from cocoeval_bridge.core.summary import Statistic
from cocoeval_bridge.tasks import TASKS
from cocoeval_bridge.tasks.base import Task

BENCHMARKS: dict[str, Benchmark] = {
    each.name: each for each in (Coco(), Lvis(), LvisFixed(), Dota(), DotaCountingDifficult(), VisDrone())
}
BENCHMARK_NOTES = ("converted-labels", "empty-classes", "image-cap", "row-order")  # the findings of `Benchmark.adopted`


def benchmark_for(chosen: str | None, implied: str, task: Task) -> Benchmark:
    """The user's; else the one that the ground truth's format implies, if it has the task; else COCO's."""
    benchmark = BENCHMARKS[chosen or implied]
    if benchmark.rules.scores(task.name):
        return benchmark
    if chosen:
        tasks = " or ".join(f"`--task {each}`" for each in benchmark.rules.tasks)
        raise refusal("bad-option", f"`--benchmark {chosen}` has no rules for {task.plural}. It takes {tasks}.")
    return BENCHMARKS[DEFAULT_BENCHMARK]


def adopted(run: Run, benchmark: Benchmark, findings: Findings) -> Run:
    """`Benchmark.adopted`, with a note if COCO's rules are applied to another benchmark's converted labels."""
    if benchmark.is_generic and not run.images.checks:
        for message in {each.converted_labels(run) for each in BENCHMARKS.values()}:
            if message:
                findings.add("converted-labels", message)
    return benchmark.adopted(run, findings)


def under_benchmark(run: Run, name: str | None) -> Run:
    """A loaded run for another benchmark's rules, with that one's notes in place of the earlier one's."""
    if name in (None, run.benchmark):
        return run
    findings = Findings()
    findings.items += [each for each in run.findings if each.code not in BENCHMARK_NOTES]
    benchmark = benchmark_for(name, run.benchmark, TASKS[run.task])
    is_reduced = run.source.options.get("classes") or any(each.code == "ignore-field" for each in run.findings)
    if is_reduced and benchmark.filters_rows and not BENCHMARKS[run.benchmark].filters_rows:
        raise refusal("bad-option", f"The run has lost what these rules need. Load it with `--benchmark {name}`.")
    run = adopted(run, benchmark, findings)
    findings.stop_if_refused()
    source = replace(run.source, options={**run.source.options, "benchmark": name})
    return replace(run, source=source, findings=by_weight(findings.items))


def official_grid(task: str, benchmark: str) -> Grid:
    return BENCHMARKS[benchmark].grid(TASKS[task])


def statistics(task: str, grid: Grid, benchmark: str) -> dict[str, Statistic]:
    return BENCHMARKS[benchmark].summary(TASKS[task], grid)


def chosen_grid(options: Options, task: str, benchmark: str) -> Grid:
    """The official grid, with what the options change."""
    official = official_grid(task, benchmark)
    iou, caps = (tuple(np.atleast_1d(each or ()).tolist()) for each in (options["iou"], options["max_dets"]))
    caps = () if official.max_dets == (NO_CAP,) else caps  # rules that have no cap take none
    sizes = size_ranges(np.atleast_1d(options["sizes"]).tolist()) if options["sizes"] else {}
    areas = (*official.areas, *(Area(name + OWN_SIZE, *ends) for name, ends in sizes.items()))
    return Grid(iou or official.iou, areas, caps or official.max_dets, options["class_agnostic"], official.recalls)
