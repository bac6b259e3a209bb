"""Pascal VOC XML files as ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from cocoeval_bridge.findings import Findings, counted, listed, refusal
from cocoeval_bridge.formats.folders import IMAGE_SUFFIXES, first_child, relative_names, split_suffix
from cocoeval_bridge.formats.layouts import Layout
from cocoeval_bridge.formats.text import MAX_MAGNITUDE, MAX_XML_BYTES, read_bytes
from cocoeval_bridge.formats.truth import Truth, number_classes, number_images
from cocoeval_bridge.options import Options
from cocoeval_bridge.run import Images, Objects, box_area, from_corners

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog",
    "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip
CORNERS = ("xmin", "ymin", "xmax", "ymax")


@dataclass(frozen=True)
class _Annotation:
    file: str
    image: str
    size: list[float]
    names: list[str]
    corners: list[list[float]]
    difficult: list[bool]


def read_voc_truth(layout: Layout, paths: Sequence[str], options: Options, findings: Findings) -> Truth:
    """Corners stand as written, so a box is xmax - xmin wide; the VOC conventions add their pixel when scoring."""
    if options.task != "bbox":
        raise refusal(
            "bad-option", f"Pascal VOC XML holds boxes only, so it cannot be scored with --task {options.task}."
        )
    folder, files = relative_names(paths)
    read = []
    for path, file in zip(paths, files, strict=True):
        with findings.collecting():
            read.append(_read(path, file))
    findings.stop_if_refused()
    ids, order = number_images([each.image for each in read])
    read = [read[row] for row in order]
    sizes = np.array([each.size for each in read]).clip(min=0).astype(np.int64)
    images = Images(
        ids, [each.image for each in read], sizes, first_child(layout.folder, "JPEGImages", "images") or folder
    )

    used = [name for each in read for name in each.names]
    # A split may lack a class, so only VOC's own list or a names file gives a sure order; the class join checks it.
    names = layout.class_names or (VOC_CLASSES if _is_voc(read, used) else sorted(set(used)) or ["object"])
    label = {name.lower(): index for index, name in enumerate(names)} | {name: i for i, name in enumerate(names)}
    if unknown := sorted({name for name in used if name not in label and name.lower() not in label}):
        raise refusal(
            "bad-dataset", f"The XML files use classes that the class list lacks: {listed(unknown)}. Add them."
        )

    image = np.repeat(np.arange(len(read)), [len(each.names) for each in read])
    boxes = from_corners(np.array([box for each in read for box in each.corners], np.float64).reshape(-1, 4))
    difficult = np.array([flag for each in read for flag in each.difficult], bool)
    backwards = np.unique(image[(boxes[:, 2:] < 0).any(axis=1)])
    findings.add_at("negative-size", backwards, lambda row: read[row].file, "a box ends before it begins. Fix it.")
    if difficult.any():
        findings.add(
            "difficult-objects",
            f"{counted(difficult.sum(), 'difficult object')}: none has to be found, and a detection on one "
            "is not false. "
            "COCOeval gets them as crowds; the voc07 and voc12 conventions apply VOC's own rule.",
        )
    labels = np.array([label[name if name in label else name.lower()] for name in used], np.int64)
    objects = Objects(image=image, label=labels, boxes=boxes, area=box_area(boxes), crowd=difficult)
    return Truth("Pascal VOC XML", images, number_classes(names), objects)


def _is_voc(read: Sequence[_Annotation], used: Sequence[str]) -> bool:
    """The VOC challenge's own data, as opposed to a small set that happens to hold cats and dogs."""
    named_as_voc = all(split_suffix(Path(each.file).name)[0].replace("_", "").isdigit() for each in read)
    return set(used) <= set(VOC_CLASSES) and (len(set(used)) > 10 or (named_as_voc and len(set(used)) > 5))


def _read(path: str, file: str) -> _Annotation:
    data = read_bytes(path, MAX_XML_BYTES, file)
    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise refusal("over-limit", f"{file} declares XML entities, which VOC files never do. Remove them.")
    try:
        root = ElementTree.fromstring(data.strip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        line = getattr(error, "position", (1,))[0]
        raise refusal("corrupt-row", f"{file}:{line} is not well-formed XML ({error}). Fix the file.") from None
    if root.tag.lower() != "annotation":
        raise refusal("bad-dataset", f"{file} is not Pascal VOC XML: its root is <{root.tag}>, not <annotation>.")

    def numbers(element: ElementTree.Element, group: str, tags: Sequence[str], place: str, default: str) -> list[float]:
        try:
            values = [float(element.findtext(f"{group}/{tag}", default)) for tag in tags]
        except ValueError:
            raise refusal("corrupt-row", f"{place}: <{group}> needs a number in each of {listed(tags)}.") from None
        if not all(abs(value) < MAX_MAGNITUDE for value in values):
            raise refusal("not-finite", f"{place}: <{group}> holds NaN or an absurd value. Fix it.")
        return values

    objects = root.findall("object")
    names = [each.findtext("name", "").strip() for each in objects]
    if "" in names:
        raise refusal("corrupt-row", f"{file}, object {names.index('') + 1}: <name> is missing. Give it a class.")
    if root.find("object/robndbox") is not None:
        raise refusal("oriented-boxes", f"{file} holds oriented boxes, which are not supported.")
    suffix = split_suffix(root.findtext("filename", "").strip())[1]  # only this: renaming leaves <filename> stale
    return _Annotation(
        file=file,
        image=split_suffix(file)[0] + (suffix if suffix in IMAGE_SUFFIXES else ".jpg"),
        size=numbers(root, "size", ("width", "height"), file, "0"),
        names=names,
        corners=[numbers(each, "bndbox", CORNERS, f"{file}, object {n}", "") for n, each in enumerate(objects, 1)],
        difficult=[each.findtext("difficult", "").strip().lower() in ("1", "true") for each in objects],
    )
