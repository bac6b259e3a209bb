"""Before stage 1: which objects and detections the rules leave to be matched."""

from typing import NamedTuple

import torch
from torch import Tensor

from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.engine.primitives import inverse, is_first, positions, stretches, take, where_true
from cocoeval_bridge.engine.regions import Regions
from cocoeval_bridge.engine.sorting import falling_order, stable_sort
from cocoeval_bridge.engine.tensors import RunTensors


class Selection(NamedTuple):
    """None stands for all."""

    objects: Tensor | None = None  # bool [objects]
    detections: Tensor | None = None  # rows, rising
    places: Tensor | None = None  # [detections kept], from 0 in the order that a cap across groups goes by
    partly_labelled: Tensor | None = None  # bool [images * classes], by `group_keys`; None for none

    def within(self, cap: int) -> "Selection":
        if self.places is None or self.detections is None:
            return self
        kept = where_true(self.places < cap)
        return self._replace(detections=take(self.detections, kept), places=take(self.places, kept))


def select(run: RunTensors, convention: Convention) -> Selection:
    """Caps on each image and class are left to the ranking, and the grid's other caps to `Selection.within`."""
    found = run.detections
    objects, rows = _filtered(run, convention)
    partly_labelled = _group_table(run, run.partly_labelled) if convention.excuses_partly_labelled else None
    selection = Selection(objects, rows, None, partly_labelled)
    if convention.cap == "image":
        return _within_trainers_cap(run, selection, convention)
    if not convention.caps_across_groups:
        return selection
    rows = positions(run.scores) if rows is None else rows
    if convention.cap == "first-of-image":  # of those that the regions leave; the others count before any filter
        places = _places(take(found.image, rows), run.image_count, None, positions(rows))
    elif convention.cap == "best-of-image":
        places = _places(found.image, run.image_count, run.scores, rows)
    else:
        places = _places(found.label, len(run.classes), run.scores, rows)
    return selection._replace(detections=rows, places=places)


def group_keys(run: RunTensors, image: Tensor, label: Tensor) -> Tensor:
    """One number for each image and class: image * classes + label."""
    return label.add(image, alpha=len(run.classes))


def _filtered(run: RunTensors, convention: Convention) -> tuple[Tensor | None, Tensor | None]:
    """`Selection.objects` and `Selection.detections`, before any cap."""
    found, objects, kept = run.detections, None, None
    if convention.crowds == "dropped":
        objects = ~run.crowd
    if convention.drops_empty:
        objects, kept = _both(objects, run.objects.area > 0), found.area > 0
    if convention.unscored_classes:
        objects = _both(objects, ~_is_of(run, convention.unscored_classes))
    if convention.region_class and len(marked := where_true(_is_of(run, (convention.region_class,)))):
        assert run.image_sizes is not None
        regions = Regions(take(run.objects.image, marked), take(run.objects.boxes, marked), run.image_sizes)
        objects = _both(objects, ~regions.cover(run.objects.image, run.objects.boxes))
        kept = _both(kept, ~regions.cover(found.image, found.boxes))
    if convention.federated:
        labelled = group_keys(run, run.objects.image, run.objects.label)
        looked_for = _group_table(run, run.absent, labelled if objects is None else labelled[objects])
        kept = _both(kept, take(looked_for, group_keys(run, found.image, found.label)))
    return objects, None if kept is None else where_true(kept)


def _both(first: Tensor | None, second: Tensor) -> Tensor:
    return second if first is None else first & second


def _is_of(run: RunTensors, names: tuple[str, ...]) -> Tensor:
    """bool [objects]"""
    return take(torch.tensor([name in names for name in run.classes], device=run.crowd.device), run.objects.label)


def _group_table(run: RunTensors, *keys: Tensor | None) -> Tensor:
    """bool [images * classes], set at each of these `group_keys`."""
    table = run.crowd.new_zeros(run.image_count * len(run.classes))
    return table.index_fill_(0, torch.cat([run.objects.label[:0], *(each for each in keys if each is not None)]), True)


def _within_trainers_cap(run: RunTensors, selection: Selection, convention: Convention) -> Selection:
    cap, image = convention.image_cap, run.detections.image
    if convention.cap_grows and len(run.crowd):
        cap = max(cap, int(torch.bincount(run.objects.image[~run.crowd], minlength=1).max()))
    if int(torch.bincount(image, minlength=1).max()) <= cap:
        return selection
    rows = positions(image) if selection.detections is None else selection.detections
    scores = run.scores.float().double() if convention.float32 else run.scores
    return selection._replace(detections=rows[_places(image, run.image_count, scores, rows) < cap])


def _places(keys: Tensor, bound: int, scores: Tensor | None, rows: Tensor) -> Tensor:
    """The place of each of `rows` among all with its key: by falling score if there are any, and then by row.

    `keys` are below `bound`. Detectors write each image's rows together and best first, and then no sort is needed: a
    row's place is its distance from the first row with its key.
    """
    first = is_first(keys)
    starts = where_true(first)
    is_grouped = len(starts) <= bound and len(take(keys, starts).unique()) == len(starts)
    if is_grouped and (scores is None or not ((scores[1:] > scores[:-1]) & ~first[1:]).any()):
        start_of_key = starts.new_zeros(bound).index_copy_(0, take(keys, starts), starts)
        return rows - take(start_of_key, take(keys, rows))
    keys, order = stable_sort(keys, bound)
    if scores is not None:
        order = take(order, falling_order(keys, bound, take(scores, order))[1])
    return take(stretches(keys).place, take(inverse(order), rows))
