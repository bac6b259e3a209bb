"""Other evaluators' rules."""

import operator

import numpy as np
import plain_map
import pytest
import torch
from devtools import trainer_check
from support import per_image, workload
from torchvision.ops import box_iou

import cocoeval_bridge as cb
from cocoeval_bridge.audit.scenes import Box, as_run, plain, spot


def ap(scene, convention, **options):
    return cb.score(as_run(scene), convention=convention, **options).stats["AP"]


@pytest.mark.parametrize("seed", range(9))
def test_the_installed_ultralytics_own_functions_give_the_same(seed):
    import ultralytics

    assert trainer_check.largest_gap(seed, f"ultralytics@{ultralytics.__version__}") < 1e-9


def test_that_check_can_fail():
    assert trainer_check.largest_gap(1, "ultralytics@8.4.175") > 1e-3


@pytest.mark.parametrize(
    ("convention", "mistakes"),
    [
        ("all-point", {"all-point"}),
        ("11-point", {"eleven-point"}),
        ("raw", {"no-envelope"}),
        ("voc12", {"plus-one-pixel", "no-second-best", "no-cap", "all-point"}),
        ("voc07", {"plus-one-pixel", "no-second-best", "no-cap", "eleven-point"}),
        ("yolov5", {"no-second-best", "no-cap", "extrapolated-tail"}),
        ("ultralytics@8.4.100", {"no-second-best", "no-cap", "trapezoid"}),
    ],
)
def test_each_convention_equals_plain_loops(convention, mistakes):
    truth, results = workload(7, images=8, classes=3, objects=25, detections=70, crowds=0, side=200, even=True)
    run = cb.load(truth, trainer_check.with_distinct_scores(results))
    table = cb.score(run, convention=convention, iou=np.linspace(0.5, 0.95, 10)).ap[..., 0, -1].T
    np.testing.assert_allclose(table, list(plain_map.by_class(*per_image(run), mistakes).values()), rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("convention", "expected"),
    [
        ("coco", 61 / 101),
        ("yolov5", 0.8),
        ("ultralytics@8.4.36", 0.8),
        ("ultralytics@8.4.37", 0.595),
        ("ultralytics", 0.595),
        ("voc12", 0.6),
        ("yolov5@6.1", 0.8),
        ("yolov7", 0.605),
        ("yolov5@5.0", 0.605),
    ],
)
def test_three_of_five_by_each_tail(convention, expected):
    assert ap(plain("HHH", 5), convention) == pytest.approx(expected)


def test_the_all_point_example():
    assert round(ap(plain("HMHHMHMH", 5), "all-point"), 4) == 0.7583


def test_the_trainers_cap_is_for_the_whole_image_and_grows():
    scene = (*plain("M" * 300, 301), *plain("H", 1, label=1, first=700, top=0.1))
    assert ap(scene, "ultralytics@8.4.134") == 0
    assert (
        ap(scene, "ultralytics@8.4.135") == ap(scene, "ultralytics@8.4.134", max_dets=1000) == pytest.approx(0.995 / 2)
    )


def test_voc_ignores_a_detection_whose_best_object_is_difficult():
    scene = (Box(spot(0, 180)), Box(spot(0), crowd=True), Box(spot(0), 0.9))
    assert (ap(scene, "voc12"), ap(scene, "all-point", iou=0.5)) == (0, pytest.approx(1))


def test_verify_diffs_a_convention_by_class_and_threshold(shapes, cli):
    ran = cli("verify", *shapes.pair, "--convention", "voc07", "--iou", "0.5,0.75", "--json")
    assert ran.status == 1 and ran.json["cells"]["compared"] == 6
    assert {(each["class"], each["iou"]) for each in ran.json["disagreements"]} == {
        (name, iou) for name in ("square", "triangle", "disc") for iou in (0.5, 0.75)
    }
    assert cli("score", *shapes.pair, "--convention", "ultralytics@nine").status == 2


