"""What `compare`, `table` and `reproduce` print."""

from cocoeval_bridge.core.findings import counted
from cocoeval_bridge.report import paper_table, wording
from cocoeval_bridge.report.console import Screen
from cocoeval_bridge.report.terminal import show_frame, show_run, show_verdict
from cocoeval_bridge.report.text import signed
from cocoeval_bridge.workflows.compare import Comparison
from cocoeval_bridge.workflows.differences import ONE_RUN_CAVEAT
from cocoeval_bridge.workflows.reproduce import Reproduction
from cocoeval_bridge.workflows.table import Table
from cocoeval_bridge.workflows.table_record import TableReproduction


def show_comparison(screen: Screen, comparison: Comparison) -> None:
    first = comparison.models[0].verification
    shared = [
        each for each in first.findings if all(each in model.verification.findings for model in comparison.models)
    ]
    screen.findings(shared)
    for model in comparison.models:
        screen.line(f"{model.name}: {wording.run_line(model.verification.run)}", "bold")
        screen.findings([each for each in model.verification.findings if each not in shared])
    screen.line()
    table = comparison.table()
    show_frame(screen, table.drop(columns=[key for key in first.official.stats if key.startswith("AR")]))
    screen.line(
        f"{comparison.metric} low and high: the 95% interval from {comparison.replicates:,} halves of the images.",
        "dim",
    )
    if "score" in table:
        accuracy, speed = comparison.weights
        screen.line(
            f"score = {accuracy:g} * {comparison.metric} + {speed:g} * min(1, fps / {comparison.target_fps:g}).", "dim"
        )
    for difference in comparison.differences:
        screen.line(str(difference), "bold")
        for title, classes in (("gained most", difference.gained), ("lost most", difference.lost)):
            if classes:
                screen.line(f"{title}: {', '.join(f'{name} {signed(change)}' for name, change in classes)}", indent=2)
    several = f" The {len(comparison.differences)} intervals are widened to hold together."
    screen.line(ONE_RUN_CAVEAT + " `table` takes several seeds." + several * (len(comparison.differences) > 1))
    screen.lines(wording.cost_conditions((model.name, model.card) for model in comparison.models), "dim")
    for model in comparison.models:
        cached = " (pycocotools' result from the cache)" if model.verification.cached else ""
        screen.badge(
            model.verification.verdict.upper(),
            model.verification.agrees,
            f"{model.name}: {model.verification.headline()}{cached}",
        )
    screen.line(f"Ground truth: {wording.ground_truth_kind(first.run)}.")


def show_table(screen: Screen, table: Table) -> None:
    screen.findings(table.findings)
    screen.line()
    for block in paper_table.blocks(table):
        cells = ([cell.plain() for cell in column] for column in block.columns.values())
        screen.table((block.dataset, *block.columns), zip(block.methods, *cells, strict=True))
    screen.lines(table.gaps())
    changes = table.all_differences
    screen.lines((paper_table.in_points(*each) for each in changes), "bold")
    if not all(each.counts_seeds for _, each in changes):
        screen.line(ONE_RUN_CAVEAT)
    for each in table.entries:
        if not each.verification.agrees:
            run = f"{each.method} on {each.dataset} ({each.verification.run.source.predictions})"
            screen.badge("DISAGREE", False, f"{run}: {each.verification.headline()}")
    if table.agrees:
        cached = sum(each.verification.cached for each in table.entries)
        runs = counted(len(table.entries), "run") + f" ({cached} from the cache)" * bool(cached)
        screen.badge("AGREE", True, f"the engine and pycocotools give the same precision and recall in {runs}")


def show_reproduction(screen: Screen, reproduction: Reproduction | TableReproduction) -> None:
    if isinstance(reproduction, TableReproduction):
        show_table(screen, reproduction.table)
    else:
        verification, recorded = reproduction.verification, reproduction.record.official
        show_run(screen, verification.run, verification.findings)
        rows = [(key, recorded.get(key), value) for key, value in verification.official.stats.items()]
        screen.table(("", "recorded", "now"), rows)
        show_verdict(screen, verification)
    if reproduction.other_versions:
        screen.line(f"Other versions than the record's: {', '.join(reproduction.other_versions)}.", "dim")
    screen.lines(reproduction.unchecked)
    for change in reproduction.changes:
        screen.badge("CHANGED", False, str(change))
    if reproduction.holds:
        numbers = "every number but the intervals" if reproduction.unchecked else "every number"
        screen.badge("REPRODUCED", True, f"the inputs, the options and {numbers} are as recorded")
