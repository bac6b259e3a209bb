"""Text predictions in the network's letterboxed input, which some Ultralytics releases wrote."""

from collections.abc import Iterator

import numpy as np

from cocoeval_bridge.core.findings import Findings
from cocoeval_bridge.core.ragged import Floats, Ints
from cocoeval_bridge.core.run import Detections, Objects
from cocoeval_bridge.loading.evidence import Sightings, confident, sightings
from cocoeval_bridge.loading.truth import Truth

INPUT_SIZES = (160, 224, 256, 320, 384, 416, 448, 480, 512, 576, 608, 640, 768, 800, 832, 896, 960, 1024, 1280, 1536)
STRIDE = 32
SAMPLE = 150


def check_letterboxed_boxes(name: str, found: Detections, truth: Truth, findings: Findings) -> bool:
    """Refuse, and say so, if undoing a letterbox puts the detections on the objects far better than they lie."""
    rows, objects, seen = _sample(found, truth)
    image, boxes = found.image[rows], found.boxes[rows]
    needed = 1.3 * (seen.overlap**2).sum() + 2

    def fit(gain: Floats, pad: Floats) -> float:
        undone = np.hstack([boxes[:, :2] - pad, boxes[:, 2:]]) / gain
        return float((sightings(objects, rows, image, undone).overlap ** 2).sum())

    if needed < seen.examined:
        best, size = max((fit(gain, pad), size) for size, gain, pad in _letterboxes(truth.images.sizes, image))
        if best > max(needed, 0.15 * seen.examined):
            return _refuse(name, "boxes", size, "8.3.168 to 8.3.180", findings)
    return False


def check_letterboxed_keypoints(name: str, found: Detections, truth: Truth, findings: Findings) -> None:
    """The same for keypoints, which stayed in the letterbox for longer than the boxes did."""
    if found.keypoints is None:
        return
    _, objects, seen = _sample(found, truth)
    if objects.keypoints is None or len(seen) < 3:
        return
    points, target = found.keypoints[seen.detection, :, :2], objects.keypoints[seen.object]
    labelled = target[..., 2] > 0

    def typical_error(guess: Floats) -> float:
        return float(np.median(np.linalg.norm(guess - target[..., :2], axis=2)[labelled])) if labelled.any() else 0

    needed = 0.6 * typical_error(points)
    for size, gain, pad in _letterboxes(truth.images.sizes, found.image[seen.detection]):
        if typical_error((points - pad[:, None]) / gain[:, None]) < needed:
            _refuse(name, "keypoints", size, "8.3.168 to 8.4.90", findings)
            return


def _sample(found: Detections, truth: Truth) -> tuple[Ints, Objects, Sightings]:
    """Some confident detections, the objects on their images, and which lie on which."""
    rows = confident(found.scores, truth.objects, SAMPLE)
    objects = truth.objects.take(np.flatnonzero(np.isin(truth.objects.image, found.image[rows])))
    return rows, objects, sightings(objects, rows, found.image[rows], found.boxes[rows])


def _letterboxes(sizes: Ints, image: Ints) -> Iterator[tuple[int, Floats, Floats]]:
    """(input size, gain [N, 1], padding [N, 2]) for square inputs, and for rectangular ones alone and in one batch."""
    longest = np.maximum(sizes.max(axis=1, keepdims=True), 1)
    shape = sizes / longest
    for size in INPUT_SIZES:
        alone, together = (np.ceil(each * size / STRIDE + 0.5) * STRIDE for each in (shape[image], shape.max(axis=0)))
        for canvas in (alone, together, size):
            yield size, size / longest[image], (canvas - shape[image] * size) / 2


def _refuse(name: str, what: str, size: int, releases: str, findings: Findings) -> bool:
    findings.add(
        "letterbox-coordinates",
        f"{name}: the {what} fit the labels only once a letterbox of about {size} pixels is undone. "
        f"Ultralytics {releases} "
        "wrote text files so. Give that run's predictions.json, or validate with a newer release.",
    )
    return True
