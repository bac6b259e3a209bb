"""An imitation of the masks that the YOLO trainers score, from the labels and the saved predictions."""

from dataclasses import replace

import numpy as np

from cocoeval_bridge.core.cores import in_threads
from cocoeval_bridge.core.masks.segmentations import Masks
from cocoeval_bridge.core.masks.spans import MASK_SHIFT, Spans
from cocoeval_bridge.core.ragged import batches_at, offsets_of, owners
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.explain.coarse_labels import coarse_labels

BATCH_SPANS = 300_000


def as_trainer_sees(run: Run, input_size: int) -> Run:
    objects = replace(run.objects, masks=coarse_labels(run, input_size))
    return replace(run, objects=objects, detections=replace(run.detections, masks=_unshrunk(run, input_size)))


def _unshrunk(run: Run, input_size: int) -> Masks:
    """Saving enlarges a mask bilinearly and keeps what is wholly inside, which costs half an input pixel all round."""
    masks, sizes = run.detections.masks, run.images.sizes[run.detections.image]
    assert masks is not None
    reach = np.ceil(sizes.max(axis=1) / input_size / 2 - 0.5).astype(np.int64)
    if not reach.any():
        return masks

    def grown(rows: slice) -> Spans:
        spans, (width, height) = masks.spans, sizes[rows].T
        mask = owners(np.diff(spans.offsets[rows.start : rows.stop + 1]))
        start, end = spans.bounds[spans.offsets[rows.start] : spans.offsets[rows.stop]].T
        own_height, grow, origin, pixels = height[mask], reach[rows][mask], mask << MASK_SHIFT, (width * height)[mask]
        taller = start - np.minimum(grow, start % own_height), end + np.minimum(grow, -end % own_height)
        shifts = [np.clip(step, -grow, grow) * own_height for step in range(-reach[rows].max(), reach[rows].max() + 1)]
        starts, ends = (np.concatenate([np.clip(each + by, 0, pixels) + origin for by in shifts]) for each in taller)
        filled = starts < ends
        return Spans.unite(starts[filled], ends[filled], height)

    batches = list(batches_at(offsets_of(np.diff(masks.spans.offsets) * (2 * reach + 1)), BATCH_SPANS))
    return replace(masks, spans=Spans.join(in_threads(grown, batches), room=2 * len(masks.spans.bounds)))
