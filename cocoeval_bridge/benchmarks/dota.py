"""DOTA's Task 1, as its devkit scores it: VOC 2007's rules on polygons."""

from dataclasses import replace

import numpy as np

from cocoeval_bridge.benchmarks.base import Benchmark
from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.core.findings import Findings, counted, listed
from cocoeval_bridge.core.grid import ANY_AREA, NO_CAP, Grid, evenly_spaced
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.core.summary import Statistic
from cocoeval_bridge.tasks import ORIENTED
from cocoeval_bridge.tasks.base import Task

THRESHOLD = 0.5


class Dota(Benchmark):
    name = "dota"
    rules = Convention(
        name,
        "DOTA",
        is_official=True,
        tasks=(ORIENTED.name,),
        fallback=False,
        must_exceed=True,
        iou_ties="first",
        crowds="difficult",
        cap="none",
        integration="11-point",
    )
    default_task = ORIENTED
    class_counts: tuple[int, ...] = (15, 16, 18)  # of the versions that these rules may be for: 1.0, 1.5 and 2.0
    own_mean = "empty-classes", "DOTA counts a class with no object as 0; other tools leave it out."
    _scorer = "DotaEval"

    def adopted(self, run: Run, findings: Findings) -> Run:
        counts_difficult = self.rules.crowds == "counted"
        if not (run.source.label_format.crowd_noun or counts_difficult):
            findings.add(
                "converted-labels",
                f"{run.source.format} do not say which objects are difficult, so all count, and this is not DOTA's "
                "official number. That needs its labelTxt folder.",
            )
        labels = run.objects.label[counts_difficult | ~run.objects.crowd]
        if len(empty := np.flatnonzero(np.bincount(labels, minlength=len(run.classes)) == 0)):
            names = listed((run.classes.names[row] for row in empty.tolist()), len(empty))
            message = "By DOTA's rules each counts in the mean with AP 0; --classes leaves them out."
            findings.add(
                "empty-classes", f"Nothing is to be found of {counted(len(empty), 'class')} ({names}). {message}"
            )
        return super().adopted(run, findings)

    def reference(self, task: Task) -> tuple[str, str]:
        return f"scorers.dota:{self._scorer}", f"DOTA's matching, 11 recalls and {task.reference_change}"

    def grid(self, task: Task) -> Grid:
        return Grid((THRESHOLD,), (ANY_AREA,), (NO_CAP,), recalls=evenly_spaced(0, 1, 11))

    def statistics(self, task: Task, grid: Grid) -> dict[str, Statistic]:
        own = {"AP50": Statistic(False, THRESHOLD, counts_empty=True)}
        return own if grid.iou == (THRESHOLD,) else {"AP": Statistic(False, counts_empty=True), **own}


class DotaCountingDifficult(Dota):
    """The script for version 1.5 passes over the `difficult` flag."""

    name = "dota-1.5"
    rules = replace(Dota.rules, name=name, tool="DOTA 1.5", crowds="counted")
    class_counts = Dota.class_counts[1:]
    _scorer = "DotaEvalCountingDifficult"
