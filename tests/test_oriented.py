"""Oriented boxes: the overlap, both scorers, the formats and every command."""

import json
import os
import shutil
import subprocess
import sys
from fractions import Fraction
from unittest.mock import Mock

import numpy as np
import pytest
import shapely
import torch
from devtools import differential, hurtful, turned
from devtools import shapes as drawn
from PIL import Image
from support import ROOT, assert_refused, assert_same_arrays, codes, edit, one_image, workload

import cocoeval_bridge as cb
from cocoeval_bridge.core.quadrilaterals import are_crossed
from cocoeval_bridge.engine.overlaps import oriented
from cocoeval_bridge.engine.overlaps.polygons import exact_overlap, polygon_overlap
from cocoeval_bridge.formats import dota

DIAMOND = [50, 20, 90, 50, 60, 90, 20, 60]


class Aerial:
    """One run of turned shapes, which can be written in each format."""

    def __init__(self, root):
        drawn.write_split(root, "val", 12, seed=4, task="obb", sizes=((320, 200),))
        self.root, self.yaml, self.size = root, drawn.write_yaml(root, val="val"), np.tile([320, 200], 4)
        rng, self.labels, self.found = np.random.default_rng(0), [], []
        for file in sorted(root.glob("labels/val/*.txt")):
            for label, *corners in np.loadtxt(file, ndmin=2):
                self.labels.append((file.stem, int(label), corners * self.size))
                for spread in (2, 5):
                    moved = corners * self.size + np.tile(rng.normal(0, spread, 2), 4)
                    self.found.append((file.stem, int(label), moved.round(2), round(rng.random() / spread, 5)))
        self.results = [
            {"image_id": int(stem), "category_id": label + 1, "poly": corners.tolist(), "score": score}
            for stem, label, corners, score in self.found
        ]
        self.json = root / "predictions.json"
        self.json.write_text(json.dumps(self.results))

    def _write(self, name, rows, head=""):
        (self.root / name).mkdir(parents=True)
        for file, values in rows:
            path = self.root / name / f"{file}.txt"
            path.write_text((path.read_text() if path.exists() else head) + " ".join(map(str, values)) + "\n")
        return self.root / name

    def yolo_text(self):
        return self._write("text", [(stem, [label, *xy / self.size, score]) for stem, label, xy, score in self.found])

    def dota_labels(self):
        rows = [(stem, [*xy, drawn.NAMES[k], int(n % 7 == 0)]) for n, (stem, k, xy) in enumerate(self.labels)]
        return self._write("dota/labelTxt", rows, "imagesource:GoogleEarth\ngsd:null\n")

    def class_files(self, prefix="Task1_"):
        rows = [(prefix + drawn.NAMES[label], [stem, score, *xy]) for stem, label, xy, score in self.found]
        return self._write(f"{prefix}results", rows)


@pytest.fixture
def aerial(tmp_path):
    return Aerial(tmp_path / "aerial")


def one_pair(label, detection):
    truth, results = one_image([[0, 0, 10, 10]], [[0, 0, 10, 10]])
    truth["annotations"][0]["poly"], results[0]["poly"] = label, detection
    return cb.load(truth, results, task="obb")


def test_the_overlap_is_shapelys_on_any_simple_quadrilaterals():
    corners = np.random.default_rng(0).uniform(0, 100, (6000, 4, 2))
    first, second = np.split(corners[~are_crossed(corners)][:2000] + 10_000, 2)
    one, other = shapely.polygons(first), shapely.polygons(second)
    assert shapely.is_valid(one).all() and (shapely.area(shapely.convex_hull(one)) > 1.1 * shapely.area(one)).any()
    expected = shapely.area(shapely.intersection(one, other)) / shapely.area(shapely.union(one, other))
    np.testing.assert_allclose(
        polygon_overlap(torch.tensor(first), torch.tensor(second), None, torch), expected, atol=1e-11
    )


