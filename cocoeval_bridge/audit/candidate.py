"""Calling a user's own mAP function."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cocoeval_bridge.audit.answer import Answer, UnreadableAnswer, read_answer
from cocoeval_bridge.core.boxes import box_area, from_corners, to_corners
from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.process_state import importable, prints_to_stderr
from cocoeval_bridge.core.ragged import offsets_of
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.tasks import TASKS

MapFunction = Callable[[list[dict[str, Any]], list[dict[str, Any]]], Any]


@dataclass(frozen=True)
class Fault:
    """The function raised, returned no score, or changed its arguments."""

    kind: type[BaseException] | None  # what it raised; UnreadableAnswer for no score; None for changed arguments
    deed: str  # completes "the function ..."

    def __str__(self) -> str:
        return self.deed


@dataclass(frozen=True)
class Call:
    """What came of one call. A function that changes its arguments has both an answer and a fault."""

    answer: Answer | None
    fault: Fault | None = None


@dataclass(frozen=True)
class Candidate:
    function: MapFunction
    name: str
    options: Options
    folder: str | None = None  # where it was imported from, since it may import its neighbours when it is called

    @classmethod
    def of(cls, given: MapFunction | str, options: Options) -> "Candidate":
        """From a function, `module:function` or `file.py:function`."""
        if isinstance(given, str):
            where = given.rpartition(":")[0]
            folder = os.path.realpath(Path(where, "..") if where.endswith(".py") else "")
            with importable(folder):
                return cls(_imported(given), given, options, folder)
        return cls(given, f"{given.__module__}:{getattr(given, '__qualname__', type(given).__name__)}", options)

    def fitted(self, run: Run) -> Run:
        """The run that both sides are to score: without its crowds, if the function does not claim them."""
        if not TASKS[run.task].only_boxes:
            raise refusal("bad-option", f"A candidate function is given boxes, so it cannot score `--task {run.task}`.")
        return run if self.options["crowds"] else run.without_crowds()

    def __call__(self, run: Run) -> Call:
        tables = _columns(run)
        copies = [{name: column.copy() for name, column in table.items()} for table, _ in tables]
        arguments = [self._by_image(copy, cuts) for copy, (_, cuts) in zip(copies, tables, strict=True)]
        layout = _layout(arguments)
        try:
            with prints_to_stderr(), importable(self.folder) if self.folder else nullcontext():
                returned = self.function(*arguments)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # also an exit, or pytest's skip
            frame = traceback.extract_tb(error.__traceback__)[-1]
            deed = f"raised {type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno})"
            return Call(None, Fault(type(error), deed))
        try:
            answer = read_answer(returned, run, self.options)
        except UnreadableAnswer as error:
            return Call(None, Fault(UnreadableAnswer, str(error)))
        untouched = _same_objects(layout, _layout(arguments)) and all(
            np.array_equal(copy[name], table[name])
            for copy, (table, _) in zip(copies, tables, strict=True)
            for name in table
        )
        return Call(answer, None if untouched else Fault(None, "changed its arguments"))

    def _by_image(self, table: dict[str, Any], cuts: Any) -> list[dict[str, Any]]:
        if self.options["numpy"]:
            parts = [np.split(column, cuts[1:-1]) for column in table.values()]
        else:
            import torch

            parts = [torch.from_numpy(column).split(np.diff(cuts).tolist()) for column in table.values()]
        return [dict(zip(table, image, strict=True)) for image in zip(*parts, strict=True)]


def as_corners_give_it(run: Run) -> Run:
    """The run with the sizes that a function gets back from corners: (x + w) - x need not be w in floating point."""
    objects, detections = (from_corners(to_corners(each.boxes)) for each in (run.objects, run.detections))
    return replace(
        run,
        objects=replace(run.objects, boxes=objects),
        detections=replace(run.detections, boxes=detections, area=box_area(detections)),
    )


def _columns(run: Run) -> list[tuple[dict[str, Any], Any]]:
    """Predictions and targets, sorted by image, each with where the images start."""
    found = run.detections.take(np.argsort(run.detections.image, kind="stable"))
    objects = run.objects.take(np.argsort(run.objects.image, kind="stable"))
    predictions = {"boxes": to_corners(found.boxes), "scores": found.scores, "labels": found.label}
    targets = {
        "boxes": to_corners(objects.boxes),
        "labels": objects.label,
        "iscrowd": objects.crowd * 1,
        "area": objects.area,
    }
    starts = [offsets_of(np.bincount(each.image, minlength=len(run.images))) for each in (found, objects)]
    return [(predictions, starts[0]), (targets, starts[1])]


def _layout(arguments: list[list[Any]]) -> list[Any]:
    return [
        value for side in arguments for image in side for value in (image.values() if isinstance(image, dict) else [0])
    ]


def _same_objects(before: list[Any], after: list[Any]) -> bool:
    return len(before) == len(after) and all(one is other for one, other in zip(before, after, strict=True))


def _imported(spec: str) -> MapFunction:
    where, _, name = spec.rpartition(":")
    if not where or not name:
        raise refusal("bad-option", f"{spec!r} names no function. Write module:function or file.py:function.")
    is_file = where.endswith(".py")
    try:
        with prints_to_stderr():
            found: Any = _run_file(Path(where)) if is_file else importlib.import_module(where)
        for part in name.split("."):
            found = getattr(found, part)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise refusal("candidate-failed", f"{spec} cannot be imported: {type(error).__name__}: {error}.") from None
    if not callable(found):
        raise refusal("candidate-failed", f"{spec} is not a function. It must take (predictions, targets).")
    return found


def _run_file(path: Path) -> Any:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file")
    spec = importlib.util.spec_from_file_location(f"candidate_{path.stem}", path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
