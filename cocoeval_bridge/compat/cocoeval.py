"""pycocotools' `COCOeval`, scored by the engine unless the caller reaches into its workings."""

import copy
import datetime
import time
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pycocotools._mask
import pycocotools.cocoeval
from pycocotools.cocoeval import COCOeval as PlainCOCOeval
from pycocotools.cocoeval import Params

from cocoeval_bridge.compat.coco import PlainCOCO
from cocoeval_bridge.compat.jobs import Job, annotations_on, has_unsound_ids, is_overridden
from cocoeval_bridge.compat.tables import Unusual
from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.process_state import collector_paused, prints_dropped
from cocoeval_bridge.engine.evaluate import evaluate

if TYPE_CHECKING:
    from cocoeval_bridge.workflows.verification import Verification

__all__ = ["COCOeval", "Params", "PlainCOCOeval"]

STEPS = ("_prepare", "computeIoU", "computeOks", "evaluateImg")  # what the engine does in pycocotools' place
# What those leave behind: lists of the caller's own dicts, which show later edits, and measurements, which do not.
LISTED, MEASURED = ("_gts", "_dts"), ("ious", "evalImgs")
WORKINGS = (*LISTED, *MEASURED)
ACCUMULATED_BY = ("imgIds", "iouThrs", "recThrs", "areaRng", "maxDets", "useCats")  # the `params` that shape `eval`
OUTDATED = (
    "The annotations or results were changed after `evaluate`, so `{}` can no longer be made as it was then. Read it "
    "before the change, or call `evaluate` again."
)
UNSOUND_IDS = (
    "Annotation ids repeat or include 0, for which pycocotools gives a wrong AP. They were taken as distinct and "
    "positive, so this number differs from its own."
)


class _Evaluated(NamedTuple):
    """What `evaluate` saw."""

    job: Job
    labels: Any
    results: Any
    params: Any

    def is_outdated(self) -> bool:
        """The caller has edited the data since."""
        try:
            with collector_paused():
                return not self.job.has_rows_of(Job.of(self.labels, self.results, self.params))
        except Unusual:  # pycocotools' own dicts may hold what the engine leaves to it, so this shows no edit
            return False


class COCOeval(PlainCOCOeval):  # type: ignore[misc]
    cocoGt: Any
    cocoDt: Any
    _evaluated: _Evaluated | None = None

    def evaluate(self) -> None:
        start, params = time.time(), self.params
        try:
            if params.useSegm is not None or is_overridden(self, STEPS) or _is_overlap_patched():
                raise Unusual
            params.imgIds, params.maxDets = list(np.unique(params.imgIds)), sorted(params.maxDets)
            params.catIds = list(np.unique(params.catIds)) if params.useCats else params.catIds
            with collector_paused():
                job = Job.of(self.cocoGt, self.cocoDt, params)
        except (Unusual, AttributeError, KeyError):  # if something is missing, pycocotools says what
            super().evaluate()
            return
        print("Running per image evaluation...", f"Evaluate annotation type *{params.iouType}*", sep="\n")
        if has_unsound_ids(self.cocoGt) or has_unsound_ids(self.cocoDt):
            warnings.warn(UNSOUND_IDS, stacklevel=2)
        for name in WORKINGS:
            self.__dict__.pop(name, None)
        self.eval: dict[str, Any] = {}
        self._paramsEval = _copy_of(params)
        self._evaluated = _Evaluated(job, self.cocoGt, self.cocoDt, _copy_of(params))
        print(f"DONE (t={time.time() - start:0.2f}s).")

    def accumulate(self, p: Any = None) -> None:
        start, params = time.time(), self.params if p is None else p
        # Once `evalImgs` has been handed out or assigned, it is what counts.
        if "evalImgs" in self.__dict__ or not (job := self._job_for(params)):
            super().accumulate(p)
            return
        print("Accumulating evaluation results...")
        arrays = job.arrays(evaluate(job.run, job.grid))
        params.catIds = params.catIds if params.useCats else [-1]
        date = datetime.datetime.now().strftime("%Y-%m-%d %H:%M:%S")
        self.eval = {"params": params, "counts": list(arrays["precision"].shape), "date": date, **arrays}
        print(f"DONE (t={time.time() - start:0.2f}s).")

    def verify(self) -> "Verification":
        """After `evaluate`: score the same data with pycocotools too, in a clean process, and compare every cell."""
        from cocoeval_bridge.workflows.verify import verify_on_grid

        if not (job := self._job_for(self.params)):
            cause = "It was not evaluated with these `params`, or pycocotools itself scored it."
            raise refusal("bad-option", f"The engine has no result for this job. {cause}")
        return verify_on_grid(job.run, job.grid)

    def _prepare(self) -> None:
        self._evaluated, given = None, (self.cocoGt, self.cocoDt)
        if any(map(has_unsound_ids, given)):
            warnings.warn(UNSOUND_IDS, stacklevel=3)
            self.cocoGt, self.cocoDt = (_renumbered(each, self.params.imgIds) for each in given)
        try:
            super()._prepare()
        finally:
            self.cocoGt, self.cocoDt = given

    def __getattr__(self, name: str) -> Any:
        """pycocotools makes the workings, when they are first read, for the `params` that `evaluate` saw."""
        if name not in WORKINGS or not self._evaluated:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        twin, seen = COCOeval(iouType=self._evaluated.params.iouType), self._evaluated
        is_outdated = seen.is_outdated()
        if is_outdated and name in MEASURED:
            raise RuntimeError(OUTDATED.format(name))
        twin.cocoGt, twin.cocoDt, twin.params = seen.labels, seen.results, _copy_of(seen.params)
        if name != "evalImgs":
            twin.params.areaRng = []  # so that nothing is matched
        with prints_dropped(), collector_paused():
            PlainCOCOeval.evaluate(twin)
        for each in {*LISTED, name} if is_outdated else {*LISTED, "ious", name}:
            self.__dict__.setdefault(each, getattr(twin, each))
        return self.__dict__[name]

    def _job_for(self, params: Any) -> Job | None:
        if not (seen := self._evaluated):
            return None
        names = (*ACCUMULATED_BY, "catIds") if seen.params.useCats else ACCUMULATED_BY
        is_same = all(
            np.array_equal(getattr(each, name), getattr(seen.params, name))
            for each in (params, self._paramsEval)
            for name in names
        )
        return seen.job if is_same else None


def _is_overlap_patched() -> bool:
    return pycocotools.cocoeval.maskUtils.iou is not pycocotools._mask.iou


def _copy_of(params: Any) -> Any:
    """As `deepcopy`, which would take long over the image ids."""
    return copy.deepcopy(params, {id(params.imgIds): list(params.imgIds)})


def _renumbered(coco: Any, image_ids: list[Any]) -> Any:
    if not has_unsound_ids(coco):
        return coco
    annotations = [each | {"id": number} for number, each in enumerate(annotations_on(coco, image_ids), 1)]
    made = PlainCOCO()
    made.dataset = coco.dataset | {"annotations": annotations}
    with prints_dropped():
        made.createIndex()
    return made
