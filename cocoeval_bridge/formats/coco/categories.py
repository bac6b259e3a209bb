"""COCO's own 80 categories, whose ids run from 1 to 90 with gaps."""

from collections.abc import Sequence

UNUSED_BY_COCO = (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83, 91)
COCO91 = [each for each in range(1, 91) if each not in UNUSED_BY_COCO]


def has_cocos_classes(names: Sequence[str]) -> bool:
    return len(names) == len(COCO91) and names[0].lower() == "person"
