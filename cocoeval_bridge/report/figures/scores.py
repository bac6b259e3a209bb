"""Figures of the verified numbers."""

from collections import defaultdict

import numpy as np
from matplotlib.figure import Figure

from cocoeval_bridge.core.ragged import Bools, Ints
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.report import explained
from cocoeval_bridge.report.figures.canvas import BLUE, FAINT, INK, SKY, VERMILION, label, new_figure
from cocoeval_bridge.workflows.explain import Explanation
from cocoeval_bridge.workflows.verification import Verification

MOST_CLASSES = 40
ROW_HEIGHT = 0.19


def differing_cells(verification: Verification) -> Bools:
    """[classes, IoU]: where a disagreement was flagged. It names its class, so all of that name are marked."""
    official = verification.official
    rows = defaultdict(list)
    for row, name in enumerate(official.classes):
        rows[name].append(row)
    marked = np.zeros((len(official.classes), len(official.grid.iou)), bool)
    for each in verification.diff.disagreements:
        if each.class_name is not None:
            thresholds = slice(None) if each.iou is None else official.grid.iou_index(each.iou)
            marked[rows[each.class_name], thresholds] = True
    return marked


def _chosen(result: Result, first: Bools | None = None) -> tuple[Ints, str]:
    """The classes to draw, best on top, and words for the title if they are not all.

    Of too many, those marked in `first` are kept, and then the two ends of the ranking.
    """
    ap = result.main_by_class()
    ranked = np.argsort(-ap, kind="stable")[: np.count_nonzero(~np.isnan(ap))]
    if len(ranked) <= MOST_CLASSES:
        return ranked, ""
    places = np.arange(len(ranked))
    from_end = np.minimum(places, places[::-1])
    is_first = np.zeros(len(ranked), bool) if first is None else first[ranked]
    kept = np.lexsort((from_end, ~is_first))[:MOST_CLASSES]
    return ranked[np.sort(kept)], f": best and worst {MOST_CLASSES} of {len(ranked):,}"


def heat_map(verification: Verification) -> Figure:
    """Official AP by class and threshold, with a cross on each disagreement."""
    official, marked = verification.official, differing_cells(verification)
    rows, scope = _chosen(official, np.asarray(marked.any(axis=1)))
    names = [label(official.classes[row]) for row in rows]
    with new_figure(6.4, 1.3 + ROW_HEIGHT * max(len(rows), 3), names) as figure:
        axes = figure.subplots()
        table = official.ap[:, rows, 0, -1].T if len(rows) else np.full((1, len(official.grid.iou)), np.nan)
        figure.colorbar(
            axes.imshow(table, cmap="cividis", vmin=0, vmax=1, aspect="auto"), label="AP", aspect=8 + len(rows)
        )
        axes.scatter(*np.nonzero(marked[rows].T), marker="X", color="white", edgecolors="black", linewidths=0.6)
        axes.set_xticks(range(table.shape[1]), [f"{each:.2f}" for each in official.grid.iou])
        axes.set_yticks(range(len(rows)), names)
        axes.set(
            title=f"AP by class and threshold{scope}",
            xlabel="threshold" + "; a cross marks a disagreement" * bool(marked.any()),
        )
    return figure


def class_bars(result: Result) -> Figure:
    """AP50 and AP by class."""
    (rows, scope), stats = _chosen(result), result.class_stats()
    names = [label(result.classes[row]) for row in rows]
    with new_figure(6.4, 1.3 + ROW_HEIGHT * max(len(rows), 3), names) as figure:
        axes = figure.subplots()
        bars = {"AP50": ("AP50", SKY), result.main_name: (result.grid.mean_name, BLUE)}
        for name, (title, colour) in bars.items():
            axes.barh(range(len(rows)), stats[name][rows], color=colour, label=title)
        axes.set_yticks(range(len(rows)), names)
        axes.set(title=f"AP by class{scope}", xlim=(0, 1), ylim=(max(len(rows), 1) - 0.4, -0.6))
        figure.legend(loc="outside lower center", ncols=2)
    return figure


def waterfall(explanation: Explanation) -> Figure:
    """From the other tool's number to the official one."""
    rows = explained.moving_rows(explanation)
    with new_figure(7.5, 1.1 + 0.3 * len(rows)) as figure:
        axes = figure.subplots()
        levels = [100 * row.level for row in rows]
        for place, (row, level) in enumerate(zip(rows, levels, strict=True)):
            change = 100 * (row.change or 0)
            if row.change is None:
                axes.plot(level, place, "D", color=INK)
            else:
                colour = FAINT if row.name == "remainder" else BLUE if change > 0 else VERMILION
                axes.barh(place, change, 0.6, level - change, color=colour)
            text = explained.points(row.level) if row.change is None else explained.signed_points(row.change)
            end = (max(level, level - change), place)
            axes.annotate(text, end, xytext=(7, 0), textcoords="offset points", va="center")
            axes.plot([level] * 2, [place, min(place + 1, len(rows) - 1)], color=FAINT, linewidth=0.8, zorder=0)
        margin = max(np.ptp(levels), 0.1)
        axes.set_yticks(range(len(rows)), [row.title for row in rows])
        axes.ticklabel_format(axis="x", useOffset=False)
        axes.set(xlim=(min(levels) - 0.08 * margin, max(levels) + 0.22 * margin), ylim=(len(rows) - 0.5, -0.5))
        axes.set_xlabel(f"{explanation.metric}, in points")
        origin = explanation.rules.tool if explanation.is_explained else "an unexplained claim"
        axes.set_title(f"From {origin} to {explained.official_rules(explanation)}")
    return figure
