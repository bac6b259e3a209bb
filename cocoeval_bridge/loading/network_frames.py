"""Coordinates that were never brought back from the network's input to the image."""

from dataclasses import dataclass

import numpy as np

from cocoeval_bridge.core.boxes import BoxFormat
from cocoeval_bridge.core.findings import Findings
from cocoeval_bridge.core.ragged import Bools, Floats, Ints
from cocoeval_bridge.core.run import Detections, Objects
from cocoeval_bridge.loading.evidence import Neighbours, confident, on_some_images
from cocoeval_bridge.loading.rule import lead, probable
from cocoeval_bridge.loading.truth import Truth

INPUT_SIZES = (
    160, 224, 256, 300, 320, 384, 416, 448, 480, 512, 576, 608, 640, 768, 800, 832, 896, 960, 1024, 1280, 1536,
)  # fmt: skip
# How an image is fitted into an input of some size, with the words for that.
FITTINGS = {
    "alone": "a letterbox of about {} pixels",  # Ultralytics' rectangle in validation, for an image alone
    "together": "a letterbox of about {} pixels",  # the same for a batch of all the shapes
    "predict": "a letterbox of about {} pixels",  # its smaller rectangle in prediction
    "square": "a letterbox of about {} pixels",
    "corner": "a scaling to about {} pixels on the longer side",  # any padding comes after the image
    "shorter": "a scaling to about {} pixels on the shorter side",
    "square-fractions": "a square letterbox",  # and the coordinates are fractions of that square
    "stretched": "a stretch to {0} x {0} pixels",
    "stretched 4:3": "a stretch to 4:3 at a width of {} pixels",
    "stretched 5:3": "a stretch to 5:3 at a width of {} pixels",
}
STRETCHED_HEIGHTS = {"stretched": 1, "stretched 4:3": 3 / 4, "stretched 5:3": 3 / 5}  # as shares of the width
LONGER_SIDE_LIMIT = 1333 / 800  # of the shorter side's size, in detectors that scale by that
STRIDE = 32
SAMPLE, MOST_PAIRS = 60, 400  # detections, and their pairs with objects, on which all the frames are tried
SAME_FRAME = 0.015  # a frame that moves no point by this share of the image is the image's own, with a model's bias
LEAST_GAIN = 0.015  # in the poses' mean closeness; a model's bias can explain less


@dataclass(frozen=True)
class NetworkFrame:
    fitting: str
    size: int
    box_format: BoxFormat | None = None  # where that was open too

    @property
    def words(self) -> str:
        return FITTINGS[self.fitting].format(self.size)

    def undone(self, boxes: Floats, image: Ints, sizes: Ints) -> Floats:
        """Pixel xywh boxes on `image`, a row of `sizes`, taken from this frame to the image's."""
        gain, pad = _gain_and_pad(self.fitting, np.array([self.size]), image, sizes)
        return _undone(boxes, gain, pad)[0]


FRAMES = [NetworkFrame(fitting, size) for fitting in FITTINGS for size in INPUT_SIZES]


