"""Figures of several methods, sized for one column of a paper. Each takes a comparison, or a table and a data set."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from cocoeval_bridge.core.ragged import Floats
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.summary import class_mean
from cocoeval_bridge.report.figures.canvas import COLOURS, LINE_STYLES, label, legend, new_figure
from cocoeval_bridge.tasks import TASKS
from cocoeval_bridge.workflows.compare import Comparison
from cocoeval_bridge.workflows.model_card import ModelCard
from cocoeval_bridge.workflows.table import Table

WIDTH, HEIGHT, LEGEND_LINE = 3.4, 2.6, 0.17  # inches
MARKERS = "osD^vP*X"


class _Method(NamedTuple):
    name: str
    results: list[Result]
    cards: list[ModelCard | None]


def method_curves(subject: Comparison | Table, dataset: str | None = None) -> Figure:
    """Precision and recall at the lowest IoU threshold, as the mean over classes and runs."""
    methods, title = _methods(subject, dataset)
    first = methods[0].results[0]
    threshold, metric = first.grid.iou[0], first.main_name
    shown = list(dict.fromkeys([metric, *["AP50"] * (threshold == 0.5 and "AP50" in first.stats)]))
    names = [
        f"{label(each.name)} ({', '.join(f'{key} {_percent(each, key).mean():.1f}' for key in shown)})"
        for each in methods
    ]
    with new_figure(WIDTH, HEIGHT + LEGEND_LINE * len(names), [*names, title]) as figure:
        axes, handles = figure.subplots(), []
        for index, each in enumerate(methods):  # the dashes tell them apart in grey print
            style: dict[str, Any] = {
                "color": COLOURS[index % len(COLOURS)],
                "linestyle": LINE_STYLES[index % len(LINE_STYLES)],
            }
            curves = [class_mean(_by_class(result), result.curves.weights) for result in each.results]
            handles += axes.plot(first.grid.recalls, np.mean(curves, axis=0), linewidth=1.2, **style)
        at = f"{TASKS[first.task].measure} {threshold:g}"
        axes.set(title=title, xlabel="recall", ylabel=f"precision at {at}", xlim=(0, 1), ylim=(0, 1.02))
        legend(figure, handles, names, loc="outside lower center")
    return figure


def against_gflops(subject: Comparison | Table, dataset: str | None = None) -> Figure:
    """The main number against GFLOPs, with the deviation over runs."""
    methods, title = _methods(subject, dataset)
    known = [(index, each) for index, each in enumerate(methods) if any(card and card.gflops for card in each.cards)]
    if not known:
        raise ValueError("No model's GFLOPs are known: run `val`, or give the costs in a CSV")
    names, first = [label(each.name) for _, each in known], methods[0].results[0]
    metric = subject.design.metric(first.stats) if isinstance(subject, Table) else first.main_name
    with new_figure(WIDTH, HEIGHT + LEGEND_LINE * len(names), [*names, title]) as figure:
        axes, handles = figure.subplots(), []
        for index, each in known:
            cost, scores = np.mean([card.gflops for card in each.cards if card and card.gflops]), _percent(each, metric)
            style: dict[str, Any] = {
                "color": COLOURS[index % len(COLOURS)],
                "marker": MARKERS[index % len(MARKERS)],
                "linestyle": "",
            }
            spread = scores.std(ddof=1) if len(scores) > 1 else None
            handles.append(axes.errorbar(cost, scores.mean(), spread, capsize=2, **style)[0])
        axes.margins(0.12)
        axes.set(title=title, xlabel="GFLOPs", ylabel=f"{metric} (%)")
        legend(figure, handles, names, loc="outside lower center", ncols=1 + (max(map(len, names)) < 20))
    return figure


def _methods(subject: Comparison | Table, dataset: str | None) -> tuple[list[_Method], str]:
    if isinstance(subject, Comparison):
        return [_Method(each.name, [each.verification.official], [each.card]) for each in subject.models], ""
    dataset = next(iter(subject.groups)) if dataset is None else dataset
    methods = [
        _Method(name, [each.verification.official for each in runs], [each.card for each in runs])
        for name, runs in subject.groups[dataset].items()
    ]
    return methods, label(dataset)


def _percent(method: _Method, metric: str) -> Floats:
    return 100 * np.array([each.stats[metric] for each in method.results], float)


def _by_class(result: Result) -> Floats:
    """[recall, class], for all sizes at the largest cap."""
    precision = result.curves.precision[0, :, :, 0, -1]
    return np.where(precision > -1, precision, np.nan)
