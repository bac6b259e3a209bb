"""What each command prints."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cocoeval_bridge.core.findings import Finding, counted, listed
from cocoeval_bridge.core.grid import NO_CAP
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import DEFAULT_BENCHMARK, Run
from cocoeval_bridge.diff.cells import ROUNDING, distinguishable
from cocoeval_bridge.report import explained, wording
from cocoeval_bridge.report.console import NotedRow, Screen
from cocoeval_bridge.report.text import cell_text, signed, span
from cocoeval_bridge.tasks import TASKS
from cocoeval_bridge.workflows.explain import Explanation
from cocoeval_bridge.workflows.model_card import COSTS, ModelCard
from cocoeval_bridge.workflows.verification import Verification

if TYPE_CHECKING:
    import pandas as pd

    from cocoeval_bridge.analysis.history import History
    from cocoeval_bridge.workflows.audit import Audit

MOST_CLASSES = 100
MOST_DISAGREEMENTS = 15


def show_run(screen: Screen, run: Run, findings: Sequence[Finding]) -> None:
    screen.line(wording.run_line(run))
    screen.lines(run.source.remarks, "dim")
    screen.findings(findings)
    screen.line()


def show_score(screen: Screen, run: Run, result: Result) -> None:
    show_run(screen, run, result.findings)
    _show_classes(screen, run, result, result, {})
    shows_undefined = result.convention == run.benchmark  # other tools have no such numbers at all
    rows = [(name, value) for name, value in result.stats.items() if value is not None or shows_undefined]
    screen.table(("", result.convention), rows)
    at = wording.thresholds_phrase(result.grid, run.task)
    screen.line(
        f"{result.main_name} {cell_text(result.main)} by {result.convention} rules at {at}, on "
        f"{wording.ground_truth_kind(run)}.",
        "bold",
    )


def show_verdict(screen: Screen, verification: Verification) -> None:
    screen.lines(wording.verification_remarks(verification), "dim")
    for each in verification.demands:
        screen.badge("HOLDS" if each.holds else "FAILS", each.holds, str(each))
    screen.badge(verification.verdict.upper(), verification.agrees, verification.headline())
    screen.line(wording.official_line(verification))


def show_brief(screen: Screen, verification: Verification) -> None:
    show_run(screen, verification.run, verification.findings)
    show_verdict(screen, verification)


def show_verification(screen: Screen, verification: Verification, with_verdict: bool = True) -> None:
    """The long table first, so that the numbers and the verdict stay on the screen."""
    official, spread, diff = verification.compared, verification.uncertainty, verification.diff
    convention = verification.convention
    name = "candidate" if verification.candidate else "engine" if convention.is_official else convention.name
    extra: dict[str, Sequence[Any]] = {"95% interval": list(map(span, spread.class_ap))} if spread else {}
    if not verification.candidate:
        extra[f"{name} {official.main_name}"] = verification.engine.class_stats()[official.main_name].tolist()
    _show_classes(
        screen, verification.run, official, verification.engine, extra, {each.class_name for each in diff.disagreements}
    )
    show_run(screen, verification.run, verification.findings)

    _show_summary(screen, verification, name)
    if diff.disagreements:
        _show_disagreements(screen, verification, name)
    if with_verdict:
        show_verdict(screen, verification)


def _show_summary(screen: Screen, verification: Verification, scorer: str) -> None:
    """Both scorers' numbers side by side. Those that differ get their gap, and digits enough to see it."""
    spread = verification.uncertainty
    tolerance = verification.candidate.atol if verification.candidate else ROUNDING
    rows: list[tuple[Any, ...]] = []
    flagged = []
    for row, (key, value) in enumerate(verification.compared.stats.items()):
        other, interval = verification.scorer_stats.get(key), [span(spread.summary[key])] if spread else []
        if value is not None and other is not None and abs(value - other) > tolerance:
            flagged.append(row)
            rows.append((key, *distinguishable(value, other), *interval, signed(other - value)))
        else:
            rows.append((key, value, other, *interval, ""))
    header = ("", "pycocotools", scorer, *(["95% interval"] if spread else []), "gap" if flagged else "")
    screen.table(header, rows, flagged)


def _show_classes(
    screen: Screen,
    run: Run,
    result: Result,
    engine: Result,
    extra: dict[str, Sequence[Any]],
    differing: set[str | None] | None = None,
) -> None:
    """`result` by class, with `extra` columns. Of too many, the `differing` and then the worst are shown."""
    stats = result.class_stats()
    is_by_own_rules = engine.convention == run.benchmark != DEFAULT_BENCHMARK  # which drop some, or count crowds
    counted_objects = engine.matches.counted[0] if engine.matches and is_by_own_rules else ~run.objects.crowd
    objects = np.bincount(result.grid.class_of(run.objects.label[counted_objects]), minlength=len(result.classes))
    columns: dict[str, Any] = (
        {"objects": objects} | {key: stats[key] for key in ("P", "R", "AP50", "AP75", "AP") if key in stats} | extra
    )
    differs = np.array([name in (differing or ()) for name in result.classes])
    if differs.any():
        columns[""] = ["differs" if each else "" for each in differs]
    shown = np.flatnonzero(~np.isnan(stats[result.main_name]) | differs)
    hidden = max(len(shown) - MOST_CLASSES, 0)
    rows = np.sort(shown[np.lexsort((stats[result.main_name][shown], ~differs[shown]))[:MOST_CLASSES]])
    body = [(result.classes[row], *(column[row] for column in columns.values())) for row in rows]
    screen.table(("class", *columns), body, np.flatnonzero(differs[rows]).tolist())
    left_out = []
    if hidden:
        left_out.append(f"{counted(hidden, 'better class')} (--json and --out list all)")
    if empty := len(objects) - len(shown):
        left_out.append(f"{counted(empty, 'class')} with no object to find")
    if left_out:
        screen.line(f"Not shown: {'; '.join(left_out)}.", "dim")


