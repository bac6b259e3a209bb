"""The main job: score with both, and compare."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from cocoeval_bridge.diff.answer import compare_answer
from cocoeval_bridge.diff.candidate import Call, Candidate, as_corners_give_it
from cocoeval_bridge.diff.cells import Diff, compare_ap, compare_arrays
from cocoeval_bridge.findings import Finding, counted, refusal
from cocoeval_bridge.options import CANDIDATE, Options
from cocoeval_bridge.reference.official import start, workers_for
from cocoeval_bridge.result import Grid, Result, Statistic, Stats, statistics
from cocoeval_bridge.run import Run
from cocoeval_bridge.workflows.as_written import as_written
from cocoeval_bridge.workflows.cache import Entry
from cocoeval_bridge.workflows.claims import CheckedClaim, check_claims, read_claims
from cocoeval_bridge.workflows.content import run_digest
from cocoeval_bridge.workflows.progress import Progress, silent
from cocoeval_bridge.workflows.score import require_number, rules, score, scoring_notes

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
    pycocotools_version: str  # as the process that scored reported it
    as_written: Stats | str | None = None
    claims: Sequence[CheckedClaim] = ()
    uncertainty: "Uncertainty | None" = None
    candidate: Candidate | None = None
    unread: tuple[str, ...] = ()  # keys of the candidate's answer that were not compared
    witness: "Witness | None" = None
    on_corners: Result | None = None  # pycocotools' result on a candidate's boxes, where it is not `official`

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

    @property
    def compared(self) -> Result:
        """pycocotools' side of the comparison."""
        return self.on_corners or self.official

    def matched(self) -> Result:
        """The engine's result by COCO's rules, whose matches lie behind the official numbers."""
        is_coco = self.engine.convention == "coco"
        return (
            self.engine
            if is_coco
            else score(self.run, replace(self.options, convention="coco", iou=self.official.grid.iou))
        )

    def headline(self) -> str:
        diff, other = self.diff, f"{self.scorer} and pycocotools {self.pycocotools_version}"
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
    elif unused := [name for name in CANDIDATE if getattr(options, name) != getattr(Options(), name)]:
        raise refusal("bad-option", f"{unused[0]} describes a candidate function, and none is given.")
    if options.class_agnostic and run.task == "keypoints":
        raise refusal("bad-option", "COCOeval matches no keypoints when classes are ignored. `score` can do it.")
    grid, convention = rules(run.task, options)
    claims = read_claims(options.expect, list(statistics(run.task, grid)))
    with _official(run, grid, options) as pending:
        from cocoeval_bridge.engine.threads import engine_work

        with engine_work(cores=None if pending.cached else 1):  # the workers fill the cores
            engine = score(run, options)
            notes = scoring_notes(run, engine, options)
        call = candidate(as_corners_give_it(run)) if candidate else None
        if candidate and call and call.answer is None:
            raise refusal("candidate-failed", f"{candidate.name} {call.fault}. `audit` tries it on small inputs.")
        official = pending.finish(partial(progress, "pycocotools"))

    require_number(run, official)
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
        pending.cached,
        pending.version,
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


class _Pending(NamedTuple):
    """pycocotools at work, or its result from the cache."""

    version: str
    cached: bool
    finish: Callable[[Callable[[float], None]], Result]


@contextmanager
def _official(run: Run, grid: Grid, options: Options) -> Iterator[_Pending]:
    with workers_for(run) as pool:
        content = options.cache and run_digest(run)
        pycocotools = pool.installation()
        entry = Entry(pycocotools, grid, options.reference, content) if content else None
        if entry and (known := entry.read()):
            result = Result(run.task, grid.class_names(run.classes.names), grid, known)
            yield _Pending(pycocotools.version, True, lambda _: result)
            return
        finish = start(pool, run, grid, options.reference)

        def finish_and_keep(report: Callable[[float], None]) -> Result:
            result = finish(report)
            if entry:
                entry.write(result.curves)
            return result

        yield _Pending(pycocotools.version, False, finish_and_keep)


def _on_corners(verification: Verification, given: Run, progress: Progress) -> Result:
    """pycocotools' result on the boxes that a candidate is given.

    Turning sizes into corners rounds them, which can move an IoU across a threshold. The engine is quick, so it finds
    out whether that happened, and only then does pycocotools score again.
    """
    options, official = verification.options, verification.official
    if not compare_arrays(official, score(given, options)).differing:
        return official
    with _official(given, official.grid, options) as pending:
        return pending.finish(partial(progress, "pycocotools"))


def _with_candidate(
    verification: Verification, candidate: Candidate, call: Call, progress: Progress, every_class: bool
) -> Verification:
    from cocoeval_bridge.diff.witness import classes_apart, find_witness

    run, answer, witness = as_corners_give_it(verification.run), call.answer, None
    assert answer is not None
    expected = _on_corners(verification, run, progress)
    diff = compare_answer(expected, answer, candidate.options.atol)
    if (diff.differing or every_class) and not answer.has_classes:
        diff += classes_apart(candidate, run, expected)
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
        on_corners=None if expected is verification.official else expected,
    )
