"""The one rule that chooses between readings.

A reading is one way to take the predictions: which split, which image a row is on, which column is the score, which
frame the coordinates are in, what the category ids mean. Its evidence is a number for each object, higher where the
object is found better (see evidence.py).
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from cocoeval_bridge.core.ragged import Floats
from cocoeval_bridge.core.run import Detections

Name = TypeVar("Name")
Alteration = Callable[[Detections], Detections]
PROBABLE, DECISIVE = 1.5, 3.0  # leads: one puts a default in doubt, the other overturns it


def lead(differences: Floats) -> float:
    """The z score of paired differences: about normal, with mean 0, if neither reading is the better one."""
    spread = math.sqrt(differences @ differences)
    return float(differences.sum() / spread) if spread > 1e-9 else 0.0


def probable(count: int, rivals: int = 1) -> float:
    """The lead at which a default is in doubt, if `count` objects bear on it and the best of `rivals` was picked.

    The best of many leads by luck alone. And no lead passes the root of the count, so a few objects must be unanimous.
    """
    return max(min(PROBABLE, 0.95 * math.sqrt(max(count, 1))), math.sqrt(math.log(rivals)))


@dataclass(frozen=True)
class Choice(Generic[Name]):
    taken: Name
    rival: Name | None = None  # if there is one, `taken` is in doubt
    has_default: bool = True  # else `taken` only came out best, and a rival that scores otherwise at all matters


def choose(evidence: Mapping[Name, Floats], default: Name | None, never_taken: Collection[Name] = ()) -> Choice[Name]:
    """The default stands unless a rival does better. With no default, a reading must beat every other.

    A reading in `never_taken` needs something that we do not know, so it can only put another in doubt.
    """
    ranked = sorted(evidence, key=lambda name: (-round(float(evidence[name].sum()), 9), name != default))
    best = ranked[0]
    leads = {name: lead(evidence[best] - evidence[name]) for name in ranked[1:]}
    if default is not None:
        bar = probable(int(np.count_nonzero((evidence[best] != 0) | (evidence[default] != 0))))
        if leads.get(default, 0) < bar:
            return Choice(default)
        is_sure = leads[default] >= DECISIVE and min(leads.values()) >= PROBABLE and best not in never_taken
        return Choice(best) if is_sure else Choice(default, best)
    if best in never_taken:
        others = choose({name: each for name, each in evidence.items() if name not in never_taken}, None)
        return Choice(others.taken, best) if leads[others.taken] >= PROBABLE else others
    close = [name for name, each in leads.items() if each < PROBABLE and name not in never_taken]
    return Choice(best, close[0] if close else None, has_default=False)


class Rival(NamedTuple):
    """A reading that was not taken, and how to get the run under it."""

    words: str
    options: Mapping[str, Any] = {}
    altered: Alteration | None = None  # for a reading that no option names


@dataclass(frozen=True)
class Doubt:
    """Becomes a refusal, unless scoring the run under both readings shows that it does not matter."""

    code: str
    cause: str
    taken: str  # the reading that the run has, in words
    rival: Rival
    remedy: str
    has_default: bool = True  # as `Choice.has_default`
    on_boxes: bool = field(default=False, kw_only=True)  # the rival moves the boxes alone, so box AP is compared

    def matters(self, own_ap: float, rival_ap: float) -> bool:
        # The format's own reading is not given up for one that scores no better, to the three decimals people print.
        return rival_ap > own_ap + 0.0005 if self.has_default else abs(rival_ap - own_ap) > 1e-12

    def message(self, own_ap: float | None, rival_ap: float | None) -> str:
        both = ((own_ap, self.taken), (rival_ap, self.rival.words))
        numbers = " and ".join(f"{value:.4f} {words}" for value, words in both if value is not None)
        scored = f" {'Box AP' if self.on_boxes else 'AP'} is {numbers}." if numbers else ""
        return f"{self.cause}{scored} {self.remedy}"
