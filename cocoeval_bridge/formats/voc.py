"""Pascal VOC XML files."""

from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np

from cocoeval_bridge.core.file_names import IMAGE_SUFFIXES, split_suffix
from cocoeval_bridge.core.findings import Findings, counted, listed, refusal
from cocoeval_bridge.core.limits import MAX_MAGNITUDE, MAX_XML_BYTES
from cocoeval_bridge.core.ragged import offsets_of, owners
from cocoeval_bridge.core.run import LabelFormat
from cocoeval_bridge.core.written import Frame, WrittenShapes
from cocoeval_bridge.formats.parsed import ParsedTruth
from cocoeval_bridge.formats.syntax.json_data import Distinct
from cocoeval_bridge.formats.syntax.text import read_bytes

VOC_XML = LabelFormat("Pascal VOC XML", crowd_noun="difficult object", only_boxes=True)
CORNERS = ("xmin", "ymin", "xmax", "ymax")


@dataclass(frozen=True)
class _Annotation:
    file: str
    image: str
    size: list[float]
    names: list[str]
    corners: list[list[float]]
    difficult: list[bool]


def parse_voc(
    paths: Sequence[str], files: Sequence[str], class_names: Sequence[str], findings: Findings
) -> ParsedTruth:
    """The XML files at `paths`, which messages call `files`. They hold no list of the classes, so that is given.

    Corners stand as written, so a box is xmax - xmin wide; the VOC conventions add their pixel when scoring.
    """
    read = []
    for path, file in zip(paths, files, strict=True):
        with findings.collecting():
            read.append(_read(path, file))
    findings.stop_if_refused()

    counts = [len(each.names) for each in read]
    image, first_rows, class_keys = owners(counts), offsets_of(counts), Distinct()
    difficult = np.array([flag for each in read for flag in each.difficult], bool)
    note_difficult(int(difficult.sum()), findings)
    shapes = WrittenShapes(
        place=lambda row: f"{read[image[row]].file}, object {row - first_rows[image[row]] + 1}",
        image=image,
        category=class_keys.places([name for each in read for name in each.names]),
        frame=Frame("xyxy"),
        boxes=np.array([box for each in read for box in each.corners], np.float64).reshape(-1, 4),
        has_box=np.ones(len(image), bool),
    )
    return ParsedTruth(
        format=VOC_XML,
        name="the XML files",
        image_names=[each.image for each in read],
        image_sizes=np.array([each.size for each in read]).clip(min=0).astype(np.int64),
        class_names=class_names,
        class_keys=list(class_keys),
        shapes=shapes,
        fields={"iscrowd": difficult.astype(np.float64)},
    )


def note_difficult(count: int, findings: Findings) -> None:
    if count:
        findings.add(
            "difficult-objects",
            f"{counted(count, 'difficult object')}: none has to be found, and a detection on one is not false. "
            "COCOeval gets them as crowds; the voc07 and voc12 conventions apply VOC's own rule.",
        )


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
        raise refusal("oriented-boxes", f"{file} holds oriented boxes. Convert them to DOTA's or YOLO's four corners.")
    suffix = split_suffix(root.findtext("filename", "").strip())[1]  # only this: renaming leaves <filename> stale
    return _Annotation(
        file=file,
        image=split_suffix(file)[0] + (suffix if suffix in IMAGE_SUFFIXES else ".jpg"),
        size=numbers(root, "size", ("width", "height"), file, "0"),
        names=names,
        corners=[numbers(each, "bndbox", CORNERS, f"{file}, object {n}", "") for n, each in enumerate(objects, 1)],
        difficult=[each.findtext("difficult", "").strip().lower() in ("1", "true") for each in objects],
    )
