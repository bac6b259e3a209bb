"""The Python API. Options are keywords named as on the command line; unusable input raises InputError."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from typing_extensions import Unpack

from cocoeval_bridge.benchmarks import BENCHMARKS, under_benchmark
from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.option_values import INPUT_SIZE, one_of
from cocoeval_bridge.core.options import (
    DEFAULT_FPS,
    DEFAULT_WEIGHTS,
    AnyPath,
    Attaching,
    Auditing,
    Comparing,
    Engine,
    Explaining,
    Loading,
    Options,
    Pooling,
    Reporting,
    Scoring,
    Tabulating,
    Validating,
    Verifying,
    checked,
    part,
    refuse_ignored,
)
from cocoeval_bridge.core.progress import Progress, silent
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.engine.conventions.ultralytics import ULTRALYTICS
from cocoeval_bridge.explain.attempts import has_coarse_masks
from cocoeval_bridge.formats.coco.export import coco_files
from cocoeval_bridge.formats.coco.results import plain_results
from cocoeval_bridge.formats.submissions import SUBMISSIONS
from cocoeval_bridge.loading.sources import GroundTruth, Results
from cocoeval_bridge.workflows import outputs
from cocoeval_bridge.workflows import score as scoring
from cocoeval_bridge.workflows.load import load_runs

if TYPE_CHECKING:  # each job imports its own modules, so that none pays for pandas, torch or matplotlib unasked
    from cocoeval_bridge.analysis.history import History
    from cocoeval_bridge.audit.candidate import MapFunction
    from cocoeval_bridge.integrations.ultralytics.callback import Callback
    from cocoeval_bridge.integrations.ultralytics.validation import Validation
    from cocoeval_bridge.workflows.audit import Audit
    from cocoeval_bridge.workflows.compare import Comparison
    from cocoeval_bridge.workflows.diagnose import Diagnostics
    from cocoeval_bridge.workflows.explain import Explanation
    from cocoeval_bridge.workflows.reproduce import Reproduction
    from cocoeval_bridge.workflows.table import Table
    from cocoeval_bridge.workflows.table_record import TableReproduction
    from cocoeval_bridge.workflows.verification import Verification

Sizes = Mapping[str, tuple[float, float]]


def load(
    ground_truth: GroundTruth | Any, predictions: Results | Iterable[Any] | Any = None, **options: Unpack[Loading]
) -> Run:
    """Read and check a run. Its `findings` hold repairs and notes.

    Both inputs may be paths, dicts and lists in COCO form, or pycocotools' `COCO` objects. `predictions` may also be
    its N x 7 array, or what Ultralytics' `predict` returns.
    """
    ground_truth, predictions = getattr(ground_truth, "dataset", ground_truth), plain_results(predictions)
    if not isinstance(predictions, str | PathLike | dict | None):
        from cocoeval_bridge.integrations.ultralytics.predicted import as_results

        predictions = as_results(predictions, checked(options, Loading)["task"])
    return load_together([(ground_truth, cast(Results | None, predictions))], **options)[0]


def load_together(pairs: Sequence[tuple[GroundTruth, Results | None]], **options: Unpack[Loading]) -> list[Run]:
    """`load` for several runs with the same options, each of which at least one run must have a use for."""
    return load_runs(pairs, checked(options, Loading))


def score(run: Run, **options: Unpack[Scoring]) -> Result:
    """Score with the engine alone. The result's `findings` are worked out when they are asked for."""
    chosen = checked(_as_loaded(run) | options, Scoring)
    run = under_benchmark(run, chosen["benchmark"])
    scoring.refuse_unused(chosen, run.task, run.benchmark)
    return scoring.score(run, chosen)


def verify(
    run: Run, candidate: "MapFunction | str | None" = None, *, progress: Progress = silent, **options: Unpack[Verifying]
) -> "Verification":
    """Score with pycocotools and with the engine, or with `candidate` in its place, and compare every cell."""
    from cocoeval_bridge.audit.adapters import candidate_if_any
    from cocoeval_bridge.workflows.gate import held_to, read_baseline
    from cocoeval_bridge.workflows.verify import verify

    chosen = _with_a_use_for_seed(checked(_as_loaded(run) | options, Verifying))
    run = under_benchmark(run, chosen["benchmark"])
    baseline = read_baseline(chosen)
    return held_to(baseline, verify(run, chosen, candidate_if_any(candidate, chosen, run.task), progress))


