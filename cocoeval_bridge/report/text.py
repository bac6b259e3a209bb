"""Numbers and users' text, made fit to show."""

import math
import numbers
import re
from typing import Any

UNDEFINED = "–"
# Control characters move a terminal's cursor, and the bidirectional ones reorder what is around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line, with control characters spelled out."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def cell_text(value: Any, digits: int = 4) -> str:
    """A table cell: a score to `digits` places, a count with separators, a dash for what is undefined."""
    if isinstance(value, str):
        return printable(value)
    if type(value).__name__.startswith("bool"):
        return "yes" if value else "no"
    if value is None or math.isnan(value):
        return UNDEFINED
    if isinstance(value, numbers.Integral) or abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.{digits}f}"


def signed(value: float) -> str:
    """A change; one too small for four places keeps its size."""
    return "0" if abs(value) < 1e-14 else f"{value:+.4f}" if abs(value) >= 5e-5 else f"{value:+.1e}"


def span(interval: tuple[float, float] | None) -> str:
    return UNDEFINED if interval is None else f"{interval[0]:.4f} to {interval[1]:.4f}"
