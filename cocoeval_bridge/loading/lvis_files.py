"""Finding LVIS' own annotation file for a YOLO data set, where Ultralytics keeps it."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cocoeval_bridge.core.file_names import base_name
from cocoeval_bridge.core.findings import Findings
from cocoeval_bridge.core.folders import first_child
from cocoeval_bridge.formats.parsed import ParsedTruth, Predictions
from cocoeval_bridge.formats.syntax.text import read_lines
from cocoeval_bridge.loading.image_join import NameIndex
from cocoeval_bridge.loading.layouts import Layout
from cocoeval_bridge.loading.sources import parse_whole


class LvisSplit(NamedTuple):
    name: str
    annotations: Path | None
    images: list[str]  # as the data set lists them; they need not be on disk
    folder: Path


def lvis_truth(
    layout: Layout, named: str | None, predictions: Predictions | None, findings: Findings
) -> tuple[ParsedTruth, str] | None:
    """With its split's name. None if there is no such file, or if the data set has only some of its classes."""
    split, own = _lvis_split(layout, named, predictions), Findings(findings.accepted)
    if not split or not split.annotations:
        return None
    parsed, names = parse_whole(split.annotations, own), layout.class_names or ()
    if set(parsed.class_ids) != set(range(1, len(names) + 1)):
        return None
    findings.items += own.items
    spelled = [names[int(key) - 1] for key in parsed.class_ids]  # as the model spells them
    return replace(parsed, class_names=spelled, other_images=split.images, image_folder=split.folder), split.name


def _lvis_split(layout: Layout, named: str | None, predictions: Predictions | None) -> LvisSplit | None:
    """The named split; else the smallest that has all the predictions' images, since minival is a part of val."""
    places = {
        split: layout.place_of(split) for split in ([layout.split_named(named)] if named else layout.usual_splits())
    }
    files = {split: place and _annotations_near(place, split) for split, place in places.items()}
    if not any(files.values()):
        return None
    splits = [
        LvisSplit(split, files[split], _images(layout, split, place), (files[split] or place).parents[1] / "images")
        for split, place in places.items()
        if place
    ]
    keys = predictions.keys if predictions else []
    fitting = [each for each in splits if keys and all(NameIndex(each.images).fits(keys))]
    usual = min(splits, key=lambda each: each.name != "val")
    return min(fitting, key=lambda each: len(each.images), default=usual)


def _annotations_near(place: Path, split: str) -> Path | None:
    found = (first_child(folder, f"annotations/lvis_v1_{split}.json") for folder in list(place.parents)[:2])
    return next(filter(None, found), None)


def _images(layout: Layout, split: str, place: Path) -> list[str]:
    paths = read_lines(place) if place.is_file() else layout.files_at_hand(split, Findings())
    return [base_name(path.replace("\\", "/")) for path in paths]
