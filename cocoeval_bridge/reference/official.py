"""pycocotools' Result for a run."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from cocoeval_bridge.benchmarks import official_grid, statistics
from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.core.options import ReferenceMode
from cocoeval_bridge.core.progress import TaskProgress
from cocoeval_bridge.core.ragged import Ints
from cocoeval_bridge.core.result import Curves, Result
from cocoeval_bridge.core.run import EVERY_ROW, Run
from cocoeval_bridge.reference.capacity import is_small, worker_count
from cocoeval_bridge.reference.filters import kept_rows
from cocoeval_bridge.reference.pool import Pool
from cocoeval_bridge.reference.process import Message, Worker
from cocoeval_bridge.reference.shards import Shard, job_for, plan, whole

ARRAYS = ("precision", "recall", "scores")


@contextmanager
def workers_for(run: Run) -> Iterator[Pool]:
    """One worker for a small run, which is kept for the next; after a large run, all are ended to free their memory."""
    with Pool(worker_count(run), keep_one=is_small(run)) as pool:
        yield pool


def official_result(run: Run, grid: Grid | None = None, mode: ReferenceMode = "sharded") -> Result:
    """Score with pycocotools and wait for it."""
    with workers_for(run) as pool:
        return start(pool, run, grid or official_grid(run.task, run.benchmark), mode)(lambda share: None)


def start(pool: Pool, run: Run, grid: Grid, mode: ReferenceMode) -> Callable[[TaskProgress], Result]:
    """Set pycocotools going, and give the function that waits for it."""
    by_cap = kept_rows(run, grid)
    shards = [
        each for kept in by_cap for each in ([whole(kept)] if mode == "plain" else plan(run, grid, kept, pool.size))
    ]
    parts, errands = [], []
    for shard in sorted(shards, key=lambda each: -each.cost):
        scorer = _ShardScorer(run, grid, shard)
        for part in shard.parts or [shard]:
            parts.append(part)
            errands.append(partial(scorer.score, part))
    pool.start(errands)
    return partial(_collect, run, grid, by_cap[-1].objects, parts, pool)


def on_files_as_they_are(pool: Pool, run: Run, grid: Grid, truth: Path, results: Path) -> Curves | str:
    """What plain pycocotools makes of the user's own two files: its arrays, or the error that it stops with."""
    pool.start([lambda worker: worker.answer(job_for(run, grid, "score", str(truth)) | {"results": str(results)})])
    ((_, answer),) = pool.answers()
    if "error" in answer:
        return answer["error"]
    return Curves(np.arange(len(answer["categories"])), *(answer[name] for name in ARRAYS))


def result_of(run: Run, grid: Grid, curves: Curves) -> Result:
    names, summary = grid.class_names(run.classes.names), statistics(run.task, grid, run.benchmark)
    return Result(run.task, names, grid, summary, curves, frequencies=run.classes.frequencies)


class _ShardScorer:
    """Has workers score one shard: whole, or part by part from several threads."""

    def __init__(self, run: Run, grid: Grid, shard: Shard) -> None:
        self._run, self._grid, self._shard = run, grid, shard
        self._matched: list[bytes] = []
        self._lock = threading.Lock()

    def score(self, part: Shard, worker: Worker) -> Message:
        """The shard's arrays, or an error. Until the last of its parts is matched, the answer is empty."""
        if part is self._shard:
            return worker.answer(part.job(self._run, self._grid, "score"))
        answer = worker.answer(part.job(self._run, self._grid, "match"))
        if "error" in answer:
            return answer
        with self._lock:
            self._matched.append(answer["matched"])
            if len(self._matched) < len(self._shard.parts):
                return {}
            matched, self._matched = self._matched, []
        return worker.answer(self._shard.accumulating_job(self._run, self._grid, matched))


def _collect(run: Run, grid: Grid, objects: Ints, parts: list[Shard], pool: Pool, progress: TaskProgress) -> Result:
    """`parts` has the shard, or the part of one, behind each of the pool's errands."""
    labels = np.unique(grid.class_of(run.objects.label[objects]))
    by_curve = (len(grid.iou), len(labels), len(grid.areas), len(grid.max_dets))
    by_sample = (by_curve[0], len(grid.recalls), *by_curve[1:])
    shapes = {"precision": by_sample, "recall": by_curve, "scores": by_sample, "integral": by_curve}
    arrays = {name: np.full(shapes[name], -1.0) for name in ARRAYS}
    category_ids = np.array(run.classes.ids, np.int64)[labels]
    done, total = 0.0, sum(part.cost for part in parts)
    for number, answer in pool.answers():
        if "error" in answer:
            raise refusal("reference-failed", f"pycocotools stopped with {answer['error']}. There is no verdict.")
        done += parts[number].cost
        progress(min(done / total, 1))
        if not answer:
            continue
        places = EVERY_ROW if grid.class_agnostic else _places(answer, category_ids)
        if "weights" in answer:
            arrays.setdefault("integral", np.full(by_curve, -1.0))
            arrays.setdefault("weights", np.zeros(len(labels)))[places] = answer["weights"]
        for name in shapes.keys() & answer.keys():
            arrays[name][..., parts[number].caps][..., places, :, :] = answer[name]
    return result_of(run, grid, Curves(labels, **arrays))


def _places(answer: Message, category_ids: Ints) -> Ints:
    return np.searchsorted(category_ids, np.array(answer["categories"], np.int64))
