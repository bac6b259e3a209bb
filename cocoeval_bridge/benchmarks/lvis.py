"""LVIS' federated rules, as its package has them; and fixed AP (Dave et al., 2021), which only moves the cap."""

from dataclasses import replace

import numpy as np

from cocoeval_bridge.benchmarks.base import Benchmark
from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.core.findings import Findings, counted, refusal
from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.core.summary import Statistic
from cocoeval_bridge.tasks import BOXES, MASKS
from cocoeval_bridge.tasks.base import Task

CLASS_COUNTS = (1203, 1230)  # of versions 1 and 0.5
FREQUENCIES = ("r", "c", "f")  # rare, common and frequent classes
IMAGE_CAP, CLASS_CAP = 300, 10_000
ADVISED_FOR_FIXED_AP = 1000  # detections an image
FULL_IMAGES = 0.05  # if this share has exactly the largest number of detections, that number is a cap
NEEDS_JSON = (
    "That needs its annotation file; with lvis.yaml, put annotations/lvis_v1_SPLIT.json in the data set's folder."
)

STANDARD = Convention(
    "lvis",
    "LVIS",
    is_official=True,
    tasks=(BOXES.name, MASKS.name),
    federated=True,
    drops_empty=True,
    crowds="counted",
    excuses_partly_labelled=True,
    cap="best-of-image",
)
FIXED = replace(STANDARD, name="lvis-fixed", tool="LVIS fixed AP", cap="best-of-data-set")
# Ultralytics prints this under its own table, from faster-coco-eval with COCO's cap.
BY_ULTRALYTICS = replace(
    STANDARD,
    name="ultralytics-lvis",
    tool="Ultralytics' LVIS summary",
    is_official=False,
    drops_empty=False,
    cap="class",
)


class Lvis(Benchmark):
    name = "lvis"
    rules = STANDARD
    honours_ignore = needs_image_checks = filters_rows = True
    other_tools = (BY_ULTRALYTICS, replace(FIXED, is_official=False, class_caps=(CLASS_CAP,)))
    _cap = IMAGE_CAP

    def adopted(self, run: Run, findings: Findings) -> Run:
        if not run.images.checks:
            lack = f"LVIS' rules go by which classes were looked for in each image, and {run.source.format} cannot say."
            raise refusal("bad-option", f"{lack} {NEEDS_JSON}")
        return super().adopted(run, findings)

    def converted_labels(self, run: Run) -> str | None:
        names = run.classes.names
        starts_as_lvis = bool(names) and names[0].startswith(("aerosol", "acorn"))  # in versions 1 and 0.5
        if run.source.label_format.has_ids or len(names) not in CLASS_COUNTS or not starts_as_lvis:
            return None
        return f"These are LVIS' classes, but COCO's rules do not give its official number. {NEEDS_JSON}"

    def reference(self, task: Task) -> tuple[str, str]:
        return "scorers.lvis:LvisEval", "LVIS' filters and its rule for partly labelled classes"

    def grid(self, task: Task) -> Grid:
        return replace(task.grid, max_dets=(self._cap,))

    def statistics(self, task: Task, grid: Grid) -> dict[str, Statistic]:
        sizes = [area.name for area in task.grid.areas[1:]]
        return {
            "AP": Statistic(False),
            **{f"AP{percent}": Statistic(False, percent / 100) for percent in (50, 75)},
            **{f"AP{size[0]}": Statistic(False, area=size) for size in sizes},
            **{f"AP{group}": Statistic(False, frequency=group) for group in FREQUENCIES},
            "AR": Statistic(True),
            **{f"AR{size[0]}": Statistic(True, area=size) for size in sizes},
        }


class LvisFixed(Lvis):
    name = "lvis-fixed"
    rules = FIXED
    other_tools = (BY_ULTRALYTICS, replace(STANDARD, is_official=False, class_caps=(IMAGE_CAP,)))
    _cap = CLASS_CAP

    def adopted(self, run: Run, findings: Findings) -> Run:
        counts = np.bincount(run.detections.image, minlength=1)
        most, full = int(counts.max()), int((counts == counts.max()).sum())
        if 100 <= most < ADVISED_FOR_FIXED_AP and full >= max(2, FULL_IMAGES * len(run.images)):
            findings.add(
                "image-cap",
                f"The run was saved with at most {most} detections an image, which {counted(full, 'image')} reach. "
                "Fixed AP has no such cap, so this understates it. Validate again with "
                f"max_det={ADVISED_FOR_FIXED_AP} or more.",
            )
        return super().adopted(run, findings)
