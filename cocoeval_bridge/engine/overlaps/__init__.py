"""Stage 2, pair: find each detection and object of a group that overlap enough to match at some threshold."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.engine.overlaps.boxes import box_pairs
from cocoeval_bridge.engine.overlaps.keypoints import keypoint_pairs
from cocoeval_bridge.engine.overlaps.masks import mask_pairs
from cocoeval_bridge.engine.overlaps.oriented import oriented_pairs
from cocoeval_bridge.engine.overlaps.pairs import Pairs, TooManyPairs
from cocoeval_bridge.engine.primitives import take
from cocoeval_bridge.engine.ranking import Block
from cocoeval_bridge.engine.tensors import RunTensors

# By `Task.overlap`.
_FINDERS = {"boxes": box_pairs, "masks": mask_pairs, "keypoints": keypoint_pairs, "oriented": oriented_pairs}


def pairs_in_rounds(
    run: RunTensors, block: Block, convention: Convention, thresholds: Sequence[float], patient: bool = True
) -> Iterator[Pairs]:
    """The block's pairs that overlap by at least the first of the rising `thresholds`.

    Nearly always they come all at once, in one round. But a heap of n boxes makes n * n pairs. Then they come for a few
    ranks of detections at a time, best first. Detections choose in that order, so each round can be matched and
    forgotten before the next is found. Unless `patient`, TooManyPairs is raised instead.
    """
    crowd = take(run.crowd, block.objects)
    region = crowd if convention.crowds == "region" else torch.zeros_like(crowd)
    rank_count = max(int(block.group_size.max()) if len(block.group_size) else 0, 1)
    first, ranks_a_round = 0, rank_count
    while first < rank_count:
        narrowed = replace(
            block, group_start=block.group_start + first, group_size=(block.group_size - first).clamp_(0, ranks_a_round)
        )
        try:
            pairs = _FINDERS[run.task.overlap](run, narrowed, region, convention, thresholds)
        except TooManyPairs:
            if not patient:
                raise
            ranks_a_round = -(-ranks_a_round // 2)  # one rank always fits: it has at most a pair for each object
            continue
        yield pairs
        first += ranks_a_round
