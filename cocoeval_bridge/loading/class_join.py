"""Finding each prediction's class: the rule, applied to the numberings. A stray id is one that a numbering lacks."""

import numpy as np

from cocoeval_bridge.core.findings import Findings, counted, listed
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.ragged import Ints
from cocoeval_bridge.formats.parsed import Predictions
from cocoeval_bridge.loading.class_order import one_class_doubt, order_doubt
from cocoeval_bridge.loading.detections import Placed
from cocoeval_bridge.loading.evidence import Sightings, agreement
from cocoeval_bridge.loading.numberings import NOT_LABELLED, UNKNOWN, UNUSED, WORDING, numberings
from cocoeval_bridge.loading.rule import DECISIVE, PROBABLE, Choice, Doubt, Rival, choose, lead
from cocoeval_bridge.loading.truth import Truth

FOR_UNKNOWN_ID = "Check `--category-ids`; for a model with other classes give `--pred-names`."
FOR_UNKNOWN_NAME = "Spell it as the labels do, or add it to their class list."


def join_classes(
    predictions: Predictions, placed: Placed, truth: Truth, seen: Sightings, options: Options, findings: Findings,
    doubts: list[Doubt],
) -> tuple[Ints, dict[int, int], str]:  # fmt: skip
    """Each detection's class row (negative: leave it out), the map from written ids, and the reading in words."""
    name, found = predictions.name, placed.detections
    used, index, counts = _distinct_ids(found.label)
    readings = numberings(used, counts, predictions, truth, options, findings)
    best = seen.best_for_each_object(found.scores)
    said, true = index[best.detection], truth.objects.label[best.object]  # for each object that a detection lies on
    usual: str = predictions.numbering
    if usual == "zero-based" and truth.has_root and "after-root" in readings:
        usual = "after-root"
    choice = _numbering(readings, usual if usual in readings else None, said, true, truth, options)

    # Another class order can look like another numbering, but then the ids that this one lacks sit on objects too.
    fitting = sorted((each for each in readings if UNKNOWN not in readings[each]), key=lambda each: each != usual)
    is_open = fitting and not options["category_ids"] and choice.taken != "named"
    has_strays_on_objects = UNKNOWN in readings[choice.taken][said]
    if is_open and has_strays_on_objects and order_doubt(name, readings[fitting[0]][said], true, truth):
        choice = Choice(fitting[0])
    is_named = choice.taken == "named"
    labels = readings[choice.taken].copy()
    if options["class_agnostic"] and UNKNOWN in labels and "unknown-class" not in options["accept"]:
        findings.add("category-map", f"{name} has categories that the labels lack. With classes ignored, they count.")
        labels[labels == UNKNOWN] = 0
    elif is_named:
        # Labels that list no classes lack those that have no object. A misspelling sits on a class that none finds.
        misspelt = said[~np.isin(true, labels)]
        labels[(labels == UNKNOWN) & ~np.isin(np.arange(len(labels)), misspelt)] = NOT_LABELLED

    if one_class := one_class_doubt(name, labels, seen, truth):
        doubts.append(one_class)
    else:
        possible = _numbering_doubt(name, choice, used, readings), order_doubt(name, labels[said], true, truth)
        doubts += [doubt for doubt in possible if doubt]

    shown = np.array([predictions.category_names.get(key, key) for key in used.tolist()] if is_named else used)
    findings.add_at(
        "unknown-class",
        np.flatnonzero((labels == UNKNOWN)[index]) if UNKNOWN in labels else index[:0],
        placed.place,
        f"read as {WORDING[choice.taken]}, category {listed(shown[labels == UNKNOWN])} is none of the labels' "
        f"{counted(len(truth.classes), 'class')}. {FOR_UNKNOWN_NAME if is_named else FOR_UNKNOWN_ID} "
        "With `--class-agnostic`, classes do not matter.",
    )
    if UNUSED in labels:
        message = f"COCO does not use category {listed(used[labels == UNUSED])}; those detections were left out."
        findings.add("extra-model-classes", f"{name}: {message}")
    if NOT_LABELLED in labels and is_named:
        message = f"the labels have no {listed(shown[labels == NOT_LABELLED])}; those detections were left out."
        findings.add("extra-model-classes", f"{name}: {message}")
    is_repair = usual in readings and not np.array_equal(readings[choice.taken], readings[usual])
    if is_repair and not findings.refused and not choice.rival:
        message = f"its category ids were read as {WORDING[choice.taken]}, not as {WORDING[usual]}."
        findings.add("category-map", f"{name}: {message}")
    category_map = {int(key): truth.classes.ids[row] for key, row in zip(used, labels, strict=True) if row >= 0}
    return labels[index], category_map, WORDING[choice.taken] + (" in --pred-names" if options["pred_names"] else "")


