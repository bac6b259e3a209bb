"""Stage 4, first half: the points of every precision-recall curve that can decide its value.

COCOeval keeps a point for every detection. But precision rises only at a true positive, and most detections match
nothing. So we count the false positives as if nothing were matched, which serves every threshold, and visit only the
matched detections to correct that count. A block's curves lie end to end in one tensor: by panel, then by class.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cocoeval_bridge.core.grid import Grid, Panel
from cocoeval_bridge.engine.blocks import Outcomes
from cocoeval_bridge.engine.lanes import Lanes
from cocoeval_bridge.engine.primitives import offsets_of, take, where_true
from cocoeval_bridge.engine.threads import side_by_side

WORTH_THREADS = 50_000  # steps
HALF = 32  # bits


class Points(NamedTuple):
    """The curves at one IoU threshold."""

    curve: Tensor  # [E], rising; a curve's points are in order of falling score
    true_positives: Tensor  # [E], so far on the curve
    precision: Tensor  # [E]
    scores: Tensor  # [E]
    is_hit: Tensor  # [E], 1 at a true positive, and 0 at a detection that is excused
    final_hits: Tensor  # [curves], all its true positives
    final_detections: Tensor  # [curves], all its true and false positives


class Steps(NamedTuple):
    """For one word of thresholds: each curve's detections that a match changes at any of them.

    A match changes a detection if it makes it a true positive, or excuses what would have been a false positive.
    """

    curve: Tensor  # [S]
    changed: Tensor  # int16 [S], the thresholds, a bit each, at which a match changes it
    hit: Tensor  # int16 [S], the thresholds at which it is a true positive
    inside: Tensor  # int16 [S], 1 if its own size is in range, so that unmatched it would be a false positive
    false_if_unmatched: Tensor  # [S], the curve's false positives up to and including it, were nothing matched
    scores: Tensor  # [S]
    final_false_if_unmatched: Tensor  # [curves], all its false positives, were nothing matched


def for_each_threshold(
    use: Callable[[int, Points], None], outcomes: Outcomes, grid: Grid, panels: Sequence[Panel]
) -> None:
    """Hand `use` each threshold's index and points, perhaps from several threads."""
    lanes = Lanes.of(grid)
    words = [steps_of(outcomes, word, grid, panels) for word in range(lanes.words)]

    def at(threshold: int) -> None:
        word, bit = lanes.locate(threshold)
        use(threshold, points_of(words[word], bit))

    side_by_side(at, range(len(grid.iou)), outcomes.scores.device, len(words[0].curve) > WORTH_THREADS)


def steps_of(outcomes: Outcomes, word: int, grid: Grid, panels: Sequence[Panel]) -> Steps:
    """The steps of every curve, for the thresholds of one word."""
    lanes, class_count = Lanes.of(grid), len(outcomes.class_starts) - 1
    rows = where_true(outcomes.matched[word] != 0)
    label = torch.searchsorted(outcomes.class_starts, rows, right=True).sub_(1)
    columns = (outcomes.matched[word], outcomes.hit[word], outcomes.rank, outcomes.scores)
    matched, hit, rank, scores = (take(column, rows) for column in columns)

    # Panels share these with others of the same size range, or of the same cap.
    by_area = {}
    for area in {area for area, _ in panels}:
        inside, own_hit = take(outcomes.inside[area], rows).short(), lanes.within_area(hit, area)
        # Changed: it is a hit, or it is matched and its own size is in range.
        changed = lanes.within_area(matched, area).mul_(inside).bitwise_or_(own_hit)
        by_area[area] = (changed, own_hit, inside)
    within_cap = {cap: outcomes.rank < cap for cap in {grid.max_dets[index] for _, index in panels}}

    parts, running = [], outcomes.rank.new_zeros(len(outcomes.rank) + 1, dtype=torch.int32)
    for panel, (area, cap_index) in enumerate(panels):
        cap = grid.max_dets[cap_index]
        kept = where_true((by_area[area][0] != 0).logical_and_(rank < cap))
        # One running count serves all classes, once what it had reached at each class's start is taken off.
        torch.cumsum(outcomes.inside[area] & within_cap[cap], 0, dtype=torch.int32, out=running[1:])
        at_class_start, own_label = take(running, outcomes.class_starts), take(label, kept)
        false_if_unmatched = take(running[1:], take(rows, kept)).sub_(take(at_class_start, own_label))
        curve = own_label.add_(panel * class_count)
        changed, own_hit, inside = (take(column, kept) for column in by_area[area])
        parts.append(
            Steps(curve, changed, own_hit, inside, false_if_unmatched, take(scores, kept), at_class_start.diff())
        )
    return Steps(*map(torch.cat, zip(*parts, strict=True)))


def points_of(steps: Steps, bit: int) -> Points:
    """The curves at the threshold that has this bit in `steps`."""
    rows = where_true((steps.changed & (1 << bit)).bool())
    curve = take(steps.curve, rows)
    starts = torch.searchsorted(curve, torch.arange(len(steps.final_false_if_unmatched) + 1, device=curve.device))
    is_hit = (take(steps.hit, rows) >> bit).bitwise_and_(1)
    # Against leaving it unmatched, precision's denominator gains 1 by a hit whose own size is out of range, loses 1 by
    # a detection that is excused, and stays by a hit that would have been a false positive.
    gain = is_hit - take(steps.inside, rows)
    (hits, gained), (final_hits, final_gained) = two_running_sums(is_hit, gain, curve, starts)
    detections = gained.add_(take(steps.false_if_unmatched, rows)).double()
    precision = hits / detections.add_(np.spacing(1))  # COCOeval's guard against 0 / 0, which sets the last bit
    final_detections = steps.final_false_if_unmatched + final_gained
    return Points(curve, hits, precision, take(steps.scores, rows), is_hit, final_hits, final_detections)


def two_running_sums(
    low: Tensor, high: Tensor, curve: Tensor, starts: Tensor
) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """The running sums of `low` and `high` within each curve, and each curve's two totals.

    Running sums are the slow step, so both are made in one: `high` rides in the upper half of each int64. It may be
    negative. `low` may not, or it would borrow from the upper half.
    """
    totals = offsets_of(high.long().bitwise_left_shift_(HALF).add_(low))
    at_curve_start = take(totals, starts)

    def apart(both: Tensor) -> tuple[Tensor, Tensor]:
        return both & ((1 << HALF) - 1), both.bitwise_right_shift_(HALF)

    return apart(totals[1:].sub_(take(at_curve_start, curve))), apart(at_curve_start.diff())