def test_the_exact_overlap_is_rounded_once():
    square = torch.tensor([[[0, 0], [3, 4], [-1, 7], [-4, 3]]], dtype=torch.float64)
    longer = torch.tensor([[[0, 0], [9, 12], [5, 15], [-4, 3]]], dtype=torch.float64)
    assert exact_overlap(square, longer, torch.tensor([False])).item() == float(Fraction(1, 3))


@pytest.mark.parametrize("benchmark", ["coco", "dota", "dota-1.5"])
def test_no_cell_differs_on_generated_runs(benchmark):
    outcomes = [differential.differing_cells(seed, "obb", benchmark=benchmark) for seed in range(60)]
    assert [seed for seed, (differing, _) in enumerate(outcomes) if differing] == []


def test_those_runs_do_differ_if_close_calls_are_left_to_rounding(monkeypatch):
    monkeypatch.setattr(oriented._Polygons, "settled", lambda self, pairs: pairs)
    assert any(differential.differing_cells(seed, "obb")[0] for seed in range(60))


def test_upright_rectangles_give_the_box_result():
    compared = 0
    for seed in range(60):
        truth, results, loading, scoring = turned.make(seed, upright=True)
        for each in (*truth["annotations"], *results):  # in eighths, where a box's own arithmetic is exact too
            x, y, width, height = each["bbox"] = (np.round(np.array(each["bbox"]) * 8) / 8).tolist()
            each["poly"] = [x, y, x + width, y, x + width, y + height, x, y + height]
        ours = cb.score(cb.load(truth, results, **loading), **scoring)
        assert_same_arrays(ours, hurtful.textbook(truth, results, **scoring).eval)
        compared += bool(ours.main)
    assert compared > 20


def test_an_overlap_on_the_threshold_counts_for_coco_and_not_for_dota():
    run = one_pair([0, 0, 6, 8, 2, 11, -4, 3], [0, 0, 3, 4, -1, 7, -4, 3])
    assert cb.verify(run).official.stats["AP50"] == pytest.approx(1)
    assert cb.verify(run, benchmark="dota").official.stats == {"AP50": 0}


def test_probiou_cannot_see_that_a_square_is_turned():
    reach = 50 * 2**0.5
    run = one_pair([-50, -50, 50, -50, 50, 50, -50, 50], [0, -reach, reach, 0, 0, reach, -reach, 0])
    steps = {step.cause: step.delta for step in cb.explain(run).steps}
    assert cb.score(run).main == pytest.approx(0.5) and steps["probiou"] == pytest.approx(-0.5, abs=0.01)


def test_every_format_gives_one_number_with_no_task_named(aerial):
    expected = cb.verify(cb.load(aerial.yaml, aerial.json, task="obb"))
    assert expected.agrees and 0.2 < expected.official.main < 0.9 and "shapely" in expected.headline()
    labels = aerial.dota_labels()
    for found in (aerial.json, aerial.yolo_text(), aerial.class_files(), aerial.class_files("")):
        run = cb.load(aerial.yaml, found)
        assert (run.task, run.benchmark) == ("obb", "coco")
        assert cb.score(run).main == pytest.approx(expected.official.main, abs=1e-12)
    counted = cb.score(cb.load(labels, aerial.root / "results", benchmark="dota-1.5")).main
    assert cb.score(cb.load(aerial.yaml, aerial.json, benchmark="dota")).main == pytest.approx(counted, abs=1e-12)
    assert "converted-labels" in codes(cb.load(aerial.yaml, aerial.json, benchmark="dota"))


def test_rbox_is_read_where_there_is_no_poly():
    truth, results = workload(task="obb")
    expected = cb.score(cb.load(truth, results, task="obb"))
    renamed = [{"rbox" if key == "obb" else key: each[key] for key in each.keys() - {"bbox"}} for each in results]
    assert_same_arrays(cb.score(cb.load(truth, renamed)), expected)
    renamed[3]["rbox"][4] = 45
    assert_refused("bad-corners", truth, renamed, mentions=["degrees"])


