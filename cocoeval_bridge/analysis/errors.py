"""What kind of error each false positive and miss is, and the AP that each kind costs, as TIDE defines them.

Bolya, Foley, Hays and Hoffman, "TIDE: A General Toolbox for Identifying Object Detection Errors", ECCV 2020.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cocoeval_bridge.analysis.at_threshold import AtThreshold
from cocoeval_bridge.core.ragged import Bools, Floats, Ints, group_starts
from cocoeval_bridge.engine.evaluate import visit_overlaps
from cocoeval_bridge.engine.replay import ap_of_outcomes

KINDS = ("wrong class", "poor localisation", "both", "duplicate", "background", "missed")
WRONG_CLASS, POORLY_PLACED, BOTH, DUPLICATE, BACKGROUND, MISSED = range(len(KINDS))
NO_ERROR = -1
BACKGROUND_IOU = 0.1


@dataclass(frozen=True)
class Errors:
    kind: Ints  # [detections], an index of KINDS or NO_ERROR
    would_find: Ints  # [detections], the unfound object that it would find if its error were fixed, or -1
    missed: Bools  # [objects], unfound, and no fix of a detection would find it
    lies_on: Ints  # [detections], for one of the wrong class, the object that it lies on


def classify(at: AtThreshold) -> Errors:
    run, outcome = at.run, at.assignment
    found, objects = run.detections, run.objects
    (same, same_object), (other, other_object) = _closest_objects(at)
    conditions = {  # the first that holds decides
        NO_ERROR: ~outcome.false_positive,
        POORLY_PLACED: (same >= BACKGROUND_IOU) & (same <= at.iou),
        WRONG_CLASS: (other >= at.iou) & (other_object < len(objects)),
        DUPLICATE: same >= at.iou,
        BACKGROUND: np.maximum(same, other) <= BACKGROUND_IOU,
    }
    kind = np.select(list(conditions.values()), list(conditions), BOTH)

    # Of the detections that could be fixed to find an unfound object, only the most confident does.
    target = np.where(kind == POORLY_PLACED, same_object, other_object)
    fixable = np.flatnonzero((kind == POORLY_PLACED) | (kind == WRONG_CLASS))
    fixable = fixable[outcome.missed[target[fixable]]]
    fixable = fixable[np.lexsort((-found.scores[fixable], target[fixable]))]
    best = fixable[group_starts(target[fixable])]
    would_find, missed = np.full(len(found), -1), outcome.missed.copy()
    would_find[best], missed[target[best]] = target[best], False
    return Errors(kind, would_find, missed, other_object)


def _closest_objects(at: AtThreshold) -> list[tuple[Floats, Ints]]:
    """For each false positive, (overlap, row) of the closest required object of its class; then of any other class.

    With none near, the overlap is 0 and the row is one past the last object.
    """
    found, objects = at.run.detections, at.run.objects
    false, required = np.flatnonzero(at.assignment.false_positive), np.flatnonzero(at.required)
    closest = [(np.zeros(len(found)), np.full(len(found), len(objects))) for _ in range(2)]

    def visit(own: Ints, other: Ints, overlap: Floats) -> None:
        own, other = false[own], required[other]
        same_class = found.label[own] == objects.label[other]
        for (best, partner), among in zip(closest, (same_class, ~same_class), strict=True):
            np.maximum.at(best, own[among], overlap[among])
            winners = among & (overlap == best[own])
            np.minimum.at(partner, own[winners], other[winners])

    visit_overlaps(at.run.take(required, false), min(BACKGROUND_IOU, at.iou), visit)
    return closest


def by_class(at: AtThreshold, errors: Errors, conf: float) -> pd.DataFrame:
    """Each class's false positives from `conf` up by their kinds, and its misses. They add up to FP and FN."""
    run, (_, false, missed) = at.run, at.above(conf)
    labels = [run.detections.label[false & (errors.kind == kind)] for kind in range(MISSED)]
    labels.append(run.objects.label[missed])
    counts = {name: np.bincount(each, minlength=len(run.classes)) for name, each in zip(KINDS, labels, strict=True)}
    return pd.DataFrame(counts, index=pd.Index(run.classes.names, name="class"))


def error_costs(at: AtThreshold, errors: Errors) -> pd.DataFrame:
    """For each kind, its count and the AP that fixing it alone would gain at the matching's threshold."""
    found, objects = at.run.detections, at.run.objects
    rows = np.sort(at.scored)
    rows = rows[np.argsort(found.image[rows], kind="stable")]  # COCO's order of ties

    def ap_without(kind: int | None) -> float:
        """Such a detection becomes a hit if it would find an object, and else goes. A missed object goes too."""
        fixed = errors.kind[rows] == kind
        new_hit = fixed & (errors.would_find[rows] >= 0)
        label = found.label[rows]
        label[new_hit] = objects.label[errors.would_find[rows[new_hit]]]
        is_hit, kept = at.assignment.true_positive[rows] | new_hit, ~fixed | new_hit
        gone = np.bincount(objects.label[errors.missed & (kind == MISSED)], minlength=len(at.to_find))
        ap = ap_of_outcomes(label[kept], found.scores[rows][kept], is_hit[kept], at.to_find - gone)
        return np.nan if ap is None else ap

    counts = np.bincount(errors.kind[errors.kind != NO_ERROR], minlength=len(KINDS))
    counts[MISSED] = errors.missed.sum()
    base = ap_without(None)
    costs = [max(ap_without(kind) - base, 0.0) for kind in range(len(KINDS))]
    return pd.DataFrame({"count": counts, "AP cost": costs}, index=pd.Index(KINDS, name="error"))
