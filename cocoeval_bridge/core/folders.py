"""Finding files where people have left them: moved data sets, Windows paths, any letter case."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path, PurePosixPath

from cocoeval_bridge.core.file_names import absolute, split_suffix
from cocoeval_bridge.core.findings import Findings, refusal

MAX_FOLDER_DEPTH = 40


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

    With `findings`, a broken link or a subfolder that cannot be listed is reported, and the others are still listed.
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
            elif findings and entry.is_symlink() and not os.path.exists(entry):  # noqa: PTH110
                # Without a suffix it was most likely a folder, and leaving out its files would change the number.
                code = "check-incomplete" if split_suffix(entry.name)[1] else "missing-file"
                findings.add(code, f"{current}/{entry.name} is a link that leads nowhere. Mend it or remove it.")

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


def child(folder: Path, written: str, any_case: bool = True) -> Path | None:
    """`folder / written` if it exists, in that letter case or (with `any_case`) in one other."""
    written = written.replace("\\", "/")
    if os.path.exists(folder / written):  # noqa: PTH110 - Path.exists raises on names that cannot be files
        return folder / written
    if not any_case:
        return None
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
