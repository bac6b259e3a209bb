"""The names that users' tests import."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

from typing_extensions import Unpack

from cocoeval_bridge import api
from cocoeval_bridge.audit.adapters import candidate_from
from cocoeval_bridge.audit.candidate import MapFunction
from cocoeval_bridge.audit.examination import Examination
from cocoeval_bridge.audit.rules.rule import Rule
from cocoeval_bridge.core.findings import InputError, with_keywords
from cocoeval_bridge.core.options import (
    Auditing,
    Converting,
    Function,
    Options,
    Reading,
    Verifying,
    checked,
    declared,
    part,
    refuse_ignored,
)
from cocoeval_bridge.core.progress import Progress, silent
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.tasks import task_of

__all__ = ["assert_matches_official", "parametrize_with_checks"]

LINES_SHOWN = 20


@dataclass(frozen=True, repr=False)
class RuleCheck:
    """Call it to test one rule."""

    examination: Examination
    rule: Rule

    def __repr__(self) -> str:
        return self.rule.name

    def __call__(self) -> None:
        __tracebackhide__ = True
        check = self.examination.check(self.rule)
        if not check.passed:
            from cocoeval_bridge.workflows.audit import witness_of

            witness = "" if check.side_effect_of else f"\n{witness_of(self.examination, check)}"
            raise AssertionError(with_keywords(str(check)) + witness)


def parametrize_with_checks(
    function: MapFunction | str | None = None,
    expected_failures: Mapping[str, str] | None = None,
    **options: Unpack[Auditing],
) -> Callable[[Any], Any]:
    """Parametrize a test's `check` argument with one named check for each rule.

    Args:
        function: a mAP function, or anything that `audit` takes; None with a `command`.
        expected_failures: a reason for each rule that the function breaks on purpose. Such a test fails once it passes.
        options: as for `audit`.
    """
    import pytest

    candidate = candidate_from(function, checked(options, Auditing))
    try:
        examination = Examination(candidate)
    except InputError as error:  # raised here, it would stop the collection of all the user's tests
        return pytest.mark.parametrize("check", [pytest.param(partial(_fail, str(error)), id="gives-a-map")])
    marks = {name: pytest.mark.xfail(reason=reason, strict=True) for name, reason in (expected_failures or {}).items()}
    if unknown := set(marks) - {rule.name for rule in examination.rules}:
        raise ValueError(f"There is no check called {', '.join(sorted(unknown))}")
    checks = [
        pytest.param(RuleCheck(examination, rule), id=rule.name, marks=marks.get(rule.name, ()))
        for rule in examination.rules
    ]
    return pytest.mark.parametrize("check", checks)


def _fail(message: str) -> None:
    __tracebackhide__ = True
    raise AssertionError(message)


def assert_matches_official(
    subject: Any,
    *data: Any,
    candidate: MapFunction | str | None = None,
    progress: Progress = silent,
    **options: Unpack[Options],
) -> None:
    """Raise AssertionError, with the cells that differ, unless `subject` gives pycocotools' numbers.

    Args:
        subject: a mAP function or anything that `audit` takes (None with a `command`); a number or mapping that was
            already computed; or, with no `data`, a Run, on which the engine is checked.
        data: a Run; or the ground truth and predictions that `load` takes; or `predictions` and `targets` as the
            function takes them.
        candidate: with a Run as the subject, a function to check in the engine's place.
        options: as for `load` and `verify`.
    """
    __tracebackhide__ = True
    chosen = checked(options)
    if isinstance(subject, Run) and not data:
        run = _run_of((subject,), chosen)
        return api.verify(run, candidate, progress=progress, **part(chosen, Verifying)).assert_agrees()
    if candidate is not None:
        raise TypeError("Give the function as the subject, or as `candidate` with a Run as the subject")
    run = _run_of(data, chosen)
    if isinstance(subject, Real | Mapping) or hasattr(subject, "item"):
        return _assert_value_matches(subject, run, chosen)
    return api.verify(run, subject, progress=progress, **part(chosen, Verifying)).assert_agrees()


def _run_of(data: tuple[Any, ...], options: Options) -> Run:
    match data:
        case (Run() as run,):
            pass
        case ([*predictions], [*targets]):
            from cocoeval_bridge.engine.per_image import Collected

            task = task_of(options)
            run = replace(Collected.of(predictions, targets, task=task), sigmas=options["sigmas"]).as_run()
            options = options | {"sigmas": None}
        case (ground_truth, results):
            return api.load(ground_truth, results, **part(options, Converting))
        case _:
            raise TypeError(
                "After the function, give a Run, or ground truth and predictions, or predictions and targets"
            )
    as_read = {**run.source.options, "task": run.task}
    otherwise = [name for name in declared(Reading) if options[name] != as_read.get(name)]  # type: ignore[literal-required]
    refuse_ignored(options, dict.fromkeys(otherwise, "the run has been read already"))
    return run


def _assert_value_matches(value: Any, run: Run, options: Options) -> None:
    __tracebackhide__ = True
    from cocoeval_bridge.audit.answer import compare_answer, read_answer

    refuse_ignored(options, dict.fromkeys(("numpy", "takes", "command", "timeout"), "no function is called"))
    run = run if options["crowds"] else run.without_crowds()
    verifying = {name: each for name, each in part(options, Verifying).items() if name not in declared(Function)}
    verification = api.verify(run, **verifying)
    verification.assert_agrees()
    diff = compare_answer(verification.official, read_answer(value, run, options), options["atol"])
    if diff.differing:
        raise AssertionError("\n".join(map(str, diff.disagreements[:LINES_SHOWN])))
