"""Curves of a training run."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cocoeval_bridge.analysis.history import History
from cocoeval_bridge.report.figures.canvas import BLUE, INK, ORANGE, label, legend, new_figure

PANELS_ACROSS = 4
MOST_PANELS = 24


def history(run: History) -> Figure:
    """Each loss on both splits, and each metric, against the epoch."""
    panels: dict[str, list[str]] = {}
    for name in (*run.columns("(train|val)/.*loss"), *run.columns("metrics/")):
        panels.setdefault(label(name.partition("/")[2]), []).append(name)
    titles = list(panels)[:MOST_PANELS]
    rows = -(-len(titles) // PANELS_ACROSS)
    with new_figure(11, 0.5 + 2.3 * rows, titles) as figure:
        handles = {}
        for place, title in enumerate(titles, 1):
            axes = figure.add_subplot(rows, PANELS_ACROSS, place, title=title, xlabel="epoch")
            for name in panels[title]:
                split, colour, style = (
                    ("training", ORANGE, "--") if name.lower().startswith("train") else ("validation", BLUE, "-")
                )
                (handles[split],) = axes.plot(
                    run.table[name], color=colour, linestyle=style, marker="." if len(run.table) < 20 else ""
                )
            handles[f"best epoch, {run.best_epoch}"] = axes.axvline(
                run.best_epoch, color=INK, linestyle=":", linewidth=1
            )
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        legend(figure, list(handles.values()), list(handles), loc="outside lower center", ncols=3)
    return figure
