"""A paper's table: methods by data sets, each the mean of its training seeds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd

from cocoeval_bridge.analysis.uncertainty import Spread, spread_of
from cocoeval_bridge.core.findings import Finding, counted
from cocoeval_bridge.core.progress import silent
from cocoeval_bridge.core.run import told_apart
from cocoeval_bridge.core.shown import Shown
from cocoeval_bridge.core.summary import Stats
from cocoeval_bridge.workflows.differences import Difference, Side, difference
from cocoeval_bridge.workflows.model_card import COSTS, ModelCard
from cocoeval_bridge.workflows.verification import Verification

PER_CLASS = "_per_class"


class Design(msgspec.Struct, frozen=True):
    """What a table shows of its runs."""

    baseline: str
    columns: Sequence[str]  # numbers of the summary, such a number followed by PER_CLASS, and costs
    digits: int
    replicates: int
    seed: int

    def metric(self, summary: Stats) -> str:
        """What the methods are compared by: the benchmark's main number, unless only others are shown."""
        main, shown = next(iter(summary)), [each for each in self.columns if summary.get(each) is not None]
        return shown[0] if shown and main not in shown else main


class Entry(NamedTuple):
    """One verified run."""

    dataset: str
    method: str
    verification: Verification
    card: ModelCard | None
    spread: Spread  # of the number that the methods are compared by


class Row(msgspec.Struct, frozen=True):
    """By column. Scores are fractions; a class's column is named as "AP50 person"."""

    dataset: str
    method: str
    runs: int
    mean: Stats
    std: Stats  # the sample's; None for one run


def make_entry(dataset: str, method: str, verification: Verification, card: ModelCard | None, design: Design) -> Entry:
    run, engine = verification.run, verification.engine
    metric = design.metric(engine.stats)
    spread = spread_of(metric, run, engine, design.replicates, design.seed, partial(silent, "intervals"))
    # The matches have served, and those of dozens of runs would fill the memory.
    light = replace(verification, engine=replace(engine, matches=None, list_findings=tuple))
    return Entry(dataset, method, light, card, spread)


