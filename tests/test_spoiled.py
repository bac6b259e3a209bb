"""Spoiled runs are refused, what real models write is not, and a number unlike plain pycocotools' has a finding."""

import contextlib
import copy
import io

import numpy as np
import pytest
import torch
from devtools import hurtful
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import assert_clean, assert_refused, assert_same_arrays, codes, per_image, workload

import cocoeval_bridge as cb

ORDERS = {
    "by score": lambda each: (each["image_id"], -each["score"]),
    "by class": lambda each: (each["image_id"], each["category_id"], -each["score"]),
    "by class, last first": lambda each: (each["image_id"], -each["category_id"], -each["score"]),
    "from left to right": lambda each: (each["image_id"], each["bbox"][0]),
    "worst first": lambda each: each["score"],
}


def again(results, shift):
    return [each | {"bbox": np.add(each["bbox"], shift), "score": each["score"] * (1 - shift / 99)} for each in results]


@pytest.mark.parametrize("order", ORDERS)
def test_one_run_in_any_order(shapes, order):
    assert_clean(shapes.yaml, sorted(shapes.results(), key=ORDERS[order]))


@pytest.mark.parametrize("runs", [2, 3, 5])
@pytest.mark.parametrize("order", ["by score", "by class"])
def test_runs_appended_or_doubled(shapes, order, runs):
    results = sorted(shapes.results(), key=ORDERS[order])
    assert_refused("doubled-run", shapes.yaml, results * runs)
    appended = [each for run in range(runs) for each in again(results, run)]
    assert_refused("appended-run", shapes.yaml, appended)
    assert len(cb.load(shapes.yaml, appended, accept="appended-run").detections) == len(appended)


def test_tiles_start_over_too_but_are_one_run(shapes):
    tiles = shapes.results() + shapes.changed(bbox=lambda each: np.add(each["bbox"], [1000, 0, 0, 0]))
    assert "appended-run" not in codes(cb.load(shapes.yaml, tiles))


@pytest.mark.parametrize(
    "part",
    [lambda each: each["category_id"] == 1, lambda each: each["bbox"][0] > 100, lambda each: each["score"] > 0.3],
)
def test_one_run_written_in_two_parts(part):
    truth, results = workload(images=30, detections=60)
    results.sort(key=lambda each: (part(each), -each["score"]))
    assert "appended-run" not in codes(cb.load(truth, results))


def test_part_of_a_run_again(shapes):
    results = shapes.results()
    confident = [each for each in results if each["score"] > 0.25]
    assert_refused("doubled-run", shapes.yaml, sorted(results + confident, key=ORDERS["by score"]))
    assert_refused("appended-run", shapes.yaml, results + again([each for each in results if each["image_id"] < 8], 1))


@pytest.mark.parametrize("task", ["segm", "keypoints"])
def test_labels_without_their_boxes_as_percent_predictions(task):
    truth, _ = workload(images=8, task=task)
    field = {"segm": "segmentation"}.get(task, task)
    results = [
        {key: each[key] for key in ("image_id", "category_id", field)} | {"score": 100} for each in truth["annotations"]
    ]
    assert_refused("labels-as-predictions", truth, results, task=task)


@pytest.mark.parametrize(
    ("move", "code"),
    [
        (lambda points: points / [640, 480, 1], "bad-keypoints"),
        (lambda points: points[:, [1, 0, 2]], "bad-keypoints"),
        (lambda points: points + np.array([0, 80, 0]), "letterbox-coordinates"),
    ],
)
def test_poses_in_another_frame_need_no_box_to_be_caught(move, code):
    truth, results = workload(images=20, task="keypoints")
    for each in results:
        each.pop("bbox", None)
        each["keypoints"] = move(np.reshape(each["keypoints"], (-1, 3))).ravel()
    assert_refused(code, truth, results, task="keypoints")


def test_an_image_listed_twice(shapes):
    twice = shapes.results() + [each for each in shapes.results() if each["image_id"] == 7]
    assert_refused("doubled-run", shapes.yaml, twice, mentions=["007.png"])


def test_labels_among_the_predictions(shapes):
    labels = [each | {"score": 1} for each in shapes.as_coco()["annotations"] if each["image_id"] < 9]
    assert_refused("labels-as-predictions", shapes.yaml, labels + shapes.results())


def test_every_detection_on_one_image(shapes):
    assert_refused("one-image-id", shapes.as_coco(), shapes.changed(image_id=lambda _: 1))
    assert "partial-coverage" in codes(cb.load(shapes.as_coco(), [e for e in shapes.results() if e["image_id"] == 1]))


