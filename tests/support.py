"""What many tests share."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from devtools import workloads
from PIL import Image

import cocoeval_bridge as cb

ROOT = Path(__file__).parents[1]
FIXTURES, SHARED = ROOT / "fixtures", ROOT.parent / "shared"
PLAIN_MAP = Path(__file__).with_name("plain_map.py")
# test_converters.py derives this with its own conversion and textbook pycocotools.
SHAPES_AP = 0.48625006664009285


@dataclass
class Dataset:
    """A copy of fixtures/shapes."""

    root: Path

    @property
    def yaml(self):
        return self.root / "data.yaml"

    @property
    def json(self):
        return self.root / "runs/detect/val/predictions.json"

    @property
    def pair(self):
        return self.yaml, self.json

    def label(self, number):
        return self.root / f"labels/val/{number:03d}.txt"

    def image(self, number):
        return self.root / f"images/val/{number:03d}.png"

    def size(self, number):
        with Image.open(FIXTURES / f"shapes/images/val/{number:03d}.png") as picture:
            return np.array(picture.size)

    def results(self):
        return json.loads(self.json.read_text())

    def changed(self, **changes):
        """The results with fields replaced by functions of each result."""
        return [each | {key: change(each) for key, change in changes.items()} for each in self.results()]

    def as_text(self, row=lambda label, box, score: [label, *box, score], move=lambda box, size: box):
        """Write the predictions as text files, and give their folder."""
        folder = self.root / "text"
        folder.mkdir()
        for each in self.results():
            size = self.size(each["image_id"])
            x, y, width, height = move(np.array(each["bbox"]), size) / np.tile(size, 2)
            values = row(each["category_id"] - 1, [x + width / 2, y + height / 2, width, height], each["score"])
            with (folder / f"{each['image_id']:03d}.txt").open("a") as file:
                file.write(" ".join(f"{value:.12g}" for value in values) + "\n")
        return folder

    def as_coco(self):
        """The labels as COCO annotations, converted without the product."""
        images, annotations = [], []
        for number in range(1, 21):
            width, height = self.size(number).tolist()
            images.append({"id": number, "file_name": f"{number:03d}.png", "width": width, "height": height})
            for line in self.label(number).read_text().splitlines():
                label, cx, cy, w, h = map(float, line.split())
                box = [(cx - w / 2) * width, (cy - h / 2) * height, w * width, h * height]
                made = {"image_id": number, "category_id": int(label) + 1, "bbox": box, "area": box[2] * box[3]}
                annotations.append(made | {"id": len(annotations) + 1, "iscrowd": 0})
        categories = [{"id": key, "name": name} for key, name in enumerate(("square", "triangle", "disc"), 1)]
        return {"info": {}, "images": images, "annotations": annotations, "categories": categories}

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return path


def edit(path, change):
    path.write_text(change(path.read_text("utf-8")), "utf-8")


def codes(run):
    return {each.code for each in run.findings}


def assert_clean(*inputs, saying=None, **options):
    """The inputs give the demo run's number, and the finding `saying`."""
    run = cb.load(*inputs, **options)
    assert cb.score(run).stats["AP"] == pytest.approx(SHAPES_AP, abs=1e-12)
    assert saying is None or saying in codes(run)
    return run


def assert_refused(code, *inputs, mentions=(), **options):
    with pytest.raises(cb.InputError) as caught:
        cb.load(*inputs, **options)
    refusals = [each for each in caught.value.with_flags if each.severity == "refused"]
    assert code in [each.code for each in refusals], caught.value
    for text in mentions:
        assert text in "\n".join(each.message for each in refusals)
    return refusals


def workload(seed=0, images=40, classes=4, objects=6, detections=40, **more):
    """(annotations, results) shaped like a real run."""
    return workloads.as_coco(workloads.Shape(images, classes, objects, detections, **more), seed)


def per_image(run, dtype=None):
    """A run as (predictions, targets), with xyxy boxes."""
    import torch

    def side(shapes, **columns):
        corners = np.c_[shapes.boxes[:, :2], shapes.boxes[:, :2] + shapes.boxes[:, 2:]]
        columns = {"boxes": corners.astype(dtype or np.float64), "labels": shapes.label, **columns}
        return [
            {key: torch.tensor(column[shapes.image == row]) for key, column in columns.items()}
            for row in range(len(run.images))
        ]

    targets = side(run.objects, iscrowd=run.objects.crowd * 1, area=run.objects.area)
    return side(run.detections, scores=run.detections.scores), targets


def assert_same_arrays(one, other):
    for name in ("precision", "recall", "scores"):
        np.testing.assert_array_equal(
            *(each[name] if isinstance(each, dict) else getattr(each, name) for each in (one, other)), name
        )


def run_program(*arguments, **more):
    """The command line, in a process of its own."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-m", "cocoeval_bridge", *map(str, arguments)]
    return subprocess.run(command, text=True, errors="replace", timeout=300, **streams | more)


def one_image(objects, detections, classes=1):
    """(annotations, results) from xywh boxes, all of the first class; the detections in order of falling score."""
    place = {"image_id": 1, "category_id": 1}
    annotations = [
        place | {"id": number, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
        for number, box in enumerate(objects, 1)
    ]
    truth = {
        "info": {},
        "images": [{"id": 1, "file_name": "1.jpg", "width": 640, "height": 480}],
        "categories": [{"id": key, "name": f"c{key}"} for key in range(1, classes + 1)],
        "annotations": annotations,
    }
    return truth, [place | {"bbox": box, "score": 0.9 / rank} for rank, box in enumerate(detections, 1)]


def tree_bytes(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}
