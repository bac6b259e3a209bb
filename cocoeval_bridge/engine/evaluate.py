"""The engine's entry: a run in, a Result out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cocoeval_bridge.benchmarks import BENCHMARKS, official_grid
from cocoeval_bridge.core.convention import COCO, Convention
from cocoeval_bridge.core.grid import NO_CAP, Grid
from cocoeval_bridge.core.masks.segmentations import Masks
from cocoeval_bridge.core.ragged import Floats, Ints
from cocoeval_bridge.core.result import Curves, Result
from cocoeval_bridge.core.run import DEFAULT_BENCHMARK, Run
from cocoeval_bridge.engine.accumulate import Accumulator, Arrays
from cocoeval_bridge.engine.blocks import ScoredBlock, required_objects, score_block, totals_by_class
from cocoeval_bridge.engine.integration import INTEGRATION_RULES
from cocoeval_bridge.engine.lanes import Lanes
from cocoeval_bridge.engine.matches import Matches
from cocoeval_bridge.engine.memo import PairMemo
from cocoeval_bridge.engine.operating_point import trainer_operating_point
from cocoeval_bridge.engine.overlaps import pairs_in_rounds
from cocoeval_bridge.engine.primitives import offsets_of, take
from cocoeval_bridge.engine.ranking import Ranking
from cocoeval_bridge.engine.selection import Selection, group_keys, select
from cocoeval_bridge.engine.tensors import RunTensors
from cocoeval_bridge.engine.threads import engine_work, side_by_side


class Scorer:
    """Scores runs on one device. What two masks share is the same under all rules, so it counts that only once."""

    def __init__(self, device: str = "cpu") -> None:
        self._device = device
        self._memos: list[tuple[Masks | None, Masks | None, PairMemo]] = []  # with the objects' and detections' masks

    @engine_work()
    def __call__(
        self, run: Run, grid: Grid | None = None, convention: Convention | None = None, patient: bool = True
    ) -> Result:
        """By default on the run's benchmark's grid and by its rules.

        Unless `patient`, a run in which very many boxes overlap each other raises TooManyPairs, and does not take long.
        """
        tensors = RunTensors.of(run, self._device)
        if run.objects.masks:
            tensors = replace(tensors, shared_pixels=self._memo(run))
        grid = grid or official_grid(run.task, run.benchmark)
        return evaluate_tensors(tensors, grid, convention or BENCHMARKS[run.benchmark].rules, patient)

    def _memo(self, run: Run) -> PairMemo:
        for objects, detections, memo in self._memos:
            if objects is run.objects.masks and detections is run.detections.masks:
                memo.sort_in()
                return memo
        memo = PairMemo(len(run.objects), len(run.detections))
        self._memos.append((run.objects.masks, run.detections.masks, memo))
        return memo


def evaluate(run: Run, grid: Grid | None = None, convention: Convention | None = None, device: str = "cpu") -> Result:
    """Score a run once, as a `Scorer` does."""
    return Scorer(device)(run, grid, convention)


@engine_work()
def evaluate_tensors(run: RunTensors, grid: Grid, convention: Convention, patient: bool = True) -> Result:
    """Score tensors where they are. Only the finished arrays move to the host."""
    grid = convention.on_grid(grid)
    grid = replace(grid, recalls=INTEGRATION_RULES[convention.integration].recalls or grid.recalls)
    if convention.crowds == "counted":
        run = replace(run, crowd=torch.zeros_like(run.crowd))
    selection = select(run, convention)
    caps = [(cap,) for cap in grid.max_dets] if convention.caps_across_groups else [grid.max_dets]
    parts = [
        _scored(run, replace(grid, max_dets=each), convention, selection.within(each[-1]), patient) for each in caps
    ]
    curves, matches, operating_point = _side_by_cap([part[0] for part in parts]), *parts[-1][1:]
    if len(parts) > 1:
        assert selection.detections is not None and selection.places is not None
        places = _as_numpy([selection.places])[np.searchsorted(_as_numpy([selection.detections]), matches.ranked)]
        matches = replace(matches, grid=grid, rank=places)

    benchmark = run.benchmark if convention.is_of_benchmark else BENCHMARKS[DEFAULT_BENCHMARK]
    statistics = benchmark.summary(run.task, grid)
    if convention.class_caps:
        statistics["AP"] = statistics["AP"]._replace(cap=convention.class_caps[0])
    if any(each.is_weighted for each in statistics.values()):
        curves = curves._replace(weights=_images_by_class(run, selection)[curves.labels])
    names = grid.class_names(run.classes)
    return Result(
        run.task.name,
        names,
        grid,
        statistics,
        curves,
        convention.name,
        matches,
        operating_point,
        tuple,
        run.frequencies,
    )


def _scored(
    run: RunTensors, grid: Grid, convention: Convention, selection: Selection, patient: bool
) -> tuple[Curves, Matches, dict[str, Floats]]:
    """One matching of the selection, and a trainer's P, R and F1 if the convention has them."""
    required, counted = required_objects(run, grid, convention, selection.objects)
    to_find = totals_by_class(grid.class_of(run.objects.label), counted, len(grid.class_names(run.classes)))
    accumulator = Accumulator(to_find, grid, grid.panels, convention)
    ranking, required_lanes = Ranking(run, grid, convention, selection), Lanes.of(grid).of_areas(required)

    def score(classes: slice) -> ScoredBlock:
        block = score_block(run, ranking.block(classes), grid, convention, required_lanes, patient)
        accumulator.add(block.outcomes)
        return block

    blocks = side_by_side(score, ranking.class_ranges, required.device)
    matches, operating_point = _matches(blocks, required, counted, grid, len(run.scores)), {}
    if convention.operating_point:
        scores = _as_numpy([block.outcomes.scores for block in blocks])
        starts = offsets_of(torch.cat([block.outcomes.class_starts.diff() for block in blocks]))
        of_all_sizes = _as_numpy([to_find[:, 0]])
        operating_point = trainer_operating_point(
            matches, scores, _as_numpy([starts]), of_all_sizes, convention.smooths_f1
        )
    return _curves(accumulator.finish(), grid), matches, operating_point


