"""Digests of a run's converted content. They do not change with line ends, file layout or the machine."""

import hashlib
from collections.abc import Iterator
from dataclasses import fields

import msgspec
import numpy as np

from cocoeval_bridge.core.ragged import Ints, offsets_of
from cocoeval_bridge.core.run import Run, Shapes
from cocoeval_bridge.core.written import items_at

_ENCODER = msgspec.msgpack.Encoder(enc_hook=np.ndarray.tolist)
# What a record's digests cover. To change the bytes for a run that a release could read needs a new format version.
_COLUMNS = ("label", "boxes", "area", "crowd", "ignore", "scores", "keypoints", "corners")


def digest(*parts: object) -> str:
    """SHA-256 of plain values and byte strings."""
    total = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes | memoryview) else _ENCODER.encode(part)
        total.update(len(data).to_bytes(8, "little"))
        total.update(data)
    return total.hexdigest()


def run_digest(run: Run) -> str:
    """Of all that pycocotools is given."""
    columns = [getattr(side, each.name) for side in (run.objects, run.detections) for each in fields(side)]
    parts = (each.tobytes() if isinstance(each, np.ndarray) else each and each.source for each in columns)
    listing = (
        run.task,
        run.benchmark,
        run.images.ids,
        run.images.sizes,
        run.images.checks,
        run.classes.ids,
        run.classes.names,  # VisDrone's rules go by them
        run.sigmas,
        run.source.result_boxes,
    )
    return digest(listing, *parts)


def image_digests(run: Run, shapes: Shapes) -> Iterator[str]:
    """For each image in turn, a digest of its size and its rows of `shapes`."""
    order: Ints = np.argsort(shapes.image, kind="stable")
    named = {name: column for name in _COLUMNS if (column := getattr(shapes, name, None)) is not None}
    if "ignore" in named and "keypoints" not in named and not named["ignore"].any():
        del named["ignore"]  # format version 1 has this column for keypoints alone
    columns = [column[order] for column in named.values()]
    table = np.column_stack([each.reshape(len(order), int(np.prod(each.shape[1:]))) for each in columns]) + 0.0
    table, cuts = (
        np.ascontiguousarray(table, "<f8"),
        offsets_of(np.bincount(shapes.image, minlength=len(run.images))).tolist(),
    )
    checks = run.images.checks if shapes is run.objects else ()
    for image, (size, start, stop) in enumerate(zip(run.images.sizes.tolist(), cuts, cuts[1:], strict=False)):
        masks = shapes.masks and items_at(shapes.masks.source, order[start:stop])
        yield digest(size, table[start:stop].tobytes(), masks, *checks[image : image + 1])
