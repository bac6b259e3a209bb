"""Why another tool printed another number."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.progress import Progress, silent
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.core.shown import Shown
from cocoeval_bridge.core.summary import Stats
from cocoeval_bridge.engine.conventions.ultralytics import DEFAULT_INPUT_SIZE, ULTRALYTICS
from cocoeval_bridge.explain.attempts import PLAIN_PYCOCOTOOLS, has_coarse_masks, tools_for
from cocoeval_bridge.explain.claims import METRICS, Attempt, Claim, fitting, read_claimed
from cocoeval_bridge.explain.stages import TITLES, Stage, coarse_mask_stages, knob_stages
from cocoeval_bridge.workflows.as_written import repairs_of
from cocoeval_bridge.workflows.model_card import card_beside
from cocoeval_bridge.workflows.score import by_official_rules, convention_named, rules, tried_by
from cocoeval_bridge.workflows.verification import Verification
from cocoeval_bridge.workflows.verify import verify

if TYPE_CHECKING:
    from cocoeval_bridge.explain.waterfall import Step

NEAR = 0.01  # a claim further off than this is not put down to what saved files lose
OTHER_CAUSES = (
    "The claim may come from other weights, another split, image size or confidence cut, another cap on detections "
    "(--max-dets), other labels, or only some of the classes.",
)


@dataclass(frozen=True, repr=False)
class Explanation(Shown):
    """claimed + remainder = start, and start + the steps = official."""

    verification: Verification
    rules: Convention  # the other tool's; the official ones if none was named and none fits
    start: float
    steps: Sequence["Step"]
    metric: str = "AP"
    claim: Claim | None = None
    tried: Sequence[Attempt] = ()  # the numbers that the claim was set against
    fitting_instead: Sequence[Attempt] = ()  # other tools that give the claim, where the named one does not
    is_named: bool = True  # the user said which tool it was
    has_other_shapes: bool = False  # the tool printed a number for masks or poses too
    is_measured: bool = False  # the first steps come from what a validator really scored

    def __repr__(self) -> str:
        return f"Explanation({self.convention}, {self.metric} from {self.start} to {self.official})"

    @property
    def convention(self) -> str:
        return self.rules.name

    @property
    def official_metric(self) -> str:
        """`metric`, unless the benchmark has no such number."""
        official = self.verification.official
        return self.metric if self.metric in official.stats else official.main_name

    @property
    def official(self) -> float:
        return self.verification.official.stats[self.official_metric] or 0.0

    @property
    def remainder(self) -> float:
        return self.start - self.claim.value if self.claim else 0.0

    @property
    def fitting(self) -> list[Attempt]:
        return fitting(self.claim, self.tried) if self.claim else []

    @property
    def given_by(self) -> dict[str, float] | None:
        """If the tool was not named: the conventions that give the claim."""
        named = {each.rules.name + f" as {each.metric}" * (each.metric != "AP"): each.value for each in self.fitting}
        return None if self.is_named else named

    @property
    def is_explained(self) -> bool:
        return not self.claim or self.claim.fits(self.start, 1e-9) or bool(self.fitting)

    @property
    def likely_causes(self) -> Sequence[str]:
        """Of the remainder."""
        if not self.claim or self.claim.fits(self.start, 1e-9):
            return ()
        if self.is_measured:
            return ("This validator did not score by the rules that are known for its release.",)
        if self.is_explained:
            return self.rules.saved_file_causes
        near = [each for each in self.tried if abs(each.value - self.claim.value) <= NEAR and each.slack]
        trainer = "A trainer's saved files can lose this much on few images. For Ultralytics, `val` measures it."
        return (*[trainer] * bool(near), *OTHER_CAUSES)


def tool_named(name: str, benchmark: str) -> Convention:
    return PLAIN_PYCOCOTOOLS if name.strip().lower() == PLAIN_PYCOCOTOOLS.name else convention_named(name, benchmark)


def explain(
    run: Run,
    options: Options,
    source: str | None = None,
    claimed: str | None = None,
    official_run: Run | None = None,
    input_size: int | None = None,
    progress: Progress = silent,
    verification: Verification | None = None,
) -> Explanation:
    """From `source`'s number on the saved files. With only `claimed`, from the rules that give it, if any do."""
    claim, metrics = (None, METRICS[:1]) if claimed is None else read_claimed(claimed)
    named = (
        tool_named(source, (official_run or run).benchmark) if source else None if claim else ULTRALYTICS
    )  # a wrong name is refused at once
    verification = verification or verify(official_run or run, options | {"convention": None}, progress=progress)
    run = run if official_run else verification.run
    input_size = input_size or DEFAULT_INPUT_SIZE
    if not claim:
        assert named
        return _from_tool(named, verification.official.main_name, run, verification, input_size)

    metrics = [each for each in metrics if each == "AP" or verification.official.stats.get(each) is not None]

    def tried_with(tools: Sequence[Convention], plain: Stats | str | None) -> list[Attempt]:
        tried = tried_by(tools, run, verification.options, metrics, plain, input_size)
        # A tool with one threshold of its own has one number, which is that threshold's.
        once = [each for each in tried if not (each.metric == "AP" and each.rules.iou and not options["iou"])]
        return once or tried

    def everything() -> list[Attempt]:
        return tried_with(tools_for(run), verification.as_written)

    if named is PLAIN_PYCOCOTOOLS:
        tried = tried_with([], _plain_stats(verification))
    else:  # a tool that is named without its release may be any
        tried = tried_with(tools_for(run, named.name) or [named], None) if named else everything()
    if not tried:
        raise refusal("bad-option", "`--claimed` names a number that these thresholds do not give.")
    if fits := fitting(claim, tried):
        explanation = _from_tool(fits[0].rules, fits[0].metric, run, verification, input_size)
    elif named:
        own = (each for each in tried if each.rules.name == named.name)
        nearest = min(own, key=lambda each: abs(each.value - claim.value))
        explanation = _from_tool(named, nearest.metric, run, verification, input_size)
        explanation = replace(explanation, fitting_instead=fitting(claim, everything()))
    else:
        metric = next(
            each for each in (*metrics, verification.official.main_name) if each in verification.official.stats
        )
        official = verification.official.stats[metric] or 0.0
        explanation = Explanation(verification, verification.benchmark.rules, official, (), metric)
    return replace(explanation, claim=replace(claim, name=explanation.metric), tried=tried, is_named=bool(named))


