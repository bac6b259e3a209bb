"""The names that users' tests import."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from cocoeval_bridge import api
from cocoeval_bridge.diff.audit.examination import Examination
from cocoeval_bridge.diff.audit.rules import Rule
from cocoeval_bridge.diff.candidate import MapFunction
from cocoeval_bridge.integrations.adapters import candidate_from
from cocoeval_bridge.options import CANDIDATE, READING, Options
from cocoeval_bridge.run import Run

__all__ = ["assert_matches_official", "parametrize_with_checks"]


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

            raise AssertionError(
                str(check) if check.side_effect_of else f"{check}\n{witness_of(self.examination, check)}"
            )


def parametrize_with_checks(
    function: MapFunction | str, expected_failures: Mapping[str, str] | None = None, **options: Any
) -> Callable[[Any], Any]:
    """Parametrize a test's `check` argument with one named check for each rule.

    Args:
        function: a mAP function, or anything that `audit` takes.
        expected_failures: a reason for each rule that the function breaks on purpose. Such a test fails once it passes.
        options: `atol`, `ap50`, `percent`, `numpy`, `crowds` and `seed`, as for `audit`.
    """
    import pytest

    examination = Examination(candidate_from(function, Options.of(options, (*CANDIDATE, "seed"))))
    marks = {name: pytest.mark.xfail(reason=reason, strict=True) for name, reason in (expected_failures or {}).items()}
    if unknown := set(marks) - {rule.name for rule in examination.rules}:
        raise ValueError(f"There is no check called {', '.join(sorted(unknown))}")
    checks = [
        pytest.param(RuleCheck(examination, rule), id=rule.name, marks=marks.get(rule.name, ()))
        for rule in examination.rules
    ]
    return pytest.mark.parametrize("check", checks)


def assert_matches_official(subject: Any, *data: Any, **options: Any) -> None:
    """Raise AssertionError, with the cells that differ, unless `subject` gives pycocotools' numbers.

    Args:
        subject: a mAP function or anything that `audit` takes; a number or mapping that was already computed; or, with
            no `data`, a Run, on which the engine is checked.
        data: a Run; or the ground truth and predictions that `load` takes; or `predictions` and `targets` as the
            function takes them.
        options: as for `load` and `verify`.
    """
    __tracebackhide__ = True
    if isinstance(subject, Run) and not data:
        return api.verify(subject, **options).assert_agrees()
    run = _run_of(data, {name: options.pop(name) for name in READING if name in options})
    if isinstance(subject, Real | Mapping) or hasattr(subject, "item"):
        return _assert_value_matches(subject, run, options)
    return api.verify(run, subject, **options).assert_agrees()


def _run_of(data: tuple[Any, ...], reading: dict[str, Any]) -> Run:
    match data:
        case (Run() as run,):
            return run
        case ([*predictions], [*targets]):
            from cocoeval_bridge.integrations.evaluator import Evaluator

            evaluator = Evaluator(distributed=False)
            evaluator.update(predictions, targets)
            return evaluator.as_run()
        case (ground_truth, results):
            return api.load(ground_truth, results, **reading)
    raise TypeError("After the function, give a Run, or ground truth and predictions, or predictions and targets")


def _assert_value_matches(value: Any, run: Run, options: dict[str, Any]) -> None:
    __tracebackhide__ = True
    from cocoeval_bridge.diff.answer import compare_answer, read_answer

    chosen = Options.of(options)
    run = run if chosen.crowds else run.without_crowds()
    verification = api.verify(run, **{name: value for name, value in options.items() if name not in CANDIDATE})
    verification.assert_agrees()
    diff = compare_answer(verification.official, read_answer(value, run, chosen), chosen.atol)
    if diff.differing:
        raise AssertionError("\n".join(map(str, diff.disagreements[:20])))
