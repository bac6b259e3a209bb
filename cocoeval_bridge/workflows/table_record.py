"""One record for a whole table: its runs' own records, and the numbers that were made of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from cocoeval_bridge.core.findings import Finding, Findings, InputError, listed, refusal
from cocoeval_bridge.core.option_values import REPLICATES, SEED
from cocoeval_bridge.core.progress import Progress, silent
from cocoeval_bridge.core.summary import Stats
from cocoeval_bridge.workflows.model_card import ModelCard
from cocoeval_bridge.workflows.record import FORMAT_VERSION, INTERVAL_METHOD, Record, make_record
from cocoeval_bridge.workflows.reproduce import OTHER_DRAWS, Change, Recomputed, differing, has_same_draws, reproduce
from cocoeval_bridge.workflows.table import Design, Row, Table, make_entry
from cocoeval_bridge.workflows.verify import Verification


class RecordedRun(msgspec.Struct):
    dataset: str
    method: str
    costs: ModelCard | None
    record: Record


class RecordedDifference(msgspec.Struct):
    dataset: str
    a: str
    b: str
    delta: float
    interval: tuple[float, float] | None


class TableRecord(msgspec.Struct):
    format_version: int
    kind: str
    interval_method: str
    design: Design
    rows: list[Row]
    differences: list[RecordedDifference]
    runs: list[RecordedRun]


@dataclass(frozen=True)
class TableReproduction(Recomputed):
    record: TableRecord
    table: Table
    changes: Sequence[Change]
    other_versions: Sequence[str]
    unchecked: Sequence[str]

    @property
    def verifications(self) -> Sequence[Verification]:
        return [each.verification for each in self.table.entries]

    @property
    def findings(self) -> Sequence[Finding]:
        return self.table.findings


def make_table_record(table: Table, folder: Path) -> TableRecord:
    runs = [
        RecordedRun(each.dataset, each.method, each.card, make_record(each.verification, folder))
        for each in table.entries
    ]
    return TableRecord(FORMAT_VERSION, "table", INTERVAL_METHOD, table.design, table.rows, _differences(table), runs)


def reproduce_table(record: TableRecord, folder: Path, progress: Progress = silent) -> TableReproduction:
    """Costs are taken from the record, since they cannot be measured from predictions."""
    design, findings = record.design, Findings()
    if not (record.runs and REPLICATES.read("bootstrap", design.replicates)):
        raise refusal("bad-record", "The table's record has no runs or no resamples. `table` writes it.")
    SEED.read("seed", design.seed)
    entries, changes, versions = [], list[Change](), list[str]()
    for done, run in enumerate(record.runs):
        progress("reproducing", done / len(record.runs))
        title = f"{run.method} on {run.dataset} ({run.record.predictions.path})"
        try:
            found = reproduce(run.record, folder)
        except InputError as error:
            refusals = (each for each in error.with_flags if each.severity == "refused")
            findings.items += [replace(each, message=f"{title}: {each.message}") for each in refusals]
            continue
        changes += [Change(each.what, f"{title}: {each.detail}") for each in found.changes]
        versions += found.other_versions
        entries.append(make_entry(run.dataset, run.method, found.verification, run.costs, design))
    findings.stop_if_refused()

    table, same_draws = Table(design, entries), has_same_draws(record.runs[0].record)
    if not any(each.what == "labels" for each in changes):  # else the runs may not be of one data set any more
        before, now = (
            _numbers(record.rows, record.differences, same_draws),
            _numbers(table.rows, _differences(table), same_draws),
        )
        if numbers := list(differing("", before, now)):
            changes.append(Change("numbers", f"{listed(numbers, shown=6)}."))
    return TableReproduction(record, table, changes, list(dict.fromkeys(versions)), [OTHER_DRAWS] * (not same_draws))


def _differences(table: Table) -> list[RecordedDifference]:
    return [
        RecordedDifference(dataset, each.a, each.b, each.delta, each.interval)
        for dataset, each in table.all_differences
    ]


def _numbers(rows: Sequence[Row], differences: Sequence[RecordedDifference], with_intervals: bool) -> Stats:
    numbers: Stats = {}
    for row in rows:
        parts: dict[str, Stats] = {"count of": {"runs": row.runs}, "mean": row.mean, "deviation of": row.std}
        title = f"{row.method} on {row.dataset}"
        numbers |= {
            f"{title}: the {part} {name}": each for part, values in parts.items() for name, each in values.items()
        }
    for each in differences:
        values = (each.delta, *(each.interval if each.interval and with_intervals else ()))
        title = f"{each.b} against {each.a} on {each.dataset}"
        numbers |= {
            f"{title}: {name}": value for name, value in zip(("the change", "low", "high"), values, strict=False)
        }
    return numbers
