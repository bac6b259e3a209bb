"""The engine's entry: a run in, a Result out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from cocoeval_bridge.engine.accumulate import Accumulator
from cocoeval_bridge.engine.conventions import COCO, Convention
from cocoeval_bridge.engine.operating_point import trainer_operating_point
from cocoeval_bridge.engine.outcomes import (
    PAIR_FINDERS,
    MatchedBlock,
    counted_lanes,
    counted_objects,
    match_block,
    objects_by_class,
)
from cocoeval_bridge.engine.pairs import in_rounds
from cocoeval_bridge.engine.primitives import offsets_of, take
from cocoeval_bridge.engine.ranking import Ranking
from cocoeval_bridge.engine.scene import Scene
from cocoeval_bridge.engine.threads import engine_work, side_by_side
from cocoeval_bridge.result import NO_CAP, Curves, Grid, Matches, Result
from cocoeval_bridge.run import Run
from cocoeval_bridge.segments import Floats, Ints


@engine_work()
def evaluate(
    run: Run, grid: Grid | None = None, convention: Convention = COCO, device: str = "cpu", patient: bool = True
) -> Result:
    """Score a run; by default on its task's official grid, by COCO's rules.

    Unless `patient`, a run in which very many boxes overlap each other raises TooManyPairs, where it would take long.
    """
    return evaluate_scene(Scene.of(run, device), grid or Grid.official(run.task), convention, patient)


@engine_work()
def evaluate_scene(scene: Scene, grid: Grid, convention: Convention = COCO, patient: bool = True) -> Result:
    """Score tensors where they are. Only the finished arrays move to the host."""
    if convention.cap != "class":
        grid = replace(grid, max_dets=(NO_CAP,))
    if not convention.by_size:
        grid = replace(grid, areas=grid.areas[:1])
    counts = counted_objects(scene, grid, convention)
    to_find = objects_by_class(scene.objects.label, counts, len(grid.class_names(scene.classes)))
    panels = list(product(range(len(grid.areas)), range(len(grid.max_dets))))
    accumulator = Accumulator(to_find, grid, panels, convention)
    ranking, object_lanes = Ranking(scene, grid, convention), counted_lanes(counts, grid)

    def score_block(classes: slice) -> MatchedBlock:
        block = match_block(scene, ranking.block(classes), grid, convention, object_lanes, patient)
        accumulator.add(block.outcomes)
        return block

    matched = side_by_side(score_block, ranking.spans, counts.device)

    def by_area_and_cap(array: Tensor) -> NDArray[Any]:
        return array.unflatten(-1, (len(grid.areas), len(grid.max_dets))).cpu().numpy()

    arrays, matches = accumulator.finish(), _matches(matched, counts, grid, len(scene.scores))
    operating_point = {}
    if convention.operating_point:
        scores = _on_host([block.outcomes.scores for block in matched])
        starts = offsets_of(torch.cat([block.outcomes.class_starts.diff() for block in matched]))
        operating_point = trainer_operating_point(matches, scores, _on_host([starts]), _on_host([to_find[:, 0]]))
    return Result(
        task=scene.task,
        classes=grid.class_names(scene.classes),
        grid=grid,
        curves=Curves(
            _on_host([arrays.labels]),
            by_area_and_cap(arrays.precision),
            by_area_and_cap(arrays.recall),
            by_area_and_cap(arrays.scores),
            None if arrays.integral is None else by_area_and_cap(arrays.integral),
        ),
        convention=convention.name,
        matches=matches,
        operating_point=operating_point,
    )


@engine_work()
def overlaps(run: Run, lowest: float) -> tuple[Ints, Ints, Floats]:
    """(detection, object, overlap) for every pair on an image, of any classes, that overlaps by `lowest`."""
    scene, parts = Scene.of(run.as_one_class()), []
    ranking = Ranking(scene, Grid(max_dets=(NO_CAP,)), COCO)
    for block in map(ranking.block, ranking.spans):
        region = take(scene.crowd, block.objects)
        find = partial(PAIR_FINDERS[run.task], scene, region=region, convention=COCO, lowest=lowest)
        for pairs in in_rounds(find, block):
            parts.append((take(block.detections, pairs.slot), take(block.objects, pairs.object), pairs.overlap))
    detection, partner, overlap = map(_on_host, zip(*parts, strict=True))
    return detection, partner, overlap


def _matches(matched: Sequence[MatchedBlock], counts: Tensor, grid: Grid, detection_count: int) -> Matches:
    return Matches(
        grid=grid,
        detection_count=detection_count,
        ranked=_on_host([block.ranked for block in matched]),
        rank=_on_host([block.outcomes.rank for block in matched]),
        inside=_on_host([block.outcomes.inside for block in matched]),
        counts=_on_host([counts]),
        pair_detection=_on_host([block.pair_detection for block in matched]),
        pair_object=_on_host([block.pair_object for block in matched]),
        pair_overlap=_on_host([block.pair_overlap for block in matched]),
        pair_lanes=_on_host([block.pair_lanes for block in matched]),
    )


def _on_host(parts: Sequence[Tensor]) -> NDArray[Any]:
    return (parts[0] if len(parts) == 1 else torch.cat(list(parts), dim=-1)).cpu().numpy()
