"""The grid: every setting at which an evaluation counts hits."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from cocoeval_bridge.core.boxes import Array
from cocoeval_bridge.core.run import ALL_CLASSES

NO_CAP = 2**31 - 1


class Area(NamedTuple):
    """A size range in square pixels, closed at both ends."""

    name: str
    low: float
    high: float


def evenly_spaced(low: float, high: float, count: int) -> tuple[float, ...]:
    """As COCOeval makes its steps, last bits included: its recall of 0.70 lies just above 7 / 10."""
    return tuple(np.linspace(low, high, count).tolist())


ALL_AREAS = Area("all", 0, 1e10)
ANY_AREA = Area("all", -1e300, 1e300)  # for a benchmark that never looks at areas
COCO_AREAS = (ALL_AREAS, Area("small", 0, 32**2), Area("medium", 32**2, 96**2), Area("large", 96**2, 1e10))
COCO_IOUS = evenly_spaced(0.5, 0.95, 10)
COCO_RECALLS = evenly_spaced(0, 1, 101)
COCO_CAPS = (1, 10, 100)
OWN_SIZE = "px"  # ends the name of a range that the user gave, so that AP50-95px is not taken for AP50-95
Panel = tuple[int, int]  # one size range at one cap: an index of Grid.areas and one of Grid.max_dets


@dataclass(frozen=True)
class Grid:
    """Each class has a precision-recall curve for every IoU threshold, size range and cap. The defaults are COCO's."""

    iou: tuple[float, ...] = COCO_IOUS  # rising
    areas: tuple[Area, ...] = COCO_AREAS  # the first holds all sizes
    max_dets: tuple[int, ...] = COCO_CAPS  # rising
    class_agnostic: bool = False  # all classes are pooled into one
    recalls: tuple[float, ...] = COCO_RECALLS  # rising from 0: where each curve is sampled

    @property
    def panels(self) -> list[Panel]:
        return list(product(range(len(self.areas)), range(len(self.max_dets))))

    @property
    def mean_name(self) -> str:
        """What AP over all its thresholds is called in a table: AP50-95, AP50, or just AP."""
        return "AP50-95" if self.iou == COCO_IOUS else f"AP{100 * self.iou[0]:g}" if len(self.iou) == 1 else "AP"

    def iou_index(self, threshold: float) -> int | None:
        return next((index for index, each in enumerate(self.iou) if abs(each - threshold) < 1e-9), None)

    def area_index(self, name: str) -> int | None:
        return next((index for index, each in enumerate(self.areas) if each.name == name), None)

    def class_names(self, names: Sequence[str]) -> Sequence[str]:
        """The names along a result's class axis, for a run with these classes."""
        return (ALL_CLASSES,) if self.class_agnostic else names

    def class_of(self, label: Array) -> Array:
        """The place on a result's class axis for each of a run's labels."""
        return label * 0 if self.class_agnostic else label


def size_ranges(borders: Sequence[float]) -> dict[str, tuple[float, float]]:
    """Named area ranges from their rising borders in pixels a side: 16 and 64 give 0-16, 16-64 and 64+."""
    sides = [0, *borders]
    ranges = {f"{low:g}-{high:g}": (low**2, high**2) for low, high in pairwise(sides)}
    return ranges | {f"{sides[-1]:g}+": (sides[-1] ** 2, ALL_AREAS.high)}
