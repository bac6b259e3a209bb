"""Rules on how boxes overlap, in which order detections come, and which object each takes."""

from cocoeval_bridge.audit.rules.rule import CLOSE, Rule
from cocoeval_bridge.audit.scenes import HIT, MISS, ONE_OF_THREE, Box, object_and_detection, overlapping, plain, spot

# Far from the origin, a mix-up of corners and sizes turns a hit into a miss, or a miss into a hit.
FAR_HIT = object_and_detection((900, 900, 40, 40), (900, 900, 40, 40))
FAR_MISS = object_and_detection((900, 900, 40, 40), (945, 900, 40, 40))

PERFECT_HIT = Rule(
    "perfect-hit",
    "does not give 1 for one object that is found exactly",
    "Return mAP50-95 as a fraction, or pass `--percent`.",
    (HIT,),
    is_mistake=False,
)
BOX_LAYOUT = Rule(
    "xywh-as-xyxy",
    "mixes up corners and sizes",
    "Boxes come as x1, y1, x2, y2. Compute the overlap from corners, or convert them to your layout first.",
    (FAR_HIT, FAR_MISS),
    right=HIT,
    sign=lambda score: (score(HIT) > CLOSE and score(FAR_HIT) < CLOSE) or score(FAR_MISS) > score(HIT) / 4 > 0,
)
RULES = (
    PERFECT_HIT,
    BOX_LAYOUT,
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
        (object_and_detection((0, 0, 3, 3), (0, 0, 2, 2)),),
        right=overlapping(0.44),
        wrong=overlapping(0.565),
        convention="Pascal VOC",
    ),
    Rule(
        "unclamped-intersection",
        "multiplies two negative overlaps into a positive one",
        "Clamp the overlap's width and height at 0 before multiplying.",
        (object_and_detection((0, 0, 500, 500), (1000, 1000, 500, 500)),),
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
        is_left_open=True,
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
)
