"""Recomputing a record, and saying what changed."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from cocoeval_bridge.diff.cells import distinguishable, gap
from cocoeval_bridge.findings import listed, refusal
from cocoeval_bridge.formats.load import load_run
from cocoeval_bridge.options import READING, Options
from cocoeval_bridge.workflows import record as records
from cocoeval_bridge.workflows.progress import Progress, silent
from cocoeval_bridge.workflows.record import Input, Record
from cocoeval_bridge.workflows.score import rules
from cocoeval_bridge.workflows.verify import Verification, verify

TOLERANCE = 1e-12  # NumPy may sum a mean in another order on another machine
REPEATED = (*READING, "max_dets", "iou", "class_agnostic", "convention", "reference", "bootstrap", "seed")


class Change(NamedTuple):
    what: Literal["labels", "predictions", "options", "numbers"]
    detail: str

    def __str__(self) -> str:
        return f"{self.what} changed: {self.detail}"


@dataclass(frozen=True)
class Reproduction:
    record: Record
    verification: Verification
    changes: Sequence[Change]
    other_versions: Sequence[str]  # packages that differ from the record's, which is no failure in itself

    @property
    def holds(self) -> bool:
        return not self.changes and self.verification.agrees

    def assert_holds(self) -> None:
        __tracebackhide__ = True
        if self.changes:
            raise AssertionError("\n".join(map(str, self.changes)))
        self.verification.assert_agrees()


def reproduce(
    path: Path, ground_truth: Path | None = None, predictions: Path | None = None, progress: Progress = silent
) -> Reproduction:
    """Recompute without the cache. A candidate that the record names is not run: a record is data."""
    path = path / records.FILE_NAME if path.is_dir() else path
    record, folder = records.read_record(path), path.parent
    given: dict[str, Any] = {name: record.options.get(name) for name in REPEATED}
    given |= {name: records.resolved(str(given[name]), folder) for name in records.PATH_OPTIONS if given[name]}
    options = replace(Options.of(given), cache=False)
    inputs = [
        own or _located(each, folder)
        for own, each in ((ground_truth, record.labels), (predictions, record.predictions))
    ]
    run = load_run(inputs[0], inputs[1], options)
    # Release 0.1.0 also recorded --no-crowds where there was no candidate, and it had no effect there.
    if record.options.get("crowds") is False and not re.fullmatch(r"the (engine|\S+ convention)", record.scorer):
        run = run.without_crowds()
    verification = verify(
        run, replace(options, convention="coco", iou=rules(run.task, options)[0].iou), progress=progress
    )

    now = records.make_record(verification, folder)
    changes = [
        *_input_change("labels", record.labels, now.labels),
        *_input_change("predictions", record.predictions, now.predictions),
    ]
    if records.options_digest(record.options) != record.options_sha256:
        changes.append(Change("options", "they were edited after the record was written."))
    if numbers := list(_number_changes(record, now)):
        changes.append(Change("numbers", f"{listed(numbers, shown=6)}."))
    versions = [
        f"{name} {now.versions.get(name)} (recorded: {was})"
        for name, was in record.versions.items()
        if now.versions.get(name) != was
    ]
    return Reproduction(record, verification, changes, versions)


def _located(recorded: Input, folder: Path) -> Path:
    if recorded.path is None or not records.resolved(recorded.path, folder).exists():
        where = "was given in memory" if recorded.path is None else f"is not at {recorded.path} from the record"
        raise refusal("missing-file", f"An input {where}. Say where it is with --gt and --pred.")
    return records.resolved(recorded.path, folder)


def _input_change(what: Literal["labels", "predictions"], before: Input, now: Input) -> Iterator[Change]:
    groups = {
        "different on": [name for name, each in now.images.items() if before.images.get(name, each) != each],
        "new images": [name for name in now.images if name not in before.images],
        "images gone": [name for name in before.images if name not in now.images],
    }
    details = [f"{title} {listed(names)}" for title, names in groups.items() if names]
    if details or before.sha256 != now.sha256:
        yield Change(what, f"{'; '.join(details) or 'the classes, the ids or the recorded hash differ'}.")


def _number_changes(record: Record, now: Record) -> Iterator[str]:
    def differing(prefix: str, before: Mapping[str, float | None], after: Mapping[str, float | None]) -> Iterator[str]:
        for name in {**before, **after}:
            if gap(before.get(name), after.get(name)) > TOLERANCE:
                was, value = distinguishable(before.get(name), after.get(name))
                yield f"{prefix}{name} is {value} (recorded: {was})"

    yield from differing("", record.official, now.official)
    yield from (
        f"{name} are {count} (recorded: {record.counts.get(name)})"
        for name, count in now.counts.items()
        if record.counts.get(name) != count
    )
    if [each.name for each in record.per_class] != [each.name for each in now.per_class]:
        yield "the list of classes differs"
    for before, after in zip(record.per_class, now.per_class, strict=False):
        yield from differing(f"{after.name} ", before.numbers, after.numbers)
    if (
        record.versions.get("numpy") == now.versions["numpy"]
    ):  # NumPy does not promise its random streams across releases
        ends = [
            {
                f"{name} {side}": end
                for name, pair in (each.intervals or {}).items()
                for side, end in zip(("low", "high"), pair or (), strict=False)
            }
            for each in (record, now)
        ]
        yield from differing("", *ends)
