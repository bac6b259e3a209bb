"""A record of a verification that a reviewer can recheck. docs/publishing.md describes the format."""

import os
import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np

from cocoeval_bridge.core.digests import digest, image_digests
from cocoeval_bridge.core.file_names import absolute, as_unicode, on_disk
from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.options import Function, Gating, Options, checked, declared, part
from cocoeval_bridge.core.run import DEFAULT_BENCHMARK, Images, Run, Shapes
from cocoeval_bridge.core.summary import Stats
from cocoeval_bridge.formats.syntax.json_data import JsonText
from cocoeval_bridge.version import VERSION
from cocoeval_bridge.workflows.verification import Verification

FORMAT_VERSION = 2
INTERVAL_METHOD = "half-samples"  # format version 1 had the bootstrap, stretched by an estimate of the bias
FILE_NAME = "record.json"
PATH_OPTIONS = [name for name, option in declared(Options).items() if option.parser.takes_path]
NOT_REPEATED = ("device", "cache", "expect", *declared(Gating), *declared(Function))  # they change no recorded number
SHORT_DIGEST = 12
PACKAGES = ("numpy", "torch")
REMEDY = "`verify` and `table` write a record into their output folder."


Kind = TypeVar("Kind")


class _Head(msgspec.Struct):
    format_version: Any = None
    kind: str = "run"


class Input(msgspec.Struct):
    path: str | None  # relative to the record; None for data given in memory
    sha256: str
    images: dict[str, str]  # a short digest for each image, to name what changed


class ClassNumbers(msgspec.Struct):
    name: str
    numbers: Stats


class Pictures(msgspec.Struct):
    """All that is read from the pictures, so that a reviewer needs none."""

    folder: str  # relative to the record
    sizes: dict[str, Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,9}x[0-9]{1,9}$")]]  # by name, as 640x480

    def as_images(self, folder: Path) -> Images:
        sizes = np.array([each.split("x") for each in self.sizes.values()], np.int64).reshape(-1, 2)
        return Images(range(len(sizes)), list(self.sizes), sizes, folder)


class Record(msgspec.Struct, omit_defaults=True):
    format_version: int
    verdict: str
    scorer: str
    ground_truth_format: str
    counts: dict[str, int]
    official: Stats
    options: dict[str, Any]
    options_sha256: str
    repairs: list[dict[str, str]]
    versions: dict[str, str]
    intervals: dict[str, tuple[float, float] | None] | None
    per_class: list[ClassNumbers]
    labels: Input
    predictions: Input
    working_folder: str | None = None  # only where the data set's own paths are relative to it
    reference: str | None = None  # the second scorer in words, where it is a subclass of COCOeval
    # From format version 2:
    benchmark: str | None = None
    split: str | None = None  # the one that was scored, named or not
    interval_method: str | None = None
    pictures: Pictures | None = None

    def given_options(self, folder: Path) -> Options:
        """Those that bear on the numbers, for a record that stands in `folder`."""
        given = {name: value for name, value in part(self.options, Options).items() if name not in NOT_REPEATED}
        given |= {name: resolved(given[name], folder) for name in PATH_OPTIONS if isinstance(given.get(name), str)}
        given["split"] = self.split or given.get("split")
        return checked({"benchmark": DEFAULT_BENCHMARK} | given | {"cache": False})  # the oldest records name none


def make_record(verification: Verification, folder: Path) -> Record:
    """The record as it would stand in `folder`."""
    run, spread = verification.run, verification.uncertainty
    options: dict[str, Any] = {
        **verification.options,
        **run.source.options,
        "task": run.task,
        "benchmark": run.benchmark,
        "command": None,  # it may spell out private paths, and is never run again
    }
    options |= {name: _portable(options[name], folder) for name in PATH_OPTIONS if isinstance(options[name], Path)}
    options = msgspec.json.decode(msgspec.json.encode(options))
    return Record(
        format_version=FORMAT_VERSION,
        verdict=verification.verdict,
        scorer=as_unicode(verification.scorer).replace("\\", "/").rpartition("/")[2],
        ground_truth_format=run.source.format,
        counts=run.counts,
        official=verification.official.stats,
        options=options,
        options_sha256=options_digest(options),
        repairs=[
            {"code": each.code, "message": as_unicode(each.message)}
            for each in verification.findings
            if each.severity == "repaired"
        ],
        versions={
            "cocoeval-bridge": VERSION,
            "python": platform.python_version(),
            "pycocotools": verification.pycocotools_version,
            **{name: version(name) for name in PACKAGES},
        },
        intervals=spread.summary if spread else None,
        per_class=[ClassNumbers(*row) for row in verification.official.class_rows()],
        labels=describe(run, run.objects, _portable(run.source.ground_truth, folder)),
        predictions=describe(run, run.detections, _portable(run.source.predictions, folder)),
        working_folder=_portable(run.source.working_folder, folder),
        reference=verification.reference if verification.reference_change else None,
        benchmark=run.benchmark,
        split=run.source.split,
        interval_method=INTERVAL_METHOD if spread else None,
        pictures=_pictures(run.source.pictures, folder),
    )


