"""What all figures share: colours that colour-blind readers can tell apart, fonts for any script, and saving."""

import io
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font

from cocoeval_bridge.core.files import Content
from cocoeval_bridge.core.process_state import warnings_ignored
from cocoeval_bridge.report.text import printable, shortened

# Okabe and Ito's palette.
BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY, YELLOW = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
    "#F0E442",
)
COLOURS = (BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY)
LINE_STYLES = ("-", "--", ":", "-.")
INK, FAINT = "#222222", "#BBBBBB"
BASE_FONT = "DejaVu Sans"
LONGEST_LABEL = 28
STYLE: dict[Any, Any] = {
    "text.parse_math": False, "text.usetex": False, "font.size": 9, "axes.titlesize": 10, "axes.titlelocation": "left",
    "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False, "legend.fontsize": 8,
}  # fmt: skip
TRUE_TYPE: dict[Any, Any] = {"pdf.fonttype": 42, "ps.fonttype": 42}  # publishers refuse the default, Type 3
_DRAWING = threading.RLock()  # matplotlib's settings and fonts belong to the whole process


class _Figure(Figure):
    """The font type is read when saving, so it is set then: also for a figure that a user saves."""

    def savefig(self, *arguments: Any, **keywords: Any) -> None:
        with _DRAWING, matplotlib.rc_context(TRUE_TYPE):
            super().savefig(*arguments, **keywords)


@contextmanager
def new_figure(width: float, height: float, texts: Iterable[str] = ()) -> Iterator[Figure]:
    """A figure to draw on within the block, with fonts that cover `texts`."""
    families = dict.fromkeys([BASE_FONT, *filter(None, map(_family_with, sorted(set("".join(texts)))))])
    # matplotlib saves and restores the warning filters itself, which among threads is safe only within our block.
    with _DRAWING, warnings_ignored(), matplotlib.rc_context(STYLE | {"font.family": list(families)}):
        yield _Figure(figsize=(width, height), layout="constrained")


def label(text: str) -> str:
    """Short and printable. A character that no installed font has is spelled as its code, not drawn as a box."""
    text = shortened(printable(text), LONGEST_LABEL)
    return "".join(character if _family_with(character) else f"[{ord(character):X}]" for character in text)


def series_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": LINE_STYLES[index // len(COLOURS) % len(LINE_STYLES)]}


def legend(target: Any, handles: Sequence[Any], names: Sequence[str], **placement: Any) -> None:
    """With the names given outright, since matplotlib would hide one that starts with an underscore."""
    for text, name in zip(target.legend(handles, ["."] * len(names), **placement).get_texts(), names, strict=True):
        text.set_text(name)


def image_bytes(figure: Figure, kind: str = "png") -> bytes:
    stream = io.BytesIO()
    extra: dict[str, Any] = {"pdf": {"metadata": {"CreationDate": None}}, "jpg": {"pil_kwargs": {"quality": 82}}}
    with _DRAWING, warnings_ignored():  # crowded layouts warn, and still draw
        figure.savefig(stream, format=kind, dpi=130, **extra.get(kind, {}))
    return stream.getvalue()


def in_both_formats(name: str, figure: Figure) -> dict[str, Content]:
    png = image_bytes(figure)
    figure.set_layout_engine("none")  # it is laid out now, and doing so again is half the cost of a save
    return {f"{name}.png": png, f"{name}.pdf": image_bytes(figure, "pdf")}


@cache
def _family_with(character: str) -> str | None:
    if character.isascii():
        return BASE_FONT
    return next((family for family, font in _fonts() if font.get_char_index(ord(character))), None)


@cache
def _fonts() -> list[tuple[str, FT2Font]]:
    """One upright font of each family, sans-serif first, with those newer than matplotlib's own list."""
    manager = font_manager.fontManager
    for path in set(font_manager.findSystemFonts()) - {entry.fname for entry in manager.ttflist}:
        with suppress(OSError, RuntimeError, ValueError):
            manager.addfont(path)
    regular = [
        entry
        for entry in manager.ttflist
        if entry.style == "normal" and entry.weight == 400 and "Last Resort" not in entry.name
    ]
    regular.sort(
        key=lambda entry: (entry.name != BASE_FONT, "Sans" not in entry.name, "Mono" in entry.name, entry.name)
    )
    fonts = {}
    for entry in regular:
        with suppress(OSError, RuntimeError, ValueError):
            if entry.name not in fonts and (font := FT2Font(entry.fname)).scalable:
                fonts[entry.name] = font
    return list(fonts.items())
