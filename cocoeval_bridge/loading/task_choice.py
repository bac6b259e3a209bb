"""Which task a run has if the user names none: boxes, unless the benchmark or the files have only oriented ones.

That can show at three points of loading, and each has its function here.
"""

from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.core.findings import Findings
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.formats.parsed import Predictions
from cocoeval_bridge.loading.detections import Placed
from cocoeval_bridge.loading.truth import Truth
from cocoeval_bridge.tasks import BOXES, ORIENTED
from cocoeval_bridge.tasks.base import Task


def task_by_benchmark(options: Options) -> Task | None:
    """Before anything is read. Here and below, None leaves the task as it is."""
    if options["task"] or not options["benchmark"]:
        return None
    task = BENCHMARKS[options["benchmark"]].default_task
    return None if task is BOXES else task


def task_by_format(options: Options, predictions: Predictions) -> Task | None:
    """Once the predictions are parsed."""
    return ORIENTED if predictions.only_oriented and not options["task"] else None


def task_by_shapes(options: Options, truth: Truth, placed: Placed) -> Task | None:
    """Once both sides are read as boxes. Four corners are also a polygon, so only their shape in pixels tells."""
    if options["task"] or "oriented-boxes" in options["accept"]:
        return None
    could_be_oriented = placed.have_four_corners or not len(placed.detections)
    return ORIENTED if placed.are_turned_rectangles or (truth.only_oriented and could_be_oriented) else None


def check_labels_have_task(name: str, findings: Findings) -> None:
    """For a run that its files made oriented. Upright labels stand for their corners only if the user says so."""
    if any(each.code == "box-as-corners" for each in findings.items):
        remedy = "`--task bbox` scores the upright boxes around them; `--task obb` takes the labels as they are."
        findings.add("oriented-boxes", f"{name} holds oriented boxes, and the labels do not. {remedy}")
