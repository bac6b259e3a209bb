"""COCO's rules, each with the scenes that isolate it and the way to recognise its usual mistake.

A mistake is recognised by comparing the function with itself: if a scene scores like its `wrong` twin, a plain scene
with the mistaken outcome, and unlike its `right` twin, the rule is broken whatever else the function does.
"""

from collections.abc import Callable
from dataclasses import dataclass

from cocoeval_bridge.audit.scenes import Box, Scene, plain, spot, tied

Probe = Callable[[Scene], float]  # the function's headline number, NaN if it gave none
CLOSE = 1e-4


@dataclass(frozen=True)
class Rule:
    name: str
    broken: str  # what a function that breaks it does
    fix: str
    scenes: tuple[Scene, ...]
    right: Scene | None = None
    wrong: Scene | None = None
    sign: Callable[[Probe], bool] | None = None  # in place of `wrong`
    convention: str | None = None  # whose legitimate rule the mistake is
    unless: tuple[str, ...] = ()  # mistakes that would show the same sign
    is_mistake: bool = True  # False for rules that are checked, but have no usual mistake to name

    def recognises(self, score: Probe) -> bool:
        if self.sign:
            return self.sign(score)
        return self.wrong is not None and alike(score(self.scenes[0]), score(self.wrong)) and not self.holds(score)

    def holds(self, score: Probe) -> bool:
        """Whether the function keeps this rule, though another mistake may shift all its numbers."""
        return self.right is not None and alike(score(self.scenes[0]), score(self.right))


def alike(one: float, other: float) -> bool:
    return abs(one - other) < CLOSE


def overlapping(iou: float) -> Scene:
    return (Box(spot(0)), Box(spot(0, 200 * iou), 0.9))


def _pair(own: tuple[float, float, float, float], found: tuple[float, float, float, float]) -> Scene:
    return (Box(own), Box(found, 0.9))


HIT, MISS, ONE_OF_THREE = plain("H", 1), plain("M", 1), plain("H", 3)
FAR_HIT, FAR_MISS = _pair((900, 900, 40, 40), (900, 900, 40, 40)), _pair((900, 900, 40, 40), (945, 900, 40, 40))
CROWD = Box((0, 400, 1000, 200), crowd=True)
IN_CROWD = Box((100, 450, 100, 100), 0.99)
TWO_IMAGES = (*plain("HM", 1), *plain("H", 1, image=1, first=5, top=0.6))
EMPTY_CLASS = (*HIT, *plain("M", 0, label=1, first=5, top=0.6))
OVER_THE_CAP = plain("M" * 100 + "H", 1)
CROWDED_IMAGE = tuple(box for label in range(3) for box in plain("H" + "M" * 99, 1, label=label, first=200 * label))
ON_THE_GRID = (overlapping(0.6), plain("H" * 3, 5), plain("H" * 7, 10), plain("H" * 7, 20))
RANKED = (
    plain("MH", 1),
    plain("HM", 1),
    plain("MHHMMMHMHH" * 4, 21),
    (*plain("HM", 1), *plain("HM", 2, 1, first=5, top=0.6)),
)
SIZED = (Box((0, 0, 40, 40), area=500), Box((0, 0, 40, 40), 0.9))


def _misses_a_sample(score: Probe) -> bool:
    """Right off the grids, and one sample or threshold out on them."""
    if not alike(score(ONE_OF_THREE), 34 / 101) or not alike(score(HIT), 1):
        return False
    samples = [abs(score(scene) * 101 - right) for scene, right in zip(ON_THE_GRID[1:], (61, 70, 35), strict=True)]
    return (
        any(alike(each / 101, 1 / 101) for each in samples) or score(ON_THE_GRID[0]) < score(overlapping(0.62)) - CLOSE
    )


def _divides_by_all_classes(score: Probe) -> bool:
    halved = alike(score(EMPTY_CLASS), score(HIT) / 2) and score(HIT) > CLOSE
    return halved or (
        CLOSE < score(HIT) < 0.51 and alike(score((*HIT, *plain("H", 1, label=1, first=5))), 2 * score(HIT))
    )


