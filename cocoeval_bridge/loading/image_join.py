"""Finding each prediction's image."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

import numpy as np

from cocoeval_bridge.core.file_names import base_name, without_image_suffix
from cocoeval_bridge.core.findings import Findings, counted, listed
from cocoeval_bridge.core.options import ImageIds
from cocoeval_bridge.core.ragged import Floats, Ints
from cocoeval_bridge.core.written import WrittenId, plain_id
from cocoeval_bridge.formats.dota import PATCH_NAME
from cocoeval_bridge.formats.parsed import ImageKey, Predictions
from cocoeval_bridge.loading.rule import Choice, Doubt, Rival, choose
from cocoeval_bridge.loading.truth import Truth

MERGE = " These are patches of its images: merge them first, as Ultralytics does in predictions_merged_txt."
Fits = list[list[int]]  # for each key, the images that it may mean


class NameIndex:
    """Images by file name, with or without folders, suffix, letter case or leading zeros."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.bare = list(map(without_image_suffix, names))
        self.by_stem = _grouped([plain_id(name.rpartition("/")[2].lower()) for name in self.bare])

    @cached_property
    def by_joined_path(self) -> dict[object, list[int]]:
        """Ultralytics names a text file after the image's subfolders and stem, joined by underscores."""
        return _grouped(name.replace("/", "_") for name in self.bare)

    def find(self, written: WrittenId) -> list[int]:
        """The images that fit best: one, unless the name is unknown or ambiguous."""
        if not isinstance(written, str):
            return self.by_stem.get(plain_id(written), [])
        name = written.replace("\\", "/")
        bare = without_image_suffix(name)
        rows = self.by_stem.get(_stem_key(base_name(name))) or self.by_stem.get(_stem_key(base_name(bare)))
        if not rows:
            return self.by_joined_path.get(bare, [])
        if len(rows) > 1:  # the folders decide, and then the suffix
            likeness = [
                max(_shared_tail(self.names[row], name), _shared_tail(self.bare[row], bare) - 0.5) for row in rows
            ]
            best = max(likeness)
            rows = [row for row, each in zip(rows, likeness, strict=True) if each == best]
        return rows

    def fits(self, keys: Sequence[ImageKey]) -> Fits:
        return [self.find(key.file_name or ("" if key.id is None else key.id)) for key in keys]


def _stem_key(stem: str) -> int | str:
    return plain_id(stem.lower())


def _grouped(keys: Iterable[object]) -> dict[object, list[int]]:
    rows: dict[object, list[int]] = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return dict(rows)


