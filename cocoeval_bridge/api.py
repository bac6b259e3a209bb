"""The Python API. Options are keywords named as on the command line; unusable input raises InputError."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cocoeval_bridge.formats.load import GroundTruth, Results, load_run
from cocoeval_bridge.options import CANDIDATE, READING, SCORING, VERIFYING, Options
from cocoeval_bridge.result import Result
from cocoeval_bridge.run import Run
from cocoeval_bridge.workflows import outputs
from cocoeval_bridge.workflows import score as scoring
from cocoeval_bridge.workflows.progress import Progress, silent

if TYPE_CHECKING:  # each job imports its own modules, so that none pays for pandas, torch or matplotlib unasked
    from cocoeval_bridge.analysis.history import History
    from cocoeval_bridge.diff.candidate import MapFunction
    from cocoeval_bridge.integrations.trainer.callback import Check
    from cocoeval_bridge.integrations.trainer.validation import Validation
    from cocoeval_bridge.workflows.audit import Audit
    from cocoeval_bridge.workflows.compare import Comparison
    from cocoeval_bridge.workflows.diagnose import Diagnostics
    from cocoeval_bridge.workflows.explain import Explanation
    from cocoeval_bridge.workflows.reproduce import Reproduction
    from cocoeval_bridge.workflows.verify import Verification

AnyPath = str | PathLike[str]
Sizes = Mapping[str, tuple[float, float]]
OFFICIAL = ("max_dets", "device", "reference", "cache")


def load(ground_truth: GroundTruth, predictions: Results | None = None, **options: Any) -> Run:
    """Read and check a run, from paths or from dicts and lists in COCO form. Its `findings` hold repairs and notes."""
    return load_run(ground_truth, predictions, Options.of(options, READING))


def score(run: Run, **options: Any) -> Result:
    """Score with the engine alone. Options: `max_dets`, `iou`, `class_agnostic`, `convention`, `device`."""
    return scoring.score(run, Options.of(options, SCORING))


def verify(
    run: Run, candidate: "MapFunction | str | None" = None, *, progress: Progress = silent, **options: Any
) -> "Verification":
    """Score with pycocotools and with the engine, or with `candidate` in its place, and compare every cell."""
    from cocoeval_bridge.integrations.adapters import candidate_from
    from cocoeval_bridge.workflows.verify import verify

    chosen = Options.of(options, (*VERIFYING, *CANDIDATE))
    return verify(run, chosen, None if candidate is None else candidate_from(candidate, chosen), progress)


def save(verification: "Verification", out: AnyPath) -> list[Path]:
    """Write a verification's record, tables and methods sentence, as `verify --out` does."""
    from cocoeval_bridge.report.bundles import of_verification

    return outputs.write_outputs(
        Path(out), {"verification": of_verification(verification, Path(out))}, [verification.run]
    )


def convert(run: Run, out: AnyPath) -> list[Path]:
    """Write the run as ground_truth.json, predictions.json and id_maps.json."""
    files = outputs.coco_files(run, with_predictions=bool(run.source.predictions or len(run.detections)))
    return outputs.write_outputs(Path(out), {"conversion": files}, [run])


def explain(
    run: Run,
    source: str | None = None,
    claimed: float | str | None = None,
    official: Run | None = None,
    imgsz: int | None = None,
    *,
    progress: Progress = silent,
    **options: Any,
) -> "Explanation":
    """Why convention `source` gives another number. `official` is the same predictions on the official ground truth."""
    from cocoeval_bridge.workflows.explain import explain

    chosen = Options.of(options, (*OFFICIAL, "iou"))
    return explain(run, chosen, source, None if claimed is None else str(claimed), official, imgsz, progress)


def audit(function: "MapFunction | str", *, progress: Progress = silent, **options: Any) -> "Audit":
    """Find what a mAP function gets wrong. Options: `atol`, `ap50`, `percent`, `numpy`, `crowds`, `seed`."""
    from cocoeval_bridge.integrations.adapters import candidate_from
    from cocoeval_bridge.workflows.audit import audit

    return audit(candidate_from(function, Options.of(options, (*CANDIDATE, "seed"))), progress)