def explanation_if_known(verification: Verification, source: str | None, claimed: str | None) -> Explanation | None:
    """The explanation of a claimed number, or else of the one that `val` recorded beside the predictions."""
    run, card = verification.run, card_beside(verification.run)
    is_of_this_run = card and run.task in card.printed and card.objects in (None, len(run.objects))
    if card and is_of_this_run and claimed is None and source is None:
        source, claimed = f"ultralytics@{card.ultralytics}", f"AP={card.printed[run.task]:.4f}"
    if claimed is None and source is None:
        return None
    return explain(
        run, verification.options, source, claimed, None, card.input_size if card else None, verification=verification
    )


def from_stages(
    stages: Sequence[Stage], verification: Verification, metric: str = "AP", same_labels: bool = False
) -> Explanation:
    """Go on from the last of `stages` to the verified number. With `same_labels`, its run holds what was verified."""
    from cocoeval_bridge.explain.waterfall import Step, waterfall

    last, run, result = stages[-1], verification.run, verification.official
    _, official_rules = rules(by_official_rules(verification.options, run.benchmark), run.task, run.benchmark)
    official = Stage("official", "", last.run if same_labels else run, official_rules, result.grid)
    stages = [*stages, *knob_stages(last, official, keeps_thresholds=metric != "AP")]
    if result.grid.class_agnostic:
        pooled = {id(each.run): each.run.pooled() for each in stages}  # stages that share a run go on sharing it
        stages = [each._replace(run=pooled[id(each.run)]) for each in stages]
    start, end, steps = waterfall(stages, metric, verification.options["device"])
    explanation = Explanation(verification, stages[0].convention, start, steps, metric)
    if (mean := verification.benchmark.own_mean) and not explanation.rules.is_of_benchmark:
        # The last stage has the official curves, so all that is left is how their classes are averaged.
        delta = explanation.official - end
        steps.append(Step(mean[0], delta if abs(delta) > 1e-15 else 0.0, mean[1]))
    return explanation


def _from_tool(tool: Convention, metric: str, run: Run, verification: Verification, input_size: int) -> Explanation:
    if tool is PLAIN_PYCOCOTOOLS:
        return _from_unrepaired_files(metric, verification)
    grid, convention = rules(verification.options, run.task, run.benchmark, tool)
    start = Stage("start", "", run, convention, grid)
    stages = coarse_mask_stages(start, input_size) if has_coarse_masks(convention, run) else [start]
    return from_stages(stages, verification, metric)


def _from_unrepaired_files(metric: str, verification: Verification) -> Explanation:
    from cocoeval_bridge.explain.waterfall import Step

    start, repairs = _plain_stats(verification)[metric] or 0.0, repairs_of(verification.run)
    cause = repairs[0].code if len(repairs) == 1 and repairs[0].code in TITLES else "input-repairs"
    delta, sentence = (verification.official.stats[metric] or 0.0) - start, " ".join(each.message for each in repairs)
    return Explanation(verification, PLAIN_PYCOCOTOOLS, start, [Step(cause, delta, sentence)] * bool(repairs), metric)


def _plain_stats(verification: Verification) -> Stats:
    if verification.reference_change:
        raise refusal("bad-option", "Plain pycocotools has no rules for this run. For COCO's rules, say `--from coco`.")
    if isinstance(plain := verification.as_written, str):
        raise refusal("bad-option", f"Plain pycocotools prints no number on these files: it stops with {plain}.")
    if plain is None and repairs_of(verification.run):
        needs = "your own two COCO files, with no `--classes` or `--subset`"
        raise refusal("bad-option", f"This run needed repairs. Plain pycocotools can be tried without them on {needs}.")
    return plain or verification.official.stats  # with nothing to repair, it prints the official number
