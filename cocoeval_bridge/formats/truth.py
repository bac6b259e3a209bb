"""Ground truth as read, before predictions are joined to it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cocoeval_bridge.formats.folders import base_name, without_image_suffix
from cocoeval_bridge.formats.json_text import plain_id
from cocoeval_bridge.run import Classes, ImageId, Images, LabelFormat, Objects, Task
from cocoeval_bridge.segments import Ints

MAX_ID = 2**63 - 1  # pycocotools passes ids through NumPy


@dataclass(frozen=True)
class Truth:
    format: LabelFormat
    images: Images
    classes: Classes
    objects: Objects
    point_shape: tuple[int, int] | None = None  # keypoints an object, and values a point in text rows
    sigmas: tuple[float, ...] | None = None
    tasks: Sequence[Task] = ()  # what the labels could be scored on besides boxes


def number_images(names: Sequence[str]) -> tuple[list[ImageId], Ints]:
    """Rising ids for files that bring none, and the files' order by id.

    They are the stems where all are distinct whole numbers, else 1..N by name.
    """
    stems = [plain_id(without_image_suffix(base_name(name))) for name in names]
    numbers = [stem for stem in stems if isinstance(stem, int)]
    are_ids = len(set(numbers)) == len(names)
    order = sorted(range(len(names)), key=numbers.__getitem__ if are_ids else names.__getitem__)
    ids = sorted(numbers) if are_ids and max(numbers) <= MAX_ID else range(1, len(names) + 1)
    return list(ids), np.array(order, np.int64)


def number_classes(names: Sequence[str]) -> Classes:
    """Category ids for a class list: the index plus one, since COCO's start at 1."""
    return Classes(list(range(1, len(names) + 1)), list(names))
