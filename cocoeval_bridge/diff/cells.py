"""Comparing two results cell by cell."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cocoeval_bridge.core.ragged import Floats
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.summary import score_text

if TYPE_CHECKING:
    import pandas as pd

ROUNDING = 1e-12  # between conventions only: COCOeval's perfect score is 0.9999999999999998


class Disagreement(NamedTuple):
    """None as the class or threshold means the mean over them; None as a value means undefined."""

    class_name: str | None
    iou: float | None
    area: str
    max_dets: int
    quantity: str
    official: float | None
    engine: float | None
    is_of_scores: bool = False  # such a gap changes no published number, so it is listed last

    @property
    def gap(self) -> float:
        return gap(self.official, self.engine)

    def as_dict(self) -> dict[str, object]:
        return dict(zip(COLUMNS, self, strict=False))

    def __str__(self) -> str:
        where = ["all classes" if self.class_name is None else self.class_name]
        where += [] if self.iou is None else [f"IoU {self.iou:.4g}"]
        official, engine = distinguishable(self.official, self.engine)
        return (
            f"{', '.join(where)}, area {self.area}, maxDets {self.max_dets}: {self.quantity} {engine}, "
            f"pycocotools {official}"
        )


COLUMNS = ("class", *Disagreement._fields[1:-1])


@dataclass(frozen=True)
class Diff:
    compared: int  # cells
    differing: int  # cells, of which one disagreement may stand for many
    max_abs_diff: float
    disagreements: tuple[Disagreement, ...]  # worst first

    def table(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame([each.as_dict() for each in self.disagreements], columns=list(COLUMNS))

    def __add__(self, other: "Diff") -> "Diff":
        return Diff(
            self.compared + other.compared,
            self.differing + other.differing,
            max(self.max_abs_diff, other.max_abs_diff),
            worst_first([*self.disagreements, *other.disagreements]),
        )


def gap(official: float | None, other: float | None) -> float:
    """How far apart two scores are; a number where there should be none is as wrong as can be."""
    if official is None or other is None:
        return float((official is None) != (other is None))
    return abs(official - other)


def defined(value: float) -> float | None:
    """None for pycocotools' -1 and for NaN."""
    return float(value) if value != -1 and np.isfinite(value) else None


def distinguishable(first: float | None, second: float | None) -> tuple[str, str]:
    """Both values, with as many digits as it takes to tell them apart."""
    for digits in (4, 6, 9, 12, 17):
        one, other = score_text(first, digits), score_text(second, digits)
        if one != other or first == second:
            break
    return one, other


def worst_first(disagreements: list[Disagreement]) -> tuple[Disagreement, ...]:
    return tuple(sorted(disagreements, key=lambda each: (each.is_of_scores, -each.gap)))


def compare_arrays(official: Result, other: Result, atol: float = 0.0) -> Diff:
    """Every cell of precision, recall and scores, with one disagreement for each curve that has a differing cell."""
    labels = np.union1d(official.curves.labels, other.curves.labels)  # all other classes are -1 on both sides
    own, theirs = (each.curves.for_classes(labels) for each in (official, other))
    pairs = {  # each as [IoU, sample, class, area, cap]
        "precision": (own.precision, theirs.precision),
        "recall": (own.recall[:, None], theirs.recall[:, None]),
        "score": (own.scores, theirs.scores),
    }
    compared = official.recall.size * (2 * own.precision.shape[1] + 1)
    if own.integral is not None and theirs.integral is not None:
        pairs["AP"] = (own.integral[:, None], theirs.integral[:, None])
        compared += official.recall.size
    if own.weights is not None and theirs.weights is not None:
        pairs["class weight"] = (own.weights.reshape(1, 1, -1, 1, 1), theirs.weights.reshape(1, 1, -1, 1, 1))
        compared += len(official.classes)
    gaps = {name: _gaps(*pair) for name, pair in pairs.items() if not np.array_equal(*pair)}
    found: dict[tuple[int, ...], Disagreement] = {}
    for name, apart in gaps.items():
        for threshold, place, area, cap in np.argwhere(apart.max(axis=1) > atol).tolist():
            cell = (threshold, int(labels[place]), area, cap)
            sample = int(apart[threshold, :, place, area, cap].argmax())
            quantity, values = name, [each[threshold, sample, place, area, cap] for each in pairs[name]]
            if name == "precision" and official.ap[cell] != other.ap[cell]:
                quantity, values = "AP", [official.ap[cell], other.ap[cell]]
            elif name in ("precision", "score"):
                quantity = f"{name} at recall {official.grid.recalls[sample]:.2f}"
            found.setdefault(cell, _at(official, cell, quantity, *values)._replace(is_of_scores=name == "score"))
    differing = sum(int((apart > atol).sum()) for apart in gaps.values())
    largest = max((float(apart.max()) for apart in gaps.values()), default=0.0)
    return Diff(compared, differing, largest, worst_first(list(found.values())))


def compare_ap(official: Result, other: Result) -> Diff:
    """AP by class and threshold, which is all that another convention has in common with COCO's."""
    own, theirs = (np.nan_to_num(each.ap[..., 0, -1], nan=-1) for each in (official, other))
    theirs = theirs[[other.grid.iou_index(each) or 0 for each in official.grid.iou]]  # a benchmark may have fewer
    apart = _gaps(own, theirs)
    found = [
        _at(official, (threshold, label, 0, -1), "AP", own[threshold, label], theirs[threshold, label])
        for threshold, label in np.argwhere(apart > ROUNDING).tolist()
    ]
    return Diff(apart.size, len(found), float(apart.max()), worst_first(found))


def _gaps(one: Floats, other: Floats) -> Floats:
    """`gap` for arrays that have -1 for undefined. NaN differs from everything."""
    apart = np.nan_to_num(np.abs(one - other), nan=1, posinf=1)
    return np.where((one == -1) != (other == -1), 1, apart)


def _at(official: Result, cell: tuple[int, ...], quantity: str, own: float, other: float) -> Disagreement:
    threshold, label, area, cap = cell
    grid = official.grid
    return Disagreement(
        official.classes[label],
        round(grid.iou[threshold], 10),
        grid.areas[area].name,
        grid.max_dets[cap],
        quantity,
        defined(own),
        defined(other),
    )
