"""The segm task: masks, by the IoU of their pixels."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cocoeval_bridge.core.boxes import to_corners
from cocoeval_bridge.core.findings import Findings
from cocoeval_bridge.core.limits import MAX_MAGNITUDE, are_few
from cocoeval_bridge.core.masks.checks import NO_AREA, checked_masks
from cocoeval_bridge.core.masks.segmentations import Masks
from cocoeval_bridge.core.masks.sources import Rle, RleStrings, Segmentation
from cocoeval_bridge.core.ragged import Floats, Ints
from cocoeval_bridge.core.run import Detections, Shapes
from cocoeval_bridge.core.written import WrittenShapes, items_at
from cocoeval_bridge.tasks.base import Geometry, Task

OUTLINE_CELLS = 80  # a mask is outlined on a grid of up to this many cells a side


class MaskTask(Task):
    name, noun, plural = "segm", "mask", "masks"
    label_areas = "polygon areas"
    json_field, json_type = "segmentation", Rle | list[list[float]] | None
    json_form = "a list of polygons, or RLE"
    dict_key = "masks"
    needs_box = False
    overlap = "masks"
    knobs = ("coarse_masks",)

    def compact(self, values: list[Any]) -> Sequence[Any]:
        with suppress(AttributeError, TypeError):
            return RleStrings.of(values)
        return values

    def joined(self, parts: Sequence[Any]) -> Sequence[Any]:
        return RleStrings.join(parts) if set(map(type, parts)) == {RleStrings} else super().joined(parts)

    def geometry(self, written: WrittenShapes, sizes: Ints, point_count: int, findings: Findings) -> Geometry:
        source = written.json_values if written.json_values is not None else _as_segmentations(written)
        masks = checked_masks(source, sizes, written.place, findings)
        return Geometry({"masks": masks}, masks.spans.boxes, masks.spans.area)

    def usual_results(self, written: WrittenShapes, point_count: int, findings: Findings) -> WrittenShapes:
        values = written.json_values or ()
        empty = np.flatnonzero([each == [] for each in values] if self.is_sized_by_box(written) else ())
        if not len(empty) or not are_few(len(empty), len(written)):
            return written
        findings.add_at("degenerate-detections", empty, written.place, "an empty mask, which finds nothing.")
        return replace(written, json_values=[NO_AREA if each == [] else each for each in values])

    def rough_extent(self, written: WrittenShapes, largest_image: Ints, point_count: int, findings: Findings) -> Floats:
        stated = [each.size[::-1] if isinstance(each, Rle) else largest_image for each in written.json_values or ()]
        sizes = np.array(stated, np.float64).reshape(-1, 2).clip(0, MAX_MAGNITUDE).astype(np.int64)
        return self.geometry(written, sizes, point_count, findings).extent

    def is_sized_by_box(self, written: WrittenShapes) -> bool:
        values = written.json_values or ()
        return not isinstance(values, RleStrings) and list in map(type, values)  # polygons

    def own_area(self, shapes: Shapes) -> Floats:
        return _masks(shapes).spans.area

    def given_boxes(self, shapes: Shapes) -> Floats:
        return to_corners(_masks(shapes).spans.boxes if isinstance(shapes, Detections) else shapes.boxes)

    def arrays(self, shapes: Shapes) -> dict[str, NDArray[Any]]:
        return vars(_masks(shapes).spans)

    def json_columns(self, shapes: Shapes, rows: Ints, sizes: Ints | None = None) -> dict[str, Any]:
        masks = _masks(shapes)
        if sizes is not None:
            return {"segmentation": masks.take(rows).as_strings(sizes)}
        return {"segmentation": items_at(masks.source, rows)}

    def strokes(self, shapes: Shapes, row: int, size: tuple[int, int]) -> list[Floats]:
        from contourpy import contour_generator

        spans = _masks(shapes).spans
        left, top, width, height = spans.boxes[row].astype(int)
        if not width:
            return []
        step = max(width, height) // OUTLINE_CELLS + 1
        cells = spans.bitmap(row, *size)[top : top + height : step, left : left + width : step]
        lines = contour_generator(z=np.pad(cells, 1)).lines(0.5)
        return [(np.asarray(line) - 1) * step + (left + 0.5, top + 0.5) for line in lines]


def _masks(shapes: Shapes) -> Masks:
    assert shapes.masks is not None
    return shapes.masks


def _as_segmentations(written: WrittenShapes) -> list[Segmentation | None]:
    if written.polygons is None:
        return [None] * len(written)
    flat, cuts = written.polygons.points.ravel(), (2 * written.polygons.offsets).tolist()
    return [[flat[start:stop]] if start < stop else None for start, stop in pairwise(cuts)]
