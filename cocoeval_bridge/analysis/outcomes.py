"""The engine's matches at one IoU threshold, which every analysis reads."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cocoeval_bridge.result import Assignment, Matches, Result
from cocoeval_bridge.run import Run
from cocoeval_bridge.segments import Bools, Ints


@dataclass(frozen=True)
class Matched:
    run: Run
    matches: Matches
    iou: float

    @classmethod
    def of(cls, run: Run, result: Result, iou: float) -> "Matched":
        assert result.matches is not None
        return cls(run, result.matches, iou)

    @cached_property
    def assignment(self) -> Assignment:
        return self.matches.at(self.iou)

    @property
    def counts(self) -> Bools:
        """[objects]: has to be found."""
        return self.matches.counts[0]

    @cached_property
    def to_find(self) -> Ints:
        return np.bincount(self.run.objects.label[self.counts], minlength=len(self.run.classes))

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
        missed = self.counts.copy()
        missed[self.assignment.object[hits]] = False
        return hits, self.assignment.false_positive & kept, missed
