"""Which split of a data set the predictions are for."""

from collections.abc import Sequence

from cocoeval_bridge.core.file_names import relative_names, split_suffix
from cocoeval_bridge.core.findings import Findings, InputError, listed, refusal
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.formats.parsed import Predictions
from cocoeval_bridge.loading.image_join import NameIndex
from cocoeval_bridge.loading.layouts import Layout


def choose_split(
    layout: Layout, predictions: Predictions | None, options: Options, findings: Findings
) -> tuple[str, list[str]]:
    """The named split, else val, else the one split that holds all the predictions' images; with its files."""
    usual = layout.usual_splits()
    try:
        split = usual[0] if len(usual) == 1 and not options["split"] else layout.split_named(options["split"] or "val")
        files = layout.files(split, findings)
    except InputError:
        if options["split"] or not (others := other_fitting_splits(layout, predictions, ())):
            raise
    else:
        fits = predictions is None or _holds(files, predictions) or "unknown-image" in options["accept"]
        if fits or not (others := other_fitting_splits(layout, predictions, files)):
            return split, files
    assert predictions is not None
    if len(others) > 1 and not options["split"]:
        raise refusal(
            "ambiguous-split", f"{predictions.name} fits the splits {listed(others)}. Name one with `--split`."
        )
    split = next(iter(others))
    change_split(predictions.name, split, options, findings)
    return split, layout.files(split, findings)


def change_split(name: str, split: str, options: Options, findings: Findings) -> None:
    """Report that the predictions belong to `split`, which is a refusal if the user named another."""
    if options["split"]:
        raise refusal("wrong-split", f"{name} is for the {split} split, not {options['split']}. Use `--split {split}`.")
    findings.add("split-chosen", f"{name} is for the {split} split, so that one was scored.")


def other_fitting_splits(layout: Layout, predictions: Predictions | None, tried: Sequence[str]) -> dict[str, list[str]]:
    """The splits, other than the files `tried`, that hold every image that the predictions name."""
    fitting: dict[str, list[str]] = {}
    if predictions is None or not predictions.keys:
        return fitting
    for split in layout.usual_splits():
        files = layout.files_at_hand(split, Findings())  # a missing file must not hide that the others fit
        if files and files != tried and files not in fitting.values() and _holds(files, predictions):
            fitting[split] = files
    return fitting


def _holds(files: Sequence[str], predictions: Predictions) -> bool:
    names = [f"{split_suffix(name)[0]}.jpg" for name in relative_names(files)[1]]
    return all(NameIndex(names).fits(predictions.keys))