def test_a_negative_side_is_refused_unless_only_the_odd_detection_has_one():
    truth, results = workload(task="obb")
    expected = cb.score(cb.load(truth, results, task="obb")).main
    results[0]["obb"][2] *= -1
    run = cb.load(truth, results, task="obb")
    assert "degenerate-detections" in codes(run) and cb.score(run).main == pytest.approx(expected)
    assert_refused("negative-size", truth, [each | {"obb": [9, 9, 5, -5, 0]} for each in results], task="obb")
    truth["annotations"][0]["obb"][3] *= -1
    assert_refused("negative-size", truth, results, task="obb")


def test_either_winding_is_the_same_label_and_a_crossed_one_is_refused(aerial):
    expected, file = cb.score(cb.load(aerial.yaml, aerial.json)).main, aerial.root / "labels/val/003.txt"
    label, *values = file.read_text().splitlines()[0].split()

    def with_corners(*order):
        row = " ".join([label, *np.reshape(values, (4, 2))[list(order)].ravel()])
        edit(file, lambda text: "\n".join([row, *text.splitlines()[1:]]))

    with_corners(2, 1, 0, 3)
    assert cb.score(cb.load(aerial.yaml, aerial.json)).main == expected
    with_corners(0, 2, 1, 3)
    assert_refused("crossed-corners", aerial.yaml, aerial.json, mentions=["003.txt:1"])
    assert cb.score(cb.load(aerial.yaml, aerial.json, accept="crossed-corners")).main == expected


def test_a_box_run_on_four_corner_labels(aerial):
    def around(poly):
        low, high = np.reshape(poly, (4, 2)).min(0), np.reshape(poly, (4, 2)).max(0)
        return [*low, *high - low]

    boxes = [
        {key: each[key] for key in each.keys() - {"poly"}} | {"bbox": around(each["poly"])} for each in aerial.results
    ]
    run = cb.load(aerial.yaml, boxes)
    assert run.task == "bbox" and cb.verify(run).agrees
    assert cb.score(cb.load(aerial.yaml, aerial.json, task="bbox")).main == pytest.approx(cb.score(run).main, abs=1e-12)


def test_oriented_predictions_on_box_labels_need_a_task(shapes):
    found = [{"image_id": 1, "category_id": 1, "score": 0.5, "poly": DIAMOND}]
    assert_refused("oriented-boxes", shapes.yaml, found, mentions=["--task bbox", "--task obb"])


DEVKIT = """
import sys
from dotadevkit.evaluate.task1 import voc_eval
results, labels, images, version, *names = sys.argv[1:]
files = results + "/Task1_{:s}.txt", labels + "/{:s}.txt", images
print(*[voc_eval(*files, name, use_07_metric=True, version=version)[2] for name in names])
"""


@pytest.mark.parametrize(("benchmark", "version"), [("dota", "1.0"), ("dota-1.5", "1.5")])
def test_dotas_own_scorer_gives_the_same(aerial, benchmark, version, missing):
    if not (home := ROOT / ".venv/dotadevkit").is_dir():
        missing("dotadevkit is not installed; .ci/run installs it")
    labels, results, images = aerial.dota_labels(), aerial.class_files(), aerial.root / "images.txt"
    images.write_text("\n".join(file.stem for file in labels.iterdir()))
    command = [sys.executable, "-c", DEVKIT, results, labels, images, version, *drawn.NAMES]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(home)}, text=True)
    verification = cb.verify(cb.load(labels, results, **{"benchmark": benchmark} if version == "1.5" else {}))
    ours = verification.official.per_class()["AP50"][list(drawn.NAMES)].tolist()
    assert verification.agrees and ours == pytest.approx(list(map(float, printed.split()[-3:])), abs=1e-12)


