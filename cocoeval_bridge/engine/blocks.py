"""Pairing and matching one block, and handing its detections on in the order that the curves take them."""

import threading
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.core.grid import COCO_IOUS, Grid
from cocoeval_bridge.engine.lanes import Lanes
from cocoeval_bridge.engine.matching import Matcher, all_free
from cocoeval_bridge.engine.overlaps import pairs_in_rounds
from cocoeval_bridge.engine.overlaps.pairs import Pairs
from cocoeval_bridge.engine.primitives import as_tensor, inverse, quickest, take, where_true
from cocoeval_bridge.engine.ranking import Block, curve_order, cut_for_threads
from cocoeval_bridge.engine.tensors import RunTensors
from cocoeval_bridge.engine.threads import side_by_side

HIGHEST_THRESHOLD = 1 - 1e-10  # COCOeval's


@dataclass(frozen=True)
class Outcomes:
    """What became of some classes' detections. They run by class, and then by falling score."""

    classes: slice
    class_starts: Tensor  # [classes + 1]
    scores: Tensor  # [R]
    rank: Tensor  # [R], place within its group
    inside: Tensor  # bool [areas, R], unmatched it is false: its own size is in range, and nothing else excuses it
    matched: Tensor  # [words, R], the lanes in which it took an object
    hit: Tensor  # [words, R], the lanes in which that object had to be found: it is a true positive


class ScoredBlock(NamedTuple):
    outcomes: Outcomes
    ranked: Tensor  # [R], the run's row for each outcome
    pair_detection: Tensor  # [P], rows of the run, for the pairs that are a match in any lane
    pair_object: Tensor
    pair_overlap: Tensor
    pair_lanes: Tensor  # [words, P]


def required_objects(run: RunTensors, grid: Grid, convention: Convention, kept: Tensor | None) -> tuple[Tensor, Tensor]:
    """bool [areas, objects]: which of the `kept` have to be found in each size range; and which count in recall."""
    counted = _in_ranges(run.objects.area, grid)
    if kept is not None:
        counted &= kept
    if not convention.counts_ignored:
        counted &= ~run.ignore
    required = counted & ~run.crowd
    return required, counted if convention.counts_crowds else required


def totals_by_class(label: Tensor, chosen: Tensor, class_count: int) -> Tensor:
    """[classes, areas]: how many of each class's objects are set in `chosen`, which is bool [areas, objects]."""
    return torch.stack([torch.bincount(take(label, where_true(each)), minlength=class_count) for each in chosen], dim=1)


def score_block(
    run: RunTensors, block: Block, grid: Grid, convention: Convention, required_lanes: Tensor, patient: bool = True
) -> ScoredBlock:
    """`required_lanes` is [objects]: the lanes in which each of the run's objects has to be found.

    Unless `patient`, a block with too many pairs to hold at once raises TooManyPairs, and is not matched in rounds.
    """
    required = take(required_lanes, block.objects)

    # Two threads that each take many short steps only trade the interpreter's lock, so the parts match one at a time.
    one_at_a_time = threading.Lock()

    def matched_in(part: tuple[slice, Block]) -> tuple[Pairs, Tensor]:
        objects, own = part
        pairs, won = _matched_pairs(run, own, grid, convention, required[objects], patient, one_at_a_time)
        return pairs._replace(object=pairs.object + objects.start), won

    parts = side_by_side(matched_in, cut_for_threads(block), required.device)
    pairs, won = Pairs.join(each for each, _ in parts), torch.cat([each for _, each in parts], dim=1)
    scores, slots = curve_order(run, block, convention)
    ranked, pair_place = take(block.detections, slots), take(inverse(slots), pairs.slot)
    matched, hit = detection_lanes(won, pair_place, take(required, pairs.object), len(slots))
    inside = _in_ranges(take(run.detections.area, ranked), grid)
    if block.is_never_false is not None:
        inside &= ~take(block.is_never_false, slots)
    outcomes = Outcomes(block.classes, block.class_starts, scores, take(block.rank, slots), inside, matched, hit)
    return ScoredBlock(
        outcomes, ranked, take(ranked, pair_place), take(block.objects, pairs.object), pairs.overlap, won
    )


def detection_lanes(won: Tensor, detection: Tensor, required: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`Outcomes.matched` and `Outcomes.hit` for `count` detections, from the lanes [words, P] that their pairs won."""
    matched, hit = won.new_zeros(2, len(won), count)
    for word, lanes in enumerate(won):  # a detection wins each lane with at most one pair, so adding is an OR
        matched[word].index_add_(0, detection, lanes)
        hit[word].index_add_(0, detection, lanes & required)
    return matched, hit


def _matched_pairs(
    run: RunTensors,
    block: Block,
    grid: Grid,
    convention: Convention,
    required: Tensor,
    patient: bool,
    lock: AbstractContextManager[bool],
) -> tuple[Pairs, Tensor]:
    """The pairs that are a match in any lane, and those lanes as [words, P]."""
    lanes, thresholds = Lanes.of(grid), _thresholds(grid, convention)
    reusable, free = take(run.crowd, block.objects), all_free(lanes.words, len(block.objects), required.device)
    winners, their_lanes = [], []
    for pairs in pairs_in_rounds(run, block, convention, thresholds.tolist(), patient):
        matcher = Matcher(pairs, block, reusable, convention)
        close, is_required = lanes.reached(matcher.pairs.overlap, thresholds), take(required, matcher.pairs.object)
        # To match once, each pair contends in every lane as it does at the lowest threshold, which all pairs reach.
        tries = lanes.everywhere(torch.ones_like(is_required).bool()) if convention.matches_once else close
        with lock:
            won = torch.stack([matcher.match(tries[word], is_required, free[word]) for word in range(lanes.words)])
        if convention.matches_once:
            won &= torch.stack(close)
        kept = where_true((won[0] if len(won) == 1 else won.amax(0)).bool())  # no set of lanes is negative
        winners.append(matcher.pairs.take(kept))
        their_lanes.append(torch.stack([take(word, kept) for word in won]))
    return Pairs.join(winners), torch.cat(their_lanes, dim=1)


def _in_ranges(area: Tensor, grid: Grid) -> Tensor:
    values = quickest(area)
    return torch.stack([as_tensor((values >= low) & (values <= high)) for _, low, high in grid.areas])


def _thresholds(grid: Grid, convention: Convention) -> Tensor:
    """The lowest overlap that counts at each threshold: float64, on the host."""
    thresholds = torch.tensor(grid.iou, dtype=torch.float64, device="cpu").clamp_(max=HIGHEST_THRESHOLD)
    if convention.float32 and grid.iou == COCO_IOUS:  # such tools make these steps in float32, unlike rounding them
        thresholds = torch.linspace(0.5, 0.95, len(COCO_IOUS), dtype=torch.float32, device="cpu").double()
    elif convention.float32:
        thresholds = thresholds.float().double()
    return thresholds.nextafter(thresholds + 1) if convention.must_exceed else thresholds
