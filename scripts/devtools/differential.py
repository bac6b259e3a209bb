"""Compare the engine with pycocotools, cell for cell, on generated runs."""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import cocoeval_bridge as cb
from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.reference.official import official_result
from cocoeval_bridge.tasks import TASKS
from devtools import hurtful, turned


def differing_cells(seed, task="bbox", device="cpu", benchmark="coco"):
    """(cells that differ, cells compared). Where plain COCOeval cannot score the run, our subclass of it does."""
    if task != "obb":
        return hurtful.differing_cells(seed, task, device)
    truth, results, loading, scoring = turned.make(seed)
    scoring |= {} if benchmark == "coco" else {"max_dets": None}
    run = cb.load(truth, results, benchmark=benchmark, **loading)
    ours = cb.score(run, device=device, **scoring)
    theirs = official_result(run, ours.grid, "plain")
    return hurtful.cells_apart(ours, {name: getattr(theirs, name) for name in ("precision", "recall", "scores")})


def main():
    parser = argparse.ArgumentParser(prog="scripts/differential", description=__doc__)
    parser.add_argument("--runs", type=int, default=20_000)
    parser.add_argument("--first-seed", type=int, default=1_000_000)
    parser.add_argument("--task", choices=TASKS, default="bbox")
    parser.add_argument("--benchmark", choices=BENCHMARKS, default="coco")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.runs)
    os.environ["OMP_NUM_THREADS"] = "1"  # the processes share the cores
    compare = partial(differing_cells, task=given.task, device=given.device, benchmark=given.benchmark)
    with ProcessPoolExecutor() as pool:
        outcomes = list(pool.map(compare, seeds, chunksize=100))
    failed = [seed for seed, (differing, _) in zip(seeds, outcomes, strict=True) if differing]
    differing, compared = map(sum, zip(*outcomes, strict=True))
    print(f"{given.task}, {given.benchmark}: {given.runs:,} runs, {compared:,} cells, {differing:,} differing")
    if failed:
        sys.exit(f"seeds that differ: {failed[:20]}")


if __name__ == "__main__":
    main()