def _shared_tail(first: str, second: str) -> int:
    """How many parts two paths have in common, from the file name up."""
    pairs = zip(reversed(first.split("/")), reversed(second.split("/")), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def fits_by_id(ids: Sequence[WrittenId], written: Iterable[WrittenId | None]) -> Fits:
    exact = _grouped(ids)
    loose = exact if set(map(type, ids)) == {int} else _grouped(map(plain_id, ids))
    return [[] if each is None else exact.get(each) or loose.get(plain_id(each), []) for each in written]


@dataclass(frozen=True)
class Join:
    """One way to find the images that the predictions name."""

    way: ImageIds
    keys: Sequence[ImageKey]  # as this way takes them
    fits: Fits
    rows: Ints  # each key's image, or -1


class Joins:
    """The ways to join the predictions' images to the ground truth's that the facts leave: by id, by name, or both."""

    def __init__(self, predictions: Predictions, truth: Truth, chosen: ImageIds | None) -> None:
        self.predictions, self.truth = predictions, truth
        keys, images, has_ids = predictions.keys, truth.images, truth.format.has_ids
        # A file for each image is named after the image, or after its COCO id.
        as_ids = [ImageKey(base_name(key.file_name or "")) for key in keys] if predictions.key_files else keys
        by_id = _join("id", as_ids, fits_by_id(images.ids, (key.id for key in as_ids)))
        by_name = _join("name", keys, NameIndex(images.names).fits(keys))
        self.ways: dict[ImageIds, Join] = {"id": by_id, "name": by_name}
        carries_names = not predictions.key_files and any(key.file_name for key in keys)
        if chosen is None and (by_id.fits == by_name.fits or not any(by_id.fits)):
            chosen = "name"
        elif chosen is None and has_ids and not any(by_name.fits) and not (carries_names and truth.has_image_names):
            chosen = "id"
        elif chosen is None and (carries_names or (predictions.key_files and not has_ids)):
            chosen = "name"
        if chosen:
            self.ways = {chosen: self.ways[chosen]}

    def rows_to_weigh(self, way: ImageIds) -> Ints:
        """Boxes overlap by chance, so a way must not win just by finding more images: the rest get arbitrary ones."""
        rows = self.ways[way].rows
        if len(self.ways) == 1:
            return rows
        return np.where(rows >= 0, rows, np.arange(len(rows))[::-1] % len(self.truth.images))

    def settled(self, evidence: Mapping[ImageIds, Floats], findings: Findings, doubts: list[Doubt]) -> Join:
        """The default is the way that finds more images."""
        # Ids that we gave to YOLO images mean nothing to another program, so only the boxes can speak for them.
        found = {way: sum(map(bool, join.fits)) for way, join in self.ways.items()}
        leading: list[ImageIds] = [way for way in found if found[way] == max(found.values())]
        default = leading[0] if len(leading) == 1 else None
        has_our_ids = len(found) > 1 and not self.truth.format.has_ids
        if has_our_ids and (default or all(self.ways["name"].fits)):
            default = "name" if found["name"] else None
        choice = choose(evidence, default)
        if has_our_ids and choice.rival and not found["name"]:
            choice = Choice("name")
        if choice.rival:
            doubt = Doubt(
                "ambiguous-image",
                f"{self.predictions.name}: its images could be named by the ground truth's ids or by file name.",
                f"by {choice.taken}",
                Rival(f"by {choice.rival}", {"image_ids": choice.rival, "accept": ("unknown-image",)}),
                "Say `--image-ids id` or `--image-ids name`.",
                choice.has_default,
            )
            doubts.append(doubt)
        self._report(self.ways[choice.taken], findings)
        return self.ways[choice.taken]

    def _report(self, join: Join, findings: Findings) -> None:
        name, images, rows = self.predictions.name, self.truth.images, join.rows
        if self.truth.format.has_ids and not self.predictions.key_files:
            joined = [(key.id, images.ids[row]) for key, row in zip(join.keys, rows.tolist(), strict=True) if row >= 0]
            differing = [(own, other) for own, other in joined if own is not None and own != other]
            if any(plain_id(own) != plain_id(other) for own, other in differing):
                message = "images were found by file name, as the ground truth numbers them otherwise."
                findings.add("image-join", f"{name}: {message}")
            elif differing:
                message = "image ids are strings on one side and numbers on the other; they were joined."
                findings.add("id-types", f"{name}: {message}")
        _report_unjoined(name, join.keys, join.fits, self.truth, findings)
        if self.predictions.key_files:
            shared = np.flatnonzero((rows >= 0) & (np.bincount(rows + 1)[rows + 1] > 1))
            message = (
                "more than one file is for the same image, as when a folder holds several runs. Give one run's folder."
            )
            in_order = shared[np.argsort(rows[shared], kind="stable")]
            findings.add_at("ambiguous-image", in_order, self.predictions.key_files.__getitem__, message)


def _join(way: ImageIds, keys: Sequence[ImageKey], fits: Fits) -> Join:
    return Join(way, keys, fits, np.array([rows[0] if len(rows) == 1 else -1 for rows in fits], np.int64))


def _report_unjoined(name: str, keys: Sequence[ImageKey], fits: Fits, truth: Truth, findings: Findings) -> None:
    names = truth.images.names
    unfound = [key for key, rows in zip(keys, fits, strict=True) if not rows]
    elsewhere = NameIndex(truth.other_images if unfound else ()).fits(unfound)
    if count := sum(map(bool, elsewhere)):
        message = (
            f"the annotations leave out {counted(count, 'image')} of the split, so their detections are not scored."
        )
        findings.add("extra-images", f"{name}: {message}")
    unknown = [key.file_name or repr(key.id) for key, rows in zip(unfound, elsewhere, strict=True) if not rows]
    if unknown:
        are_patches = bool(PATCH_NAME.search(unknown[0])) and not PATCH_NAME.search(names[0])
        findings.add(
            "unknown-image",
            f"{name}: {len(unknown):,} of the {counted(len(keys), 'image')} that it names ({listed(unknown, shown=4)}) "
            f"cannot be found in the ground truth, which has {listed(names, len(names), 3)}. Check the data set and "
            f"`--split`; `--image-ids` says whether to join by id or by name.{MERGE if are_patches else ''}",
        )
    twins = [
        f"{key.file_name or key.id} fits {listed((names[row] for row in rows), shown=4)}"
        for key, rows in zip(keys, fits, strict=True)
        if len(rows) > 1
    ]
    if twins:
        findings.add(
            "ambiguous-image",
            f"{name}: {'; '.join(twins[:3])}. Give the images distinct stems, or each prediction a `file_name` that "
            "includes the folder.",
        )