def test_under_dota_a_class_with_no_object_counts_as_zero(aerial):
    labels, results = aerial.dota_labels(), aerial.class_files()
    of_three = cb.score(cb.load(labels, results)).main
    (results / "Task1_ship.txt").write_text(" ".join(map(str, ["001", 0.5, *DIAMOND])))
    run = cb.load(labels, results)
    verification = cb.verify(run, bootstrap=20)
    assert verification.official.main == pytest.approx(of_three * 3 / 4) and "empty-classes" in codes(run)
    explanation = cb.explain(run)
    assert (explanation.steps[-1].cause, explanation.steps[-1].delta) == ("empty-classes", pytest.approx(-of_three / 4))
    assert explanation.start + sum(step.delta for step in explanation.steps) == pytest.approx(explanation.official)


def test_the_trainer_counts_difficult_objects_as_its_labels_do(aerial):
    from_dota, from_yolo = cb.load(aerial.dota_labels(), aerial.class_files()), cb.load(aerial.yaml, aerial.json)
    printed = cb.score(from_yolo, convention="ultralytics").stats["AP50"]
    assert cb.explain(from_dota).start == pytest.approx(printed, abs=1e-9)


def test_dota_labels_select_oriented_boxes_whatever_else_the_predictions_have(aerial):
    labels = aerial.dota_labels()
    run = cb.load(labels, [each | {"bbox": [0, 0, 1, 1]} for each in aerial.results], pred_names=aerial.yaml)
    assert run.benchmark == "dota" and cb.score(run).stats == cb.score(cb.load(labels, aerial.class_files())).stats


def test_an_image_may_be_named_like_a_class_file(shapes):
    text = shapes.as_text()
    for file in (shapes.image(1), shapes.label(1), text / "001.txt"):
        file.rename(file.with_name(f"task1_{file.name}"))
    assert cb.load(shapes.yaml, text).task == "bbox"


def test_the_files_for_dotas_server_score_as_the_run_does(aerial, cli, tmp_path):
    assert cli("convert", aerial.yaml, aerial.json, "--to", "dota", "--out", tmp_path / "server").status == 0
    assert {file.name for file in tmp_path.glob("server/T*")} == {f"Task1_{name}.txt" for name in drawn.NAMES}
    labels = aerial.dota_labels()
    assert cb.score(cb.load(labels, tmp_path / "server")).main == cb.score(cb.load(labels, aerial.class_files())).main


def test_patches_are_pointed_out():
    truth, results = workload(task="obb")
    assert "patches" not in codes(cb.load(truth, results, task="obb"))
    for each in truth["images"]:
        each["file_name"] = f"P{each['id']}__1024__0___824.jpg"
    assert "patches" in codes(cb.load(truth, results, task="obb"))


@pytest.mark.parametrize("row", ["1 2 3 4 5 6 7 disc 0", "disc 1 2 3 4", "1,2,3,4,5,6,7,8,disc,0"])
def test_a_damaged_dota_row_is_refused_with_its_line(aerial, row):
    labels, results = aerial.dota_labels(), aerial.class_files()
    edit(labels / "002.txt", lambda text: text.replace("null\n", f"null\n{row}\n"))
    assert_refused("corrupt-row", labels, results, mentions=["002.txt:3"])


@pytest.mark.parametrize("has_names", [False, True])
@pytest.mark.parametrize(
    ("separator", "encoding", "code", "cause"),
    [(",", "utf-8", "corrupt-row", "commas"), (" ", "utf-16", "unreadable-file", "001.txt:1 is not UTF-8")],
)
def test_dota_labels_saved_otherwise_are_refused_with_the_cause(aerial, has_names, separator, encoding, code, cause):
    labels = aerial.dota_labels()
    for file in labels.iterdir():
        file.write_text(file.read_text().replace(" ", separator), encoding)
    if has_names:
        (labels.parent / "classes.txt").write_text("\n".join(drawn.NAMES))
    for given in (labels, labels.parent):
        assert_refused(code, given, mentions=[cause])


