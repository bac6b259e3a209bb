"""The main job: score with both, and compare."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from cocoeval_bridge.diff.answer import compare_answer
from cocoeval_bridge.diff.candidate import Call, Candidate
from cocoeval_bridge.diff.cells import Diff, compare_ap, compare_arrays
from cocoeval_bridge.findings import Finding, counted, refusal
from cocoeval_bridge.options import Options
from cocoeval_bridge.reference.official import pycocotools_version, started
from cocoeval_bridge.result import Grid, Result, Statistic, Stats, statistics
from cocoeval_bridge.run import Run
from cocoeval_bridge.workflows.as_written import as_written
from cocoeval_bridge.workflows.cache import Entry
from cocoeval_bridge.workflows.claims import CheckedClaim, check_claims, read_claims
from cocoeval_bridge.workflows.content import run_digest
from cocoeval_bridge.workflows.progress import Progress, silent
from cocoeval_bridge.workflows.score import rules, score, scoring_notes

if TYPE_CHECKING:
    import pandas as pd

    from cocoeval_bridge.analysis.uncertainty import Uncertainty
    from cocoeval_bridge.diff.witness import Witness

SHOWN = 10


@dataclass(frozen=True, repr=False)
class Verification:
    run: Run
    options: Options
    official: Result
    engine: Result  # by COCO's rules or the chosen convention, also when a candidate was compared
    scorer: str  # what was compared with pycocotools
    scorer_stats: Stats
    diff: Diff
    findings: tuple[Finding, ...]
    cached: bool
    as_written: Stats | str | None = None
    claims: Sequence[CheckedClaim] = ()
    uncertainty: "Uncertainty | None" = None
    candidate: Candidate | None = None
    unread: tuple[str, ...] = ()  # keys of the candidate's answer that were not compared
    witness: "Witness | None" = None

    def __repr__(self) -> str:
        return f"Verification({self.verdict}, AP={self.official.stats['AP']})"

    @property
    def agrees(self) -> bool:
        return not self.diff.differing

    @property
    def verdict(self) -> str:
        return "agree" if self.agrees else "disagree"

    @property
    def passed(self) -> bool:
        """The scorers agree and every claim holds."""
        return self.agrees and all(claim.holds for claim in self.claims)

    @property
    def first_line(self) -> float | None:
        """pycocotools' own first number, which it takes at COCO's cap whatever the caps are."""
        return self.official.mean(Statistic(False, cap=Grid.official(self.run.task).max_dets[-1]))

    def matched(self) -> Result:
        """The engine's result by COCO's rules, whose matches lie behind the official numbers."""
        is_coco = self.engine.convention == "coco"
        return (
            self.engine
            if is_coco
            else score(self.run, replace(self.options, convention="coco", iou=self.official.grid.iou))
        )

    def headline(self) -> str:
        diff, other = self.diff, f"{self.scorer} and pycocotools {pycocotools_version()}"
        if not self.agrees:
            return (
                f"{other} differ in {diff.differing:,} of {counted(diff.compared, 'cell')}, by up to "
                f"{diff.max_abs_diff:.3g}"
            )
        closeness = f"within {self.options.atol:g}" if self.candidate else "equal"
        return f"{other} are {closeness} in {'the 1 cell' if diff.compared == 1 else f'all {diff.compared:,} cells'}"

    def disagreements(self) -> "pd.DataFrame":
        """Class, IoU threshold, area and maxDets of each, worst first."""
        return self.diff.table()

    def assert_agrees(self) -> None:
        """Raise AssertionError, with the worst disagreements, unless the scorers agree and every claim holds."""
        __tracebackhide__ = True
        if self.passed:
            return
        lines = [] if self.agrees else [self.headline(), *(f"  {each}" for each in self.diff.disagreements[:SHOWN])]
        if len(self.diff.disagreements) > SHOWN:
            lines.append(f"  and {len(self.diff.disagreements) - SHOWN:,} more")
        lines += [str(claim) for claim in self.claims if not claim.holds]
        raise AssertionError("\n".join(lines + ([str(self.witness)] if self.witness else [])))


def verify(
    run: Run,
    options: Options,
    candidate: Candidate | None = None,
    progress: Progress = silent,
    every_class: bool = False,
) -> Verification:
    """Score with pycocotools and with the engine, or with `candidate` in its place.

    A candidate that returns no per-class numbers is given the classes apart if it disagrees, or if `every_class`.
    """
    if candidate:
        if options.convention != "coco" or options.class_agnostic:
            raise refusal(
                "bad-option", "A candidate is compared by COCO's rules, class by class. Drop the other option."
            )
        run = candidate.fitted(run)
    if options.class_agnostic and run.task == "keypoints":
        raise refusal("bad-option", "COCOeval matches no keypoints when classes are ignored. `score` can do it.")
    grid, convention = rules(run.task, options)
    claims = read_claims(options.expect, list(statistics(run.task, grid)))
    with _official(run, grid, options) as (finish, cached):
        from cocoeval_bridge.engine.threads import one_thread

        with nullcontext() if cached else one_thread():  # the workers fill the cores
            engine = score(run, options)
            notes = scoring_notes(run, engine, options)
        call = candidate(run) if candidate else None
        if candidate and call and call.answer is None:
            raise refusal("candidate-failed", f"{candidate.name} {call.fault}. `audit` tries it on small inputs.")
        official = finish(partial(progress, "pycocotools"))

    plain, findings = as_written(run, official, options)
    is_coco = convention.name == "coco"
    verification = Verification(
        run,
        options,
        official,
        engine,
        "the engine" if is_coco else f"the {convention.name} convention",
        engine.stats,
        compare_arrays(official, engine) if is_coco else compare_ap(official, engine),
        (*findings, *notes),
        cached,
        plain,
        check_claims(claims, official.stats, run, options),
    )
    if options.bootstrap:
        from cocoeval_bridge.analysis.uncertainty import uncertainty

        spread = uncertainty(
            run, verification.matched(), options.bootstrap, options.seed, partial(progress, "bootstrap")
        )
        verification = replace(verification, uncertainty=spread)
    return _with_candidate(verification, candidate, call, progress, every_class) if candidate and call else verification


@contextmanager
def _official(
    run: Run, grid: Grid, options: Options
) -> Iterator[tuple[Callable[[Callable[[float], None]], Result], bool]]:
    """The function that gives pycocotools' result, and whether that comes from the cache."""
    entry = Entry(run, grid, options.reference, run_digest(run)) if options.cache else None
    if known := entry and entry.read():
        yield (lambda _: known), True
        return

    def finish_and_keep(report: Callable[[float], None]) -> Result:
        result = finish(report)
        if entry:
            entry.write(result)
        return result

    with started(run, grid, options.reference) as finish:
        yield finish_and_keep, False


def _with_candidate(
    verification: Verification, candidate: Candidate, call: Call, progress: Progress, every_class: bool
) -> Verification:
    from cocoeval_bridge.diff.witness import classes_apart, find_witness

    run, answer, witness = verification.run, call.answer, None
    assert answer is not None
    diff = compare_answer(verification.official, answer, candidate.options.atol)
    if (diff.differing or every_class) and not answer.has_classes:
        diff += classes_apart(candidate, run, verification.official)
    if diff.differing:
        progress("shrinking the disagreement", 0)
        suspect = next((each.class_name for each in diff.disagreements if each.class_name is not None), None)
        witness = find_witness(candidate, run, Call(answer), suspect)
        progress("shrinking the disagreement", 1)
    stats = dict.fromkeys(verification.official.stats) | answer.stats
    return replace(
        verification,
        scorer=candidate.name,
        scorer_stats=stats,
        diff=diff,
        candidate=candidate,
        unread=answer.unread,
        witness=witness,
    )