def _show_disagreements(screen: Screen, verification: Verification, name: str) -> None:
    found = verification.diff.disagreements
    rows = [
        (
            each.class_name or "all classes",
            "all" if each.iou is None else f"{each.iou:.2f}",
            each.area,
            None if each.max_dets == NO_CAP else each.max_dets,
            each.quantity,
        )
        + distinguishable(each.official, each.engine)
        + (f"{each.gap:.1e}",)
        for each in found[:MOST_DISAGREEMENTS]
    ]
    screen.line("Disagreements, worst first", "bold")
    screen.table(("class", "IoU", "area", "maxDets", "", "pycocotools", name, "gap"), rows)
    if len(found) > MOST_DISAGREEMENTS:
        screen.line(f"{len(found) - MOST_DISAGREEMENTS:,} more; --json and --out list all.", "dim")
    if verification.witness:
        screen.lines(str(verification.witness).split("\n"))
        subject = (
            f"--command {shlex.quote(command)}" if (command := verification.options["command"]) else verification.scorer
        )
        if TASKS[verification.run.task].only_boxes:
            screen.line(f"Next: `cocoeval-bridge audit {subject}` names the cause.", "dim")
    elif not verification.convention.is_official:
        screen.line(f"Next: `explain --from {verification.engine.convention}` gives the gap cause by cause.", "dim")


def show_explanation(screen: Screen, explanation: Explanation, with_run: bool = True) -> None:
    screen.line(explained.answer(explanation), "bold")
    screen.lines(explained.doubts(explanation))
    screen.line()
    if not explanation.is_explained and explanation.tried:
        header, *tried = explained.tried_cells(explanation)
        screen.table(header, [[name, *(cell_text(each, 2) for each in values)] for name, *values in tried])
    if explained.has_steps(explanation):
        _show_steps(screen, explanation)
    if with_run:
        show_run(screen, explanation.verification.run, explanation.verification.findings)
    show_verdict(screen, explanation.verification)


def _show_steps(screen: Screen, explanation: Explanation) -> None:
    rows = [
        NotedRow(
            (row.title, "" if row.change is None else explained.signed_points(row.change), explained.points(row.level)),
            row.sentences,
            row.change is None,
        )
        for row in explained.moving_rows(explanation)
    ]
    screen.noted_table(explained.headings(explanation), rows)
    if idle := explained.idle_steps(explanation):
        screen.line(idle, "dim", indent=2)
    screen.line()


def show_validation(screen: Screen, explanation: Explanation, card: ModelCard) -> None:
    show_verification(screen, explanation.verification, with_verdict=False)
    screen.table(("model", *COSTS), [(card.name, *(getattr(card, key) for key in COSTS))])
    spread = [f"Latency varies by {card.latency_std_ms:.2g} ms from batch to batch."] if card.latency_std_ms else []
    screen.line(" ".join([*wording.cost_conditions([(card.name, card)]), *spread]), "dim")
    show_explanation(screen, explanation, with_run=False)


def show_audit(screen: Screen, audit: "Audit") -> None:
    failed = [check for check in audit.checks if not check.passed]
    reported: set[str] = set()
    for check in audit.causes:
        if check.is_fault and check.observed in reported:
            continue
        reported.add(check.observed)
        first, *rest = str(check).split("\n")
        screen.badge("CONVENTION" if check.rule.convention and not check.is_fault else "BUG", False, first)
        alike = [
            each.name for each in failed if check.is_fault and each.observed == check.observed and each is not check
        ]
        screen.lines([*rest, *([f"Likewise in: {listed(alike)}."] if alike else [])], indent=2)
        if check.name in audit.witnesses:
            screen.lines(str(audit.witnesses[check.name]).split("\n"), "dim", indent=2)
        screen.line()
    if effects := [check.name for check in failed if check.side_effect_of]:
        screen.line(f"Probably side effects, to be checked again after the fix: {listed(effects, shown=12)}.", "dim")
    if audit.behaves_like and not audit.passed:
        screen.line(f"It gives the numbers of the {audit.behaves_like} convention: legitimate, but not COCO's.", "bold")
    if not audit.has_crowds_and_areas:
        screen.line(
            f"It takes {audit.form}, which cannot state crowds or areas, so it was not asked about those.", "dim"
        )
    tally = f"{audit.name} passes {len(audit.checks) - len(failed)} of {len(audit.checks)} checks"
    screen.badge(
        "PASS" if audit.passed else "FAIL",
        audit.passed,
        tally + (f"; diagnosis: {', '.join(audit.diagnosis)}" if audit.diagnosis else ""),
    )


def show_frame(screen: Screen, table: "pd.DataFrame") -> None:
    screen.table((str(table.index.name or ""), *map(str, table.columns)), table.itertuples(name=None))


def show_history(screen: Screen, history: "History") -> None:
    screen.line(
        f"{counted(len(history.table), 'epoch')} of {'YOLOv5' if history.is_yolov5 else 'Ultralytics'} training"
    )
    show_frame(screen, history.summary())
    screen.lines(history.reading())