def _pictures(images: Images | None, folder: Path) -> Pictures | None:
    if images is None:
        return None
    sizes = (f"{width}x{height}" for width, height in images.sizes.tolist())
    return Pictures(_portable(images.folder, folder) or ".", dict(zip(images.names, sizes, strict=True)))


def record_json(record: msgspec.Struct) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record), indent=1) + b"\n"


def record_file(path: Path) -> Path:
    """A record, or the output folder that holds one."""
    return path / FILE_NAME if os.path.isdir(path) else path  # noqa: PTH112 - Path raises on impossible names


def read_record(path: Path, kinds: Mapping[str, type[Kind]]) -> Kind:
    """`kinds` has the form to read for each `kind` that is welcome. A single run's record names none: it is "run"."""
    text = JsonText.of_file(path)
    head = text.decode(_Head, REMEDY)
    if head.format_version is None:
        raise refusal("bad-record", f"{path.name} is no record. {REMEDY}")
    if head.format_version not in range(1, FORMAT_VERSION + 1):
        problem = f"has format version {head.format_version!r}, and this release reads up to {FORMAT_VERSION}"
        raise refusal("bad-record", f"{path.name} {problem}. Upgrade cocoeval-bridge.")
    if head.kind not in kinds:
        raise refusal("bad-record", f"{path.name} is the record of a {head.kind}. Here one from `verify` is needed.")
    return text.decode(kinds[head.kind], REMEDY)


def options_digest(options: dict[str, Any]) -> str:
    """Of all but the paths, which may be corrected when files move. Whole floats count as whole numbers."""
    plain = {name: value for name, value in sorted(options.items()) if name not in PATH_OPTIONS}
    return digest(msgspec.json.encode(plain).replace(b".0,", b",").replace(b".0]", b"]").replace(b".0}", b"}"))


def describe(run: Run, shapes: Shapes, path: str | None) -> Input:
    """`shapes` are the run's objects, whose digest also covers its ids and classes, or its detections."""
    digests = list(image_digests(run, shapes))
    listing: tuple[object, ...] = ()
    if shapes is run.objects:
        listing = (run.images.ids, run.classes.ids, run.classes.names, run.sigmas)
        if run.classes.frequencies:
            listing += (run.classes.frequencies,)
    by_image = {name: each[:SHORT_DIGEST] for name, each in zip(_image_keys(run), digests, strict=True)}
    return Input(path, digest(listing, digests), by_image)


def resolved(written: str, folder: Path) -> Path:
    """A path as `_portable` wrote it, for a record that stands in `folder`."""
    return on_disk(Path.home(), written[2:]) if written.startswith("~/") else absolute(on_disk(_real(folder), written))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a link to itself


def _image_keys(run: Run) -> list[str]:
    """File names with no folder, since a COCO file may hold absolute ones; with the id where that is not enough."""
    names = [name.rpartition("/")[2] for name in run.images.names]
    if len(set(names)) == len(names):
        return names
    return [f"{name} (id {key})" for name, key in zip(names, run.images.ids, strict=True)]


def _portable(path: Path | None, folder: Path) -> str | None:
    """Relative to the record; or to the home folder, where the way there would spell out the user's name."""
    if path is None:
        return None
    # Links are followed only in the part of the path that the record shares, which is spelled as `..`. Further on they
    # stay, since a data set in a linked folder finds its other files from there.
    path = absolute(path)
    shared = next((each for each in (absolute(folder), *absolute(folder).parents) if path.is_relative_to(each)), None)
    path = _real(shared) / path.relative_to(shared) if shared else path
    folder, home = _real(folder), _real(Path.home())
    if path.is_relative_to(home) and not folder.is_relative_to(home) and home != Path(home.anchor):
        return as_unicode(f"~/{path.relative_to(home).as_posix()}")
    try:
        return as_unicode(Path(os.path.relpath(path, folder)).as_posix())
    except ValueError:  # on another Windows drive
        return as_unicode(path.name)
