"""Seeded runs for timing: the four usual shapes, and awkward ones."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from cocoeval_bridge.formats.coco.annotations import BENCHMARK_KEY

FOLDER = Path(tempfile.gettempdir()) / "cocoeval-bridge-workloads"
WIDTH, HEIGHT = 640, 480


@dataclass(frozen=True)
class Shape:
    images: int
    classes: int
    objects: float  # an image, on average
    detections: float
    crowds: float = 0.01
    side: float = 60  # of a typical box
    even: bool = False  # all images alike, and boxes of similar size
    tied: bool = False
    chained: bool = False
    task: str = "bbox"
    max_dets: tuple[int, ...] = (1, 10, 100)
    most: int = 0  # if set, a few images hold up to this many objects, and detections in proportion
    federated: bool = False  # as LVIS: every image has all its detections, and lists classes
    benchmark: str | None = None  # to be stated in the file, where its form implies none
    canvas: tuple[int, int] = (WIDTH, HEIGHT)


SHAPES = {
    "tiny": Shape(128, 80, 7.3, 140),
    "coco": Shape(5000, 80, 7.3, 140),
    "dense": Shape(600, 1, 147, 300, crowds=0, side=30, even=True, max_dets=(1, 100, 300)),
    "large": Shape(50_000, 365, 14, 110),
    "thousands": Shape(20, 1, 2000, 3000, crowds=0, side=10, even=True, max_dets=(1, 100, 3000)),
    "1200-classes": Shape(5000, 1200, 12, 140),
    "all-tied": Shape(2000, 80, 7.3, 140, tied=True),
    "chains": Shape(300, 1, 300, 300, crowds=0, even=True, chained=True, max_dets=(1, 100, 300)),
    "crowds": Shape(2000, 10, 20, 140, crowds=0.5, side=120),
    "masks": Shape(5000, 80, 7.3, 60, task="segm"),
    "hd-masks": Shape(1000, 20, 7.3, 60, side=180, task="segm", canvas=(1920, 1080)),
    "keypoints": Shape(5000, 1, 2.2, 25, side=110, task="keypoints", max_dets=(20,)),
    "lvis": Shape(4800, 1203, 10.5, 1000, crowds=0, max_dets=(300,), federated=True),
    "visdrone": Shape(1600, 10, 50, 300, side=25, max_dets=(1, 10, 100, 500), benchmark="visdrone", canvas=(1360, 765)),
    "dota": Shape(
        5000, 15, 20, 70, crowds=0, side=20, task="obb", max_dets=(1, 100, 2000), most=2000, canvas=(1024, 1024)
    ),
}


def draw(shape, seed):
    """Objects and detections as dicts of columns."""
    rng = np.random.default_rng(seed)
    popularity = 1 / np.arange(1, shape.classes + 1) ** 1.05
    popularity /= popularity.sum()
    themes = rng.choice(shape.classes, (shape.images, 3), p=popularity)  # an image holds few classes

    def scattered(image, off_theme):
        size = np.exp(
            rng.normal(np.log(shape.side), 0.25 if shape.even else 0.9, (len(image), 1))
            + rng.normal(0, 0.4, (len(image), 1)) * [1, -1]
        )
        size = size.clip(2, np.subtract(shape.canvas, 1))
        label = themes[image, rng.choice(3, len(image), p=[0.6, 0.25, 0.15] if not off_theme else None)]
        label = np.where(rng.random(len(image)) < off_theme, rng.choice(shape.classes, len(image), p=popularity), label)
        return label, np.c_[rng.random((len(image), 2)) * (shape.canvas - size), size]

    counts = (
        rng.poisson(shape.objects, shape.images)
        if shape.even
        else rng.geometric(1 / (shape.objects + 1), shape.images) - 1
    )
    if shape.most:
        counts = np.minimum(rng.lognormal(np.log(shape.objects) - 1.6, 1.8, shape.images), shape.most).astype(int)
        counts[0] = shape.most
    image = np.repeat(np.arange(shape.images), counts)
    label, boxes = scattered(image, 0)
    place = np.arange(len(image)) - np.repeat(np.cumsum(counts) - counts, counts)
    if shape.chained:  # each overlaps its neighbours by well over a half
        boxes = np.c_[2.0 * place, np.zeros(len(image)), np.full((len(image), 2), 20)]
    objects = {"image": image, "label": label, "boxes": boxes.round(2), "crowd": rng.random(len(image)) < shape.crowds}

    budget = np.full(shape.images, int(shape.detections))
    if not shape.even and not shape.federated:
        budget = np.minimum(
            rng.poisson(shape.detections * (0.25 + 0.87 * counts / shape.objects)) + 1, 2 * shape.most or 300
        )
    attempts = np.arange(2 if shape.even else 5)[:, None]
    attempt, source = np.nonzero(attempts * counts[image] + place < budget[image])
    noise = (
        (0.04 + 0.09 * attempt[:, None]) * rng.lognormal(0, 0.6, (len(source), 1)) * rng.normal(0, 1, (len(source), 4))
    )
    near = boxes[source] + noise * boxes[source][:, [2, 3, 2, 3]]
    near[:, 2:] = near[:, 2:].clip(min=1)
    said = np.where(rng.random(len(source)) < 0.9, label[source], rng.choice(shape.classes, len(source), p=popularity))
    clutter = np.repeat(np.arange(shape.images), budget - np.bincount(image[source], minlength=shape.images))
    clutter_label, clutter_boxes = scattered(clutter, 0.85 if shape.federated else 0.45)
    scores = np.r_[rng.beta(1.3, 1.2, len(source)) * 0.25**attempt + 0.001, 0.001 * (1 + rng.pareto(0.9, len(clutter)))]
    scores = np.full(len(scores), 0.5) if shape.tied else scores.clip(max=0.99).round(5)
    found = {
        "image": np.r_[image[source], clutter],
        "label": np.r_[said, clutter_label],
        "boxes": np.r_[near, clutter_boxes].round(3),
        "scores": scores,
        "source": np.r_[source, np.full(len(clutter), -1)],
    }
    order = np.lexsort((-scores, found["image"]))
    return objects, {name: column[order] for name, column in found.items()}


def as_coco(shape, seed):
    objects, found = draw(shape, seed)
    rng = np.random.default_rng(seed + 1)
    ids = rng.permutation(20 * shape.images)[: shape.images] + 1

    def records(side, **columns):
        columns = {"image_id": ids[side["image"]], "category_id": side["label"] + 1, **columns}
        lists = [column.tolist() if isinstance(column, np.ndarray) else column for column in columns.values()]
        return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]

    count = len(objects["image"])
    area = (objects["boxes"][:, 2:].prod(axis=1) * rng.uniform(0.4, 0.9, count)).round(3)
    labels = {"id": np.arange(count) + 1, "bbox": objects["boxes"], "area": area, "iscrowd": objects["crowd"] * 1}
    results = {"bbox": found["boxes"]}
    if shape.task == "obb":  # a detection near an object is turned nearly as that is
        angle = rng.uniform(0, np.pi, count + 1)
        guessed = angle[found["source"]] + rng.normal(0, 0.08, len(found["source"]))
        labels |= {"obb": _rectangles(objects["boxes"], angle[:-1])}
        results |= {"obb": _rectangles(found["boxes"], guessed)}
    elif shape.task != "bbox":
        # A detection near an object has its outline or pose, in its own box.
        patterns = _outlines(rng, count + 1) if shape.task == "segm" else rng.random((count + 1, 17, 2))
        own, guessed = (
            (side["boxes"][:, None, :2] + pattern * side["boxes"][:, None, 2:]).round(2)
            for side, pattern in ((objects, patterns[:-1]), (found, patterns[found["source"]]))
        )
    if shape.task == "segm":
        labels["segmentation"] = own.reshape(count, 1, -1)
        encoded = coco_mask.frPyObjects(guessed.reshape(len(guessed), -1).tolist(), *shape.canvas[::-1])
        results |= {"segmentation": [each | {"counts": each["counts"].decode()} for each in encoded]}
    elif shape.task == "keypoints":
        seen = 2 * (rng.random((count, 17, 1)) < 0.7) * (rng.random((count, 1, 1)) < 0.7)
        labels |= {
            "keypoints": np.dstack([own * (seen > 0), seen]).reshape(count, -1),
            "num_keypoints": (seen > 0).sum(axis=(1, 2)),
        }
        results |= {"keypoints": np.dstack([guessed, np.ones((len(guessed), 17, 1))]).reshape(len(guessed), -1)}
    width, height = shape.canvas
    truth = {
        "info": {BENCHMARK_KEY: shape.benchmark} if shape.benchmark else {},
        "images": [
            {"id": each, "file_name": f"{each:012d}.jpg", "width": width, "height": height} for each in ids.tolist()
        ],
        "categories": [{"id": each + 1, "name": f"class{each}"} for each in range(shape.classes)],
        "annotations": records(objects, **labels),
    }
    if shape.federated:
        _list_classes(truth, rng)
    return truth, records(found, **results, score=found["scores"])


def _list_classes(truth, rng):
    present, count = {each["id"]: set() for each in truth["images"]}, len(truth["categories"])
    for each in truth["annotations"]:
        present[each["image_id"]].add(each["category_id"])
    for each in truth["images"]:
        each["neg_category_ids"] = sorted(set(rng.integers(1, count + 1, 8).tolist()) - present[each["id"]])
        each["not_exhaustive_category_ids"] = [key for key in sorted(present[each["id"]]) if rng.random() < 0.1]
    for each in truth["categories"]:
        each["frequency"] = "fcr"[3 * (each["id"] - 1) // count]


def _rectangles(boxes, angle):
    return np.c_[boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:], angle].round(3)


def _outlines(rng, count):
    angles = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    return 0.5 + rng.uniform(0.35, 0.5, (count, 20, 1)) * np.c_[np.cos(angles), np.sin(angles)]


def coco_files(name, seed):
    """The paths of a workload's annotation and results files, which are written on first use."""
    paths = [FOLDER / f"{name}-{seed}-{part}.json" for part in ("annotations", "results")]
    if not paths[1].exists():
        FOLDER.mkdir(exist_ok=True)
        for path, content in zip(paths, as_coco(SHAPES[name], seed), strict=True):
            path.write_bytes(msgspec.json.format(msgspec.json.encode(content), indent=0))  # spaced as json.dump does
    return paths


