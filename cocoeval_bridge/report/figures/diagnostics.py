"""Figures of a run's diagnostics."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from cocoeval_bridge.analysis.operating import TABLE_STEPS
from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.core.ragged import Floats
from cocoeval_bridge.report.figures.canvas import BLUE, FAINT, INK, label, legend, new_figure, series_style
from cocoeval_bridge.tasks import TASKS
from cocoeval_bridge.workflows.diagnose import Diagnostics

MOST_NAMED_CURVES = 12
MOST_FAINT_CURVES = 150
MOST_CONFUSED = 24


def _at(diagnostics: Diagnostics) -> str:
    return f"{TASKS[diagnostics.run.task].measure} {diagnostics.iou:g}"


def _draw_curves(axes: Axes, x: Floats, by_class: Floats, overall: Floats) -> list[Any]:
    """A few classes each in its own colour, or many in grey; the overall curve on top."""
    if len(by_class) <= MOST_NAMED_CURVES:
        handles: list[Any] = [
            axes.plot(x, row, linewidth=1, **series_style(index))[0] for index, row in enumerate(by_class)
        ]
    else:
        lines = [np.column_stack([x, row]) for row in by_class[:: len(by_class) // MOST_FAINT_CURVES + 1]]
        handles = [axes.add_collection(LineCollection(lines, colors=FAINT, linewidths=0.5, alpha=0.6))]
    axes.set(xlim=(x[0], x[-1]), ylim=(0, 1.02))
    return [*axes.plot(x, overall, color=INK, linewidth=2.2), *handles]


def _class_names(names: Any) -> list[str]:
    return [label(name) for name in names] if len(names) <= MOST_NAMED_CURVES else ["single classes"]


def precision_recall(diagnostics: Diagnostics) -> Figure:
    table = diagnostics.precision_recall()
    names, mean = _class_names(table.columns), table.mean(axis=1).to_numpy(float)
    with new_figure(7, 4.2, names) as figure:
        axes = figure.subplots()
        handles = _draw_curves(axes, table.index.to_numpy(), table.to_numpy().T, mean)
        axes.set(title=f"Precision and recall at {_at(diagnostics)}", xlabel="recall", ylabel="precision")
        is_its_ap = not BENCHMARKS[diagnostics.run.benchmark].own_mean
        legend(
            figure,
            handles,
            [f"mean, AP {mean.mean():.3f}" if is_its_ap else "plain mean", *names],
            loc="outside right upper",
        )
    return figure


def confidence_curves(diagnostics: Diagnostics) -> Figure:
    table = diagnostics.confidence_curves()
    names = _class_names(table["class"].iloc[TABLE_STEPS::TABLE_STEPS])  # the first curve is of all classes
    with new_figure(10.5, 3.4, names) as figure:
        for axes, (key, title) in zip(
            figure.subplots(1, 3, sharey=True), {"P": "Precision", "R": "Recall", "F1": "F1"}.items(), strict=True
        ):
            values = table[key].to_numpy().reshape(-1, TABLE_STEPS)
            handles = _draw_curves(axes, table["conf"].to_numpy()[:TABLE_STEPS], values[1:], values[0])
            marker = axes.axvline(diagnostics.conf, color=INK, linestyle=":", linewidth=1)
            axes.set(title=f"{title} at {_at(diagnostics)}", xlabel="confidence")
        legend(
            figure,
            [*handles, marker],
            ["all classes pooled", *names, f"confidence {diagnostics.conf}"],
            loc="outside right upper",
        )
    return figure


def confusion(diagnostics: Diagnostics, normalise: bool = False) -> Figure:
    """With many classes, those that are confused most."""
    counts = diagnostics.confusion().to_numpy()
    between = counts[:-1, :-1] - np.diag(np.diag(counts)[:-1])
    involved = counts.sum(axis=0)[:-1] + counts.sum(axis=1)[:-1]
    ranked = np.lexsort((-involved, -(between.sum(axis=0) + between.sum(axis=1))))[: np.count_nonzero(involved)]
    rows = np.r_[np.sort(ranked[:MOST_CONFUSED]), len(counts) - 1]
    table = diagnostics.confusion(normalise)
    values, names = table.to_numpy()[np.ix_(rows, rows)], [label(table.index[row]) for row in rows]
    scope = f"\nthe {MOST_CONFUSED} most confused of {len(ranked):,} classes" if len(ranked) > MOST_CONFUSED else ""
    side = 3.6 + 0.16 * len(rows)
    with new_figure(side, side, names) as figure:
        axes = figure.subplots()
        shade = values if normalise else np.log1p(values) / np.log1p(max(values.max(), 1))
        axes.imshow(shade, cmap="Blues", vmin=0, vmax=1)
        for row, column in np.argwhere(values >= 0.005):
            text = f"{100 * values[row, column]:.0f}" if normalise else str(values[row, column])
            colour = "white" if shade[row, column] > 0.55 else INK
            axes.text(
                column,
                row,
                text,
                ha="center",
                va="center",
                color=colour,
                fontsize=6 if len(rows) > 12 else 9,
                in_layout=False,
            )
        axes.set_xticks(range(len(rows)), names, rotation=90)
        axes.set_yticks(range(len(rows)), names)
        title = "Percent of each true class" if normalise else "Counts"
        axes.set(xlabel="true", ylabel="predicted", title=f"{title}, confidence {diagnostics.conf}{scope}")
    return figure


def errors(diagnostics: Diagnostics) -> Figure:
    table = diagnostics.errors()
    with new_figure(6, 2.8) as figure:
        axes = figure.subplots()
        axes.bar_label(axes.barh(table.index, table["AP cost"].fillna(0), color=BLUE), fmt="{:.3f}", padding=3)
        axes.invert_yaxis()
        axes.set(
            title=f"AP at {_at(diagnostics)} gained by fixing one kind of error",
            xlim=(0, 1.15 * table["AP cost"].fillna(0).max() or 1),
        )
    return figure


def overlap_distribution(diagnostics: Diagnostics) -> Figure:
    table = diagnostics.overlaps().drop(columns=["image", "class", "score"])
    with new_figure(6, 3.2) as figure:
        axes = figure.subplots()
        bins = np.linspace(min(np.floor(table.to_numpy().min(initial=1) * 10) / 10, diagnostics.iou, 0.9), 1, 31)
        for index, (name, values) in enumerate(table.items()):
            style = {"fill": True, "color": FAINT} if index == 0 else series_style(index - 1)
            median = f", median {values.median():.3f}" if len(values) else ""
            axes.stairs(np.histogram(values, bins)[0], bins, label=f"{name}{median}", **style)
        axes.set(title=f"Overlap of {len(table):,} true positives", xlabel="overlap", ylabel="matches")
        axes.legend(loc="upper left")
    return figure
