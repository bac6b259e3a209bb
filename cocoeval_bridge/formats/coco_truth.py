"""A COCO annotation file as ground truth."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from cocoeval_bridge.findings import Findings, InputError, counted, listed, refusal
from cocoeval_bridge.formats.coco_shapes import (
    Place,
    WrittenMask,
    check_boxes,
    check_magnitude,
    checked_keypoints,
    usual_point_count,
)
from cocoeval_bridge.formats.json_text import Distinct, JsonText, WrittenId, float_rows, packed, plain_id
from cocoeval_bridge.formats.mask_checks import checked_masks
from cocoeval_bridge.formats.text import MAX_CLASSES, MAX_MAGNITUDE
from cocoeval_bridge.formats.truth import MAX_ID, Truth
from cocoeval_bridge.options import Options
from cocoeval_bridge.run import Classes, ImageId, Images, Objects, Task, box_area
from cocoeval_bridge.segments import Ints

FORM = "A COCO annotation file is an object with `images`, `annotations` and `categories`."


class Image(msgspec.Struct, gc=False):
    id: WrittenId
    file_name: str | None = None
    width: float | None = None
    height: float | None = None
    neg_category_ids: msgspec.Raw = msgspec.Raw()


class Category(msgspec.Struct, gc=False):
    id: WrittenId
    name: str | int | None = None
    keypoints: list[Any] | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: WrittenId
    category_id: WrittenId
    id: WrittenId | None = None
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None
    segmentation: msgspec.Raw = msgspec.Raw()  # decoded only where it is needed
    keypoints: tuple[float, ...] | None = None
    num_keypoints: int | None = None


class _File(msgspec.Struct):
    images: list[Image]
    categories: list[Category]
    annotations: list[_Annotation]
    info: msgspec.Raw = msgspec.Raw()


def read_coco_truth(text: JsonText, options: Options, findings: Findings) -> Truth:
    if text.starts_with(b"["):
        raise refusal("bad-json", f"{text.name} is a list, as results are. {FORM} The ground truth comes first.")
    file: _File = text.decode(_File, FORM)
    if not file.images or not file.categories:
        raise refusal("bad-dataset", f"{text.name} lists no images or no categories. {FORM}")
    if file.images[0].neg_category_ids:
        findings.add("lvis-ground-truth", f"{text.name} is LVIS ground truth, whose federated rules are not supported.")
    if not file.info:
        message = "has no `info`, on which pycocotools 2.0.9 and 2.0.10 stop with a KeyError. No number depends on it."
        findings.add("missing-info", f"{text.name} {message}")
    images, classes = _images(file.images, text.name, findings), _classes(file.categories, text.name, findings)

    written = file.annotations
    image = _rows_of([each.image_id for each in written], images.ids, f"{text.name}: annotations' image", findings)
    label = _rows_of(
        [each.category_id for each in written], classes.ids, f"{text.name}: annotations' category", findings
    )
    kept = np.flatnonzero((image >= 0) & (label >= 0))
    findings.add_at(
        "orphan-labels",
        np.flatnonzero((image < 0) | (label < 0)),
        lambda row: f"{text.name} annotations[{row}]",
        "its image or category is not listed in the file, so it is not scored, as in pycocotools.",
    )
    _check_annotation_ids([each.id for each in written], text.name, findings)
    if len(kept) < len(written):
        written = [written[row] for row in kept]

    def place(row: int) -> str:
        return f"{text.name} annotations[{kept[row]}]"

    count = usual_point_count([each.keypoints or () for each in written]) or len(file.categories[0].keypoints or ())
    if options.task == "keypoints" and not count:
        raise refusal("bad-keypoints", f"{text.name} holds no keypoints, so it cannot be scored with --task keypoints.")
    objects = _objects(written, image[kept], label[kept], images, count, place, options, findings)
    has = {"segm": any(len(each.segmentation) > 6 for each in written), "keypoints": count > 0}
    tasks: list[Task] = [task for task in ("segm", "keypoints") if has[task]]
    return Truth("COCO JSON", images, classes, objects, (count, 3) if count else None, tasks=tasks)


def _images(written: Sequence[Image], name: str, findings: Findings) -> Images:
    ids: list[Any] = [each.id if isinstance(each.id, str) else plain_id(each.id) for each in written]
    if len(set(map(type, ids))) > 1:
        plain = [plain_id(each) for each in ids]
        ids = plain if all(isinstance(each, int) for each in plain) else list(map(str, ids))
        findings.add("id-types", f"{name} mixes numbers and strings as image ids; they were made one type.")
    if any(isinstance(each, int) and abs(each) > MAX_ID for each in ids):
        raise refusal(
            "over-limit", f"{name} has an image id beyond 64 bits, which pycocotools cannot hold. Renumber them."
        )
    by_id = dict(zip(ids, written, strict=True))
    if clashing := {key: 0 for key, each in zip(ids, written, strict=True) if by_id[key].file_name != each.file_name}:
        raise refusal("bad-dataset", f"{name} gives different images the same id: {listed(clashing)}. Renumber them.")
    order = sorted(by_id)
    sizes = np.array([(by_id[key].width or 0, by_id[key].height or 0) for key in order])
    names = [(by_id[key].file_name or str(key)).replace("\\", "/") for key in order]
    return Images(order, names, np.nan_to_num(sizes).clip(0, MAX_MAGNITUDE).astype(np.int64))


def _classes(written: Sequence[Category], name: str, findings: Findings) -> Classes:
    by_id: dict[int, str] = {}
    for each in written:
        key, title = plain_id(each.id), str(each.id if each.name is None else each.name)
        if not isinstance(key, int) or abs(key) >= MAX_MAGNITUDE:
            raise refusal("bad-dataset", f"{name}: category id {each.id!r} is not a whole number of ordinary size.")
        if by_id.setdefault(key, title) != title:
            raise refusal("bad-dataset", f"{name} gives different categories the id {key}. Renumber them.")
    if len(by_id) > MAX_CLASSES:
        raise refusal("over-limit", f"{name} passes the limit of {MAX_CLASSES:,} classes.")
    if any(isinstance(each.id, str) for each in written):
        findings.add("id-types", f"{name} has category ids as strings; they were read as numbers.")
    return Classes(sorted(by_id), [by_id[key] for key in sorted(by_id)])


def _rows_of(written: Sequence[WrittenId], ids: Sequence[ImageId], what: str, findings: Findings) -> Ints:
    """The row of each id among `ids`, or -1."""
    exact: dict[WrittenId, int] = {key: row for row, key in enumerate(ids)}
    values = Distinct()
    index = values.places(written)
    loose = {} if all(value in exact for value in values) else {plain_id(key): row for key, row in exact.items()}
    if any(value not in exact and plain_id(value) in loose for value in values):
        findings.add("id-types", f"{what} ids are strings in one place and numbers in the other; they were joined.")
    return np.array([exact.get(value, loose.get(plain_id(value), -1)) for value in values], np.int64)[index]


def _check_annotation_ids(ids: Sequence[WrittenId | None], name: str, findings: Findings) -> None:
    uses = Counter(ids)
    if 0 in uses:
        message = "an annotation has id 0, and pycocotools counts a match to it as a false positive."
        findings.add("annotation-id-zero", f"{name}: {message} Annotations were numbered from 1.")
    if len(uses) < len(ids) or not all(isinstance(key, int) and key >= 0 for key in uses):
        message = "annotation ids repeat, are missing or are not positive numbers, and pycocotools goes by id."
        findings.add("annotation-ids", f"{name}: {message} Annotations were numbered from 1.")


def _objects(
    written: Sequence[_Annotation],
    image: Ints,
    label: Ints,
    images: Images,
    point_count: int,
    place: Place,
    options: Options,
    findings: Findings,
) -> Objects:
    def missing(field: str, repair: str) -> Ints:
        rows = np.flatnonzero([getattr(each, field) is None for each in written])
        if len(rows):
            findings.add(
                "missing-field", f"{place(rows[0])}: no `{field}` in {counted(len(rows), 'annotation')}; {repair}."
            )
        return rows

    def masks_of(rows: Sequence[int]) -> Any:
        source = _segmentations([written[row].segmentation or b"null" for row in rows], lambda row: place(rows[row]))
        return checked_masks(source, images.sizes[image[list(rows)]], lambda row: place(rows[row]), findings)

    lengths = np.array([len(each.bbox or ()) for each in written], np.int64)
    if (lengths == 5).any():
        raise refusal("oriented-boxes", f"{place(int(np.argmax(lengths == 5)))}: oriented boxes are not supported.")
    boxes = float_rows([each.bbox if each.bbox and len(each.bbox) == 4 else (0.0,) * 4 for each in written], 4)
    check_boxes(boxes, place, findings)
    masks = masks_of(range(len(written))) if options.task == "segm" else None
    if masks:
        boxes[lengths != 4] = masks.runs.boxes[lengths != 4]
    else:
        findings.add_at("bad-json", np.flatnonzero(lengths != 4), place, "needs a `bbox`: [left, top, width, height].")

    area = np.array([each.area or 0.0 for each in written], np.float64)
    check_magnitude(area, place, findings)
    unsized = missing("area", "each got its mask's pixel count, or with no mask its box's area")
    area[unsized] = box_area(boxes[unsized]) * (options.area_factor if options.task == "keypoints" else 1)
    if masked := [row for row in unsized.tolist() if _has_mask(written[row])]:
        area[masked] = masks.runs.area[masked] if masks else masks_of(masked).runs.area

    missing("iscrowd", "none of them is taken as a crowd")
    crowd = np.array([bool(each.iscrowd) for each in written], bool)
    message = "`ignore` is set, but pycocotools overwrites it, so the object counts. Set `iscrowd` to have it ignored."
    findings.add_at(
        "ignore-field", np.flatnonzero(~crowd & np.array([bool(each.ignore) for each in written], bool)), place, message
    )
    keypoints = unlabelled = None
    if options.task == "keypoints":
        keypoints = checked_keypoints([packed(each.keypoints or ()) for each in written], point_count, place, findings)
        unlabelled = np.array([each.num_keypoints == 0 for each in written], bool)
        uncounted = missing("num_keypoints", "their labelled points were counted")
        unlabelled[uncounted] = ~(keypoints[uncounted, :, 2] > 0).any(axis=1)
    return Objects(
        image=image,
        label=label,
        boxes=boxes,
        area=area,
        crowd=crowd,
        masks=masks,
        keypoints=keypoints,
        unlabelled=unlabelled,
    )


def _segmentations(texts: Sequence[Any], place: Place) -> list[WrittenMask]:
    remedy = "A `segmentation` is a list of polygons, or RLE."
    try:
        return JsonText("", b"[" + b",".join(texts) + b"]").decode(list[WrittenMask], remedy)
    except InputError:  # one by one, for the place
        return [JsonText(place(row), bytes(text)).decode(WrittenMask, remedy) for row, text in enumerate(texts)]


def _has_mask(annotation: _Annotation) -> bool:
    return bool(bytes(annotation.segmentation).translate(None, b'[]{}nul" \t\r\n'))
