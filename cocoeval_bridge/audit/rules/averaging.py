"""Rules on which images and classes count, and how they are averaged."""

from cocoeval_bridge.audit.rules.rule import CLOSE, Probe, Rule, alike
from cocoeval_bridge.audit.scenes import (
    HIT,
    ONE_OF_THREE,
    Box,
    plain,
    spot,
)

TWO_IMAGES = (*plain("HM", 1), *plain("H", 1, image=1, first=5, top=0.6))
EMPTY_CLASS = (*HIT, *plain("M", 0, label=1, first=5, top=0.6))


def _divides_by_all_classes(score: Probe) -> bool:
    """It counts a class that was only predicted, or it divides by a fixed number of classes."""
    hit = score(HIT)
    if hit > CLOSE and alike(score(EMPTY_CLASS), hit / 2):
        return True
    two_classes_hit = (*HIT, *plain("H", 1, label=1, first=5))
    return CLOSE < hit < 0.51 and alike(score(two_classes_hit), 2 * hit)


RULES = (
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
)
