"""Every option, declared once. The API's keywords, the command line, the pytest plugin and the record derive from here.

A group is a TypedDict, so an editor completes its keywords and mypy checks them. Beside each type stands an `Option`
with the default, the help and the parser. A command takes one of the combinations at the end.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from os import PathLike
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, cast, get_args, get_type_hints

from cocoeval_bridge.core.boxes import BoxFormat
from cocoeval_bridge.core.findings import InputError, finding
from cocoeval_bridge.core.option_values import (
    BORDERS,
    CAPS,
    CLAIMS,
    CLASSES,
    CODES,
    FILE,
    FILE_OR_NAMES,
    FROM_ZERO,
    POINTS,
    POSITIVE,
    REPLICATES,
    SEED,
    SIGMAS,
    TEXT,
    THRESHOLDS,
    TRUTH_VALUE,
    Parser,
    one_of,
)

TaskName = Literal["bbox", "segm", "keypoints", "obb"]
BenchmarkName = Literal["coco", "lvis", "lvis-fixed", "dota", "dota-1.5", "visdrone"]
CategoryIds = Literal["zero-based", "one-based", "coco91", "as-written", "after-root"]
ImageIds = Literal["id", "name"]
ScoreColumn = Literal["last", "second"]
FormName = Literal["dicts", "rows", "files"]
# Those that say how to read the predictions, and nothing about the labels.
PREDICTION_OPTIONS = ("pred_names", "category_ids", "image_ids", "score_column", "box_format")
ReferenceMode = Literal["sharded", "plain"]
AnyPath = str | PathLike[str]
Claims = str | Mapping[str, str | float] | Sequence[tuple[str, str]]


AREA_FACTOR = 0.53  # a person's mask covers about this share of its box
DEFAULT_WEIGHTS, DEFAULT_FPS = (0.7, 0.3), 30.0  # of mAP and speed in `compare`'s score; the speed that earns it all


class Option(NamedTuple):
    default: Any
    metavar: str | None  # what stands for its value in the help; None for a flag
    help: str  # for a flag that is on by default, of its `--no-` form
    parser: Parser
    repeatable: bool = False


def _flag(meaning: str, default: bool = False) -> Option:
    return Option(default, None, meaning, TRUTH_VALUE)


class Labelling(TypedDict, total=False):
    """What the labels mean."""

    task: Annotated[
        TaskName | None,
        Option(
            None,
            "TASK",
            f"{', '.join(get_args(TaskName))}. Default: bbox, or obb where the files have only oriented boxes.",
            one_of(get_args(TaskName)),
        ),
    ]
    sigmas: Annotated[Sequence[float] | None, Option(None, "LIST", "OKS sigmas, one for each keypoint.", SIGMAS)]
    area_factor: Annotated[
        float, Option(AREA_FACTOR, "X", "A keypoint label's area as a share of its box. Default: 0.53.", POSITIVE)
    ]
    accept: Annotated[
        Sequence[str], Option((), "CODE", "Overrule a refusal that names this option. May be repeated.", CODES, True)
    ]


class Selecting(Labelling, total=False):
    """Also which images are scored, and the model's classes."""

    split: Annotated[str | None, Option(None, "NAME", "Default: val, or the one split that the predictions fit.", TEXT)]
    subset: Annotated[
        AnyPath | Sequence[str] | None, Option(None, "FILE", "Score only the images listed, one a line.", FILE_OR_NAMES)
    ]
    classes: Annotated[
        Sequence[str | int] | str | int | None,
        Option(None, "LIST", "Score only these classes, by name or by index from 0.", CLASSES),
    ]
    pred_names: Annotated[
        AnyPath | None, Option(None, "FILE", "The model's own class list, matched to the labels' by name.", FILE)
    ]


