"""Finding each prediction's class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cocoeval_bridge.core.findings import Findings, counted, listed, refusal
from cocoeval_bridge.core.limits import are_few
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.ragged import Ints
from cocoeval_bridge.formats.coco.categories import COCO91, UNUSED_BY_COCO
from cocoeval_bridge.formats.parsed import Predictions
from cocoeval_bridge.formats.yolo.class_names import read_names
from cocoeval_bridge.loading.class_order import one_class_doubt, order_doubt
from cocoeval_bridge.loading.detections import Placed
from cocoeval_bridge.loading.evidence import Sightings, agreement
from cocoeval_bridge.loading.rule import DECISIVE, PROBABLE, Choice, Doubt, Rival, choose, lead
from cocoeval_bridge.loading.truth import Truth

UNKNOWN, NOT_LABELLED, UNUSED = -1, -2, -3  # in place of a class row
REMEDIES = (  # for an unknown id, and an unknown name
    "Check `--category-ids`; for a model with other classes give `--pred-names`.",
    "Spell it as the labels do, or add it to their class list.",
)
WORDING = {
    "as-written": "the ground truth's own ids",
    "zero-based": "the class index",
    "one-based": "the class index plus one",
    "coco91": "COCO's ids 1 to 90",
    "after-root": "the class index, not counting the empty first category",
    "named": "the classes that they name",
}


def join_classes(
    predictions: Predictions, placed: Placed, truth: Truth, seen: Sightings, options: Options, findings: Findings,
    doubts: list[Doubt],
) -> tuple[Ints, dict[int, int], str]:  # fmt: skip
    """Each detection's class row (negative: leave it out), the map from written ids, and the reading in words."""
    name, found = predictions.name, placed.detections
    used, index, counts = _distinct_ids(found.label)
    readings = _readings(used, counts, predictions, truth, options, findings)
    best = seen.best_for_each_object(found.scores)
    said, true = index[best.detection], truth.objects.label[best.object]
    usual = "after-root" if truth.has_root and predictions.numbering == "zero-based" else predictions.numbering
    usual = "zero-based" if usual == "after-root" and usual not in readings else usual
    choice = _numbering(readings, usual if usual in readings else None, said, true, truth, options)

    fitting = sorted((each for each in readings if UNKNOWN not in readings[each]), key=lambda each: each != usual)
    # Another class order can look like another numbering, but then the ids that this one lacks sit on objects too.
    is_open = fitting and not options["category_ids"] and choice.taken != "named"
    if (
        is_open
        and UNKNOWN in readings[choice.taken][said]
        and order_doubt(name, readings[fitting[0]][said], true, truth)
    ):
        choice = Choice(fitting[0])
    labels = readings[choice.taken].copy()
    if options["class_agnostic"] and UNKNOWN in labels and "unknown-class" not in options["accept"]:
        findings.add("category-map", f"{name} has categories that the labels lack. With classes ignored, they count.")
        labels[labels == UNKNOWN] = 0
    elif choice.taken == "named":
        # Labels that list no classes lack those that have no object. A misspelling sits on a class that none finds.
        misspelt = said[~np.isin(true, labels)]
        labels[(labels == UNKNOWN) & ~np.isin(np.arange(len(labels)), misspelt)] = NOT_LABELLED

    if one_class := one_class_doubt(name, labels, seen, truth):
        doubts.append(one_class)
    else:
        doubts += filter(
            None, [_numbering_doubt(name, choice, used, readings), order_doubt(name, labels[said], true, truth)]
        )

    shown = np.array(
        [predictions.category_names.get(key, key) for key in used.tolist()] if choice.taken == "named" else used
    )
    findings.add_at(
        "unknown-class",
        np.flatnonzero((labels == UNKNOWN)[index]) if UNKNOWN in labels else index[:0],
        placed.place,
        f"read as {WORDING[choice.taken]}, category {listed(shown[labels == UNKNOWN])} is none of the labels' "
        f"{counted(len(truth.classes), 'class')}. {REMEDIES[choice.taken == 'named']} "
        "With `--class-agnostic`, classes do not matter.",
    )
    if UNUSED in labels:
        message = f"COCO does not use category {listed(used[labels == UNUSED])}; those detections were left out."
        findings.add("extra-model-classes", f"{name}: {message}")
    if NOT_LABELLED in labels and choice.taken == "named":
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
    follow = f"`--category-ids {rival}`" + " with `--accept unknown-class`" * has_strays
    return Doubt(
        "ambiguous-category-map",
        f"{name}: its category ids ({listed(used)}) could be {WORDING[rival]} or {WORDING[choice.taken]}.",
        f"as {choice.taken}",
        Rival(f"as {rival}", {"category_ids": rival, "accept": ["unknown-class"] * has_strays}),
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
    if len(ids) and ids.min() >= 0 and ids.max() < 1_000_000:  # counting beats sorting
        present = (counts := np.bincount(ids)) > 0
        return np.flatnonzero(present), (np.cumsum(present) - 1).take(ids), counts[present]
    return np.unique(ids, return_inverse=True, return_counts=True)


def _readings(
    used: Ints, counts: Ints, predictions: Predictions, truth: Truth, options: Options, findings: Findings
) -> dict[str, Ints]:
    """For each way of reading the used ids, of which there are `counts`, the class rows that they would mean."""
    classes, first = truth.classes, int(truth.has_root)

    def by_name(names: Sequence[str]) -> list[int]:
        return [row + first if row >= 0 else row for row in _by_name(names, classes.names[first:])]

    targets: Sequence[int] = range(len(classes))
    maps: dict[str, dict[int, int]] = {}
    if options["pred_names"]:
        names = read_names(Path(options["pred_names"]))
        has_root_too = first and list(names) == list(classes.names)
        targets = targets if has_root_too else by_name(names)
        _note_extra_classes(targets, classes.names, first, Path(options["pred_names"]).name, findings)
    elif truth.format.has_ids:
        maps["as-written"] = {key: row for row, key in enumerate(classes.ids)}
    maps |= {"zero-based": dict(enumerate(targets)), "one-based": dict(enumerate(targets, 1))}
    if "as-written" in maps and len(classes) > 1 and not (truth.objects.label == 0).any():
        maps["after-root"] = dict(enumerate(targets[1:]))
    if "as-written" in maps and list(classes.ids) == COCO91:
        maps["as-written"] = maps["as-written"] | dict.fromkeys(UNUSED_BY_COCO, UNUSED)
    # Ultralytics writes COCO's ids for any data set whose paths look like COCO's, however few its classes.
    may_be_coco91 = options["category_ids"] == "coco91" or used.max(initial=0) > len(targets)
    if options["category_ids"] == "coco91" and "as-written" in maps and set(classes.ids) <= set(COCO91):
        maps["coco91"] = maps["as-written"]
    elif len(targets) == len(COCO91) or (len(targets) < len(COCO91) and may_be_coco91):
        maps["coco91"] = dict(zip(COCO91, targets, strict=False)) | dict.fromkeys(UNUSED_BY_COCO, UNUSED)
    if options["category_ids"] and options["category_ids"] not in maps:
        raise refusal(
            "bad-option", f"`--category-ids {options['category_ids']}` does not apply here. Use {' or '.join(maps)}."
        )
    if predictions.numbering == "named" and (options["category_ids"] or options["pred_names"]):
        raise refusal(
            "bad-option", f"{predictions.name} names its classes. Leave out `--category-ids` and `--pred-names`."
        )
    own = dict(zip(predictions.category_names, by_name(list(predictions.category_names.values())), strict=True))
    is_named = own and all(own.get(key, UNKNOWN) >= 0 for key in used.tolist())
    if (is_named and not options["pred_names"]) or predictions.numbering == "named":
        maps = {"named": own, **maps}
    readings = {
        name: np.array([rows.get(key, UNKNOWN) for key in used.tolist()], np.int64) for name, rows in maps.items()
    }
    for labels in readings.values():
        if not are_few(counts[labels == UNUSED].sum(), counts.sum()):  # a head with 91 outputs hardly ever uses them
            labels[labels == UNUSED] = UNKNOWN
        if first and not are_few(counts[labels == 0].sum(), counts.sum()) and not options["category_ids"]:
            labels[labels == 0] = UNKNOWN  # nor has any model learnt the root
    return readings


def folded(name: str) -> str:
    """A class's name without what tools spell differently."""
    return name.casefold().replace("_", " ").replace("-", " ").strip()


def _by_name(model_names: Sequence[str], label_names: Sequence[str]) -> list[int]:
    """The labels' row for each of the model's classes."""
    if list(model_names) == list(label_names):
        return list(range(len(label_names)))

    rows: dict[str, list[int]] = {}
    for row, name in enumerate(label_names):
        for key in {name, folded(name)}:
            rows.setdefault(key, []).append(row)
    found = [rows.get(name) or rows.get(folded(name), []) for name in model_names]
    # A name that the labels lack is harmless only if it cannot be another spelling of one that they have.
    all_covered = len({fits[0] for fits in found if len(fits) == 1}) == len(label_names)
    return [fits[0] if len(fits) == 1 else NOT_LABELLED if all_covered else UNKNOWN for fits in found]


def _note_extra_classes(
    targets: Sequence[int], label_names: Sequence[str], first: int, file: str, findings: Findings
) -> None:
    if extra := sum(row == NOT_LABELLED for row in targets):
        message = f"the labels lack {extra:,} of the model's classes, whose detections cannot count and were left out."
        findings.add("extra-model-classes", f"{file}: {message}")
    elif UNKNOWN in targets:
        unmatched = [name for row, name in enumerate(label_names) if row >= first and row not in set(targets)]
        findings.add("unknown-class", f"{file} has no class named {listed(unmatched)}, but others. Spell them alike.")