def diagnose(
    run: Run, conf: float | None = None, iou: float = 0.5, sizes: Sizes | None = None, **options: Any
) -> "Diagnostics":
    """The run's diagnostics at one IoU threshold and confidence; by default the confidence with the best F1."""
    from cocoeval_bridge.workflows.diagnose import Diagnostics

    return Diagnostics(run, scoring.score(run, Options.of(options, ("max_dets", "device"))), conf, iou, sizes)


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
    **options: Any,
) -> "Verification":
    """Verify the run, and write report.html with its figures and tables into `out`."""
    from cocoeval_bridge.integrations.adapters import candidate_from
    from cocoeval_bridge.workflows.explain import explanation_if_known
    from cocoeval_bridge.workflows.verify import verify

    chosen = Options.of(options, (*OFFICIAL, *CANDIDATE, "convention", "bootstrap", "seed"))
    wanted = {name: value for name, value in (("precision", precision), ("recall", recall)) if value is not None}
    verification = verify(run, chosen, None if candidate is None else candidate_from(candidate, chosen), progress)
    from cocoeval_bridge.report.page import report_files
    from cocoeval_bridge.workflows.diagnose import Diagnostics

    diagnostics = Diagnostics(verification.run, verification.matched(), conf, iou, sizes)
    explanation = explanation_if_known(verification, source, None if claimed is None else str(claimed))
    files = report_files(verification, diagnostics, explanation, Path(images) if images else None, wanted, progress)
    outputs.write_outputs(Path(out), {"report": files}, [run])
    return verification


def compare(
    runs: Mapping[str, Run] | Sequence[Run],
    costs: AnyPath | None = None,
    weights: tuple[float, float] = (0.7, 0.3),
    target_fps: float = 30,
    *,
    progress: Progress = silent,
    **options: Any,
) -> "Comparison":
    """Verify several models on one ground truth, with paired bootstrap intervals for their differences."""
    from cocoeval_bridge.workflows.compare import compare, model_names

    named = runs if isinstance(runs, Mapping) else dict(zip(model_names(runs), runs, strict=True))
    chosen = Options.of(options, (*OFFICIAL, "iou", "bootstrap", "seed"))
    return compare(named, chosen, Path(costs) if costs else None, weights, target_fps, progress)


def reproduce(
    record: AnyPath,
    ground_truth: AnyPath | None = None,
    predictions: AnyPath | None = None,
    *,
    progress: Progress = silent,
) -> "Reproduction":
    """Recompute a record. Give the inputs' paths only if they no longer lie where the record says."""
    from cocoeval_bridge.workflows.reproduce import reproduce

    return reproduce(
        Path(record), Path(ground_truth) if ground_truth else None, Path(predictions) if predictions else None, progress
    )


def history(results_csv: AnyPath) -> "History":
    """Read a training run's results.csv."""
    from cocoeval_bridge.analysis.history import read_history

    return read_history(Path(results_csv))


def val(
    model: AnyPath,
    data: AnyPath,
    arguments: Mapping[str, Any] | None = None,
    out: AnyPath | None = None,
    *,
    progress: Progress = silent,
    **options: Any,
) -> "Validation":
    """Run Ultralytics validation with its own `arguments`, then verify and explain it. `model` is trusted code."""
    from cocoeval_bridge.integrations.trainer.validation import validate

    chosen = Options.of(options, (*READING, *OFFICIAL))
    return validate(Path(model), Path(data), arguments or {}, chosen, Path(out) if out else None, progress)


def attach(model: Any, **options: Any) -> "Check":
    """Verify and explain each later `model.val()`, and the final validation of `model.train()`."""
    from cocoeval_bridge.integrations.trainer.callback import Check

    return Check(model, Options.of(options, ("task", "accept", "area_factor", "sigmas", *OFFICIAL)))
