"""The way from another tool's number to the official one."""

import numpy as np
import pytest
from support import SHAPES_AP, workload

import cocoeval_bridge as cb
from cocoeval_bridge.audit.scenes import Box, as_run, plain, spot
from cocoeval_bridge.engine.conventions import ALL_NAMES

KNOBS = ["matcher", "interpolation", "detection-cap", "crowds", "classes", "precision"]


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
    assert (explanation.convention, explanation.metric) == ("voc07", "AP50")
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


@pytest.mark.parametrize(
    ("convention", "cause", "scene"),
    [
        ("yolov7", "matcher", (Box(spot(0)), Box(spot(0, 114), 0.9), Box(spot(0), 0.8))),
        ("yolov7", "on-threshold", (Box((0, 0, 100, 100)), Box((0, 0, 50, 100), 0.9))),
        ("voc12@python", "pixel-shift", (Box((10, 10, 3, 3)), Box((10, 10, 3, 3), 0.9))),
        ("voc12", "extra-pixel", (Box((10, 10, 4, 4)), Box((10, 10, 1.8, 4), 0.9))),
        ("mmdet", "detection-cap", (*plain("M" * 100, 1), Box(spot(0), 0.001))),
        ("ultralytics", "score-ties", (Box(spot(0)), Box(spot(0), 0.5, image=1), Box(spot(0), 0.5))),
    ],
)
def test_one_planted_cause_moves_its_own_step(convention, cause, scene):
    run = as_run(scene)
    if cause == "score-ties":
        run = run.take(np.arange(len(run.objects)), np.argsort(-run.detections.image))
    metric = "AP" if cause == "matcher" else "AP50"
    claimed = f"{metric}={cb.score(run, convention=convention).stats[metric]:.6f}"
    explanation = cb.explain(run, convention, claimed)
    assert {step.cause for step in explanation.steps if abs(step.delta) > 1e-9} - {"interpolation"} == {cause}


def test_the_claimed_metric_is_explained(shapes, cli):
    stats = cb.score(cb.load(*shapes.pair), convention="yolov7").stats
    for metric, claim in (("AP50", f"{stats['AP50']:.5f}"), ("AP75", f"mAP75={stats['AP75']:.3%}")):
        document = cli("explain", *shapes.pair, "--from", "yolov7", "--claimed", claim, "--json").json
        assert (document["metric"], document["explained"], document["start"]["AP"]) == (metric, True, stats[metric])
        assert stats[metric] + sum(step["delta"] for step in document["steps"]) == pytest.approx(
            document["official"][metric], abs=1e-14
        )
    assert "AP50=" in cli("explain", *shapes.pair, "--claimed", "recall=3").err


def test_a_claim_that_nothing_gives_has_no_causes(shapes, cli, tmp_path):
    near_miss = f"{cb.score(cb.load(*shapes.pair), convention='yolov5').stats['AP'] + 0.004:.4f}"
    document = cli("explain", *shapes.pair, "--claimed", near_miss, "--out", tmp_path, "--json").json
    assert (document["explained"], document["steps"], document["start"]["convention"]) == (False, [], "coco")
    assert {each["convention"] for each in document["tried"]} == set(ALL_NAMES)
    out = cli("explain", *shapes.pair, "--claimed", near_miss).out
    assert "is unexplained" in out.splitlines()[0] and "yolov7" in out and "interpolation" not in out


def test_several_tools_that_fit_are_named_also_on_the_page(shapes, cli, tmp_path):
    claim = f"{cb.score(cb.load(*shapes.pair), convention='yolov5').stats['AP']:.4f}"
    answer, doubt, *_ = cli("explain", *shapes.pair, "--claimed", claim).out.splitlines()
    assert "would print the claimed" in answer and answer.endswith("The gap is the interpolation.")
    assert doubt.startswith("Several fit") and "yolov5" in doubt
    cli("report", *shapes.pair, "--claimed", claim, "--out", tmp_path)
    assert "Several fit" in (tmp_path / "report.html").read_text()


def test_the_answer_comes_first_and_idle_steps_take_one_line(shapes, cli):
    lines = cli("explain", *shapes.pair, "--from", "yolov5", "--claimed", "50.3").out.splitlines()
    assert lines[0] == "YOLOv5 printed AP 50.3. COCO's rules give 48.6. The gap is the interpolation."
    assert lines[2].split() == ["step", "change", "AP", "why"]
    assert len([line for line in lines if "crowds" in line and "No effect" in line]) == 1


def test_plain_pycocotools_on_the_unrepaired_files_is_a_candidate(shapes, cli):
    truth = shapes.as_coco()
    for each in truth["annotations"]:
        each["id"] -= 1
    files = shapes.write("truth.json", truth), shapes.json
    printed = cli("verify", *files, "--json").json["files_as_they_are"]["official"]["AP"]
    for more in ((), ("--from", "pycocotools")):
        document = cli("explain", *files, "--claimed", f"{printed:.5f}", *more, "--json").json
        assert document["start"] == {"convention": "pycocotools", "AP": printed}
        assert [(each["cause"], each["delta"]) for each in document["steps"]] == [
            ("annotation-id-zero", pytest.approx(SHAPES_AP - printed))
        ]
    assert cli("explain", *files, "--from", "pycocotools", "--classes", "0").status == 2


def test_a_tool_named_without_its_release_may_be_any(shapes):
    run = cb.load(*shapes.pair)
    claim = f"mAP={cb.score(run, convention='ultralytics@8.3.100').stats['AP50']:.4f}"
    explanation = cb.explain(run, "ultralytics", claim)
    assert (explanation.convention, explanation.metric, len(explanation.fitting)) == ("ultralytics@8.4.36", "AP50", 1)
    assert "yolov5" in [each.rules.name for each in cb.explain(run, "mmdet", claim).fitting_instead]
    assert cb.explain(run, "yolov5", claim.replace("mAP", "mAP@.5")).is_explained


def test_the_answer_counts_what_the_saved_files_lose(shapes, cli):
    truth = cb.score(cb.load(*shapes.pair), convention="ultralytics").stats["AP"]
    out = cli("explain", *shapes.pair, "--from", "ultralytics@8.4.190", "--claimed", f"{truth + 0.0009:.5f}").out
    assert "saved files lose" in out.splitlines()[0]


def test_classes_can_be_ignored(shapes, cli):
    pooled = cli("score", *shapes.pair, "--class-agnostic", "--json").json["metrics"]["AP"]
    document = cli("explain", *shapes.pair, "--class-agnostic", "--json").json
    assert document["official"]["AP"] == pooled != pytest.approx(SHAPES_AP)
    assert document["start"]["AP"] + sum(each["delta"] for each in document["steps"]) == pytest.approx(
        pooled, abs=1e-14
    )
