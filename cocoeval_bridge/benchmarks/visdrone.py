"""VisDrone's detection task, as its MATLAB toolkit scores it."""

from dataclasses import replace

import numpy as np

from cocoeval_bridge.benchmarks.base import Benchmark
from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.core.findings import Findings, counted
from cocoeval_bridge.core.grid import ANY_AREA, Grid
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.core.summary import Statistic
from cocoeval_bridge.tasks import BOXES
from cocoeval_bridge.tasks.base import Task

# Its categories 1 to 10. A run has two more classes, whose objects are all crowds: its 11, and its 0.
CLASSES = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")
OTHERS, REGIONS = "others", "ignored region"
NOT_OFFICIAL = (
    "have lost VisDrone's ignored regions, so this is not its official number. For that, give the original "
    "`annotations` folder as the ground truth; Ultralytics' download deletes it, so fetch it again."
)


class VisDrone(Benchmark):
    name = "visdrone"
    rules = Convention(
        name,
        "VisDrone",
        is_official=True,
        tasks=(BOXES.name,),
        region_class=REGIONS,
        unscored_classes=(OTHERS, REGIONS),
        counts_crowds=True,
        cap="first-of-image",
        integration="all-point",
    )
    filters_rows = True
    own_mean = (
        "class-weights",
        "VisDrone weighs each class by the number of images that hold it; other tools weigh them equally.",
    )

    def adopted(self, run: Run, findings: Findings) -> Run:
        if REGIONS not in run.classes.names:
            findings.add("converted-labels", f"These labels {NOT_OFFICIAL}")
        else:
            with_regions = run.objects.image[run.objects.label == run.classes.names.index(REGIONS)]
            if not run.images.sizes[with_regions].all():
                message = (
                    "The pictures are not in an `images` folder beside the annotations, so their sizes are unknown."
                )
                findings.add("check-incomplete", f"{message} That matters only where a region overhangs its picture.")
        return super().adopted(_in_submitted_order(run, findings), findings)

    def converted_labels(self, run: Run) -> str | None:
        is_visdrone = {name.lower() for name in run.classes.names} >= set(CLASSES)
        return f"These labels {NOT_OFFICIAL}" if is_visdrone and REGIONS not in run.classes.names else None

    def reference(self, task: Task) -> tuple[str, str]:
        return "scorers.visdrone:VisDroneEval", "VisDrone's filters, recall, AP and class weights"

    def grid(self, task: Task) -> Grid:
        return Grid(areas=(ANY_AREA,), max_dets=(1, 10, 100, 500))

    def statistics(self, task: Task, grid: Grid) -> dict[str, Statistic]:
        named = {"AP": Statistic(False), "AP50": Statistic(False, 0.5), "AP75": Statistic(False, 0.75)}
        named |= {f"AR{cap}": Statistic(True, cap=cap) for cap in grid.max_dets}
        return {name: each._replace(is_weighted=True) for name, each in named.items()}


def _in_submitted_order(run: Run, findings: Findings) -> Run:
    """Its caps go by the order of rows. Its own files stand as they are; others go as `convert` would write them."""
    found = run.detections
    order = np.argsort(found.image, kind="stable")
    image, scores = found.image[order], found.scores[order]
    unsorted = np.unique(image[1:][(image[1:] == image[:-1]) & (scores[1:] > scores[:-1])])
    if len(unsorted) and not run.source.has_final_order:
        return replace(run, detections=found.take(np.argsort(-found.scores, kind="stable")))
    if len(unsorted):
        findings.add(
            "row-order",
            f"The rows for {counted(len(unsorted), 'image')} are not in order of falling score. VisDrone's caps keep "
            "the first rows and not the best, so sorting them may raise the numbers.",
        )
    return run
