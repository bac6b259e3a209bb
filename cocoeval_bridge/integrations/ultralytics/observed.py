"""What one Ultralytics validation scored, and the run of just that."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.ragged import Floats
from cocoeval_bridge.core.run import DEFAULT_BENCHMARK, Run
from cocoeval_bridge.engine.conventions.ultralytics import DEFAULT_INPUT_SIZE, ULTRALYTICS
from cocoeval_bridge.workflows.load import load_run

ONE_CLASS = "one-class-run"  # loading's guess that `single_cls` was on, which here is known


def require_ultralytics() -> None:
    if find_spec("ultralytics") is None:
        remedy = 'Install it with `pip install ultralytics`, or `pip install ".[ultralytics]"` in a clone.'
        raise refusal("bad-option", f"This needs Ultralytics, which is an optional extra. {remedy}")


@dataclass(frozen=True)
class ScoredImage:
    """In the network's resized, padded input. Each side holds `cls`, `bboxes` and the task's shapes."""

    file: str
    gain: tuple[float, float]  # x, y
    pad: tuple[float, float]
    objects: dict[str, Any]
    detections: dict[str, Any]  # also `conf`
    results: list[dict[str, Any]]  # the detections as predictions.json would have them


@dataclass
class Observed:
    task: str
    version: str
    images: list[ScoredImage] | None = field(default_factory=list)  # None: its internals were not recognised
    saved: list[dict[str, Any]] | None = None  # then these stand in, if it was saving its predictions
    confidences: Floats | None = None  # the very array that it sorts
    printed: dict[str, float] = field(default_factory=dict)  # its mAP50-95, by task
    latency_ms: float = 0

    # Its arguments that change what is scored. The others change only the predictions.
    split: str = "val"
    single_cls: bool = False
    classes: Sequence[int] | None = None
    files: Sequence[str] | None = None  # the images that `fraction` kept, if it left any out
    max_det: int = ULTRALYTICS.image_cap
    input_size: int = DEFAULT_INPUT_SIZE
    model_classes: int = 0  # from 8.4.157 it drops the labels of classes beyond these
    sigmas: tuple[float, ...] = ()

    def results(self) -> list[dict[str, Any]]:
        """The predictions, once for an image that several ranks scored."""
        if self.images is not None:
            firsts = {each.file: each for each in reversed(self.images)}
            return [result for each in self.images if firsts[each.file] is each for result in each.results]
        if self.saved is None:
            remedy = "Or validate with save_json=True, and the predictions that it saves are checked."
            cause = "The callback must be attached on every rank, and the release's internals must be known."
            raise refusal("check-failed", f"What Ultralytics {self.version} scored was not seen. {cause} {remedy}")
        return self.saved

    def load(self, data: str | Path, split: str | None, options: Options) -> tuple[Run, Options]:
        """The run of just what was scored, on the data set's own files, and the options that give it."""
        if self.classes is not None and not self.classes:
            raise refusal("no-objects", "`classes` names no class of the data set, so nothing was scored.")
        own = {
            "task": self.task,
            "split": split,
            "category_ids": None if self.images is None else "one-based",
            "class_agnostic": self.single_cls,
            "benchmark": options["benchmark"] or (DEFAULT_BENCHMARK if self.single_cls else None),
            "classes": self.classes and tuple(self.classes),
            "subset": options["subset"] if self.files is None else tuple(self.files),
            "accept": (*options["accept"], ONE_CLASS),
        }
        options = cast(Options, {**options, **own})
        run = load_run(data, self.results(), options)
        return replace(run, findings=tuple(each for each in run.findings if each.code != ONE_CLASS)), options
