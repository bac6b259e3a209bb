"""Rules on what is left out of the count: crowds, and detections beyond a cap or below a score."""

from cocoeval_bridge.audit.rules.rule import CLOSE, Rule
from cocoeval_bridge.audit.scenes import HIT, MISS, ONE_OF_THREE, Box, Scene, plain, spot

CROWD = Box((0, 400, 1000, 200), crowd=True)
IN_CROWD = Box((100, 450, 100, 100), 0.99)
OVER_THE_CAP = plain("M" * 100 + "H", 1)
FULL_IMAGE = tuple(box for label in range(3) for box in plain("H" + "M" * 99, 1, label=label, first=200 * label))


def _with_a_fourth_class(score: float) -> Scene:
    """100 detections of each of three classes, and a hit of another class that has this score."""
    return (*FULL_IMAGE, *plain("H", 1, label=3, first=600, top=score))


RULES = (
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
        is_left_open=True,
    ),
    Rule(
        "cap-per-image",
        "caps an image's detections across classes",
        "Apply the cap to each class of an image apart.",
        (_with_a_fourth_class(0.6),),
        right=tuple(box for label in range(4) for box in plain("H", 1, label=label, first=label)),
        sign=lambda score: score(_with_a_fourth_class(0.6)) < score(_with_a_fourth_class(0.99)) - CLOSE,
        convention="LVIS and the YOLO trainers, at 300",
        unless=("match-across-classes",),
        is_left_open=True,
    ),
    Rule(
        "hidden-confidence-filter",
        "drops detections below a built-in score",
        "Score every detection that is given.",
        ((*ONE_OF_THREE, Box(spot(1), 0.0005)),),
        right=plain("HH", 3),
        wrong=ONE_OF_THREE,
    ),
)