class Reading(Selecting, total=False):
    """Also how to take the predictions' files."""

    category_ids: Annotated[
        CategoryIds | None,
        Option(
            None,
            "HOW",
            "zero-based, one-based, coco91, as-written or after-root, where the files leave it open.",
            one_of(get_args(CategoryIds)),
        ),
    ]
    image_ids: Annotated[
        ImageIds | None,
        Option(None, "HOW", "Join images by id or by name, where the files leave it open.", one_of(get_args(ImageIds))),
    ]
    score_column: Annotated[
        ScoreColumn | None,
        Option(None, "WHERE", "last or second, where txt rows leave it open.", one_of(get_args(ScoreColumn))),
    ]
    box_format: Annotated[
        BoxFormat | None,
        Option(None, "HOW", "The predictions' boxes are xywh, xyxy, cxcywh or yxyx.", one_of(get_args(BoxFormat))),
    ]
    gt_box_format: Annotated[
        BoxFormat | None,
        Option(None, "HOW", "The same for text labels in pixels.", one_of(get_args(BoxFormat))),
    ]


class Engine(TypedDict, total=False):
    max_dets: Annotated[
        Sequence[int] | int | None,
        Option(
            None, "LIST", "Caps on detections. Default: the benchmark's; for COCO 1,10,100 an image and class.", CAPS
        ),
    ]
    device: Annotated[str, Option("cpu", "DEVICE", "The engine's torch device. Default: cpu.", TEXT)]


class Thresholds(TypedDict, total=False):
    iou: Annotated[
        Sequence[float] | float | None,
        Option(None, "LIST", "IoU thresholds. Default: 0.50 to 0.95 in steps of 0.05.", THRESHOLDS),
    ]


class Sizing(TypedDict, total=False):
    sizes: Annotated[
        Sequence[float] | float | None,
        Option(
            None, "LIST", "Also give AP for size ranges with these borders in pixels a side, such as 8,16,32.", BORDERS
        ),
    ]


class Rules(TypedDict, total=False):
    convention: Annotated[
        str | None,
        Option(
            None,
            "NAME",
            "Another tool's rules: ultralytics, yolov5 (either may have @VERSION), yolov7, mmdet, voc07, voc12 (either "
            "may have @python), all-point, 11-point, raw, coco or on LVIS ultralytics-lvis. Default: the benchmark's.",
            TEXT,
        ),
    ]


class Reference(TypedDict, total=False):
    reference: Annotated[
        ReferenceMode,
        Option("sharded", "HOW", "Run pycocotools sharded (default) or plain.", one_of(get_args(ReferenceMode))),
    ]
    cache: Annotated[bool, _flag("Neither read nor write the cache of pycocotools' results.", default=True)]


class Seed(TypedDict, total=False):
    seed: Annotated[int, Option(0, "N", "Of the random draws. Default: 0.", SEED)]


class Intervals(Seed, total=False):
    bootstrap: Annotated[int, Option(0, "N", "Give 95% intervals, from N random halves of the images.", REPLICATES)]


class Function(TypedDict, total=False):
    """What a user's own mAP function takes and returns."""

    takes: Annotated[
        FormName | None,
        Option(None, "FORM", "dicts, rows or files, where trying does not settle it.", one_of(get_args(FormName))),
    ]
    command: Annotated[
        str | None,
        Option(
            None,
            "TEXT",
            "A script in a function's place: 'python eval.py {gt} {pred}', or with {labels} {predictions} for YOLO "
            "folders. The last number that it prints counts.",
            TEXT,
        ),
    ]
    timeout: Annotated[float, Option(600.0, "SECONDS", "For each run of --command. Default: 600.", POSITIVE)]
    atol: Annotated[float, Option(1e-6, "X", "How far it may be from pycocotools. Default: 1e-6.", FROM_ZERO)]
    ap50: Annotated[bool, _flag("It returns AP50, not mAP50-95.")]
    percent: Annotated[bool, _flag("It returns percentages.")]
    numpy: Annotated[bool, _flag("It takes NumPy arrays, not tensors.")]
    crowds: Annotated[bool, _flag("It does not claim to handle crowds.", default=True)]


