"""The points of every precision-recall curve that can decide its value.

Precision rises only at a true positive, so a curve needs only its matched detections and a count of the rest.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cocoeval_bridge.engine.outcomes import Outcomes
from cocoeval_bridge.engine.primitives import offsets_of, take, where_true
from cocoeval_bridge.engine.threads import side_by_side
from cocoeval_bridge.result import Grid

LOW_HALF = 2**32 - 1
WORTH_THREADS = 50_000  # steps
Panel = tuple[int, int]  # an index of Grid.areas and one of Grid.max_dets


class Points(NamedTuple):
    """At one IoU threshold. Curves are numbered by panel, then by the block's classes; their points are in order."""

    curve: Tensor  # [E]
    true_positives: Tensor  # [E], so far on the curve
    precision: Tensor  # [E]
    scores: Tensor  # [E]
    is_hit: Tensor  # [E], 1 at a true positive and 0 at a detection that an ignored object took
    final_hits: Tensor  # [curves]
    final_detections: Tensor  # [curves], true and false positives


def for_each_threshold(
    use: Callable[[int, Points], None], outcomes: Outcomes, grid: Grid, panels: Sequence[Panel]
) -> None:
    """Hand `use` each threshold's index and points, perhaps from several threads."""
    words = [_steps(outcomes, *lanes, grid, panels) for lanes in zip(outcomes.matched, outcomes.found, strict=True)]

    def at(threshold: int) -> None:
        word, lane = divmod(threshold, grid.ious_per_word)
        use(threshold, _points(words[word], lane))

    side_by_side(at, range(len(grid.iou)), outcomes.scores.device, len(words[0].curve) > WORTH_THREADS)


class _Steps(NamedTuple):
    """For each curve, its detections that are matched at some threshold."""

    curve: Tensor
    notable: Tensor  # int16, thresholds at which the detection is not what it would be unmatched
    found: Tensor  # int16, thresholds at which it is a true positive
    inside: Tensor  # int16, 1 if it would be a false positive unmatched
    unmatched: Tensor  # false positives up to here, were nothing matched
    scores: Tensor
    curve_starts: Tensor  # [curves + 1]
    final_unmatched: Tensor  # [curves]


def _steps(outcomes: Outcomes, matched: Tensor, found: Tensor, grid: Grid, panels: Sequence[Panel]) -> _Steps:
    width, class_count = grid.ious_per_word, len(outcomes.class_starts) - 1
    rows = where_true(matched != 0)
    label = torch.searchsorted(outcomes.class_starts, rows, right=True).sub_(1)
    matched, found, rank, scores = (take(column, rows) for column in (matched, found, outcomes.rank, outcomes.scores))
    within = {cap: outcomes.rank < grid.max_dets[cap] for cap in {cap for _, cap in panels}}
    running = outcomes.rank.new_zeros(len(outcomes.rank) + 1, dtype=torch.int32)

    by_area = {}
    for area in {area for area, _ in panels}:
        inside = take(outcomes.inside[area], rows).short()
        took, hit = ((lanes >> (area * width)).bitwise_and_((1 << width) - 1).short() for lanes in (matched, found))
        by_area[area] = (took.mul_(inside).bitwise_or_(hit), hit, inside)

    parts = []
    for panel, (area, cap) in enumerate(panels):
        kept = where_true((by_area[area][0] != 0).logical_and_(rank < grid.max_dets[cap]))
        torch.cumsum(outcomes.inside[area] & within[cap], 0, dtype=torch.int32, out=running[1:])
        before, own_label = take(running, outcomes.class_starts), take(label, kept)
        unmatched = take(running[1:], take(rows, kept)).sub_(take(before, own_label))
        columns = (take(column, kept) for column in by_area[area])
        parts.append((own_label.add_(panel * class_count), *columns, unmatched, take(scores, kept), before.diff()))
    curve, notable, hit, inside, unmatched, scores, final = map(torch.cat, zip(*parts, strict=True))
    starts = torch.searchsorted(curve, torch.arange(len(final) + 1, device=curve.device))
    return _Steps(curve, notable, hit, inside, unmatched, scores, starts, final)


def _points(steps: _Steps, lane: int) -> Points:
    rows = where_true((steps.notable & (1 << lane)).bool())
    curve, starts = take(steps.curve, rows), torch.searchsorted(rows, steps.curve_starts)

    # One running sum counts both the hits and, above them, the detections gained over leaving all unmatched.
    is_hit = (take(steps.found, rows) >> lane).bitwise_and_(1)
    totals = offsets_of((is_hit - take(steps.inside, rows)).long().bitwise_left_shift_(32).add_(is_hit))
    before = take(totals, starts)
    both, final = totals[1:].sub_(take(before, curve)), before.diff()
    hits, final_hits, final_gained = both & LOW_HALF, final & LOW_HALF, final >> 32
    detections = both.bitwise_right_shift_(32).add_(take(steps.unmatched, rows)).double()
    precision = hits / detections.add_(np.spacing(1))
    final_detections = steps.final_unmatched + final_gained
    return Points(curve, hits, precision, take(steps.scores, rows), is_hit, final_hits, final_detections)
