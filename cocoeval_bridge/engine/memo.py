"""Remembering what was measured of pairs, for a run that is scored by several sets of rules in turn."""

from collections.abc import Callable

import torch
from torch import Tensor

from cocoeval_bridge.engine.primitives import take, where_true
from cocoeval_bridge.engine.sorting import stable_sort

MOST_PAIRS = 5_000_000  # beyond this it remembers no more


class PairMemo:
    """A float64 for each pair of a detection and an object. It stays on the host, since results hold on to it."""

    def __init__(self, object_count: int, detection_count: int) -> None:
        self._object_count, self._end = object_count, object_count * detection_count
        # Rising keys and their values. The last key is above every pair's, so that a search always ends on one.
        self._known = torch.tensor([self._end], device="cpu"), torch.zeros(1, dtype=torch.float64, device="cpu")
        self._new: list[tuple[Tensor, Tensor]] = []

    def sort_in(self) -> None:
        """Between two scorings: make what the last one measured known to the next."""
        new, self._new = self._new, []
        if not new:
            return
        keys, values = map(torch.cat, zip(self._known, *new, strict=True))
        ordered, order = stable_sort(keys, self._end + 1)
        self._known = ordered, take(values, order)

    def values(self, detections: Tensor, objects: Tensor, measure: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """`measure(detections, objects)`, which is called only for pairs that are not known. Threads may share it."""
        keys, (known_keys, known_values) = objects.add(detections, alpha=self._object_count).cpu(), self._known
        place = torch.searchsorted(known_keys, keys)
        values, new = take(known_values, place), where_true(take(known_keys, place) != keys)
        if len(new):
            measured = measure(*(take(each, new.to(each.device)) for each in (detections, objects))).cpu()
            values.scatter_(0, new, measured)
            if len(known_keys) + sum(len(each) for each, _ in self._new) < MOST_PAIRS:
                self._new.append((take(keys, new), measured))
        return values.to(objects.device)
