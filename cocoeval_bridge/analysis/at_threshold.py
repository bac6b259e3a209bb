"""The engine's matches at one IoU threshold, which every analysis reads."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cocoeval_bridge.core.ragged import Bools, Ints
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.engine.matches import Assignment, Matches


@dataclass(frozen=True)
class AtThreshold:
    run: Run
    matches: Matches
    iou: float

    @classmethod
    def of(cls, run: Run, result: Result, iou: float) -> "AtThreshold":
        assert result.matches is not None
        return cls(run, result.matches, iou)

    @cached_property
    def assignment(self) -> Assignment:
        return self.matches.at(self.iou)

    @property
    def required(self) -> Bools:
        """[objects]: has to be found."""
        return self.matches.required[0]

    @cached_property
    def to_find(self) -> Ints:
        """[classes]: how many objects are required."""
        return np.bincount(self.run.objects.label[self.required], minlength=len(self.run.classes))

    @cached_property
    def scored(self) -> Ints:
        """The true and false positives, by class and then as the curves take them."""
        ranked = self.matches.ranked
        return ranked[(self.assignment.true_positive | self.assignment.false_positive)[ranked]]

    def above(self, conf: float) -> tuple[Bools, Bools, Bools]:
        """True positives, false positives and missed objects once scores below `conf` are cut.

        Detections choose in order of score, so cutting the lowest changes no other's match.
        """
        kept = self.run.detections.scores >= conf
        hits = self.assignment.true_positive & kept
        missed = self.required.copy()
        missed[self.assignment.object[hits]] = False
        return hits, self.assignment.false_positive & kept, missed
