"""Calling a user's own mAP code, in whichever form it turns out to take a run."""

import copy
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cocoeval_bridge.audit.answer import Answer, UnreadableAnswer, read_answer
from cocoeval_bridge.audit.command import Command
from cocoeval_bridge.audit.forms import DICTS, SIGNATURES, Form
from cocoeval_bridge.core.findings import InputError, refusal
from cocoeval_bridge.core.options import Options, refuse_ignored
from cocoeval_bridge.core.process_state import importable, prints_to_stderr, warnings_ignored
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.tasks import MASKS, TASKS

MapFunction = Callable[..., Any]  # or a class, or an object, with `update` and `compute`
FEWEST_DECIMALS = 3  # a command that prints as many is allowed its rounding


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
    form: Form = DICTS

    @classmethod
    def of(cls, given: MapFunction | str | None, options: Options) -> "Candidate":
        """From a function, `module:function` or `file.py:function`; or from the options' command."""
        if (given is None) == (options["command"] is None):
            raise refusal("bad-option", "Give either a function or `--command`.")
        if options["command"]:
            refuse_ignored(options, dict.fromkeys(("takes", "numpy"), "a command is given paths"))
            return cls(Command(options["command"], options["timeout"]), options["command"], options)
        refuse_ignored(options, {"timeout": "there is no command"})
        if isinstance(given, str):
            where = given.rpartition(":")[0]
            folder = os.path.realpath(Path(where, "..") if where.endswith(".py") else "")
            with importable(folder):
                return cls(_imported(given), given, options, folder)
        assert given is not None
        return cls(given, f"{given.__module__}:{getattr(given, '__qualname__', type(given).__name__)}", options)

    @property
    def atol(self) -> float:
        """The user's, or for a command at least half a unit of the last digit that it prints."""
        if not isinstance(self.function, Command):
            return self.options["atol"]
        decimals = self.function.decimals + (2 if self.options["percent"] else 0)
        return max(self.options["atol"], 0.501 * 10.0**-decimals if decimals >= FEWEST_DECIMALS else 0)

    def fitted(self, run: Run) -> Run:
        """The run that both sides are to score: without its crowds, if the function does not claim them."""
        return run if self.options["crowds"] else run.without_crowds()

    def in_its_form(self, trials: Sequence[Run]) -> "Candidate":
        """With the first form in which it finds something in one of these runs.

        Rows say nothing of what their columns mean, so code that takes other columns may answer 0 and raise nothing.
        That is a mismatch, unless the user has named the form.
        """
        outcomes: dict[Form, Call] = {}
        for run in trials:
            for form in self._forms(TASKS[run.task].only_boxes):
                trying = self._in_form(form)
                with warnings_ignored():  # of arguments that were never meant for it
                    call = trying(form.as_given(trying.fitted(run)))
                if call.answer and call.answer.value:
                    return trying
                outcomes[form] = call if call.answer else outcomes.get(form, call)
        is_named = self.options["takes"] or isinstance(self.function, Command)
        for form, call in outcomes.items():
            if call.answer and (form.states_crowds_and_areas or is_named):
                return self._in_form(form)
        raise self._mismatch(outcomes)

    def __call__(self, run: Run) -> Call:
        with self.form.arguments(run) as (arguments, are_untouched):
            try:
                with prints_to_stderr(), importable(self.folder) if self.folder else nullcontext():
                    returned = _called(self.function, arguments, run.task)
                answer = read_answer(returned, run, self.options, by_category_id=self.form.kind == "files")
            except KeyboardInterrupt:
                raise
            except UnreadableAnswer as error:
                return Call(None, Fault(UnreadableAnswer, str(error)))
            except BaseException as error:  # also an exit, or pytest's skip
                frame = traceback.extract_tb(error.__traceback__)[-1]
                place = "" if frame.filename == __file__ else f" ({Path(frame.filename).name}:{frame.lineno})"
                return Call(None, Fault(type(error), f"raised {type(error).__name__}: {error}{place}"))
            return Call(answer, None if are_untouched() else Fault(None, "changed its arguments"))

    def _forms(self, only_boxes: bool) -> Iterable[Form]:
        if isinstance(self.function, Command):
            forms = [self.function.form]
        else:
            arrays = (True,) if self.options["numpy"] else (False, True)
            usual = [Form(kind, numpy) for kind in ("dicts", "rows") for numpy in arrays]
            usual += [] if self.options["numpy"] or _has_update(self.function) else [Form("files")]
            forms = [each._replace(swapped=swapped) for swapped in (False, True) for each in usual]
            forms = [each for each in forms if self.options["takes"] in (None, each.kind)]
        if not (forms := [each for each in forms if only_boxes or each.states_crowds_and_areas]):
            raise refusal("bad-option", f"{self.name} cannot be given this run in that form. Take dicts or COCO files.")
        return forms

    def _in_form(self, form: Form) -> "Candidate":
        crowds = self.options["crowds"] and form.states_crowds_and_areas
        return replace(self, form=form, options=self.options | {"crowds": crowds})

    def _mismatch(self, outcomes: dict[Form, Call]) -> InputError:
        if isinstance(self.function, Command):
            return refusal("candidate-failed", f"The command {next(iter(outcomes.values())).fault}")
        lines = [f"{self.name} gave no mAP in any form that was tried, so nothing is said of its rules."]
        for form, call in outcomes.items():
            if not form.swapped and form.numpy == self.options["numpy"]:
                deed = "found nothing; if that is its form, say `--takes rows`" if call.answer else call.fault
                lines += [f"  {form.kind} {SIGNATURES[form.kind]}", f"    It {deed}."]
        lines.append("A class with `update` and `compute`, or an instance of it, may take dicts or rows.")
        lines.append("For a script, give `--command`.")
        return refusal("candidate-failed", "\n".join(lines))


def _has_update(function: Any) -> bool:
    """Whether to use its `update` and `compute`. A callable object is called instead, unless it has `reset` too."""
    is_metric = isinstance(function, type) or not callable(function) or hasattr(function, "reset")
    return is_metric and hasattr(function, "update") and hasattr(function, "compute")


def _called(function: Any, arguments: list[Any], task: str) -> Any:
    if not _has_update(function):
        return function(*arguments)
    if isinstance(function, type):  # torchmetrics' own class scores boxes unless it is told otherwise
        is_told = TASKS[task] is MASKS and "iou_type" in inspect.signature(function).parameters
        metric = function(iou_type=task) if is_told else function()
    else:
        metric = copy.deepcopy(function)
        if hasattr(metric, "reset"):
            metric.reset()
    metric.update(*arguments)
    return metric.compute()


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
    if not callable(found) and not _has_update(found):
        raise refusal("candidate-failed", f"{spec} is not a function, nor has it `update` and `compute`.")
    return found


def _run_file(path: Path) -> Any:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file")
    spec = importlib.util.spec_from_file_location(f"candidate_{path.stem}", path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
