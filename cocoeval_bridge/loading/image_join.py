"""Finding each prediction's image."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from cocoeval_bridge.core.file_names import base_name, without_image_suffix
from cocoeval_bridge.core.findings import Findings, counted, listed, refusal
from cocoeval_bridge.core.options import ImageIds
from cocoeval_bridge.core.ragged import Ints
from cocoeval_bridge.core.run import Images
from cocoeval_bridge.core.written import WrittenId, plain_id
from cocoeval_bridge.formats.parsed import ImageKey, Predictions
from cocoeval_bridge.formats.syntax.text import read_lines
from cocoeval_bridge.loading.evidence import decisive
from cocoeval_bridge.loading.truth import Truth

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
        if not isinstance(written, str):
            return self.by_stem.get(plain_id(written), [])
        name = written.replace("\\", "/")
        bare = without_image_suffix(name)
        rows = self.by_stem.get(_stem_key(base_name(name))) or self.by_stem.get(_stem_key(base_name(bare)))
        if not rows:
            return self.by_joined_path.get(bare, [])
        if len(rows) > 1:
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
    parts = zip(reversed(first.split("/")), reversed(second.split("/")), strict=False)
    return next(
        (depth for depth, (one, other) in enumerate(parts) if one != other),
        min(first.count("/"), second.count("/")) + 1,
    )


def fits_by_id(ids: Sequence[WrittenId], written: Iterable[WrittenId | None]) -> Fits:
    exact, loose = _grouped(ids), _grouped(map(plain_id, ids))
    return [[] if each is None else exact.get(each) or loose.get(plain_id(each), []) for each in written]


def join_images(
    name: str,
    keys: Sequence[ImageKey],
    truth: Truth,
    support: Callable[[Ints], int],
    way: ImageIds | None,
    findings: Findings,
) -> Ints:
    """The image row of each key, or -1. `support` counts confident detections on objects under such rows.

    `way` is the user's choice between ids and names, if there is one.
    """
    images = truth.images
    by_name, by_id = NameIndex(images.names).fits(keys), fits_by_id(images.ids, (key.id for key in keys))
    if way is None:
        named = any(key.file_name for key in keys)
        way = "name" if named or by_name == by_id else _way(by_name, by_id, truth, support)
    if way is None:
        findings.add(
            "ambiguous-image",
            f"{name}: its image ids could be the ground truth's ids or the stems of its file names, and the boxes do "
            "not show which. Say `--image-ids id` or `--image-ids name`.",
        )
        return np.full(len(keys), -1)

    fits = by_id if way == "id" else by_name
    rows = _rows(fits)
    if truth.format.has_ids:
        joined = [(key.id, images.ids[row]) for key, row in zip(keys, rows.tolist(), strict=True) if row >= 0]
        if any(own is not None and plain_id(own) != plain_id(other) for own, other in joined):
            findings.add(
                "image-join", f"{name}: images were found by file name, as the ground truth numbers them otherwise."
            )
        elif any(own is not None and own != other for own, other in joined):
            findings.add(
                "id-types", f"{name}: image ids are strings on one side and numbers on the other; they were joined."
            )
    _report_unjoined(name, keys, fits, truth, findings)
    return rows


def join_files_to_images(predictions: Predictions, truth: Truth, way: ImageIds | None, findings: Findings) -> Ints:
    """`join_images` for a file for each image, which is named after its image, or failing that after its COCO id."""
    keys, images = predictions.keys, truth.images
    as_ids = [ImageKey(base_name(key.file_name or "")) for key in keys]
    if way is None and truth.format.has_ids and not any(NameIndex(images.names).fits(keys)):
        way = "id" if all(fits_by_id(images.ids, (key.id for key in as_ids))) else None
    rows = join_images(predictions.name, as_ids if way == "id" else keys, truth, lambda _: 0, way or "name", findings)
    shared = np.flatnonzero((rows >= 0) & (np.bincount(rows + 1)[rows + 1] > 1))
    message = "more than one file is for the same image, as when a folder holds several runs. Give one run's folder."
    in_order = shared[np.argsort(rows[shared], kind="stable")]
    findings.add_at("ambiguous-image", in_order, predictions.key_files.__getitem__, message)
    return rows


def listed_images(path: Path, images: Images, has_own_ids: bool) -> Ints:
    """The images that a `--subset` file lists, by name or, in COCO ground truth, by id."""
    lines = read_lines(path)
    index = NameIndex(images.names)
    fits = [index.find(line) for line in lines]
    if has_own_ids and all(by_id := fits_by_id(images.ids, lines)):
        if all(fits) and sorted(fits) != sorted(by_id):
            message = "could list image ids or stems. List file names with their suffix."
            raise refusal("ambiguous-image", f"{path.name} {message}")
        fits = by_id
    if not lines or (unclear := [line for line, rows in zip(lines, fits, strict=True) if len(rows) != 1]):
        what = f"{listed(unclear)} is not exactly one image of the ground truth" if lines else "it lists no image"
        raise refusal("bad-option", f"`--subset` {path.name}: {what}. List one file name, stem or id a line.")
    return np.unique([rows[0] for rows in fits])


def _rows(fits: Fits) -> Ints:
    return np.array([rows[0] if len(rows) == 1 else -1 for rows in fits], np.int64)


def _way(by_name: Fits, by_id: Fits, truth: Truth, support: Callable[[Ints], int]) -> ImageIds | None:
    """Whether bare ids are stems or ids, or None if that cannot be told."""
    name_rows, id_rows = _rows(by_name), _rows(by_id)
    has_own_ids = truth.format.has_ids
    if not any(by_id) or (has_own_ids and not any(by_name)):
        return "id" if any(by_id) else "name"
    differs = name_rows != id_rows
    for_name, for_id = (support(np.where(differs, rows, -1)) for rows in (name_rows, id_rows))
    if decisive(for_name, for_id) or decisive(for_id, for_name):
        return "name" if for_name > for_id else "id"
    # Ids that we gave to YOLO images mean nothing to another program, so only the boxes can speak for them.
    if all(by_name) and (not has_own_ids or not all(by_id)):
        return "name"
    if all(by_id):
        return "id" if has_own_ids and not all(by_name) else None
    return "id" if has_own_ids and (id_rows >= 0).sum() >= (name_rows >= 0).sum() else "name"


def _report_unjoined(name: str, keys: Sequence[ImageKey], fits: Fits, truth: Truth, findings: Findings) -> None:
    names = truth.images.names
    unknown = [key.file_name or repr(key.id) for key, rows in zip(keys, fits, strict=True) if not rows]
    if unknown:
        findings.add(
            "unknown-image",
            f"{name}: {len(unknown):,} of the {counted(len(keys), 'image')} that it names ({listed(unknown, shown=4)}) "
            f"cannot be found in the ground truth, which has {listed(names, len(names), 3)}. Check the data set and "
            "`--split`; `--image-ids` says whether to join by id or by name.",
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
