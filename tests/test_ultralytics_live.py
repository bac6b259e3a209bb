"""`val` and `load` with real Ultralytics, on tiny models that are trained with no download."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from devtools.tiny_models import KINDS, SETTINGS
from PIL import Image
from support import edit, tree_bytes
from trainer_support import own_val, steps_of, textbook_ap

import cocoeval_bridge as cb
from cocoeval_bridge.integrations.ultralytics import observed


@pytest.mark.parametrize("kind", KINDS)
def test_val_accounts_for_the_printed_number_with_no_remainder(trained, kind, cli, tmp_path):
    model = trained(kind)
    task = model.task
    ran = cli("val", model.weights, model.data, "--imgsz", 96, "batch=8", "--task", task, "--out", tmp_path, "--json")
    document, printed = ran.json, own_val(model, save_json=True)[0]
    assert (ran.status, document["verdict"], document["measured"]) == (0, "agree", True)
    assert printed > 0.01
    assert document["claimed"] == pytest.approx(printed, abs=1e-9) == document["start"]["AP"]
    assert abs(document["remainder"]) < 1e-9
    assert printed + sum(step["delta"] for step in document["steps"]) == pytest.approx(
        document["official"]["AP"], abs=1e-9
    )
    steps = {step["cause"]: step["delta"] for step in document["steps"]}
    assert {"score-ties", "rounding", "mask-resolution" if task == "segm" else "letterbox"} <= steps.keys()
    assert "other-labels" not in steps and (steps.get("probiou", 0) < -0.05) == (task == "obb")
    assert task == "obb" or (abs(steps["label-reading"]) < 1e-9 and "rescaling" not in steps)
    assert bool(steps.get("sigmas")) == (kind == "pose-17-2")
    assert all(document["model"][key] > 0 for key in ("parameters", "size_mb", "latency_ms"))
    assert cli("reproduce", tmp_path / "record.json").status == 0


@pytest.mark.parametrize("kind", ["pose", "pose-17-2", "pose-17-3"])
def test_the_convention_takes_the_trainers_sigmas_on_saved_files(trained, kind, tmp_path):
    model = trained(kind)
    printed = own_val(model, save_json=True, project=tmp_path, name="saved")[0]
    run = cb.load(model.data, tmp_path / "saved", task="keypoints")
    assert cb.score(run, convention="ultralytics").stats["AP"] == pytest.approx(printed, abs=5e-3)


@pytest.mark.parametrize(
    "arguments",
    [{"single_cls": True}, {"classes": [1]}, {"classes": [0, 2], "single_cls": True}, {"split": "test"}],
    ids=str,
)
def test_val_gives_the_official_number_of_what_was_scored(trained, arguments, cli, tmp_path):
    model = trained("detect")
    printed = own_val(model, save_json=True, project=tmp_path, name="own", **arguments)[0]
    words = [f"{key}={value}" for key, value in arguments.items()]
    document = cli(
        "val", model.weights, model.data, "imgsz=96", "batch=8", *words, "--out", tmp_path / "out", "--json"
    ).json
    assert document["claimed"] == pytest.approx(printed, abs=1e-9) and abs(document["remainder"]) < 1e-9
    assert document["official"]["AP"] == pytest.approx(textbook_ap(model, tmp_path / "own", **arguments), abs=1e-12)
    assert cli("reproduce", tmp_path / "out/record.json").status == 0


def test_val_goes_on_to_lvis_number_where_its_file_is_found(trained, tmp_path):
    model = trained("detect")
    data = Path(shutil.copytree(model.data.parent, tmp_path / "data", ignore=shutil.ignore_patterns("*.cache")))
    truth = json.loads(cb.convert(cb.load(data), tmp_path / "coco")[0].with_name("ground_truth.json").read_text())
    for each in truth["images"]:
        each |= {"neg_category_ids": [], "not_exhaustive_category_ids": [1]}
    for each in truth["categories"]:
        each |= {"frequency": "f", "name": each["name"].upper() + "_thing"}
    (data / "annotations").mkdir()
    (data / "annotations/lvis_v1_val.json").write_text(json.dumps(truth))
    explanation = cb.val(model.weights, data, {"imgsz": 96, "batch": 8}).explanation
    steps = steps_of(explanation)
    assert abs(explanation.remainder) < 1e-9 and explanation.verification.run.benchmark == "lvis"
    assert steps["unchecked-classes"] + steps["partly-labelled"] > 1e-3 and abs(steps["labels"]) < 1e-9
    assert explanation.start + sum(step.delta for step in explanation.steps) == pytest.approx(explanation.official)


def test_val_takes_our_own_spelling_of_those_arguments(trained, cli):
    model = trained("detect")
    common = ("val", model.weights, model.data, "imgsz=96", "batch=8", "--json")
    document = cli(*common, "--classes", "square,disc", "--class-agnostic").json
    assert document["claimed"] == pytest.approx(own_val(model, classes=[0, 2], single_cls=True)[0], abs=1e-9)
    assert "not both" in cli(*common, "--classes", "disc", "classes=[1]").err


def test_val_takes_a_model_as_it_stands_in_memory(trained):
    from ultralytics import YOLO

    model = trained("detect")
    network, settings = YOLO(model.weights), {"imgsz": 96, "batch": 8}
    for parameter in network.model.model[0].parameters():
        parameter.data *= 1.03001  # which float16 could not hold
    printed = cb.val(network, model.data, settings).explanation.claim.value
    assert printed == pytest.approx(network.val(data=model.data, project=model.folder, **SETTINGS).box.map, abs=1e-9)
    assert abs(printed - own_val(model)[0]) > 1e-6
    with pytest.raises(cb.InputError, match="a path or a YOLO object"):
        cb.val(network.model, model.data)


def test_a_model_with_its_classes_in_another_order_has_a_step_for_that(trained, tmp_path):
    model = trained("detect")
    data = Path(shutil.copytree(model.data.parent, tmp_path / "data", ignore=shutil.ignore_patterns("*.cache")))
    for file in data.glob("labels/val/*.txt"):
        edit(file, lambda text: "".join(f"{2 - int(line[0])}{line[1:]}" for line in text.splitlines(True)))
    edit(data / "data.yaml", lambda text: text.replace("0: square", "0: disc").replace("2: disc", "2: square"))
    (tmp_path / "names.txt").write_text("square\ntriangle\ndisc\n")
    settings = {"imgsz": 96, "batch": 8}
    explanation = cb.val(model.weights, data, settings, pred_names=tmp_path / "names.txt").explanation
    assert abs(explanation.remainder) < 1e-9 and steps_of(explanation)["class-numbering"] > 0.1
    assert explanation.official == pytest.approx(own_val(model, check={})[1].explanation.official, abs=1e-12)


@pytest.mark.parametrize("kind", ["detect", "segment", "pose", "pose-17-2", "obb"])
def test_the_results_of_predict_are_predictions(trained, kind, tmp_path):
    from ultralytics import YOLO

    model = trained(kind)
    settings = {"imgsz": 96, "conf": 0.01, "verbose": False, "project": tmp_path}
    network, pictures = YOLO(model.weights), model.data.parent / "images/val"
    results = network.predict(pictures, save_txt=True, save_conf=True, name="text", retina_masks=True, **settings)
    run = cb.load(model.data, results, task=model.task)
    from_text = cb.load(model.data, tmp_path / "text", task=model.task)
    assert len(run.detections) == sum(map(len, results)) and "wrapped-results" not in str(run.findings)
    ap = cb.score(run).stats["AP"]
    # Text files hold a mask's outline, which is half a pixel inside it.
    assert ap > 0.1 and ap == pytest.approx(cb.score(from_text).stats["AP"], abs=0.3 if kind == "segment" else 1e-3)
    stream = YOLO(model.weights).predict(pictures, stream=True, **settings)
    assert cb.score(cb.load(model.data, stream, task=model.task)).stats["AP"] == pytest.approx(ap, abs=0.03)


def test_the_results_of_predict_are_joined_by_class_name(trained, tmp_path):
    from ultralytics import YOLO

    model = trained("detect")
    results = YOLO(model.weights).predict(model.data.parent / "images/val", imgsz=96, conf=0.01, verbose=False)
    truth = json.loads(cb.convert(cb.load(model.data), tmp_path)[0].with_name("ground_truth.json").read_text())
    for each in truth["categories"]:
        each["id"] = 10 - each["id"]
    for each in truth["annotations"]:
        each["category_id"] = 10 - each["category_id"]
    expected = cb.score(cb.load(model.data, results)).stats["AP"]
    assert cb.score(cb.load(truth, results)).stats["AP"] == pytest.approx(expected, abs=1e-12)
    with pytest.raises(cb.InputError, match="segmentation"):
        cb.load(truth, results, task="segm")


WATCH = """
import os, sys
def watch(event, arguments):
    installs = event == "subprocess.Popen" and "install" in str(arguments[1])
    if installs or event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        print(event, arguments[:2], file=open(os.environ["WATCH_LOG"], "a"))
        raise OSError("blocked by the test")
