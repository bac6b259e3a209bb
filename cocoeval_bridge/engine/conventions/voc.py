"""The rules of Pascal VOC's evaluation code."""

from dataclasses import replace

from cocoeval_bridge.core.convention import Convention

VOC12 = Convention(
    "voc12",
    "VOC 2012",
    extra_pixel=True,
    iou=(0.5,),
    fallback=False,
    iou_ties="first",
    crowds="difficult",
    cap="none",
    score_ties="file",
    integration="all-point",
    by_size=False,
)
VOC07 = replace(VOC12, name="voc07", tool="VOC 2007", integration="11-point")
# py-faster-rcnn's voc_eval and its copies add 1 to each predicted coordinate, as VOC's labels count pixels from 1.
PYTHON_PORTS = tuple(
    replace(each, name=f"{each.name}@python", tool=f"{each.tool} in Python", shift=1, must_exceed=True)
    for each in (VOC07, VOC12)
)