def save(verification: "Verification | Table", out: AnyPath) -> list[Path]:
    """Write the record, tables and methods of a verification or of a paper's table, as the command's --out does."""
    from cocoeval_bridge.report import bundles
    from cocoeval_bridge.workflows.record import record_file
    from cocoeval_bridge.workflows.verification import Verification

    folder = Path(out)
    if not isinstance(verification, Verification):
        runs = [each.verification.run for each in verification.entries]
        return outputs.write_outputs(
            folder, {"table": bundles.of_table(verification, folder)}, runs, verification.inputs
        )
    baseline = verification.options["baseline"]
    files = {"verification": bundles.of_verification(verification, folder)}
    return outputs.write_outputs(folder, files, [verification.run], [record_file(Path(baseline)) if baseline else None])


def convert(run: Run, out: AnyPath, to: str | None = None) -> list[Path]:
    """Write the run as ground_truth.json, predictions.json and id_maps.json.

    With `to`, as "coco", "dota" or "visdrone", only its predictions, in the form that that test server takes.
    """
    has_predictions = bool(run.source.predictions or len(run.detections))
    if to is not None and (not has_predictions or run.source.options.get("class_agnostic")):
        raise refusal("bad-option", "`--to` writes predictions with their classes, and none are given.")
    if to is not None and run.source.options.get("classes") and BENCHMARKS[run.benchmark].filters_rows:
        raise refusal("bad-option", "`--classes` would be ignored, since this benchmark's caps need every detection.")
    files = coco_files(run, has_predictions) if to is None else SUBMISSIONS[one_of(SUBMISSIONS).read("to", to)](run)
    return outputs.write_outputs(Path(out), {"conversion": files}, [run])


def explain(
    run: Run,
    source: str | None = None,
    claimed: float | str | None = None,
    official: Run | None = None,
    imgsz: int | None = None,
    *,
    progress: Progress = silent,
    **options: Unpack[Explaining],
) -> "Explanation":
    """Why convention `source` gives another number. `official` is the same predictions on the official ground truth."""
    from cocoeval_bridge.workflows.explain import explain, tool_named

    chosen = checked(_as_loaded(run) | options, Explaining)
    run = under_benchmark(run, chosen["benchmark"])
    official = official and under_benchmark(official, chosen["benchmark"])
    if imgsz is not None:
        imgsz = INPUT_SIZE.read("imgsz", imgsz)
        if not has_coarse_masks(tool_named(source or ULTRALYTICS.name, run.benchmark), run):
            raise refusal("bad-option", "`--imgsz` would be ignored, since only a trainer's masks depend on it.")
    return explain(run, chosen, source, None if claimed is None else str(claimed), official, imgsz, progress)


def audit(
    function: "MapFunction | str | None" = None, *, progress: Progress = silent, **options: Unpack[Auditing]
) -> "Audit":
    """Find what a mAP function, a class or a `command` gets wrong."""
    from cocoeval_bridge.audit.adapters import candidate_from
    from cocoeval_bridge.workflows.audit import audit

    return audit(candidate_from(function, checked(options, Auditing)), progress)


def diagnose(
    run: Run, conf: float | None = None, iou: float = 0.5, sizes: Sizes | None = None, **options: Unpack[Engine]
) -> "Diagnostics":
    """The run's diagnostics at one IoU threshold and confidence; by default the confidence with the best F1."""
    from cocoeval_bridge.workflows.diagnose import Diagnostics

    return Diagnostics(run, scoring.score(run, checked(options, Engine)), conf, iou, sizes)


