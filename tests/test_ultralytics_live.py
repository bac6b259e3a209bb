"""Real Ultralytics: tiny models are trained on drawn shapes, with no download, and validated."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from devtools import shapes as drawn
from PIL import Image
from support import edit, tree_bytes

import cocoeval_bridge as cb
from cocoeval_bridge.integrations.ultralytics import capture

HEADS = {"bbox": ("Detect", ["nc"]), "segm": ("Segment", ["nc", 8, 16]), "keypoints": ("Pose", ["nc", [3, 3]])}
METRICS = {"bbox": "box", "segm": "seg", "keypoints": "pose"}
SIZES = ((128, 96), (96, 128), (150, 90))
SETTINGS = {"imgsz": 96, "batch": 8, "device": "cpu", "plots": False, "workers": 0, "verbose": False}


def train(folder, task):
    from ultralytics import YOLO

    drawn.write_split(folder / "data", "train", 96, 1, task, SIZES)
    drawn.write_split(folder / "data", "val", 24, 2, task, SIZES)
    data = drawn.write_yaml(folder / "data", task, train="train", val="val")
    layers = [[-1, 1, "Conv", [width, 3, stride]] for width, stride in ((8, 2), (16, 2), (32, 2), (32, 1), (32, 1))]
    (folder / "tiny.yaml").write_text(
        yaml.safe_dump({"nc": 3, "kpt_shape": [3, 3], "backbone": layers, "head": [[[4], 1, *HEADS[task]]]})
    )
    model = YOLO(folder / "tiny.yaml")
    check = cb.attach(model, task="bbox" if task == "segm" else task)
    plain = dict.fromkeys(("mosaic", "hsv_h", "hsv_s", "hsv_v", "fliplr", "scale", "warmup_epochs"), 0.0)
    model.train(
        data=data,
        epochs=14,
        optimizer="AdamW",
        lr0=0.01,
        nbs=8,
        val=False,
        amp=False,
        project=folder,
        name="run",
        **plain,
        **SETTINGS,
    )
    return SimpleNamespace(task=task, weights=folder / "run/weights/best.pt", data=data, check=check, folder=folder)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    models = {}
    return lambda task: models.get(task) or models.setdefault(task, train(tmp_path_factory.mktemp(task), task))


def own_val(model, check=None, **more):
    from ultralytics import YOLO

    network = YOLO(model.weights)
    attached = None if check is None else cb.attach(network, **check)
    metrics = network.val(data=model.data, project=model.folder, **SETTINGS, **more)
    return getattr(metrics, METRICS[model.task]).map, attached


@pytest.mark.parametrize("task", HEADS)
def test_val_accounts_for_the_printed_number_with_no_remainder(trained, task, cli, tmp_path):
    model = trained(task)
    ran = cli("val", model.weights, model.data, "--imgsz", 96, "batch=8", "--task", task, "--out", tmp_path, "--json")
    document, printed = ran.json, own_val(model, save_json=True)[0]
    assert (ran.status, document["verdict"], document["measured"]) == (0, "agree", True)
    assert printed > 0.1
    assert document["claimed"] == pytest.approx(printed, abs=1e-9) == document["start"]["AP"]
    assert abs(document["remainder"]) < 1e-9
    assert printed + sum(step["delta"] for step in document["steps"]) == pytest.approx(
        document["official"]["AP"], abs=1e-9
    )
    measured = {"mask-resolution"} if task == "segm" else {"letterbox", "clipping"}
    assert measured | {"score-ties", "rounding"} <= {step["cause"] for step in document["steps"]}
    assert all(document["model"][key] > 0 for key in ("parameters", "gflops", "size_mb", "latency_ms"))
    assert cli("reproduce", tmp_path / "record.json").status == 0


def test_the_callback_checks_training_and_changes_no_number(trained):
    model = trained("bbox")
    assert model.check.explanation.is_measured and abs(model.check.explanation.remainder) < 1e-9
    (printed, check), (alone, _) = own_val(model, check={}), own_val(model)
    assert printed == alone == check.explanation.claim.value and check.explanation.verification.agrees


def test_the_order_of_tied_scores_is_measured(trained):
    from ultralytics import YOLO

    def coarse_scores(validator):
        postprocess = validator.postprocess
        validator.postprocess = lambda raw: [
            each | {"conf": (each["conf"] * 4).ceil() / 4} for each in postprocess(raw)
        ]

    model = trained("bbox")
    network = YOLO(model.weights)
    network.add_callback("on_val_start", coarse_scores)
    check = cb.attach(network)
    network.val(data=model.data, project=model.folder, **SETTINGS)
    assert abs(check.explanation.remainder) < 1e-9 and abs(check.explanation.steps[0].delta) > 1e-4


def test_unrecognised_internals_fall_back_to_the_saved_files(trained, monkeypatch):
    monkeypatch.setattr(capture, "_as_saved", lambda validator, found, objects: found["renamed in a later release"])
    explanation = own_val(trained("bbox"), check={})[1].explanation
    assert not explanation.is_measured and abs(explanation.remainder) < 0.02
    assert "were not recognised" in explanation.verification.run.source.remarks[-1]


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
    model = trained("bbox")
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
    assert "would be lost" in cli("val", shapes.root / "broken.pt", shapes.yaml, "--out", shapes.json.parent).err
    monkeypatch.setattr(capture, "find_spec", lambda name: None)
    assert "pip install ultralytics" in cli("val", shapes.root / "broken.pt", shapes.yaml).err
    with pytest.raises(cb.InputError, match="pip install ultralytics"):
        cb.attach(object())
