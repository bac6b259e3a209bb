"""What the boxes themselves say about a reading: confident detections lie on objects, and name their classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cocoeval_bridge.core.boxes import overlap_ratio, shared_length
from cocoeval_bridge.core.ragged import Floats, Ints, expand, group_starts, offsets_of
from cocoeval_bridge.core.run import Detections, Objects, Shapes
from cocoeval_bridge.loading.truth import Truth

MOST_PAIRS = 300_000
NEAR, ON_OBJECT = 0.3, 0.45  # IoUs: from the first a box counts for a frame, from the second its class counts


def confident(scores: Floats, image: Ints, objects: Objects, most: int) -> Ints:
    """About as many of the best detections as there are objects; if that passes `most`, those of some images only."""
    count = max(len(objects), 30)
    rows = np.arange(min(len(scores), count))
    if count < len(scores):
        step = 7 if count > 5_000 else 1  # a sample finds the cut well enough
        rows = np.flatnonzero(scores >= np.partition(scores[::step], -(count // step))[-(count // step)])
    return on_some_images(rows, image, most)


def on_some_images(rows: Ints, image: Ints, most: int, thinned: bool = True) -> Ints:
    """About `most` of `rows` at most, in whole images. Images that hold far more are `thinned`."""
    if len(rows) > most:
        own, step = image if len(rows) == len(image) else image[rows], len(rows) // most + 1
        is_kept = np.zeros(own.max() + 2, bool)
        is_kept[own[0] % step :: step] = True
        rows = rows[is_kept[own]]
    return rows[:: len(rows) // (2 * most) + 1] if thinned else rows


class Neighbours:
    """Detections on `image` (-1 for none), each paired with every object of any class on its image.

    Where that makes more than about `most_pairs`, only a sample of the objects takes part.
    """

    def __init__(self, objects: Shapes, image: Ints, most_pairs: int = MOST_PAIRS) -> None:
        by_image = np.argsort(image, kind="stable")
        offsets = offsets_of(np.bincount(image + 1, minlength=objects.image.max(initial=0) + 2))[1:]
        counts = np.diff(offsets)[objects.image]
        self.objects = np.flatnonzero(counts)  # those that have a detection on their image
        self.objects = self.objects[:: int(counts.sum()) // most_pairs + 1]
        # Each pair's object, as a place in `self.objects`.
        self._owner, place = expand(offsets[objects.image[self.objects]], counts[self.objects])
        self.object, self.detection = self.objects[self._owner], by_image[place]  # of each pair
        self._starts, self._total = offsets_of(counts[self.objects])[:-1], len(objects)
        self._boxes = objects.boxes.take(self.objects, axis=0).T.copy()

    def overlap(self, boxes: Floats) -> Floats:
        """Each pair's IoU, [..., pairs], from the detections' pixel xywh `boxes` [..., N, 4]."""
        own, other = np.moveaxis(boxes, -1, 0), self._boxes

        def shared(axis: int, detection: Ints, objects: Ints) -> Floats:
            first = own[axis].take(detection, axis=-1), (own[axis] + own[axis + 2]).take(detection, axis=-1)
            return shared_length(first, (other[axis].take(objects), (other[axis] + other[axis + 2]).take(objects)), np)

        overlap = shared(0, self.detection, self._owner)
        pairs = np.flatnonzero(overlap if overlap.ndim == 1 else overlap.any(axis=0))  # most drop out on one axis
        detection, objects = self.detection[pairs], self._owner[pairs]
        areas = np.abs(own[2] * own[3]).take(detection, axis=-1), np.abs(other[2] * other[3]).take(objects)
        overlap[..., pairs] = overlap_ratio(overlap[..., pairs] * shared(1, detection, objects), *areas, np)
        return overlap

    def best(self, values: NDArray[Any]) -> NDArray[Any]:
        """For each of `self.objects`, the highest of its pairs' values [..., pairs]."""
        return np.maximum.reduceat(values, self._starts, axis=-1) if len(self._starts) else values

    def nearness(self, boxes: Floats) -> Floats:
        """For each of `self.objects`, how far its best IoU lies above NEAR."""
        return (self.best(self.overlap(boxes)) - NEAR).clip(min=0)

    def evidence(self, boxes: Floats) -> Floats:
        """`nearness` for all objects, which is the evidence for a reading of the geometry."""
        found = np.zeros(self._total)
        found[self.objects] = self.nearness(boxes)
        return found


@dataclass(frozen=True)
class Sightings:
    """Pairs of a detection and an object that it lies on, in the objects' order."""

    examined: int  # detections
    detection: Ints
    object: Ints

    def __len__(self) -> int:
        return len(self.detection)

    def best_for_each_object(self, scores: Floats) -> "Sightings":
        order = np.lexsort((-scores[self.detection], self.object))
        kept = order[group_starts(self.object[order])]
        return Sightings(self.examined, self.detection[kept], self.object[kept])


def sightings(objects: Objects, found: Detections, rows: Ints) -> Sightings:
    """Of detections `rows`."""
    near = Neighbours(objects, found.image[rows])
    overlap = near.overlap(found.boxes.take(rows, axis=0))
    on = np.flatnonzero(overlap >= ON_OBJECT)
    return Sightings(len(rows), rows[near.detection[on]], near.object[on])


def agreement(said: Ints, true: Ints, truth: Truth) -> Floats:
    """The evidence for a reading of the classes: whether each object's class was said, less the chance of that.

    So a model that says one class throughout is no evidence, whichever class that is taken to be.
    """
    share = np.bincount(truth.objects.label, minlength=len(truth.classes)) / max(len(truth.objects), 1)
    return (said == true) - np.where(said >= 0, share[said.clip(min=0)], 0)
