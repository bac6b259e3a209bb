"""Single detections and objects to look at, each with what became of it at one confidence."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from cocoeval_bridge.analysis import errors
from cocoeval_bridge.analysis.at_threshold import AtThreshold
from cocoeval_bridge.core.boxes import box_area, extents_of, overlap_ratio, shared_area
from cocoeval_bridge.core.ragged import Bools, Floats, Ints, rows_by_key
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
    true_name: str | None = None  # for a detection of the wrong class, that of the object under it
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
    """Picks examples from a run whose detections are cut at `conf`."""

    def __init__(self, at: AtThreshold, kinds: errors.Errors, conf: float) -> None:
        self._at, self._kinds, self._run = at, kinds, at.run
        self._hits, self._false, self._missed = at.above(conf)

    def on_image(self, image: int) -> list[Example]:
        """Its objects, then its detections from the confidence up, with the false ones last: the order to draw in."""
        objects, detections = self._objects_by_image[image].tolist(), self._shown_by_image[image].tolist()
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
        """[detections]: false, near no object, and not mostly inside one of its own class.

        It goes by the boxes, since a bad mask or pose overlaps nothing though it lies on an object.
        """
        found, objects = self._run.detections, self._run.objects
        is_lone = self._false & (self._kinds.kind == errors.BACKGROUND)
        by_image = _grouped(np.flatnonzero(is_lone), found.image, len(self._run.images))
        for own, others in zip(by_image, self._objects_by_image, strict=True):
            if len(own) and len(others):
                boxes, other_boxes = found.boxes[own], objects.boxes[others]
                shared, area = _shared_areas(boxes, other_boxes), box_area(boxes)[:, None]
                is_near = overlap_ratio(shared, area, box_area(other_boxes), np) > errors.BACKGROUND_IOU
                is_part = (shared > area / 2) & (found.label[own, None] == objects.label[others])
                is_lone[own] = ~(is_near | is_part).any(axis=1)
        return is_lone

    @cached_property
    def _objects_by_image(self) -> list[Ints]:
        return rows_by_key(self._run.objects.image, len(self._run.images))

    @cached_property
    def _shown_by_image(self) -> list[Ints]:
        """The true and false positives from the confidence up."""
        return _grouped(np.flatnonzero(self._hits | self._false), self._run.detections.image, len(self._run.images))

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
        true_name = names[self._run.objects.label[self._kinds.lies_on[row]]] if outcome == WRONG_CLASS else None
        remarks = {
            "no object near": self._is_lone[row],
            "a duplicate": kind == errors.DUPLICATE,
            "near an object of another class": kind == errors.BOTH,
            "below the confidence": outcome != HIT and not self._false[row],
        }
        remark = "; ".join(text for text, applies in remarks.items() if applies)
        return Example(found, row, outcome, names[found.label[row]], float(found.scores[row]), true_name, remark)


def _shared_areas(first: Floats, second: Floats) -> Floats:
    """[N, M], for all pairs of [N, 4] and [M, 4] xywh boxes."""
    as_columns = ((start[:, None], end[:, None]) for start, end in extents_of(first))
    return shared_area(as_columns, extents_of(second), np)


def _grouped(rows: Ints, keys: Ints, count: int) -> list[Ints]:
    """`rows` by their key, each group in the order given."""
    return [rows[each] for each in rows_by_key(keys[rows], count)]
