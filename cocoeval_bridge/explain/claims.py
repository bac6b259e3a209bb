"""Numbers that a paper or a trainer printed, and which rules would give them."""

import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.option_values import split_bound
from cocoeval_bridge.core.summary import OPERATING_POINT
from cocoeval_bridge.diff.cells import ROUNDING

METRICS = ("AP", "AP50", "AP75")
BOUNDS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
UNNAMED = METRICS[:2]  # what people mean by a bare "mAP", the likelier first


@dataclass(frozen=True)
class Claim:
    """A score as someone printed it, or a bound on one."""

    name: str
    text: str
    value: float  # as a fraction
    tolerance: float  # half a unit of the last printed digit
    sign: str = "="  # or one of BOUNDS

    @classmethod
    def read(cls, name: str, text: str) -> "Claim":
        try:
            printed = Decimal(text.removesuffix("%"))
            if not 0 <= printed <= 100:
                raise InvalidOperation
        except InvalidOperation:
            raise refusal("bad-option", f"{text!r} is not a score. Write it as printed: 0.373 or 37.3.") from None
        scale = 100 if printed > 1 or text.endswith("%") else 1
        return cls(name, text, float(printed / scale), 0.5 * 10.0 ** int(printed.as_tuple().exponent) / scale)

    def fits(self, value: float | None, slack: float = ROUNDING) -> bool:
        if value is not None and self.sign in BOUNDS:  # a bound is on the number itself, not on its rounding
            return BOUNDS[self.sign](self.value if abs(value - self.value) <= ROUNDING else value, self.value)
        return value is not None and abs(value - self.value) <= self.tolerance + slack


class Attempt(NamedTuple):
    """One number that one tool's rules give on the run."""

    rules: Convention
    metric: str
    value: float
    slack: float = 0  # how far the tool's printed number may lie from it, since its saved files lose something

    def fits(self, claim: Claim) -> bool:
        return claim.fits(self.value, self.slack or ROUNDING)


@dataclass(frozen=True)
class CheckedClaim:
    claim: Claim
    official: float | None
    rules: Convention  # by which the claim was made
    value: float | None  # what those rules give
    fitting: Sequence[Attempt] = ()  # if it does not hold, the rules that give it
    is_near: bool = False  # its own rules miss it by no more than that tool's saved files lose

    @property
    def holds(self) -> bool:
        return self.claim.fits(self.value)

    @property
    def given_by(self) -> dict[str, float]:
        return {each.rules.name: each.value for each in self.fitting}

    def __str__(self) -> str:
        claim = f"{self.claim.name}{self.claim.sign}{self.claim.text}"
        number = "the official number" if self.rules.is_official else f"the number by the {self.rules.name} convention"
        if self.value is None:
            return f"{claim} does not hold: {number} is undefined."
        if self.holds:
            return f"{claim} holds: {number} is {self.value:.6f}."
        gap = f"{self.value - self.claim.value:+.6f} from the claim"
        fails = f"{claim} does not hold: {number} is {self.value:.6f}, {gap}."
        if self.claim.sign in BOUNDS:
            return fails
        if self.is_near:
            fails += " A trainer's saved files can lose that much, so expect fewer digits."
        givers = ", ".join(f"{name} ({value:.4f})" for name, value in self.given_by.items())
        return f"{fails} " + (
            f"Conventions that give it, or as nearly as saved files can: {givers}."
            if givers
            else "No other convention gives it."
        )


def read_claimed(text: str) -> tuple[Claim, Sequence[str]]:
    """`--claimed 94.6` or `--claimed AP50=94.6`, and the metrics that it may be."""
    name, _, number = (each.strip() for each in text.rpartition("="))
    name = "" if name.lower() == "map" else name  # which says no more than the bare number
    metric = usual_spelling(name).upper()
    if name and metric not in METRICS:
        raise refusal("bad-option", f"`--claimed` takes a number, or one named as {', '.join(METRICS)}: AP50=94.6.")
    return Claim.read(metric or METRICS[0], number), (metric,) if name else UNNAMED


def read_claims(written: Sequence[tuple[str, str]], known: Sequence[str]) -> list[Claim]:
    """Beside a percentage, a number such as 0.8 is 0.8%, unless it has three decimals or is P, R or F1."""
    names = {name.lower(): name for name in known}
    parts = [(name, *split_bound(text)) for name, text in written]
    any_percent = any(text.endswith("%") or float(text) > 1 for *_, text in parts)
    claims = []
    for name, sign, text in parts:
        key = usual_spelling(name)
        if key not in names:
            raise refusal(
                "bad-option", f"`--expect`: there is no number called {name!r}. Choose from {', '.join(known)}."
            )
        ambiguous = (
            any_percent and names[key] not in OPERATING_POINT and not text.endswith("%") and 0 < float(text) <= 1
        )
        if ambiguous and len(text.partition(".")[2]) < 3:
            if sign in BOUNDS:  # a wrong guess would let everything pass
                raise refusal("bad-option", f"`--expect`: is {name}{sign}{text} in percent? Use one unit, or add %.")
            text += "%"
        claims.append(replace(Claim.read(names[key], text), sign=sign))
    return claims


def usual_spelling(name: str) -> str:
    """In lower case: mAP@0.5 is ap50, and mAP50-95 or mAP@.5:.95 is ap."""
    if not (found := re.fullmatch(r"m?ap[@_]?(?:0?\.)?(50?|75)?((?:-|:0?\.)95)?", name.lower())):
        return name.lower()
    return "ap" if found[2] or not found[1] else f"ap{found[1].ljust(2, '0')}"


def fitting(claim: Claim, attempts: Iterable[Attempt]) -> list[Attempt]:
    """Those that round to the claim; failing any, those within their slack, nearest first. One for each tool."""
    near = sorted((each for each in attempts if each.fits(claim)), key=lambda each: _miss(claim, each))
    exact = [each for each in near if claim.fits(each.value)]
    firsts: dict[str, Attempt] = {}
    for each in exact or near:
        firsts.setdefault(each.rules.name, each)
    return list(firsts.values())


def _miss(claim: Claim, attempt: Attempt) -> float:
    return 0 if claim.fits(attempt.value) else abs(attempt.value - claim.value)
