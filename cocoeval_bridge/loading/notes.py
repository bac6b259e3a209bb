"""Checks of a run that is read: what would make its number misleading."""

import numpy as np

from cocoeval_bridge.core.boxes import from_corners
from cocoeval_bridge.core.findings import Findings, counted, listed
from cocoeval_bridge.core.run import Detections, Run
from cocoeval_bridge.loading.evidence import Sightings, confident, decisive, sightings
from cocoeval_bridge.loading.truth import Truth

FEW_IMAGES = 50
FEW_OBJECTS = 10
IMBALANCE = 100
HIGH_FLOOR = 0.1
UNCOVERED_SHARE = 0.1
ZEROED_SHARE = 0.1
LITTLE_OVERLAP = 0.05


def check_geometry(name: str, found: Detections, truth: Truth, seen: Sightings, findings: Findings) -> None:
    """Notes on boxes that may not be pixel xywh."""
    if not len(found):
        return
    rows = confident(found.scores, truth.objects, 2000) if len(seen) < seen.examined / 2 else np.arange(0)
    boxes, sizes = found.boxes[rows], truth.images.sizes[found.image[rows]]
    if len(rows) and np.abs(boxes).max() <= 1.5 < truth.objects.boxes.max(initial=0):
        findings.add(
            "boxes-look-normalised", f"{name}: every box lies within 0 to 1, but `bbox` is in pixels. Scale them."
        )
    elif len(rows) > 2 and (boxes[:, 2:] >= boxes[:, :2]).all():
        support = [
            len(sightings(truth.objects, rows, found.image[rows], each)) for each in (from_corners(boxes), boxes)
        ]
        overhang = ((boxes[:, :2] + boxes[:, 2:] > 1.05 * sizes) & (sizes > 0)).any(axis=1).mean()
        if decisive(support[0], support[1] / 2) or overhang > 0.3:
            message = "the boxes look like corners, but `bbox` is [left, top, width, height]. Subtract left and top."
            findings.add("boxes-look-xyxy", f"{name}: {message}")
    if seen.examined >= 10 and len(truth.objects) >= 10 and len(seen) < LITTLE_OVERLAP * seen.examined:
        findings.add(
            "little-overlap",
            f"{name}: only {len(seen)} of its {seen.examined:,} most confident detections lie on any "
            "object. Unless the "
            "model is untrained, check the box format, the image size and that the images are these.",
        )


def check_run(name: str, run: Run, findings: Findings) -> None:
    _check_not_labels(name, run, findings)
    _check_coverage(name, run, findings)
    _check_sample(run, findings)
    points = run.detections.keypoints
    if points is not None and len(points) and (zeroed := (points[::7, :, :2] == 0).all(axis=2).mean()) > ZEROED_SHARE:
        findings.add(
            "zeroed-keypoints",
            f"{name}: {zeroed:.0%} of the keypoints are at (0, 0), where Ultralytics up to 8.3.159 puts unsure ones in "
            "text files. They count as far off; that run's predictions.json has their real places.",
        )


def _check_not_labels(name: str, run: Run, findings: Findings) -> None:
    objects, found = run.objects, run.detections
    if len(found) < 5 or len(found) not in (len(objects), (~objects.crowd).sum()) or (found.scores != 1).any():
        return
    seen = sightings(objects, np.arange(len(found)), found.image, found.boxes)
    if (seen.overlap > 0.99).sum() >= 0.95 * seen.examined:
        findings.add(
            "labels-as-predictions", f"{name} is the labels themselves, each with score 1. Give the model's output."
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
            f"({names}), whose "
            "objects count as missed. If the model ran on part of the split, list that part with --subset.",
        )
    floor = run.detections.scores.min()
    if HIGH_FLOOR <= floor <= 1 and len(run.detections) >= 10:
        findings.add(
            "confidence-floor",
            f"{name}: no score is below {floor:.3g}. A confidence cut ends the curves early and costs AP; published "
            "numbers use conf=0.001.",
        )


def _check_sample(run: Run, findings: Findings) -> None:
    if len(run.images) < FEW_IMAGES:
        findings.add(
            "few-images",
            f"Only {counted(len(run.images), 'image')}: verify --bootstrap 1000 shows how far AP can move.",
        )
    counts, names = np.bincount(run.objects.label[~run.objects.crowd], minlength=len(run.classes)), run.classes.names
    present = np.flatnonzero(counts)
    rarest = present[np.argsort(counts[present], kind="stable")]
    if len(few := rarest[counts[rarest] < FEW_OBJECTS]):
        findings.add(
            "few-objects",
            f"Under {FEW_OBJECTS} objects in {counted(len(few), 'class')} "
            f"({listed((names[row] for row in few), shown=3)}). "
            "Their AP is coarse, yet each weighs as much in the mean as any class.",
        )
    if len(present) and counts.max() >= IMBALANCE * counts[rarest[0]]:
        findings.add(
            "class-imbalance",
            f"{names[int(counts.argmax())]} has {counts.max():,} objects and {names[rarest[0]]} has "
            f"{counts[rarest[0]]:,}; the "
            "mean weighs them alike.",
        )
