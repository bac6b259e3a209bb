"""What plain pycocotools prints on the user's own COCO files, where they needed a repair."""

from dataclasses import replace

from cocoeval_bridge.findings import Finding
from cocoeval_bridge.options import Options
from cocoeval_bridge.reference.official import on_files_as_they_are, workers_for
from cocoeval_bridge.result import Result, Stats
from cocoeval_bridge.run import Run
from cocoeval_bridge.workflows.cache import Entry

HARMLESS = ("missing-info",)


def as_written(run: Run, official: Result, options: Options) -> tuple[Stats | str | None, tuple[Finding, ...]]:
    """pycocotools' summary or error (None if there is nothing to try), and the findings with that added."""
    source = run.source
    repairs = [each for each in run.findings if each.severity == "repaired" and each.code not in HARMLESS]
    truth, results = source.ground_truth, source.predictions
    if not (repairs and source.format == "COCO JSON" and truth and results and results.is_file()) or source.options.get(
        "subset"
    ):
        return None, run.findings

    grid = official.grid
    with workers_for(run) as pool:
        content = (run.task, run.sigmas, truth.read_bytes(), results.read_bytes()) if options.cache else None
        entry = content and Entry(pool.installation(), grid, *content)
        if entry and (known := entry.read()):
            outcome: Result | str = Result(run.task, list(map(str, known.labels)), grid, known)
        else:
            outcome = on_files_as_they_are(pool, run, grid, truth, results)
            if entry and not isinstance(outcome, str):
                entry.write(outcome.curves)
    if isinstance(outcome, str):
        sentence = f"stops with {outcome.replace(str(truth), truth.name).replace(str(results), results.name)}"
    else:
        sentence = f"prints AP {_shown(outcome.stats['AP'])}, against {_shown(official.stats['AP'])} here"
    added = f" On the files as they are, plain pycocotools {sentence}."
    findings = tuple(replace(each, message=each.message + added) if each in repairs else each for each in run.findings)
    return outcome if isinstance(outcome, str) else outcome.stats, findings


def _shown(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4f}"
