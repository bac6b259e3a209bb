"""Rules on the fine points: the grid, ties, size ranges and degenerate input."""

from cocoeval_bridge.audit.rules.filters import CROWD, IN_CROWD
from cocoeval_bridge.audit.rules.rule import CLOSE, Probe, Rule, alike
from cocoeval_bridge.audit.scenes import (
    HIT,
    MISS,
    ONE_OF_THREE,
    Box,
    object_and_detection,
    overlapping,
    plain,
    spot,
    tied,
)

ON_A_THRESHOLD = overlapping(0.6)
# Curves that end on a recall of the grid, each with how many of COCO's 101 samples it reaches.
ON_A_RECALL = {plain("H" * 3, 5): 61, plain("H" * 7, 10): 70, plain("H" * 7, 20): 35}
RANKED = (
    plain("MH", 1),
    plain("HM", 1),
    plain("MHHMMMHMHH" * 4, 21),
    (*plain("HM", 1), *plain("HM", 2, 1, first=5, top=0.6)),
)
SIZED = (Box((0, 0, 40, 40), area=500), Box((0, 0, 40, 40), 0.9))  # the object's `area` is small, its box medium


def _misses_a_sample(score: Probe) -> bool:
    """It is right between the grid's values, and one sample or threshold out on them."""
    if not alike(score(ONE_OF_THREE), 34 / 101) or not alike(score(HIT), 1):
        return False
    if any(alike(abs(score(scene) - samples / 101), 1 / 101) for scene, samples in ON_A_RECALL.items()):
        return True
    return score(ON_A_THRESHOLD) < score(overlapping(0.62)) - CLOSE


STATED_AREA = Rule(
    "area-from-box",
    "sizes objects by their boxes",
    "Use the target's `area` for small, medium and large.",
    (SIZED,),
    convention="labels that have no area",
)
RULES = (
    Rule(
        "float32-grids",
        "rounds its recall points or IoU thresholds otherwise than COCO",
        "Build both with np.linspace, in float64.",
        (ON_A_THRESHOLD, *ON_A_RECALL),
        sign=_misses_a_sample,
        convention="the rounding of torchmetrics and other float32 code",
        unless=("strict-threshold",),
        is_left_open=True,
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
        is_left_open=True,
    ),
    STATED_AREA,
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
        is_left_open=True,
    ),
    Rule(
        "iou-tie",
        "gives a detection the first of two equally close objects",
        "At equal IoU, take the later object.",
        ((Box((0, 0, 200, 200)), Box((80, 0, 200, 200)), Box((40, 0, 200, 200), 0.9), Box((0, 0, 200, 200), 0.8)),),
        is_mistake=False,
        is_left_open=True,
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
        (
            (*object_and_detection((0, 0, 32, 32), (0, 0, 32, 32)), Box(spot(1), 0.95)),
            object_and_detection((0, 0, 96, 96), (0, 0, 96, 96)),
        ),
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
