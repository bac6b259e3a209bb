"""Other evaluators as mAP functions, ready to audit."""

import importlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec
import numpy as np

from cocoeval_bridge.audit.candidate import Candidate, MapFunction
from cocoeval_bridge.benchmarks import statistics
from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.process_state import among_threads, prints_dropped, prints_to_stderr, warnings_ignored
from cocoeval_bridge.engine.conventions.ultralytics import ULTRALYTICS
from cocoeval_bridge.formats.coco.export import ground_truth_json, results_json
from cocoeval_bridge.tasks import BOXES, KEYPOINTS, MASKS, TASKS

Dicts = list[dict[str, Any]]
# Ultralytics reads these when it is imported.
ULTRALYTICS_OFFLINE = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}


def torchmetrics(predictions: Dicts, targets: Dicts) -> dict[str, Any]:
    from torchmetrics.detection import MeanAveragePrecision

    metric = MeanAveragePrecision(iou_type="segm" if "masks" in targets[0] else "bbox", class_metrics=True)
    metric.warn_on_many_detections = False
    metric.update(predictions, targets)
    return metric.compute()


def supervision(predictions: Dicts, targets: Dicts) -> dict[str, Any]:
    from supervision import Detections
    from supervision.metrics import MeanAveragePrecision

    found = [
        Detections(each["boxes"].numpy(), None, each["scores"].numpy(), each["labels"].numpy()) for each in predictions
    ]
    objects = [
        Detections(
            each["boxes"].numpy(),
            class_id=each["labels"].numpy(),
            data={key: each[key].numpy() for key in ("iscrowd", "area")},
        )
        for each in targets
    ]
    result = MeanAveragePrecision().update(found, objects).compute()
    by_size = {f"AP{size[0]}": getattr(result, f"{size}_objects").map50_95 for size in ("small", "medium", "large")}
    by_class = {"classes": result.matched_classes, "ap_per_class_per_threshold": result.ap_per_class}
    return {"AP": result.map50_95, "AP50": result.map50, "AP75": result.map75, **by_size, **by_class}


def ultralytics(predictions: Dicts, targets: Dicts) -> dict[str, Any]:
    """Its matcher and AP, fed as its validator feeds them: no crowds, and the best 300 of an image in order."""
    import torch

    with _ultralytics_offline():
        from ultralytics.engine.validator import BaseValidator
        from ultralytics.utils.metrics import ap_per_class, box_iou

    validator, columns = SimpleNamespace(iouv=torch.linspace(0.5, 0.95, 10)), []
    for found, objects in zip(predictions, targets, strict=True):
        best = found["scores"].argsort(descending=True, stable=True)[: ULTRALYTICS.image_cap]
        real = objects["iscrowd"] == 0
        said, was = found["labels"][best], objects["labels"][real]
        hits = torch.zeros(len(said), 10, dtype=torch.bool)
        if len(said) and len(was):
            overlap = box_iou(objects["boxes"][real].float(), found["boxes"][best].float())
            hits = BaseValidator.match_predictions(validator, said, was, overlap)
        columns.append((hits, found["scores"][best].float(), said, was))
    joined = (torch.cat(each).numpy() for each in zip(*columns, strict=True))
    precision, recall, f1, ap, classes = ap_per_class(*joined)[2:7]
    rates = {"P": precision.mean(), "R": recall.mean(), "F1": f1.mean()}
    return {"AP": ap.mean(), "AP50": ap[:, 0].mean(), "classes": classes, "ap_per_class_per_threshold": ap, **rates}


def from_cocoeval(evaluator: Any, coco: Any = None) -> MapFunction:
    """A mAP function from a class with COCOeval's interface. `coco` is its COCO class, if not found beside it."""
    homes = (evaluator.__module__, evaluator.__module__.partition(".")[0], "pycocotools.coco")
    coco = coco or next(module.COCO for module in map(importlib.import_module, homes) if hasattr(module, "COCO"))

    def function(predictions: Dicts, targets: Dicts) -> dict[str, Any]:
        from cocoeval_bridge.engine.per_image import Collected, task_in

        run = Collected.of(predictions, targets, task=task_in(targets)).as_run()
        with tempfile.TemporaryDirectory() as folder, prints_to_stderr(), prints_dropped():
            path = Path(folder, "ground_truth.json")  # a path is the one argument that every COCO class takes
            path.write_bytes(ground_truth_json(run))
            labels = coco(str(path))
            evaluation = evaluator(labels, labels.loadRes(msgspec.json.decode(results_json(run))), run.task)
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        stats = dict(zip(statistics(run.task, TASKS[run.task].grid, run.benchmark), evaluation.stats, strict=False))
        arrays = {key: np.asarray(evaluation.eval[key]) for key in ("precision", "recall")}
        return stats | arrays | {"classes": np.arange(len(run.classes))}

    return function


def faster_coco_eval(predictions: Dicts, targets: Dicts) -> dict[str, Any]:
    from faster_coco_eval import COCOeval_faster

    return from_cocoeval(COCOeval_faster)(predictions, targets)


# Each with the tasks that it scores.
ADAPTERS = {
    "torchmetrics": (torchmetrics, (BOXES, MASKS)),
    "supervision": (supervision, (BOXES,)),
    "faster-coco-eval": (faster_coco_eval, (BOXES, MASKS, KEYPOINTS)),
    "ultralytics": (ultralytics, (BOXES,)),
}


def candidate_from(given: MapFunction | str | None, options: Options, task: str = BOXES.name) -> Candidate:
    """From a function or a class, where to import one from, an adapter's name, or the options' command."""
    if isinstance(given, str) and (name := given.lower().replace("_", "-")) in ADAPTERS:
        try:
            version(name)
        except ImportError:
            raise refusal("candidate-failed", f"{name} is not installed. Install it with: pip install {name}") from None
        function, tasks = ADAPTERS[name]
        if TASKS[task] not in tasks:
            raise refusal("bad-option", f"The adapter for {name} scores no {TASKS[task].plural}.")
        return replace(Candidate.of(_quiet(function), options | {"takes": "dicts"}), name=name)
    candidate = Candidate.of(given, options)
    if isinstance(candidate.function, type) and hasattr(candidate.function, "accumulate"):
        return replace(candidate, function=from_cocoeval(candidate.function))
    return candidate


def candidate_if_any(given: MapFunction | str | None, options: Options, task: str) -> Candidate | None:
    return None if given is None and not options["command"] else candidate_from(given, options, task)


def _quiet(function: MapFunction) -> MapFunction:
    def quiet(predictions: Dicts, targets: Dicts) -> Any:
        with warnings_ignored():
            return function(predictions, targets)

    return quiet


@among_threads
def _ultralytics_offline() -> Iterator[None]:
    added = {name: value for name, value in ULTRALYTICS_OFFLINE.items() if name not in os.environ}
    os.environ.update(added)
    yield
    for name in added:
        del os.environ[name]
