"""Why another tool printed another number."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.progress import Progress, silent
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.engine.conventions import by_name
from cocoeval_bridge.engine.conventions.base import COCO, Convention
from cocoeval_bridge.engine.conventions.ultralytics import DEFAULT_INPUT_SIZE, ULTRALYTICS
from cocoeval_bridge.explain.claims import Claim, givers
from cocoeval_bridge.explain.stages import Stage, knob_stages, saved_file_stages
from cocoeval_bridge.workflows.model_card import card_beside
from cocoeval_bridge.workflows.score import rules, stats_by_convention
from cocoeval_bridge.workflows.verify import Verification, verify

if TYPE_CHECKING:
    from cocoeval_bridge.explain.waterfall import Step

NEAR = 0.01  # how close a convention must come to a claim to be worth starting from
OTHER_CAUSES = ("The claim may come from other weights, another split, image size or confidence cut, or other labels.",)


@dataclass(frozen=True)
class Explanation:
    """claimed + remainder = start, and start + the steps = official."""

    verification: Verification
    rules: Convention  # the other tool's
    start: float
    steps: Sequence["Step"]
    claim: Claim | None = None
    given_by: Mapping[str, float] | None = None  # if the convention was not named: those that give the claim
    is_measured: bool = False  # the first steps come from what a validator really scored

    @property
    def convention(self) -> str:
        return self.rules.name

    @property
    def official(self) -> float:
        return self.verification.official.stats["AP"] or 0.0

    @property
    def remainder(self) -> float:
        return self.start - self.claim.value if self.claim else 0.0

    @property
    def likely_causes(self) -> Sequence[str]:
        if not self.claim or self.claim.fits(self.start, 1e-9):
            return ()
        if self.is_measured:
            return ("This validator did not score by the rules that are known for its release.",)
        own = self.rules.saved_file_causes
        return own if own and abs(self.remainder) <= NEAR else (*own, *OTHER_CAUSES)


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
    """From `source`'s number on the saved files. With only `claimed`, from the convention that comes closest to it."""
    claim = None if claimed is None else Claim.read("AP", claimed)
    by_name(source or COCO.name)  # a wrong name is refused before the long work
    verification = verification or verify(official_run or run, options | {"convention": COCO.name}, progress=progress)
    given_by = None
    if claim and source is None:
        by_convention = stats_by_convention(run, options)
        given_by = givers(claim, by_convention)
        as_ap50 = givers(replace(claim, name="AP50"), by_convention)
        near = givers(replace(claim, tolerance=NEAR), by_convention)
        closest = min(near, key=lambda name: abs(near[name] - claim.value), default=COCO.name)
        source = next(iter(given_by), closest)
        given_by |= {f"{name} as AP50": value for name, value in as_ap50.items() if name not in given_by}
    grid, convention = rules(options | {"convention": source or ULTRALYTICS.name}, run.task, run.benchmark)
    stages = saved_file_stages(Stage("start", "", run, convention, grid.iou), input_size or DEFAULT_INPUT_SIZE)
    return replace(from_stages(stages, verification, claim), given_by=given_by)


def explanation_if_known(verification: Verification, source: str | None, claimed: str | None) -> Explanation | None:
    """The explanation of a claimed number, or else of the one that `val` recorded beside the predictions."""
    run, card = verification.run, card_beside(verification.run)
    if card and claimed is None and source is None and run.task in card.printed:
        source, claimed = f"ultralytics@{card.ultralytics}", repr(card.printed[run.task])
    if claimed is None and source is None:
        return None
    return explain(
        run, verification.options, source, claimed, None, card.input_size if card else None, verification=verification
    )


def from_stages(stages: Sequence[Stage], verification: Verification, claim: Claim | None) -> Explanation:
    """Go on from the last of `stages` to the verified number."""
    from cocoeval_bridge.explain.waterfall import waterfall

    grid = verification.official.grid
    stages = [*stages, *knob_stages(stages[-1], verification.run, grid.iou)]
    start, steps = waterfall(stages, grid, verification.options["device"])
    return Explanation(verification, stages[0].convention, start, steps, claim)