def _numbering(
    readings: dict[str, Ints], usual: str | None, said: Ints, true: Ints, truth: Truth, options: Options
) -> Choice[str]:
    """`said` points into the used ids, for objects of classes `true`."""
    if settled := options["category_ids"] or ("named" if "named" in readings else None):
        return Choice(settled)
    distinct: dict[bytes, str] = {}  # readings that give every id the same class need no choice
    for name in sorted(readings, key=lambda name: name != usual):
        distinct.setdefault(readings[name].tobytes(), name)
    evidence = {name: agreement(readings[name][said], true, truth) for name in distinct.values()}
    ruled_out = [name for name in evidence if UNKNOWN in readings[name]]
    if len(ruled_out) == len(evidence):  # the likeliest says which ids are astray
        if "unknown-class" in options["accept"]:
            return choose(evidence, usual)
        return Choice(max(evidence, key=lambda name: (evidence[name].sum(), -(readings[name] == UNKNOWN).sum())))

    default = usual if usual and usual not in ruled_out and not _is_suspect(readings[usual], usual, truth) else None
    choice = choose({name: each for name, each in evidence.items() if name not in ruled_out}, default)
    strongest = max(ruled_out, key=lambda name: evidence[name].sum(), default=None)
    if strongest and lead(evidence[strongest] - evidence[choice.taken]) >= DECISIVE:  # then its stray ids are the fault
        return Choice(strongest)
    if usual not in ruled_out or usual is None or not (readings[usual] >= 0).any():
        return choice
    # To fit the range is too little to leave the format's own reading for: the stray ids may be the fault.
    if lead(evidence[choice.taken] - evidence[usual]) >= PROBABLE:
        return choice
    is_better = evidence[choice.taken].sum() > evidence[usual].sum()
    return Choice(choice.taken, usual, has_default=False) if is_better else Choice(usual)


def _numbering_doubt(name: str, choice: Choice[str], used: Ints, readings: dict[str, Ints]) -> Doubt | None:
    if not (rival := choice.rival):
        return None
    has_strays = UNKNOWN in readings[rival]
    follow = f"`--category-ids {rival}`" + (" with `--accept unknown-class`" if has_strays else "")
    return Doubt(
        "ambiguous-category-map",
        f"{name}: its category ids ({listed(used)}) could be {WORDING[rival]} or {WORDING[choice.taken]}.",
        f"as {choice.taken}",
        Rival(f"as {rival}", {"category_ids": rival, "accept": ["unknown-class"] if has_strays else []}),
        f"Say `--category-ids {choice.taken}`, or {follow}.",
        choice.has_default,
    )


def _is_suspect(labels: Ints, name: str, truth: Truth) -> bool:
    """Whether a reading fits the ids too badly to be the default."""
    if not len(truth.objects):
        return UNUSED in labels
    is_occupied = np.bincount(truth.objects.label, minlength=len(truth.classes)) > 0
    may_have_root = truth.classes.ids[0] == 0 and not is_occupied[0] and name == "zero-based"
    return may_have_root or UNUSED in labels or not is_occupied[labels[labels >= 0]].any()


def _distinct_ids(ids: Ints) -> tuple[Ints, Ints, Ints]:
    """The distinct ids, rising; each id's place among them; and how often each occurs."""
    if len(ids) and ids.min() >= 0 and ids.max() < 1_000_000:  # counting beats sorting
        present = (counts := np.bincount(ids)) > 0
        return np.flatnonzero(present), (np.cumsum(present) - 1).take(ids), counts[present]
    return np.unique(ids, return_inverse=True, return_counts=True)
