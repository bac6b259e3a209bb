"""The rules of Ultralytics, by release. They came from YOLOv5."""

import re
from dataclasses import replace

from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.engine.conventions.yolo import YOLOV5

MASK_RATIO = 4  # labels' masks are drawn at a quarter of the input's size
DEFAULT_INPUT_SIZE = 640
# The first release with each change.
DROPS_RAMP, READS_SIGMAS, GROWS_CAP, FALLS_BACK = (8, 4, 37), (8, 4, 93), (8, 4, 135), (8, 4, 176)
RELEASE = re.compile(r"ultralytics@v?(\d{1,4})\.(\d{1,4})\.(\d{1,4})(?:[.+a-z][\w.+]*)?")
SAVED_FILE_CAUSES = (
    *YOLOV5.saved_file_causes,
    "From 8.3.168 it scores boxes that overhang the image, and saves them clipped. `val` measures all of this.",
)


def _of_version(name: str, tool: str, version: tuple[int, ...]) -> Convention:
    falls_back = version >= FALLS_BACK
    return replace(
        YOLOV5,
        name=name,
        tool=tool,
        ramp="full" if version < DROPS_RAMP else "none",
        sigmas="by-shape" if version < READS_SIGMAS else "stated-or-by-shape",
        tasks=(),
        gaussian=True,
        fits_rectangles=True,
        cap_grows=version >= GROWS_CAP,
        fallback=falls_back,
        iou_ties="first" if falls_back else "last",
        saved_file_causes=SAVED_FILE_CAUSES,
    )


def ultralytics_release(name: str) -> Convention | None:
    """The rules for a name such as ultralytics@8.3.100, or None if it is no such name."""
    if not (found := RELEASE.fullmatch(name)):
        return None
    return _of_version(name, f"Ultralytics {'.'.join(found.groups())}", tuple(map(int, found.groups())))


ULTRALYTICS = _of_version("ultralytics", "Ultralytics", FALLS_BACK)
# Each earlier set of rules, by the last release that had it.
EARLIER_ERAS = tuple(
    _of_version(f"ultralytics@8.4.{last}", f"Ultralytics up to 8.4.{last}", (8, 4, last)) for last in (175, 36)
)
