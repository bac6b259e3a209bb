"""An imitation of the masks that the YOLO trainers score, from the labels and the saved predictions."""

from dataclasses import replace

import numpy as np

from cocoeval_bridge.core.masks.rle import counts_of
from cocoeval_bridge.core.masks.segmentations import Masks, decode
from cocoeval_bridge.core.masks.sources import Rle
from cocoeval_bridge.core.masks.spans import MASK_SHIFT, Spans
from cocoeval_bridge.core.ragged import Floats, Ints, batches_at, expand, offsets_of, rows_by_key
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.engine.conventions.ultralytics import MASK_RATIO

BATCH_SPANS = 300_000
PROBES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])


def as_trainer_sees(run: Run, input_size: int) -> Run:
    objects = replace(run.objects, masks=_coarse_labels(run, input_size))
    return replace(run, objects=objects, detections=replace(run.detections, masks=_unshrunk(run, input_size)))


def _unshrunk(run: Run, input_size: int) -> Masks:
    """Saving enlarges a mask bilinearly and keeps what is wholly inside, which costs half an input pixel all round."""
    masks, sizes = run.detections.masks, run.images.sizes[run.detections.image]
    assert masks is not None
    reach = np.ceil(sizes.max(axis=1) / input_size / 2 - 0.5).astype(np.int64)
    if not reach.any():
        return masks
    parts = []
    for rows in batches_at(offsets_of(np.diff(masks.spans.offsets) * (2 * reach + 1)), BATCH_SPANS):
        mask, index = expand(masks.spans.offsets[rows], np.diff(masks.spans.offsets)[rows])
        (start, end), (width, height), grow = masks.spans.bounds[index].T, sizes[rows][mask].T, reach[rows][mask]
        taller = np.column_stack([start - np.minimum(grow, start % height), end + np.minimum(grow, -end % height)])
        span, shift = expand(-grow, 2 * grow + 1)
        wider = (taller[span] + (shift * height[span])[:, None]).clip(0, (width * height)[span, None])
        kept = wider[:, 0] < wider[:, 1]
        parts.append(Spans.unite(*(wider + (mask[span, None] << MASK_SHIFT))[kept].T, sizes[rows, 1]))
    return replace(masks, spans=Spans.join(parts))


def _coarse_labels(run: Run, input_size: int) -> Masks:
    """The labels drawn on one coarse index map for each image, then enlarged bilinearly again."""
    masks = run.objects.masks
    assert masks is not None
    source = list(masks.source)
    for image, rows in enumerate(rows_by_key(run.objects.image, len(run.images))):
        rows = rows[~run.objects.crowd[rows]]
        size = run.images.sizes[image]
        cell = MASK_RATIO * size.max() / input_size
        x, y = ((np.arange(np.ceil(side / cell)) + 0.5) * cell for side in size)
        # A cell is set if the label touches its two middle input pixels, so four points around its centre stand for it.
        across = (x + PROBES[:, :1] * cell / MASK_RATIO).clip(0, size[0] - 1).astype(np.int64)
        down = (y + PROBES[:, 1:] * cell / MASK_RATIO).clip(0, size[1] - 1).astype(np.int64)
        owner = np.full((len(y), len(x)), -1)
        for row in rows[np.argsort(-masks.spans.area[rows], kind="stable")]:
            columns, lines = _cells_around(masks.spans.boxes[row], cell, owner.shape)
            pixels = across[:, None, columns] * size[1] + down[:, lines, None]
            owner[lines, columns][_covers(masks.spans, row, pixels).any(axis=0)] = row
        for row in rows:
            columns, lines = _cells_around(masks.spans.boxes[row], cell, owner.shape)
            source[row] = _enlarged(owner[lines, columns] == row, columns, lines, cell, size)
    return decode(source, run.images.sizes[run.objects.image])[0]


def _cells_around(box: Floats, cell: float, shape: tuple[int, ...]) -> tuple[slice, slice]:
    columns, lines = (
        slice(max(int(box[axis] / cell) - 1, 0), min(int((box[axis] + box[axis + 2]) / cell) + 2, shape[1 - axis]))
        for axis in (0, 1)
    )
    return columns, lines


def _covers(spans: Spans, row: int, pixels: Ints) -> np.ndarray:
    return np.searchsorted(spans.bounds[spans.offsets[row] : spans.offsets[row + 1]].ravel(), pixels, "right") % 2 == 1


def _enlarged(coarse: np.ndarray, columns: slice, lines: slice, cell: float, size: Ints) -> Rle:
    def weights(cells: slice, side: int) -> tuple[int, Floats]:
        pixels = np.arange(int(cells.start * cell), min(int(np.ceil(cells.stop * cell)), side))
        place = np.clip((pixels + 0.5) / cell - 0.5, cells.start, cells.stop - 1)
        return int(cells.start * cell), np.maximum(1 - np.abs(place[:, None] - np.arange(cells.start, cells.stop)), 0)

    width, height = size.tolist()
    (left, across), (top, down) = weights(columns, width), weights(lines, height)
    strip = np.zeros((height, len(across)), bool, order="F")
    strip[top : top + len(down)] = down @ coarse @ across.T > 0.5
    counts = counts_of(strip)
    counts[0] += left * height
    rest = (width - left - len(across)) * height
    counts[-1:] = [counts[-1] + rest] if len(counts) % 2 else [counts[-1], rest]
    return Rle((height, width), counts)
