"""Predictions as their files have them, before images and classes are settled."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from cocoeval_bridge.findings import Findings
from cocoeval_bridge.formats.json_text import WrittenId
from cocoeval_bridge.formats.truth import Truth
from cocoeval_bridge.options import Options
from cocoeval_bridge.run import Detections, ResultBoxes, Task
from cocoeval_bridge.segments import Ints


class ImageKey(NamedTuple):
    """How predictions name one image."""

    id: WrittenId | None
    file_name: str | None = None


@dataclass(frozen=True)
class Placed:
    """Detections on their images. Their `label` is still the category id as written."""

    detections: Detections
    place: Callable[[int], str]
    result_boxes: ResultBoxes = "none"
    tasks: Sequence[Task] = ()  # what they could be scored on besides boxes
    category_names: Mapping[int, str] = field(default_factory=dict)  # where the file has its own list


class Predictions(Protocol):
    name: str
    keys: list[ImageKey]
    is_text: bool

    def place_on(self, truth: Truth, options: Options, findings: Findings) -> Placed:
        """Join to the images of `truth` and convert to pixels; what has no image there is reported and left out."""


def moved_place(place: Callable[[int], str], kept: Ints) -> Callable[[int], str]:
    """Places for rows after only `kept` remain."""
    return lambda row: place(int(kept[row]))
