"""Rules on how a precision-recall curve becomes one number."""

from cocoeval_bridge.audit.rules.rule import CLOSE, Rule, alike
from cocoeval_bridge.audit.scenes import HIT, ONE_OF_THREE, plain

RULES = (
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
)
