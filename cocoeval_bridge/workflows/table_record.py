"""One record for a whole table: its runs' own records, and the numbers that were made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from cocoeval_bridge.core.findings import Finding, Findings, listed, refusal
from cocoeval_bridge.core.option_values import REPLICATES, SEED
from cocoeval_bridge.core.progress import Progress, silent
from cocoeval_bridge.core.summary import Stats
from cocoeval_bridge.workflows.model_card import ModelCard
from cocoeval_bridge.workflows.record import FORMAT_VERSION, INTERVAL_METHOD, Record, make_record
from cocoeval_bridge.workflows.reproduce import OTHER_DRAWS, Change, Recomputed, differing, has_same_draws, reproduce
from cocoeval_bridge.workflows.run_refusals import RunRefusals
from cocoeval_bridge.workflows.table import Design, Row, Table, make_entry
from cocoeval_bridge.workflows.verification import Verification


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
    design, findings, refusals = record.design, Findings(), RunRefusals()
    if not (record.runs and REPLICATES.read("bootstrap", design.replicates)):
        raise refusal("bad-record", "The table's record has no runs or no resamples. `table` writes it.")
    SEED.read("seed", design.seed)
    entries, changes, versions = [], list[Change](), list[str]()
    for done, run in enumerate(record.runs):
        progress("reproducing", done / len(record.runs))
        title = f"{run.method} on {run.dataset} ({run.record.predictions.path})"
        with refusals.collecting(title):
            found = reproduce(run.record, folder)
            changes += [Change(each.what, f"{title}: {each.detail}") for each in found.changes]
            versions += found.other_versions
            entries.append(make_entry(run.dataset, run.method, found.verification, run.costs, design))
    refusals.add_to(findings)
    findings.stop_if_refused()

    table, same_draws = Table(design, entries), has_same_draws(record.runs[0].record)
    if not any(each.what == "labels" for each in changes):  # else the runs may not be of one data set any more
        before = _numbers(record.rows, record.differences, same_draws)
        now = _numbers(table.rows, _differences(table), same_draws)
        if numbers := list(differing("", before, now)):
            changes.append(Change("numbers", f"{listed(numbers, shown=6)}."))
    unchecked = [] if same_draws else [OTHER_DRAWS]
    return TableReproduction(record, table, changes, list(dict.fromkeys(versions)), unchecked)


def _differences(table: Table) -> list[RecordedDifference]:
    return [
        RecordedDifference(dataset, each.a, each.b, each.delta, each.interval)
        for dataset, each in table.all_differences
    ]


def _numbers(rows: Sequence[Row], differences: Sequence[RecordedDifference], with_intervals: bool) -> Stats:
    """Every number of a table, by the words that name it in a message."""
    numbers: Stats = {}
    for row in rows:
        parts: dict[str, Stats] = {"count of": {"runs": row.runs}, "mean": row.mean, "deviation of": row.std}
        title = f"{row.method} on {row.dataset}"
        numbers |= {
            f"{title}: the {part} {name}": each for part, values in parts.items() for name, each in values.items()
        }
    for change in differences:
        title = f"{change.b} against {change.a} on {change.dataset}"
        numbers[f"{title}: the change"] = change.delta
        if change.interval and with_intervals:
            numbers[f"{title}: low"], numbers[f"{title}: high"] = change.interval
    return numbers
