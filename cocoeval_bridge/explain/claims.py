"""Numbers that a paper or a trainer printed, and which rules would give them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.summary import Stats
from cocoeval_bridge.diff.cells import ROUNDING
from cocoeval_bridge.engine.conventions import by_name

ALIASES = {"map": "ap", "map50": "ap50", "map75": "ap75", "map50-95": "ap", "ap50-95": "ap"}


@dataclass(frozen=True)
class Claim:
    name: str
    text: str
    value: float  # as a fraction
    tolerance: float  # half a unit of the last printed digit

    @classmethod
    def read(cls, name: str, text: str, as_percent: bool = False) -> "Claim":
        try:
            printed = Decimal(text.removesuffix("%"))
            if not 0 <= printed <= 100:
                raise InvalidOperation
        except InvalidOperation:
            raise refusal("bad-option", f"{text!r} is not a score. Write it as printed: 0.373 or 37.3.") from None
        scale = 100 if as_percent or printed > 1 or text.endswith("%") else 1
        return cls(name, text, float(printed / scale), 0.5 * 10.0 ** int(printed.as_tuple().exponent) / scale)

    def fits(self, value: float | None, slack: float = ROUNDING) -> bool:
        return value is not None and abs(value - self.value) <= self.tolerance + slack


@dataclass(frozen=True)
class CheckedClaim:
    claim: Claim
    official: float | None
    given_by: Mapping[str, float]  # other conventions whose number is the claim or next to it

    @property
    def holds(self) -> bool:
        return self.claim.fits(self.official)

    def __str__(self) -> str:
        claim = f"{self.claim.name}={self.claim.text}"
        if self.official is None:
            return f"{claim} does not hold: the official number is undefined."
        if self.holds:
            return f"{claim} holds: the official number is {self.official:.6f}."
        givers = ", ".join(f"{name} ({value:.4f})" for name, value in self.given_by.items())
        gap = f"{self.official:.6f}, {self.official - self.claim.value:+.6f} from the claim"
        return f"{claim} does not hold: the official number is {gap}. " + (
            f"Conventions that give it, or as nearly as saved files can: {givers}."
            if givers
            else "No other convention gives it."
        )


def read_claims(written: Sequence[tuple[str, str]], known: Sequence[str]) -> list[Claim]:
    """Beside a percentage, a number such as 0.8 is 0.8%, unless it has a fraction's three decimals."""
    names = {name.lower(): name for name in known}
    any_percent = any(text.endswith("%") or float(text) > 1 for _, text in written)
    claims = []
    for name, text in written:
        key = ALIASES.get(name.lower(), name.lower())
        if key not in names:
            raise refusal(
                "bad-option", f"`--expect`: there is no number called {name!r}. Choose from {', '.join(known)}."
            )
        ambiguous = any_percent and not text.endswith("%") and 0 < float(text) <= 1
        if ambiguous and len(text.partition(".")[2]) < 3:
            text += "%"
        claims.append(Claim.read(names[key], text))
    return claims


def givers(claim: Claim, by_convention: Mapping[str, Stats]) -> dict[str, float]:
    """The conventions whose number rounds to the claim, then those that are off by what their saved files lose."""
    found = {}
    for name, stats in by_convention.items():
        value = stats.get(claim.name)
        if value is not None and claim.fits(value, by_name(name).saved_file_slack or ROUNDING):
            found[name] = value
    return dict(sorted(found.items(), key=lambda item: not claim.fits(item[1])))
