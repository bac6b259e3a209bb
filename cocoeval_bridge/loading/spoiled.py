"""Runs that no reading can mend: the files hold something other than one model's detections and plain labels."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from cocoeval_bridge.core.findings import Findings, Place, counted, listed
from cocoeval_bridge.core.ragged import Bools, Ints, group_starts
from cocoeval_bridge.core.run import Detections, Objects, Run
from cocoeval_bridge.loading.evidence import NEAR, Neighbours, confident, on_some_images, sightings
from cocoeval_bridge.loading.rule import PROBABLE, lead

SAMPLE = 2_000
ENOUGH = 5  # fewer rows than this are an example, not a pattern
SAME_BOX, SAME_OBJECT = 0.99, 0.7  # IoUs; non-maximum suppression leaves no two boxes of a class above the second
RERUN = "Delete the predictions and run the model again, with each image listed once."


def check_not_spoiled(name: str, run: Run, files: Mapping[str, str], findings: Findings) -> None:
    """`files` names each image's own file of predictions, if there are such."""
    _check_crowds(run, findings)
    if len(run.detections):
        _check_not_labels(name, run, findings)
        if not (_check_not_on_one_image(name, run, findings) or _check_not_doubled(name, run, files, findings)):
            _check_not_appended(name, run, findings)


def check_not_track_ids(found: Detections, place: Place, objects: Objects, findings: Findings) -> None:
    """Whole numbers in the score's place are percentages if they start well above 1, or rank the hits first."""
    scores = found.scores
    if not len(scores) or scores.max() <= 1 or (scores != np.floor(scores)).any():
        return
    rows = on_some_images(np.arange(len(found)), found.image, SAMPLE)
    hits = np.isin(rows, sightings(objects, found, rows).detection)
    ranks_hits = lead((hits - hits.mean()) * (scores[rows] - scores[rows].mean())) >= PROBABLE
    if scores.max() > 100 or not (scores.min() >= 10 or (scores.max() >= 20 and ranks_hits)):
        message = "and every other row end in a whole number: a track id, not a score. Validate with save_conf=True."
        findings.add("track-ids", f"{place(int(np.argmax(scores)))} {message}")


def _check_crowds(run: Run, findings: Findings) -> None:
    """If all are crowds there is no number to spoil, which scoring refuses for itself."""
    crowds = int(run.objects.crowd.sum())
    if run.source.label_format.is_pycocotools_own and crowds >= ENOUGH and 0.6 < crowds / len(run.objects) < 1:
        findings.add(
            "mostly-crowds",
            f"{crowds:,} of the {counted(len(run.objects), 'annotation')} have `iscrowd` 1, so they need not be found "
            "and AP rests on the others. Some exporters mark every RLE mask so. Set it to 0 on ordinary objects.",
        )


def _check_not_labels(name: str, run: Run, findings: Findings) -> None:
    certain = np.flatnonzero(run.detections.scores == 1)
    if len(certain) < max(ENOUGH, 0.2 * len(run.objects)):
        return
    rows = on_some_images(certain, run.detections.image, SAMPLE)
    near = Neighbours(run.objects, run.detections.image[rows])
    copied = (near.nearness(run.detections.boxes[rows]) > SAME_BOX - NEAR).sum()
    if copied >= max(ENOUGH, 0.5 * min(len(rows), len(near.objects))):
        message = "holds the labels themselves, each with score 1. Give the model's output alone."
        findings.add("labels-as-predictions", f"{name} {message}")


def _check_not_on_one_image(name: str, run: Run, findings: Findings) -> bool:
    found, objects, image = run.detections, run.objects, run.detections.image[0]
    if found.image[-1] != image or (found.image != image).any():
        return False
    elsewhere = np.flatnonzero(objects.image != image)
    if len(elsewhere) < ENOUGH or len(found) < len(np.unique(objects.image)):
        return False
    gathered = replace(objects.take(elsewhere), image=np.full(len(elsewhere), image))
    rows = confident(found.scores, found.image, objects, len(found))
    near = Neighbours(gathered, found.image[rows])
    hit = (near.overlap(found.boxes[rows]) >= SAME_OBJECT) & (
        found.label[rows][near.detection] == gathered.label[near.object]
    )
    if len(np.unique(near.object[hit])) < max(2, 0.25 * len(near.objects)):
        return False
    message = (
        f"all its detections are on image {run.images.ids[image]!r}, yet they fit the objects of the other images."
    )
    findings.add("one-image-id", f"{name}: {message} Write each detection's own `image_id`.")
    return True


