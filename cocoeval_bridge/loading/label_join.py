"""Putting ground truth's images and classes in COCOeval's order, and finding each object's among them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np

from cocoeval_bridge.core.file_names import base_name, split_suffix, without_image_suffix
from cocoeval_bridge.core.findings import Findings, listed, refusal
from cocoeval_bridge.core.limits import MAX_CLASSES, MAX_ID, MAX_MAGNITUDE
from cocoeval_bridge.core.ragged import Ints
from cocoeval_bridge.core.run import Classes, ImageId, Images
from cocoeval_bridge.core.written import WrittenId, plain_id
from cocoeval_bridge.formats.parsed import ParsedTruth

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog",
    "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip


def joined_lists(parsed: ParsedTruth, ignores_classes: bool, findings: Findings) -> tuple[Images, Classes, Ints, Ints]:
    """The images, the classes, and each object's row in both. An object with -1 for either has been reported."""
    shapes = parsed.shapes
    if parsed.format.has_ids:
        images, classes = _images_by_id(parsed, findings), _classes_by_id(parsed, findings)
        image = _rows_by_id(parsed.image_keys or (), images.ids, f"{parsed.name}: annotations' image", findings)
        label = _rows_by_id(parsed.class_keys or (), classes.ids, f"{parsed.name}: annotations' category", findings)
        image, label = image[shapes.image], label[shapes.category]
        message = "its image or category is not listed in the file, so it is not scored, as in pycocotools."
        findings.add_at("orphan-labels", np.flatnonzero((image < 0) | (label < 0)), shapes.place, message)
        return images, classes, image, label

    ids, order = number_images(parsed.image_names)
    images = Images(ids, [parsed.image_names[row] for row in order], parsed.image_sizes[order], parsed.image_folder)
    names, label = _by_index(parsed, ignores_classes, findings) if parsed.class_keys is None else _by_name(parsed)
    classes = Classes(list(range(1, len(names) + 1)), list(names))  # COCO's category ids start at 1
    return images, classes, np.argsort(order)[shapes.image], label


def number_images(names: Sequence[str]) -> tuple[list[ImageId], Ints]:
    """Rising ids for files that bring none, and the files' order by id.

    They are the stems where all are distinct whole numbers, else 1..N by name.
    """
    stems = [plain_id(without_image_suffix(base_name(name))) for name in names]
    numbers = [stem for stem in stems if isinstance(stem, int)]
    are_ids = len(set(numbers)) == len(names)
    order = sorted(range(len(names)), key=numbers.__getitem__ if are_ids else names.__getitem__)
    ids = sorted(numbers) if are_ids and max(numbers) <= MAX_ID else range(1, len(names) + 1)
    return list(ids), np.array(order, np.int64)


def annotation_ids(parsed: ParsedTruth, findings: Findings) -> Ints | None:
    """The annotations' own ids, if they are distinct whole numbers. pycocotools always gets ids from 1."""
    ids = parsed.annotation_ids
    if ids is None:
        return None
    distinct = set(ids)
    if 0 in distinct:
        message = "an annotation has id 0, and pycocotools counts a match to it as a false positive."
        findings.add("annotation-id-zero", f"{parsed.name}: {message} Annotations were numbered from 1.")
    if len(distinct) < len(ids) or set(map(type, ids)) - {int} or min(cast(set[int], distinct), default=0) < 0:
        message = "annotation ids repeat, are missing or are not positive numbers, and pycocotools goes by id."
        findings.add("annotation-ids", f"{parsed.name}: {message} Annotations were numbered from 1.")
        return None
    with suppress(OverflowError):
        return np.array(ids, np.int64)
    return None


def _images_by_id(parsed: ParsedTruth, findings: Findings) -> Images:
    name, names = parsed.name, parsed.image_names
    ids: list[Any] = [each if isinstance(each, str) else plain_id(each) for each in parsed.image_ids]
    if len(set(map(type, ids))) > 1:
        plain = [plain_id(each) for each in ids]
        ids = plain if all(isinstance(each, int) for each in plain) else list(map(str, ids))
        findings.add("id-types", f"{name} mixes numbers and strings as image ids; they were made one type.")
    if any(isinstance(each, int) and abs(each) > MAX_ID for each in ids):
        message = "has an image id beyond 64 bits, which pycocotools cannot hold. Renumber them."
        raise refusal("over-limit", f"{name} {message}")
    row_of = {key: row for row, key in enumerate(ids)}
    if clashing := dict.fromkeys(key for key, own in zip(ids, names, strict=True) if names[row_of[key]] != own):
        raise refusal("bad-dataset", f"{name} gives different images the same id: {listed(clashing)}. Renumber them.")
    order = sorted(row_of)
    shown = [(names[row_of[key]] or str(key)).replace("\\", "/") for key in order]
    checks = [parsed.image_checks[row_of[key]] for key in order] if parsed.image_checks else ()
    return Images(order, shown, parsed.image_sizes[[row_of[key] for key in order]], parsed.image_folder, checks)


