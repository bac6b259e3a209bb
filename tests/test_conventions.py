"""Other evaluators' rules, and the way from their numbers to the official one."""

import numpy as np
import plain_map
import pytest
from devtools import trainer_check
from support import SHAPES_AP, per_image, workload

import cocoeval_bridge as cb
from cocoeval_bridge.audit.scenes import Box, as_run, plain, spot
from cocoeval_bridge.engine.conventions import ALL_NAMES

KNOBS = ["matcher", "interpolation", "detection-cap", "crowds", "classes", "precision"]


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


@pytest.mark.parametrize("convention", ALL_NAMES)
def test_the_steps_sum_to_the_gap_in_a_fixed_order(convention):
    run = cb.load(*workload(1, images=10, classes=2, objects=40, detections=280, crowds=0.1, side=200, even=True))
    explanation = cb.explain(run, convention)
    assert explanation.start == pytest.approx(cb.score(run, convention=convention).stats["AP"], abs=1e-15)
    assert explanation.start + sum(step.delta for step in explanation.steps) == pytest.approx(
        cb.score(run).stats["AP"], abs=1e-14
    )
    assert [step.cause for step in explanation.steps if step.cause in KNOBS] == KNOBS
    assert all(
        step.classes and step.example in run.images.names for step in explanation.steps if abs(step.delta) > 1e-9
    )


@pytest.mark.parametrize(
    ("cause", "scene", "thresholds"),
    [
        ("matcher", (Box(spot(0)), Box(spot(0, 114)), Box(spot(0), 0.9), Box(spot(0), 0.8)), {0.5, 0.55}),
        ("detection-cap", (*plain("M" * 100, 1), Box(spot(0, 104), 0.1)), {0.5}),
        ("crowds", (*plain("H", 1), Box(spot(3, 124), crowd=True), Box(spot(3), 0.99)), {0.5, 0.55, 0.6}),
    ],
)
def test_a_step_names_its_class_thresholds_and_image(cause, scene, thresholds):
    run = as_run([*plain("H", 1), *(box._replace(label=1, image=1) for box in scene)])
    moved = {step.cause: step for step in cb.explain(run, "yolov5").steps if step.delta}
    assert moved.keys() == {cause, "interpolation"}
    step = moved[cause]
    assert ([name for name, _ in step.classes], {iou for iou, _ in step.thresholds}, step.example) == (
        ["class 1"],
        thresholds,
        "2.jpg",
    )


def test_a_remainder_is_never_spread_over_the_steps(shapes, cli):
    bare, claimed = (
        cli("explain", *shapes.pair, "--from", "yolov5", *more, "--json").json for more in ((), ("--claimed", "60"))
    )
    assert bare["steps"] == claimed["steps"] and bare["remainder"] == 0
    assert claimed["remainder"] == pytest.approx(claimed["start"]["AP"] - 0.6) and claimed["likely_causes"]
    assert claimed["official"]["AP"] == pytest.approx(SHAPES_AP)


def test_a_claim_alone_finds_its_convention(shapes):
    run = cb.load(*shapes.pair)
    explanation = cb.explain(run, claimed=f"{cb.score(run, convention='voc07').stats['AP']:.4f}")
    assert explanation.convention == "voc07" and explanation.steps[-1].cause == "thresholds"
    assert cb.explain(run, claimed=0.1234).given_by == {}


def test_a_second_ground_truth_is_a_step(shapes, cli, tmp_path):
    official = shapes.as_coco()
    official["annotations"][0]["bbox"][0] += 500
    official["categories"].append({"id": 4, "name": "star"})
    official["annotations"].append(official["annotations"][1] | {"id": 999, "category_id": 4})
    path = shapes.write("official.json", official)
    document = cli("explain", *shapes.pair, "--official-gt", path, "--out", tmp_path / "out", "--json").json
    steps = {each["cause"]: each for each in document["steps"]}
    assert steps["labels"]["delta"] < 0 and steps["labels"]["example"] == "001.png"
    assert (
        steps["classes"]["delta"] == pytest.approx(-document["official"]["AP"] / 3)
        and "star" in steps["classes"]["sentence"]
    )
    assert document["start"]["AP"] + sum(each["delta"] for each in steps.values()) == pytest.approx(
        document["official"]["AP"], abs=1e-14
    )
    assert (tmp_path / "out/waterfall.png").exists()
