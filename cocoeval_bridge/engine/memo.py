"""Remembering what was measured of pairs, for a run that is scored by several sets of rules in turn."""

from collections.abc import Callable

import torch
from torch import Tensor

from cocoeval_bridge.engine.primitives import take, where_true
from cocoeval_bridge.engine.sorting import stable_sort

MOST_PAIRS = 5_000_000  # beyond this it remembers no more


class PairMemo:
    """A float64 for each pair of a detection and an object. Threads that add at once only make it forget some."""

    def __init__(self, object_count: int, detection_count: int, device: torch.device) -> None:
        self._object_count, self._end = object_count, object_count * detection_count
        # Rising keys and their values. The last key is above every pair's, so that a search always ends on one.
        self._known = torch.tensor([self._end], device=device), torch.zeros(1, dtype=torch.float64, device=device)

    def values(self, detections: Tensor, objects: Tensor, measure: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """`measure(detections, objects)`, which is called only for the pairs that are new."""
        keys, (known_keys, known_values) = objects.add(detections, alpha=self._object_count), self._known
        place = torch.searchsorted(known_keys, keys)
        values, new = take(known_values, place), where_true(take(known_keys, place) != keys)
        if len(new):
            values.scatter_(0, new, measure(take(detections, new), take(objects, new)))
        if len(new) and len(known_keys) < MOST_PAIRS:
            known_keys, known_values = self._known  # another thread may have added to them meanwhile
            ordered, order = stable_sort(torch.cat([known_keys, take(keys, new)]), self._end + 1)
            self._known = ordered, take(torch.cat([known_values, take(values, new)]), order)
        return values
