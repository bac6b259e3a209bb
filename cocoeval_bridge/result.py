"""What a scorer returns: COCOeval's arrays, their summaries and each detection's match."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cocoeval_bridge.run import Task
from cocoeval_bridge.segments import Bools, Floats, Ints

if TYPE_CHECKING:
    import pandas as pd

Stats = dict[str, float | None]


class Area(NamedTuple):
    """A size range in square pixels, closed at both ends."""

    name: str
    low: float
    high: float


ALL_AREAS = Area("all", 0, 1e10)
COCO_AREAS = (ALL_AREAS, Area("small", 0, 32**2), Area("medium", 32**2, 96**2), Area("large", 96**2, 1e10))
COCO_IOUS: tuple[float, ...] = tuple(np.linspace(0.5, 0.95, 10).tolist())
COCO_CAPS = (1, 10, 100)
NO_CAP = 2**31 - 1


@dataclass(frozen=True)
class Grid:
    """The cells of an evaluation: IoU thresholds by size ranges by detection caps."""

    iou: tuple[float, ...] = COCO_IOUS  # rising
    areas: tuple[Area, ...] = COCO_AREAS  # the first holds all sizes
    max_dets: tuple[int, ...] = COCO_CAPS  # rising
    class_agnostic: bool = False

    @classmethod
    def official(cls, task: Task) -> "Grid":
        return cls(areas=(ALL_AREAS, *COCO_AREAS[2:]), max_dets=(20,)) if task == "keypoints" else cls()

    def iou_index(self, threshold: float) -> int | None:
        return next((index for index, each in enumerate(self.iou) if abs(each - threshold) < 1e-9), None)

    def area_index(self, name: str) -> int | None:
        return next((index for index, each in enumerate(self.areas) if each.name == name), None)

    def class_names(self, names: Sequence[str]) -> Sequence[str]:
        """The names along a result's class axis, for a run with these classes."""
        return ("all classes",) if self.class_agnostic else names

    @property
    def ious_per_word(self) -> int:
        """How many thresholds share one int64 of lanes. Lane `area * ious_per_word + threshold` is one bit."""
        return min(len(self.iou), 15, 63 // len(self.areas))


class Statistic(NamedTuple):
    """Which cells a summary number averages."""

    recall: bool
    iou: float | None = None
    area: str = "all"
    cap: int | None = None  # None: the largest


def statistics(task: Task, grid: Grid) -> dict[str, Statistic]:
    """The summary numbers by name, in COCO's order."""
    sizes = [area.name for area in Grid.official(task).areas[1:]]
    named: dict[str, Statistic] = {}
    for prefix, recall in (("AP", False), ("AR", True)):
        if recall and task != "keypoints":
            caps = COCO_CAPS if grid.max_dets == (NO_CAP,) else grid.max_dets
            named |= {f"AR{cap}": Statistic(True, cap=cap) for cap in caps}
        else:
            named[prefix] = Statistic(recall)
            named |= {f"{prefix}{percent}": Statistic(recall, percent / 100) for percent in (50, 75)}
        named |= {prefix + size[0]: Statistic(recall, area=size) for size in sizes}
    return named


@dataclass(frozen=True)
class Assignment:
    """The matching at one IoU threshold and size range, by the run's rows."""

    object: Ints  # [detections], the object taken, or -1
    overlap: Floats  # [detections], with that object, or 0
    true_positive: Bools  # [detections]
    false_positive: Bools  # [detections]; a detection that is neither is ignored or beyond the cap
    missed: Bools  # [objects], counts and was not found


@dataclass(frozen=True)
class Matches:
    """Every match at every threshold and size range, at the largest cap."""

    grid: Grid
    detection_count: int
    ranked: Ints  # [R], detection rows by class, then in the order that the curves take them
    rank: Ints  # [R], place among the detections of the same image and class
    inside: Bools  # [areas, R], the detection's own size is in range
    counts: Bools  # [areas, objects], the object has to be found
    pair_detection: Ints  # [P], rows of the pairs that are a match at some threshold and size range
    pair_object: Ints
    pair_overlap: Floats
    pair_lanes: Ints  # [words, P], the lanes in which the pair is a match

    def at(self, iou: float = 0.5, area: str = "all") -> Assignment:
        """The outcome of each detection and object in one cell of the grid."""
        threshold, size = self.grid.iou_index(iou), self.grid.area_index(area)
        if threshold is None or size is None:
            raise ValueError(f"IoU {iou} and area {area!r} were not scored; score with iou=[{iou}]")
        word, lane = divmod(threshold, self.grid.ious_per_word)
        won = np.flatnonzero(self.pair_lanes[word] >> (size * self.grid.ious_per_word + lane) & 1)
        detections, objects = self.pair_detection[won], self.pair_object[won]

        taken, overlap = np.full(self.detection_count, -1), np.zeros(self.detection_count)
        taken[detections], overlap[detections] = objects, self.pair_overlap[won]
        true_positive, false_positive = np.zeros((2, self.detection_count), bool)
        true_positive[detections] = self.counts[size, objects]
        false_positive[self.ranked] = self.inside[size] & (self.rank < self.grid.max_dets[-1])
        false_positive[detections] = False
        missed = self.counts[size].copy()
        missed[objects] = False
        return Assignment(taken, overlap, true_positive, false_positive, missed)


class Curves(NamedTuple):
    """COCOeval's arrays, for only the classes that have something to find.

    Every other class is -1 throughout, and at 200 kB a class, a long list of them would fill the memory.
    """

    labels: Ints  # rising: the class that each place on the class axis stands for
    precision: Floats  # [IoU, recall, class, area, cap]
    recall: Floats  # [IoU, class, area, cap]
    scores: Floats  # [IoU, recall, class, area, cap]
    integral: Floats | None = None  # [IoU, class, area, cap], AP where it is not the mean of `precision`

    def for_classes(self, labels: Ints) -> "Curves":
        """The same arrays with `labels` (rising, and all of its own among them) along the class axis."""
        if len(labels) == len(self.labels):
            return self
        places = np.searchsorted(labels, self.labels)
        precision, recall, scores = (_spread(array, places, len(labels)) for array in self[1:4])
        integral = None if self.integral is None else _spread(self.integral, places, len(labels))
        return Curves(labels, precision, recall, scores, integral)


@dataclass(frozen=True, eq=False)
class Result:
    """`precision`, `recall` and `scores` are laid out as `COCOeval.eval`'s, with -1 where there is nothing to find."""

    task: Task
    classes: Sequence[str]
    grid: Grid
    curves: Curves
    convention: str = "coco"
    matches: Matches | None = None  # from the engine only
    operating_point: Mapping[str, Floats] = field(default_factory=dict)  # a trainer's P, R and F1 by class

    def __repr__(self) -> str:
        return f"Result({self.task}, {self.convention}, AP={self.stats['AP']})"

    @cached_property
    def precision(self) -> Floats:
        """[IoU, recall, class, area, cap]"""
        return _spread(self.curves.precision, self.curves.labels, len(self.classes))

    @cached_property
    def recall(self) -> Floats:
        """[IoU, class, area, cap]"""
        return _spread(self.curves.recall, self.curves.labels, len(self.classes))

    @cached_property
    def scores(self) -> Floats:
        """[IoU, recall, class, area, cap]"""
        return _spread(self.curves.scores, self.curves.labels, len(self.classes))

    @cached_property
    def ap(self) -> Floats:
        """AP by [IoU, class, area, cap], NaN where it is undefined."""
        curves = self.curves
        ap = curves.precision.mean(axis=1) if curves.integral is None else curves.integral
        return _spread(np.where(curves.recall > -1, ap, np.nan), curves.labels, len(self.classes), np.nan)

    @cached_property
    def stats(self) -> Stats:
        """The summary numbers, None where undefined. Every AP is taken at the largest cap."""
        summary = {name: self.mean(statistic) for name, statistic in statistics(self.task, self.grid).items()}
        return summary | {name: _defined_mean(values) for name, values in self.operating_point.items()}

    def mean(self, statistic: Statistic) -> float | None:
        """One flat mean over the defined cells, which is how COCOeval rounds."""
        return _defined_mean(self._cells(statistic))

    def class_means(self, statistic: Statistic) -> Floats:
        """The statistic for each class, NaN where it is undefined."""
        cells = self._cells(statistic)
        means = np.full(len(self.classes), -1.0)
        means[self.curves.labels] = cells.mean(axis=tuple(range(cells.ndim - 1)))
        return np.where(means > -1, means, np.nan)

    def class_stats(self) -> dict[str, Floats]:
        """Each summary number by class."""
        columns = {name: self.class_means(statistic) for name, statistic in statistics(self.task, self.grid).items()}
        return columns | {name: np.where(values > -1, values, np.nan) for name, values in self.operating_point.items()}

    def per_class(self) -> "pd.DataFrame":
        """One row for each class, with the columns of `stats`."""
        import pandas as pd

        return pd.DataFrame(self.class_stats(), index=pd.Index(self.classes, name="class"))

    def _cells(self, statistic: Statistic) -> Floats:
        """The cells that a statistic averages, with the classes of `curves` last."""
        curves = self.curves
        area, cap = self.grid.area_index(statistic.area), statistic.cap or self.grid.max_dets[-1]
        threshold = slice(None) if statistic.iou is None else self.grid.iou_index(statistic.iou)
        if area is None or threshold is None or cap not in self.grid.max_dets:
            return np.full((1, len(curves.labels)), -1.0)
        values = curves.recall if statistic.recall else curves.precision if curves.integral is None else curves.integral
        cells = values[threshold][..., area, self.grid.max_dets.index(cap)]
        return np.atleast_2d(cells)


def _spread(array: Floats, places: Ints, count: int, blank: float = -1) -> Floats:
    """`array` with its class axis, the third from last, moved to `places` among `count` classes."""
    if len(places) == count:
        return array
    wider = np.full((*array.shape[:-3], count, *array.shape[-2:]), float(blank))
    wider[..., places, :, :] = array
    return wider


def _defined_mean(cells: Floats) -> float | None:
    defined = cells[cells > -1]
    return float(defined.mean()) if defined.size else None
