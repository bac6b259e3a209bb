"""A YOLO data set of drawn shapes, with made-up predictions. `python -m devtools.shapes DIR` writes fixtures/shapes."""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

NAMES = ("square", "triangle", "disc")
COLOURS = ((220, 70, 40), (40, 190, 90), (60, 110, 240))
OUTLINES = (
    np.array([[0, 0], [1, 0], [1, 1], [0, 1]]),
    np.array([[0.5, 0], [1, 1], [0, 1]]),
    np.array([[np.cos(angle), np.sin(angle)] for angle in np.arange(16) * np.pi / 8]) / 2 + 0.5,
)
SKELETON = np.array([[0.5, 0.2], [0.25, 0.8], [0.75, 0.8], *(OUTLINES[2][:14] * 0.6 + 0.2)])


def write_split(
    folder, split, count, seed, task="bbox", sizes=((320, 240), (240, 320), (400, 250)), first=1, points=(3, 3)
):
    """Draw and label `count` images. Gives (stem, class, pixel xywh) for each object."""
    rng, objects = np.random.default_rng(seed), []
    for kind in ("images", "labels"):
        (folder / kind / split).mkdir(parents=True, exist_ok=True)
    for stem in range(first, first + count):
        size = np.array(sizes[rng.integers(len(sizes))])
        picture, rows = Image.new("RGB", tuple(size), (28, 30, 36)), []
        for _ in range(rng.integers(1, 5)):
            label, extent = (
                int(rng.integers(3)),
                (rng.uniform(0.08, 0.5) * rng.uniform(0.85, 1.15, 2) * size.min()).round(),
            )
            corner = (rng.random(2) * (size - extent)).round()
            outline = OUTLINES[label] * extent + corner
            if task == "obb":  # flattened and turned about its middle
                angle = rng.uniform(0, np.pi)
                turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
                outline, frame = (
                    ((each - 0.5) * extent * [0.85, 0.5]) @ turn + corner + extent / 2
                    for each in (OUTLINES[label], OUTLINES[0])
                )
            ImageDraw.Draw(picture).polygon(outline.ravel().tolist(), COLOURS[label])
            values = (outline / size).ravel() if task == "segm" else np.r_[(corner + extent / 2) / size, extent / size]
            if task == "obb":
                values = (frame / size).clip(0, 1).ravel()
            if task == "keypoints":
                pose = np.c_[(SKELETON * extent + corner) / size, np.full(len(SKELETON), 2)]
                values = np.r_[values, pose[: points[0], : points[1]].ravel()]
            rows.append(" ".join([str(label), *(f"{value:.6g}" for value in values)]) + "\n")
            objects.append((stem, label, np.r_[corner, extent]))
        picture.save(folder / "images" / split / f"{stem:03d}.png", optimize=True)
        (folder / "labels" / split / f"{stem:03d}.txt").write_text("".join(rows))
    return objects


def write_yaml(folder, task="bbox", points=(3, 3), **splits):
    lines = [f"{key}: images/{value}" for key, value in splits.items()] + ["names:"]
    lines += [f"  {index}: {name}" for index, name in enumerate(NAMES)]
    if task == "keypoints":
        lines += [f"kpt_shape: {list(points)}", *["kpt_oks_sigmas: [0.1, 0.15, 0.15]"] * (points[0] == 3)]
    (folder / "data.yaml").write_text("\n".join(lines) + "\n")
    return folder / "data.yaml"


def made_up_predictions(objects, seed, spread=0.05):
    """As Ultralytics saves them: hits, looser duplicates, confusions and clutter."""
    rng, results = np.random.default_rng(seed), []
    for stem, label, box in objects:
        guesses = [(label if rng.random() < 0.92 else (label + 1) % 3, spread, rng.uniform(0.3, 0.98))] * (
            rng.random() < 0.93
        )
        guesses += [(label, 0.15, rng.uniform(0.01, 0.5)), (int(rng.integers(3)), 0.6, rng.uniform(0.001, 0.4))]
        for said, noise, score in guesses:
            moved = np.abs(box + rng.normal(0, noise, 4) * box[[2, 3, 2, 3]])
            results.append(
                {"image_id": stem, "category_id": said + 1, "bbox": moved.round(3).tolist(), "score": round(score, 5)}
            )
    return sorted(results, key=lambda each: (each["image_id"], -each["score"]))


def write_run(folder):
    results = made_up_predictions(write_split(folder, "val", 20, seed=1), seed=2)
    write_yaml(folder, val="val")
    (folder / "runs/detect/val").mkdir(parents=True, exist_ok=True)
    (folder / "runs/detect/val/predictions.json").write_text("[\n" + ",\n".join(map(json.dumps, results)) + "\n]\n")


if __name__ == "__main__":
    write_run(Path(sys.argv[1]))
