"""Figures that set models side by side."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cocoeval_bridge.core.ragged import Floats
from cocoeval_bridge.report.figures.canvas import BLUE, COLOURS, FAINT, INK, label, legend, new_figure, series_style
from cocoeval_bridge.workflows.compare import Comparison

TITLES = {
    "score": "speed-accuracy score", "latency_ms": "latency (ms)",
    "parameters": "parameters (millions)", "gflops": "GFLOPs", "size_mb": "size (MB)",
}  # fmt: skip
MERITS = {"latency_ms": "speed", "parameters": "few parameters", "gflops": "few FLOPs", "size_mb": "small file"}


def _with_interval(comparison: Comparison) -> str:
    return f"{comparison.metric}, with its 95% interval"


def _reach(table: pd.DataFrame, metric: str) -> Floats:
    """[2, models]: how far the interval reaches down and up."""
    return np.abs(table[[f"{metric} low", f"{metric} high"]].to_numpy().T - table[metric].to_numpy())


def model_bars(comparison: Comparison) -> Figure:
    """AP and each known cost, a panel for each."""
    table = comparison.table()
    titles = {comparison.metric: _with_interval(comparison), **TITLES}
    keys, names = [key for key in titles if key in table], [label(name) for name in table.index]
    columns = min(len(keys), 3)
    rows = -(-len(keys) // columns)
    with new_figure(2.5 + 2.8 * columns, rows * (0.9 + 0.35 * len(names)), names) as figure:
        panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
        for axes, key in zip(panels, keys, strict=False):
            values = table[key].to_numpy() / (1e6 if key == "parameters" else 1)
            reach = _reach(table, key) if key == comparison.metric else None
            bars = axes.barh(
                range(len(names)), values, xerr=reach, color=[COLOURS[row % len(COLOURS)] for row in range(len(names))]
            )
            axes.bar_label(bars, ["" if np.isnan(value) else f"{value:.3g}" for value in values], padding=3)
            axes.margins(x=0.2)
            axes.set_title(titles[key])
            axes.set_yticks(range(len(names)), names)
        for axes in panels[len(keys) :]:
            axes.set_axis_off()
        panels[0].invert_yaxis()
    return figure


def pareto(comparison: Comparison) -> Figure:
    """Accuracy against latency. No other model is both faster and more accurate than one on the front."""
    table, metric = comparison.table(), comparison.metric
    if "latency_ms" not in table:
        raise ValueError("No model's latency is known: run `val`, or give the costs in a CSV")
    table = table.dropna(subset="latency_ms").sort_values("latency_ms")
    names, front = [label(name) for name in table.index], table[table["pareto"]]
    with new_figure(6.4, 4.2, names) as figure:
        axes = figure.subplots()
        reach = _reach(table, metric)
        axes.errorbar(
            table["latency_ms"], table[metric], reach, fmt="o", color=INK, markerfacecolor="white", ecolor=FAINT
        )
        axes.step(front["latency_ms"], front[metric], "o-", where="post", color=BLUE, label="Pareto front", zorder=3)
        for name, latency, ap in zip(names, table["latency_ms"], table[metric], strict=True):
            axes.annotate(name, (latency, ap), xytext=(6, 5), textcoords="offset points")
        axes.margins(0.18)
        axes.set(title="Accuracy and speed", xlabel="latency (ms an image)", ylabel=_with_interval(comparison))
        axes.legend(loc="lower right")
    return figure


def radar(comparison: Comparison) -> Figure:
    """Each measure as a share of the best model's, so that further out is better."""
    table = comparison.table().dropna(axis=1)
    accuracy = [key for key in ("AP", "AP50", "AP75", "APs", "APm", "APl") if key in table]
    shares = {key: table[key] / max(table[key].max(), 1e-12) for key in accuracy}
    shares |= {title: table[key].min() / table[key] for key, title in MERITS.items() if key in table}
    angles, names = np.linspace(0, 2 * np.pi, len(shares) + 1), [label(name) for name in table.index]
    with new_figure(7, 4.6, names) as figure:
        axes = figure.add_subplot(projection="polar")
        rows = np.array(list(shares.values())).reshape(len(shares), len(names)).T
        handles = [
            axes.plot(angles, np.resize(row, len(angles)), marker=".", **series_style(index))[0]
            for index, row in enumerate(rows)
        ]
        axes.set_xticks(angles[:-1], list(shares))
        axes.tick_params(axis="x", pad=14)
        axes.set(ylim=(0, 1.02), yticks=[0.5, 1])
        figure.suptitle("Each measure as a share of the best model's")
        legend(figure, handles, names, loc="outside right center")
    return figure
