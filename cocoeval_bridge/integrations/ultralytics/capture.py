"""Recording what an Ultralytics validator scores, through its callbacks and without changing its result."""

from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.options import CategoryIds
from cocoeval_bridge.core.ragged import Floats
from cocoeval_bridge.engine.conventions.ultralytics import DEFAULT_INPUT_SIZE, ULTRALYTICS
from cocoeval_bridge.integrations.ultralytics.tasks import VALIDATOR_TASKS, as_floats


def require_ultralytics() -> None:
    if find_spec("ultralytics") is None:
        remedy = 'Install it with `pip install ultralytics`, or `pip install ".[ultralytics]"` in a clone.'
        raise refusal("bad-option", f"This needs Ultralytics, which is an optional extra. {remedy}")


@dataclass(frozen=True)
class ScoredImage:
    """In the network's letterboxed input. Each side holds `cls`, xyxy `bboxes` and the task's shapes."""

    file: str
    gain: tuple[float, float]  # x, y
    pad: tuple[float, float]
    objects: dict[str, Any]
    detections: dict[str, Any]  # also `conf`


@dataclass
class Observed:
    """One validation. `images` is None if this release's internals were not recognised."""

    task: str
    version: str = ""
    images: list[ScoredImage] | None = field(default_factory=list)
    results: list[dict[str, Any]] = field(default_factory=list)  # as it saves them
    confidences: Floats | None = None  # the very array that it sorts
    printed: dict[str, float] = field(default_factory=dict)  # its mAP50-95, by task
    max_det: int = ULTRALYTICS.image_cap
    input_size: int = DEFAULT_INPUT_SIZE
    latency_ms: float = 0

    @property
    def category_ids(self) -> CategoryIds | None:
        """How `results` number the classes, where that is known."""
        return None if self.images is None else "one-based"


class Capture:
    """Its three methods are callbacks. `observed` is complete after `on_val_end`."""

    def __init__(self, task: str) -> None:
        self.task = task
        self.observed: Observed | None = None

    def on_val_start(self, validator: Any) -> None:
        import ultralytics

        self.observed = None if validator.training else Observed(self.task, ultralytics.__version__)
        if self.observed is None:
            return
        if not all(hasattr(validator, name) for name in ("_process_batch", "scale_preds", "pred_to_json")):
            self.observed.images, validator.args.save_json = None, True
            return
        original = validator._process_batch

        def recorded(*arguments: Any, **keywords: Any) -> Any:
            outcome = original(*arguments, **keywords)
            if self.observed and self.observed.images is not None:
                try:
                    self.observed.images.append(self._record(validator, *arguments))
                except (KeyError, TypeError, AttributeError, IndexError, ValueError):
                    self.observed.images, validator.args.save_json = None, True
            return outcome

        validator._process_batch = recorded

    def on_val_batch_end(self, validator: Any) -> None:
        if self.observed and self.observed.images is not None and validator.batch_i == len(validator.dataloader) - 1:
            confidences = getattr(validator.metrics, "stats", {}).get("conf")
            self.observed.confidences = np.concatenate(confidences) if confidences else None

    def on_val_end(self, validator: Any) -> None:
        vars(validator).pop("_process_batch", None)
        if (observed := self.observed) is None:
            return
        if observed.images is None or observed.confidences is None:
            observed.images, observed.results = None, list(validator.jdict)
        metrics = {task: getattr(validator.metrics, each.metric, None) for task, each in VALIDATOR_TASKS.items()}
        observed.printed = {task: float(each.map) for task, each in metrics.items() if each is not None}
        observed.max_det, observed.input_size = int(validator.args.max_det), int(np.max(validator.args.imgsz))
        observed.latency_ms = sum(validator.speed[step] for step in ("preprocess", "inference", "postprocess"))

    def _record(self, validator: Any, found: dict[str, Any], objects: dict[str, Any]) -> ScoredImage:
        assert self.observed is not None
        (gain_y, gain_x), pad = objects["ratio_pad"]
        file = Path(objects["im_file"]).as_posix()
        if len(found["cls"]):
            for result, label in zip(_as_saved(validator, found, objects), found["cls"].tolist(), strict=True):
                self.observed.results.append(result | {"file_name": file, "category_id": int(label) + 1})
        return ScoredImage(file, (gain_x, gain_y), tuple(pad), self._columns(objects), self._columns(found))

    def _columns(self, side: dict[str, Any]) -> dict[str, Any]:
        columns = {key: as_floats(side[key]) for key in ("cls", "bboxes", "conf") if key in side}
        return columns | VALIDATOR_TASKS[self.task].captured(side)


def _as_saved(validator: Any, found: dict[str, Any], objects: dict[str, Any]) -> list[dict[str, Any]]:
    """One image's entries of predictions.json, made by the validator's own code whether or not it saves them."""
    writer = type(validator)
    if "masks" in found and not validator.args.save_json:  # these masks are too coarse to save; take the boxes
        writer = next(each for each in writer.__mro__ if each.__name__ == "DetectionValidator")
    own, validator.jdict = validator.jdict, []
    try:
        writer.pred_to_json(validator, writer.scale_preds(validator, found, objects), objects)
        return validator.jdict
    finally:
        validator.jdict = own
