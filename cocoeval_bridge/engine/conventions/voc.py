"""The rules of Pascal VOC's evaluation code."""

from dataclasses import replace

from cocoeval_bridge.engine.conventions.base import Convention

VOC12 = Convention(
    "voc12",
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
VOC07 = replace(VOC12, name="voc07", integration="11-point")
