"""Small COCO runs built to hurt: ties in score and IoU, values on thresholds and borders, crowds, caps that bite."""

import contextlib
import copy
import io

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import cocoeval_bridge as cb
from cocoeval_bridge.core.findings import ACCEPTABLE

THRESHOLD_SETS = (
    None,
    None,
    None,
    [0.5],
    [0.0, 0.01, 0.1, 0.25, 1.0],
    [0.3, 1 / 3, 0.6],
    np.linspace(0.05, 1, 39).tolist(),
)
CAP_SETS = (None, None, [1, 2, 3], [2], [1, 4, 7, 300])
WIDTH, HEIGHT = 150, 130
# Random classes can look like a shifted or shuffled numbering, which loading would rightly question.
AS_WRITTEN = {"category_ids": "as-written", "image_ids": "id", "accept": sorted(ACCEPTABLE)}


def make(seed, task="bbox"):
    """(annotations, results, options for loading, options for scoring)."""
    rng = np.random.default_rng(seed)
    image_ids = rng.choice(50, rng.integers(1, 5), replace=False).tolist()
    image_ids = [f"i{each}" for each in image_ids] if rng.random() < 0.2 else image_ids
    category_ids = rng.choice(12, rng.integers(1, 5), replace=False).tolist()
    unit, offset = rng.choice([1, 8, 16, 32, 0.1]), rng.choice([0, 0, -40, 1e5 / 3]) * (task == "bbox")
    levels = [rng.random(3), rng.random(1), rng.normal(0, 5, 40), 0.5 + np.arange(4) * 1e-16, [0.0, -0.0, 1.0, 1e-9]][
        rng.integers(5)
    ]
    point_count = int(rng.choice([1, 3, 17, 20]))

    def box():
        if rng.random() < 0.25:
            return (rng.random(4) * 5 * unit + [offset, offset, 0, 0]).tolist()
        return (
            np.r_[rng.integers(0, 3, 2), rng.choice([0, 1, 2, 2, 3, 3, 4, 5], 2)] * unit + [offset, offset, 0, 0]
        ).tolist()

    def anywhere():
        return {
            "image_id": image_ids[rng.integers(len(image_ids))],
            "category_id": int(rng.choice(category_ids)),
            "bbox": box(),
        }

    annotations = []
    for number in range(rng.choice([0, 3, 12, 30])):
        made = dict(annotations[-1]) if annotations and rng.random() < 0.15 else anywhere()
        area = rng.choice(
            [made["bbox"][2] * made["bbox"][3], 32**2, 96**2, 0, 500, 5000, 2e10], p=[0.5] + [0.5 / 6] * 6
        )
        made |= {"id": number + 1, "area": float(area), "iscrowd": int(rng.random() < 0.15)}
        annotations.append(made if task == "bbox" else _SHAPES[task](rng, made, point_count, True))
    results = []
    for _ in range(rng.choice([1, 6, 25, 60, 140], p=[0.05, 0.2, 0.4, 0.3, 0.05])):
        made = anywhere()
        if annotations and rng.random() < 0.7:
            near = annotations[rng.integers(len(annotations))]
            shrunk = np.array(near["bbox"]) * [1, 1, rng.choice([1, 1, 0.5, 0.55, 0.6, 0.75, 0.9, 0.95, 2]), 1]
            made = {key: near[key] for key in near.keys() & {"image_id", "category_id", "keypoints"}}
            made["bbox"] = shrunk.tolist() if rng.random() < 0.7 else box()
        made["score"] = float(rng.choice(levels))
        results.append(made if task == "bbox" else _SHAPES[task](rng, made, point_count, False))

    truth = {
        "info": {},
        "images": [
            {"id": each, "file_name": f"picture {each}.jpg", "width": WIDTH, "height": HEIGHT} for each in image_ids
        ],
        "categories": [{"id": each, "name": f"c{each}", "keypoints": [""] * point_count} for each in category_ids],
        "annotations": annotations,
    }
    if len(labels := truth["annotations"]) > 1 and not any(each["area"] for each in labels):
        labels[0]["area"] = 1.0  # areas that are all 0 are placeholders, which loading would rightly replace
    loading = {"task": task, **AS_WRITTEN} | ({"box_format": "xywh"} if task == "bbox" else {})
    if task == "keypoints" and point_count != 17:
        loading["sigmas"] = rng.uniform(0.02, 0.2, point_count).tolist()
    scoring = {"iou": THRESHOLD_SETS[rng.integers(7)], "max_dets": CAP_SETS[rng.integers(5)]}
    return truth, results, loading, scoring | {"class_agnostic": task != "keypoints" and bool(rng.random() < 0.2)}


