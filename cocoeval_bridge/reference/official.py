"""pycocotools' Result for a run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from cocoeval_bridge.findings import refusal
from cocoeval_bridge.options import Reference
from cocoeval_bridge.reference.pool import Pool, worker_count
from cocoeval_bridge.reference.process import Message
from cocoeval_bridge.reference.shards import Shard, parameters, plan, whole
from cocoeval_bridge.result import Curves, Grid, Result
from cocoeval_bridge.run import Run
from cocoeval_bridge.segments import Ints

Progress = Callable[[float], None]
WORTH_WORKERS = 4_000  # objects and detections; a smaller run is done before a second worker has started
RECALL_SAMPLES = 101
ARRAYS = ("precision", "recall", "scores")


@contextmanager
def workers_for(run: Run) -> Iterator[Pool]:
    """One worker for a small run, which is kept for the next; after a large run, all are ended to free their memory."""
    is_small = len(run.objects) + len(run.detections) < WORTH_WORKERS
    with Pool(1 if is_small else worker_count(), keep_one=is_small) as pool:
        yield pool


def official_result(run: Run, grid: Grid | None = None, mode: Reference = "sharded") -> Result:
    """Score with pycocotools and wait for it."""
    with workers_for(run) as pool:
        return start(pool, run, grid or Grid.official(run.task), mode)(lambda share: None)


def start(pool: Pool, run: Run, grid: Grid, mode: Reference) -> Callable[[Progress], Result]:
    """Set pycocotools going, and give the function that waits for it."""
    shards = [whole(run)] if mode == "plain" else plan(run, grid, pool.size)
    pool.start([partial(shard.job, run, grid) for shard in shards])
    return partial(_collect, run, grid, shards, pool)


def on_files_as_they_are(pool: Pool, run: Run, grid: Grid, truth: Path, results: Path) -> Result | str:
    """What plain pycocotools makes of the user's own two files: a Result, or the error that it stops with."""
    job = {"truth": str(truth), "results": str(results), "task": run.task, "params": parameters(run, grid)}
    pool.start([lambda: job])
    ((_, answer),) = pool.answers()
    if "error" in answer:
        return answer["error"]
    names = list(map(str, answer["categories"]))  # as the file has them, which need not be as we read them
    return Result(run.task, names, grid, Curves(np.arange(len(names)), *(answer[name] for name in ARRAYS)))


def _collect(run: Run, grid: Grid, shards: list[Shard], pool: Pool, progress: Progress) -> Result:
    labels = np.zeros(1, np.int64) if grid.class_agnostic else np.unique(run.objects.label)
    cells = (len(labels), len(grid.areas), len(grid.max_dets))
    precision, scores = (np.full((len(grid.iou), RECALL_SAMPLES, *cells), -1.0) for _ in range(2))
    recall = np.full((len(grid.iou), *cells), -1.0)
    category_ids = np.array(run.classes.ids, np.int64)[labels]
    done, total = 0.0, sum(shard.cost for shard in shards)
    for number, answer in pool.answers():
        if "error" in answer:
            raise refusal("reference-failed", f"pycocotools stopped with {answer['error']}. There is no verdict.")
        shard = shards[number]
        places = labels if grid.class_agnostic else _places(answer, category_ids)
        for name, array in zip(ARRAYS, (precision, recall, scores), strict=True):
            array[shard.thresholds][..., places, :, :] = answer[name]
        done += shard.cost
        progress(done / total)
    return Result(run.task, grid.class_names(run.classes.names), grid, Curves(labels, precision, recall, scores))


def _places(answer: Message, category_ids: Ints) -> Ints:
    return np.searchsorted(category_ids, np.array(answer["categories"], np.int64))
