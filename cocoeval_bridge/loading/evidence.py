"""What the boxes themselves say about a reading: confident detections lie on objects."""

from dataclasses import dataclass

import numpy as np

from cocoeval_bridge.core.boxes import box_area, extents_of, overlap_ratio, shared_length
from cocoeval_bridge.core.ragged import Floats, Ints, expand, group_starts, offsets_of
from cocoeval_bridge.core.run import Objects

MOST_DETECTIONS = 20_000
MOST_PAIRS = 300_000
ON_OBJECT = 0.5


@dataclass(frozen=True)
class Sightings:
    """The confident detections that lie on an object, each with the object that it fits best.

    Counting them under two readings of the files shows which is right.
    """

    examined: int
    detection: Ints
    object: Ints
    overlap: Floats

    def __len__(self) -> int:
        return len(self.detection)


def confident(scores: Floats, objects: Objects, most: int = MOST_DETECTIONS) -> Ints:
    """About as many of the best detections as there are objects, thinned evenly to `most`."""
    count = max(len(objects), 30)
    if count >= len(scores):
        rows = np.arange(len(scores))
    else:
        step = 7 if count > most else 1  # a sample finds the cut well enough
        rows = np.flatnonzero(scores >= np.partition(scores[::step], -(count // step))[-(count // step)])
    return rows[:: len(rows) // most + 1]


def sightings(objects: Objects, rows: Ints, image: Ints, boxes: Floats) -> Sightings:
    """Detections `rows`, on `image` (-1 for none) with pixel `boxes`, set against objects of any class."""
    by_image = np.argsort(objects.image, kind="stable")
    offsets = offsets_of(np.bincount(objects.image, minlength=image.max(initial=0) + 1))
    counts = np.where(image >= 0, np.diff(offsets)[image], 0)
    step = int(counts.sum()) // MOST_PAIRS + 1
    rows, image, boxes, counts = rows[::step], image[::step], boxes[::step], counts[::step]
    own, other = expand(offsets[image], counts)
    other = by_image[other]

    shared = np.ones(len(own))
    for (start, end), (other_start, other_end) in zip(extents_of(boxes), extents_of(objects.boxes), strict=True):
        shared *= shared_length((start[own], end[own]), (other_start[other], other_end[other]), np)
        touching = np.flatnonzero(shared > 0)  # most pairs drop out on the first axis
        own, other, shared = own[touching], other[touching], shared[touching]
    overlap = overlap_ratio(shared, box_area(boxes)[own], box_area(objects.boxes)[other], np)
    best = np.flatnonzero(overlap >= ON_OBJECT)
    best = best[np.lexsort((-overlap[best], own[best]))]
    best = best[group_starts(own[best])]
    return Sightings(len(rows), rows[own[best]], other[best], overlap[best])


def decisive(wins: float, losses: float, least: int = 3) -> bool:
    """Whether one reading's support leaves no real doubt against another's."""
    return wins >= least + 3 * losses
