"""Tiny Ultralytics models, trained on drawn shapes in seconds with no download."""

from pathlib import Path
from typing import NamedTuple

import yaml

from devtools import shapes as drawn

SIZES = ((128, 96), (96, 128), (150, 90))
SETTINGS = {"imgsz": 96, "batch": 8, "device": "cpu", "plots": False, "workers": 0, "verbose": False}
BACKBONE = [[-1, 1, "Conv", [width, 3, stride]] for width, stride in ((8, 2), (16, 2), (32, 2), (32, 1), (32, 1))]
NO_AUGMENTATION = dict.fromkeys(("mosaic", "hsv_h", "hsv_s", "hsv_v", "fliplr", "scale", "warmup_epochs"), 0.0)


class Kind(NamedTuple):
    task: str
    head: tuple
    points: tuple = (3, 3)
    more: tuple = ()  # further keys of the model's YAML
    epochs: int = 14
    rate: float = 0.01


KINDS = {
    "detect": Kind("bbox", ("Detect", ["nc"])),
    "segment": Kind("segm", ("Segment", ["nc", 8, 16])),
    "pose": Kind("keypoints", ("Pose", ["nc", [3, 3]])),
    "pose-17-2": Kind("keypoints", ("Pose", ["nc", [17, 2]]), (17, 2)),
    "pose-17-3": Kind("keypoints", ("Pose", ["nc", [17, 3]]), (17, 3)),
    "obb": Kind("obb", ("OBB", ["nc", 1])),
    "yolo26": Kind("bbox", ("Detect", ["nc"]), more=(("end2end", True), ("reg_max", 1))),
    # The decoder's width, queries, points, heads, layers and hidden width.
    "rtdetr": Kind("bbox", ("RTDETRDecoder", ["nc", 32, 30, 4, 2, 1, 32]), epochs=12, rate=0.003),
}


class Trained(NamedTuple):
    task: str
    weights: Path
    data: Path
    folder: Path


def untrained(folder, name):
    """The model, and its data.yaml with a train, a val and a test split."""
    from ultralytics import RTDETR, YOLO

    kind = KINDS[name]
    for seed, (split, count) in enumerate((("train", 96), ("val", 24), ("test", 16)), 1):
        drawn.write_split(folder / "data", split, count, seed, kind.task, SIZES, points=kind.points)
    data = drawn.write_yaml(folder / "data", kind.task, kind.points, train="train", val="val", test="test")
    layout = {"nc": 3, "kpt_shape": list(kind.points), "backbone": BACKBONE, "head": [[[4], 1, *kind.head]]}
    (folder / "tiny.yaml").write_text(yaml.safe_dump(layout | dict(kind.more)))
    return (RTDETR if name == "rtdetr" else YOLO)(str(folder / "tiny.yaml")), data


def train(model, data, folder, name, **more):
    kind = KINDS[name]
    schedule = {"epochs": kind.epochs, "optimizer": "AdamW", "lr0": kind.rate, "nbs": 8, "val": False, "amp": False}
    model.train(data=data, project=folder, name="run", **schedule | NO_AUGMENTATION | SETTINGS | more)
    return Trained(kind.task, folder / "run/weights/best.pt", data, folder)
