"""Pairing images with their YOLO label files."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from cocoeval_bridge.core.file_names import IMAGE_SUFFIXES, split_suffix
from cocoeval_bridge.core.findings import Findings, counted, listed
from cocoeval_bridge.core.folders import child, entries

IMAGE_FOLDERS = ("images", "jpegimages")
NOT_LABELS = ("classes", "labels", "train", "val", "valid", "test")


def find_labels(images: Sequence[str], names: Sequence[str], findings: Findings) -> list[str | None]:
    """Each image's label file, or None for an image that has none."""
    by_folder: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for index, image in enumerate(images):
        folder, _, name = image.rpartition("/")
        by_folder[folder].append((index, split_suffix(name)[0]))

    labels: list[str | None] = [None] * len(images)
    orphans: list[str] = []
    for folder, stems in by_folder.items():
        for home in _label_folders(Path(folder)):
            files = _stems_in(home, {".txt"})
            folded = {stem.lower(): name for stem, name in files.items()}
            pictured = _stems_in(Path(folder), IMAGE_SUFFIXES)
            for index, stem in stems:
                file = files.get(stem) or folded.get(stem.lower())
                if file and (stem in files or split_suffix(file)[0] not in pictured):
                    labels[index] = f"{home.as_posix()}/{file}"
            if any(labels[index] for index, _ in stems):
                known = {*map(str.lower, pictured), *(stem.lower() for _, stem in stems), *NOT_LABELS}
                orphans += [name for stem, name in files.items() if stem.lower() not in known]
                break

    bare = [name for name, label in zip(names, labels, strict=True) if label is None]
    if len(bare) == len(images):
        findings.add(
            "no-labels",
            f"None of the {counted(len(images), 'image')} ({listed(bare, shown=2)}) has a label file. Labels lie in a "
            "`labels` folder in place of `images`, or beside each image.",
        )
    elif bare:
        findings.add("missing-labels", f"{listed(bare, shown=3)}: no label file, so scored as background.")
    if orphans:
        findings.add("orphan-labels", f"{listed(orphans, shown=3)}: a label file with no image, so not scored.")
    return labels


def _label_folders(folder: Path) -> list[Path]:
    """Ultralytics' place for the labels of a folder of images, then Darknet's, then a `labels` folder within."""
    parts = folder.parts
    last = next((index for index in reversed(range(len(parts))) if parts[index].lower() in IMAGE_FOLDERS), None)
    swapped = None if last is None else child(Path(*parts[:last]), "/".join(["labels", *parts[last + 1 :]]))
    return [home for home in (swapped, folder, child(folder, "labels")) if home]


def _stems_in(folder: Path, suffixes: frozenset[str] | set[str]) -> dict[str, str]:
    named = ((split_suffix(entry.name), entry.name) for entry in entries(folder))
    return {stem: name for (stem, suffix), name in named if suffix in suffixes}
