"""Each function returns a matplotlib Figure. None touches pyplot's state or needs a display."""

from cocoeval_bridge.report.figures.diagnostics import (
    confidence_curves,
    confusion,
    errors,
    overlap_distribution,
    precision_recall,
)
from cocoeval_bridge.report.figures.methods import against_gflops, method_curves
from cocoeval_bridge.report.figures.models import model_bars, pareto, radar
from cocoeval_bridge.report.figures.pictures import overlay, two_boxes, witness
from cocoeval_bridge.report.figures.scores import class_bars, heat_map, waterfall
from cocoeval_bridge.report.figures.training import history

__all__ = [
    "against_gflops",
    "class_bars",
    "confidence_curves",
    "confusion",
    "errors",
    "heat_map",
    "history",
    "method_curves",
    "model_bars",
    "overlap_distribution",
    "overlay",
    "pareto",
    "precision_recall",
    "radar",
    "two_boxes",
    "waterfall",
    "witness",
]
