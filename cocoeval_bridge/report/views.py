"""Pictures for the page: a part of an image with the shapes on it, which the page's script draws as SVG."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cocoeval_bridge.analysis.examples import Example
from cocoeval_bridge.core.ragged import Floats
from cocoeval_bridge.report.figures.pictures import legend_lines
from cocoeval_bridge.report.photos import LONGEST_SIDE, canvas_size, open_picture
from cocoeval_bridge.report.text import printable
from cocoeval_bridge.tasks import TASKS
from cocoeval_bridge.workflows.diagnose import Diagnostics

View = dict[str, Any]
CROP_SIDE, CROP_MARGIN, SMALLEST_CROP = 200, 1.7, 48
SOURCE_SIDE = 2048  # crops are cut from the picture at up to this size
MOST_NEIGHBOURS, MOST_SHAPES, MOST_STROKED = 8, 1500, 150


class Views:
    """Collects views, and then opens each picture once for all of them."""

    def __init__(self, diagnostics: Diagnostics, folder: Path | None) -> None:
        self._examples, self._run, self._folder = diagnostics.examples, diagnostics.run, folder
        self._waiting: dict[int, list[tuple[View, int]]] = defaultdict(list)  # by image: each view, and its side

    def whole(self, image: int) -> View:
        shown, size = self._examples.on_image(image), canvas_size(self._run, image)
        drawn = shown[-MOST_SHAPES:]
        shapes = [self._shape(each, size, len(drawn) - place <= MOST_STROKED) for place, each in enumerate(drawn)]
        view = self._view(image, [0, 0, *size], shapes, LONGEST_SIDE)
        view.update(legend=legend_lines(shown), hidden=len(shown) - len(drawn))
        return view

    def crop(self, subject: Example, with_picture: bool) -> View:
        """Without its picture, a crop is only a line of text."""
        caption = {"caption": printable(str(subject)), "outcome": subject.outcome, "remark": subject.remark}
        if not with_picture:
            return {"name": printable(self._run.images.names[subject.image]), **caption}
        box, size = subject.shapes.boxes[subject.row], canvas_size(self._run, subject.image)
        sides = np.minimum(max(CROP_MARGIN * box[2:].max(), SMALLEST_CROP), size)
        corner = np.clip(box[:2] + (box[2:] - sides) / 2, 0, size - sides)
        others = [
            each
            for each in self._examples.on_image(subject.image)
            if each.row != subject.row or each.shapes is not subject.shapes
        ]
        boxes = np.array([each.shapes.boxes[each.row] for each in others]).reshape(-1, 4)
        is_within = ((boxes[:, :2] < corner + sides) & (boxes[:, :2] + boxes[:, 2:] > corner)).all(axis=1)
        nearest = np.argsort(np.abs(boxes - box).sum(axis=1), kind="stable")
        neighbours = [others[row] for row in np.sort(nearest[is_within[nearest]][:MOST_NEIGHBOURS])]
        shapes = [*(self._shape(each, size, False) for each in neighbours), self._shape(subject, size, True)]
        view = self._view(subject.image, np.r_[corner, sides].round(1).tolist(), shapes, CROP_SIDE)
        view.update(caption)
        return view

    def add_pictures(self) -> None:
        with ThreadPoolExecutor(4) as pool:  # Pillow lets go of the interpreter while it decodes
            list(pool.map(self._add_picture, self._waiting))

    def _view(self, image: int, window: Sequence[float], shapes: list[View], side: int) -> View:
        view = {"name": printable(self._run.images.names[image]), "window": window, "shapes": shapes}
        self._waiting[image].append((view, side))
        return view

    def _shape(self, example: Example, size: tuple[int, int], with_strokes: bool) -> View:
        task = TASKS[self._run.task]
        frame = task.outlines(example.shapes, np.array([example.row]))[0]
        shape = {"outcome": example.outcome, "text": printable(str(example)), "frame": frame.round(1).ravel().tolist()}
        strokes = task.strokes(example.shapes, example.row, size) if with_strokes else []
        return shape | ({"strokes": "".join(map(_as_path, strokes))} if strokes else {})

    def _add_picture(self, image: int) -> None:
        if (picture := open_picture(self._run, image, self._folder, SOURCE_SIDE)) is None:
            return
        stated = self._run.images.sizes[image]
        scale = np.divide(picture.size, stated) if stated.all() else np.ones(2)
        for view, side in self._waiting[image]:
            corner, sides = np.reshape(view["window"], (2, 2)) * scale
            left, top, right, bottom = np.r_[corner, corner + sides].tolist()
            part = picture.crop(
                (round(left), round(top), max(round(right), round(left) + 1), max(round(bottom), round(top) + 1))
            )
            part.thumbnail((side, side), Image.Resampling.BILINEAR)
            part.save(stream := io.BytesIO(), "JPEG", quality=72)
            view["picture"] = data_url(stream.getvalue(), "jpeg")


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _as_path(points: Floats) -> str:
    """SVG draws a line of no length as a dot."""
    whole = np.rint(points).astype(int)
    steps = np.diff(whole, axis=0).ravel().tolist() or [0, 0]
    return f"M{whole[0, 0]} {whole[0, 1]}l{' '.join(map(str, steps))}"
