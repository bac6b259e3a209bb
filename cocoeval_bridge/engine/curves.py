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
from cocoeval_bridge.engine.primitives import as_tensor, offsets_of, owners_at, positions, quickest, take, where_true
from cocoeval_bridge.engine.threads import side_by_side

BATCH_STEPS = 200_000  # over all the thresholds that are taken together


class Points(NamedTuple):
    """The true positives of the curves at some IoU thresholds. Here curves run by threshold, then as in `Steps`."""

    curve: Tensor  # [E], rising; a curve's points are in order of falling score
    true_positives: Tensor  # [E], so far on the curve
    precision: Tensor  # [E]
    step: Tensor  # [E], its row of the steps
    final_hits: Tensor  # [curves], all its true positives
    final_detections: Tensor  # [curves], all its true and false positives


class Steps(NamedTuple):
    """For one word of thresholds: each curve's detections that a match changes at any of them, and its class's last.

    A match changes a detection if it makes it a true positive, or excuses what would have been a false positive.
    """

    starts: Tensor  # [curves + 1], each curve's first step
    row: Tensor  # [S], of the outcomes
    hit: Tensor  # int16 [S], the thresholds, a bit each, at which it is a true positive
    not_false: Tensor  # int16 [S], the thresholds at which only its match keeps it from being a false positive
    new_false: Tensor  # int32 [S], were nothing matched: the false positives after the step before, up to this one


def steps_by_word(outcomes: Outcomes, grid: Grid, panels: Sequence[Panel]) -> list[Steps]:
    return [_steps(outcomes, word, grid, panels) for word in range(Lanes.of(grid).words)]


def false_if_unmatched(outcomes: Outcomes, grid: Grid, panels: Sequence[Panel]) -> list[Tensor]:
    """For each panel, bool [R]: the detections that are false positives unless they take an object."""
    within_cap = {cap: as_tensor(quickest(outcomes.rank) < grid.max_dets[cap]) for cap in {cap for _, cap in panels}}
    return [outcomes.inside[area] & within_cap[cap] for area, cap in panels]


def _steps(outcomes: Outcomes, word: int, grid: Grid, panels: Sequence[Panel]) -> Steps:
    lanes, class_starts = Lanes.of(grid), outcomes.class_starts
    # With its class's last detection as a step, every false positive is counted by a step of its own curve.
    is_last = torch.zeros_like(outcomes.rank, dtype=torch.bool)
    is_last.index_fill_(0, class_starts[1:][class_starts.diff() > 0] - 1, True)
    rows = where_true(outcomes.matched[word].bool().logical_or_(is_last))
    columns = (outcomes.matched[word], outcomes.hit[word], outcomes.rank, is_last)
    matched, hit, rank, is_last = (take(column, rows) for column in columns)

    # Panels share these with others of the same size range, or of the same cap.
    by_area = {
        area: (lanes.within_area(hit, area), lanes.within_area(matched, area).mul_(take(outcomes.inside[area], rows)))
        for area in {area for area, _ in panels}
    }
    within_cap = {cap: (rank < grid.max_dets[cap]).short() for cap in {cap for _, cap in panels}}

    parts, starts, count = [], [], 0
    running = outcomes.rank.new_empty(len(outcomes.rank), dtype=torch.int32)
    for (area, cap), is_false in zip(panels, false_if_unmatched(outcomes, grid, panels), strict=True):
        own_hit, not_false = (column * within_cap[cap] for column in by_area[area])
        kept = where_true((own_hit | not_false).bool().logical_or_(is_last))
        own_rows = take(rows, kept)
        false_so_far = take(torch.cumsum(is_false, 0, dtype=torch.int32, out=running), own_rows)
        new_false = false_so_far.diff(prepend=running.new_zeros(1))
        parts.append((own_rows, take(own_hit, kept), take(not_false, kept), new_false))
        starts.append(torch.searchsorted(own_rows, class_starts[:-1]).add_(count))
        count += len(kept)
    return Steps(torch.cat([*starts, rows.new_full((1,), count)]), *map(torch.cat, zip(*parts, strict=True)))


def for_all_thresholds(use: Callable[[slice, Steps, Points], None], words: Sequence[Steps], grid: Grid) -> None:
    """Hand `use` the points of a few thresholds at a time, perhaps from several threads."""
    width, total = Lanes.of(grid).width, len(grid.iou)
    together = max(BATCH_STEPS // max(len(words[0].row), 1), 1)
    batches = [
        slice(first, min(first + together, word_start + width, total))
        for word_start in range(0, total, width)
        for first in range(word_start, min(word_start + width, total), together)
    ]

    def at(thresholds: slice) -> None:
        word, bit = Lanes.of(grid).locate(thresholds.start)
        use(thresholds, words[word], points_of(words[word], bit, thresholds.stop - thresholds.start))

    side_by_side(at, batches, words[0].row.device, together < width)


def points_of(steps: Steps, first_bit: int, count: int) -> Points:
    """The curves at `count` thresholds, which have consecutive bits in `steps`."""
    bits = torch.arange(first_bit, first_bit + count, dtype=torch.int16, device=steps.row.device)[:, None]
    is_hit, is_not_false = ((column >> bits).bitwise_and_(1) for column in (steps.hit, steps.not_false))
    # One running count of true and false positives serves all curves, less what it had reached at each one's start.
    counted = offsets_of((is_hit - is_not_false).int().add_(steps.new_false).view(-1))
    threshold_starts = torch.arange(count, device=bits.device)[:, None] * len(steps.row)
    step_starts = torch.cat([(steps.starts[:-1] + threshold_starts).view(-1), steps.starts[-1:] * count])
    at_curve_start = take(counted, step_starts)

    rows = where_true(is_hit.view(-1).bool())
    starts = torch.searchsorted(rows, step_starts)
    curve = owners_at(starts)
    hits = positions(rows).sub_(take(starts - 1, curve))
    detections = take(counted[1:], rows).sub_(take(at_curve_start, curve)).double()
    precision = hits.double().div_(detections.add_(np.spacing(1)))  # COCOeval's guard against 0 / 0 sets the last bit
    if count > 1:
        rows.sub_(take(threshold_starts.expand(-1, len(steps.starts) - 1).reshape(-1), curve))
    return Points(curve, hits, precision, rows, starts.diff(), at_curve_start.diff())
