"""Predictions that hold more than one run: the same one again, or another appended."""

from collections.abc import Mapping

import numpy as np

from cocoeval_bridge.core.findings import Findings, listed
from cocoeval_bridge.core.ragged import Bools, Floats, Ints, group_starts
from cocoeval_bridge.core.run import Detections, Run
from cocoeval_bridge.loading.evidence import NEAR, Neighbours, on_some_images
from cocoeval_bridge.loading.rule import DECISIVE, lead

SAMPLE = 2_000
SAME_OBJECT = 0.7  # an IoU; non-maximum suppression leaves no two boxes of a class above it
MOST = 0.6  # of the images, or of the rows
ORDERLY = 0.3  # the share of rows that break the order, at most; in rows of no order it is a half
ENOUGH_FOR_ORDER = 10  # rows
REMEDY = "Delete the predictions and run the model again, with each image listed once."


def check_one_run(name: str, run: Run, files: Mapping[str, str], findings: Findings) -> None:
    if len(doubled := _doubled_images(run.detections, len(run.images))):
        images = (run.images.names[row] for row in doubled.tolist())
        names = listed((files.get(image, image) for image in images), len(doubled), 3)
        message = "the detections repeat, as when a run is saved twice or an image is listed twice."
        findings.add("doubled-run", f"{name}: for {names}, {message} {REMEDY}")
    elif _is_appended(run.detections):
        message = "the scores start over and the same objects are found again, as when one run is appended to another."
        findings.add("appended-run", f"{name}: within images, {message} {REMEDY}")


def _doubled_images(found: Detections, count: int) -> Ints:
    """Single repeated detections occur in real runs. An image's three best, or all that it has, never all repeat."""
    blocks, best = group_starts(found.image), np.full(count, -np.inf)
    np.maximum.at(best, found.image[blocks], np.maximum.reduceat(found.scores, blocks))
    top = np.flatnonzero(found.scores == best[found.image])
    if np.diff(np.sort(_fingerprints(found, top))).all():  # not even a best one repeats
        return top[:0]
    _, rows, copies = np.unique(_fingerprints(found, np.arange(len(found))), return_index=True, return_counts=True)
    order = np.lexsort((rows, -found.scores[rows], found.image[rows]))
    image, repeats = found.image[rows[order]], copies[order] > 1
    starts = group_starts(image)
    distinct = np.diff(starts, append=len(image))
    first_single = np.minimum.reduceat(np.where(repeats, len(image), np.arange(len(image))), starts)
    leading = np.minimum(first_single - starts, distinct)  # how many repeat, from the best one down
    if np.count_nonzero(leading) > max(1, MOST * len(starts)):
        return image[starts[leading > 0]]
    return image[starts[leading >= distinct.clip(2, 3)]]


def _fingerprints(found: Detections, rows: Ints) -> Floats:
    """A number for each row that equal rows share, and others do not but by a freak."""
    columns = (*found.boxes.take(rows, axis=0).T, found.label[rows], found.image[rows])
    weights = np.sqrt([2, 3, 5, 7, 11, 13])  # irrational, so that no changes in the columns cancel out
    return sum((column * weight for column, weight in zip(columns, weights, strict=True)), found.scores[rows])


def _is_appended(found: Detections) -> bool:
    """Detectors write an image's detections in order, so the order starts over for each run that was appended.

    It also starts over for each tile, or each of several models with classes of their own. But then a detection's
    closest neighbour is in its own part of the rows; after a rerun, it is in another.
    """
    rows = on_some_images(np.arange(len(found)), found.image, SAMPLE, thinned=False)
    found = found.take(rows[np.argsort(found.image[rows], kind="stable")])
    starts, restarts = group_starts(found.image), _restarts(found)
    counts, lengths = np.add.reduceat(restarts, starts), np.diff(starts, append=len(found))
    if np.count_nonzero(counts) < 2:
        return False
    usual = np.bincount(counts)[1:].argmax() + 1  # restarts in an image; it is regular if most images have that many
    is_regular = (counts == usual).sum() >= max(2, MOST * (lengths > usual).sum())
    is_orderly = counts.sum() <= ORDERLY * (lengths - 1).sum() and len(found) >= ENOUGH_FOR_ORDER
    if not (is_regular or is_orderly):
        return False

    # A part is the rows from one restart to the next.
    near, part = Neighbours(found, np.where(np.repeat(counts, lengths) > 0, found.image, -1)), np.cumsum(restarts)
    one, other = near.object, near.detection
    overlap = near.overlap(found.boxes) * (found.label[one] == found.label[other]) * (one != other)
    across, within = (near.best(overlap * pairs) for pairs in (part[one] != part[other], part[one] == part[other]))
    closer_across = lead(across.clip(min=NEAR) - within.clip(min=NEAR))
    most_have_twins = bool((across > SAME_OBJECT).mean() > MOST) if len(across) else False
    if not is_regular:
        return closer_across >= DECISIVE and most_have_twins
    # Files of a few rows show no order, so most rows must have a twin.
    return bool((is_orderly and closer_across > 0) or (np.count_nonzero(counts) > 2 and most_have_twins))


def _restarts(found: Detections) -> Bools:
    """Where an image's rows leave their order: by score either way, or class by class, whichever they keep best."""
    continues = np.diff(found.image, prepend=-1) == 0
    step, change = np.diff(found.scores, prepend=0) * continues, np.diff(found.label, prepend=0) * continues
    in_class, blocks = (step > 0) & (change == 0), np.count_nonzero((change != 0) | ~continues)
    has_one_block_a_class = blocks == len(np.unique(found.image * (found.label.max() + 1) + found.label))
    by_class = in_class if has_one_block_a_class else in_class | (change < 0)
    return min(step > 0, by_class, step < 0, key=np.sum)
