"""Every choice that a user can make about reading and scoring a run, checked once."""

import ast
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args

from cocoeval_bridge.findings import ACCEPTABLE, refusal
from cocoeval_bridge.result import ALL_AREAS, NO_CAP, Grid
from cocoeval_bridge.run import Task

CategoryIds = Literal["zero-based", "one-based", "coco91", "as-written"]
ImageIds = Literal["id", "name"]
ScoreColumn = Literal["last", "second"]
Reference = Literal["sharded", "plain"]

READING = (
    "task", "split", "subset", "category_ids", "image_ids", "pred_names", "score_column", "sigmas", "area_factor",
    "accept",
)  # fmt: skip
SCORING = ("max_dets", "iou", "class_agnostic", "convention", "device")
VERIFYING = (*SCORING, "reference", "cache", "bootstrap", "seed", "expect")
CANDIDATE = ("atol", "ap50", "percent", "numpy", "crowds")
MAX_GRID_STEPS = 200
TRUE_WORDS, FALSE_WORDS = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


@dataclass(frozen=True)
class Options:
    """Each is the command-line option of the same name. Build one with `Options.of`."""

    task: Task = "bbox"
    split: str | None = None
    subset: Path | None = None
    category_ids: CategoryIds | None = None
    image_ids: ImageIds | None = None
    pred_names: Path | None = None
    score_column: ScoreColumn | None = None
    sigmas: tuple[float, ...] | None = None
    area_factor: float = 0.53
    accept: tuple[str, ...] = ()

    max_dets: tuple[int, ...] | None = None
    iou: tuple[float, ...] | None = None
    class_agnostic: bool = False
    convention: str = "coco"
    device: str = "cpu"

    reference: Reference = "sharded"
    cache: bool = True
    bootstrap: int = 0
    seed: int = 0
    expect: tuple[tuple[str, str], ...] = ()  # a claim keeps its digits: they say how it was rounded

    atol: float = 1e-6
    ap50: bool = False
    percent: bool = False
    numpy: bool = False
    crowds: bool = True

    @classmethod
    def of(cls, given: Mapping[str, Any], allowed: Iterable[str] | None = None) -> "Options":
        """Options from keywords or command-line text; None means the default."""
        known = tuple(cls.__dataclass_fields__ if allowed is None else allowed)
        if unknown := [name for name in given if name not in known]:
            raise TypeError(f"Unknown option {unknown[0]!r} here. The options are: {', '.join(known)}.")
        return cls(**{name: _checked(name, value) for name, value in given.items() if value is not None})

    def grid(self, task: Task) -> Grid:
        official = Grid.official(task)
        return replace(
            official,
            iou=self.iou or official.iou,
            max_dets=self.max_dets or official.max_dets,
            class_agnostic=self.class_agnostic,
        )


def size_ranges(borders: str) -> dict[str, tuple[float, float]]:
    """Named area ranges from their borders in pixels a side: "16,64" gives 0-16, 16-64 and 64+."""
    sides = [0, *_checked("sizes", borders)]
    ranges = {f"{low:g}-{high:g}": (low**2, high**2) for low, high in pairwise(sides)}
    return ranges | {f"{sides[-1]:g}+": (sides[-1] ** 2, ALL_AREAS.high)}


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


def _checked(name: str, value: Any) -> Any:
    parse, wanted = _PARSERS.get(name, (lambda same: same, ""))
    try:
        return parse(value)
    except (ValueError, TypeError, OverflowError):
        raise refusal("bad-option", f"--{name.replace('_', '-')} takes {wanted}, not {value!r}.") from None


def truth_value(value: Any) -> bool:
    """True or False, also as a configuration file spells them: to Python, the text "false" is true."""
    word = str(value).strip().lower()
    if word not in TRUE_WORDS + FALSE_WORDS:
        raise ValueError(f"{value!r} is neither True nor False")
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


def _steps(value: Any, low: float, high: float, whole: bool = False) -> tuple[float, ...]:
    steps = tuple(sorted(set(_numbers(value, low, high, whole))))
    if len(steps) > MAX_GRID_STEPS:
        raise ValueError
    return steps


def _one_of(choices: Iterable[str]) -> tuple[Callable[[Any], str], str]:
    names = list(choices)
    return lambda value: names[names.index(str(value).lower())], "one of " + ", ".join(names)


def _file(value: Any) -> Path:
    return Path(value).absolute()  # the working folder may change before a record is written


def _claims(value: Any) -> tuple[tuple[str, str], ...]:
    pairs = [item.split("=") for item in value.split(",")] if isinstance(value, str) else dict(value).items()
    claims = tuple((name.strip(), str(claim).strip()) for name, claim in pairs)
    for _, claim in claims:
        _number(claim.removesuffix("%"), 0, 100)
    return claims


def _codes(value: Any) -> tuple[str, ...]:
    return tuple(_one_of(ACCEPTABLE)[0](code) for item in _items(value) for code in _items(item))


_PARSERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "task": _one_of(get_args(Task)),
    "category_ids": _one_of(get_args(CategoryIds)),
    "image_ids": _one_of(get_args(ImageIds)),
    "score_column": _one_of(get_args(ScoreColumn)),
    "reference": _one_of(get_args(Reference)),
    **dict.fromkeys(("class_agnostic", "cache", "ap50", "percent", "numpy", "crowds"), (truth_value, "True or False")),
    "convention": (str, "a convention's name"),
    "split": (str, "a split's name"),
    "subset": (_file, "a file"),
    "pred_names": (_file, "a file"),
    "device": (str, "a torch device"),
    "accept": (_codes, _one_of(ACCEPTABLE)[1]),
    "sigmas": (lambda value: _numbers(value, 1e-9, 1e9), "one positive number for each keypoint"),
    "area_factor": (lambda value: _number(value, 1e-9, 1e9), "a positive number"),
    "max_dets": (lambda value: _steps(value, 1, NO_CAP - 1, True), "positive whole numbers such as 1,10,100"),
    "iou": (lambda value: _steps(value, 0, 1), f"up to {MAX_GRID_STEPS} thresholds from 0 to 1, such as 0.5,0.75"),
    "sizes": (lambda value: _steps(value, 1e-3, 1e5), "borders in pixels, such as 16,32,96"),
    "bootstrap": (lambda value: _number(value, 0, 100_000, True), "a number of replicates up to 100,000"),
    "seed": (lambda value: _number(value, 0, 2**53, True), "a whole number from 0"),
    "atol": (lambda value: _number(value, 0, math.inf), "a number from 0"),
    "expect": (_claims, "claims such as AP=37.3,AP50=52.6"),
}
