"""YAML as plain text, lists and mappings: nothing is constructed, and a class called `no` or `007` keeps its name."""

import re
from pathlib import Path
from typing import Any

import yaml

from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.limits import MAX_YAML_BYTES
from cocoeval_bridge.formats.syntax.text import read_bytes, read_text

MAX_DEPTH = 20
MAX_VALUES = 200_000
EMPTY = ("", "~", "null", "Null", "NULL", "None")


def read_yaml(
    path: Path, kind: str = "a data.yaml: it needs keys such as `val` and `names`", unique_keys: bool = False
) -> dict[str, Any]:
    """The top-level keys that have a value, in lower case. Of a repeated key the last counts, unless `unique_keys`."""
    text = read_bytes(path, MAX_YAML_BYTES).decode("utf-8-sig", "replace").expandtabs(2)
    without_comments = re.sub(r"(?<!\S)#.*", "", text)  # the trainers pass over a comment in any encoding
    if "\N{REPLACEMENT CHARACTER}" in without_comments:
        read_text(path)  # refuses, with the line
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        _check_size(yaml.parse(text, loader), path.name)
        if unique_keys:
            _check_keys(yaml.compose(text, loader), path.name)
        content = yaml.load(text, loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise refusal(
            "bad-dataset", f"{path.name}:{mark.line + 1 if mark else 1} is not valid YAML: {problem}."
        ) from None
    if not isinstance(content, dict):
        raise refusal("bad-dataset", f"{path.name} is not {kind}.")
    return {key.lower(): value for key, value in content.items() if value not in EMPTY}


def _check_keys(node: yaml.Node | None, name: str) -> None:
    seen = set()
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if (text := str(key.value)) in seen:
            raise refusal("bad-dataset", f"{name}:{key.start_mark.line + 1} repeats the name {text!r}. Give each once.")
        seen.add(text)
        if value.start_mark.index > key.start_mark.index:  # an alias points back, and may do so in a circle
            _check_keys(value, name)


def _check_size(events: Any, name: str) -> None:
    """Count values as if aliases were written out, before anything is built."""
    total = 0
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in events:
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = total - before
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total))
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if total > MAX_VALUES or len(open_collections) > MAX_DEPTH:
            raise refusal(
                "over-limit",
                f"{name}:{event.start_mark.line + 1} passes the limit of {MAX_DEPTH} levels and {MAX_VALUES:,} values, "
                "aliases written out.",
            )
