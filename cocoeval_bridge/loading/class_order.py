"""Models whose classes are not the labels' under any numbering: another order, or one class for everything."""

from dataclasses import replace

import numpy as np

from cocoeval_bridge.core.findings import counted, listed
from cocoeval_bridge.core.ragged import Ints, group_starts
from cocoeval_bridge.loading.evidence import Sightings, agreement
from cocoeval_bridge.loading.rule import DECISIVE, Doubt, Rival, lead, probable
from cocoeval_bridge.loading.truth import Truth


def order_doubt(name: str, said: Ints, true: Ints, truth: Truth) -> Doubt | None:
    """Whether a one-to-one map of the classes `said` fits the `true` classes of the objects under them better."""
    true, said, names = true[said >= 0], said[said >= 0], truth.classes.names
    pairs, first, together = np.unique(said * len(names) + true, return_index=True, return_counts=True)
    source, target = np.divmod(pairs, len(names))
    # Each class of objects points to the class that is said of it most often. A model that merges look-alike classes
    # says one class for two, which no order can do: so a class that is rightly said stays, and any other moves once.
    is_usual = _is_commonest(target, together, source == target)
    moves = is_usual & _is_commonest(source, together * is_usual, source == target)
    moves &= ~np.isin(source, source[is_usual & (source == target)])
    if are_mostly_right := (said == true).sum() > len(true) / 4:
        # Among classes that are right, a lone move is a look-alike: in another order each makes room for the next.
        moves &= np.isin(source, target[moves]) | np.isin(target, source[moves])
    if not moves.any():
        return None
    order = np.arange(len(names))
    order[source[moves]] = target[moves]
    gained = agreement(order[said], true, truth) - agreement(said, true, truth)
    finds_but_misnames = not are_mostly_right and len(true) > len(truth.objects) / 2 and lead(gained) >= DECISIVE
    gained[first[moves]] = 0  # it took one object to think of each move, so that one is no evidence for it
    rivals = 1 if are_mostly_right else len(np.unique(true))  # chance makes lone moves, but hardly linked ones
    if not finds_but_misnames and lead(gained) < probable(len(true), rivals):
        return None
    worst = np.flatnonzero(moves)[np.argsort(-together[moves], kind="stable")]
    cases = [f"{together[pair]:,} of {names[source[pair]]!r} on {names[target[pair]]!r}" for pair in worst]
    return Doubt(
        "class-order",
        f"{name}: confident detections sit on objects of other classes ({listed(cases, shown=3)}), so the model "
        "numbers its classes otherwise.",
        "as they are numbered",
        Rival(
            "reordered",
            {},
            lambda found: replace(found, label=np.where(found.label < 0, -1, order[found.label.clip(0)])),
        ),
        "Give its own class list with `--pred-names`.",
    )


def one_class_doubt(name: str, labels: Ints, seen: Sightings, truth: Truth) -> Doubt | None:
    """Whether a run that uses one category, read as class `labels[0]`, finds the objects of the others just as well."""
    true = truth.objects.label
    if len(labels) != 1 or labels[0] < 0 or len(classes := np.unique(true[seen.object])) < 2:
        return None
    commonest = np.bincount(true[seen.object]).argmax()
    hits, own = np.unique(seen.detection), np.unique(seen.detection[true[seen.object] == commonest])
    if len(hits) - len(own) < max(DECISIVE**2, 0.5 * len(hits) * (true != commonest).mean()):
        return None
    return Doubt(
        "one-class-run",
        f"{name} has one category throughout, on objects of {counted(len(classes), 'class')}, as with single_cls=True.",
        f"as {truth.classes.names[labels[0]]!r}",
        Rival("with the classes ignored", {"class_agnostic": True}),
        "Score it with `--class-agnostic`.",
    )


def _is_commonest(side: Ints, together: Ints, wins_ties: np.ndarray) -> np.ndarray:
    """For each class on `side`, marks its commonest pair."""
    order = np.lexsort((~wins_ties, -together, side))
    return np.isin(np.arange(len(side)), order[group_starts(side[order])])
