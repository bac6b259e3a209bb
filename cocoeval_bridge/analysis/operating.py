"""Precision, recall and F1 against confidence, and the thresholds to deploy."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from cocoeval_bridge.analysis.at_threshold import AtThreshold
from cocoeval_bridge.core.ragged import Bools, Floats, Ints
from cocoeval_bridge.core.run import ALL_CLASSES

TABLE_STEPS = 101


@dataclass(frozen=True)
class ConfidenceCurve:
    """Counts when the detections with at least each distinct score are kept, from the highest score down."""

    name: str
    confidence: Floats
    true_positives: Ints
    kept: Ints
    objects: int

    @classmethod
    def of(cls, name: str, scores: Floats, is_hit: Bools, objects: int) -> "ConfidenceCurve":
        """From detections in order of falling score."""
        last = np.flatnonzero(np.diff(scores, append=-np.inf))  # of each stretch of equal scores
        return cls(name, scores[last], np.cumsum(is_hit, dtype=np.int64)[last], last + 1, objects)

    def rates(self) -> dict[str, Floats]:
        return rates(self.true_positives, self.kept - self.true_positives, self.objects - self.true_positives)

    def cut(self, step: int) -> float:
        """A short number that keeps just the detections up to this step, whether a tool tests `>` or `>=`.

        The score itself would be long, and rounded it would drop its own detection or let others in.
        """
        score = float(self.confidence[step])
        below = float(self.confidence[step + 1]) if step + 1 < len(self.confidence) else score - abs(score) / 100
        # For 2 decimals, then 3 and so on: the largest such number below the score.
        shorter = (round((math.ceil(score * 10**places) - 1) / 10**places, places) for places in range(2, 17))
        return next((each for each in shorter if below < each < score), score)

    def at(self, confidences: Floats) -> dict[str, Floats]:
        """P, R and F1 at any confidences."""
        step = np.searchsorted(-self.confidence, -confidences, "right")
        hits, kept = (np.r_[0, counts][step] for counts in (self.true_positives, self.kept))
        return rates(hits, kept - hits, self.objects - hits)


def rates(hits: Ints, false: Ints, missed: Ints) -> dict[str, Floats]:
    """P, R and F1; NaN where there is nothing to divide by."""
    with np.errstate(invalid="ignore"):
        f1 = np.where(hits + missed > 0, 2 * hits / (2 * hits + false + missed), np.nan)
        return {"P": hits / (hits + false), "R": hits / (hits + missed), "F1": f1}


def curves(at: AtThreshold) -> list[ConfidenceCurve]:
    """The curve of all classes pooled, then that of each class with objects."""
    run, rows = at.run, at.scored
    scores, is_hit = run.detections.scores[rows], at.assignment.true_positive[rows]
    order = np.argsort(-scores)
    found = [ConfidenceCurve.of(ALL_CLASSES, scores[order], is_hit[order], int(at.to_find.sum()))]
    starts = np.searchsorted(run.detections.label[rows], np.arange(len(run.classes) + 1))
    for label in np.flatnonzero(at.to_find).tolist():
        own = slice(starts[label], starts[label + 1])
        found.append(ConfidenceCurve.of(run.classes.names[label], scores[own], is_hit[own], int(at.to_find[label])))
    return found


def thresholds(
    all_curves: list[ConfidenceCurve], precision: float | None = None, recall: float | None = None
) -> pd.DataFrame:
    """For each curve, a confidence with its P, R and F1; NaN where none will do.

    By default it is the one with the best F1. With `precision`, the one of most recall that reaches it; with
    `recall`, the highest that reaches it.
    """
    rows = []
    for curve in all_curves:
        values = curve.rates()
        fits = (values["P"] >= (precision or 0)) & (values["R"] >= (recall or 0)) & (curve.true_positives > 0)
        merit = values["R"] if precision else curve.confidence if recall else values["F1"]
        best = np.flatnonzero(fits)[merit[fits].argmax()] if fits.any() else None
        row = {name: np.nan if best is None else column[best] for name, column in values.items()}
        rows.append({"conf": np.nan if best is None else curve.cut(int(best)), **row})
    return pd.DataFrame(rows, index=pd.Index([curve.name for curve in all_curves], name="class"))


def confidence_table(all_curves: list[ConfidenceCurve]) -> pd.DataFrame:
    """Every curve's P, R and F1 at evenly spaced confidences."""
    scores = all_curves[0].confidence
    confidences = np.linspace(scores.min(initial=0), scores.max(initial=1), TABLE_STEPS)
    parts = [curve.at(confidences) for curve in all_curves]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    names = np.repeat([curve.name for curve in all_curves], TABLE_STEPS)
    return pd.DataFrame({"class": names, "conf": np.tile(confidences, len(parts)), **columns})


def counts_by(at: AtThreshold, conf: float, key: Literal["label", "image"]) -> pd.DataFrame:
    """TP, FP and FN at a confidence, with P, R and F1, by "label" or by "image"."""
    run = at.run
    index = pd.Index(run.classes.names, name="class") if key == "label" else pd.Index(run.images.names, name="image")
    hits, false, missed = (
        np.bincount(getattr(shapes, key)[chosen], minlength=len(index))
        for shapes, chosen in zip((run.detections, run.detections, run.objects), at.above(conf), strict=True)
    )
    counts = {"objects": hits + missed, "TP": hits, "FP": false, "FN": missed}
    return pd.DataFrame({**counts, **rates(hits, false, missed)}, index=index)
