"""Runs small enough to score by hand, and seeded random ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cocoeval_bridge.core.boxes import box_area, from_corners, to_corners
from cocoeval_bridge.core.run import Classes, Detections, Images, Objects, Run
from cocoeval_bridge.tasks import BOXES

Xywh = tuple[float, float, float, float]
SIDE = 200


class Box(NamedTuple):
    """An object, or with a score a detection."""

    xywh: Xywh
    score: float | None = None
    image: int = 0
    label: int = 0
    crowd: bool = False
    area: float | None = None


Scene = tuple[Box, ...]


def spot(index: int, width: float = SIDE) -> Xywh:
    """One of a row of squares that do not touch. Narrowed to `width`, a box has IoU width / 200 with the full one."""
    return (2 * SIDE * index, 0, width, SIDE)


def plain(outcomes: str, objects: int, image: int = 0, label: int = 0, first: int = 0, top: float = 0.95) -> Scene:
    """So many objects, and a detection for each letter of `outcomes`: H for an exact hit, M for a clean miss.

    The scores fall from `top`, and the boxes lie on the spots from `first` on.
    """
    hits, misses = iter(range(first, first + objects)), iter(range(first + objects, 10**6))
    step = min(0.02, 0.2 / max(len(outcomes), 1))
    found = [
        Box(spot(next(hits if outcome == "H" else misses)), round(top - step * rank, 6), image, label)
        for rank, outcome in enumerate(outcomes)
    ]
    return (*(Box(spot(first + index), None, image, label) for index in range(objects)), *found)


def object_and_detection(own: Xywh, found: Xywh) -> Scene:
    return (Box(own), Box(found, 0.9))


def overlapping(iou: float) -> Scene:
    return object_and_detection(spot(0), spot(0, SIDE * iou))


HIT, MISS, ONE_OF_THREE = plain("H", 1), plain("M", 1), plain("H", 3)


def tied(scene: Scene) -> Scene:
    return tuple(box if box.score is None else box._replace(score=0.5) for box in scene)


def as_run(scene: Sequence[Box]) -> Run:
    def columns(boxes: Sequence[Box]) -> dict[str, np.ndarray]:
        xywh = np.array([box.xywh for box in boxes], np.float64).reshape(-1, 4)
        xywh = from_corners(to_corners(xywh))  # a function is given corners, and pycocotools must score the same boxes
        area = np.array([own if box.area is None else box.area for box, own in zip(boxes, box_area(xywh), strict=True)])
        image, label = np.array([(box.image, box.label) for box in boxes], np.int64).reshape(-1, 2).T
        return {"image": image, "label": label, "boxes": xywh, "area": area}

    objects, found = [box for box in scene if box.score is None], [box for box in scene if box.score is not None]
    images, classes = (range(1, max(getattr(box, axis) for box in scene) + 2) for axis in ("image", "label"))
    extent = np.ceil(np.max([(x + width, y + height) for x, y, width, height in (box.xywh for box in scene)], axis=0))
    return Run(
        BOXES.name,
        Images(list(images), [f"{each}.jpg" for each in images], np.tile(extent.astype(np.int64), (len(images), 1))),
        Classes(list(classes), [f"class {each - 1}" for each in classes]),
        Objects(**columns(objects), crowd=np.array([box.crowd for box in objects], bool)),  # type: ignore[arg-type]
        Detections(**columns(found), scores=np.array([box.score for box in found], np.float64)),  # type: ignore[arg-type]
    )


def random_scene(rng: np.random.Generator, crowds: bool, ties: bool) -> Scene:
    """Clustered objects of every size and shape, with near hits, duplicates, confusions and clutter.

    Every number is exact in float32.
    """
    image_count, class_count = int(rng.choice([1, 2, 4, 9, 20])), int(rng.choice([1, 2, 3, 12]))
    reach = float(rng.choice([300, 640, 5000]))
    scores = iter((rng.choice([0.25, 0.5, 0.75], 4095) if ties else (rng.permutation(4095) + 1) / 4096).tolist())

    def anywhere() -> np.ndarray:
        return np.r_[rng.uniform(-10, reach, 2), np.exp(rng.uniform(1, 5.5) + rng.normal(0, 0.6, 2))]

    def near(box: np.ndarray, spread: float) -> np.ndarray:
        moved = box + rng.normal(0, spread, 4) * box[[2, 3, 2, 3]]
        return np.r_[moved[:2], np.maximum(moved[2:], 1)]

    def exact(box: np.ndarray) -> Xywh:
        return tuple((np.round(box * 64) / 64).tolist())

    scene = [Box(exact(anywhere()))]
    for image in range(image_count):
        box, label = anywhere(), 0
        for _ in range(rng.integers(0, 30 if image_count < 3 else 7)):
            box, label = (
                (near(box, 0.12), label) if rng.random() < 0.3 else (anywhere(), int(rng.integers(class_count)))
            )
            scene.append(Box(exact(box), None, image, label, crowd=crowds and rng.random() < 0.15))
            for _ in range(rng.integers(0, 4)):
                said = label if rng.random() < 0.85 else int(rng.integers(class_count))
                scene.append(Box(exact(near(box, rng.choice([0.02, 0.06, 0.15]))), next(scores), image, said))
        scene += [
            Box(exact(anywhere()), next(scores), image, int(rng.integers(class_count))) for _ in range(rng.integers(4))
        ]
    return tuple(scene)
