"""paper.yaml: which runs make a paper's table. docs/publishing.md describes it."""

import glob
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cocoeval_bridge.core.file_names import absolute
from cocoeval_bridge.core.findings import Findings, listed, refusal
from cocoeval_bridge.core.options import PREDICTION_OPTIONS, TabulatedSet, declared
from cocoeval_bridge.formats.syntax.yaml_text import read_yaml

KEYS = ("datasets", "methods", "baseline", "columns", "costs", "digits")
RUN_OPTIONS = (*PREDICTION_OPTIONS, "accept")
MAX_RUNS = 1000


class Inputs(NamedTuple):
    paths: Sequence[Path]  # a data set's ground truth, or a method's runs on it
    options: Mapping[str, Any]  # as written, but for paths


@dataclass(frozen=True)
class Paper:
    datasets: Mapping[str, Inputs]
    methods: Mapping[str, Mapping[str, Inputs]]  # by method and data set
    baseline: str
    columns: Sequence[str]  # empty: the default
    costs: Path | None
    digits: int


def read_paper(path: Path, findings: Findings) -> Paper:
    """An entry with a fault is left out, and `findings` is told, so that the others are still checked."""
    content = read_yaml(path, "a table's description: it needs `datasets` and `methods`", unique_keys=True)
    reader = _Reader(absolute(path))
    with findings.collecting():
        reader.check_keys(content, KEYS, "the top level")
    named_sets, named_methods = (reader.mapping(content.get(key), f"`{key}`") for key in ("datasets", "methods"))
    datasets: dict[str, Inputs] = {}
    methods: dict[str, dict[str, Inputs]] = {name: {} for name in named_methods}
    for name, written in named_sets.items():
        with findings.collecting():
            datasets[name] = reader.data_set(written, f"data set {name}")
    for method, by_set in named_methods.items():
        with findings.collecting():
            reader.check_keys(reader.mapping(by_set, f"method {method}"), named_sets, f"method {method}")
            for name, written in by_set.items():
                with findings.collecting():
                    methods[method][name] = reader.runs(written, f"{method} on {name}")
    mentioned = {name for by_set in named_methods.values() if isinstance(by_set, dict) for name in by_set}
    if unused := [name for name in named_sets if name not in mentioned]:
        findings.add("bad-option", f"{path.name}: no method has runs on {listed(unused)}.")
    if sum(len(runs.paths) for by_set in methods.values() for runs in by_set.values()) > MAX_RUNS:
        raise refusal("over-limit", f"{path.name} names more than {MAX_RUNS:,} runs. Check its patterns.")

    baseline = reader.text(content.get("baseline", next(iter(methods))), "`baseline`")
    if baseline not in methods:
        findings.add("bad-option", f"{path.name}: the baseline {baseline!r} is none of the methods: {listed(methods)}.")
    if (digits := content.get("digits", "1")) not in tuple("01234"):
        raise reader.fault("`digits`", "a whole number from 0 to 4")
    columns = [
        name.strip() for each in reader.texts(content.get("columns", []), "`columns`") for name in each.split(",")
    ]
    costs = reader.place(reader.text(content["costs"], "`costs`")) if "costs" in content else None
    return Paper(datasets, methods, baseline, columns, costs, int(digits))


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path

    def fault(self, where: str, wanted: str) -> Exception:
        return refusal("bad-option", f"{self.path.name}: {where} must be {wanted}.")

    def mapping(self, written: Any, where: str) -> dict[str, Any]:
        if not isinstance(written, dict) or not written:
            raise self.fault(where, "a mapping from names, as in `Name: value`")
        return written

    def text(self, written: Any, where: str) -> str:
        if not isinstance(written, str) or not written:
            raise self.fault(where, "one name or path")
        return written

    def texts(self, written: Any, where: str) -> list[str]:
        return [self.text(each, where) for each in (written if isinstance(written, list) else [written])]

    def check_keys(self, written: Mapping[str, Any], known: Collection[str], where: str) -> None:
        if unknown := [repr(key) for key in written if key not in known]:
            choices = ", ".join(known)
            raise refusal("bad-option", f"{self.path.name}: {where} has {listed(unknown)}, and takes: {choices}.")

    def place(self, written: str) -> Path:
        return absolute(self.path.parent / os.path.expanduser(written.replace("\\", "/")))  # noqa: PTH111 - never raises

    def data_set(self, written: Any, where: str) -> Inputs:
        truth, options = self._with_options(written, "gt", [*declared(TabulatedSet)], where)
        return Inputs([self.place(self.text(truth, f"the `gt` of {where}"))], options)

    def runs(self, written: Any, where: str) -> Inputs:
        patterns, options = self._with_options(written, "pred", RUN_OPTIONS, where)
        paths = [path for each in self.texts(patterns or None, f"each run of {where}") for path in self._found(each)]
        return Inputs(paths, options)

    def _found(self, pattern: str) -> list[Path]:
        """Where nothing is found, the pattern itself, so that it is reported as any missing run is."""
        if os.path.lexists(path := self.place(pattern)):
            return [path]
        written = os.path.expanduser(pattern.replace("\\", "/"))  # noqa: PTH111
        return [self.place(each) for each in sorted(glob.glob(written, root_dir=self.path.parent))] or [path]  # noqa: PTH207

    def _with_options(self, written: Any, main: str, known: Sequence[str], where: str) -> tuple[Any, dict[str, Any]]:
        if not isinstance(written, dict):
            return written, {}
        given = {key.lower().replace("-", "_"): value for key, value in written.items()}
        self.check_keys(given, [main, *known], where)
        paths = [name for name in given if name != main and declared(TabulatedSet)[name].parser.takes_path]
        given |= {name: self.place(self.text(given[name], f"the `{name}` of {where}")) for name in paths}
        return given.pop(main, None), given
