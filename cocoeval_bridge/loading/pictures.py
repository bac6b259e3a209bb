"""The pictures of a data set whose label files list the images. They are not needed, but give sizes if at hand."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cocoeval_bridge.core.file_names import IMAGE_SUFFIXES, absolute, base_name, names_under, split_suffix
from cocoeval_bridge.core.findings import Findings
from cocoeval_bridge.core.folders import files_under, first_child
from cocoeval_bridge.formats.image_headers import image_sizes
from cocoeval_bridge.formats.parsed import ParsedTruth
from cocoeval_bridge.loading.layouts import Layout


def picture_folder(layout: Layout, labels: Path) -> Path:
    """Where the pictures for the label files in the folder `labels` would be."""
    if not layout.listing.has_pictures_beside:
        return first_child(layout.folder, "JPEGImages", "images") or labels
    beside = first_child(labels.parent, "images")
    return beside or first_child(labels.parent.parent, f"images/{_split_of(labels)}") or labels


def with_pictures(parsed: ParsedTruth, layout: Layout, labels: Path, findings: Findings) -> ParsedTruth:
    """A picture's own size beats the one that its label file states."""
    folder, names, stated = picture_folder(layout, labels), parsed.image_names, parsed.image_sizes
    files = files_under(folder, IMAGE_SUFFIXES)
    path_of = dict(zip(names_under(absolute(folder), files), files, strict=True))
    by_stem = {split_suffix(picture)[0]: picture for picture in path_of}
    pictures = [by_stem.get(split_suffix(name)[0], "") for name in names]
    if layout.listing.has_pictures_beside:
        if not all(pictures):
            others = _in_any_subfolder(names, list(by_stem.values()), _split_of(labels))
            pictures = [picture or other for picture, other in zip(pictures, others, strict=True)]
        names = [picture or name for picture, name in zip(pictures, names, strict=True)]

    own = image_sizes([path_of.get(picture, "") for picture in pictures], names, Findings())
    differing = np.flatnonzero(own.all(axis=1) & stated.all(axis=1) & (own != stated).any(axis=1))
    message = "the picture's size is not the one in its label file. The picture's was used."
    findings.add_at("image-size", differing, names.__getitem__, message)
    return replace(parsed, image_names=names, image_sizes=np.where(own > 0, own, stated), image_folder=folder)


def _split_of(labels: Path) -> str:
    """Ultralytics keeps DOTA's own labels in `labels/val_original`, for the pictures in `images/val`."""
    return labels.name.removesuffix("_original")


def _in_any_subfolder(names: Sequence[str], pictures: Sequence[str], split: str) -> list[str]:
    """The picture with each name's stem, or "". Splits may number their files alike, so of several only `split`'s."""
    by_stem: dict[str, list[str]] = defaultdict(list)
    for picture in pictures:
        by_stem[split_suffix(base_name(picture))[0]].append(picture)

    def only_one(fitting: list[str]) -> str:
        if len(fitting) > 1:
            fitting = [picture for picture in fitting if split in picture.split("/")[:-1]]
        return fitting[0] if len(fitting) == 1 else ""

    return [only_one(by_stem[split_suffix(base_name(name))[0]]) for name in names]
