"""Single detections and objects to look at, each with what became of it at one confidence."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from cocoeval_bridge.analysis import errors
from cocoeval_bridge.analysis.at_threshold import AtThreshold
from cocoeval_bridge.analysis.overlap import iou
from cocoeval_bridge.core.boxes import box_area, to_corners
from cocoeval_bridge.core.ragged import Bools, Ints, rows_by_key
from cocoeval_bridge.core.run import Shapes

HIT, FALSE, WRONG_CLASS, POORLY_PLACED = "true positive", "false positive", "wrong class", "poorly placed"
MISSED, FOUND, IGNORED = "missed", "found object", "ignored object"
FALSE_KINDS = {errors.WRONG_CLASS: WRONG_CLASS, errors.POORLY_PLACED: POORLY_PLACED}  # any other is plain FALSE


class Example(NamedTuple):
    shapes: Shapes  # the run's detections or its objects
    row: int
    outcome: str
    name: str  # of its class
    score: float | None = None
    true_name: str | None = None  # under a detection of the wrong class
    remark: str = ""  # more on a false positive

    @property
    def image(self) -> int:
        return int(self.shapes.image[self.row])

    @property
    def is_false(self) -> bool:
        return self.outcome in (FALSE, *FALSE_KINDS.values())

    def __str__(self) -> str:
        score = "" if self.score is None else f" {self.score:.3g}"
        return f"{self.name}{score}" + (f", labelled {self.true_name}" if self.true_name else "")


class Examples:
    def __init__(self, at: AtThreshold, kinds: errors.Errors, conf: float) -> None:
        self._at, self._kinds, self._run = at, kinds, at.run
        self._hits, self._false, self._missed = at.above(conf)

    def on_image(self, image: int) -> list[Example]:
        """Its objects, then its detections from the confidence up, with the false ones last: the order to draw in."""
        objects, detections = (each[image].tolist() for each in self._by_image)
        found = sorted(map(self._detection, detections), key=lambda each: (each.is_false, each.outcome == WRONG_CLASS))
        return [*map(self._object, objects), *found]

    def most_confident_false(self, label: int, count: int) -> list[Example]:
        """Also below the confidence, since those lower AP too."""
        return list(map(self._detection, self._false_by_class[label][:count].tolist()))

    def largest_missed(self, label: int, count: int) -> list[Example]:
        return list(map(self._object, self._missed_by_class[label][:count].tolist()))

    def lone_detections(self) -> Ints:
        """The rows from the confidence up with no object near, most confident first. Their labels may be missing."""
        rows = np.flatnonzero(self._is_lone)
        return rows[np.argsort(-self._run.detections.scores[rows], kind="stable")]

    def labels_to_check(self, count: int) -> list[Example]:
        return list(map(self._detection, self.lone_detections()[:count].tolist()))

    @cached_property
    def _is_lone(self) -> Bools:
        """By the boxes, since a bad mask or pose overlaps nothing though it lies on an object."""
        found, objects = self._run.detections, self._run.objects
        is_lone = self._false & (self._kinds.kind == errors.BACKGROUND)
        for own, others in zip(
            _grouped(np.flatnonzero(is_lone), found.image, len(self._run.images)), self._by_image[0], strict=True
        ):
            if len(own) and len(others):
                boxes = found.boxes[own], objects.boxes[others]
                first, second = (torch.from_numpy(to_corners(each)) for each in boxes)
                overlap, (area, other_area) = iou(first[:, None], second[None]).numpy(), map(box_area, boxes)
                shared = overlap * (area[:, None] + other_area) / (1 + overlap)
                is_part = (shared > area[:, None] / 2) & (found.label[own, None] == objects.label[others])
                is_lone[own] = ~((overlap > errors.BACKGROUND_IOU) | is_part).any(axis=1)
        return is_lone

    @cached_property
    def _by_image(self) -> tuple[list[Ints], list[Ints]]:
        run, shown = self._run, np.flatnonzero(self._hits | self._false)
        objects = _grouped(np.arange(len(run.objects)), run.objects.image, len(run.images))
        return objects, _grouped(shown, run.detections.image, len(run.images))

    @cached_property
    def _false_by_class(self) -> list[Ints]:
        ranked = self._at.scored
        return _grouped(
            ranked[self._at.assignment.false_positive[ranked]], self._run.detections.label, len(self._run.classes)
        )

    @cached_property
    def _missed_by_class(self) -> list[Ints]:
        objects, rows = self._run.objects, np.flatnonzero(self._missed)
        return _grouped(rows[np.argsort(-objects.area[rows], kind="stable")], objects.label, len(self._run.classes))

    def _object(self, row: int) -> Example:
        outcome = MISSED if self._missed[row] else FOUND if self._at.required[row] else IGNORED
        return Example(self._run.objects, row, outcome, self._run.classes.names[self._run.objects.label[row]])

    def _detection(self, row: int) -> Example:
        found, names, kind = self._run.detections, self._run.classes.names, self._kinds.kind[row]
        outcome = HIT if self._at.assignment.true_positive[row] else FALSE_KINDS.get(kind, FALSE)
        true_name = names[self._run.objects.label[self._kinds.foreign[row]]] if outcome == WRONG_CLASS else None
        remarks = {
            "no object near": self._is_lone[row],
            "a duplicate": kind == errors.DUPLICATE,
            "near an object of another class": kind == errors.BOTH,
            "below the confidence": outcome != HIT and not self._false[row],
        }
        remark = "; ".join(text for text, applies in remarks.items() if applies)
        return Example(found, row, outcome, names[found.label[row]], float(found.scores[row]), true_name, remark)


def _grouped(rows: Ints, keys: Ints, count: int) -> list[Ints]:
    """`rows` by their key, each group in the order given."""
    return [rows[each] for each in rows_by_key(keys[rows], count)]