def polygon(rng, box):
    """A rectangle, or a ring that may cross itself, repeat points, be flat or leave the image."""
    x, y, width, height = box
    if rng.random() < 0.6:
        return [x, y, x + width, y, x + width, y + height, x, y + height]
    points = rng.uniform(-0.4, 1.4, (rng.integers(3, 9), 2)) * [width, height] + [x, y]
    points = np.round(points * rng.choice([1, 2, 10])) / rng.choice([1, 2, 10]) if rng.random() < 0.5 else points
    return points[rng.integers(len(points), size=len(points)) if rng.random() < 0.2 else slice(None)].ravel().tolist()


def _with_mask(rng, made, _, is_object):
    rings = [polygon(rng, made["bbox"]) for _ in range(rng.choice([1, 1, 1, 3]))]
    encoded = coco_mask.merge(coco_mask.frPyObjects(rings, HEIGHT, WIDTH))
    form = rng.integers(3) if is_object else 1
    if form == 2:
        flips = np.flatnonzero(np.diff(coco_mask.decode(encoded).ravel("F"), prepend=0))
        return made | {
            "segmentation": {
                "size": [HEIGHT, WIDTH],
                "counts": np.diff(flips, prepend=0, append=WIDTH * HEIGHT).tolist(),
            }
        }
    made = made if is_object else {key: value for key, value in made.items() if key != "bbox"}
    return made | {"segmentation": encoded | {"counts": encoded["counts"].decode()} if form else rings}


def _with_points(rng, made, count, is_object):
    x, y, width, height = made["bbox"]
    points = np.c_[rng.random((count, 2)) * [width, height] + [x, y], rng.choice(3, count) * (rng.random() < 0.8)]
    if "keypoints" in made:
        points = np.reshape(made["keypoints"], (-1, 3)) + rng.normal(0, rng.choice([0, 0.5, 3]), (count, 3)) * [1, 1, 0]
    if is_object:
        return made | {
            "keypoints": points.ravel().tolist(),
            "num_keypoints": int((points[:, 2] > 0).sum() * (rng.random() < 0.95)),
        }
    return {key: value for key, value in made.items() if key != "bbox"} | {"keypoints": points.ravel().tolist()}


_SHAPES = {"segm": _with_mask, "keypoints": _with_points}


def textbook(truth, results, task="bbox", sigmas=None, iou=None, max_dets=None, class_agnostic=False):
    """COCOeval, run as its own demo runs it and with none of this project's code, after `accumulate`."""
    with contextlib.redirect_stdout(io.StringIO()):
        labels = COCO()
        labels.dataset = copy.deepcopy(truth)
        labels.createIndex()
        evaluation = COCOeval(labels, labels.loadRes(copy.deepcopy(results)), task)
        params = evaluation.params
        params.iouThrs = np.array(iou) if iou else params.iouThrs
        params.maxDets, params.useCats = max_dets or params.maxDets, int(not class_agnostic)
        if sigmas:
            params.kpt_oks_sigmas = np.array(sigmas)
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation


def differing_cells(seed, task="bbox", device="cpu"):
    """(cells that differ between the engine and the textbook, cells compared) on one generated run."""
    truth, results, loading, scoring = make(seed, task)
    ours = cb.score(cb.load(truth, results, **loading), device=device, **scoring)
    theirs = textbook(truth, results, task, loading.get("sigmas"), **scoring).eval
    pairs = [(getattr(ours, name), theirs[name]) for name in ("precision", "recall", "scores")]
    assert all(one.shape == other.shape for one, other in pairs)
    return sum(int((one != other).sum()) for one, other in pairs), sum(one.size for one, _ in pairs)
