"""The main job: score with both, and compare."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from cocoeval_bridge.audit.answer import compare_answer
from cocoeval_bridge.audit.candidate import Call, Candidate
from cocoeval_bridge.benchmarks import statistics
from cocoeval_bridge.core.boxes import box_area
from cocoeval_bridge.core.convention import COCO, Convention
from cocoeval_bridge.core.digests import run_digest
from cocoeval_bridge.core.findings import by_weight, refusal
from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.core.option_values import claims_in
from cocoeval_bridge.core.options import Function, Options, checked, declared, refuse_ignored
from cocoeval_bridge.core.progress import Progress, TaskProgress, silent
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import DEFAULT_BENCHMARK, Run
from cocoeval_bridge.core.summary import OPERATING_POINT
from cocoeval_bridge.diff.cells import compare_ap, compare_arrays
from cocoeval_bridge.explain.attempts import tools_for
from cocoeval_bridge.explain.claims import Attempt, CheckedClaim, Claim, fitting, read_claims
from cocoeval_bridge.reference.cache import Entry
from cocoeval_bridge.reference.official import result_of, start, workers_for
from cocoeval_bridge.tasks import TASKS
from cocoeval_bridge.workflows.as_written import as_written
from cocoeval_bridge.workflows.score import (
    by_official_rules,
    refuse_unused,
    require_number,
    rules,
    score,
    tried_by,
)
from cocoeval_bridge.workflows.verification import Verification

TRIAL_IMAGES = 5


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
    own_grid, convention = rules(options, run.task, run.benchmark)
    grid, _ = rules(by_official_rules(options, run.benchmark), run.task, run.benchmark)
    if convention.is_official:
        refuse_unused(options, run.task, run.benchmark)
    _check_combination(options, convention, candidate, run.benchmark)
    if candidate:
        candidate = candidate.in_its_form([_part_of(run), run])
        run = candidate.fitted(run)
    run = run.pooled() if grid.class_agnostic and not TASKS[run.task].reference_pools_classes else run
    summary = run.benchmark if convention.is_of_benchmark else DEFAULT_BENCHMARK
    known = [
        *statistics(run.task, convention.on_grid(own_grid), summary),
        *OPERATING_POINT * convention.operating_point,
    ]
    claims = read_claims(claims_in(options["expect"]), known)
    # A claim by another tool's rules is meant to differ from pycocotools. So then it is the engine that is compared.
    is_of_engine = convention.is_official or bool(claims)
    with _official(run, grid, options) as pending:
        from cocoeval_bridge.engine.threads import engine_work

        with engine_work(cores=None if pending.cached else 1):  # the workers fill the cores
            engine = score(run, options)
            notes = [each for each in engine.findings if each not in run.findings]
            compared = (
                score(run, by_official_rules(options, run.benchmark))
                if claims and not convention.is_official
                else engine
            )
        call = candidate(candidate.form.as_given(run)) if candidate else None
        if candidate and call and call.answer is None:
            raise refusal("candidate-failed", f"{candidate.name} {call.fault}. `audit` tries it on small inputs.")
        official = pending.finish(partial(progress, "pycocotools"))

    require_number(run, official)
    plain, findings = as_written(run, official, options)
    verification = Verification(
        run=run,
        options=options,
        official=official,
        engine=engine,
        convention=convention,
        scorer="the engine" if is_of_engine else f"the {convention.name} convention",
        scorer_stats=engine.stats,
        diff=compare_arrays(official, compared) if is_of_engine else compare_ap(official, engine),
        findings=by_weight([*findings, *notes]),
        cached=pending.cached,
        pycocotools_version=pending.version,
        as_written=plain,
    )
    verification = replace(verification, claims=_checked_claims(claims, verification))
    if options["bootstrap"]:
        from cocoeval_bridge.analysis.uncertainty import uncertainty

        spread = uncertainty(
            run, verification.official_matching(), options["bootstrap"], options["seed"], partial(progress, "bootstrap")
        )
        verification = replace(verification, uncertainty=spread)
    return _with_candidate(verification, candidate, call, progress, every_class) if candidate and call else verification


def verify_on_grid(run: Run, grid: Grid) -> Verification:
    """By COCO's rules, for a grid that no options spell: any size ranges and recalls."""
    from cocoeval_bridge.engine.evaluate import evaluate

    found, options = run.detections, checked({})
    sized = TASKS[run.task].own_area(found) if run.source.result_boxes == "none" else box_area(found.boxes)
    if not np.allclose(found.area, sized, rtol=1e-6):
        raise refusal("bad-option", "The results state areas of their own, which a results file cannot carry.")
    run = replace(run, detections=replace(found, area=sized))
    with _official(run, grid, options) as pending:
        engine, official = evaluate(run, grid), pending.finish(partial(silent, "pycocotools"))
    if not len(official.curves.labels):
        require_number(run, official)
    diff = compare_arrays(official, engine)
    return Verification(
        run, options, official, engine, COCO, "the engine", engine.stats, diff, (), pending.cached, pending.version
    )


