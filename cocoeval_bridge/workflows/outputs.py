"""Writing results into the folder that the user chose: all of them or none, and over nobody else's file.

An output is a set of files that belong together, such as a verification's record and tables. A hidden file in the
folder, the manifest, lists each output's files with their checksums. That is how a later run knows which files are
ours and unedited.
"""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath

import msgspec

from cocoeval_bridge.core.files import Content, as_chunks
from cocoeval_bridge.core.findings import InputError, listed, refusal
from cocoeval_bridge.core.limits import MAX_TEXT_BYTES
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.formats.syntax.text import read_bytes

Files = Mapping[str, Content]  # by their paths within the folder, with forward slashes
Manifest = dict[str, dict[str, str]]  # output -> file -> its SHA-256
MANIFEST, LOCK, WORKSPACE = ".cocoeval-bridge.json", ".cocoeval-bridge.lock", ".cocoeval-bridge.tmp"


def write_outputs(
    folder: Path, outputs: Mapping[str, Files], runs: Iterable[Run] = (), others: Iterable[Path | None] = ()
) -> list[Path]:
    """Write each output, by its name, in place of the earlier one. The inputs of `runs`, and `others`, are safe."""
    sources = [run.source for run in runs]
    inputs = [path for each in sources for path in (each.ground_truth, each.predictions, *each.options.values())]
    protected = {os.path.realpath(path) for path in (*inputs, *others) if isinstance(path, Path)}
    with _as_refusal(folder), _workspace(folder) as workspace:
        written: Manifest = {
            output: {name: _write(workspace / "new" / name, content) for name, content in files.items()}
            for output, files in outputs.items()
        }
        before = _read_manifest(folder)
        replaced = _outputs_replaced(folder, before, written)
        names, ours = _all_files(written.values()), _all_files(before[output] for output in replaced)
        stale = [name for name in ours if name not in names and _is_left_over(folder, name, protected)]
        _check_replaceable(folder, [*names, *stale], ours, protected)
        after = {output: files for output, files in before.items() if output not in replaced} | written
        _swap(folder, workspace, list(names), stale, after)
    return [folder / name for name in names]


def check_replaceable(folder: Path, names: Iterable[str]) -> None:
    """Refuse before long work, if one of these files is already known to be in the way."""
    with _as_refusal(folder):
        _check_replaceable(folder, names, _all_files(_read_manifest(folder).values()), ())


@contextmanager
def _as_refusal(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _refusal(f"{folder} cannot be written to: {error.strerror or error}.") from None


def _refusal(reason: str, remedy: str = "Choose another `--out`.") -> InputError:
    return refusal("bad-option", f"{reason} Nothing was written. {remedy}")


@contextmanager
def _workspace(folder: Path) -> Iterator[Path]:
    """An empty folder inside `folder`, held by one process at a time. Folders made in vain are removed again."""
    from filelock import FileLock

    made = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    folder.mkdir(parents=True, exist_ok=True)
    had_lock, workspace = os.path.lexists(folder / LOCK), folder / WORKSPACE
    try:
        with FileLock(folder / LOCK):
            shutil.rmtree(workspace, ignore_errors=True)  # what a killed run left
            workspace.mkdir()
            try:
                yield workspace
            finally:
                shutil.rmtree(workspace, ignore_errors=True)
                if not had_lock and not (folder / MANIFEST).exists():
                    with suppress(OSError):
                        (folder / LOCK).unlink()
    finally:
        _remove_if_empty(made)


def _write(path: Path, content: Content) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    checksum = hashlib.sha256()
    with path.open("wb") as file:
        for chunk in as_chunks(content):
            checksum.update(chunk)
            file.write(chunk)
    return checksum.hexdigest()


def _read_manifest(folder: Path) -> Manifest:
    """Without a readable manifest, no file counts as ours."""
    try:
        return msgspec.json.decode(read_bytes(folder / MANIFEST, MAX_TEXT_BYTES), type=Manifest)
    except (InputError, msgspec.MsgspecError, UnicodeDecodeError):
        return {}


def _outputs_replaced(folder: Path, before: Manifest, written: Manifest) -> list[str]:
    """The earlier outputs that give way: those of the same name, and those whose every file is written anew."""
    names = {name for files in written.values() for name in files}
    replaced = []
    for output, files in before.items():
        present = {name for name in files if os.path.lexists(folder / name)}
        if output in written or present <= names:
            replaced.append(output)
        elif shared := sorted(present & names):
            raise _refusal(f"{folder} holds an earlier {output}, of which only a part would change: {listed(shared)}.")
    return replaced


def _all_files(outputs: Iterable[dict[str, str]]) -> dict[str, str]:
    return {name: checksum for files in outputs for name, checksum in files.items()}


def _check_replaceable(folder: Path, names: Iterable[str], ours: Mapping[str, str], protected: Collection[str]) -> None:
    """Each of `names` that exists must be as we left it. `ours` has the checksums."""
    present = [name for name in names if os.path.lexists(folder / name)]
    if inputs := [folder / name for name in present if os.path.realpath(folder / name) in protected]:
        raise _refusal(f"{listed(inputs)} is an input and would be overwritten.")
    in_the_way = [name for name in present if _checksum(folder / name) != ours.get(name, "")]
    if in_the_way:
        reasons = (
            f"{folder / name} ({'edited since' if name in ours else 'not known as ours'})" for name in in_the_way
        )
        raise _refusal(f"Files would be lost: {listed(reasons)}.", "Move them away, or choose another `--out`.")


def _is_left_over(folder: Path, name: str, protected: Collection[str]) -> bool:
    """A file of the earlier output that the new one lacks. A manifest is data, so it cannot lead out of the folder."""
    if not os.path.lexists(folder / name):
        return False
    real = os.path.realpath(folder / name)
    is_inside = Path(real).is_relative_to(os.path.realpath(folder)) and ".." not in PurePosixPath(name).parts
    return is_inside and not Path(name).anchor and real not in protected


def _checksum(path: Path) -> str | None:
    if path.is_symlink() or not path.is_file():
        return None
    checksum = hashlib.sha256()
    with path.open("rb") as file:
        for chunk in iter(lambda: file.read(2**20), b""):
            checksum.update(chunk)
    return checksum.hexdigest()


def _swap(folder: Path, workspace: Path, new: list[str], stale: list[str], manifest: Manifest) -> None:
    """Move the old files out and then the new ones in, and undo it all if a step fails.

    A process that is killed midway leaves some files missing, but never old ones beside new ones.
    """
    _write(workspace / "new" / MANIFEST, msgspec.json.format(msgspec.json.encode(manifest), indent=1))
    with ExitStack() as undo:

        def move(source: Path, target: Path) -> None:
            undo.callback(_remove_if_empty, [each for each in target.parents if not os.path.lexists(each)])
            target.parent.mkdir(parents=True, exist_ok=True)
            source.rename(target)
            undo.callback(target.rename, source)

        for name in (*stale, *new, MANIFEST):
            if os.path.lexists(folder / name):
                move(folder / name, workspace / "old" / name)
        for name in (MANIFEST, *new):
            move(workspace / "new" / name, folder / name)
        undo.pop_all()
    _remove_if_empty(folder / each for name in stale for each in PurePosixPath(name).parents[:-1])


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for each in folders:
        with suppress(OSError):
            each.rmdir()
