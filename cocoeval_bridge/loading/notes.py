"""Checks of a run that is read: what would make its number misleading."""

import re

import numpy as np

from cocoeval_bridge.benchmarks import statistics
from cocoeval_bridge.core.findings import Findings, counted, listed
from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.formats.dota import PATCH_NAME
from cocoeval_bridge.loading.evidence import Sightings
from cocoeval_bridge.loading.truth import Truth

FEW_IMAGES = 50
FEW_OBJECTS = 10
IMBALANCE = 100  # objects of the commonest class for each of the rarest
HIGH_FLOOR = 0.1  # a lowest score that shows a confidence cut
UNCOVERED_SHARE = 0.1  # of the labelled images, with no detection
ZEROED_SHARE = 0.1  # of the keypoints, at (0, 0)
LITTLE_OVERLAP = 0.05  # the share of confident detections that lie on an object
IGNORE_LIKE = re.compile(r"(?<![a-z])(ignored?|ignored?regions?|don.?t.?care|do.not.care)(?![a-z])", re.IGNORECASE)


def check_overlap(name: str, seen: Sightings, truth: Truth, findings: Findings) -> None:
    hits = np.count_nonzero(np.bincount(seen.detection))
    if seen.examined >= 10 and len(truth.objects) >= 10 and hits < LITTLE_OVERLAP * seen.examined:
        findings.add(
            "little-overlap",
            f"{name}: only {hits} of its {seen.examined:,} most confident detections lie on any object. Unless the "
            "model is untrained, check the box format, the image size and that the images are these.",
        )


def check_run(name: str, run: Run, findings: Findings) -> None:
    _check_classes(name, run, findings)
    _check_coverage(name, run, findings)
    _check_sample(run, findings)
    _check_patches(run, findings)
    _check_keypoints(name, run, findings)


def _check_keypoints(name: str, run: Run, findings: Findings) -> None:
    points = run.detections.keypoints
    if points is None or not len(points):
        return
    zeroed = (points[::7, :, :2] == 0).all(axis=2).mean()  # a sample will do
    if zeroed > ZEROED_SHARE:
        findings.add(
            "zeroed-keypoints",
            f"{name}: {zeroed:.0%} of the keypoints are at (0, 0), where Ultralytics up to 8.3.159 puts unsure ones in "
            "text files. They count as far off; that run's predictions.json has their real places.",
        )


def _check_classes(name: str, run: Run, findings: Findings) -> None:
    names = run.classes.names
    labels = (run.objects.label[~run.objects.crowd], run.detections.label)
    labelled, detected = (np.bincount(each, minlength=len(names)) > 0 for each in labels)
    if regions := [repr(names[row]) for row in np.flatnonzero(labelled).tolist() if IGNORE_LIKE.search(names[row])]:
        findings.add(
            "ignore-class",
            f"The class {listed(regions)} seems to mark regions to ignore, yet it is scored and averaged in like any "
            "other. If so, take its objects out, or mark them `iscrowd` in the classes that they may hide.",
        )
    if len(run.detections) and len(unfound := np.flatnonzero(labelled & ~detected)):
        findings.add(
            "undetected-classes",
            f"{name} has no detection of {counted(len(unfound), 'class')} with objects "
            f"({listed((names[row] for row in unfound.tolist()), len(unfound))}). Each counts in the mean with AP 0.",
        )


def _check_coverage(name: str, run: Run, findings: Findings) -> None:
    if not len(run.detections):
        return
    labelled, covered = (
        np.bincount(each.image, minlength=len(run.images)) > 0 for each in (run.objects, run.detections)
    )
    uncovered = np.flatnonzero(labelled & ~covered)
    if len(uncovered) >= max(2, UNCOVERED_SHARE * labelled.sum()):
        names = listed((run.images.names[row] for row in uncovered.tolist()), len(uncovered), 3)
        findings.add(
            "partial-coverage",
            f"{name} has nothing for {len(uncovered):,} of the {counted(labelled.sum(), 'labelled image')} "
            f"({names}), whose objects count as missed. If the model ran on part of the split, "
            "list that part with --subset.",
        )
    floor = run.detections.scores.min()
    if HIGH_FLOOR <= floor <= 1 and len(run.detections) >= 10:
        findings.add(
            "confidence-floor",
            f"{name}: no score is below {floor:.3g}. A confidence cut ends the curves early and costs AP; published "
            "numbers use conf=0.001.",
        )


def _check_patches(run: Run, findings: Findings) -> None:
    if all(map(PATCH_NAME.search, run.images.names)):
        findings.add(
            "patches",
            f"The images are patches of larger ones ({run.images.names[0]}). Objects repeat or are cut where patches "
            "meet, so this number is not comparable with results on whole images, such as DOTA's. For those, merge the "
            "predictions and score them against the whole images' labels.",
        )


def _check_sample(run: Run, findings: Findings) -> None:
    if len(run.images) < FEW_IMAGES:
        findings.add(
            "few-images",
            f"Only {counted(len(run.images), 'image')}: verify --bootstrap 1000 shows how far AP can move.",
        )
    counts, names = np.bincount(run.objects.label[~run.objects.crowd], minlength=len(run.classes)), run.classes.names
    present = np.flatnonzero(counts)
    weigh_alike = not statistics(run.task, Grid(), run.benchmark)["AP50"].is_weighted
    rarest = present[np.argsort(counts[present], kind="stable")]
    if len(few := rarest[counts[rarest] < FEW_OBJECTS]):
        findings.add(
            "few-objects",
            f"Under {FEW_OBJECTS} objects in {counted(len(few), 'class')} "
            f"({listed((names[row] for row in few), shown=3)}). "
            f"Their AP is coarse{', yet each weighs as much in the mean as any class' if weigh_alike else ''}.",
        )
    if weigh_alike and len(present) and counts.max() >= IMBALANCE * counts[rarest[0]]:
        findings.add(
            "class-imbalance",
            f"{names[int(counts.argmax())]} has {counts.max():,} objects and {names[rarest[0]]} has "
            f"{counts[rarest[0]]:,}; the mean weighs them alike.",
        )