def matched_once(predictions, targets, label, passes):
    """One class's scores, its hits by threshold, and its number of objects."""
    scores, hits, count = [], [], 0
    for found, labelled in zip(predictions, targets, strict=True):
        objects, own = labelled["boxes"][labelled["labels"] == label].float(), found["labels"] == label
        count, taken = count + len(objects), set()
        for row in found["scores"][own].argsort(descending=True):
            overlaps = box_iou(found["boxes"][own][row][None].float(), objects)[0]
            best = int(overlaps.argmax()) if len(objects) else None
            is_match = best is not None and best not in taken and passes(overlaps[best], 0.5)
            taken |= {best} if is_match else set()
            scores.append(float(found["scores"][own][row]))
            hits.append([is_match and bool(passes(overlaps[best], each)) for each in torch.linspace(0.5, 0.95, 10)])
    return np.array(hits)[np.argsort(scores)[::-1]], count


@pytest.mark.parametrize(
    ("convention", "passes", "foot"),
    [("yolov7", operator.gt, lambda recall: recall + 0.01), ("yolov5@6.1", operator.ge, lambda recall: 1)],
)
def test_matching_once_equals_plain_loops(convention, passes, foot):
    truth, results = workload(7, images=8, classes=3, objects=25, detections=70, crowds=0, side=200, even=True)
    run = cb.load(truth, trainer_check.with_distinct_scores(results))
    table, samples = cb.score(run, convention=convention).ap[..., 0, -1], np.linspace(0, 1, 101)
    for label in range(3):
        hits, count = matched_once(*per_image(run), label, passes)
        for threshold, so_far in enumerate(hits.cumsum(axis=0).T):
            envelope = np.maximum.accumulate(np.r_[1, so_far / np.arange(1, len(so_far) + 1), 0][::-1])[::-1]
            curve = np.interp(samples, np.r_[0, so_far / count, foot(so_far[-1] / count)], envelope)
            assert table[threshold, label] == pytest.approx((curve[1:] + curve[:-1]).sum() / 200, abs=1e-9)


def test_an_overlap_on_the_threshold():
    scene = (Box((0, 0, 100, 100)), Box((0, 0, 50, 100), 0.9))
    assert (ap(scene, "yolov7", iou=0.5), ap(scene, "yolov5@6.1", iou=0.5)) == (0, pytest.approx(0.995))


def test_the_python_ports_of_voc_shift_by_a_pixel_and_need_more_than_half():
    exact, behind = ((Box((10, 10, 3, 3)), Box((start, start, 3, 3), 0.9)) for start in (10, 9))
    found = [ap(scene, name) for scene in (exact, behind) for name in ("voc12", "voc12@python")]
    assert found == pytest.approx([1, 0, 0, 1])
    half = (Box((1, 1, 9, 9)), Box((0, 0, 4, 9), 0.9))
    assert ap(half, "voc12@python") == 0 < ap(half, "voc12@python", iou=0.49)


def test_mmdet_is_pycocotools_with_its_caps():
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth, results = workload(3, images=4, classes=2, objects=150, detections=900, side=600, even=True)
    result = cb.score(cb.load(truth, results), convention="mmdet")
    labels = COCO()
    labels.dataset = truth
    labels.createIndex()
    job = COCOeval(labels, labels.loadRes(results), "bbox")
    job.params.maxDets = [100, 300, 1000]
    job.evaluate(), job.accumulate(), job.summarize()
    assert [-1 if each is None else each for each in result.stats.values()] == job.stats.tolist()
    assert result.class_stats()["AP"] == pytest.approx(job.eval["precision"][..., 0, -1].mean(axis=(0, 1)))
    assert result.class_stats()["AP"].mean() > result.stats["AP"] + 0.01


@pytest.mark.parametrize(("claim", "status"), [("AP={AP:.3f},mAP50={AP50:.1%},R={R:.3f}", 0), ("AP=48.6", 1)])
def test_expect_tests_the_conventions_number(shapes, cli, claim, status):
    stats = cb.score(cb.load(*shapes.pair), convention="yolov5").stats
    ran = cli("verify", *shapes.pair, "--convention", "yolov5", "--expect", claim.format(**stats), "--json")
    first = ran.json["claims"][0]
    assert (ran.status, ran.json["verdict"], first["holds"]) == (status, "agree", not status)
    assert (first["value"], first["convention"], "coco" in first["given_by"]) == (stats["AP"], "yolov5", bool(status))
