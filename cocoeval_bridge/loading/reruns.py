"""Text predictions that a second run was appended to."""

import numpy as np

from cocoeval_bridge.core.findings import Findings, counted
from cocoeval_bridge.core.ragged import Bools, Ints, group_starts
from cocoeval_bridge.formats.syntax.rows import Rows


def check_reruns(rows: Rows, findings: Findings) -> None:
    """Refuse files that repeat as a whole block; single repeated detections occur in real runs."""
    if not len(rows):
        return
    starts = group_starts(rows.file)
    counts = np.diff(starts, append=len(rows))
    scores = rows.column(rows.width - 1)
    fingerprint = scores + rows.column(np.minimum(1, rows.width - 1))
    first_returns = np.add.reduceat(fingerprint == np.repeat(fingerprint[starts], counts), starts) > 1

    periods = {file: _period(rows, starts[file], counts[file]) for file in np.flatnonzero(first_returns)}
    repeating = np.array([file for file, period in periods.items() if period < counts[file]], np.int64)
    if len(repeating) == len(starts) > 1 or any(periods[file] > 1 for file in repeating):
        message = (
            "all rows repeat, as when a rerun appends to the last one's files. Delete the folder and validate again."
        )
        findings.add_at("doubled-run", rows.file[starts[repeating]], rows.names.__getitem__, message)
    elif (restarted := _restarted_files(scores > np.roll(scores, 1), starts, counts)) > max(2, len(starts) / 2):
        findings.add(
            "appended-run",
            f"In {counted(restarted, 'prediction file')} the scores fall, jump up once and fall again, as when another "
            "run is appended. If so, the number is far too low: delete the folder and validate again.",
        )


def _period(rows: Rows, first: int, count: int) -> int:
    """How many rows it takes until the file starts over."""
    spans = zip(rows.start[first : first + count].tolist(), rows.width[first : first + count].tolist(), strict=True)
    content = [rows.values[start : start + width].tobytes() for start, width in spans]
    return next(size for size in range(1, count + 1) if count % size == 0 and content[size:] == content[: count - size])


def _restarted_files(rises: Bools, starts: Ints, counts: Ints) -> int:
    rises[starts] = False
    return int(((np.add.reduceat(rises, starts) == 1) & (counts >= 8)).sum())
