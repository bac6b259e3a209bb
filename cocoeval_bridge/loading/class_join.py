"""Finding each prediction's class."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import numpy as np

from cocoeval_bridge.core.findings import Findings, counted, listed, refusal
from cocoeval_bridge.core.options import CategoryIds, Options
from cocoeval_bridge.core.ragged import Ints
from cocoeval_bridge.formats.parsed import Predictions
from cocoeval_bridge.formats.yolo.class_names import read_names
from cocoeval_bridge.loading.detections import Placed
from cocoeval_bridge.loading.evidence import Sightings, decisive
from cocoeval_bridge.loading.truth import Truth

COCO91 = [each for each in range(1, 91) if each not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
UNKNOWN, NOT_LABELLED = -1, -2
WORDING = {
    "as-written": "the ground truth's own ids",
    "zero-based": "the class index",
    "one-based": "the class index plus one",
    "coco91": "COCO's ids 1 to 90",
    "after-placeholder": "the class index, not counting the empty first category",
    "named": "the categories that the file lists, by name",
}
TO_OVERTURN = 5  # sightings that it takes to overrule the reading that the format itself implies


def join_classes(
    predictions: Predictions, placed: Placed, truth: Truth, seen: Sightings, options: Options, findings: Findings
) -> tuple[Ints, dict[int, int], str]:
    """Each detection's class row (negative: leave it out), the map from written ids, and the reading in words."""
    used, index = _distinct_ids(placed.detections.label)
    readings = _readings(used, predictions, truth, options, findings)
    sighted, true_label = index[seen.detection], truth.objects.label[seen.object]
    implied = _implied(predictions, readings)
    chosen = options["category_ids"] or _choose(
        readings, implied, sighted, true_label, "unknown-class" in options["accept"]
    )
    if chosen is None:
        fitting = [name for name, labels in readings.items() if (labels != UNKNOWN).all()] or list(readings)
        if not findings.refused:
            findings.add(
                "ambiguous-category-map",
                f"{predictions.name}: its category ids ({listed(used)}) could be "
                f"{' or '.join(name for name in fitting if name in get_args(CategoryIds))}, and "
                "the boxes do not show which. Say so with `--category-ids`.",
            )
        return np.full(len(index), UNKNOWN), {}, ""

    labels = readings[chosen]
    findings.add_at(
        "unknown-class",
        np.flatnonzero((labels == UNKNOWN)[index]),
        placed.place,
        f"read as {WORDING[chosen]}, category {listed(used[labels == UNKNOWN])} is none of the labels' "
        f"{counted(len(truth.classes), 'class')}. Check `--category-ids`; for a model with other classes give "
        "`--pred-names`.",
    )
    overruled = implied and not np.array_equal(labels, readings[implied])
    if overruled and not options["category_ids"] and not findings.refused:
        message = f"its category ids were read as {WORDING[chosen]}, not as {WORDING[implied or chosen]}."
        findings.add("category-map", f"{predictions.name}: {message}")
    if not findings.refused:
        _check_order(predictions.name, labels[sighted], true_label, truth.classes.names, findings)
    category_map = {int(key): truth.classes.ids[row] for key, row in zip(used, labels, strict=True) if row >= 0}
    return labels[index], category_map, WORDING[chosen] + (" in --pred-names" if options["pred_names"] else "")


def _distinct_ids(ids: Ints) -> tuple[Ints, Ints]:
    if len(ids) and ids.min() >= 0 and ids.max() < 1_000_000:  # counting beats sorting
        present = np.bincount(ids) > 0
        return np.flatnonzero(present), (np.cumsum(present) - 1)[ids]
    return np.unique(ids, return_inverse=True)


def _readings(
    used: Ints, predictions: Predictions, truth: Truth, options: Options, findings: Findings
) -> dict[str, Ints]:
    """For each way of reading the used ids, the class rows that they would mean."""
    classes = truth.classes
    targets: Sequence[int] = range(len(classes))
    if options["pred_names"]:
        targets = _by_name(read_names(Path(options["pred_names"])), classes.names)
        _note_extra_classes(targets, classes.names, Path(options["pred_names"]).name, findings)
    maps: dict[str, dict[int, int]] = {}
    if truth.format.has_ids and not options["pred_names"]:
        maps["as-written"] = {key: row for row, key in enumerate(classes.ids)}
    maps |= {"zero-based": dict(enumerate(targets)), "one-based": dict(enumerate(targets, 1))}
    if "as-written" in maps and len(classes) > 1 and not (truth.objects.label == 0).any():
        maps["after-placeholder"] = dict(enumerate(targets[1:]))  # Roboflow's COCO files start with an empty category
    if len(targets) == len(COCO91):
        maps["coco91"] = dict(zip(COCO91, targets, strict=True))
    elif options["category_ids"] == "coco91" and "as-written" in maps and set(classes.ids) <= set(COCO91):
        maps["coco91"] = maps["as-written"]
    if options["category_ids"] and options["category_ids"] not in maps:
        raise refusal(
            "bad-option", f"`--category-ids {options['category_ids']}` does not apply here. Use {' or '.join(maps)}."
        )
    own = dict(
        zip(predictions.category_names, _by_name(list(predictions.category_names.values()), classes.names), strict=True)
    )
    if own and not options["pred_names"] and all(own.get(key, UNKNOWN) >= 0 for key in used.tolist()):
        maps = {"named": own, **maps}
    return {name: np.array([rows.get(key, UNKNOWN) for key in used.tolist()], np.int64) for name, rows in maps.items()}