RULES = (
    Rule(
        "perfect-hit",
        "does not give 1 for one object that is found exactly",
        "Return mAP50-95 as a fraction, or pass `--percent`.",
        (HIT,),
        is_mistake=False,
    ),
    Rule(
        "xywh-as-xyxy",
        "mixes up corners and sizes",
        "Boxes come as x1, y1, x2, y2. Compute the overlap from corners, or convert them to your layout first.",
        (FAR_HIT, FAR_MISS),
        right=HIT,
        sign=lambda score: (score(HIT) > CLOSE and score(FAR_HIT) < CLOSE) or score(FAR_MISS) > score(HIT) / 4 > 0,
    ),
    Rule(
        "no-global-sort",
        "joins images without ranking across them",
        "Sort all of a class's detections by score before the cumulative sums.",
        ((*plain("H", 1), *plain("MM", 0, first=2, top=0.6), *plain("H", 1, image=1, first=5, top=0.8)),),
        right=plain("HHMM", 2),
        wrong=plain("HMMH", 2),
    ),
    Rule(
        "match-across-images",
        "matches a detection to an object of another image",
        "Match within each image.",
        ((*plain("H", 2, top=0.7), *plain("H", 1, image=1, first=5, top=0.6), Box(spot(1), 0.9, image=1)),),
        right=plain("MHH", 3),
        wrong=plain("HHH", 3),
    ),
    Rule(
        "match-across-classes",
        "ignores the class when matching",
        "Match within each class.",
        ((Box(spot(0)), Box(spot(1), label=1), Box(spot(1), 0.9), Box(spot(0), 0.8, label=1)),),
        right=MISS,
        wrong=HIT,
    ),
    Rule(
        "plus-one-pixel",
        "adds 1 to widths and heights",
        "Take the width as x2 - x1.",
        (_pair((0, 0, 3, 3), (0, 0, 2, 2)),),
        right=overlapping(0.44),
        wrong=overlapping(0.565),
        convention="Pascal VOC",
    ),
    Rule(
        "unclamped-intersection",
        "multiplies two negative overlaps into a positive one",
        "Clamp the overlap's width and height at 0 before multiplying.",
        (_pair((0, 0, 500, 500), (1000, 1000, 500, 500)),),
        right=MISS,
        wrong=HIT,
    ),
    Rule(
        "strict-threshold",
        "rejects an IoU that equals the threshold",
        "Test IoU >= t, with no epsilon in the union.",
        (overlapping(0.5),),
        right=overlapping(0.52),
        wrong=overlapping(0.48),
        convention="some VOC ports",
    ),
    Rule(
        "no-second-best",
        "gives up when a detection's best object is taken",
        "Choose the best among the objects that are still free.",
        ((Box(spot(0)), Box(spot(0, 196)), Box(spot(2)), Box(spot(0), 0.9), Box(spot(0), 0.8)),),
        right=plain("HH", 3),
        wrong=plain("HM", 3),
        convention="Pascal VOC, YOLOv5 and Ultralytics up to 8.4.175",
    ),
    Rule(
        "object-matched-twice",
        "lets several detections take one object",
        "Mark an object as taken once it is matched.",
        ((*ONE_OF_THREE, Box(spot(0, 196), 0.8)),),
        right=plain("HM", 3),
        wrong=plain("HH", 3),
    ),
    Rule(
        "match-by-iou-order",
        "gives an object to the closest detection, not the most confident",
        "Let detections choose in order of falling score.",
        ((Box(spot(0)), Box(spot(0, 194), 0.9), Box(spot(0), 0.8)),),
        right=plain("HM", 1),
        wrong=plain("MH", 1),
    ),
    Rule(
        "recall-as-ap",
        "reports the final recall as AP",
        "Average precision over the 101 recall points.",
        (plain("MH", 1),),
        sign=lambda score: score(HIT) > CLOSE and alike(score(plain("MMH", 1)), score(HIT)),
    ),
    Rule(
        "no-envelope",
        "uses raw precision",
        "Replace precision by its running maximum from the right.",
        (plain("MHH", 2),),
        sign=lambda score: score(plain("MHH", 2)) < 0.64 * score(plain("HH", 2)),
    ),
    Rule(
        "eleven-point",
        "samples 11 recalls",
        "Sample 101 recalls: np.linspace(0, 1, 101).",
        (ONE_OF_THREE,),
        sign=lambda score: alike(score(ONE_OF_THREE), 4 / 11),
        convention="VOC 2007",
    ),
    Rule(
        "all-point",
        "takes the exact area under the envelope",
        "Average the envelope at 101 recalls.",
        (ONE_OF_THREE,),
        sign=lambda score: alike(score(ONE_OF_THREE), 1 / 3),
        convention="VOC 2010 on",
        unless=("recall-as-ap",),
    ),
    Rule(
        "trapezoid",
        "integrates 101 samples by trapezoids, ending at precision 0",
        "Take the plain mean of the samples.",
        (HIT,),
        sign=lambda score: alike(score(HIT), 0.995),
        convention="the YOLO trainers",
        unless=("extrapolated-tail",),
    ),
    Rule(
        "extrapolated-tail",
        "draws a line from the curve's last point to recall 1, which credits objects never found",
        "Take precision as 0 beyond the last recall reached.",
        (ONE_OF_THREE,),
        sign=lambda score: 0.5 * score(HIT) < score(ONE_OF_THREE) < 0.8 * score(HIT),
        convention="YOLOv5 and Ultralytics up to 8.4.36",
    ),
    Rule(
        "per-image-mean",
        "averages the AP of each image or batch",
        "Build one curve for each class over all images.",
        (TWO_IMAGES,),
        right=plain("HMH", 2),
        sign=lambda score: (
            alike(score(TWO_IMAGES), (score(plain("HM", 1)) + score(HIT)) / 2)
            and not alike(score(TWO_IMAGES), score(plain("HMH", 2)))
        ),
    ),
    Rule(
        "empty-class-zero",
        "counts a class without objects as 0",
        "Leave such a class out of the mean.",
        (EMPTY_CLASS,),
        right=HIT,
        sign=_divides_by_all_classes,
    ),
    Rule(
        "undetected-class-skipped",
        "averages the predicted classes only",
        "A class with objects and no detection scores 0.",
        ((*HIT, Box(spot(5), label=1)),),
        right=(*HIT, *plain("M", 1, label=1, first=5, top=0.6)),
        wrong=HIT,
    ),
    Rule(
        "background-image-skipped",
        "skips images without objects",
        "Count their detections as false positives.",
        ((Box(spot(5), 0.99), *plain("H", 1, image=1)),),
        right=plain("MH", 1),
        wrong=HIT,
        unless=("per-image-mean",),
    ),
    Rule(
        "undetected-image-skipped",
        "skips images without detections",
        "Count their objects as missed.",
        ((*HIT, *plain("", 2, image=1, first=5)),),
        right=ONE_OF_THREE,
        wrong=HIT,
        unless=("per-image-mean",),
    ),
    Rule(
        "crowd-as-object",
        "requires crowd regions to be found",
        "Leave `iscrowd` objects out of the count, or pass `--no-crowds` if the function does not claim them.",
        ((*HIT, CROWD),),
        right=HIT,
        wrong=plain("H", 2),
    ),
    Rule(
        "crowd-dropped",
        "counts a detection inside a crowd region as false",
        "Ignore a detection whose own area lies in a crowd by the threshold's share, or pass `--no-crowds`.",
        ((IN_CROWD, *HIT, CROWD),),
        right=HIT,
        wrong=plain("MH", 1),
        convention="YOLO labels, which have no crowds",
        unless=("crowd-as-object",),
    ),
    Rule(
        "no-cap",
        "keeps more than 100 detections of an image and class",
        "Keep the best 100 of each image and class.",
        (OVER_THE_CAP,),
        right=MISS,
        sign=lambda score: score(OVER_THE_CAP) > score(MISS) + CLOSE,
        convention="Pascal VOC",
        unless=("cap-per-image",),
    ),
    Rule(
        "cap-per-image",
        "caps an image's detections across classes",
        "Apply the cap to each class of an image apart.",
        ((*CROWDED_IMAGE, *plain("H", 1, label=3, first=600, top=0.6)),),
        right=tuple(box for label in range(4) for box in plain("H", 1, label=label, first=label)),
        sign=lambda score: (
            score((*CROWDED_IMAGE, *plain("H", 1, label=3, first=600, top=0.6)))
            < score((*CROWDED_IMAGE, *plain("H", 1, label=3, first=600, top=0.99))) - CLOSE
        ),
        convention="LVIS and the YOLO trainers, at 300",
        unless=("match-across-classes",),
    ),
    Rule(
        "hidden-confidence-filter",
        "drops detections below a built-in score",
        "Score every detection that is given.",
        ((*ONE_OF_THREE, Box(spot(1), 0.0005)),),
        right=plain("HH", 3),
        wrong=ONE_OF_THREE,
    ),
    Rule(
        "float32-grids",
        "rounds its recall points or IoU thresholds otherwise than COCO",
        "Build both with np.linspace, in float64.",
        ON_THE_GRID,
        sign=_misses_a_sample,
        convention="the rounding of torchmetrics and other float32 code",
        unless=("strict-threshold",),
    ),
    Rule(
        "iou-grid-short",
        "has no IoU threshold of 0.95",
        "Use np.linspace(0.5, 0.95, 10): a range stops before its end.",
        (overlapping(0.92),),
        sign=lambda score: (
            alike(score(overlapping(0.92)), score(HIT)) and score(overlapping(0.52)) < score(HIT) - CLOSE
        ),
    ),
    Rule(
        "unstable-ties",
        "reorders equal scores",
        "Sort stably: ties keep image order, then input order.",
        tuple(map(tied, RANKED)),
        right=RANKED[0],
        convention="any repeatable order",
        sign=lambda score: any(abs(score(tied(scene)) - score(scene)) > CLOSE for scene in RANKED),
    ),
    Rule(
        "area-from-box",
        "sizes objects by their boxes",
        "Use the target's `area` for small, medium and large.",
        (SIZED,),
        convention="labels that have no area",
    ),
    Rule(
        "ten-thresholds",
        "does not average over the IoU thresholds 0.50, 0.55, ... 0.95",
        "Average over all ten, or pass `--ap50` if the function returns AP50.",
        tuple(overlapping(iou) for iou in (0.47, 0.52, 0.63, 0.77, 0.88)),
        is_mistake=False,
    ),
    Rule(
        "input-order",
        "relies on detections arriving sorted",
        "Sort by score first.",
        ((Box(spot(0)), Box(spot(0), 0.6), Box(spot(1), 0.7), Box(spot(0), 0.9)),),
        right=plain("HMM", 1),
        is_mistake=False,
    ),
    Rule(
        "iou-tie",
        "gives a detection the first of two equally close objects",
        "At equal IoU, take the later object.",
        ((Box((0, 0, 200, 200)), Box((80, 0, 200, 200)), Box((40, 0, 200, 200), 0.9), Box((0, 0, 200, 200), 0.8)),),
        is_mistake=False,
    ),
    Rule(
        "crowd-reuse",
        "uses a crowd region up, or prefers it to an object",
        "A crowd takes any number of detections, and only those that no object takes.",
        ((IN_CROWD, IN_CROWD._replace(score=0.98), *HIT, CROWD), (Box((100, 450, 100, 98)), IN_CROWD, CROWD)),
        is_mistake=False,
    ),
    Rule(
        "size-ranges",
        "draws the size ranges otherwise",
        "The ranges include both ends, and ignore an unmatched detection of another size.",
        ((*_pair((0, 0, 32, 32), (0, 0, 32, 32)), Box(spot(1), 0.95)), _pair((0, 0, 96, 96), (0, 0, 96, 96))),
        is_mistake=False,
    ),
    Rule(
        "zero-size-box",
        "mishandles a box with no area",
        "Its IoU is 0, and it is a false positive.",
        ((Box((50, 50, 0, 0), 0.99), *HIT),),
        right=plain("MH", 1),
        is_mistake=False,
    ),
    Rule(
        "no-detections",
        "mishandles a run with no detection",
        "AP is 0 then.",
        (plain("", 1),),
        right=MISS,
        is_mistake=False,
    ),
)
