"""Putting a function through the rules and through random runs, and telling causes from their side effects."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from cocoeval_bridge.audit.answer import UnreadableAnswer, compare_answer
from cocoeval_bridge.audit.candidate import Call, Candidate, Fault
from cocoeval_bridge.audit.rules import RULES
from cocoeval_bridge.audit.rules.details import SIZED, STATED_AREA
from cocoeval_bridge.audit.rules.matching import BOX_LAYOUT, PERFECT_HIT
from cocoeval_bridge.audit.rules.rule import Rule, alike
from cocoeval_bridge.audit.scenes import HIT, ONE_OF_THREE, Scene, as_run, random_scene
from cocoeval_bridge.core.convention import COCO, Convention
from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.diff.cells import Disagreement
from cocoeval_bridge.engine.conventions import ALL_NAMES, DERIVED_FROM_COCO, by_name
from cocoeval_bridge.reference.official import official_result

RANDOM_RUNS = 36  # by turns plain, with crowds and with tied scores
WITH_CROWDS, WITH_TIES = 1, 2  # their turns, of three
RANDOM = Rule(
    "random-runs", "differs from pycocotools on a random run",
    "The smallest input that shows it should point at the cause.",
    (), is_mistake=False,
)  # fmt: skip
NO_VALUE = Fault(UnreadableAnswer, "returned NaN or -1 where there is an object to find")
TRIALS = (ONE_OF_THREE, HIT)  # to find the function's form


@dataclass(frozen=True)
class Check:
    rule: Rule
    passed: bool
    failure: Disagreement | Fault | None = None
    scene: Scene | None = None  # the one that failed
    side_effect_of: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.rule.name

    @property
    def is_fault(self) -> bool:
        """The function raised, gave no number or changed its arguments."""
        return isinstance(self.failure, Fault)

    @property
    def observed(self) -> str:
        """Both values, or the function's fault."""
        return f"the function {self.failure}" if self.is_fault else str(self.failure or "")

    def __str__(self) -> str:
        if self.passed:
            return f"{self.name}: passed"
        if self.side_effect_of:
            return (
                f"{self.name}: {self.observed}. Probably a side effect of {', '.join(self.side_effect_of)}; "
                "fix that first."
            )
        if self.is_fault:
            return f"{self.name}: {self.observed}."
        kind = f" That is legitimate, but not COCO: compare {self.rule.convention}." if self.rule.convention else ""
        return f"{self.name}: the function {self.rule.broken}.{kind}\nSeen: {self.observed}.\nFix: {self.rule.fix}"


def _rules_for(candidate: Candidate) -> list[Rule]:
    """Every check, in order; but none that needs crowds or areas which the function is not given."""
    rules = (rule for rule in RULES if candidate.options["crowds"] or not _has_crowd(*rule.scenes))
    return [*(rule for rule in rules if candidate.form.states_crowds_and_areas or rule is not STATED_AREA), RANDOM]


