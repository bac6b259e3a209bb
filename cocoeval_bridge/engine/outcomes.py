"""From a scene to the outcome of every detection, in the order that the curves take them."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from cocoeval_bridge.engine.boxes import box_pairs
from cocoeval_bridge.engine.conventions import Convention
from cocoeval_bridge.engine.keypoints import keypoint_pairs
from cocoeval_bridge.engine.masks import mask_pairs
from cocoeval_bridge.engine.matching import Matcher
from cocoeval_bridge.engine.pairs import Pairs, in_rounds
from cocoeval_bridge.engine.primitives import positions, take, where_true
from cocoeval_bridge.engine.ranking import Block, curve_order
from cocoeval_bridge.engine.scene import Scene
from cocoeval_bridge.result import COCO_IOUS, Grid

PAIR_FINDERS = {"bbox": box_pairs, "segm": mask_pairs, "keypoints": keypoint_pairs}
HIGHEST_THRESHOLD = 1 - 1e-10  # COCOeval's


@dataclass(frozen=True)
class Outcomes:
    """One block's detections, by class and then by falling score. Lanes are as in `Grid.ious_per_word`."""

    classes: slice
    class_starts: Tensor  # [classes + 1]
    scores: Tensor  # [R]
    rank: Tensor  # [R], place within image and class
    inside: Tensor  # [areas, R], the detection's own size is in range
    matched: Tensor  # [words, R], lanes in which it took an object
    found: Tensor  # [words, R], lanes in which that object counts


@dataclass(frozen=True)
class MatchedBlock:
    outcomes: Outcomes
    ranked: Tensor  # [R], the scene's row for each outcome
    pair_detection: Tensor  # [P], rows of the scene
    pair_object: Tensor
    pair_overlap: Tensor
    pair_lanes: Tensor  # [words, P]


def counted_objects(scene: Scene, grid: Grid, convention: Convention) -> Tensor:
    """bool [areas, objects]: which objects have to be found in each size range."""
    ignored = scene.crowd
    if scene.unlabelled is not None and not convention.trainer_oks:
        ignored = ignored | scene.unlabelled
    return _in_ranges(scene.objects.area, grid) & ~ignored


def objects_by_class(label: Tensor, counts: Tensor, class_count: int) -> Tensor:
    """[classes, areas]: the sums of `counts`, which is [areas, objects]. A lone class pools all labels."""
    totals = label.new_zeros(len(counts), class_count)
    return totals.scatter_add_(1, label.clamp(max=class_count - 1).expand_as(counts), counts.long()).T.contiguous()


def match_block(
    scene: Scene, block: Block, grid: Grid, convention: Convention, object_lanes: Tensor, patient: bool = True
) -> MatchedBlock:
    """`object_lanes` is from `counted_lanes`."""
    thresholds, width, device = _thresholds(grid, convention), grid.ious_per_word, object_lanes.device
    crowd, block_lanes = take(scene.crowd, block.objects), take(object_lanes, block.objects)
    region = crowd if convention.crowds == "region" else torch.zeros_like(crowd)
    find = partial(PAIR_FINDERS[scene.task], scene, region=region, convention=convention, lowest=float(thresholds[0]))
    lanes_up_to = ((1 << torch.arange(width + 1, device=device)) - 1) * _first_lanes(grid, device).sum()
    words = thresholds.to(device).split(width)
    free = object_lanes.new_full((len(words), len(crowd) + 1), -1)

    winners, won = [], []
    for overlapping in in_rounds(find, block, patient):
        matcher = Matcher(overlapping, block, crowd, convention)
        pairs = matcher.pairs
        close = (take(lanes_up_to, torch.bucketize(pairs.overlap, word, right=True)) for word in words)
        counted = take(block_lanes, pairs.object)
        lanes = torch.stack([matcher.match(each, counted, own) for each, own in zip(close, free, strict=True)])
        kept = where_true(lanes.any(dim=0))
        winners.append(pairs.take(kept))
        won.append(lanes.index_select(1, kept))
    pairs, lanes = Pairs.join(winners), torch.cat(won, dim=1)
    objects, counted = take(block.objects, pairs.object), take(block_lanes, pairs.object)

    scores, slots = curve_order(scene, block, convention)
    place = take(torch.empty_like(slots).scatter_(0, slots, positions(slots)), pairs.slot)
    ranked = take(block.detections, slots)
    matched, found = detection_lanes(lanes, place, counted, len(slots))
    inside = _in_ranges(take(scene.detections.area, ranked), grid)
    outcomes = Outcomes(block.classes, block.class_starts, scores, take(block.rank, slots), inside, matched, found)
    return MatchedBlock(outcomes, ranked, take(ranked, place), objects, pairs.overlap, lanes)


def counted_lanes(counts: Tensor, grid: Grid) -> Tensor:
    """[objects]: the lanes in which each has to be found."""
    return (counts * (_first_lanes(grid, counts.device) * ((1 << grid.ious_per_word) - 1))[:, None]).sum(0)


def detection_lanes(pair_lanes: Tensor, detection: Tensor, counted: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`Outcomes.matched` and `Outcomes.found` for `count` detections, from the pairs' lanes."""
    matched, found = pair_lanes.new_zeros(2, len(pair_lanes), count)
    for word, won in enumerate(pair_lanes):
        matched[word].index_add_(0, detection, won)
        found[word].index_add_(0, detection, won & counted)
    return matched, found


def _first_lanes(grid: Grid, device: torch.device) -> Tensor:
    return 1 << (torch.arange(len(grid.areas), device=device) * grid.ious_per_word)


def _in_ranges(area: Tensor, grid: Grid) -> Tensor:
    return torch.stack([(area >= low).logical_and_(area <= high) for _, low, high in grid.areas])


def _thresholds(grid: Grid, convention: Convention) -> Tensor:
    thresholds = torch.tensor(grid.iou, dtype=torch.float64, device="cpu").clamp_(max=HIGHEST_THRESHOLD)
    if not convention.float32:
        return thresholds
    if grid.iou == COCO_IOUS:  # the trainers' grid is made in float32, not rounded to it
        return torch.linspace(0.5, 0.95, len(COCO_IOUS), dtype=torch.float32, device="cpu").double()
    return thresholds.float().double()
