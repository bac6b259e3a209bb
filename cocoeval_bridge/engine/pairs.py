"""What a task gives the matcher: the pairs of a detection and an object that overlap enough to match."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from cocoeval_bridge.engine.primitives import batches, expand, take, where_true
from cocoeval_bridge.engine.ranking import Block
from cocoeval_bridge.engine.threads import side_by_side

TRAINER_EPSILON = 1e-7


class Pairs(NamedTuple):
    slot: Tensor  # [P], the detection's place in its block
    object: Tensor  # [P], the object's place in its block
    overlap: Tensor  # [P], float64

    def take(self, index: Tensor) -> "Pairs":
        return Pairs(*(take(column, index) for column in self))

    def reaching(self, threshold: float) -> "Pairs":
        return self.take(where_true(self.overlap >= threshold))

    @classmethod
    def join(cls, parts: Iterable["Pairs"]) -> "Pairs":
        return cls(*map(torch.cat, zip(*parts, strict=True)))


def over_ranges(measure: Callable[[Tensor, Tensor], Pairs], starts: Tensor, lengths: Tensor, batch_size: int) -> Pairs:
    """What `measure` finds for every (range, index in it), given a batch at a time."""

    def batch(rows: slice) -> Pairs:
        owner, index = expand(starts[rows], lengths[rows])
        return measure(owner.add_(rows.start), index)

    return Pairs.join(side_by_side(batch, list(batches(lengths, batch_size)), starts.device))


def over_all_pairs(measure: Callable[[Tensor, Tensor], Pairs], block: Block, objects: Tensor, batch_size: int) -> Pairs:
    """What `measure` finds for every (slot, object) of `objects` and the detections of their groups."""
    group = take(block.object_group, objects)
    starts, lengths = take(block.group_start, group), take(block.group_size, group)
    return over_ranges(lambda owner, slot: measure(slot, take(objects, owner)), starts, lengths, batch_size)


def shared_area(first: Tensor, second: Tensor) -> Tensor:
    """The area common to each pair of xywh boxes, [P, 4] each."""
    x, y, width, height = first.unbind(1)
    other_x, other_y, other_width, other_height = second.unbind(1)
    across = torch.minimum(x + width, other_x + other_width).sub_(torch.maximum(x, other_x))
    down = torch.minimum(y + height, other_y + other_height).sub_(torch.maximum(y, other_y))
    return across.clamp_(min=0).mul_(down.clamp_(min=0))


def overlap_ratio(shared: Tensor, detection_area: Tensor, object_area: Tensor, region: Tensor | None) -> Tensor:
    """IoU as float64, or for a crowd `region` the share of the detection that lies in it.

    Float32 areas get the trainers' epsilon. The order of operations is the evaluators' own: the last bit decides
    matches.
    """
    union = (detection_area + object_area).sub_(shared)
    if region is not None:
        union = torch.where(region, detection_area, union)
    if union.dtype == torch.float32:
        union += TRAINER_EPSILON
    return (shared / union).nan_to_num_(0.0, torch.inf, -torch.inf).double()  # 0 / 0 is no overlap
