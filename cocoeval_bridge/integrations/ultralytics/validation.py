"""`val`: real Ultralytics validation, kept away from the user's files and the network, then verified and explained."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import msgspec

from cocoeval_bridge.audit.adapters import ULTRALYTICS_OFFLINE
from cocoeval_bridge.core.file_names import absolute, as_unicode
from cocoeval_bridge.core.findings import InputError, listed, refusal
from cocoeval_bridge.core.options import Options, changed, declared
from cocoeval_bridge.core.progress import Progress, silent
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.integrations.ultralytics import job
from cocoeval_bridge.integrations.ultralytics.observed import Observed, require_ultralytics
from cocoeval_bridge.integrations.ultralytics.staging import SPLITS, stage_dataset, stage_model, stage_settings
from cocoeval_bridge.loading.class_choice import chosen_rows
from cocoeval_bridge.workflows import model_card
from cocoeval_bridge.workflows.explain import Explanation
from cocoeval_bridge.workflows.load import load_runs
from cocoeval_bridge.workflows.model_card import ModelCard
from cocoeval_bridge.workflows.outputs import Files, check_replaceable, write_outputs

PREDICTIONS = "predictions.json"
# The files that are likeliest to be in the way. They are checked before the model runs, and all are afterwards.
KEPT = (PREDICTIONS, model_card.FILE_NAME, "record.json", "methods.tex", "methods.md", "summary.tex", "summary.csv")
FIXED = {"plots": False, "cache": False, "exist_ok": True}
NOT_PASSED = (*FIXED, "data", "model", "mode", "task", "split", "project", "name", "save_dir")


@dataclass(frozen=True)
class Validation:
    explanation: Explanation
    card: ModelCard
    files: Sequence[Path] = ()  # those written


def validate(
    model: Any,
    data: Path,
    arguments: Mapping[str, Any],
    options: Options,
    out: Path | None = None,
    progress: Progress = silent,
) -> Validation:
    """`model` is a path or a `YOLO` object. `arguments` go to its `val`. With `out`, all results are kept there."""
    require_ultralytics()
    file = _file_of(model)
    arguments, options = _reconciled(arguments, options)
    if out:
        check_replaceable(out, KEPT)
    labels = load_runs([(data, None)], options | {"pred_names": None, "classes": None, "benchmark": "coco"})[0]
    if not labels.source.label_format.is_ultralytics_own:
        raise refusal(
            "bad-dataset", f"Ultralytics validates on YOLO labels, and {data.name} is {labels.source.format}."
        )
    if options["classes"]:
        arguments["classes"] = chosen_rows(options["classes"], labels.classes.names).tolist()

    observed, costs = _run_job(model, labels, options["task"], arguments)
    run, options = observed.load(data, labels.source.split, options)
    card = ModelCard(
        name=as_unicode(file.stem) if file else "model",
        size_mb=_megabytes(file),
        latency_ms=observed.latency_ms,
        ultralytics=observed.version,
        input_size=observed.input_size,
        printed=observed.printed,
        objects=len(run.objects),
        **costs,
    )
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
            PREDICTIONS: msgspec.json.encode(observed.results()),
        },
        "verification": bundles.of_verification(explanation.verification, out),
        "explanation": bundles.of_explanation(explanation),
    }
    return Validation(explanation, card, write_outputs(out, outputs, [labels], [file]))


def _file_of(model: Any) -> Path | None:
    """The weights' file. A `YOLO` object may have none."""
    if not isinstance(model, str | os.PathLike):
        if not all(hasattr(model, name) for name in ("model", "overrides", "task")):
            raise refusal("bad-option", f"The model must be a path or a YOLO object, not a {type(model).__name__}.")
        file = Path(getattr(model, "ckpt_path", None) or "")
        return file if file.name and file.exists() else None
    if not Path(model).exists():
        raise refusal("missing-file", f"{model} does not exist. Give a model on this machine: nothing is downloaded.")
    return Path(model)


def _megabytes(model: Path | None) -> float | None:
    if model is None:
        return None
    parts = model.rglob("*") if model.is_dir() else [model]  # some exported models are folders
    return sum(each.stat().st_size for each in parts) / 1e6 or None


def _reconciled(given: Mapping[str, Any], options: Options) -> tuple[dict[str, Any], Options]:
    """Ultralytics' `split`, `classes` and `single_cls` mean the same as options of ours, and either may be given."""
    arguments = dict(given)
    for theirs, ours in (("split", "split"), ("classes", "classes"), ("single_cls", "class_agnostic")):
        if (value := arguments.pop(theirs, None)) is None:
            continue
        if changed(options, [ours]):
            raise refusal("bad-option", f"Give {theirs}= or `--{ours.replace('_', '-')}`, not both.")
        options = cast(Options, {**options, ours: declared(Options)[ours].parser.read(ours, value)})
    if blocked := [key for key in arguments if key in NOT_PASSED]:
        raise refusal(
            "bad-option", f"`val` does not pass on {listed(blocked)}. It has `--task` and `--out` of its own."
        )
    if options["class_agnostic"] or "single_cls" in given:  # else a model that was trained so is validated so
        arguments["single_cls"] = options["class_agnostic"]
    return arguments, options


def _run_job(model: Any, labels: Run, task: str | None, arguments: dict[str, Any]) -> tuple[Observed, dict[str, Any]]:
    with tempfile.TemporaryDirectory(prefix="bridge-val-") as name:
        folder = Path(name).resolve()
        is_path = isinstance(model, str | os.PathLike)
        own = {} if is_path else {key: value for key, value in model.overrides.items() if key not in NOT_PASSED}
        places = {"data": str(stage_dataset(labels, folder / "data")), "project": str(folder), "name": "run"}
        split = labels.source.split if labels.source.split in SPLITS else "val"
        request = {
            "model_path": str((Path(model) if is_path else stage_model(model, folder)).absolute()),
            "model_task": None if is_path else model.task,
            "task": task,
            "arguments": {**own, **arguments, **FIXED, **places, "split": split},
        }
        (folder / job.REQUEST).write_bytes(pickle.dumps(request))
        # The caller's folders stay importable, for a model with classes of its own.
        search = os.pathsep.join(str(Path(each).absolute()) for each in sys.path)
        settings = {
            "YOLO_CONFIG_DIR": str(stage_settings(folder / "settings")),
            "PYTHONPATH": search,
            **ULTRALYTICS_OFFLINE,
        }
        command = [sys.executable, "-m", job.__name__]
        status = subprocess.run(command, cwd=folder, env=os.environ | settings, check=False).returncode
        answer: dict[str, Any] = (
            pickle.loads((folder / job.ANSWER).read_bytes()) if status == 0 else {"error": f"exit status {status}"}
        )
    if "error" in answer:
        raise InputError(
            [*labels.findings, *refusal("candidate-failed", f"Ultralytics stopped with {answer['error']}").with_flags]
        )
    if "findings" in answer:
        raise InputError(answer["findings"])
    observed: Observed = answer["observed"]
    staged = f"{folder.as_posix()}/data/images/"
    observed.files = observed.files and [each.removeprefix(staged) for each in observed.files]
    for result in observed.results():
        if "file_name" in result:
            result["file_name"] = result["file_name"].removeprefix(staged)
    return observed, answer["costs"]
