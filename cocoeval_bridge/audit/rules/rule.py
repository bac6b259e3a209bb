"""A rule of COCO's, with the scenes that isolate it and the way to recognise its usual mistake.

A mistake is recognised by comparing the function with itself: if a scene scores like its `wrong` twin, a plain scene
with the mistaken outcome, and unlike its `right` twin, the rule is broken whatever else the function does.
"""

from collections.abc import Callable
from dataclasses import dataclass

from cocoeval_bridge.audit.scenes import Scene

Probe = Callable[[Scene], float]  # the function's headline number, NaN if it gave none
CLOSE = 1e-4


@dataclass(frozen=True)
class Rule:
    name: str
    broken: str  # what a function that breaks it does
    fix: str
    scenes: tuple[Scene, ...]
    right: Scene | None = None  # scores as the first of `scenes` should
    wrong: Scene | None = None  # scores as the first of `scenes` does under the mistake
    sign: Callable[[Probe], bool] | None = None  # tells the mistake where no `wrong` twin can
    convention: str | None = None  # whose legitimate rule the mistake is
    unless: tuple[str, ...] = ()  # mistakes that would show the same sign
    is_mistake: bool = True  # False for rules that are checked, but have no usual mistake to name
    is_left_open: bool = False  # tools that do not derive from COCO's code leave it unsaid, or to the detector

    def recognises(self, score: Probe) -> bool:
        """Whether the function makes this rule's usual mistake."""
        if self.sign:
            return self.sign(score)
        return self.wrong is not None and alike(score(self.scenes[0]), score(self.wrong)) and not self.holds(score)

    def holds(self, score: Probe) -> bool:
        """Whether the function keeps this rule, though another mistake may shift all its numbers."""
        return self.right is not None and alike(score(self.scenes[0]), score(self.right))


def alike(one: float, other: float) -> bool:
    return abs(one - other) < CLOSE
