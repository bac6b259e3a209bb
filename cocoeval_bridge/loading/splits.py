"""Which split of a data set the predictions are for."""

from collections.abc import Sequence

import numpy as np

from cocoeval_bridge.core.file_names import relative_names, split_suffix
from cocoeval_bridge.core.findings import Findings, InputError, listed, refusal
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.ragged import Floats
from cocoeval_bridge.formats.parsed import Predictions
from cocoeval_bridge.loading.geometry import Geometries
from cocoeval_bridge.loading.image_join import Fits, NameIndex
from cocoeval_bridge.loading.layouts import Layout
from cocoeval_bridge.loading.rule import Choice, Doubt, Rival, choose
from cocoeval_bridge.loading.sources import parse_split
from cocoeval_bridge.loading.truth import checked_truth
from cocoeval_bridge.tasks import BOXES, task_of

SAMPLE = 200  # images


def choose_split(
    layout: Layout, predictions: Predictions | None, options: Options, findings: Findings, doubts: list[Doubt]
) -> tuple[str, list[str]]:
    """The named split, else val, unless the predictions' images or boxes are another's; with its files."""
    usual, named = layout.usual_splits(), options["split"]
    split, files = "", list[str]()
    try:
        split = usual[0] if len(usual) == 1 and not named else layout.split_named(named or "val")
        files = layout.files(split, findings)
    except InputError:
        if named or not _fitting_splits(layout, predictions, ()):
            raise
    if predictions is None or not (fitting := _fitting_splits(layout, predictions, files)):
        return split, files

    is_default = bool(files) and (all(_fits(files, predictions)) or "unknown-image" in options["accept"])
    fitting = ({split: files} if is_default else {}) | fitting
    choice = Choice(next(iter(fitting)))
    if len(fitting) > 1:  # splits may number their files alike, so that only the boxes tell
        weighed = {
            name: _evidence(layout, name, each, predictions, options, findings) for name, each in fitting.items()
        }
        choice = choose(weighed, split if is_default else None)
    if named and choice.taken != split:
        message = f"is for the {choice.taken} split, not {named}. Use `--split {choice.taken}`."
        raise refusal("wrong-split", f"{predictions.name} {message}")
    if choice.rival and not named:
        cause = f"{predictions.name} fits the splits {listed(fitting)}."
        rival = Rival(f"on {choice.rival}", {"split": choice.rival})
        remedy = f"Say `--split {choice.rival}` or `--split {choice.taken}`."
        doubts.append(Doubt("ambiguous-split", cause, f"on {choice.taken}", rival, remedy, choice.has_default))
    if choice.taken == split and files:
        return split, files
    if not choice.rival and choice.taken != split:
        findings.add("split-chosen", f"{predictions.name} is for the {choice.taken} split, so that one was scored.")
    return choice.taken, layout.files(choice.taken, findings)


def _fitting_splits(layout: Layout, predictions: Predictions | None, tried: Sequence[str]) -> dict[str, list[str]]:
    """The splits, other than the files `tried`, that hold every image that the predictions name."""
    fitting: dict[str, list[str]] = {}
    if predictions is None or not predictions.keys:
        return fitting
    for split in layout.usual_splits():
        files = layout.files_at_hand(split, Findings())  # a missing file must not hide that the others fit
        if files and files != tried and files not in fitting.values() and all(_fits(files, predictions)):
            fitting[split] = files
    return fitting


def _fits(files: Sequence[str], predictions: Predictions) -> Fits:
    return NameIndex([f"{split_suffix(name)[0]}.jpg" for name in relative_names(files)[1]]).fits(predictions.keys)


def _evidence(
    layout: Layout, split: str, files: Sequence[str], predictions: Predictions, options: Options, findings: Findings
) -> Floats:
    """How well the objects of a sample of the predictions' images are found, if they are these `files`."""
    sample = slice(None, None, len(predictions.keys) // SAMPLE + 1)
    fits = _fits(files, predictions)[sample]
    evidence, own, by_name = np.zeros(len(fits)), Findings(options["accept"]), options | {"image_ids": "name"}
    with own.collecting():
        if chosen := sorted({files[row] for rows in fits for row in rows}):
            truth = checked_truth(parse_split(layout, chosen, options | {"task": "bbox"}, own), BOXES, options, own)
            evidence = Geometries(truth, predictions, task_of(options), by_name, Findings()).by_key()[sample]
    if own.refused and not evidence.any():
        fault = next(each.message for each in own.items if each.severity == "refused")
        findings.add("check-incomplete", f"The names of {split} fit the predictions, but it has a fault: {fault}")
    return evidence