def likeliest_frame(truth: Truth, image: Ints, boxes: Floats) -> NetworkFrame | None:
    """The frame that puts these confident detections best on the objects, as a small sample shows."""
    sizes, rows = truth.images.sizes, np.flatnonzero(image >= 0)
    most = min(SAMPLE, MOST_PAIRS * len(sizes) // max(len(truth.objects), 1) + 1)
    rows = on_some_images(rows[(sizes[image[rows]] > 0).all(axis=1)], image, most)
    if not len(rows):
        return None
    near = Neighbours(truth.objects, image[rows], MOST_PAIRS * 2)
    gain, pad, differs = _all_frames(image[rows], sizes)
    fit = near.nearness(_undone(boxes[rows], gain, pad)).sum(axis=1) * differs
    return FRAMES[int(fit.argmax())] if fit.max() > near.nearness(boxes[rows]).sum() else None


def check_keypoints_frame(name: str, found: Detections, truth: Truth, findings: Findings) -> None:
    """Keypoints are weighed for themselves: a result may have no box, or one in another frame than its points."""
    objects, sizes = truth.objects, truth.images.sizes
    if found.keypoints is None or objects.keypoints is None or not sizes.all():
        return
    few, more = (_Poses(found, objects, sample) for sample in (MOST_PAIRS // 2, MOST_PAIRS * 10))
    if not len(few.image) or not len(more.image):
        return
    gain, pad, differs = _all_frames(few.image, sizes)
    fit = few.closeness((few.points - pad[:, :, None]) / gain[:, :, None]).sum(axis=1) * differs
    frame = FRAMES[int(fit.argmax())]
    gain, pad = _gain_and_pad(frame.fitting, np.array([frame.size]), more.image, sizes)
    in_network = f"once {frame.words} is undone (Ultralytics 8.3.168 to 8.4.90 left text files in a letterbox)"
    rivals = [
        ((more.points - pad[0, :, None]) / gain[0, :, None], "letterbox-coordinates", in_network),
        (more.points * sizes[more.image, None], "bad-keypoints", "as fractions of the image"),
        (more.points[..., ::-1], "bad-keypoints", "with y first"),
    ]
    points, code, words = max(rivals, key=lambda rival: more.closeness(rival[0]).sum())
    gained = more.closeness(points) - more.closeness(more.points)
    if lead(gained) >= probable(len(gained), len(FRAMES)) and gained.mean() > LEAST_GAIN:
        findings.add(code, f"{name}: the keypoints fit the labels better {words}. Write x and y in the image's pixels.")


class _Poses:
    """About `most` pairs of a confident pose and a labelled one on its image, each with up to ten of its points."""

    def __init__(self, found: Detections, objects: Objects, most: int) -> None:
        assert found.keypoints is not None and objects.keypoints is not None
        rows = confident(found.scores, found.image, objects, most // 4)
        self._near = Neighbours(objects, found.image[rows], most)
        rows, some = rows[self._near.detection], slice(None, None, found.keypoints.shape[1] // 10 + 1)
        self.image, self.points = found.image[rows], found.keypoints[rows, some, :2]
        self._target = objects.keypoints[self._near.object, some]
        self._reach = np.maximum(objects.boxes[self._near.object, 2:].max(axis=1, keepdims=True), 1) / 2

    def closeness(self, points: Floats) -> Floats:
        """For each object, from 0 to 1, of the pose that lies closest if `self.points` are read as `points`."""
        across, down = (points[..., axis] - self._target[..., axis] for axis in (0, 1))
        each = (1 - np.sqrt(across**2 + down**2) / self._reach).clip(min=0) * (self._target[..., 2] > 0)
        return self._near.best(each.mean(axis=-1))


def _all_frames(image: Ints, sizes: Ints) -> tuple[Floats, Floats, Bools]:
    """`_gain_and_pad` for all of FRAMES, and whether each differs from the image's own."""
    parts = [_gain_and_pad(fitting, np.array(INPUT_SIZES), image, sizes) for fitting in FITTINGS]
    gain, pad = (np.concatenate(each) for each in zip(*parts, strict=True))
    moved = pad / np.maximum(sizes[image], 1)
    return gain, pad, np.maximum(moved, np.abs(moved + gain - 1)).max(axis=(1, 2)) > SAME_FRAME


def _gain_and_pad(fitting: str, inputs: Ints, image: Ints, sizes: Ints) -> tuple[Floats, Floats]:
    """Both [inputs, N, 2]: a point of the image lies at `point * gain + pad` in the frame."""
    own, size = np.maximum(sizes[image], 1), inputs[:, None, None] * np.ones((len(image), 2))
    shape = own / own.max(axis=1, keepdims=True)  # with the longer side as 1
    gain, no_pad = size * shape / own, np.zeros_like(size)
    if fitting in STRETCHED_HEIGHTS:
        return size * [1, STRETCHED_HEIGHTS[fitting]] / own, no_pad
    if fitting == "corner":
        return gain, no_pad
    if fitting == "shorter":
        return gain * np.minimum(1 / shape.min(axis=1, keepdims=True), LONGER_SIDE_LIMIT), no_pad
    if fitting == "square-fractions":  # the same at every input size
        return np.broadcast_to(shape, size.shape), np.broadcast_to((1 - shape) / 2 * own, size.shape)
    if fitting == "square":
        return gain, (size - shape * size) / 2
    # Ultralytics' rectangle: whole strides that hold the image, or any image of the batch; in validation half a
    # stride more.
    held = (sizes / np.maximum(sizes.max(axis=1, keepdims=True), 1)).max(axis=0) if fitting == "together" else shape
    canvas = np.ceil(held * size / STRIDE + (0 if fitting == "predict" else 0.5)) * STRIDE
    return gain, (canvas - shape * size) / 2


def _undone(boxes: Floats, gain: Floats, pad: Floats) -> Floats:
    return np.concatenate([(boxes[:, :2] - pad) / gain, boxes[:, 2:] / gain], axis=-1)
