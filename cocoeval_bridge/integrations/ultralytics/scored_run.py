"""What a validator scored, as a Run with the images and classes of the run that was loaded from the files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from cocoeval_bridge.core.ragged import Bools, Floats, rows_by_key
from cocoeval_bridge.core.run import Detections, Objects, Run, Shapes
from cocoeval_bridge.integrations.ultralytics.observed import Observed
from cocoeval_bridge.integrations.ultralytics.tasks import VALIDATOR_TASKS, Side, ValidatorTask
from cocoeval_bridge.loading.image_join import NameIndex

_Rows = TypeVar("_Rows", bound=Shapes)


@dataclass(frozen=True)
class Scored:
    """What the validator compared, and how each image was fitted into the network's input."""

    run: Run  # in the network's input. An image that was scored again has a further row of `images`.
    gain: Floats  # [images, 2], from the image's pixels to the input's
    pad: Floats
    was_scored: Bools  # [images]

    def in_image_pixels(self, shapes: _Rows) -> _Rows:
        return VALIDATOR_TASKS[self.run.task].unpadded(shapes, self.gain[shapes.image], self.pad[shapes.image])


def scored_run(observed: Observed, saved: Run) -> Scored | None:
    """None if the validator's images cannot be found among `saved`'s."""
    index, images, count = NameIndex(saved.images.names), observed.images or [], len(saved.images)
    fits = [index.find(each.file) for each in images]
    if not images or observed.confidences is None or any(len(each) != 1 for each in fits):
        return None
    rows = np.array([row for (row,) in fits])
    repeats = np.setdiff1d(np.arange(len(rows)), np.unique(rows, return_index=True)[1])
    all_images = saved.images.take(np.r_[np.arange(count), rows[repeats]].astype(np.int64))
    rows[repeats] = count + np.arange(len(repeats))
    gain, pad = np.ones((len(all_images), 2)), np.zeros((len(all_images), 2))
    gain[rows], pad[rows] = [each.gain for each in images], [each.pad for each in images]

    def columns(sides: Sequence[Side]) -> dict[str, Any]:
        image = np.repeat(rows, [len(side["cls"]) for side in sides])
        label = np.concatenate([side["cls"] for side in sides]).astype(np.int64)
        return {"image": image, "label": label} | VALIDATOR_TASKS[saved.task].columns(sides, saved)

    labelled = columns([each.objects for each in images])
    objects = Objects(**labelled, crowd=np.zeros(len(labelled["image"]), bool))
    found = Detections(
        **columns([each.detections for each in images]),
        scores=np.concatenate([each.detections["conf"] for each in images]),
        tie_order=np.argsort(np.argsort(-observed.confidences)),  # the same call on the same array: its very order
    )
    run = replace(saved, images=all_images, objects=objects, detections=found)
    if observed.sigmas:
        run = replace(run, other_sigmas=dict.fromkeys(("by-shape", "stated-or-by-shape"), observed.sigmas))
    was_scored = np.bincount(rows, minlength=len(all_images)) > 0
    return Scored(run, gain, pad, was_scored[:count])


def with_classes_mapped(shapes: _Rows, row_of: dict[int, int]) -> _Rows:
    """From the trainer's class indices to rows of a run's classes. Classes that have none are left out."""
    table = np.full(max([int(shapes.label.max(initial=0)), *row_of]) + 1, -1)
    table[list(row_of)] = list(row_of.values())
    label = table[shapes.label]
    kept = replace(shapes, label=label).take(np.flatnonzero(label >= 0))
    if isinstance(kept, Detections) and kept.tie_order is not None:
        return replace(kept, tie_order=np.argsort(np.argsort(kept.tie_order)))
    return kept


def images_with_other_labels(scored: Objects, saved: Objects, task: ValidatorTask, count: int) -> Bools:
    """[images]: where the two, both in the images' pixels, are not the same objects in some order."""
    differs = np.zeros(count, bool)
    (table, slack), (other_table, _) = task.label_table(scored), task.label_table(saved)
    by_image = zip(rows_by_key(scored.image, count), rows_by_key(saved.image, count), strict=True)
    for image, (own, other) in enumerate(by_image):
        first, second = table[own], other_table[other]
        if len(own) != len(other):
            differs[image] = True
        elif not (np.abs(first - second) <= slack[own, None]).all():
            differs[image] = not all((np.abs(second - table[row]) <= slack[row]).all(axis=1).any() for row in own)
    return differs
