"""Class lists, from a data.yaml or a file with a name on each line."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.folders import entries, first_child
from cocoeval_bridge.core.limits import MAX_CLASSES
from cocoeval_bridge.core.written import plain_id
from cocoeval_bridge.formats.syntax.text import read_lines
from cocoeval_bridge.formats.syntax.yaml_text import read_yaml

YAML_SUFFIXES = (".yaml", ".yml")
NAME_FILES = ("classes.txt", "obj.names", "_darknet.labels", "labels/classes.txt", "labels.txt")


def read_names(path: Path) -> list[str]:
    if path.suffix.lower() in YAML_SUFFIXES:
        return names_in(read_yaml(path), path)
    return _checked(read_lines(path), path)


def find_names(folder: Path) -> Path | None:
    """The class list that a folder holds, if it holds one."""
    others = [Path(entry.path) for entry in entries(folder) if entry.name.lower().endswith(".names")]
    return first_child(folder, *NAME_FILES) or (others[0] if len(others) == 1 else None)


def names_in(settings: Mapping[str, Any], path: Path) -> list[str]:
    """The classes of a parsed data.yaml, from `names` or else `nc`."""
    names, count = settings.get("names"), plain_id(str(settings.get("nc", "")))
    if isinstance(names, str) and (listing := first_child(path.parent, names)):
        names = read_lines(listing)
    elif isinstance(names, dict):
        by_index = {plain_id(key): name for key, name in names.items()}
        if set(by_index) != set(range(len(names))):
            raise refusal("bad-dataset", f"{path.name}: the keys of `names` must be 0 to {len(names) - 1}, each once.")
        names = [by_index[index] for index in range(len(names))]
    elif names is None and isinstance(count, int):
        names = [f"class_{index}" for index in range(min(count, MAX_CLASSES + 1))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise refusal("bad-dataset", f"{path.name} needs `names`: a list of class names, or a mapping from 0, 1, ...")
    names = _checked(names, path)
    if count not in ("", len(names)):
        raise refusal("bad-dataset", f"{path.name}: `nc` is {count} but `names` has {len(names)}. Make them agree.")
    return names


def _checked(names: list[str], path: Path) -> list[str]:
    if not names:
        raise refusal("bad-dataset", f"{path.name} names no class. List one for each class index.")
    if len(names) > MAX_CLASSES:
        raise refusal("over-limit", f"{path.name} passes the limit of {MAX_CLASSES:,} classes.")
    return names
