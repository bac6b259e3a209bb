"""The parts of file names and paths. Names use forward slashes on every system."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

IMAGE_SUFFIXES = frozenset({
    ".avif", ".bmp", ".dng", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".mpo", ".pfm", ".pgm",
    ".png", ".ppm", ".tif", ".tiff", ".webp",
})  # fmt: skip
NOT_UNICODE = re.compile("[\udc80-\udcff]")  # how Python holds a byte of a file name that is not UTF-8


def split_suffix(name: str) -> tuple[str, str]:
    """A file name without its last suffix, and that suffix in lower case."""
    stem, dot, suffix = name.rpartition(".")
    return (stem, f".{suffix.lower()}") if dot and "/" not in suffix else (name, "")


def without_image_suffix(name: str) -> str:
    stem, suffix = split_suffix(name)
    return stem if suffix in IMAGE_SUFFIXES else name


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def as_unicode(name: str) -> str:
    """A file name with each byte that is not UTF-8 spelled as in a URL: JSON and tables cannot hold such bytes."""
    return name if name.isascii() else NOT_UNICODE.sub(lambda found: f"%{ord(found[0]) & 0xFF:02X}", name)


def on_disk(folder: Path, name: str) -> Path:
    """`folder / name` for a name that came from `as_unicode`."""
    if "%" not in name or os.path.lexists(folder / name):
        return folder / name
    return folder / re.sub("%([89A-F][0-9A-F])", lambda found: chr(0xDC00 + int(found[1], 16)), name)


def absolute(path: Path) -> Path:
    """Without `..`, but with links kept: a linked image has its labels beside the link."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def without_dots(path: Path) -> Path:
    """The same file without `..` in its path. After a link, the system takes `..` from where the link leads."""
    if ".." not in path.parts:
        return path
    after = len(path.parts) - path.parts[::-1].index("..")
    return Path(os.path.realpath(Path(*path.parts[:after])), *path.parts[after:])


def names_under(folder: Path, paths: Sequence[str]) -> list[str]:
    """The names within `folder` of `paths`, which start with it."""
    start = len(folder.as_posix()) + 1
    return [as_unicode(path[start:]) for path in paths]


def relative_names(paths: Sequence[str]) -> tuple[Path, list[str]]:
    """The deepest folder that holds all of `paths`, and their names within it."""
    ends = zip(min(paths).split("/")[:-1], max(paths).split("/")[:-1], strict=False)
    common = "/".join(part for part, _ in takewhile(lambda pair: pair[0] == pair[1], ends))
    return Path(f"{common}/"), [as_unicode(path[len(common) + 1 :]) for path in paths]
