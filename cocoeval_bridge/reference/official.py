"""pycocotools' Result for a run."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from cocoeval_bridge.findings import refusal
from cocoeval_bridge.options import Reference
from cocoeval_bridge.reference.pool import Message, Pool, worker_count
from cocoeval_bridge.reference.shards import Shard, parameters, plan, whole
from cocoeval_bridge.result import Grid, Result
from cocoeval_bridge.run import Run

Progress = Callable[[float], None]
WORTH_WORKERS = 4_000  # objects and detections; a smaller run is done before a worker has started
RECALL_SAMPLES = 101


def pycocotools_version() -> str:
    return version("pycocotools")


def official_result(run: Run, grid: Grid | None = None, mode: Reference = "sharded") -> Result:
    """Score with pycocotools and wait for it."""
    with started(run, grid or Grid.official(run.task), mode) as finish:
        return finish(lambda share: None)


@contextmanager
def started(run: Run, grid: Grid, mode: Reference) -> Iterator[Callable[[Progress], Result]]:
    """Set pycocotools going, and give the function that waits for it. Leaving the block ends the workers."""
    shards = [whole(run)] if mode == "plain" else plan(run, grid, worker_count())
    with _answered([partial(shard.job, run, grid) for shard in shards], run) as answers:
        yield partial(_collect, run, grid, shards, answers)


def on_files_as_they_are(run: Run, grid: Grid, truth: Path, results: Path) -> Result | str:
    """What plain pycocotools makes of the user's own two files: a Result, or the error that it stops with."""
    job = {"truth": str(truth), "results": str(results), "task": run.task, "params": parameters(run, grid)}
    with _answered([lambda: job], run) as answers:
        answer = next(iter(answers))[1]
    return answer.get("error") or Result(run.task, grid.class_names(run.classes.names), grid, **answer)


@contextmanager
def _answered(jobs: list[Callable[[], Message]], run: Run) -> Iterator[Iterable[tuple[int, Message]]]:
    if len(run.objects) + len(run.detections) < WORTH_WORKERS:
        from cocoeval_bridge.reference.worker import answer

        yield enumerate(answer(job()) for job in jobs)
        return
    pool = Pool(jobs, worker_count())
    try:
        yield pool.answers()
    finally:
        pool.close()


def _collect(
    run: Run, grid: Grid, shards: list[Shard], answers: Iterable[tuple[int, Message]], progress: Progress
) -> Result:
    names = grid.class_names(run.classes.names)
    cells = (len(names), len(grid.areas), len(grid.max_dets))
    precision, scores = (np.full((len(grid.iou), RECALL_SAMPLES, *cells), -1.0) for _ in range(2))
    recall = np.full((len(grid.iou), *cells), -1.0)
    done, total = 0.0, sum(shard.cost for shard in shards)
    for number, answer in answers:
        if "error" in answer:
            raise refusal("reference-failed", f"pycocotools stopped with {answer['error']}. There is no verdict.")
        shard = shards[number]
        precision[shard.thresholds, :, shard.classes] = answer["precision"]
        scores[shard.thresholds, :, shard.classes] = answer["scores"]
        recall[shard.thresholds, shard.classes] = answer["recall"]
        done += shard.cost
        progress(done / total)
    return Result(run.task, names, grid, precision, recall, scores)