def _side_by_cap(parts: Sequence[Curves]) -> Curves:
    if len(parts) == 1:
        return parts[0]
    arrays = zip(*(part[1:5] for part in parts), strict=True)
    return Curves(parts[0].labels, *(None if each[0] is None else np.concatenate(each, axis=-1) for each in arrays))  # type: ignore[arg-type]


def _images_by_class(run: RunTensors, selection: Selection) -> Floats:
    keys = group_keys(run, run.objects.image, run.objects.label)
    keys = (keys if selection.objects is None else keys[selection.objects]).unique()
    return _as_numpy([torch.bincount(keys % len(run.classes), minlength=len(run.classes)).double()])


@engine_work()
def visit_overlaps(run: Run, lowest: float, visit: Callable[[Ints, Ints, Floats], None]) -> None:
    """Call `visit(detections, objects, overlaps)` with every pair on an image, of any classes, that reaches `lowest`.

    It may be called several times, to bound memory; all pairs of one detection come together.
    """
    tensors = RunTensors.of(run.as_one_class())
    ranking = Ranking(tensors, Grid(max_dets=(NO_CAP,)), COCO, Selection())
    for block in map(ranking.block, ranking.class_ranges):
        for pairs in pairs_in_rounds(tensors, replace(block, needs_every_pair=True), COCO, [lowest]):
            rows = take(block.detections, pairs.slot), take(block.objects, pairs.object), pairs.overlap
            visit(*(each.numpy() for each in rows))


def _curves(arrays: Arrays, grid: Grid) -> Curves:
    def by_area_and_cap(array: Tensor) -> Floats:
        return array.unflatten(-1, (len(grid.areas), len(grid.max_dets))).cpu().numpy()

    precision, recall, scores = map(by_area_and_cap, (arrays.precision, arrays.recall, arrays.scores))
    integral = None if arrays.integral is None else by_area_and_cap(arrays.integral)
    return Curves(_as_numpy([arrays.labels]), precision, recall, scores, integral)


def _matches(
    blocks: Sequence[ScoredBlock], required: Tensor, counted: Tensor, grid: Grid, detection_count: int
) -> Matches:
    return Matches(
        grid=grid,
        detection_count=detection_count,
        ranked=_as_numpy([block.ranked for block in blocks]),
        rank=_as_numpy([block.outcomes.rank for block in blocks]),
        inside=_as_numpy([block.outcomes.inside for block in blocks]),
        required=_as_numpy([required]),
        counted=_as_numpy([counted]),
        pair_detection=_as_numpy([block.pair_detection for block in blocks]),
        pair_object=_as_numpy([block.pair_object for block in blocks]),
        pair_overlap=_as_numpy([block.pair_overlap for block in blocks]),
        pair_lanes=_as_numpy([block.pair_lanes for block in blocks]),
    )


def _as_numpy(parts: Sequence[Tensor]) -> NDArray[Any]:
    """The parts, joined along their last axis."""
    return (parts[0] if len(parts) == 1 else torch.cat(list(parts), dim=-1)).cpu().numpy()