def _classes_by_id(parsed: ParsedTruth, findings: Findings) -> Classes:
    name = parsed.name
    by_id: dict[int, str] = {}
    for written, title in zip(parsed.class_ids, parsed.class_names, strict=True):
        key = plain_id(written)
        if not isinstance(key, int) or abs(key) >= MAX_MAGNITUDE:
            raise refusal("bad-dataset", f"{name}: category id {written!r} is not a whole number of ordinary size.")
        if by_id.setdefault(key, title) != title:
            raise refusal("bad-dataset", f"{name} gives different categories the id {key}. Renumber them.")
    if len(by_id) < len(parsed.class_ids):
        findings.add("duplicate-label", f"{name} lists a category twice. It counts once.")
    if len(by_id) > MAX_CLASSES:
        raise refusal("over-limit", f"{name} passes the limit of {MAX_CLASSES:,} classes.")
    if any(isinstance(each, str) for each in parsed.class_ids):
        findings.add("id-types", f"{name} has category ids as strings; they were read as numbers.")
    ids, frequency = sorted(by_id), dict(zip(map(plain_id, parsed.class_ids), parsed.class_frequencies, strict=False))
    return Classes(ids, [by_id[key] for key in ids], [frequency[key] for key in ids] if frequency else ())


def _rows_by_id(keys: Sequence[WrittenId], ids: Sequence[ImageId], what: str, findings: Findings) -> Ints:
    """The row of each key among `ids`, or -1."""
    exact: dict[WrittenId, int] = {key: row for row, key in enumerate(ids)}
    loose = {} if all(key in exact for key in keys) else {plain_id(key): row for key, row in exact.items()}
    if any(key not in exact and plain_id(key) in loose for key in keys):
        findings.add("id-types", f"{what} ids are strings in one place and numbers in the other; they were joined.")
    return np.array([exact[key] if key in exact else loose.get(plain_id(key), -1) for key in keys], np.int64)


def _by_index(parsed: ParsedTruth, ignores_classes: bool, findings: Findings) -> tuple[Sequence[str], Ints]:
    index, count = parsed.shapes.category, len(parsed.class_names)
    if ignores_classes and index.max(initial=0) < MAX_CLASSES:  # a data.yaml for `single_cls` may name just one
        return [*parsed.class_names, *map(str, range(count, index.max(initial=0) + 1))], index
    message = f"the class is not among the data set's {count} (0 to {count - 1}). Fix the row or the names."
    findings.add_at("corrupt-row", np.flatnonzero(index >= count), parsed.shapes.place, message)
    return parsed.class_names, np.where(index < count, index, -1)


def _by_name(parsed: ParsedTruth) -> tuple[Sequence[str], Ints]:
    used = list(map(str, parsed.class_keys or ()))
    # A split may lack a class, so only VOC's own list or a names file gives a sure order; the class join checks it.
    names = parsed.class_names or (VOC_CLASSES if _is_voc(parsed.image_names, used) else sorted(used) or ["object"])
    row_of = {name.lower(): row for row, name in enumerate(names)} | {name: row for row, name in enumerate(names)}
    if unknown := sorted(name for name in used if name not in row_of and name.lower() not in row_of):
        message = f"use classes that the class list lacks: {listed(unknown)}. Add them."
        raise refusal("bad-dataset", f"{parsed.name[0].upper()}{parsed.name[1:]} {message}")
    rows = np.array([row_of[name if name in row_of else name.lower()] for name in used], np.int64)
    return names, rows[parsed.shapes.category]


def _is_voc(image_names: Sequence[str], used: Sequence[str]) -> bool:
    """The VOC challenge's own data, as opposed to a small set that happens to hold cats and dogs."""
    named_as_voc = all(split_suffix(base_name(name))[0].replace("_", "").isdigit() for name in image_names)
    return set(used) <= set(VOC_CLASSES) and (len(used) > 10 or (named_as_voc and len(used) > 5))