def test_ordinary_objects_exported_as_crowds(shapes):
    truth = shapes.as_coco()
    for each in truth["annotations"][4:]:
        each["iscrowd"] = 1
    assert_refused("mostly-crowds", truth, shapes.json, mentions=["iscrowd"])


def test_a_few_inverted_boxes_are_scored_as_pycocotools_scores_them(shapes):
    results = shapes.results()
    results[0]["bbox"][2] *= -1
    results[9]["bbox"][2:] = [-40, -40]
    run = cb.load(shapes.as_coco(), results)
    assert "degenerate-detections" in codes(run)
    assert_same_arrays(cb.score(run), hurtful.textbook(shapes.as_coco(), results).eval)
    assert cb.verify(run).passed
    evaluator = cb.Evaluator()
    evaluator.update(*per_image(run))
    assert evaluator.compute().stats == pytest.approx(cb.score(run).stats)
    evaluator.update(
        [{"boxes": torch.tensor([[9, 9, 1, 1]] * 30), "labels": [0] * 30, "scores": [1] * 30}],
        [{"boxes": [], "labels": []}],
    )
    with pytest.raises(ValueError, match="negative size"):
        evaluator.compute()


@pytest.mark.parametrize("task", ["segm", "keypoints"])
def test_results_without_boxes_are_scored_as_boxes(task):
    truth, results = workload(images=8, task=task)
    results = [{key: value for key, value in each.items() if key != "bbox"} for each in results]
    run = cb.load(truth, results)
    assert "boxes-from-shapes" in codes(run)
    assert cb.verify(run).official.stats["AP"] == pytest.approx(plain_stats(truth, results)[0], abs=1e-12)


def test_an_empty_mask_among_many():
    truth, results = workload(images=8, task="segm")
    run = cb.load(truth, [*results, results[0] | {"segmentation": [], "score": 0}], task="segm")
    assert "degenerate-detections" in codes(run) and cb.verify(run).passed
    assert_refused("bad-mask", truth, [each | {"segmentation": []} for each in results], task="segm")


def plain_stats(truth, results):
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = copy.deepcopy(truth)
        coco.createIndex()
        job = COCOeval(coco, coco.loadRes(copy.deepcopy(results)), "bbox")
        job.evaluate()
        job.accumulate()
        job.summarize()
    return job.stats


FIELDS = {
    "images": ("id", "file_name", "width"),
    "categories": ("id", "name"),
    "annotations": ("id", "image_id", "category_id", "area", "iscrowd", "ignore", "bbox"),
    "results": ("image_id", "category_id", "score", "bbox", "area", "id", "iscrowd", "file_name"),
}
CHANGES = {
    "text": str,
    "float": float,
    "less": lambda value: value - 1,
    "negated": lambda value: -value,
    "reversed": lambda value: value[::-1],
    **{repr(constant): lambda _, constant=constant: constant for constant in (0, 1, 2, 0.5, True, None, "", "false")},
}
MUTATIONS = st.tuples(
    st.sampled_from([(rows, field) for rows, fields in FIELDS.items() for field in fields]),
    st.sampled_from([*CHANGES, "dropped", "row repeated"]),
    st.sampled_from([slice(1), slice(1, 2), slice(0, None, 2), slice(None)]),
)


@settings(max_examples=400)
@given(st.integers(0, 3), st.lists(MUTATIONS, min_size=1, max_size=2))
def test_a_number_unlike_plain_pycocotools_has_a_finding(seed, mutations):
    truth, results = workload(seed, images=3, classes=2, objects=4, detections=8)
    for (kind, field), change, which in mutations:
        rows = results if kind == "results" else truth[kind]
        for each in rows[which]:
            if change == "row repeated":
                rows.append(dict(each))
            elif change == "dropped":
                each.pop(field, None)
            else:
                with contextlib.suppress(TypeError, ValueError):
                    each[field] = CHANGES[change](each.get(field, 0))
    try:
        run = cb.load(truth, results)
        plain = plain_stats(truth, results)
    except cb.InputError:
        return
    except (AssertionError, KeyError, TypeError, ValueError, IndexError, OverflowError):
        if "run" not in locals():
            raise
        return  # plain pycocotools has no number here
    ours = [-1 if value is None else value for value in cb.score(run).stats.values()]
    assert ours == pytest.approx(plain, abs=1e-12) or any(each.severity == "repaired" for each in run.findings)