class Examination:
    """Calls the function once for each scene, when a check first needs it."""

    def __init__(self, candidate: Candidate) -> None:
        self.candidate = candidate.in_its_form(list(map(as_run, TRIALS)))
        self.rules = _rules_for(self.candidate)
        self._calls: dict[Scene, Call] = {}
        self._refuse_rounding()

    def call(self, scene: Scene) -> Call:
        if scene not in self._calls:
            self._calls[scene] = self.candidate(as_run(scene))
        return self._calls[scene]

    def score(self, scene: Scene) -> float:
        answer = self.call(scene).answer
        return math.nan if answer is None or answer.value is None else answer.value

    def check(self, rule: Rule) -> Check:
        failures = ((scene, self._failure(scene)) for scene in (self.random_scenes if rule is RANDOM else rule.scenes))
        scene, failure = next((each for each in failures if each[1]), (None, None))
        if scene is None:
            return Check(rule, True)
        failed = Check(rule, False, failure, scene)
        # A known mistake may lead to NaN, but not to an exception or to changed arguments.
        is_own_fault = failed.is_fault and (failure is not NO_VALUE or not self.diagnosis)
        if rule.name in self.diagnosis or is_own_fault:
            return failed
        if not self.diagnosis:
            return replace(failed, side_effect_of=self._plainer_failure(rule))
        return Check(rule, True) if rule.holds(self.score) else replace(failed, side_effect_of=tuple(self.diagnosis))

    @cached_property
    def random_scenes(self) -> list[Scene]:
        options = self.candidate.options
        rng = np.random.default_rng(options["seed"])
        return [
            random_scene(rng, crowds=options["crowds"] and turn % 3 == WITH_CROWDS, ties=turn % 3 == WITH_TIES)
            for turn in range(RANDOM_RUNS)
        ]

    @cached_property
    def diagnosis(self) -> list[str]:
        """The mistakes that the function makes, without those that only follow from them."""
        failing = [rule for rule in self.rules if rule.is_mistake and any(map(self._failure, rule.scenes))]
        shown = [
            rule for rule in failing if (self._sizes_by_box() if rule is STATED_AREA else rule.recognises(self.score))
        ]
        if BOX_LAYOUT in shown:  # with its boxes misread, no other scene means what it should
            return [BOX_LAYOUT.name]
        names = [rule.name for rule in shown]
        return [rule.name for rule in shown if not any(other in names for other in rule.unless)]

    @cached_property
    def behaves_like(self) -> str | None:
        """The convention that gives the function's number on every scene that the convention has a rule for."""
        if all(self.check(rule).passed for rule in self.rules):
            return COCO.name
        at_half = Grid((0.5,))
        grids = [at_half] if self.candidate.options["ap50"] else [Grid(), at_half]
        others = (each for each in map(by_name, ALL_NAMES) if not each.is_official)
        return next((each.name for each in others for grid in grids if self._follows(each, grid)), None)

    def _follows(self, convention: Convention, grid: Grid) -> bool:
        """It always gives the convention's AP, and somewhere a number of the convention's that is not COCO's.

        Without the second condition, any function with COCO's AP would pass for mmdetection, which has that AP too.
        """
        from cocoeval_bridge.engine.evaluate import evaluate

        departs = False
        for scene in self._scenes_settled_by(convention):
            run, answer = as_run(scene), self.call(scene).answer
            theirs = evaluate(run, grid, convention).stats
            if answer is None or not alike(self.score(scene), theirs["AP"] or 0):
                return False
            if not departs:
                cocos, given = evaluate(run, grid).stats, answer.stats | {"AP": answer.value}
                departs = any(
                    alike(value, theirs[name] or 0) and not alike(value, cocos[name] or 0)
                    for name, value in given.items()
                    if value is not None and name in theirs and name in cocos
                )
        return departs

    def _scenes_settled_by(self, convention: Convention) -> list[Scene]:
        scenes = [scene for rule in self.rules for scene in rule.scenes] + self.random_scenes
        if convention in DERIVED_FROM_COCO:
            return scenes
        left_open = {scene for rule in RULES if rule.is_left_open for scene in rule.scenes}
        left_open.update(self.random_scenes[WITH_TIES::3])
        return [scene for scene in scenes if scene not in left_open and not _has_crowd(scene)]

    def _plainer_failure(self, rule: Rule) -> tuple[str, ...]:
        """With no known mistake, a plain scene that fails still says more than an intricate one. At most one name."""
        earlier = self.rules[: self.rules.index(rule)]
        checks = (self.check(each) for each in earlier if each is PERFECT_HIT or rule is RANDOM)
        return tuple(each.name for each in checks if not each.passed and not each.is_fault)[:1]

    def _failure(self, scene: Scene) -> Disagreement | Fault | None:
        call = self.call(scene)
        if call.fault or call.answer is None:
            return call.fault
        if call.answer.value is None:
            return NO_VALUE
        diff = compare_answer(_official(scene), call.answer, self.candidate.atol)
        headline = (
            each for each in diff.disagreements if each.quantity == call.answer.headline and each.class_name is None
        )
        return next(headline, diff.disagreements[0]) if diff.disagreements else None

    def _refuse_rounding(self) -> None:
        """Rounding fails nearly every check, and each would be put down to a mistake that was not made."""
        if not isinstance(self._failure(ONE_OF_THREE), Disagreement):
            return
        exact = _official(ONE_OF_THREE).main or 0
        for decimals in (each for each in range(1, 6) if abs(self.score(ONE_OF_THREE) - round(exact, each)) < 1e-7):
            if all(abs(value - round(value, decimals)) < 1e-7 for value in map(self.score, self.random_scenes[:6])):
                remedy = (
                    f"Have it give every digit, or allow for the rounding with `--atol {0.51 * 10**-decimals:.2g}`."
                )
                raise refusal(
                    "candidate-failed", f"{self.candidate.name} rounds its answer to {decimals} decimals. {remedy}"
                )

    def _sizes_by_box(self) -> bool:
        """Whether it reports by size, and reports the same whether or not the object has its own `area`."""
        as_medium = self.call((SIZED[0]._replace(area=None), SIZED[1])).answer
        given = self.call(SIZED).answer
        if given is None or as_medium is None or replace(given, arrays={}) != replace(as_medium, arrays={}):
            return False
        named = _official(SIZED).statistics
        return any(named[name].area in ("small", "medium") for name in given.stats)


@cache
def _official(scene: Scene) -> Result:
    return official_result(as_run(scene), mode="plain")


def _has_crowd(*scenes: Scene) -> bool:
    return any(box.crowd for scene in scenes for box in scene)
