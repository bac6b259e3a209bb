"""The rules of YOLOv5, by release, and of YOLOv7, which began as a copy of YOLOv5 5.0."""

import re
from dataclasses import replace

from cocoeval_bridge.core.convention import Convention

POSE_BOX_SHARE = 0.53  # of a box's area, which stands in for the object's own in OKS
# The first release with each change. Those before the oldest close the curve in yet other ways.
OLDEST, FULL_RAMP, MATCHES_AT_EACH_THRESHOLD = (4, 0), (6, 0), (6, 2)
RELEASE = re.compile(r"yolov5@v?(\d{1,4})(?:\.(\d{1,4}))?(?:\.\d{1,4})?")

YOLOV5 = Convention(
    "yolov5",
    "YOLOv5",
    tasks=("bbox", "segm", "keypoints"),
    float32=True,
    epsilon=1e-7,
    oks_box_share=POSE_BOX_SHARE,
    fallback=False,
    crowds="dropped",
    counts_ignored=True,
    cap="image",
    score_ties="file",
    integration="trapezoid",
    ramp="full",
    by_size=False,
    operating_point=True,
    smooths_f1=True,
    coarse_masks=True,
    saved_file_slack=1e-3,
    saved_file_causes=("Its saved files are rounded, and do not keep the order in which it took equal scores.",),
)
_MATCHING_ONCE = replace(YOLOV5, tasks=("bbox",), epsilon=0, matches_once=True, smooths_f1=False)
YOLOV7 = replace(_MATCHING_ONCE, name="yolov7", tool="YOLOv7", must_exceed=True, iou_ties="first", ramp="short")


def yolov5_release(name: str) -> Convention | None:
    """The rules for a name such as yolov5@6.1, or None if it is no such name."""
    found = RELEASE.fullmatch(name)
    if not found or (version := (int(found[1]), int(found[2] or 0))) < OLDEST:
        return None
    if version >= MATCHES_AT_EACH_THRESHOLD:
        rules = YOLOV5
    elif version >= FULL_RAMP:
        rules = _MATCHING_ONCE
    else:
        rules = YOLOV7
    has_best_f1 = version[0] > OLDEST[0]  # before, P and R were taken at a fixed confidence
    return replace(rules, name=name, tool=f"YOLOv5 {version[0]}.{version[1]}", operating_point=has_best_f1)


# Each earlier set of rules, by the last release that had it.
EARLIER_ERAS = tuple(
    replace(rules, name=f"yolov5@{last}", tool=f"YOLOv5 up to {last}")
    for rules, last in ((_MATCHING_ONCE, "6.1"), (YOLOV7, "5.0"))
)
