"""Compare the engine with pycocotools, cell for cell, on generated runs."""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

import cocoeval_bridge as cb
from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.diff.cells import compare_arrays
from cocoeval_bridge.reference.official import official_result
from cocoeval_bridge.tasks import TASKS
from devtools import filtered, hurtful, turned


def differing_cells(seed, task="bbox", device="cpu", benchmark="coco"):
    """(cells that differ, cells compared). Where plain COCOeval cannot score the run, our subclass of it does."""
    if task != "obb" and benchmark == "coco":
        return hurtful.differing_cells(seed, task, device)
    if benchmark == "visdrone":
        truth, results, loading, scoring = filtered.for_visdrone(seed)
    else:
        truth, results, loading, scoring = turned.make(seed) if task == "obb" else filtered.for_lvis(seed, task)
    scoring |= {"max_dets": None} if benchmark.startswith("dota") else {}
    run = cb.load(truth, results, benchmark=benchmark, **loading)
    if benchmark == "visdrone":  # as from its own files, whose rows stay unsorted
        run = replace(run, detections=cb.load(truth, results, **loading).detections)
    ours = cb.score(run, device=device, sizes=[2, 32] if seed % 3 == 0 else None, **scoring)
    diff = compare_arrays(official_result(run, ours.grid, "plain" if seed % 2 else "sharded"), ours)
    return diff.differing, diff.compared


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
