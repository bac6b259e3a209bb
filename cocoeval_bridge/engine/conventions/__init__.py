"""Conventions by name. They import no torch, so that a wrong name is refused before it has loaded."""

from cocoeval_bridge.core.convention import COCO, Convention
from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.engine.conventions import ultralytics, yolo
from cocoeval_bridge.engine.conventions.mmdet import MMDET
from cocoeval_bridge.engine.conventions.voc import PYTHON_PORTS, VOC07, VOC12

_TOOLS = (COCO, ultralytics.ULTRALYTICS, yolo.YOLOV5, yolo.YOLOV7, MMDET, VOC07, VOC12, *PYTHON_PORTS)
_INTEGRATIONS = (
    Convention("all-point", "All-point AP", is_variant=True, integration="all-point"),
    Convention("11-point", "11-point AP", is_variant=True, integration="11-point"),
    Convention("raw", "AP with no envelope", is_variant=True, integration="raw"),
)
DERIVED_FROM_COCO = (MMDET, *_INTEGRATIONS)  # they have its rules for crowds, ties and all that they do not change
NAMED = {each.name: each for each in (*_TOOLS, *_INTEGRATIONS)}
EVERY_RULE_SET = (*NAMED.values(), *ultralytics.EARLIER_ERAS, *yolo.EARLIER_ERAS)
ALL_NAMES = tuple(each.name for each in EVERY_RULE_SET)


def by_name(name: str) -> Convention:
    name = name.strip().lower()
    if convention := NAMED.get(name) or ultralytics.ultralytics_release(name) or yolo.yolov5_release(name):
        return convention
    choices = f"{', '.join(NAMED)}, or a release such as ultralytics@8.3.100 or yolov5@6.1 (from 4.0)"
    raise refusal("bad-option", f"There is no convention {name!r}. Choose from {choices}.")
