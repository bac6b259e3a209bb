"""Other evaluators' rules, as knobs on the one engine."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from cocoeval_bridge.findings import refusal

Integration = Literal["101-point", "11-point", "all-point", "raw", "trapezoid"]
TRAINER_CAP = 300
TRAINER_POSE_AREA = 0.53


@dataclass(frozen=True)
class Convention:
    """The defaults are COCO's."""

    name: str = "coco"
    iou: tuple[float, ...] | None = None  # None: COCO's ten thresholds
    fallback: bool = True  # a detection whose best object is taken may have the next best
    iou_ties: Literal["last", "first"] = "last"  # which of two equally good objects is taken
    score_ties: Literal["image", "file"] = "image"  # what orders equal scores across images
    integration: Integration = "101-point"
    ramp: bool = False  # a line from the last point of the curve to recall 1 earns area
    cap: Literal["class", "image", "none"] = "class"  # per image and class, per image, or not at all
    image_cap: int = TRAINER_CAP
    cap_grows: bool = False  # the cap per image rises to the largest number of objects in an image
    crowds: Literal["region", "difficult", "dropped"] = "region"
    float32: bool = False  # overlaps, thresholds and scores in single precision, with 1e-7 added to the union
    extra_pixel: bool = False  # a box includes its last row and column
    trainer_oks: bool = False  # OKS by 0.53 of the box's area; an object with no labelled point is a miss
    by_size: bool = True
    operating_point: bool = False  # also give P, R and F1 at the best mean F1


COCO = Convention()
YOLOV5 = Convention(
    "yolov5", fallback=False, score_ties="file", integration="trapezoid", ramp=True, cap="image", crowds="dropped",
    float32=True, trainer_oks=True, by_size=False, operating_point=True,
)  # fmt: skip
VOC12 = Convention(
    "voc12", iou=(0.5,), fallback=False, iou_ties="first", score_ties="file", integration="all-point", cap="none",
    crowds="difficult", extra_pixel=True, by_size=False,
)  # fmt: skip

ULTRALYTICS_DROPS_RAMP = (8, 4, 37)
ULTRALYTICS_GROWS_CAP = (8, 4, 135)
ULTRALYTICS_FALLS_BACK = (8, 4, 176)


def _ultralytics(name: str, version: tuple[int, ...]) -> Convention:
    greedy = version >= ULTRALYTICS_FALLS_BACK
    return replace(
        YOLOV5,
        name=name,
        ramp=version < ULTRALYTICS_DROPS_RAMP,
        cap_grows=version >= ULTRALYTICS_GROWS_CAP,
        fallback=greedy,
        iou_ties="first" if greedy else "last",
    )


NAMED = {
    each.name: each
    for each in (
        COCO,
        _ultralytics("ultralytics", ULTRALYTICS_FALLS_BACK),
        YOLOV5,
        replace(VOC12, name="voc07", integration="11-point"),
        VOC12,
        Convention("all-point", integration="all-point"),
        Convention("11-point", integration="11-point"),
        Convention("raw", integration="raw"),
    )
}
# Every set of rules, with Ultralytics' earlier eras by their last releases.
ALL_NAMES = (*NAMED, "ultralytics@8.4.175", "ultralytics@8.4.36")


def by_name(name: str) -> Convention:
    """The convention called `name`; plain `ultralytics` is its newest rules."""
    name = name.strip().lower()
    if version := re.fullmatch(r"ultralytics@v?(\d{1,4})\.(\d{1,4})\.(\d{1,4})(?:[.+a-z][\w.+]*)?", name):
        return _ultralytics(name, tuple(map(int, version.groups())))
    if name not in NAMED:
        raise refusal(
            "bad-option",
            f"There is no convention {name!r}. Choose from {', '.join(NAMED)}, or a release such as "
            "ultralytics@8.3.100.",
        )
    return NAMED[name]
