"""Image sizes from the files' headers."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from cocoeval_bridge.core.findings import Findings
from cocoeval_bridge.core.process_state import among_threads, warnings_ignored
from cocoeval_bridge.core.ragged import Ints

QUARTER_TURNS = (5, 6, 7, 8)
HEIC_PLUGINS = ("pi_heif", "pillow_heif")


def image_sizes(paths: Sequence[str], names: Sequence[str], findings: Findings) -> Ints:
    """[N, 2] width and height of each picture as it is shown, after EXIF rotation."""
    has_heic = any(path.lower().endswith((".heic", ".heif")) for path in paths)
    if has_heic:
        _teach_pillow_heic()
    with warnings_ignored():
        sizes = np.array([_size_or_zeros(path) for path in paths], np.int64).reshape(-1, 2)
    message = "cannot be opened as an image, so its size is unknown. Replace it, or take it out of the split."
    message += " HEIC needs `pip install pi-heif`." * has_heic
    findings.add_at("unreadable-file", np.flatnonzero(sizes[:, 0] == 0), names.__getitem__, message)
    return sizes


def _size_or_zeros(path: str) -> tuple[int, int]:
    try:
        if not Path(path).is_file():  # opening a named pipe would wait for ever
            return 0, 0
        with suppress(Image.DecompressionBombError):
            return _upright_size(path)
        with _any_size_allowed():
            return _upright_size(path)
    except (OSError, ValueError, SyntaxError, KeyError, ImportError):  # Ultralytics makes Pillow try a plugin
        return 0, 0


def _upright_size(path: str) -> tuple[int, int]:
    """Turned as OpenCV's decoder turns it: by EXIF alone. Pillow's `getexif` would also heed XMP."""
    with Image.open(path) as image:
        exif, (width, height) = Image.Exif(), image.size
        if image.format == "TIFF":  # newer Pillows have already turned its size
            exif = image.tag_v2  # type: ignore[attr-defined]
            width, height = exif[ExifTags.Base.ImageWidth], exif[ExifTags.Base.ImageLength]
        elif "exif" in image.info:
            with suppress(SyntaxError, struct.error):  # the decoder passes over damaged EXIF
                exif.load(image.info["exif"])
        return (height, width) if exif.get(ExifTags.Base.Orientation) in QUARTER_TURNS else (width, height)


def _teach_pillow_heic() -> None:
    for plugin in HEIC_PLUGINS:
        with suppress(ImportError):
            return import_module(plugin).register_heif_opener()
    return None


@among_threads
def _any_size_allowed() -> Iterator[None]:
    """No pixel is decoded here, so Pillow's guard against huge images has nothing to guard."""
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    yield
    Image.MAX_IMAGE_PIXELS = limit
