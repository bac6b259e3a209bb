"""A task, a benchmark or a convention is an object that other code asks, and data in memory is read as it is."""

import ast
from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd
import pytest
from pycocotools import mask as coco_mask
from support import ROOT, assert_clean, assert_refused, assert_same_arrays, codes, one_image, workload

import cocoeval_bridge as cb
from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.benchmarks.coco import Coco
from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.core.grid import ALL_AREAS, Grid, evenly_spaced
from cocoeval_bridge.core.summary import Statistic
from cocoeval_bridge.engine import conventions
from cocoeval_bridge.tasks import TASKS

SOURCE = ROOT / "cocoeval_bridge"


def test_nothing_outside_the_tasks_compares_a_tasks_name():
    found = [
        f"{path.relative_to(SOURCE)}:{node.lineno}"
        for path in SOURCE.rglob("*.py")
        if path.parent.name != "tasks"
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Compare | ast.MatchValue)
        and "task" in ast.unparse(node)
        and any(isinstance(each, ast.Constant) and each.value in TASKS for each in ast.walk(node))
    ]
    assert found == []


def test_the_calls_are_not_hidden_by_the_packages_of_their_names(shapes):
    assert cb.explain(cb.load(*shapes.pair)).steps and callable(cb.explain) and callable(cb.audit)


def test_a_new_benchmark_needs_only_its_object(monkeypatch, tmp_path):
    class Coarse(Coco):
        name = "coarse"

        def grid(self, task):
            return Grid(iou=(0.3, 0.6), areas=(ALL_AREAS,), max_dets=(7,), recalls=evenly_spaced(0, 1, 5))

        def statistics(self, task, grid):
            return {"AP": Statistic(False), "AR30": Statistic(True, 0.3)}

    monkeypatch.setitem(BENCHMARKS, Coarse.name, Coarse())
    verification = cb.verify(replace(cb.load(*workload()), benchmark=Coarse.name), bootstrap=5)
    assert verification.agrees and verification.official.precision.shape == (2, 5, 4, 1, 1)
    assert list(verification.official.stats) == list(verification.uncertainty.summary) == ["AP", "AR30"]


def test_float32_alone_does_not_make_a_convention_a_trainers(monkeypatch):
    monkeypatch.setitem(conventions.NAMED, "yolov5-like", Convention("yolov5-like", float32=True))
    explanation = cb.explain(cb.load(*workload(images=6, task="segm"), task="segm"), "yolov5-like", "0.99")
    assert "mask-resolution" not in [step.cause for step in explanation.steps]
    assert not any("trainer" in cause for cause in explanation.likely_causes)


def test_an_ignored_object_excuses_one_detection_and_a_crowd_all():
    box, other = [0, 0, 50, 50], [100, 100, 50, 50]
    run = cb.load(*one_image([box, other], [box, box, other]))
    flagged = np.array([True, False])
    stats = [
        cb.score(replace(run, objects=replace(run.objects, **{flag: flagged}))).stats for flag in ("ignore", "crowd")
    ]
    assert [each["AP"] for each in stats] == pytest.approx([0.5, 1])


def test_a_run_keeps_its_annotation_ids(shapes):
    truth = shapes.as_coco()
    for each in truth["annotations"]:
        each["id"] = 1000 - 10 * each["id"]
    run = cb.load(truth, shapes.json, subset=shapes.write("some.txt", "002.png"))
    assert run.objects.ids.tolist() == [each["id"] for each in truth["annotations"] if each["image_id"] == 2]
    truth["annotations"][0]["id"] = truth["annotations"][1]["id"]
    assert cb.load(truth).objects.ids.tolist() == cb.load(shapes.yaml).objects.ids.tolist() == list(range(1, 49))


@pytest.mark.parametrize("task", ["bbox", "segm", "keypoints"])
def test_data_in_memory_equals_its_files_and_never_becomes_text(shapes, task, monkeypatch):
    truth, results = workload(task=task, detections=60)
    expected = cb.score(cb.load(shapes.write("gt.json", truth), shapes.write("dt.json", results), task=task))
    for each in (*truth["annotations"], *results[1500:]):  # as NumPy and pycocotools give them
        each |= {key: np.array(each[key]) for key in each.keys() & {"bbox", "keypoints", "image_id", "score"}}
        if task == "segm":
            polygons = isinstance(each["segmentation"], list)
            rle = coco_mask.merge(coco_mask.frPyObjects(each["segmentation"], 480, 640)) if polygons else None
            each["segmentation"] = rle or each["segmentation"] | {"counts": each["segmentation"]["counts"].encode()}
    monkeypatch.setattr(msgspec, "json", None)
    assert_same_arrays(cb.score(cb.load(truth, results, task=task)), expected)


def test_nan_in_memory_is_a_missing_field_or_a_refusal(shapes):
    truth = shapes.as_coco()
    truth["annotations"][0] |= {"iscrowd": np.nan, "area": float("nan")}  # as pandas fills a gap
    run = cb.load(truth, shapes.json)
    assert "missing-field" in codes(run) and not run.objects.crowd.any() and run.objects.area[0] > 0
    assert_refused("not-finite", truth, shapes.changed(score=lambda _: float("nan")))
    truth["annotations"][0]["image_id"] = float("nan")
    assert_refused("not-finite", truth, shapes.json)
    truth, results = workload(images=2, task="segm")
    truth["annotations"][0]["segmentation"][0][0] = float("nan")
    assert_refused("bad-mask", truth, results, task="segm")


def test_records_from_pandas_with_gaps(shapes):
    truth = shapes.as_coco()
    truth["annotations"][0] |= {"keypoints": [1, 1, 2], "num_keypoints": 1, "segmentation": [[1, 1, 5, 1, 5, 5]]}
    del truth["annotations"][1]["area"], truth["images"][0]["file_name"]
    results = shapes.results()
    tables = {key: pd.DataFrame(truth[key]).to_dict("records") for key in ("annotations", "images")}
    assert_clean(truth | tables, {"results": pd.Series(results)})
