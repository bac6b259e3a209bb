"""The engine against textbook pycocotools."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from devtools import hurtful
from support import assert_same_arrays, workload

import cocoeval_bridge as cb
from cocoeval_bridge import compat
from cocoeval_bridge.engine import accumulate, curves, primitives, ranking
from cocoeval_bridge.engine.overlaps import boxes, crowds, keypoints, masks

TASKS = ("bbox", "segm", "keypoints")


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("first", range(0, 300, 100))
def test_runs_built_to_hurt_equal_pycocotools_in_every_cell(task, first):
    assert [seed for seed in range(first, first + 100) if hurtful.differing_cells(seed, task)[0]] == []


def test_the_generator_makes_what_it_promises():
    seen = set()
    for seed in range(100):
        truth, results, loading, scoring = hurtful.make(seed)
        run = cb.load(truth, results, **loading)
        result = cb.score(run, **scoring)
        matches = result.matches
        pairs = list(zip(matches.pair_detection, matches.pair_overlap, strict=True))
        facts = {
            "score ties": len(set(run.detections.scores)) < len(run.detections),
            "IoU ties": len(set(pairs)) < len(pairs),
            "on a threshold": 0.75 in matches.pair_overlap,
            "on a size border": 32**2 in run.objects.area and 32**2 in run.detections.area,
            "matched crowds": run.objects.crowd[matches.pair_object].any(),
            "zero size": 0 in run.detections.area,
            "caps bite": matches.rank.max() >= result.grid.max_dets[-1],
            "absent classes": (result.recall[0, :, 0, 0] == -1).any(),
        }
        seen |= {name for name, holds in facts.items() if holds}
    assert seen == set(facts)


@pytest.mark.parametrize("classes", [1, 9])
@pytest.mark.parametrize("task", TASKS)
def test_many_small_batches_and_threads_change_nothing(task, classes, monkeypatch):
    truth, results = workload(1, classes=classes, task=task, crowds=0.2)
    expected = hurtful.textbook(
        truth, [{k: v for k, v in each.items() if k != "bbox" or task == "bbox"} for each in results], task
    )
    for module, names in {
        ranking: ("SMALLEST_BLOCK", "LARGEST_BLOCK"),
        boxes: ("BATCH_PAIRS", "BATCH_DETECTIONS"),
        crowds: ("BATCH_PAIRS",),
        curves: ("BATCH_STEPS",),
        accumulate: ("WORTH_THREADS",),
        masks: ("BATCH_PAIRS", "BATCH_SPANS"),
        keypoints: ("BATCH_POINTS",),
    }.items():
        for name in names:
            monkeypatch.setattr(module, name, 90)
    threads = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        assert_same_arrays(cb.score(cb.load(truth, results, task=task)), expected.eval)
        assert torch.get_num_threads() == ThreadPoolExecutor().submit(torch.get_num_threads).result() == 4
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("scale", [1e-9, 1e-3, 1e4, 1e11])
@pytest.mark.parametrize("sigma", [1e-20, 1e-3, 0.1])
def test_the_rough_oks_drops_no_pair_at_any_scale(scale, sigma):
    truth, results = workload(images=8, classes=1, task="keypoints")
    for each in truth["annotations"]:
        each |= {"bbox": [side * scale for side in each["bbox"]], "area": min(each["area"] * scale**2, 1e9)}
        each["keypoints"] = (np.reshape(each["keypoints"], (-1, 3)) * [scale, scale, 1]).ravel().tolist()
    results = [
        {key: each[key] for key in ("image_id", "category_id", "score")}
        | {"keypoints": (np.reshape(each["keypoints"], (-1, 3)) * [scale, scale, 1]).ravel().tolist()}
        for each in results
    ]
    labels = compat.COCO()
    labels.dataset = truth
    labels.createIndex()
    job = compat.COCOeval(labels, labels.loadRes(copy.deepcopy(results)), "keypoints")  # `load` would refuse these
    job.params.kpt_oks_sigmas = np.full(17, sigma)
    job.evaluate()
    job.accumulate()
    assert job.verify().agrees


@pytest.mark.parametrize(
    "shape",
    [{"chained": True, "even": True, "classes": 1, "objects": 60, "detections": 120}, {"crowds": 0.5}, {"tied": True}],
)
def test_awkward_shapes(shape):
    truth, results = workload(2, images=8, **shape)
    assert_same_arrays(cb.score(cb.load(truth, results)), hurtful.textbook(truth, results).eval)


@pytest.mark.parametrize("task", TASKS)
def test_the_path_for_other_devices_gives_the_same_bits(task, monkeypatch):
    """Pure torch kernels; and with `meta` as the default device, a tensor made without naming its device would fail."""
    monkeypatch.setattr(primitives, "on_host", lambda tensor: False)
    with torch.device("meta"):
        assert [seed for seed in range(40) if hurtful.differing_cells(seed, task)[0]] == []


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@pytest.mark.parametrize("task", TASKS)
def test_cuda_gives_the_same_bits(task):
    assert [seed for seed in range(100) if hurtful.differing_cells(seed, task, "cuda")[0]] == []


@pytest.mark.parametrize("device", ["mps", "meta", "cuda:99", "abacus"])
def test_an_unusable_device_is_refused(shapes, device):
    with pytest.raises(cb.InputError, match="float64"):
        cb.score(cb.load(*shapes.pair), device=device)


@pytest.mark.parametrize("seed", range(30))
def test_each_detections_match_is_pycocotools(seed):
    truth, results, loading, _ = hurtful.make(seed)
    run = cb.load(truth, results, **loading)
    matches, expected = cb.score(run).matches, hurtful.textbook(truth, results)
    for area, bounds in zip(expected.params.areaRngLbl, expected.params.areaRng, strict=True):
        for index, iou in enumerate(expected.params.iouThrs):
            outcome = matches.at(iou, area)
            for image in filter(lambda each, bounds=bounds: each and each["aRng"] == bounds, expected.evalImgs):
                rows, taken, ignored = (
                    np.array(image["dtIds"], int) - 1,
                    image["dtMatches"][index],
                    image["dtIgnore"][index],
                )
                assert (outcome.object[rows] + 1 == taken).all()
                assert (outcome.true_positive[rows] == ((taken > 0) & ~ignored)).all()
                assert (outcome.false_positive[rows] == ((taken == 0) & ~ignored)).all()


def test_the_summary_is_pycocotools_own_to_the_bit():
    truth, results = workload(3)
    expected = hurtful.textbook(truth, results)
    expected.summarize()
    result = cb.score(cb.load(truth, results))
    assert list(result.stats) == [
        "AP",
        "AP50",
        "AP75",
        "APs",
        "APm",
        "APl",
        "AR1",
        "AR10",
        "AR100",
        "ARs",
        "ARm",
        "ARl",
    ]
    assert list(result.stats.values()) == expected.stats.tolist()
    assert result.per_class()["AP"].mean() == pytest.approx(result.stats["AP"])


def test_other_caps_name_the_recalls_and_take_ap_at_the_largest():
    truth, results = workload(3)
    stats = cb.score(cb.load(truth, results), max_dets=[300, 2]).stats
    precision = hurtful.textbook(truth, results, max_dets=[2, 300]).eval["precision"][..., 0, 1]
    assert [name for name in stats if name[2:].isdigit() and name.startswith("AR")] == ["AR2", "AR300"]
    assert stats["AP"] == precision[precision > -1].mean()


def test_empty_sides():
    truth, results = workload(4)
    assert cb.score(cb.load(truth, [])).stats["AP"] == 0
    for convention in ("coco", "ultralytics", "yolov5", "voc12", "raw"):
        assert set(cb.score(cb.load(truth | {"annotations": []}, results), convention=convention).stats.values()) == {
            None
        }
        assert cb.score(cb.load(truth, []), convention=convention).stats["AP"] == 0


def test_scoring_leaves_the_run_as_it_was(shapes):
    run = cb.load(*shapes.pair)
    before = [
        column.copy() for side in (run.objects, run.detections) for column in vars(side).values() if column is not None
    ]
    for convention in ("voc12", "yolov5", "coco"):
        cb.score(run, convention=convention)
    after = [column for side in (run.objects, run.detections) for column in vars(side).values() if column is not None]
    assert all(map(np.array_equal, before, after))


def test_scoring_imports_no_pycocotools(shapes):
    script = (
        "import sys, cocoeval_bridge as cb; cb.score(cb.load(*sys.argv[1:])); assert 'pycocotools' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, *shapes.pair], check=True)
