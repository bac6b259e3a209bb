"""What `verify` found."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cocoeval_bridge.audit.candidate import Candidate
from cocoeval_bridge.benchmarks import BENCHMARKS, official_grid
from cocoeval_bridge.benchmarks.base import Benchmark
from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.core.findings import Finding, counted
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import DEFAULT_BENCHMARK, Run
from cocoeval_bridge.core.shown import Shown
from cocoeval_bridge.core.summary import Statistic, Stats
from cocoeval_bridge.diff.cells import Diff
from cocoeval_bridge.explain.claims import CheckedClaim
from cocoeval_bridge.tasks import TASKS
from cocoeval_bridge.workflows.score import (
    by_official_rules,
    score,
)

if TYPE_CHECKING:
    import pandas as pd

    from cocoeval_bridge.analysis.uncertainty import Uncertainty
    from cocoeval_bridge.audit.witness import Witness
    from cocoeval_bridge.workflows.gate import Gate

SHOWN = 10


@dataclass(frozen=True, repr=False)
class Verification(Shown):
    run: Run
    options: Options
    official: Result
    engine: Result  # by the official rules or the chosen convention, also when a candidate was compared
    convention: Convention
    scorer: str  # what was compared with pycocotools
    scorer_stats: Stats
    diff: Diff
    findings: tuple[Finding, ...]
    cached: bool
    pycocotools_version: str  # as the process that scored reported it
    as_written: Stats | str | None = None
    claims: Sequence[CheckedClaim] = ()
    uncertainty: "Uncertainty | None" = None
    candidate: Candidate | None = None
    unread: tuple[str, ...] = ()  # keys of the candidate's answer that were not compared
    witness: "Witness | None" = None
    on_corners: Result | None = None  # pycocotools' result on a candidate's boxes, where it is not `official`
    gate: "Gate | None" = None

    def __repr__(self) -> str:
        return f"Verification({self.verdict}, {self.official.main_name}={self.official.main})"

    @property
    def agrees(self) -> bool:
        return not self.diff.differing

    @property
    def verdict(self) -> str:
        return "agree" if self.agrees else "disagree"

    @property
    def passed(self) -> bool:
        """The scorers agree and every demand holds."""
        return self.agrees and all(each.holds for each in self.demands)

    @property
    def demands(self) -> "list[CheckedClaim | Gate]":
        """What the user asked of the numbers: the claims, and no fall from a baseline."""
        return [*self.claims, *([self.gate] if self.gate else [])]

    @property
    def first_line(self) -> float | None:
        """pycocotools' own first number, which it takes at COCO's cap whatever the caps are."""
        usual = official_grid(self.run.task, self.run.benchmark).max_dets[-1]
        return self.official.mean(Statistic(False, cap=usual)) if self.run.benchmark == DEFAULT_BENCHMARK else None

    @property
    def compared(self) -> Result:
        """pycocotools' side of the comparison."""
        return self.on_corners or self.official

    def official_matching(self) -> Result:
        """The engine's result by the official rules, whose matches lie behind the official numbers."""
        if self.convention.is_official:
            return self.engine
        return score(self.run, by_official_rules(self.options, self.run.benchmark))

    @property
    def is_of_engine(self) -> bool:
        """What was compared with pycocotools is the engine by the official rules, not a convention or a candidate."""
        return (self.convention.is_official or bool(self.claims)) and not self.candidate

    @property
    def benchmark(self) -> Benchmark:
        return BENCHMARKS[self.run.benchmark]

    @property
    def reference_change(self) -> str:
        """What the second scorer does otherwise than pycocotools, if it is a subclass of COCOeval."""
        return self.benchmark.reference(TASKS[self.run.task])[1]

    @property
    def reference(self) -> str:
        subclass = f" (a subclass of COCOeval, with {self.reference_change})" if self.reference_change else ""
        return f"pycocotools {self.pycocotools_version}{subclass}"

    def headline(self) -> str:
        diff, other = self.diff, f"{self.scorer} and {self.reference}"
        if not self.agrees:
            values = f"{diff.differing:,} of the {counted(diff.compared, 'value')} compared"
            return f"{other} differ in {values}, by up to {diff.max_abs_diff:.3g}"
        if self.candidate:
            return f"{other} are within {self.candidate.atol:.2g} in the {counted(diff.compared, 'value')} compared"
        grid = self.official.grid
        axes = ", threshold and size" if len(grid.areas) > 1 else " and threshold"
        what = f"precision and recall for every class{axes * (len(grid.iou) > 1)}"
        return f"{other} give the same {what if self.is_of_engine else 'AP for every class and threshold'}"

    def disagreements(self) -> "pd.DataFrame":
        """Class, IoU threshold, area and maxDets of each, worst first."""
        return self.diff.table()

    def assert_agrees(self) -> None:
        """Raise AssertionError, with the worst disagreements, unless the scorers agree and every demand holds."""
        __tracebackhide__ = True
        if self.passed:
            return
        lines = [] if self.agrees else [self.headline(), *(f"  {each}" for each in self.diff.disagreements[:SHOWN])]
        if len(self.diff.disagreements) > SHOWN:
            lines.append(f"  and {len(self.diff.disagreements) - SHOWN:,} more")
        lines += [str(each) for each in self.demands if not each.holds]
        raise AssertionError("\n".join(lines + ([str(self.witness)] if self.witness else [])))
