"""Draw many validation sets from one population, and count how often the 95% interval holds their average."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch

import cocoeval_bridge as cb
from cocoeval_bridge.analysis.uncertainty import difference_interval, resample
from cocoeval_bridge.core.process_state import warnings_ignored
from devtools.measure import heading, row
from devtools.workloads import Shape, as_coco

POPULATION = 100_000
SETTINGS = ((20, 3), (100, 3), (1000, 3), (128, 80), (1000, 80), (5000, 80))  # images, classes
SEEDS = 3


@cache
def population(classes):
    """Two models on the same images: the second is the first with noisier scores."""
    first = cb.load(*as_coco(Shape(POPULATION, classes, 7.3, 25), 0))
    return first, with_noisier_scores(first, np.random.default_rng(1), 0.6)


def with_noisier_scores(run, rng, noise):
    scores = run.detections.scores * rng.lognormal(0, noise, len(run.detections))
    return replace(run, detections=replace(run.detections, scores=scores))


def trial(images, classes, replicates, seed):
    """Rows of estimate, low and high: for AP, two models' difference, two groups of seeds' and each class's AP."""
    rng = np.random.default_rng([seed, images])
    chosen = np.sort(rng.choice(POPULATION, images, replace=False))
    samples = [run.on_images(chosen) for run in population(classes)]

    def spreads(run):
        by_name, by_class = resample(run, cb.score(run, max_dets=100), replicates, seed, lambda _: None, ["AP"])
        return by_name["AP"], by_class

    (first, by_class), (second, _) = map(spreads, samples)
    # A training seed changes single detections, and also how good the model is as a whole.
    seeds = [spreads(with_noisier_scores(samples[0], rng, rng.normal(0.8, 0.15)))[0] for _ in range(2 * SEEDS)]
    found = [
        (first.estimate, first.interval()),
        (second.estimate - first.estimate, difference_interval([first], [second])),
        (0, difference_interval(seeds[:SEEDS], seeds[SEEDS:])),
        *((each.estimate, each.interval()) for each in by_class),
    ]
    return [(estimate, *(interval or (np.nan, np.nan))) for estimate, interval in found]


def main():
    parser = argparse.ArgumentParser(prog="scripts/interval-coverage", description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--replicates", type=int, default=50)
    given = parser.parse_args()
    columns = ("AP", "a paired difference", "a class's AP", "equal methods called different", "AP reads high by")
    heading(f"{given.trials} trials of {given.replicates} replicates", "images", "classes", *columns)
    with ProcessPoolExecutor(initializer=torch.set_num_threads, initargs=(1,)) as pool, warnings_ignored():
        for images, classes in SETTINGS:
            trials = list(pool.map(partial(trial, images, classes, given.replicates), range(given.trials)))
            estimate, low, high = np.moveaxis(trials, 2, 0)
            average = np.nanmean(estimate, axis=0)
            holds = np.where(np.isnan(low), np.nan, (low <= average) & (average <= high))
            ap, paired, seeds = np.nanmean(holds[:, :3], axis=0)
            shares = (f"{each:.1%}" for each in (ap, paired, np.nanmean(holds[:, 3:]), 1 - seeds))
            bias = average[0] - pool.submit(population_ap, classes).result()
            row(f"{images:,}", classes, *shares, f"{bias:+.4f}")


def population_ap(classes):
    return cb.score(population(classes)[0]).stats["AP"]


if __name__ == "__main__":
    main()
