"""A gate for CI: a run must not score much below an earlier run's record."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cocoeval_bridge.core.findings import listed, refusal
from cocoeval_bridge.core.options import Options, refuse_ignored
from cocoeval_bridge.core.summary import Stats
from cocoeval_bridge.diff.cells import ROUNDING
from cocoeval_bridge.workflows.record import Record, describe, read_record, record_file
from cocoeval_bridge.workflows.reproduce import input_changes
from cocoeval_bridge.workflows.score import by_official_rules, rules
from cocoeval_bridge.workflows.verification import Verification

CLASSES_SHOWN = 5
GRID_FLAGS = {"iou": "iou", "max_dets": "max-dets", "areas": "sizes", "class_agnostic": "class-agnostic"}


@dataclass(frozen=True)
class Gate:
    metric: str
    before: Stats
    value: float
    max_drop: float  # in points
    fell: Sequence[tuple[str, float]]  # the classes that lost most, with their changes

    @property
    def change(self) -> float:
        return self.value - (self.before.get(self.metric) or 0)

    @property
    def holds(self) -> bool:
        return -self.change <= self.max_drop / 100 + ROUNDING

    def __str__(self) -> str:
        numbers = f"{self.metric} is {100 * self.value:.2f}, {100 * self.change:+.3g} points from the baseline"
        fell = ", ".join(f"{name} {100 * change:+.3g}" for name, change in self.fell)
        return f"{numbers}; a drop of {self.max_drop:g} is allowed." + f" Fell most: {fell}." * (not self.holds)


def read_baseline(options: Options) -> Record | None:
    """Before the scoring, so that a wrong path costs no wait."""
    if options["baseline"] is None:
        refuse_ignored(options, {"max_drop": "no `--baseline` is given"})
        return None
    return read_record(record_file(Path(options["baseline"])), {"run": Record})


def held_to(baseline: Record | None, verification: Verification) -> Verification:
    """With its `gate`. Numbers on other labels or by other rules say nothing of the model, and are refused."""
    if baseline is None:
        return verification
    official, metric = verification.official, verification.official.main_name
    if reasons := _incomparable(baseline, verification):
        remedy = "Verify both alike, or record a new baseline with `--out`."
        raise refusal("bad-record", f"The baseline cannot be compared with this run: {reasons} {remedy}")
    changes = [
        (name, (numbers[metric] or 0) - (before.numbers.get(metric) or 0))
        for before, (name, numbers) in zip(baseline.per_class, official.class_rows(), strict=False)
    ]
    fell = sorted((each for each in changes if each[1] < 0), key=lambda each: each[1])[:CLASSES_SHOWN]
    gate = Gate(metric, baseline.official, official.main or 0, verification.options["max_drop"] or 0, fell)
    return replace(verification, gate=gate)


def _incomparable(baseline: Record, verification: Verification) -> str:
    """Why the two cannot be compared; empty if they can."""
    run, options = verification.run, baseline.given_options(Path())
    if (options["task"], options["benchmark"]) != (run.task, run.benchmark):
        return f"it is of {options['task']} by {options['benchmark']}'s rules."
    grid, _ = rules(by_official_rules(options, run.benchmark), run.task, run.benchmark)
    own = verification.official.grid
    if other := [f"`--{flag}`" for name, flag in GRID_FLAGS.items() if getattr(grid, name) != getattr(own, name)]:
        return f"it has another {listed(other)}."
    if baseline.official.get(verification.official.main_name) is None:
        return f"it has no {verification.official.main_name}."
    return " ".join(map(str, input_changes("labels", baseline.labels, describe(run, run.objects, None))))
