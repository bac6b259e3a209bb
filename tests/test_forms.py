"""A user's mAP code in each form that it can have, and for each task."""

import shlex
import subprocess
import sys
import time

import numpy as np
import plain_map
import psutil
import pytest
import shapely
from plain_map import MISTAKES, make, on_files, on_rows
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import PLAIN_MAP, workload

import cocoeval_bridge as cb
from cocoeval_bridge.audit import examination
from cocoeval_bridge.testing import assert_matches_official, parametrize_with_checks
from cocoeval_bridge.workflows import audit as auditing

NEED_ANNOTATIONS = ("crowd-as-object", "crowd-dropped", "area-from-box")
PYTHON = shlex.quote(sys.executable)
SCRIPT = f"{PYTHON} {shlex.quote(str(PLAIN_MAP))}"


@pytest.mark.parametrize("form", [on_rows, on_files])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_each_mistake_is_named_in_any_form_that_can_make_it(mistake, form, monkeypatch):
    monkeypatch.setattr(auditing, "MOST_WITNESSES", 0)
    monkeypatch.setattr(examination, "RANDOM_RUNS", 3)
    audit = cb.audit(form(make(mistake, returns="sizes" if mistake == "area-from-box" else "number")))
    is_asked = form is on_files or mistake not in NEED_ANNOTATIONS
    assert (audit.diagnosis, audit.passed) == ([mistake] * is_asked, not is_asked)


class Metric:
    def __init__(self):
        self.sides = [], []

    def update(self, predictions, targets):
        self.sides[0].extend(predictions)
        self.sides[1].extend(targets)

    def compute(self):
        return on_rows(plain_map.right)(*self.sides)


@pytest.mark.parametrize(
    ("function", "form"),
    [
        (Metric, "rows"),
        (Metric(), "rows"),
        (lambda targets, predictions: on_rows(plain_map.right)(predictions, targets), "rows, in the other order"),
        (
            lambda *sides: on_rows(plain_map.right)(*([each.astype(float) for each in side] for side in sides)),
            "rows of NumPy arrays",
        ),
        (lambda results, truth: on_files(plain_map.right)(truth, results), "files, in the other order"),
    ],
)
def test_the_form_is_found_by_trying(function, form):
    audit = cb.audit(function)
    assert (audit.passed, audit.form) == (True, form)
    assert cb.verify(cb.load(*workload(images=8, crowds=0.2)), function).agrees


def test_torchmetrics_own_class():
    assert cb.audit("torchmetrics.detection:MeanAveragePrecision").diagnosis == ["float32-grids"]


def three_arguments(predictions, targets, class_count):
    return 1


def class_last(predictions, targets):
    return on_rows(plain_map.right)(predictions, [rows[:, [4, 0, 1, 2, 3]] for rows in targets])


@pytest.mark.parametrize(("name", "cause"), [("three_arguments", "class_count"), ("class_last", "found nothing")])
def test_a_mismatch_is_never_a_diagnosis(name, cause, cli, shapes):
    for ran in (cli("audit", f"{__file__}:{name}"), cli("verify", *shapes.pair, "--candidate", f"{__file__}:{name}")):
        assert ran.status == 2 and cause in ran.err and "x1 y1 x2 y2 score class" in ran.err and not ran.out
    assert cli("audit", f"{__file__}:class_last", "--takes", "rows").status == 1


@pytest.mark.parametrize("paths", ["{gt} {pred}", "{labels} {predictions}"])
def test_a_script_is_verified_to_the_digits_that_it_prints(paths, cli, shapes, tmp_path):
    right = cli("verify", *shapes.pair, "--command", f"{SCRIPT} {paths}", "--out", tmp_path / "out")
    assert right.status == 0 and "within 5e-05" in right.out
    assert sys.executable not in (tmp_path / "out/record.json").read_text()
    assert cli("reproduce", tmp_path / "out").status == 0


def test_a_scripts_mistake_is_named(cli, monkeypatch):
    monkeypatch.setattr(auditing, "SECONDS_EACH", 0.5)
    monkeypatch.setattr(examination, "RANDOM_RUNS", 3)
    ran = cli("audit", "--command", f"{SCRIPT} {{labels}} {{predictions}} no-second-best", "--json")
    assert (ran.status, ran.json["diagnosis"], ran.json["takes"]) == (1, ["no-second-best"], "folders")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (PYTHON + " -c 'import sys; sys.exit(\"no such column\")' {gt} {pred}", "no such column"),
        (PYTHON + " -c 'print(\"done\")' {gt} {pred} ; echo 1", "printed no number"),
        ("no-such-program {gt} {pred}", "could not be started"),
        (SCRIPT + " {gt} {predictions}", "where its input goes"),
    ],
)
def test_a_script_that_fails_is_refused_with_its_own_words(command, message, cli):
    ran = cli("audit", "--command", command)
    assert ran.status == 2 and message in ran.err


