"""The real runs and the input cases in ../shared, with their given numbers."""

import json

import pytest
from support import SHARED

import cocoeval_bridge as cb
from cocoeval_bridge.workflows.scoring_notes import sized_otherwise


def cases(pattern):
    found = [
        pytest.param(path.parent, case, id=case["name"])
        for path in sorted(SHARED.glob(pattern))
        for case in json.loads(path.read_text())["cases"]
    ]
    return found or [pytest.param(None, None, id="missing")]  # the `data` fixture then says so


@pytest.mark.parametrize(("folder", "case"), cases("data/*/expected.json"))
def test_real_runs_agree_and_give_their_official_numbers(folder, case, cli, monkeypatch, data):
    monkeypatch.chdir(folder)
    ran = cli("verify", case["gt"], case["pred"], "--task", case["task"], *case.get("args", ()), "--json")
    assert (ran.status, ran.json["verdict"], ran.json["cells"]["differing"]) == (0, "agree", 0)
    assert ran.json["official"] == ran.json["engine"] == pytest.approx(case["official"], abs=1e-12)
    assert ran.json["counts"] == {key: case[key] for key in ("images", "objects", "detections")}
    if "official_with_pred_bbox" in case:
        run = cb.load(case["gt"], case["pred"], task=case["task"])
        assert cb.score(sized_otherwise(run)).stats == pytest.approx(case["official_with_pred_bbox"], abs=1e-12)


@pytest.mark.parametrize(("folder", "case"), cases("benchmarks/*/expected.json"))
def test_other_benchmarks_agree_and_give_their_official_numbers(folder, case, cli, monkeypatch, data):
    monkeypatch.chdir(folder)
    ran = cli("verify", case["gt"], case["pred"], *case["args"], "--json")
    assert (ran.status, ran.json["cells"]["differing"], ran.json["benchmark"]) == (0, 0, case["benchmark"])
    assert ran.json["official"] == ran.json["engine"] == pytest.approx(case["official"], abs=1e-12)
    assert ran.json["counts"] == {key: case[key] for key in ("images", "objects", "detections")}


def test_oriented_boxes_by_other_rules_and_from_other_files(data):
    folder = SHARED / "benchmarks/obb-from-val2017-masks"
    by_coco, by_dota = json.loads((folder / "expected.json").read_text())["cases"]
    trainers = cb.score(cb.load(folder / "data.yaml", folder / by_coco["pred"]), convention="ultralytics").stats
    assert (trainers["AP"], trainers["AP50"]) == pytest.approx(
        [by_coco["ultralytics"][key] for key in ("map", "map50")], abs=1e-6
    )
    from_text = cb.load(folder / "data.yaml", folder / "runs/obb/val/labels")
    assert cb.score(from_text).main == pytest.approx(by_coco["official"]["AP"], abs=1e-4)
    run = cb.load(folder / by_dota["gt"], folder / by_dota["pred"])
    for options, case in (({"convention": "all-point"}, "all_point"), ({"benchmark": "dota-1.5"}, "difficult_counted")):
        assert cb.score(run, **options).per_class()["AP50"].to_dict() == pytest.approx(
            by_dota[case]["per_class"], abs=1e-12
        )


@pytest.mark.parametrize(("folder", "case"), cases("inputs/cases.json"))
def test_input_cases(folder, case, cli, data):
    ran = cli("verify", folder / case["gt"], folder / case["pred"], *case["args"], "--json")
    assert "DOWNLOAD_KEY_RAN" not in ran.out + ran.err
    if case["expect"] == "refuse":
        assert (ran.status, list(ran.json)) == (2, ["findings"])
        assert all(text in ran.err for text in case["mentions"])
    else:
        assert ran.status == 0
        assert ran.json["official"]["AP"] == pytest.approx(case["AP"], abs=1e-9)


@pytest.mark.parametrize(("folder", "case"), cases("faults/cases.json"))
def test_fault_cases(folder, case, cli, monkeypatch, data):
    monkeypatch.chdir(folder / case["name"])
    ran = cli(case.get("command", "score"), case["gt"], case["pred"], *case["args"], "--json")
    assert ran.status in {"value": [0], "refuse": [2], "value-or-refuse": [0, 2]}[case["expect"]]
    assert not any(text in ran.out + ran.err for text in case.get("must_not_mention", ()))
    if ran.status:
        assert all(text in ran.err for text in case.get("mentions", ()))
    else:
        expected = {"AP": case["AP"], **case.get("also", {})}
        numbers = ran.json.get("metrics") or ran.json["official"]
        assert {key: numbers[key] for key in expected} == pytest.approx(expected, abs=1e-9)
        assert "max_remainder" not in case or abs(ran.json["remainder"]) <= case["max_remainder"]
        assert all(text in json.dumps(ran.json["findings"]) for text in case.get("note_mentions", ()))


def test_a_darknet_export_reads_without_its_yaml_and_its_other_class_order_is_caught(data):
    folder = data / "voc100-cvat-darknet"
    assert cb.score(cb.load(folder / "obj.data", folder / "detections_obj_order")).stats["AP"] == pytest.approx(
        0.346958, abs=1e-6
    )
    with pytest.raises(cb.InputError, match="pred_names"):
        cb.load(folder / "data.yaml", folder / "detections")


def test_the_published_tooth_number_is_explained(data):
    folder = data / "committed-tooth"
    explanation = cb.explain(cb.load(folder / "data.yaml", folder / "runs/detect/val"), "ultralytics@8.3.100", "0.6444")
    assert abs(explanation.remainder) < 5e-4
    assert explanation.start + sum(step.delta for step in explanation.steps) == pytest.approx(
        0.6348354875849376, abs=1e-12
    )


@pytest.mark.parametrize("source", [None, "ultralytics@8.3.100"])
def test_the_published_tooth_ap50_is_explained_as_an_ap50(data, source):
    folder = data / "committed-tooth"
    explanation = cb.explain(cb.load(folder / "data.yaml", folder / "runs/detect/val"), source, "0.9459")
    assert explanation.metric == "AP50" and explanation.convention.startswith("ultralytics@")
    assert abs(explanation.remainder) < 5e-5 and round(explanation.official, 4) == 0.9449


def test_yolov7_on_coco(data):
    folder = data / "ultra-val2017-cocoids"
    run = cb.load(folder / "annotations/instances_val2017.json", folder / "runs/detect/val/predictions.json")
    assert round(cb.score(run, convention="yolov7").stats["AP"], 4) == 0.3926


def test_only_labels_converted_from_coco_are_said_not_to_be_its_benchmark(data, cli):
    for name, is_said in (("ultra-val2017-cocoids", True), ("committed-tooth", False)):
        out = cli("verify", data / name / "data.yaml", data / name / "runs/detect/val").out
        assert ("not the COCO benchmark" in out) == is_said


@pytest.mark.parametrize(("convention", "published"), [("voc12", 0.2457), ("voc07", 0.2684)])
def test_the_textbook_example(data, convention, published):
    folder = data / "padilla-worked-example"
    result = cb.score(cb.load(folder / "gt.json", folder / "predictions.json"), convention=convention, iou=0.3)
    assert round(result.stats["AP"], 4) == published


def test_a_real_training_history(data):
    history = cb.history(data / "committed-tooth/runs/detect/train")
    column = history.table["metrics/mAP50-95(B)"]
    assert column[history.best_epoch] == column.max() and history.last_epoch == len(column)
