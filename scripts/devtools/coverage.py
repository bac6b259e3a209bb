"""Draw many validation sets from one large population, and count how often the 95% interval holds its AP."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch

import cocoeval_bridge as cb
from cocoeval_bridge.analysis.uncertainty import resample
from devtools.measure import heading, row
from devtools.workloads import Shape, as_coco

POPULATION = 100_000
SETTINGS = ((20, 3), (100, 3), (1000, 3), (128, 80), (1000, 80), (5000, 80))  # images, classes


@cache
def population(classes):
    """Two models on the same images: the second is the first with noisier scores."""
    first = cb.load(*as_coco(Shape(POPULATION, classes, 7.3, 25), 0))
    noise = np.random.default_rng(1).lognormal(0, 0.6, len(first.detections))
    runs = (first, replace(first, detections=replace(first.detections, scores=first.detections.scores * noise)))
    results = [cb.score(run) for run in runs]
    return runs, [each.stats["AP"] for each in results], results[0].class_stats()["AP"]


def trial(images, classes, replicates, seed):
    """Whether the intervals hold the true AP, each class's AP, and the two models' difference; and AP's error."""
    runs, true_ap, true_class_ap = population(classes)
    chosen = np.sort(np.random.default_rng(seed).choice(POPULATION, images, replace=False))
    samples = [run.on_images(chosen) for run in runs]
    (first, by_class), (second, _) = (resample(run, cb.score(run), replicates, seed, lambda _: None) for run in samples)

    def holds(spread, truth):
        bounds = spread.interval(lowest=-1)
        return np.nan if bounds is None else bounds[0] <= truth <= bounds[1]

    return (
        holds(first["AP"], true_ap[0]),
        np.nanmean(list(map(holds, by_class, true_class_ap))),
        holds(second["AP"] - first["AP"], true_ap[1] - true_ap[0]),
        first["AP"].estimate - true_ap[0],
    )


def main():
    parser = argparse.ArgumentParser(prog="scripts/interval-coverage", description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--replicates", type=int, default=50)
    given = parser.parse_args()
    title = f"{given.trials} trials of {given.replicates} replicates"
    heading(title, "images", "classes", "AP", "a class's AP", "a paired difference", "mean error of AP itself")
    with ProcessPoolExecutor(initializer=torch.set_num_threads, initargs=(1,)) as pool:
        for images, classes in SETTINGS:
            *shares, bias = np.mean(
                list(pool.map(partial(trial, images, classes, given.replicates), range(given.trials))), axis=0
            )
            row(f"{images:,}", classes, *(f"{each:.0%}" for each in shares), f"{bias:+.4f}")


if __name__ == "__main__":
    main()
