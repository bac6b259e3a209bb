"""Conventions by name. They import no torch, so that a wrong name is refused before it has loaded."""

from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.engine.conventions.base import COCO, Convention
from cocoeval_bridge.engine.conventions.ultralytics import EARLIER_ERAS, ULTRALYTICS, YOLOV5, ultralytics_release
from cocoeval_bridge.engine.conventions.voc import VOC07, VOC12

NAMED = {
    each.name: each
    for each in (
        COCO,
        ULTRALYTICS,
        YOLOV5,
        VOC07,
        VOC12,
        Convention("all-point", integration="all-point"),
        Convention("11-point", integration="11-point"),
        Convention("raw", integration="raw"),
    )
}
ALL_NAMES = (*NAMED, *EARLIER_ERAS)  # one name for every distinct set of rules


def by_name(name: str) -> Convention:
    name = name.strip().lower()
    if convention := NAMED.get(name) or ultralytics_release(name):
        return convention
    choices = f"{', '.join(NAMED)}, or a release such as ultralytics@8.3.100"
    raise refusal("bad-option", f"There is no convention {name!r}. Choose from {choices}.")
