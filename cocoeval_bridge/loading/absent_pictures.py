"""Reading a data set without its pictures, from a record's list of their names and sizes."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cocoeval_bridge.core.file_names import IMAGE_SUFFIXES, base_name, on_disk, split_suffix
from cocoeval_bridge.core.findings import Findings, InputError
from cocoeval_bridge.core.folders import files_under
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.run import Images
from cocoeval_bridge.formats.parsed import ParsedTruth
from cocoeval_bridge.loading.label_files import find_labels
from cocoeval_bridge.loading.layouts import Layout
from cocoeval_bridge.loading.pictures import picture_folder
from cocoeval_bridge.loading.sources import label_files, parse_split, parse_yolo

WITHOUT_PICTURES = "The pictures are not here, so their names and sizes were taken from the record."


def pictures_read(layout: Layout, parsed: ParsedTruth) -> Images | None:
    """What the pictures told, for a record to keep. None if the labels alone told it all."""
    folder = parsed.image_folder
    if folder and (layout.listing.is_pictures or files_under(folder, IMAGE_SUFFIXES)):
        return Images(range(len(parsed.image_names)), parsed.image_names, parsed.image_sizes, folder)
    return None


def parse_without_pictures(
    layout: Layout, split: str, recorded: Images, options: Options, findings: Findings
) -> ParsedTruth | None:
    """None if the pictures are at hand, and then they are to be read."""
    if not layout.listing.is_pictures:
        own = Findings(findings.accepted)
        paths = layout.files(layout.split_named(split), own)
        if files_under(picture_folder(layout, label_files(paths)[0]), IMAGE_SUFFIXES):
            return None
        findings.items += own.items
        return _with_sizes(parse_split(layout, paths, options, findings), recorded)
    try:
        layout.files(layout.split_named(split), Findings())
    except InputError:
        homes = _possible_homes(layout, recorded.folder or layout.folder)
        home = next((each for each in homes if _has_labels(each, recorded)), homes[0])
        return parse_yolo(layout, _paths(home, recorded), options, findings, recorded.sizes)
    return None


def _possible_homes(layout: Layout, recorded: Path) -> list[Path]:
    """Where the pictures would be, since the labels are found from there. The data set may have moved."""
    parts = [part for part in recorded.parts if part not in (recorded.anchor, "..")]
    moved = [layout.folder.joinpath(*parts[start:]) for start in range(len(parts) + 1)]
    return [recorded, *moved] if recorded.is_absolute() else moved


def _paths(home: Path, recorded: Images) -> list[str]:
    return [on_disk(home, name).as_posix() for name in recorded.names]


def _has_labels(home: Path, recorded: Images) -> bool:
    return any(find_labels(_paths(home, recorded), recorded.names, Findings()))


def _with_sizes(parsed: ParsedTruth, recorded: Images) -> ParsedTruth:
    """For labels that list the images themselves, by the pictures' names less their suffixes."""
    exact = {name: row for row, name in enumerate(recorded.names)}
    by_stem = {split_suffix(base_name(name))[0]: row for name, row in exact.items()}
    names, sizes = list(parsed.image_names), np.array(parsed.image_sizes)
    for image, name in enumerate(names):
        if (row := exact.get(name, by_stem.get(split_suffix(base_name(name))[0]))) is not None:
            names[image], sizes[image] = recorded.names[row], recorded.sizes[row]
    return replace(parsed, image_names=names, image_sizes=sizes)