def _part_of(run: Run) -> Run:
    """A few images on which something is likely to be found, to try a candidate's form on."""
    best = run.detections.image[np.argsort(-run.detections.scores, kind="stable")[:TRIAL_IMAGES]]
    return run.on_images(np.union1d(best, run.objects.image[:1])) if len(best) else run


def _check_combination(options: Options, convention: Convention, candidate: Candidate | None, benchmark: str) -> None:
    if not candidate:
        refuse_ignored(options, dict.fromkeys(declared(Function), "it describes a candidate and none is given"))
    elif benchmark != DEFAULT_BENCHMARK:
        raise refusal("bad-option", "A candidate is compared by COCO's rules. Add `--benchmark coco`.")
    elif not convention.is_official or options["class_agnostic"] or options["sizes"]:
        raise refusal("bad-option", "A candidate is compared by COCO's rules, class by class. Drop the other option.")


def _checked_claims(claims: Sequence[Claim], verification: Verification) -> list[CheckedClaim]:
    run, convention, official = verification.run, verification.convention, verification.official
    names, stats = {claim.name for claim in claims}, official.stats
    own: list[Attempt] = []
    if claims and not convention.is_official:
        own = tried_by([convention], run, verification.options, names)  # for masks, as that tool saw them
        stats = {each.metric: each.value for each in own}
    others: list[Attempt] = []
    if not all(claim.sign != "=" or claim.fits(stats.get(claim.name)) for claim in claims):
        options = verification.options | {"iou": official.grid.iou} if convention.iou else verification.options
        tools = [each for each in tools_for(run) if each.name != convention.name]
        others = tried_by(tools, run, options, names, verification.as_written)

    def checked(claim: Claim) -> CheckedClaim:
        value, attempts = stats.get(claim.name), [each for each in (*own, *others) if each.metric == claim.name]
        is_near = any(each.fits(claim) for each in own if each.metric == claim.name)
        givers = [] if claim.sign != "=" or claim.fits(value) else fitting(claim, attempts)
        return CheckedClaim(claim, official.stats.get(claim.name), convention, value, givers, is_near)

    return list(map(checked, claims))


class _Pending(NamedTuple):
    """pycocotools at work, or its result from the cache."""

    version: str
    cached: bool
    finish: Callable[[TaskProgress], Result]


@contextmanager
def _official(run: Run, grid: Grid, options: Options) -> Iterator[_Pending]:
    with workers_for(run) as pool:
        content = options["cache"] and run_digest(run)
        pycocotools = pool.installation()
        entry = Entry(pycocotools, grid, options["reference"], content) if content else None
        if entry and (known := entry.read()):
            result = result_of(run, grid, known)
            yield _Pending(pycocotools.version, True, lambda _: result)
            return
        finish = start(pool, run, grid, options["reference"])

        def finish_and_keep(report: TaskProgress) -> Result:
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
    from cocoeval_bridge.audit.witness import classes_apart, find_witness

    run, answer, witness = candidate.form.as_given(verification.run), call.answer, None
    assert answer is not None
    expected = _on_corners(verification, run, progress)
    diff = compare_answer(expected, answer, candidate.atol)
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