@dataclass(frozen=True, repr=False)
class Table(Shown):
    design: Design
    entries: Sequence[Entry]
    inputs: Sequence[Path | None] = ()  # the files that describe it

    def __repr__(self) -> str:
        return f"Table({len(self.rows)} rows from {len(self.entries)} runs)"

    @property
    def agrees(self) -> bool:
        return all(each.verification.agrees for each in self.entries)

    @cached_property
    def findings(self) -> list[Finding]:
        """One of each kind for each data set, with whose it is. Each run's `verification` has all of its own."""
        found = []
        for dataset, methods in self.groups.items():
            by_code: dict[str, list[tuple[str, Finding]]] = {}
            runs = [each for seeds in methods.values() for each in seeds]
            for each in runs:
                for finding in each.verification.findings:
                    by_code.setdefault(finding.code, []).append((each.method, finding))
            for (method, first), *others in by_code.values():
                is_shared = [each for _, each in others] == [first] * (len(runs) - 1)
                message = f"{dataset}: {first.message}" if is_shared else f"{method} on {dataset}: {first.message}"
                if others and not is_shared:
                    message += f" Likewise in {counted(len(others), 'other run')}; --json has each."
                found.append(replace(first, message=message))
        return found

    @cached_property
    def groups(self) -> dict[str, dict[str, list[Entry]]]:
        """The runs by data set and method."""
        groups: dict[str, dict[str, list[Entry]]] = {}
        for each in self.entries:
            groups.setdefault(each.dataset, {}).setdefault(each.method, []).append(each)
        return groups

    def first(self, dataset: str) -> Verification:
        """Of the first run on it, for what all its runs share: the task, the benchmark and the classes."""
        return next(iter(self.groups[dataset].values()))[0].verification

    def metric(self, dataset: str) -> str:
        return self.design.metric(self.first(dataset).official.stats)

    @cached_property
    def rows(self) -> list[Row]:
        """The number that the methods are compared by is always a column."""
        columns = self.design.columns
        return [
            _row(runs, columns if self.metric(dataset) in columns else [self.metric(dataset), *columns])
            for dataset, methods in self.groups.items()
            for runs in methods.values()
        ]

    def gaps(self) -> list[str]:
        """What a reader would take to be there: the baseline on every data set, and as many runs of each method."""
        baseline, most = self.design.baseline, max(row.runs for row in self.rows)
        gaps = [
            f"{baseline} was not run on {name}, so nothing is compared there."
            for name, methods in self.groups.items()
            if baseline not in methods
        ]
        if fewer := [f"{row.method} on {row.dataset} has {row.runs}" for row in self.rows if row.runs < most]:
            gaps.append(f"Not all have {most} runs: {'; '.join(fewer)}.")
        return gaps

    @cached_property
    def differences(self) -> dict[str, list[Difference]]:
        """For each data set, every other method against the baseline, if that was run on it."""
        found = {}
        for dataset, methods in self.groups.items():
            sides = {
                name: Side(name, [each.verification.official for each in runs], [each.spread for each in runs])
                for name, runs in methods.items()
            }
            base = sides.pop(self.design.baseline, None)
            found[dataset] = [
                difference(base, each, self.metric(dataset), len(sides)) for each in sides.values() if base
            ]
        return found

    @property
    def all_differences(self) -> list[tuple[str, Difference]]:
        """`differences` as one list, each with its data set."""
        return [(dataset, each) for dataset, found in self.differences.items() for each in found]

    def frame(self) -> pd.DataFrame:
        """A row for each data set and method, with each column's mean and its `std`. Scores are fractions."""
        changes = {(dataset, each.b): each for dataset, each in self.all_differences}
        rows = []
        for row in self.rows:
            cells: dict[str, float | None] = {}
            for name, mean in row.mean.items():
                cells |= {name: mean, f"{name} std": row.std[name]}
            if change := changes.get((row.dataset, row.method)):
                ends = change.interval or (None, None)
                cells |= dict(zip(("change", "change low", "change high"), (change.delta, *ends), strict=True))
            rows.append(cells)
        index = pd.MultiIndex.from_tuples([(row.dataset, row.method) for row in self.rows], names=["dataset", "method"])
        frame = pd.DataFrame(rows, index=index).astype(float)
        frame.insert(0, "runs", [row.runs for row in self.rows])
        return frame


def _row(runs: Sequence[Entry], columns: Sequence[str]) -> Row:
    by_run = [dict(_values(each, columns)) for each in runs]
    mean: Stats = {}
    std: Stats = {}
    for name in by_run[0]:
        values = [value for each in by_run if (value := each[name]) is not None]
        mean[name] = float(np.mean(values)) if values else None
        std[name] = float(np.std(values, ddof=1)) if len(values) > 1 else None
        if name == "latency_ms" and len(set(values)) == 1:  # measured once, so its spread is that of its batches
            std[name] = next(each.card.latency_std_ms for each in runs if each.card and each.card.latency_ms)
    return Row(runs[0].dataset, runs[0].method, len(runs), mean, std)


def _values(entry: Entry, columns: Sequence[str]) -> Iterable[tuple[str, float | None]]:
    """Those of the columns that its benchmark has."""
    official = entry.verification.official
    for column in columns:
        if column in COSTS:
            yield column, getattr(entry.card, column, None)
        elif column in official.stats:
            yield column, official.stats[column]
        elif (name := column.removesuffix(PER_CLASS)) in official.stats:
            yield from _by_class(name, official.class_rows())


def _by_class(
    number: str, rows: Sequence[tuple[str, Mapping[str, float | None]]]
) -> Iterable[tuple[str, float | None]]:
    for name, (_, numbers) in zip(told_apart([name for name, _ in rows]), rows, strict=True):
        if numbers[number] is not None:
            shown = "std (class)" if name == "std" else name  # `frame` has a column "AP std" already
            yield f"{number} {shown}", numbers[number]
