"""Reproducing a record of either kind: a run's or a table's."""

from pathlib import Path

from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.progress import Progress, silent
from cocoeval_bridge.workflows.record import Record, read_record, record_file
from cocoeval_bridge.workflows.reproduce import Reproduction, reproduce
from cocoeval_bridge.workflows.table_record import TableRecord, TableReproduction, reproduce_table


def recheck(
    path: Path, ground_truth: Path | None = None, predictions: Path | None = None, progress: Progress = silent
) -> Reproduction | TableReproduction:
    path = record_file(path)
    kinds: dict[str, type[Record | TableRecord]] = {"run": Record, "table": TableRecord}
    record = read_record(path, kinds)
    if isinstance(record, Record):
        return reproduce(record, path.parent, ground_truth, predictions, progress)
    if ground_truth or predictions:
        remedy = "Put its inputs where it says, or correct their paths in it."
        raise refusal("bad-option", f"`--gt` and `--pred` are for one run, and this is a table's record. {remedy}")
    return reproduce_table(record, path.parent, progress)
