"""Opening the pictures of a run."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from cocoeval_bridge.core.file_names import base_name, on_disk
from cocoeval_bridge.core.run import Run

LONGEST_SIDE = 900
PICTURE_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "JPEG2000")


def open_picture(run: Run, row: int, folder: Path | None, side: int = LONGEST_SIDE) -> Image.Image | None:
    """The image upright and reduced, or None. A file name in the labels cannot lead out of the folder."""
    folder, name = folder or run.images.folder, run.images.names[row]
    if folder is None:
        return None
    inside = [each for each in (name, base_name(name)) if not Path(each).anchor and ".." not in each.split("/")]
    for each in inside:
        try:
            if not (path := on_disk(Path(folder), each)).is_file():
                continue
            with Image.open(path, formats=PICTURE_FORMATS) as picture:
                picture.thumbnail((side, side))
                return ImageOps.exif_transpose(picture).convert("RGB")
        except (OSError, ValueError, SyntaxError, ImportError, Image.DecompressionBombError):
            continue
    return None


def canvas_size(run: Run, row: int) -> tuple[int, int]:
    """The image's size; where the labels state none, as far as its shapes reach."""
    if (size := run.images.sizes[row]).all():
        return int(size[0]), int(size[1])
    boxes = np.concatenate([each.boxes[each.image == row] for each in (run.objects, run.detections)])
    width, height = (boxes[:, :2] + boxes[:, 2:]).max(axis=0, initial=1)
    return int(width), int(height)
