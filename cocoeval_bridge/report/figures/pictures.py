"""Boxes, masks and keypoints drawn where they lie."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from PIL import Image

from cocoeval_bridge.analysis import examples
from cocoeval_bridge.analysis.examples import Example
from cocoeval_bridge.analysis.overlap import MEASURES
from cocoeval_bridge.audit.witness import Witness
from cocoeval_bridge.core.boxes import from_corners
from cocoeval_bridge.core.file_names import base_name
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
from cocoeval_bridge.report.photos import canvas_size, open_picture
from cocoeval_bridge.tasks import TASKS
from cocoeval_bridge.workflows.diagnose import Diagnostics

STYLES: dict[str, tuple[str, Any]] = {
    examples.HIT: (SKY, "-"),
    examples.FALSE: (VERMILION, "-."),
    examples.WRONG_CLASS: ("#FF5CE1", (0, (1, 1))),
    examples.POORLY_PLACED: ("#FFFFFF", ":"),
    examples.MISSED: (YELLOW, "--"),
}
OUTLINED = [withStroke(linewidth=2.4, foreground="black", alpha=0.6)]  # shows on any picture
MOST_LABELS = 25
MOST_SHAPES = 300
MOST_PANELS = 6
MOST_WITNESS_LABELS = 6  # for an image's objects, and again for its detections


def legend_lines(shown: Sequence[Example]) -> dict[str, str]:
    """By outcome. The count of false positives holds their kinds too, so that it is the tables' FP."""
    counts = Counter(each.outcome for each in shown)
    counts[examples.FALSE] = sum(each.is_false for each in shown)
    return {each: f"{'of them ' * (each in examples.FALSE_KINDS.values())}{counts[each]} {each}" for each in STYLES}


def overlay(diagnostics: Diagnostics, image: int | str, images: str | Path | None = None) -> Figure:
    """One image, by row or file name, with its hits, false positives and misses; on grey if its picture is missing."""
    run = diagnostics.run
    rows = [image] if isinstance(image, int) else NameIndex(run.images.names).find(image)
    if len(rows) != 1:
        raise ValueError(f"{image!r} is not exactly one image of the run")
    row = rows[0]
    shown = [each for each in diagnostics.examples.on_image(row) if each.outcome in STYLES]
    width, height = size = canvas_size(run, row)
    picture = open_picture(run, row, Path(images) if images else None)

    title = label(base_name(run.images.names[row])) + ("" if picture else " (picture not found)")
    wrong = [each for each in shown if each.outcome != examples.HIT]
    named = [(each, label(str(each))) for each in wrong] if len(wrong) <= MOST_LABELS else []
    with new_figure(6, 0.9 + float(np.clip(6 * height / width, 2, 6)), [title, *(text for _, text in named)]) as figure:
        axes = figure.subplots()
        axes.imshow(np.asarray(picture or Image.new("RGB", (1, 1), "#606060")), extent=(0, width, height, 0))
        for outcome in dict.fromkeys(each.outcome for each in shown):
            own, (colour, style) = [each for each in shown if each.outcome == outcome][:MOST_SHAPES], STYLES[outcome]
            frames = TASKS[run.task].outlines(own[0].shapes, np.array([each.row for each in own]))
            line: dict[str, Any] = {"edgecolors": colour, "linestyles": [style], "path_effects": OUTLINED}
            axes.add_collection(PolyCollection(list(frames), facecolors="none", linewidths=1.4, **line), autolim=False)
            _draw_strokes(
                axes, [part for each in own for part in TASKS[run.task].strokes(each.shapes, each.row, size)], colour
            )
        for each, text in named:  # a miss is named at its bottom, so that a detection on it does not hide that
            left, top, _, tall = each.shapes.boxes[each.row].clip(min=0)
            at = (top + tall, "bottom") if each.outcome == examples.MISSED else (top, "top")
            background = {"facecolor": STYLES[each.outcome][0], "edgecolor": "none", "pad": 0.8, "alpha": 0.85}
            axes.text(left, at[0], text, fontsize=6, va=at[1], bbox=background, clip_on=True, in_layout=False)
        axes.set(xlim=(0, width), ylim=(height, 0), title=title)
        axes.set_axis_off()
        handles = [Line2D([], [], color=colour, linestyle=style, linewidth=2) for colour, style in STYLES.values()]
        dark = {"frameon": True, "facecolor": "#404040", "labelcolor": "white"}
        legend(figure, handles, list(legend_lines(shown).values()), loc="outside lower center", ncols=3, **dark)
    return figure


def _draw_strokes(axes: Axes, strokes: Sequence[Floats], colour: str) -> None:
    if lines := [each for each in strokes if len(each) > 1]:
        axes.add_collection(LineCollection(lines, colors=colour, linewidths=1))
    if dots := [each[0] for each in strokes if len(each) == 1]:
        x, y = np.transpose(dots)
        axes.scatter(x, y, s=9, color=colour, edgecolors="black", linewidths=0.3, zorder=3)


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
            _draw_witness_image(axes, run, image, names)
            _frame(axes)
            axes.set_title(titles[image])
        handles = [Line2D([], [], color=BLUE), Line2D([], [], color=ORANGE, linestyle="--")]
        legend(figure, handles, ["object", "detection"], loc="outside lower center", ncols=2)
        if worst := found.disagreement:
            own, official = distinguishable(worst.engine, worst.official)
            figure.suptitle(f"{worst.quantity}: the function gives {own}, pycocotools {official}")
    return figure


def _draw_witness_image(axes: Axes, run: Run, image: int, names: Sequence[str]) -> None:
    """Objects are named above their boxes and detections below, on three lines in turn so that names stay apart."""
    for shapes, colour, style in ((run.objects, BLUE, "-"), (run.detections, ORANGE, "--")):
        for place, row in enumerate(np.flatnonzero(shapes.image == image).tolist()):
            box, name, line = shapes.boxes[row], names[shapes.label[row]], 10 * (place % 3)
            is_crowd = shapes is run.objects and run.objects.crowd[row]
            hatch = "/" if is_crowd else None
            _rectangle(axes, box, edgecolor=colour, linestyle=style, linewidth=2, fill=False, hatch=hatch)
            _draw_strokes(axes, TASKS[run.task].strokes(shapes, row, canvas_size(run, image)), colour)
            if shapes is run.objects:
                text, y, rise = f"{name} crowd" if is_crowd else name, box[1], 4 + line
            else:
                text, y, rise = f"{name}, score {run.detections.scores[row]:g}", box[1] + box[3], -11 - line
            if place < MOST_WITNESS_LABELS:
                axes.annotate(text, (box[0], y), xytext=(0, rise), textcoords="offset points", color=INK, fontsize=8)
