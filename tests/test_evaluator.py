"""The streaming Evaluator, alone and across real gloo processes."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from pycocotools import mask as coco_mask
from support import assert_same_arrays, per_image, workload

import cocoeval_bridge as cb
from cocoeval_bridge.audit.forms import Form
from cocoeval_bridge.core.masks.segmentations import Masks
from cocoeval_bridge.core.masks.spans import Spans
from cocoeval_bridge.engine.bitmaps import spans_of

NAMES = [f"class{each}" for each in range(4)]


def example():
    """A run whose boxes are exact in float32 and whose scores tie, and the same for each image with its id."""
    run = cb.load(*workload(crowds=0.1))
    boxes = np.round(run.detections.boxes * 8) / 8
    found = replace(run.detections, boxes=boxes, area=boxes[:, 2:].prod(axis=1), scores=run.detections.scores.round(1))
    run = replace(run, detections=found, objects=replace(run.objects, boxes=np.round(run.objects.boxes * 8) / 8))
    predictions, targets = per_image(run, np.float32)
    return (
        run,
        predictions,
        [each | {"image_id": torch.tensor([key])} for each, key in zip(targets, run.images.ids, strict=True)],
    )


def feed(evaluator, predictions, targets, order, size=7):
    for start in range(0, len(order), size):
        evaluator.update(*([side[row] for row in order[start : start + size]] for side in (predictions, targets)))
    return evaluator


@pytest.mark.parametrize(
    "options", [{}, {"max_dets": [2, 5], "iou": [0.3]}, {"convention": "all-point"}, {"class_agnostic": True}]
)
def test_it_equals_score_in_any_order_and_counts_a_repeated_image_once(options):
    run, *sides = example()
    order = np.random.default_rng(0).permutation(40).tolist()
    for rows in (order, order + order[:9]):
        result, expected = feed(cb.Evaluator(**options), *sides, rows).compute(), cb.score(run, **options)
        assert_same_arrays(result, expected)
        assert result.stats == expected.stats


@pytest.mark.parametrize("box_format", ["xywh", "cxcywh"])
def test_box_formats_numpy_and_no_ids(box_format):
    from torchvision.ops import box_convert

    run, *sides = example()
    sides = [
        [
            {
                key: value.numpy()
                for key, value in (each | {"boxes": box_convert(each["boxes"], "xyxy", box_format)}).items()
                if key != "image_id"
            }
            for each in side
        ]
        for side in sides
    ]
    assert_same_arrays(feed(cb.Evaluator(box_format), *sides, range(40)).compute(), cb.score(run))


def test_pickling_resetting_and_reused_tensors():
    run, predictions, targets = example()
    evaluator = feed(cb.Evaluator(class_names=NAMES), predictions, targets, range(20), size=1)
    assert evaluator.compute().stats["AP"] == cb.score(run.on_images(np.arange(20))).stats["AP"]
    for each in predictions[:20]:
        each["scores"].zero_()
    evaluator = feed(pickle.loads(pickle.dumps(evaluator)), predictions, targets, range(20, 40))
    assert evaluator.compute().per_class().equals(cb.score(run).per_class()) and cb.verify(evaluator.as_run()).agrees
    evaluator.reset()
    assert evaluator.compute().stats["AP"] is None


def test_sparse_labels_and_empty_images():
    box = torch.tensor([[0.0, 0, 9, 9]], requires_grad=True)
    empty = {"boxes": torch.tensor([]), "labels": torch.tensor([]), "scores": torch.tensor([])}
    evaluator = cb.Evaluator()
    evaluator.update(
        [{"boxes": box, "labels": [10**9], "scores": [0.5]}, empty],
        [{"boxes": box, "labels": [10**9]}, {"boxes": box, "labels": [-4]}],
    )
    assert evaluator.compute().per_class()["AR100"].to_dict() == {"-4": 0, "1000000000": 1}


@pytest.mark.parametrize(
    ("side", "change", "message"),
    [
        (0, lambda each: {"scores": each["scores"] * torch.nan}, "NaN"),
        (0, lambda each: {"scores": each["scores"][1:]}, r"predictions\[3\]\['scores'\]"),
        (1, lambda each: {"boxes": each["boxes"].flip(1)}, "really xyxy"),
        (1, lambda each: {"image_id": None}, "every target"),
        (1, lambda each: {"image_id": example()[2][0]["image_id"]}, "same image_id"),
        (1, lambda each: {"area": each["area"] * torch.inf}, "area is infinite"),
        (0, lambda each: {"labels": each["labels"] + 4}, "do not cover"),
        (0, lambda each: {"labels": each["labels"] + 0.9}, "whole number"),
    ],
)
def test_bad_batches_raise(side, change, message):
    _, *sides = example()
    sides[side][3] |= change(sides[side][3])
    with pytest.raises(ValueError, match=message):
        feed(cb.Evaluator(class_names=NAMES), *sides, range(40)).compute()


def test_an_id_that_comes_again_with_other_classes_is_no_repeat():
    box, evaluator = torch.tensor([[0.0, 0, 9, 9]]), cb.Evaluator()
    for label in (0, 1):
        evaluator.update(
            [{"boxes": box, "labels": [0], "scores": [1]}], [{"boxes": box, "labels": [label], "image_id": 1}]
        )
    with pytest.raises(ValueError, match="same image_id"):
        evaluator.compute()


def test_oriented_boxes_of_negative_size_raise_unless_they_are_a_few_detections():
    def computed(found_widths, own_widths):
        found, objects = (
            {"boxes": [[50, 50, width, 10, 0.3] for width in widths], "labels": [0] * len(widths)}
            for widths in (found_widths, own_widths)
        )
        evaluator = cb.Evaluator(task="obb")
        evaluator.update([found | {"scores": [0.5] * len(found_widths)}], [objects])
        return evaluator.compute()

    assert computed([20] * 30 + [-20], [20]).stats["AP"] == pytest.approx(1)
    for widths in (([20], [-20]), ([-20, -20, 20], [20])):
        with pytest.raises(ValueError, match="negative size"):
            computed(*widths)


@pytest.mark.parametrize("task", ["segm", "keypoints"])
def test_masks_and_keypoints_equal_score(task):
    run = cb.load(*workload(task=task, images=9, detections=12, crowds=0.1), task=task)
    with Form().arguments(run) as ((predictions, targets), _):
        targets = [each | {"image_id": key} for each, key in zip(targets, run.images.ids, strict=True)]
    predictions = [{key: each[key] for key in each.keys() - {"boxes"}} for each in predictions]
    evaluator = feed(cb.Evaluator(task=task, class_names=NAMES), predictions, targets, [8, 3, *range(9)], size=2)
    assert_same_arrays(evaluator.compute(), cb.score(run))
    assert cb.verify(evaluator.as_run()).official.stats == cb.score(run).stats
    assert len(pickle.dumps(evaluator)) < 640 * 480
    with pytest.raises(ValueError, match=f'task="{task}"'):
        cb.Evaluator().update(predictions, targets)


@pytest.mark.parametrize("density", [0, 0.05, 0.5, 0.95, 1])
@pytest.mark.parametrize("size", [(1, 1), (1, 6), (5, 1), (7, 9)])
def test_bitmaps_become_the_runs_that_pycocotools_makes(density, size):
    bitmaps = np.random.default_rng(0).random((12, *size)) < density
    counts, bounds = spans_of(torch.tensor(bitmaps))
    ours = Masks((), Spans.measure(bounds.numpy(), counts.numpy(), np.full(12, size[0]))).as_strings(
        np.tile(size[::-1], (12, 1))
    )
    theirs = coco_mask.encode(np.asfortranarray(bitmaps.transpose(1, 2, 0).astype(np.uint8)))
    assert [each.counts for each in ours] == [each["counts"].decode() for each in theirs]


def test_names_by_label_and_an_area_of_zero():
    box, evaluator = torch.tensor([[0.0, 0, 200, 200]]), cb.Evaluator(class_names={7: "dog", 1: "cat"})
    evaluator.update([{"boxes": box, "labels": [7], "scores": [1]}], [{"boxes": box, "labels": [7.0], "area": [0]}])
    assert evaluator.compute().per_class()["ARl"].dropna().to_dict() == {"dog": 1}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_tensors():
    run, *sides = example()
    sides = [[{key: value.cuda() for key, value in each.items()} for each in side] for side in sides]
    assert_same_arrays(feed(cb.Evaluator(), *sides, range(40)).compute(), cb.score(run))


def on_rank(rank, store):
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=3)
    run, *sides = example()
    padded = list(torch.utils.data.DistributedSampler(range(40), shuffle=True))
    assert 3 * len(padded) > 40
    for rows in (padded, [range(29), range(0), range(29, 40)][rank]):
        evaluator = feed(cb.Evaluator(), *sides, rows)
        for _ in range(2):
            assert_same_arrays(evaluator.compute(), cb.score(run))
    torch.distributed.destroy_process_group()


def test_padded_uneven_and_empty_ranks(tmp_path):
    torch.multiprocessing.spawn(on_rank, (tmp_path / "store",), nprocs=3)
