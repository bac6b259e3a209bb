"""Runs that no reading can mend: the files hold something other than one model's detections and plain labels."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from cocoeval_bridge.core.findings import Findings, Place, counted
from cocoeval_bridge.core.run import Detections, Objects, Run
from cocoeval_bridge.loading.evidence import Neighbours, confident, on_some_images, sightings
from cocoeval_bridge.loading.reruns import SAME_OBJECT, check_one_run
from cocoeval_bridge.loading.rule import PROBABLE, lead
from cocoeval_bridge.tasks import TASKS

SAMPLE = 2_000
ENOUGH = 5  # fewer rows than this are an example, not a pattern
CERTAIN = (1, 100)  # the scores that people give labels to pass them as detections


def check_not_spoiled(name: str, run: Run, files: Mapping[str, str], findings: Findings) -> None:
    """`files` names each image's own file of predictions, if there are such."""
    _check_crowds(run, findings)
    if len(run.detections):
        _check_not_labels(name, run, findings)
        if _are_gathered_on_one_image(run):
            image = run.images.ids[run.detections.image[0]]
            message = f"all its detections are on image {image!r}, yet they fit the objects of the other images."
            findings.add("one-image-id", f"{name}: {message} Write each detection's own `image_id`.")
        else:
            check_one_run(name, run, files, findings)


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
    found, objects, task = run.detections, run.objects, TASKS[run.task]
    if (top := found.scores.max()) not in CERTAIN or len(certain := np.flatnonzero(found.scores == top)) < ENOUGH:
        return
    found = found.take(on_some_images(certain, found.image, SAMPLE))
    near = Neighbours(objects, found.image)
    is_copy = (np.abs(found.boxes[near.detection] - objects.boxes[near.object]) < 1).all(axis=1)  # rounding aside
    is_copy &= near.overlap(found.boxes) > 0.9
    if not task.only_boxes:  # a result need not bring its label's box
        own, other = task.own_area(found)[near.detection], task.own_area(objects)[near.object]
        is_copy |= (own == other) & (own > 0)
    if near.best(is_copy).sum() >= max(ENOUGH, 0.5 * min(len(found), len(near.objects))):
        message = f"holds the labels themselves, each with score {top:g}. Give the model's output alone."
        findings.add("labels-as-predictions", f"{name} {message}")


def _are_gathered_on_one_image(run: Run) -> bool:
    """Whether the detections of all images were written with one image's id."""
    found, objects, image = run.detections, run.objects, run.detections.image[0]
    if found.image[-1] != image or (found.image != image).any():
        return False
    elsewhere = np.flatnonzero(objects.image != image)
    if len(elsewhere) < ENOUGH or len(found) < len(np.unique(objects.image)):
        return False
    gathered = replace(objects.take(elsewhere), image=np.full(len(elsewhere), image))
    rows = confident(found.scores, found.image, objects, len(found))
    near = Neighbours(gathered, found.image[rows])
    has_class = found.label[rows][near.detection] == gathered.label[near.object]
    hit = (near.overlap(found.boxes[rows]) >= SAME_OBJECT) & has_class
    return len(np.unique(near.object[hit])) >= max(2, 0.25 * len(near.objects))
