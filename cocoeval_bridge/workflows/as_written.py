"""What plain pycocotools prints on the user's own COCO files, where they needed a repair."""

import os
from dataclasses import replace
from pathlib import Path

from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.core.findings import Finding
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.core.summary import Stats, score_text
from cocoeval_bridge.reference.cache import Entry
from cocoeval_bridge.reference.official import on_files_as_they_are, result_of, workers_for
from cocoeval_bridge.tasks import TASKS

HARMLESS = ("missing-info",)


def repairs_of(run: Run) -> list[Finding]:
    """Those that may change what plain pycocotools does."""
    return [each for each in run.findings if each.severity == "repaired" and each.code not in HARMLESS]


def as_written(run: Run, official: Result, options: Options) -> tuple[Stats | str | None, tuple[Finding, ...]]:
    """pycocotools' summary or error (None if there is nothing to try), and the findings with that added."""
    repairs = repairs_of(run)
    if not repairs or (files := _files_for_pycocotools(run)) is None:
        return None, run.findings

    truth, results = files
    grid = official.grid
    with workers_for(run) as pool:
        content = (run.task, run.sigmas, truth.read_bytes(), results.read_bytes()) if options["cache"] else None
        entry = content and Entry(pool.installation(), grid, *content)
        known = entry.read() if entry else None
        outcome = known or on_files_as_they_are(pool, run, grid, truth, results)
    if isinstance(outcome, str):
        plain: Stats | str = outcome
        sentence = f"stops with {outcome.replace(str(truth), truth.name).replace(str(results), results.name)}"
    else:
        if entry and not known:
            entry.write(outcome)
        plain = stats = result_of(run, grid, outcome).stats
        sentence = f"prints AP {score_text(stats['AP'])}, against {score_text(official.stats['AP'])} here"
    added = f" On the files as they are, plain pycocotools {sentence}."
    findings = tuple(replace(each, message=each.message + added) if each in repairs else each for each in run.findings)
    return plain, findings


def _files_for_pycocotools(run: Run) -> tuple[Path, Path] | None:
    """The ground truth and the results, if plain pycocotools could be asked for this run's number on them."""
    source = run.source
    _, change_to_pycocotools = BENCHMARKS[run.benchmark].reference(TASKS[run.task])
    is_part = source.options.get("subset") or source.options.get("classes")
    if change_to_pycocotools or is_part or not source.label_format.is_pycocotools_own:
        return None
    if not (source.ground_truth and source.predictions):
        return None
    # In the worker, a path such as /dev/stdin would lead elsewhere.
    truth, results = (Path(os.path.realpath(each)) for each in (source.ground_truth, source.predictions))
    return (truth, results) if truth.is_file() and results.is_file() else None
