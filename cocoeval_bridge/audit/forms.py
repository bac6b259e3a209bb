"""The forms in which a user's mAP code can take a run."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from cocoeval_bridge.core.boxes import box_area, from_corners, to_corners
from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.limits import MAX_BITMAP_BYTES
from cocoeval_bridge.core.ragged import Ints, rows_by_key
from cocoeval_bridge.core.run import Run, Shapes
from cocoeval_bridge.formats.coco.export import ground_truth_json, results_in_parts
from cocoeval_bridge.tasks import TASKS

SIGNATURES = {
    "dicts": "(predictions, targets): lists with a dict of tensors for each image, as torchmetrics takes",
    "rows": "(predictions, targets): lists with a tensor for each image, of rows `x1 y1 x2 y2 score class` and "
    "`class x1 y1 x2 y2`",
    "files": "(ground truth, predictions): the paths of two COCO JSON files",
}
Arguments = tuple[list[Any], Callable[[], bool]]  # and the test of whether a call has left them as they were


class Form(NamedTuple):
    kind: Literal["dicts", "rows", "files", "folders"] = "dicts"  # YOLO folders are for commands alone
    numpy: bool = False  # arrays in place of tensors
    swapped: bool = False  # its two arguments come the other way round

    def __str__(self) -> str:
        return self.kind + (" of NumPy arrays" if self.numpy else "") + (", in the other order" if self.swapped else "")

    @property
    def states_crowds_and_areas(self) -> bool:
        return self.kind in ("dicts", "files")

    def as_given(self, run: Run) -> Run:
        """The run as code of this form can know it. From corners, (x + w) - x need not be w in floating point."""
        if self.kind == "files" or not TASKS[run.task].only_boxes:
            return run
        objects, detections = (from_corners(to_corners(each.boxes)) for each in (run.objects, run.detections))
        area = run.objects.area if self.states_crowds_and_areas else box_area(objects)
        return replace(
            run,
            objects=replace(run.objects, boxes=objects, area=area),
            detections=replace(run.detections, boxes=detections, area=box_area(detections)),
        )

    @contextmanager
    def arguments(self, run: Run) -> Iterator[Arguments]:
        order = slice(None, None, -1 if self.swapped else 1)
        if self.kind in ("dicts", "rows"):
            sides, are_untouched = _in_memory(run, self)
            yield sides[order], are_untouched
            return
        with tempfile.TemporaryDirectory(prefix="bridge-candidate-") as folder:
            paths = (_coco_files if self.kind == "files" else _yolo_folders)(run, Path(folder))
            yield list(map(str, paths))[order], lambda: True


DICTS = Form()


def _in_memory(run: Run, form: Form) -> Arguments:
    """The predictions and the targets, each a list with a dict or a table for each image."""
    import torch

    def by_image(column: np.ndarray, counts: Ints) -> Sequence[Any]:
        """Views, so that a function which writes into one changes `column`."""
        return np.split(column, counts.cumsum()[:-1]) if form.numpy else torch.from_numpy(column).split(counts.tolist())

    sides: list[list[Any]] = []
    handed_out = []  # each copy, with the column and the order that it was made from
    for shapes, columns in zip((run.detections, run.objects), _columns(run, form), strict=True):
        order, counts = np.argsort(shapes.image, kind="stable"), np.bincount(shapes.image, minlength=len(run.images))
        copies = {name: column[order] for name, column in columns.items()}
        handed_out += [(copies[name], column, order) for name, column in columns.items()]
        parts = {name: by_image(column, counts) for name, column in copies.items()}
        if shapes.masks:
            parts["masks"] = [each if form.numpy else torch.from_numpy(each) for each in _bitmaps(run, shapes)]
        if form.kind == "rows":
            sides.append(list(parts["rows"]))
        else:
            sides.append([dict(zip(parts, each, strict=True)) for each in zip(*parts.values(), strict=True)])
    before = _arrays_in(sides)

    def are_untouched() -> bool:
        after = _arrays_in(sides)
        same_objects = len(before) == len(after) and all(one is other for one, other in zip(before, after, strict=True))
        return same_objects and all(np.array_equal(copy, column[order]) for copy, column, order in handed_out)

    return sides, are_untouched


def _columns(run: Run, form: Form) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """All that the predictions and the targets hold but masks, for the whole run."""
    task, found, objects = TASKS[run.task], run.detections, run.objects
    found_boxes, own_boxes = task.given_boxes(found), task.given_boxes(objects)
    if form.kind == "rows":
        return (
            {"rows": np.column_stack([found_boxes, found.scores, found.label])},
            {"rows": np.column_stack([objects.label, own_boxes])},
        )
    predictions = {"boxes": found_boxes, "scores": found.scores, "labels": found.label}
    targets = {"boxes": own_boxes, "labels": objects.label, "iscrowd": objects.crowd * 1, "area": objects.area}
    for columns, shapes in ((predictions, found), (targets, objects)):
        if shapes.keypoints is not None:
            columns["keypoints"] = shapes.keypoints
    return predictions, targets


def _arrays_in(sides: list[list[Any]]) -> list[Any]:
    return [
        each for side in sides for image in side for each in (image.values() if isinstance(image, dict) else [image])
    ]


def _bitmaps(run: Run, shapes: Shapes) -> Iterator[np.ndarray]:
    """bool [masks, height, width] for each image."""
    assert shapes.masks is not None
    if (size := int(run.images.sizes[shapes.image].prod(axis=1).sum())) > MAX_BITMAP_BYTES:
        remedy = "Give the function part of the run with `--subset`, or let it take files."
        raise refusal("over-limit", f"As bitmaps, the masks would take {size / 1e9:.0f} GB. {remedy}")
    for (width, height), rows in zip(
        run.images.sizes.tolist(), rows_by_key(shapes.image, len(run.images)), strict=True
    ):
        bitmaps = [shapes.masks.spans.bitmap(row, width, height) for row in rows.tolist()]
        yield np.array(bitmaps, bool, order="C").reshape(len(rows), height, width)


def _coco_files(run: Run, folder: Path) -> list[Path]:
    truth, results = folder / "ground_truth.json", folder / "predictions.json"
    truth.write_bytes(ground_truth_json(run))
    with results.open("wb") as file:
        file.writelines(results_in_parts(run, for_plain_loading=True))
    return [truth, results]


def _yolo_folders(run: Run, folder: Path) -> list[Path]:
    """A file for each image, numbered in the run's order.

    The fractions are of a square whose side is a power of two. Dividing by that rounds nothing and changes no IoU.
    """
    sides = {"labels": run.objects, "predictions": run.detections}
    side = 2 ** np.ceil(np.log2(max(to_corners(each.boxes).max(initial=1) for each in sides.values())))
    for name, shapes in sides.items():
        (folder / name).mkdir()
        table = np.column_stack([shapes.boxes[:, :2] + shapes.boxes[:, 2:] / 2, shapes.boxes[:, 2:]]) / side
        table = np.column_stack([table, run.detections.scores]) if shapes is run.detections else table
        for image, rows in enumerate(rows_by_key(shapes.image, len(run.images))):
            lines = (f"{shapes.label[row]} {' '.join(map(repr, table[row].tolist()))}\n" for row in rows)
            (folder / name / f"{image:07d}.txt").write_text("".join(lines))
    return [folder / name for name in sides]
