"""Image sizes from the files' headers."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image

from cocoeval_bridge.findings import Findings
from cocoeval_bridge.segments import Ints

QUARTER_TURNS = (5, 6, 7, 8)


def image_sizes(paths: Sequence[str], names: Sequence[str], findings: Findings) -> Ints:
    """[N, 2] width and height of each picture as it is shown, after EXIF rotation."""
    with _headers_only():
        sizes = np.array([_upright_size(path) for path in paths], np.int64).reshape(-1, 2)
    message = "cannot be opened as an image, so its size is unknown. Replace it, or take it out of the split."
    findings.add_at("unreadable-file", np.flatnonzero(sizes[:, 0] == 0), names.__getitem__, message)
    return sizes


def _upright_size(path: str) -> tuple[int, int]:
    try:
        with Image.open(path) as image:
            exif = Image.Image.getexif(image)  # PNG's own method would decode the pixels
            width, height = image.size
            if image.format == "TIFF":  # newer Pillows have already turned its size
                width, height = exif[ExifTags.Base.ImageWidth], exif[ExifTags.Base.ImageLength]
            return (height, width) if exif.get(ExifTags.Base.Orientation) in QUARTER_TURNS else (width, height)
    except (OSError, ValueError, SyntaxError, KeyError, ImportError):  # Ultralytics makes Pillow try a plugin
        return 0, 0


@contextmanager
def _headers_only() -> Iterator[None]:
    """No pixel is decoded, so Pillow's guard against huge images has nothing to guard."""
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = limit
