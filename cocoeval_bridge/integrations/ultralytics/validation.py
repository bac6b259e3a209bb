"""`val`: real Ultralytics validation, kept away from the user's files and the network, then verified and explained."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from cocoeval_bridge.audit.adapters import ULTRALYTICS_OFFLINE
from cocoeval_bridge.core.file_names import absolute, as_unicode
from cocoeval_bridge.core.findings import InputError, listed, refusal
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.progress import Progress, silent
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.integrations.ultralytics import job
from cocoeval_bridge.integrations.ultralytics.capture import Observed, require_ultralytics
from cocoeval_bridge.integrations.ultralytics.staging import stage_dataset, stage_settings
from cocoeval_bridge.workflows import model_card
from cocoeval_bridge.workflows.explain import Explanation
from cocoeval_bridge.workflows.load import load_run, load_runs
from cocoeval_bridge.workflows.model_card import ModelCard
from cocoeval_bridge.workflows.outputs import Files, check_replaceable, write_outputs

PREDICTIONS = "predictions.json"
# The files that are likeliest to be in the way. They are checked before the model runs, and all are afterwards.
KEPT = (PREDICTIONS, model_card.FILE_NAME, "record.json", "methods.tex", "methods.md", "summary.tex", "summary.csv")
FIXED = {"save_json": True, "plots": False, "cache": False, "split": "val", "exist_ok": True}
NOT_PASSED = (*FIXED, "data", "model", "mode", "task", "project", "name", "save_dir", "single_cls")


@dataclass(frozen=True)
class Validation:
    explanation: Explanation
    card: ModelCard
    files: Sequence[Path] = ()  # those written


def validate(
    model: Path,
    data: Path,
    arguments: Mapping[str, Any],
    options: Options,
    out: Path | None = None,
    progress: Progress = silent,
) -> Validation:
    """`arguments` go to Ultralytics' `model.val`. With `out`, the predictions and all results are kept there."""
    require_ultralytics()
    if not model.exists():
        raise refusal("missing-file", f"{model} does not exist. Give a model on this machine: nothing is downloaded.")
    if blocked := [key for key in arguments if key in NOT_PASSED]:
        raise refusal(
            "bad-option",
            f"`val` does not pass on {listed(blocked)}. It has `--split`, `--task` and `--out` of its own.",
        )
    if out:
        check_replaceable(out, KEPT)
    labels = load_runs([(data, None)], options | {"pred_names": None})[0]
    if not labels.source.label_format.is_ultralytics_own:
        raise refusal(
            "bad-dataset", f"Ultralytics validates on YOLO labels, and {data.name} is {labels.source.format}."
        )

    observed, costs = _run_job(model, labels, {"conf": 0.001, **arguments, **FIXED})
    size = sum(each.stat().st_size for each in (model.rglob("*") if model.is_dir() else [model]))
    card = ModelCard(
        name=as_unicode(model.stem),
        size_mb=size / 1e6,
        latency_ms=observed.latency_ms,
        ultralytics=observed.version,
        input_size=observed.input_size,
        printed=observed.printed,
        **costs,
    )
    options = options | {"split": labels.source.split, "category_ids": observed.category_ids}
    run = load_run(data, observed.results, options)
    if out:
        run = replace(run, source=replace(run.source, predictions=absolute(out / PREDICTIONS)))
    from cocoeval_bridge.integrations.ultralytics.replay import explain_observed

    explanation = explain_observed(observed, run, options, progress)
    if not out:
        return Validation(explanation, card)
    from cocoeval_bridge.report import bundles

    outputs: dict[str, Files] = {
        "validation": {
            model_card.FILE_NAME: msgspec.json.format(msgspec.json.encode(card)),
            PREDICTIONS: msgspec.json.encode(observed.results),
        },
        "verification": bundles.of_verification(explanation.verification, out),
        "explanation": bundles.of_explanation(explanation),
    }
    return Validation(explanation, card, write_outputs(out, outputs, [labels], [model]))


def _run_job(model: Path, labels: Run, arguments: dict[str, Any]) -> tuple[Observed, dict[str, Any]]:
    with tempfile.TemporaryDirectory(prefix="bridge-val-") as name:
        folder = Path(name).resolve()
        arguments |= {"data": str(stage_dataset(labels, folder / "data")), "project": str(folder), "name": "run"}
        request = {"model_path": str(model.absolute()), "task": labels.task, "arguments": arguments}
        (folder / job.REQUEST).write_bytes(pickle.dumps(request))
        # The caller's folders stay importable, for a model with classes of its own.
        search = os.pathsep.join(str(Path(each).absolute()) for each in sys.path)
        settings = {
            "YOLO_CONFIG_DIR": str(stage_settings(folder / "settings")),
            "PYTHONPATH": search,
            **ULTRALYTICS_OFFLINE,
        }
        status = subprocess.run(
            [sys.executable, "-m", job.__name__], cwd=folder, env=os.environ | settings, check=False
        ).returncode
        answer: dict[str, Any] = (
            pickle.loads((folder / job.ANSWER).read_bytes()) if status == 0 else {"error": f"exit status {status}"}
        )
    if "error" in answer:
        raise InputError(
            [*labels.findings, *refusal("candidate-failed", f"Ultralytics stopped with {answer['error']}").with_flags]
        )
    observed: Observed = answer["observed"]
    for result in observed.results:
        if "file_name" in result:
            result["file_name"] = result["file_name"].removeprefix(f"{folder.as_posix()}/data/images/")
    return observed, answer["costs"]
