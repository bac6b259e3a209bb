"""`--subset`: scoring some of a run's images."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from cocoeval_bridge.core.findings import listed, refusal
from cocoeval_bridge.core.options import AnyPath
from cocoeval_bridge.core.ragged import Ints
from cocoeval_bridge.core.run import Images
from cocoeval_bridge.formats.syntax.text import read_lines
from cocoeval_bridge.loading.image_join import NameIndex, fits_by_id


def listed_images(subset: AnyPath | Sequence[str], images: Images, has_own_ids: bool) -> Ints:
    """The images that `--subset` lists, by name or, in COCO ground truth, by id."""
    if isinstance(subset, str | PathLike):
        name, lines = Path(subset).name, read_lines(Path(subset))
    else:
        name, lines = "list", list(subset)
    index = NameIndex(images.names)
    fits = [index.find(line) for line in lines]
    if has_own_ids and all(by_id := fits_by_id(images.ids, lines)):
        if all(fits) and sorted(fits) != sorted(by_id):
            message = "could list image ids or stems. List file names with their suffix."
            raise refusal("ambiguous-image", f"The `--subset` {name} {message}")
        fits = by_id
    if not lines or (unclear := [line for line, rows in zip(lines, fits, strict=True) if len(rows) != 1]):
        what = f"{listed(unclear)} is not exactly one image of the ground truth" if lines else "it lists no image"
        raise refusal("bad-option", f"`--subset` {name}: {what}. List one file name, stem or id a line.")
    return np.unique([rows[0] for rows in fits])
