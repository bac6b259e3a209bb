"""Recomputing a record, and saying what changed."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from cocoeval_bridge.core.findings import Finding, listed, refusal
from cocoeval_bridge.core.progress import Progress, silent
from cocoeval_bridge.diff.cells import distinguishable, gap
from cocoeval_bridge.workflows import record as records
from cocoeval_bridge.workflows.load import load_run
from cocoeval_bridge.workflows.record import Input, Record
from cocoeval_bridge.workflows.score import by_official_rules
from cocoeval_bridge.workflows.verification import Verification
from cocoeval_bridge.workflows.verify import verify

TOLERANCE = 1e-12  # NumPy may sum a mean in another order on another machine
OTHER_DRAWS = "The intervals were not compared, since another NumPy may draw other images."


class Change(NamedTuple):
    what: Literal["labels", "predictions", "options", "numbers"]
    detail: str

    def __str__(self) -> str:
        return f"{self.what} changed: {self.detail}"


class Recomputed(ABC):
    """When a record holds, be it of one run or of a table: nothing changed, and the evaluators agree on every run."""

    changes: Sequence[Change]

    @property
    @abstractmethod
    def verifications(self) -> Sequence[Verification]: ...

    @property
    def holds(self) -> bool:
        return not self.changes and self.agrees

    @property
    def agrees(self) -> bool:
        return all(each.agrees for each in self.verifications)

    def assert_holds(self) -> None:
        __tracebackhide__ = True
        if self.changes:
            raise AssertionError("\n".join(map(str, self.changes)))
        for each in self.verifications:
            each.assert_agrees()


@dataclass(frozen=True)
class Reproduction(Recomputed):
    record: Record
    verification: Verification
    changes: Sequence[Change]
    other_versions: Sequence[str]  # packages that differ from the record's, which is no failure in itself

    @property
    def verifications(self) -> Sequence[Verification]:
        return [self.verification]

    @property
    def findings(self) -> Sequence[Finding]:
        return self.verification.findings

    @property
    def unchecked(self) -> list[str]:
        """What the record holds that was not recomputed."""
        if _has_other_intervals(self.record):
            return ["The record's intervals were made by an earlier method, and were not recomputed."]
        return [OTHER_DRAWS] * bool(self.record.intervals and not has_same_draws(self.record))


def reproduce(
    record: Record,
    folder: Path,
    ground_truth: Path | None = None,
    predictions: Path | None = None,
    progress: Progress = silent,
) -> Reproduction:
    """Recompute a record that stands in `folder`, without the cache. A candidate is not run: a record is data."""
    options, other_method = record.given_options(folder), _has_other_intervals(record)
    inputs = ground_truth or _located(record.labels, folder), predictions or _located(record.predictions, folder)
    working = records.resolved(record.working_folder, folder) if record.working_folder else None
    pictures = None
    if record.pictures and record.pictures.sizes:  # of another ground truth, only the end of their path can be right
        home = record.pictures.folder
        pictures = record.pictures.as_images(Path(home) if ground_truth else records.resolved(home, folder))
    run = load_run(*inputs, options, working, pictures)
    if _left_crowds_out(record):
        run = run.without_crowds()
    options = by_official_rules(options, run.benchmark)
    verification = verify(run, options | {"bootstrap": 0} if other_method else options, progress=progress)

    now = records.make_record(verification, folder)
    changes = [
        *input_changes("labels", record.labels, now.labels),
        *input_changes("predictions", record.predictions, now.predictions),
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


def _has_other_intervals(record: Record) -> bool:
    """They were made by an earlier method than today's."""
    return bool(record.intervals) and record.interval_method != records.INTERVAL_METHOD


def has_same_draws(record: Record) -> bool:
    """NumPy does not promise its random streams across releases."""
    return record.versions.get("numpy") == np.__version__


def _left_crowds_out(record: Record) -> bool:
    """Release 0.1.0 also recorded --no-crowds where there was no candidate, though it had no effect there."""
    own_scorers = ("the engine", f"the {str(record.options.get('convention')).strip().lower()} convention")
    was_ignored = record.versions.get("cocoeval-bridge") == "0.1.0" and record.scorer in own_scorers
    return record.options.get("crowds") is False and not was_ignored


def _located(recorded: Input, folder: Path) -> Path:
    if recorded.path is None or not records.resolved(recorded.path, folder).exists():
        where = "was given in memory" if recorded.path is None else f"is not at {recorded.path} from the record"
        remedy = "Put it there, or for a single run say where it is with `--gt` and `--pred`."
        raise refusal("missing-file", f"An input {where}. {remedy}")
    return records.resolved(recorded.path, folder)


def input_changes(what: Literal["labels", "predictions"], before: Input, now: Input) -> Iterator[Change]:
    groups = {
        "different on": [name for name, each in now.images.items() if before.images.get(name, each) != each],
        "new images": [name for name in now.images if name not in before.images],
        "images gone": [name for name in before.images if name not in now.images],
    }
    details = [f"{title} {listed(names)}" for title, names in groups.items() if names]
    if details or before.sha256 != now.sha256:
        yield Change(what, f"{'; '.join(details) or 'the classes, the ids or the recorded hash differ'}.")


def differing(prefix: str, before: Mapping[str, float | None], after: Mapping[str, float | None]) -> Iterator[str]:
    """A phrase for each number that is not as recorded."""
    for name in {**before, **after}:
        if gap(before.get(name), after.get(name)) > TOLERANCE:
            was, value = distinguishable(before.get(name), after.get(name))
            yield f"{prefix}{name} is {value} (recorded: {was})"


def _number_changes(record: Record, now: Record) -> Iterator[str]:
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
    if has_same_draws(record) and not _has_other_intervals(record):
        yield from differing("", _interval_ends(record), _interval_ends(now))


def _interval_ends(record: Record) -> dict[str, float]:
    ends = {}
    for name, interval in (record.intervals or {}).items():
        if interval:
            ends[f"{name} low"], ends[f"{name} high"] = interval
    return ends