def test_a_script_that_hangs_is_ended_with_its_children(cli, tmp_path):
    script = tmp_path / "slow.py"
    script.write_text(
        "import subprocess, sys\nchild = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(300)'])\n"
        "open(sys.argv[0] + '.pid', 'w').write(str(child.pid))\nchild.wait()\n"
    )
    ran = cli("audit", "--command", f"{PYTHON} {shlex.quote(str(script))} {{gt}} {{pred}}", "--timeout", 2)
    assert ran.status == 2 and "--timeout" in ran.err
    time.sleep(0.2)
    child = int((tmp_path / "slow.py.pid").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


def of_boxes_alone(predictions, targets):
    return plain_map.right(predictions, targets)


@pytest.mark.parametrize("task", ["segm", "keypoints"])
def test_mask_and_keypoint_functions_can_be_candidates(task, cli, shapes, tmp_path):
    def by_files(truth, results):
        labels = COCO(truth)
        job = COCOeval(labels, labels.loadRes(results), task)
        job.evaluate(), job.accumulate(), job.summarize()
        return job.stats

    pair = workload(task=task, images=5, detections=8, objects=3)
    run = cb.load(*pair, task=task)
    assert cb.verify(run, by_files).diff.compared >= 10
    for right in (by_files, "faster-coco-eval", lambda *sides: streamed(task, *sides)):
        assert_matches_official(right, run)
    files = [shapes.write(name, each) for name, each in zip(("gt.json", "dt.json"), pair, strict=True)]
    ran = cli(
        "verify",
        *files,
        "--task",
        task,
        "--candidate",
        f"{__file__}:of_boxes_alone",
        "--out",
        tmp_path / "out",
        "--json",
    )
    assert ran.status == 1 and ran.json["witness"]["boxes"] <= 3
    paths = f"pythonpath={PLAIN_MAP.parent} {PLAIN_MAP.parents[1]}/scripts"
    printed = subprocess.run(
        [sys.executable, "-m", "pytest", "-o", paths], cwd=tmp_path / "out", capture_output=True, text=True
    ).stdout
    assert "differ in" in printed and "1 failed" in printed


def streamed(task, predictions, targets):
    evaluator = cb.Evaluator(task=task)
    evaluator.update(predictions, targets)
    return evaluator.compute().stats


def test_an_oriented_function_can_be_a_candidate(monkeypatch):
    def by_polygons(one, other, crowd, wrong):
        first, second = shapely.Polygon(np.reshape(one, (4, 2))), shapely.Polygon(np.reshape(other, (4, 2)))
        return first.intersection(second).area / first.union(second).area

    def flat(*sides, mistakes=()):
        return make(*mistakes)(*([each | {"boxes": each["boxes"].flatten(1)} for each in side] for side in sides))

    monkeypatch.setattr(plain_map, "overlap", by_polygons)
    monkeypatch.setattr(
        plain_map,
        "class_ap",
        lambda found, *rest, own=plain_map.class_ap: own([each | {"area": 1} for each in found], *rest),
    )
    run = cb.load(*workload(task="obb", images=6, crowds=0), task="obb")
    assert cb.verify(run, flat).agrees
    assert cb.verify(run, lambda *sides: flat(*sides, mistakes=["all-point"])).witness.boxes <= 4


@pytest.mark.parametrize("ending", ["job.summarize()", "job.summarize(); print(job.stats[0], 'mAP50-95 @0.5')"])
def test_a_script_that_prints_cocoevals_summary_or_names_its_number(ending, cli, shapes):
    script = shapes.write(
        "eval.py",
        "import sys; from pycocotools.coco import COCO; from pycocotools.cocoeval import COCOeval\n"
        "labels = COCO(sys.argv[1]); job = COCOeval(labels, labels.loadRes(sys.argv[2]), 'bbox')\n"
        f"job.evaluate(); job.accumulate(); {ending}",
    )
    assert (
        cli("verify", *shapes.pair, "--command", f"{shlex.join([sys.executable, str(script)])} {{gt}} {{pred}}").status
        == 0
    )


def test_rounding_is_never_a_diagnosis():
    def rounded(predictions, targets):
        return round(make()(predictions, targets), 4)

    with pytest.raises(cb.InputError, match="4 decimals"):
        cb.audit(rounded)
    assert cb.audit(rounded, atol=5.1e-5).passed


def test_a_mismatch_is_one_failing_test_and_no_collection_error():
    (only,) = parametrize_with_checks(three_arguments).args[1]
    with pytest.raises(AssertionError, match="no mAP in any form"):
        only.values[0]()
