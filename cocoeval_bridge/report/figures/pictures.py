"""Boxes, masks and keypoints drawn where they lie."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon, Rectangle
from matplotlib.patheffects import withStroke
from PIL import Image, ImageOps

from cocoeval_bridge.analysis.errors import POORLY_PLACED
from cocoeval_bridge.analysis.overlap import MEASURES
from cocoeval_bridge.audit.witness import Witness
from cocoeval_bridge.core.boxes import from_corners
from cocoeval_bridge.core.file_names import base_name, on_disk
from cocoeval_bridge.core.ragged import Floats
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.diff.cells import distinguishable
from cocoeval_bridge.loading.image_join import NameIndex
from cocoeval_bridge.report.figures.canvas import (
    BLUE,
    FAINT,
    INK,
    ORANGE,
    SKY,
    VERMILION,
    YELLOW,
    label,
    legend,
    new_figure,
)
from cocoeval_bridge.tasks import TASKS
from cocoeval_bridge.workflows.diagnose import Diagnostics

KINDS: dict[str, tuple[str, Any]] = {
    "true positive": (SKY, "-"),
    "false positive": (VERMILION, "-."),
    "poorly placed": ("white", ":"),
    "missed": (YELLOW, "--"),
}
OUTLINED = [withStroke(linewidth=2.4, foreground="black", alpha=0.6)]  # shows on any picture
LONGEST_SIDE = 900
MOST_LABELS = 25
MOST_SHAPES = 300
MOST_PANELS = 6
PICTURE_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "JPEG2000")


def open_picture(run: Run, row: int, folder: Path | None) -> Image.Image | None:
    """The image upright and reduced, or None. A file name in the labels cannot lead out of the folder."""
    folder, name = folder or run.images.folder, run.images.names[row]
    inside = [each for each in (name, base_name(name)) if not Path(each).anchor and ".." not in each.split("/")]
    for each in inside if folder else ():
        try:
            if not (path := on_disk(Path(folder or ""), each)).is_file():
                continue
            with Image.open(path, formats=PICTURE_FORMATS) as picture:
                picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
                return ImageOps.exif_transpose(picture).convert("RGB")
        except (OSError, ValueError, SyntaxError, ImportError, Image.DecompressionBombError):
            continue
    return None


def overlay(diagnostics: Diagnostics, image: int | str, images: str | Path | None = None) -> Figure:
    """One image, by row or file name, with its hits, false positives and misses; on grey if its picture is missing."""
    run = diagnostics.run
    rows = [image] if isinstance(image, int) else NameIndex(run.images.names).find(image)
    if len(rows) != 1:
        raise ValueError(f"{image!r} is not exactly one image of the run")
    row, (hits, false, missed) = rows[0], diagnostics.at_threshold.above(diagnostics.conf)
    misplaced = diagnostics.error_kinds.kind == POORLY_PLACED
    layers = zip(
        KINDS, [run.detections] * 3 + [run.objects], (hits, false & ~misplaced, false & misplaced, missed), strict=True
    )
    chosen = [(kind, shapes, np.flatnonzero(mask & (shapes.image == row))) for kind, shapes, mask in layers]
    reach = np.concatenate([shapes.boxes[own, :2] + shapes.boxes[own, 2:] for _, shapes, own in chosen]).max(
        axis=0, initial=1
    )
    width, height = run.images.sizes[row] if run.images.sizes[row].all() else reach
    size = int(width), int(height)
    picture = open_picture(run, row, Path(images) if images else None)

    title = label(base_name(run.images.names[row])) + ("" if picture else " (picture not found)")
    names = {key: label(run.classes.names[key]) for _, shapes, own in chosen for key in shapes.label[own].tolist()}
    with new_figure(6, 0.7 + float(np.clip(6 * height / width, 2, 6)), [title, *names.values()]) as figure:
        axes = figure.subplots()
        axes.imshow(np.asarray(picture or Image.new("RGB", (1, 1), "#606060")), extent=(0, width, height, 0))
        labelled = sum(len(own) for kind, _, own in chosen if kind != "true positive") <= MOST_LABELS
        for kind, shapes, own in chosen:
            texts = [names[key] for key in shapes.label[own].tolist()] if labelled and kind != "true positive" else []
            _draw_outlines(axes, TASKS[run.task].outlines(shapes, own[:MOST_SHAPES]), texts, *KINDS[kind])
            TASKS[run.task].draw(axes, shapes, own[:MOST_SHAPES], KINDS[kind][0], size, max(size) // LONGEST_SIDE + 1)
        axes.set(xlim=(0, width), ylim=(height, 0), title=title)
        axes.set_axis_off()
        handles = [Line2D([], [], color=colour, linestyle=style, linewidth=2) for colour, style in KINDS.values()]
        legend(
            figure,
            handles,
            [f"{len(own)} {kind}" for kind, _, own in chosen],
            loc="outside lower center",
            ncols=4,
            frameon=True,
            facecolor="#404040",
            labelcolor="white",
        )
    return figure


def _draw_outlines(axes: Axes, outlines: Floats, texts: Sequence[str], colour: str, style: str) -> None:
    for corners in outlines:
        line = {"edgecolor": colour, "linestyle": style, "linewidth": 1.4, "path_effects": OUTLINED}
        axes.add_patch(Polygon(corners, fill=False, in_layout=False, **line))  # type: ignore[arg-type]
    for corners, text in zip(outlines, texts, strict=False):
        background = {"facecolor": colour, "edgecolor": "none", "pad": 0.8, "alpha": 0.85}
        x, y = corners[corners.sum(axis=1).argmin()].clip(min=0)
        axes.text(x, y, text, fontsize=6, va="top", bbox=background, clip_on=True, in_layout=False)


def _rectangle(axes: Axes, box: Floats, **style: Any) -> Rectangle:
    patch = Rectangle((box[0], box[1]), box[2], box[3], in_layout=False, **style)
    axes.add_patch(patch)
    return patch


def _frame(axes: Axes) -> None:
    axes.margins(0.22)
    axes.autoscale_view()
    axes.set_aspect("equal", adjustable="datalim")
    axes.yaxis.set_inverted(True)


def two_boxes(first: Sequence[float] | Any, second: Sequence[float] | Any) -> Figure:
    """Two xyxy boxes, what they share, and all five overlap measures."""
    pair = torch.stack(
        [torch.tensor([float(value) for value in each], dtype=torch.float64) for each in (first, second)]
    )
    corners = pair.numpy()
    near, far = corners[:, :2].max(axis=0), corners[:, 2:].min(axis=0)
    with new_figure(6, 3.2) as figure:
        axes = figure.subplots()
        shared = _rectangle(axes, np.r_[near, np.maximum(far - near, 0)], facecolor=FAINT)
        styles = zip(from_corners(corners), (BLUE, ORANGE), ("-", "--"), strict=True)
        boxes = [
            _rectangle(axes, box, edgecolor=colour, linestyle=style, linewidth=2, fill=False)
            for box, colour, style in styles
        ]
        _frame(axes)
        axes.set_title("   ".join(f"{name} {measure(pair[0], pair[1]):.3f}" for name, measure in MEASURES.items()))
        legend(figure, [*boxes, shared], ["first", "second", "shared"], loc="outside lower center", ncols=3)
    return figure


def witness(found: Witness) -> Figure:
    """A witness's boxes, a panel for each image."""
    run, count = found.run, min(len(found.run.images), MOST_PANELS)
    names, titles = [label(name) for name in run.classes.names], [label(name) for name in run.images.names[:count]]
    with new_figure(max(6.5, 3.5 * count), 3.8, [*names, *titles]) as figure:
        for image, axes in enumerate(figure.subplots(1, count, squeeze=False)[0]):
            for shapes, colour, style in ((run.objects, BLUE, "-"), (run.detections, ORANGE, "--")):
                for place, row in enumerate(np.flatnonzero(shapes.image == image)):
                    box, is_object = shapes.boxes[row], shapes is run.objects
                    crowd = is_object and run.objects.crowd[row]
                    _rectangle(
                        axes,
                        box,
                        edgecolor=colour,
                        linestyle=style,
                        linewidth=2,
                        fill=False,
                        hatch="/" if crowd else None,
                    )
                    text = names[shapes.label[row]] + (
                        " crowd" * bool(crowd) if is_object else f", score {run.detections.scores[row]:g}"
                    )
                    if not TASKS[run.task].only_boxes:
                        TASKS[run.task].draw(axes, shapes, np.array([row]), colour, tuple(run.images.sizes[image]), 1)
                    corner, line = (box[0], box[1] + box[3] * (not is_object)), 10 * (place % 3)
                    if place < MOST_PANELS:
                        axes.annotate(
                            text,
                            corner,
                            xytext=(0, 4 + line if is_object else -11 - line),
                            textcoords="offset points",
                            color=INK,
                            fontsize=8,
                        )
            _frame(axes)
            axes.set_title(titles[image])
        handles = [Line2D([], [], color=BLUE), Line2D([], [], color=ORANGE, linestyle="--")]
        legend(figure, handles, ["object", "detection"], loc="outside lower center", ncols=2)
        if worst := found.disagreement:
            figure.suptitle(
                "{}: the function gives {}, pycocotools {}".format(
                    worst.quantity, *distinguishable(worst.engine, worst.official)
                )
            )
    return figure