def test_dota_labels_never_get_the_size_of_another_splits_picture(aerial):
    labels, text, images = aerial.dota_labels(), aerial.yolo_text(), aerial.root / "dota/images"
    expected = cb.score(cb.load(labels, aerial.class_files())).main
    shutil.copytree(aerial.root / "images/val", images / "test")
    assert cb.score(cb.load(labels, text, pred_names=aerial.yaml)).main == pytest.approx(expected)
    (images / "train").mkdir()
    Image.new("RGB", (640, 400)).save(images / "train/001.png")
    assert_refused("bad-dataset", labels, text, pred_names=aerial.yaml, mentions=["no size for 001.png"])
    labels = labels.rename(labels.with_name("test"))
    assert cb.score(cb.load(labels, text, pred_names=aerial.yaml)).main == pytest.approx(expected)


def test_reproduce_parses_dota_labels_once_with_or_without_the_pictures(aerial, cli, tmp_path, monkeypatch):
    labels, parse = aerial.dota_labels(), Mock(wraps=dota.parse_labels)
    images = shutil.copytree(aerial.root / "images/val", labels.with_name("images"))
    assert cli("verify", labels, aerial.yolo_text(), "--pred-names", aerial.yaml, "--out", tmp_path / "v").status == 0
    monkeypatch.setattr(dota, "parse_labels", parse)
    assert (cli("reproduce", tmp_path / "v").status, parse.call_count) == (0, 1)
    shutil.rmtree(images)
    assert (cli("reproduce", tmp_path / "v").status, parse.call_count) == (0, 2)


@pytest.mark.parametrize("benchmark", ["coco", "dota"])
def test_every_command(aerial, benchmark, cli, tmp_path):
    pair = (aerial.yaml, aerial.json) if benchmark == "coco" else (aerial.dota_labels(), aerial.class_files())
    document = cli("verify", *pair, "--bootstrap", 10, "--out", tmp_path / "verified", "--json").json
    official = document["official"]
    assert (document["task"], document["benchmark"], document["verdict"]) == ("obb", benchmark, "agree")
    assert cli("reproduce", tmp_path / "verified").status == 0
    assert cli("score", *pair, "--json").json["metrics"] == official
    assert cli("convert", *pair, "--out", tmp_path / "coco").status == 0
    converted = cb.load(tmp_path / "coco/ground_truth.json", tmp_path / "coco/predictions.json")
    assert cb.score(converted).stats == official
    assert cli("report", *pair, "--out", tmp_path / "report").status == 0
    assert cli("compare", *pair, pair[1], "--bootstrap", 10).status == 0
    flags = [f"--cocoeval-gt={pair[0]}", f"--cocoeval-pred={pair[1]}"]
    assert " passed" in subprocess.check_output([sys.executable, "-m", "pytest", *flags], cwd=tmp_path, text=True)


@pytest.mark.parametrize("form", ["corners", "flat", "rectangles"])
def test_the_evaluator_takes_oriented_boxes(form):
    truth, results = workload(task="obb")
    run = cb.load(truth, results, task="obb")

    def side(shapes, rows, **columns):
        given = {"corners": shapes.corners, "flat": shapes.corners.reshape(-1, 8)}
        boxes = given.get(form, np.array([each["obb"] for each in rows]))
        columns |= {"boxes": boxes, "labels": shapes.label}
        return [{key: torch.tensor(each[shapes.image == row]) for key, each in columns.items()} for row in range(40)]

    evaluator = cb.Evaluator(task="obb")
    targets = side(run.objects, truth["annotations"], iscrowd=run.objects.crowd, area=run.objects.area)
    evaluator.update(side(run.detections, results, scores=run.detections.scores), targets)
    assert_same_arrays(evaluator.compute(), cb.score(run))
    assert cb.verify(evaluator.as_run()).official.stats == cb.score(run).stats
