"""The rules of Ultralytics, by release, and of YOLOv5, from which they came."""

import re
from dataclasses import replace

from cocoeval_bridge.engine.conventions.base import Convention

POSE_BOX_SHARE = 0.53
MASK_RATIO = 4  # labels' masks are drawn at a quarter of the input's size
DEFAULT_INPUT_SIZE = 640
# The first release with each change.
DROPS_RAMP, GROWS_CAP, FALLS_BACK = (8, 4, 37), (8, 4, 135), (8, 4, 176)
RELEASE = re.compile(r"ultralytics@v?(\d{1,4})\.(\d{1,4})\.(\d{1,4})(?:[.+a-z][\w.+]*)?")

YOLOV5 = Convention(
    "yolov5",
    float32=True,
    epsilon=1e-7,
    oks_box_share=POSE_BOX_SHARE,
    fallback=False,
    crowds="dropped",
    counts_ignored=True,
    cap="image",
    score_ties="file",
    integration="trapezoid",
    ramp=True,
    by_size=False,
    operating_point=True,
    coarse_masks=True,
    saved_file_slack=1e-3,
    saved_file_causes=(
        "The trainer scores boxes in its letterboxed input, from 8.3.168 unclipped; the saved files are clipped and "
        "rounded.",
        "Its sort is unstable, so tied scores fall in an order that the saved files do not keep.",
        "`val` measures both. Also check the release (--from ultralytics@VERSION) and max_det (--max-dets).",
    ),
)


def _of_version(name: str, version: tuple[int, ...]) -> Convention:
    falls_back = version >= FALLS_BACK
    return replace(
        YOLOV5,
        name=name,
        ramp=version < DROPS_RAMP,
        cap_grows=version >= GROWS_CAP,
        fallback=falls_back,
        iou_ties="first" if falls_back else "last",
    )


def ultralytics_release(name: str) -> Convention | None:
    """The rules for a name such as ultralytics@8.3.100, or None if it is no such name."""
    found = RELEASE.fullmatch(name)
    return found and _of_version(name, tuple(map(int, found.groups())))


ULTRALYTICS = _of_version("ultralytics", FALLS_BACK)
EARLIER_ERAS = ("ultralytics@8.4.175", "ultralytics@8.4.36")  # each by its last release
