"""Auditing a mAP function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cocoeval_bridge.audit.candidate import Candidate
from cocoeval_bridge.audit.examination import Check, Examination
from cocoeval_bridge.audit.scenes import as_run
from cocoeval_bridge.audit.witness import Witness, find_witness, witness_as_it_is
from cocoeval_bridge.core.progress import Progress, silent
from cocoeval_bridge.core.shown import Shown

MOST_WITNESSES = 6
SECONDS_EACH = 4


@dataclass(frozen=True)
class Audit(Shown):
    name: str
    checks: Sequence[Check]
    diagnosis: Sequence[str]
    behaves_like: str | None
    witnesses: Mapping[str, Witness]  # by check
    form: str  # in which the function was given each run
    has_crowds_and_areas: bool = True  # that form can state them, so the function was asked about them

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def causes(self) -> list[Check]:
        """The failed checks that are not side effects of others."""
        return [check for check in self.checks if not check.passed and not check.side_effect_of]


def audit(candidate: Candidate, progress: Progress = silent) -> Audit:
    examination, checks = Examination(candidate), []
    for rule in examination.rules:
        checks.append(examination.check(rule))
        progress("audit", len(checks) / len(examination.rules))
    causes = [check for check in _distinct_failures(checks) if not check.side_effect_of]
    witnesses = {check.name: witness_of(examination, check) for check in causes[:MOST_WITNESSES]}
    return Audit(
        candidate.name,
        checks,
        examination.diagnosis,
        examination.behaves_like,
        witnesses,
        str(examination.candidate.form),
        examination.candidate.form.states_crowds_and_areas,
    )


def _distinct_failures(checks: Sequence[Check]) -> list[Check]:
    """Of the checks on which the function has one and the same fault, only the first."""
    firsts: dict[str, Check] = {}
    for check in checks:
        if not check.passed:
            firsts.setdefault(check.observed if check.is_fault else check.name, check)
    return list(firsts.values())


def witness_of(examination: Examination, check: Check) -> Witness:
    assert check.scene is not None
    case = (examination.candidate, as_run(check.scene), examination.call(check.scene))
    if len(examination.diagnosis) > 1 and not check.is_fault:  # shrinking would slide into the simplest of the mistakes
        return witness_as_it_is(*case)
    return find_witness(*case, seconds=SECONDS_EACH)