def _by_name(model_names: Sequence[str], label_names: Sequence[str]) -> list[int]:
    """The labels' row for each of the model's classes."""
    if list(model_names) == list(label_names):
        return list(range(len(label_names)))

    def folded(name: str) -> str:
        return name.casefold().replace("_", " ").strip()

    rows: dict[str, list[int]] = {}
    for row, name in enumerate(label_names):
        for key in {name, folded(name)}:
            rows.setdefault(key, []).append(row)
    found = [rows.get(name) or rows.get(folded(name), []) for name in model_names]
    # A name that the labels lack is harmless only if it cannot be another spelling of one that they have.
    all_covered = len({fits[0] for fits in found if len(fits) == 1}) == len(label_names)
    return [fits[0] if len(fits) == 1 else NOT_LABELLED if all_covered else UNKNOWN for fits in found]


def _note_extra_classes(targets: Sequence[int], label_names: Sequence[str], file: str, findings: Findings) -> None:
    if extra := sum(row == NOT_LABELLED for row in targets):
        message = f"the labels lack {extra:,} of the model's classes, whose detections cannot count and were left out."
        findings.add("extra-model-classes", f"{file}: {message}")
    elif UNKNOWN in targets:
        unmatched = [name for row, name in enumerate(label_names) if row not in set(targets)]
        findings.add("unknown-class", f"{file} has no class named {listed(unmatched)}, but others. Spell them alike.")


def _implied(predictions: Predictions, readings: dict[str, Ints]) -> str | None:
    """The reading that the format prescribes, if it prescribes one."""
    if "named" in readings:
        return "named"
    return predictions.numbering if predictions.numbering in readings else None


def _choose(
    readings: dict[str, Ints], implied: str | None, sighted: Ints, true_label: Ints, allow_unknown: bool
) -> str | None:
    right = {name: labels[sighted] == true_label for name, labels in readings.items()}

    def beats(one: str, other: str, least: int) -> bool:
        return decisive((right[one] & ~right[other]).sum(), (right[other] & ~right[one]).sum(), least)

    def best_of(names: Sequence[str]) -> str | None:
        same = {(a, b): np.array_equal(readings[a], readings[b]) for a in names for b in names}
        return next((a for a in names if all(same[a, b] or beats(a, b, 3) for b in names)), None)

    fitting = [name for name, labels in readings.items() if (labels != UNKNOWN).all()]
    strongest = max(readings, key=lambda name: (right[name].sum(), name in fitting, -(readings[name] == UNKNOWN).sum()))
    chosen: str | None
    if implied in fitting:
        chosen = implied
    elif fitting:
        chosen = best_of(fitting)
    else:
        return best_of(list(readings)) or implied if allow_unknown else strongest
    convincing = len(sighted) and right[strongest].mean() >= 0.6
    if chosen and convincing and beats(strongest, chosen, TO_OVERTURN):
        return (
            best_of([name for name in fitting if name != chosen] or [strongest]) if strongest in fitting else strongest
        )
    if implied and chosen and chosen != implied and not beats(chosen, implied, 1):
        return implied  # fitting the range is no reason to leave the format's own reading; the stray ids are reported
    return chosen


def _check_order(name: str, predicted: Ints, true_label: Ints, names: Sequence[str], findings: Findings) -> None:
    """Refuse when whole classes of detections sit on the objects of other classes."""
    true_label, predicted = true_label[predicted >= 0], predicted[predicted >= 0]
    pairs, together = np.unique(predicted * len(names) + true_label, return_counts=True)
    said, was = np.divmod(pairs, len(names))
    displaced = (said != was) & (together >= 2)
    displaced &= (together >= 0.7 * np.bincount(predicted)[said]) & (together >= 0.6 * np.bincount(true_label)[was])
    total, share = together[displaced].sum(), together[displaced].sum() / max(len(predicted), 1)
    widespread = total >= TO_OVERTURN and share >= (0.3 if displaced.sum() > 1 else 0.8)
    if widespread or (displaced & (together >= 8)).sum() >= 2:
        worst = np.flatnonzero(displaced)[np.argsort(-together[displaced], kind="stable")]
        cases = [f"{together[pair]:,} of {names[said[pair]]!r} on {names[was[pair]]!r}" for pair in worst]
        findings.add(
            "class-order",
            f"{name}: confident detections sit on objects of other classes ({listed(cases, shown=3)}), so the model "
            "numbers its classes otherwise. Give its own class list with `--pred-names`.",
        )
