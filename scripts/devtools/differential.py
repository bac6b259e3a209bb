"""Compare the engine with pycocotools, cell for cell, on generated runs."""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from devtools.hurtful import differing_cells


def main():
    parser = argparse.ArgumentParser(prog="scripts/differential", description=__doc__)
    parser.add_argument("--runs", type=int, default=20_000)
    parser.add_argument("--first-seed", type=int, default=1_000_000)
    parser.add_argument("--task", choices=("bbox", "segm", "keypoints"), default="bbox")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.runs)
    os.environ["OMP_NUM_THREADS"] = "1"  # the processes share the cores
    with ProcessPoolExecutor() as pool:
        outcomes = list(pool.map(partial(differing_cells, task=given.task, device=given.device), seeds, chunksize=100))
    failed = [seed for seed, (differing, _) in zip(seeds, outcomes, strict=True) if differing]
    differing, compared = map(sum, zip(*outcomes, strict=True))
    print(f"{given.task}: {given.runs:,} runs, {compared:,} cells, {differing:,} differing")
    if failed:
        sys.exit(f"seeds that differ: {failed[:20]}")


if __name__ == "__main__":
    main()
