import random

import numpy as np
import plain_map
import pytest
from plain_map import MISTAKES, make
from support import PLAIN_MAP

import cocoeval_bridge as cb
from cocoeval_bridge.audit.rules import RULES


def failed(audit):
    return [check.name for check in audit.checks if not check.passed]


@pytest.mark.parametrize("returns", ["number", "sizes", "cells"])
def test_a_right_function_passes_everything(returns):
    audit = cb.audit(make(returns=returns))
    assert (failed(audit), audit.diagnosis, audit.behaves_like) == ([], [], "coco")


def test_every_mistake_has_its_rule():
    assert {rule.name for rule in RULES if rule.is_mistake} == set(MISTAKES)


@pytest.mark.parametrize("mistake", MISTAKES)
def test_one_mistake_gets_one_diagnosis(mistake):
    audit = cb.audit(make(mistake, returns="sizes" if mistake == "area-from-box" else "number"))
    assert audit.diagnosis == [mistake] == [check.name for check in audit.causes]
    assert audit.witnesses[mistake].boxes <= {"no-cap": 102, "cap-per-image": 103, "float32-grids": 17}.get(mistake, 6)


@pytest.mark.parametrize("pair", [random.Random(seed).sample(MISTAKES[:-1], 2) for seed in range(12)], ids="+".join)
def test_pairs_are_caught_and_nothing_else_is_blamed(pair):
    audit = cb.audit(make(*pair))
    assert not audit.passed and audit.diagnosis and set(audit.diagnosis) <= set(pair)


def changed(side, change):
    """A right function that first changes each image's dict on one side."""

    def function(*sides):
        sides = list(sides)
        sides[side] = [change(dict(each)) for each in sides[side]]
        return plain_map.right(*sides)

    return function


def keeping(choose):
    return lambda image: {key: value[choose(image)] for key, value in image.items()}


@pytest.mark.parametrize(
    "function",
    [
        changed(0, lambda image: image | {"boxes": image["boxes"].round()}),
        changed(0, lambda image: image | {"boxes": image["boxes"].clamp(min=0)}),
        changed(0, lambda image: image | {"labels": image["labels"].clamp(max=9)}),
        changed(1, keeping(lambda image: slice(24))),
        lambda predictions, targets: plain_map.right(predictions[:16], targets[:16]),
    ],
    ids=["rounds boxes", "clips boxes", "ten classes at most", "24 objects at most", "first batch only"],
)
def test_random_runs_catch_faults_that_are_not_on_the_list(function):
    audit = cb.audit(function)
    assert failed(audit) == ["random-runs"] and audit.diagnosis == [] and audit.behaves_like is None
    assert audit.witnesses["random-runs"].disagreement


VOC = ("plus-one-pixel", "no-second-best", "no-cap", "crowd-as-object")


def ap50(*mistakes):
    return lambda *sides: np.mean([each[0] for each in plain_map.by_class(*sides, set(mistakes)).values()])


def as_mmdetection(*sides):
    return {"AP": plain_map.right(*sides), "AP50": ap50("no-cap")(*sides)}


@pytest.mark.parametrize(
    ("function", "options", "name"),
    [
        (make("all-point"), {}, "all-point"),
        (make("eleven-point"), {}, "11-point"),
        (make("no-envelope"), {}, "raw"),
        (ap50(*VOC, "all-point"), {"ap50": True}, "voc12"),
        (ap50(*VOC, "eleven-point"), {}, "voc07"),
        (make("no-second-best", "extrapolated-tail", "crowd-dropped", "no-cap"), {}, "yolov5"),
        (make("object-matched-twice", "all-point"), {}, None),
        (make("no-cap"), {}, None),
        (make("area-from-box", returns="sizes"), {}, None),  # its AP is mmdetection's, but only as COCO's is
        (ap50(), {}, None),
        (as_mmdetection, {}, "mmdet"),
    ],
)
def test_a_convention_is_told_from_a_bug(function, options, name):
    assert cb.audit(function, **options).behaves_like == name


def test_options_for_other_signatures():
    def takes_numpy(predictions, targets):
        return plain_map.right(
            [{key: value.astype(value.dtype) for key, value in each.items()} for each in predictions], targets
        )

    assert cb.audit(takes_numpy).passed and cb.audit(takes_numpy, numpy=True).passed
    for function, option in [
        (ap50(), {"ap50": True}),
        (lambda *sides: 100 * plain_map.right(*sides), {"percent": True}),
        (make("crowd-as-object"), {"crowds": False}),
    ]:
        assert cb.audit(function, **option).passed
        assert f"--{next(iter(option)).replace('crowds', 'no-crowds')}" in "".join(map(str, cb.audit(function).causes))


def test_raising_nan_and_changing_arguments_fail_their_checks_only():
    def fragile(predictions, targets):
        if not len(predictions[0]["boxes"]):
            raise IndexError("nothing to rank")
        if len(predictions[0]["boxes"]) == 101:
            return float("nan")
        value = plain_map.right(predictions, targets)
        if predictions[0]["scores"].min() == 0.0005:
            predictions[0]["boxes"] *= 2
        return value

    checks = {check.name: str(check) for check in cb.audit(fragile).checks if not check.passed}
    assert checks.keys() - {"random-runs"} == {"no-detections", "no-cap", "hidden-confidence-filter"}
    assert "IndexError: nothing to rank" in checks["no-detections"] and "NaN" in checks["no-cap"]
    assert "changed its arguments" in checks["hidden-confidence-filter"]


def test_the_command_writes_a_witness_whose_test_fails_until_the_fix(cli, tmp_path, pytester):
    ran = cli("audit", f"{PLAIN_MAP}:no_second_best", "--out", tmp_path, "--json")
    assert (ran.status, ran.json["diagnosis"], ran.json["behaves_like"]) == (1, ["no-second-best"], None)
    assert "Fix: Choose the best among" in cli("audit", f"{PLAIN_MAP}:no_second_best").out
    folder = tmp_path / "no-second-best"
    assert (folder / "witness.png").read_bytes().startswith(b"\x89PNG")
    assert (
        cli(
            "verify",
            folder / "ground_truth.json",
            folder / "predictions.json",
            "--candidate",
            f"{PLAIN_MAP}:no_second_best",
        ).status
        == 1
    )
    test = (folder / "test_no_second_best.py").read_text()
    pytester.makepyfile(test_before=test, test_after=test.replace(":no_second_best", ":right"))
    pytester.runpytest_subprocess().assert_outcomes(failed=1, passed=1)


@pytest.mark.parametrize(
    ("name", "diagnosis", "behaves_like"),
    [
        ("faster-coco-eval", [], "coco"),
        ("pycocotools.cocoeval:COCOeval", [], None),
        ("supervision", [], "coco"),
        ("torchmetrics", ["float32-grids"], None),
        ("ultralytics", ["trapezoid", "crowd-dropped", "cap-per-image"], "ultralytics"),
    ],
)
def test_what_the_audit_finds_in_real_evaluators(name, diagnosis, behaves_like):
    audit = cb.audit(name)
    assert (audit.diagnosis, audit.behaves_like) == (diagnosis, behaves_like)
