"""Reading options' values, whether they come as Python's own or as the text of a command line."""

import ast
import math
import re
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from cocoeval_bridge.core.file_names import without_dots
from cocoeval_bridge.core.findings import ACCEPTABLE, refusal

MAX_GRID_STEPS = 200
MAX_BORDERS = 19
TRUE_WORDS, FALSE_WORDS = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


class Parser(NamedTuple):
    parse: Callable[[Any], Any]  # raises ValueError or TypeError
    wanted: str  # what it takes, in words

    @property
    def takes_path(self) -> bool:
        return self in (FILE, FILE_OR_NAMES)

    def read(self, name: str, value: Any) -> Any:
        try:
            return self.parse(value)
        except (ValueError, TypeError, OverflowError):
            # A flag has no value to get wrong, so that fault is always Python's.
            spelled = name if self is TRUTH_VALUE else f"--{name.replace('_', '-')}"
            raise refusal("bad-option", f"`{spelled}` takes {self.wanted}, not {value!r}.") from None


def one_of(choices: Iterable[str]) -> Parser:
    names = list(choices)
    return Parser(lambda value: names[names.index(str(value).lower())], "one of " + ", ".join(names))


def claims_in(value: Any) -> tuple[tuple[str, str], ...]:
    """(name, number) pairs. A number stays text, since its digits say how it was rounded.

    A bound keeps its sign before the number, as ("AP", ">=37").
    """
    if isinstance(value, str):
        value = map(_split_claim, value.split(","))
    pairs = value.items() if isinstance(value, Mapping) else value
    claims = tuple((str(name).strip(), str(claim).strip()) for name, claim in pairs)
    for _, claim in claims:
        _number(split_bound(claim)[1].removesuffix("%"), 0, 100)
    return claims


def _split_claim(text: str) -> list[str]:
    """At the "=", or before the sign of a bound."""
    return re.split("(?=[<>])", text) if "<" in text or ">" in text else text.split("=")


def split_bound(claim: str) -> tuple[str, str]:
    """A claim such as ">=37" as its sign and its number. A plain number has the sign "="."""
    sign = next((each for each in (">=", "<=", ">", "<") if claim.startswith(each)), "")
    return sign or "=", claim[len(sign) :].strip()


def key_values(settings: Iterable[str]) -> dict[str, Any]:
    """KEY=VALUE words, with numbers, booleans and lists read as such."""
    parsed = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise refusal("bad-option", f"{setting!r} is not of the form KEY=VALUE.")
        try:
            parsed[key] = ast.literal_eval(value.capitalize() if value.lower() in ("true", "false", "none") else value)
        except (ValueError, SyntaxError):
            parsed[key] = value
    return parsed


def _truth_value(value: Any) -> bool:
    """Also as a configuration file spells it: to Python, the text "false" is true."""
    word = str(value).strip().lower()
    if word not in TRUE_WORDS + FALSE_WORDS:
        raise ValueError
    return word in TRUE_WORDS


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return list(value) if isinstance(value, Iterable) else [value]


def _number(value: Any, low: float, high: float, whole: bool = False) -> float:
    number = float(value)
    if value is True or not low <= number <= high or (whole and not number.is_integer()):
        raise ValueError
    return int(number) if whole else number


def _numbers(value: Any, low: float, high: float, whole: bool = False) -> tuple[float, ...]:
    numbers = tuple(_number(item, low, high, whole) for item in _items(value))
    if not numbers:
        raise ValueError
    return numbers


def _steps(value: Any, low: float, high: float, whole: bool = False, most: int = MAX_GRID_STEPS) -> tuple[float, ...]:
    steps = tuple(sorted(set(_numbers(value, low, high, whole))))
    if len(steps) > most:
        raise ValueError
    return steps


def _codes(value: Any) -> tuple[str, ...]:
    return tuple(one_of(ACCEPTABLE).parse(code) for item in _items(value) for code in _items(item))


def _file_or_names(value: Any) -> Path | tuple[str, ...]:
    return FILE.parse(value) if isinstance(value, str | PathLike) else tuple(map(str, value))


def _classes(value: Any) -> tuple[str | int, ...]:
    """Python's numbers are indices. Text stays text, since only the run can tell whether "3" is a name."""
    items = value.strip().strip("[]").split(",") if isinstance(value, str) else _items(value)
    chosen = tuple(each.strip() if isinstance(each, str) else int(_number(each, 0, 2**31, True)) for each in items)
    if not chosen or "" in chosen:
        raise ValueError
    return chosen


TEXT = Parser(str, "a name")
FILE = Parser(lambda value: without_dots(Path(value)).absolute(), "a file")  # the working folder may change later
FILE_OR_NAMES = Parser(_file_or_names, "a file, or in Python a list of names")
CLASSES = Parser(_classes, "class names or indices, such as person,car or 0,2")
TRUTH_VALUE = Parser(_truth_value, "True or False")
POSITIVE = Parser(lambda value: _number(value, 1e-9, 1e9), "a positive number")
FROM_ZERO = Parser(lambda value: _number(value, 0, math.inf), "a number from 0")
POINTS = Parser(lambda value: _number(value, 0, 100), "points of AP from 0 to 100, such as 0.5")
SEED = Parser(lambda value: _number(value, 0, 2**53, True), "a whole number from 0")
REPLICATES = Parser(lambda value: _number(value, 0, 100_000, True), "a number of replicates up to 100,000")
INPUT_SIZE = Parser(lambda value: _number(value, 32, 16384, True), "a size from 32 to 16,384 pixels")
SIGMAS = Parser(lambda value: _numbers(value, 1e-9, 1e9), "one positive number for each keypoint")
CAPS = Parser(lambda value: _steps(value, 1, 2**31 - 2, True), "positive whole numbers such as 1,10,100")
THRESHOLDS = Parser(
    lambda value: _steps(value, 0, 1), f"up to {MAX_GRID_STEPS} thresholds from 0 to 1, such as 0.5,0.75"
)
BORDERS = Parser(
    lambda value: _steps(value, 1e-3, 1e5, most=MAX_BORDERS), f"up to {MAX_BORDERS} borders in pixels, such as 16,32,96"
)
CODES = Parser(_codes, one_of(ACCEPTABLE).wanted)
CLAIMS = Parser(claims_in, "claims such as AP=37.3,AP50>=52")