def _check_not_doubled(name: str, run: Run, files: Mapping[str, str], findings: Findings) -> bool:
    """Single repeated detections occur in real runs; an image all of whose detections repeat does not."""
    found, count = run.detections, len(run.images)
    one_score = np.zeros(count)
    one_score[found.image] = found.scores  # any one of each image's: only where it recurs can all recur
    suspects = np.bincount(found.image[found.scores == one_score[found.image]], minlength=count) > 1
    if not suspects.any():
        return False
    rows = np.flatnonzero(suspects[found.image])
    # A number for each row that equal rows share, and others do not but by a freak.
    marks = found.scores[rows] + sum(found.boxes[rows, at] * weight for at, weight in enumerate(np.sqrt([2, 3, 5, 7])))
    marks += found.label[rows] * np.sqrt(11) + found.image[rows] * np.sqrt(13)
    _, first, copies = np.unique(marks, return_index=True, return_counts=True)
    distinct, repeated = (np.bincount(found.image[rows[each]], minlength=count) for each in (first, first[copies > 1]))
    doubled = np.flatnonzero(suspects & (distinct == repeated))
    if not (distinct[doubled] > 1).any() and not (len(doubled) > 1 and np.isin(found.image, doubled).all()):
        return False
    images = (run.images.names[row] for row in doubled.tolist())
    names = listed((files.get(image, image) for image in images), len(doubled), 3)
    message = "all detections repeat, as when a run is saved twice or an image is listed twice."
    findings.add("doubled-run", f"{name}: for {names}, {message} {RERUN}")
    return True


def _check_not_appended(name: str, run: Run, findings: Findings) -> None:
    """Detectors write an image's detections in order, so the order starts over once for each run that was appended."""
    found = run.detections
    rows = on_some_images(np.arange(len(found)), found.image, SAMPLE, thinned=False)
    rows = rows[np.argsort(found.image[rows], kind="stable")]
    image, label = found.image[rows], found.label[rows]
    starts, restarts = group_starts(image), _restarts(image, label, np.diff(found.scores[rows], prepend=np.inf) > 0)
    counts, lengths = np.add.reduceat(restarts, starts), np.diff(starts, append=len(rows))
    usual, images = max(Counter(counts[counts > 0].tolist()).items(), key=lambda pair: pair[1], default=(0, 0))
    if images < max(2, 0.6 * (lengths > max(usual, 1)).sum()):
        return

    # Tiles of one image also start over, but on other objects.
    boxes, part = found.boxes[rows], np.cumsum(restarts)
    near = Neighbours(Objects(image=image, label=label, boxes=boxes, area=found.area[rows], crowd=restarts), image)
    overlap = near.overlap(boxes) * (part[near.object] != part[near.detection])
    twins = np.unique(near.object[(overlap > SAME_OBJECT) & (label[near.object] == label[near.detection])])
    is_orderly = counts.sum() <= 0.3 * (lengths - 1).sum() and len(rows) >= 2 * ENOUGH
    seen_again = len(np.unique(image[near.object[overlap > NEAR]])) >= images / 2
    if (is_orderly and seen_again) or (images > 2 and len(twins) > 0.6 * len(near.objects)):
        times = "once" if usual == 1 else f"{usual} times"
        findings.add(
            "appended-run",
            f"{name}: on most images the scores start over {times}, and the same objects are found "
            f"again, as when one run is appended to another. {RERUN}",
        )


def _restarts(image: Ints, label: Ints, rises: Bools) -> Bools:
    """Where an image's rows leave their order: by falling score, or class by class, whichever they keep better."""
    continues = np.diff(image, prepend=-1) == 0
    change = np.diff(label, prepend=-1)
    by_score, in_class = rises & continues, rises & continues & (change == 0)
    blocks = np.count_nonzero((change != 0) | ~continues)
    if not in_class.any() and blocks == len(np.unique(image * (label.max() + 1) + label)):
        return in_class  # class by class, in some order of the model's own
    return min(by_score, in_class | ((change < 0) & continues), key=np.sum)