def write_report(
    run: Run,
    out: AnyPath,
    *,
    conf: float | None = None,
    iou: float = 0.5,
    sizes: Sizes | None = None,
    precision: float | None = None,
    recall: float | None = None,
    images: AnyPath | None = None,
    claimed: float | str | None = None,
    source: str | None = None,
    candidate: "MapFunction | str | None" = None,
    progress: Progress = silent,
    **options: Unpack[Reporting],
) -> "Verification":
    """Verify the run, and write report.html with its figures and tables into `out`."""
    from cocoeval_bridge.audit.adapters import candidate_if_any
    from cocoeval_bridge.workflows.explain import explanation_if_known
    from cocoeval_bridge.workflows.verify import verify

    chosen = _with_a_use_for_seed(checked(options, Reporting))
    wanted = {name: value for name, value in (("precision", precision), ("recall", recall)) if value is not None}
    run = under_benchmark(run, chosen["benchmark"])
    verification = verify(run, chosen, candidate_if_any(candidate, chosen, run.task), progress)
    # Only now, so that pycocotools does not wait for torch and matplotlib to load.
    from cocoeval_bridge.report.page import report_files
    from cocoeval_bridge.workflows.diagnose import Diagnostics

    diagnostics = Diagnostics(verification.run, verification.official_matching(), conf, iou, sizes)
    explanation = explanation_if_known(verification, source, None if claimed is None else str(claimed))
    files = report_files(verification, diagnostics, explanation, Path(images) if images else None, wanted, progress)
    outputs.write_outputs(Path(out), {"report": files}, [run])
    return verification


def compare(
    runs: Mapping[str, Run] | Sequence[Run],
    costs: AnyPath | None = None,
    weights: tuple[float, float] = DEFAULT_WEIGHTS,
    target_fps: float = DEFAULT_FPS,
    *,
    baseline: str | None = None,
    progress: Progress = silent,
    **options: Unpack[Comparing],
) -> "Comparison":
    """Verify several models on one ground truth, with paired intervals for all pairs, or against `baseline`."""
    from cocoeval_bridge.workflows.compare import compare, model_names

    named = runs if isinstance(runs, Mapping) else dict(zip(model_names(runs), runs, strict=True))
    chosen = checked(options, Comparing)
    named = {name: under_benchmark(run, chosen["benchmark"]) for name, run in named.items()}
    return compare(named, chosen, Path(costs) if costs else None, weights, target_fps, baseline, progress)


def table(
    paper: AnyPath, out: AnyPath | None = None, *, progress: Progress = silent, **options: Unpack[Tabulating]
) -> "Table":
    """Verify every run that a YAML file names, and make the paper's table of them. With `out`, `save` it there."""
    from cocoeval_bridge.workflows.tabulate import tabulate

    made = tabulate(Path(paper), checked(options, Tabulating), progress)
    if out is not None:
        save(made, out)
    return made


def reproduce(
    record: AnyPath,
    ground_truth: AnyPath | None = None,
    predictions: AnyPath | None = None,
    *,
    progress: Progress = silent,
) -> "Reproduction | TableReproduction":
    """Recompute a record. Give the inputs' paths only if they no longer lie where the record says."""
    from cocoeval_bridge.workflows.recheck import recheck

    return recheck(
        Path(record), Path(ground_truth) if ground_truth else None, Path(predictions) if predictions else None, progress
    )


def history(results_csv: AnyPath) -> "History":
    """Read a training run's results.csv."""
    from cocoeval_bridge.analysis.history import read_history

    return read_history(Path(results_csv))


def val(
    model: Any,
    data: AnyPath,
    arguments: Mapping[str, Any] | None = None,
    out: AnyPath | None = None,
    *,
    progress: Progress = silent,
    **options: Unpack[Validating],
) -> "Validation":
    """Run Ultralytics validation with its own `arguments`, then verify and explain it.

    `model` is the path of its weights, which are trusted code, or a `YOLO` object.
    """
    from cocoeval_bridge.integrations.ultralytics.validation import validate

    chosen = checked(options, Validating)
    return validate(model, Path(data), arguments or {}, chosen, Path(out) if out else None, progress)


def attach(model: Any, **options: Unpack[Attaching]) -> "Callback":
    """Verify and explain each later `model.val()`, and the final validation of `model.train()`."""
    from cocoeval_bridge.integrations.ultralytics.callback import Callback

    return Callback(model, checked(options, Attaching))


def _as_loaded(run: Run) -> dict[str, Any]:
    """A run that was loaded with its classes ignored is scored so."""
    return part(run.source.options, Pooling)


def _with_a_use_for_seed(options: Options) -> Options:
    if not options["bootstrap"]:
        refuse_ignored(options, {"seed": "nothing is drawn without `--bootstrap`"})
    return options