sys.addaudithook(watch)
open(os.environ["WATCH_LOG"] + ".loaded", "a").write("x")
"""


def test_val_leaves_the_data_alone_and_stays_offline(trained, tmp_path):
    model = trained("detect")
    data = Path(
        shutil.copytree(model.data.parent, tmp_path / "data", ignore=shutil.ignore_patterns("*.cache", "train"))
    )
    edit(data / "data.yaml", lambda text: text + f"download: open({str(tmp_path / 'ran')!r}, 'w')\n")
    Image.open(data / "images/val/001.png").save(data / "images/val/001.jpg")
    (data / "images/val/001.png").unlink()
    with (data / "images/val/001.jpg").open("ab") as file:
        file.write(b"\0")  # so that it does not end with its end marker
    edit(data / "labels/val/002.txt", lambda text: text + "0 0.1 0.1 0.3 0.1 0.2 0.4\n")  # Ultralytics drops this image
    (tmp_path / "sitecustomize.py").write_text(WATCH)
    before = tree_bytes(data)
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("YOLO_", "PYTEST_"))}
    environment |= {"PYTHONPATH": str(tmp_path), "WATCH_LOG": str(tmp_path / "log")}
    command = [sys.executable, "-m", "cocoeval_bridge", "val", model.weights, "data.yaml", "--imgsz", "96", "--json"]
    document = json.loads(subprocess.run(command, cwd=data, env=environment, stdout=subprocess.PIPE, check=True).stdout)
    assert abs(document["remainder"]) < 1e-9
    assert next(step for step in document["steps"] if step["cause"] == "label-reading")["delta"] < 0
    assert tree_bytes(data) == before and not (tmp_path / "ran").exists()
    assert len((tmp_path / "log.loaded").read_text()) >= 2 and not (tmp_path / "log").exists()


def test_val_refusals(shapes, cli, monkeypatch):
    assert "nothing is downloaded" in cli("val", "yolo11n.pt", shapes.yaml).err
    assert "Ultralytics stopped" in cli("val", shapes.write("broken.pt", "no weights"), shapes.yaml).err
    assert "cocoeval-bridge val" in cli("verify", shapes.yaml, shapes.root / "broken.pt").err
    assert "cocoeval-bridge val" in cli("score", shapes.yaml, shapes.write("train/weights/best.pt", "").parents[1]).err
    assert "would be lost" in cli("val", shapes.root / "broken.pt", shapes.yaml, "--out", shapes.json.parent).err
    monkeypatch.setattr(observed, "find_spec", lambda name: None)
    assert "pip install ultralytics" in cli("val", shapes.root / "broken.pt", shapes.yaml).err
    with pytest.raises(cb.InputError, match="pip install ultralytics"):
        cb.attach(object())