def yolo_folder(images, seed):
    """A YOLO data set shaped like `coco`, with its predictions as text files in `predictions`."""
    folder = FOLDER / f"yolo-{images}-{seed}"
    if (folder / "data.yaml").exists():
        return folder
    for name in ("images", "labels", "predictions"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (WIDTH, HEIGHT)).save(folder / "images" / "0.jpg")
    blank = (folder / "images" / "0.jpg").read_bytes()
    for image in range(1, images):
        (folder / "images" / f"{image}.jpg").write_bytes(blank)
    for name, side in zip(("labels", "predictions"), draw(Shape(images, 80, 7.3, 140), seed), strict=True):
        boxes = side["boxes"] / [WIDTH, HEIGHT, WIDTH, HEIGHT]
        columns = [side["label"], boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]]
        table = np.column_stack([*columns, side["scores"]] if "scores" in side else columns)
        for image, rows in enumerate(np.split(table, np.searchsorted(side["image"], np.arange(1, images)))):
            (folder / name / f"{image}.txt").write_text(
                (("%g " * table.shape[1])[:-1] + "\n") * len(rows) % tuple(rows.ravel().tolist())
            )
    (folder / "data.yaml").write_text(f"val: images\nnames: [{', '.join(f'class{each}' for each in range(80))}]\n")
    return folder