class Official(TypedDict, total=False):
    benchmark: Annotated[
        BenchmarkName | None,
        Option(
            None,
            "NAME",
            f"Whose rules are official: {', '.join(get_args(BenchmarkName))}. Default: by the ground truth's format.",
            one_of(get_args(BenchmarkName)),
        ),
    ]


class Pooling(TypedDict, total=False):
    class_agnostic: Annotated[bool, _flag("Ignore the classes.")]


class Shared(Official, Pooling):
    """What both loading and scoring take. A run that was loaded with them is scored so."""


class Scoring(Engine, Thresholds, Sizing, Rules, Shared): ...


class Gating(TypedDict, total=False):
    baseline: Annotated[
        AnyPath | None, Option(None, "RECORD", "An earlier run's record.json: fail if AP has fallen since.", FILE)
    ]
    max_drop: Annotated[
        float | None, Option(None, "POINTS", "The fall that --baseline allows; 1 is 0.01 of AP. Default: 0.", POINTS)
    ]


class Checking(Scoring, Reference, Function, Gating, total=False):
    expect: Annotated[
        Claims, Option((), "CLAIMS", "Numbers that must hold as rounded, or bounds: 'AP=37.3,AP50>=52'.", CLAIMS)
    ]


# What each call takes, named for what it does. A `TabulatedSet` is one data set of a paper's table.
# fmt: off
class Loading(Reading, Shared): ...
class Converting(Reading, Official): ...
class Verifying(Checking, Intervals): ...
class Explaining(Engine, Thresholds, Shared, Reference): ...
class Comparing(Official, Engine, Thresholds, Reference, Intervals): ...
class Reporting(Official, Engine, Rules, Reference, Intervals, Function): ...
class Auditing(Function, Seed): ...
class Validating(Selecting, Shared, Engine, Reference): ...
class Attaching(Labelling, Official, Engine, Reference): ...
class Testing(Reading, Checking): ...
class Tabulating(Reference, Intervals): ...
class TabulatedSet(Loading, Engine, Thresholds, Sizing): ...
# fmt: on


class Options(Reading, Verifying):
    """All of them. Inside the package they are passed on whole, as `checked` makes them."""


@cache
def declared(group: type) -> dict[str, Option]:
    return {name: hint.__metadata__[0] for name, hint in get_type_hints(group, include_extras=True).items()}


def checked(given: Mapping[str, Any], group: type = Options) -> Options:
    """Every option, parsed from `given` or else at its default. Values may be text; None means the default."""
    if unknown := [name for name in given if name not in declared(group)]:
        raise TypeError(f"Unknown option {unknown[0]!r} here. The options are: {', '.join(declared(group))}.")
    values = {
        name: option.default if given.get(name) is None else option.parser.read(name, given[name])
        for name, option in declared(Options).items()
    }
    return cast(Options, values)


def part(options: Mapping[str, Any], group: type) -> dict[str, Any]:
    """Those of the options that belong to `group`."""
    return {name: options[name] for name in declared(group) if name in options}


def changed(options: Mapping[str, Any], names: Iterable[str]) -> list[str]:
    """Those of `names` that are not at their default."""
    return [name for name in names if options[name] != declared(Options)[name].default]


def flag_of(name: str, option: Option) -> str:
    """An option as the command line spells it: `max_dets` is --max-dets, and `cache` is --no-cache."""
    prefix = "--no-" if option.default is True else "--"
    return prefix + name.replace("_", "-")


def refuse_ignored(options: Mapping[str, Any], reasons: Mapping[str, str]) -> None:
    """`reasons` holds the options that would have no effect here, each with why. To have set one is an error."""
    if ignored := changed(options, reasons):
        flags = {name: flag_of(name, declared(Options)[name]) for name in ignored}
        messages = (f"`{flag}` would be ignored, since {reasons[name]}. Leave it out." for name, flag in flags.items())
        raise InputError([finding("bad-option", message) for message in messages])
