"""Finding files where people have left them: moved data sets, Windows paths, any letter case."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from itertools import takewhile
from pathlib import Path, PurePosixPath

from cocoeval_bridge.findings import Findings, refusal

IMAGE_SUFFIXES = frozenset(
    [
        ".avif",
        ".bmp",
        ".dng",
        ".gif",
        ".heic",
        ".heif",
        ".jfif",
        ".jp2",
        ".jpe",
        ".jpeg",
        ".jpg",
        ".mpo",
        ".pfm",
        ".pgm",
        ".png",
        ".ppm",
        ".tif",
        ".tiff",
        ".webp",
    ]
)
MAX_FOLDER_DEPTH = 40
NOT_UNICODE = re.compile("[\udc80-\udcff]")  # how Python holds a byte of a file name that is not UTF-8


def split_suffix(name: str) -> tuple[str, str]:
    """A file name without its last suffix, and that suffix in lower case."""
    stem, dot, suffix = name.rpartition(".")
    return (stem, f".{suffix.lower()}") if dot and "/" not in suffix else (name, "")


def without_image_suffix(name: str) -> str:
    stem, suffix = split_suffix(name)
    return stem if suffix in IMAGE_SUFFIXES else name


def as_unicode(name: str) -> str:
    """A file name with each byte that is not UTF-8 spelled as in a URL: JSON and tables cannot hold such bytes."""
    return name if name.isascii() else NOT_UNICODE.sub(lambda found: f"%{ord(found[0]) & 0xFF:02X}", name)


def on_disk(folder: Path, name: str) -> Path:
    """`folder / name` for a name that came from `as_unicode`."""
    if "%" not in name or os.path.lexists(folder / name):
        return folder / name
    return folder / re.sub("%([89A-F][0-9A-F])", lambda found: chr(0xDC00 + int(found[1], 16)), name)


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """What a folder holds, by name, without hidden files; nothing if there is no such folder."""
    try:
        with os.scandir(folder) as listing:
            return sorted((entry for entry in listing if not entry.name.startswith(".")), key=lambda entry: entry.name)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise refusal("unreadable-file", f"{folder} cannot be listed: {error.strerror}.") from None


def files_under(folder: Path, suffixes: Collection[str], findings: Findings | None = None) -> list[str]:
    """Paths, with forward slashes, of the files of these kinds at any depth. Links are followed, but not in circles.

    With `findings`, a subfolder that cannot be listed is reported there, and the others are still listed.
    """

    def walk(current: str, above: tuple[str, ...]) -> Iterator[str]:
        real = os.path.realpath(current)
        if real in above:
            return
        if len(above) > MAX_FOLDER_DEPTH:
            raise refusal("over-limit", f"{folder} has folders nested more than {MAX_FOLDER_DEPTH} deep.")
        for entry in entries(current):
            if _is_folder(entry):
                if not _is_clutter(entry):
                    with findings.collecting() if findings else nullcontext():
                        yield from walk(f"{current}/{entry.name}", (*above, real))
            elif split_suffix(entry.name)[1] in suffixes:
                yield f"{current}/{entry.name}"

    return list(walk(absolute(folder).as_posix(), ()))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself; whoever opens it as a file will say so
        return False


def _is_clutter(folder: os.DirEntry[str]) -> bool:
    """An archive's leftovers, or a trainer's output with its plots."""
    is_output = folder.name == "runs" and first_child(Path(folder.path), "detect", "segment", "pose", "train", "val")
    return bool(is_output) or folder.name == "__MACOSX"


def absolute(path: Path) -> Path:
    """Without `..`, but with links kept: a linked image has its labels beside the link."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def child(folder: Path, written: str) -> Path | None:
    """`folder / written` if it exists, in that letter case or in one other."""
    written = written.replace("\\", "/")
    if os.path.exists(folder / written):  # noqa: PTH110 - Path.exists raises on names that cannot be files
        return folder / written
    for part in PurePosixPath(written).parts:
        if os.path.exists(folder / part):  # noqa: PTH110
            folder /= part
        elif len(same := [entry.name for entry in entries(folder) if entry.name.lower() == part.lower()]) == 1:
            folder /= same[0]
        else:
            return None
    return folder


def first_child(folder: Path, *written: str) -> Path | None:
    return next(filter(None, (child(folder, each) for each in written)), None)


def relocated(written: str, folders: Sequence[Path]) -> Path | None:
    """The longest tail of a path from elsewhere that exists under one of `folders`."""
    parts = [part for part in PurePosixPath(written.replace("\\", "/")).parts if part not in ("/", "..")]
    tails = ["/".join(parts[start:]) for start in range(max(0, len(parts) - MAX_FOLDER_DEPTH), len(parts))]
    # A bare `images` could be any split's, or all of them.
    found = (child(folder, tail) for tail in tails if tail.lower() != "images" or len(parts) == 1 for folder in folders)
    return next(filter(None, found), None)


def relative_names(paths: Sequence[str]) -> tuple[Path, list[str]]:
    """The deepest folder that holds all of `paths`, and their names within it."""
    ends = zip(min(paths).split("/")[:-1], max(paths).split("/")[:-1], strict=False)
    common = "/".join(part for part, _ in takewhile(lambda pair: pair[0] == pair[1], ends))
    return Path(f"{common}/"), [as_unicode(path[len(common) + 1 :]) for path in paths]
