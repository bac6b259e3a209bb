"""The numberings that a run's category ids may follow, and the class that each id means under each."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cocoeval_bridge.core.findings import Findings, listed, refusal
from cocoeval_bridge.core.limits import are_few
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.ragged import Ints
from cocoeval_bridge.formats.coco.categories import COCO91, UNUSED_BY_COCO
from cocoeval_bridge.formats.parsed import Predictions
from cocoeval_bridge.formats.yolo.class_names import read_names
from cocoeval_bridge.loading.truth import Truth

# In place of a class row
UNKNOWN = -1  # no class that we know of, which is a fault
NOT_LABELLED = -2  # a class of the model's that the labels lack
UNUSED = -3  # one of the gaps in COCO's ids
# "The root" is the empty category that Roboflow puts first, as the parent of all the others.
WORDING = {
    "as-written": "the ground truth's own ids",
    "zero-based": "the class index",
    "one-based": "the class index plus one",
    "coco91": "COCO's ids 1 to 90",
    "after-root": "the class index, not counting the empty first category",
    "named": "the classes that they name",
}


def numberings(
    used: Ints, counts: Ints, predictions: Predictions, truth: Truth, options: Options, findings: Findings
) -> dict[str, Ints]:
    """For each key of WORDING that applies, the class row of each `used` id. `counts` are the ids' detections."""
    maps, chosen = _by_number(int(used.max(initial=0)), truth, options, findings), options["category_ids"]
    if chosen and chosen not in maps:
        raise refusal("bad-option", f"`--category-ids {chosen}` does not apply here. Use {' or '.join(maps)}.")
    if predictions.numbering == "named" and (chosen or options["pred_names"]):
        message = "names its classes. Leave out `--category-ids` and `--pred-names`."
        raise refusal("bad-option", f"{predictions.name} {message}")
    own_names = predictions.category_names
    named = dict(zip(own_names, _rows_of_names(list(own_names.values()), truth), strict=True))
    are_all_named = named and all(named.get(key, UNKNOWN) >= 0 for key in used.tolist())
    if (are_all_named and not options["pred_names"]) or predictions.numbering == "named":
        maps = {"named": named, **maps}
    readings = {
        name: np.array([rows.get(key, UNKNOWN) for key in used.tolist()], np.int64) for name, rows in maps.items()
    }
    for labels in readings.values():
        if not are_few(counts[labels == UNUSED].sum(), counts.sum()):  # a head with 91 outputs hardly ever uses them
            labels[labels == UNUSED] = UNKNOWN
        if truth.has_root and not are_few(counts[labels == 0].sum(), counts.sum()) and not chosen:
            labels[labels == 0] = UNKNOWN  # nor has any model learnt the root
    return readings


def _by_number(largest_id: int, truth: Truth, options: Options, findings: Findings) -> dict[str, dict[int, int]]:
    """The numberings that need no names in the results, each as a map from id to class row."""
    classes = truth.classes
    maps: dict[str, dict[int, int]] = {}
    targets: Sequence[int] = range(len(classes))  # the row of each of the model's classes
    if options["pred_names"]:
        path = Path(options["pred_names"])
        names = read_names(path)
        has_root_too = truth.has_root and list(names) == list(classes.names)
        targets = targets if has_root_too else _rows_of_names(names, truth)
        _note_extra_classes(targets, truth, path.name, findings)
    elif truth.format.has_ids:
        maps["as-written"] = {key: row for row, key in enumerate(classes.ids)}
    maps |= {"zero-based": dict(enumerate(targets)), "one-based": dict(enumerate(targets, 1))}
    if "as-written" in maps and len(classes) > 1 and not (truth.objects.label == 0).any():
        maps["after-root"] = dict(enumerate(targets[1:]))
    gaps, says_coco91 = dict.fromkeys(UNUSED_BY_COCO, UNUSED), options["category_ids"] == "coco91"
    if "as-written" in maps and list(classes.ids) == COCO91:
        maps["as-written"] |= gaps
    # Ultralytics writes COCO's ids for any data set whose paths look like COCO's, however few its classes.
    may_be_coco91 = says_coco91 or largest_id > len(targets)
    if says_coco91 and "as-written" in maps and set(classes.ids) <= set(COCO91):
        maps["coco91"] = maps["as-written"]
    elif len(targets) == len(COCO91) or (len(targets) < len(COCO91) and may_be_coco91):
        maps["coco91"] = dict(zip(COCO91, targets, strict=False)) | gaps
    return maps


def folded(name: str) -> str:
    """A class's name without what tools spell differently."""
    return name.casefold().replace("_", " ").replace("-", " ").strip()


def _rows_of_names(model_names: Sequence[str], truth: Truth) -> list[int]:
    """The labels' row for each of the model's classes. The root is no class, whatever its name."""
    first = int(truth.has_root)
    label_names = truth.classes.names[first:]
    if list(model_names) == list(label_names):
        return list(range(first, len(truth.classes)))

    rows: dict[str, list[int]] = {}
    for row, name in enumerate(label_names, first):
        for key in {name, folded(name)}:
            rows.setdefault(key, []).append(row)
    found = [rows.get(name) or rows.get(folded(name), []) for name in model_names]
    # A name that the labels lack is harmless only if it cannot be another spelling of one that they have.
    all_covered = len({fits[0] for fits in found if len(fits) == 1}) == len(label_names)
    lacking = NOT_LABELLED if all_covered else UNKNOWN
    return [fits[0] if len(fits) == 1 else lacking for fits in found]


def _note_extra_classes(targets: Sequence[int], truth: Truth, file: str, findings: Findings) -> None:
    if extra := sum(row == NOT_LABELLED for row in targets):
        message = f"the labels lack {extra:,} of the model's classes, whose detections cannot count and were left out."
        findings.add("extra-model-classes", f"{file}: {message}")
    elif UNKNOWN in targets:
        rows = sorted(set(range(int(truth.has_root), len(truth.classes))) - set(targets))
        unmatched = [truth.classes.names[row] for row in rows]
        findings.add("unknown-class", f"{file} has no class named {listed(unmatched)}, but others. Spell them alike.")
