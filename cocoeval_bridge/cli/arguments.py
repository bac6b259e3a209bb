"""The arguments and options that several commands share. Values stay text here; `Options` checks them."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

GroundTruth = Annotated[
    Path, typer.Argument(metavar="GT", help="data.yaml, a YOLO or VOC folder, or COCO annotations.")
]
Predictions = Annotated[
    Path, typer.Argument(metavar="PRED", help="Results JSON, a folder of txt files, or a run folder.")
]
Given = dict[str, Any]


def text(meaning: str, metavar: str, *flags: str, panel: str | None = None) -> Any:
    return typer.Option(*flags, help=meaning, metavar=metavar, rich_help_panel=panel, show_default=False)


def _group(panel: str, **members: tuple[str, str] | str) -> dict[str, inspect.Parameter]:
    """A member is (metavar, help) for a value, or help alone for a flag."""
    parameters = {}
    for name, member in members.items():
        flag = f"--{name.replace('_', '-')}"
        kind: Any = bool if isinstance(member, str) else list[str] | None if name == "accept" else str | None
        metavar, meaning = (None, member) if isinstance(member, str) else member
        option = typer.Option(flag, help=meaning, metavar=metavar, rich_help_panel=panel, show_default=False)
        default = False if kind is bool else None
        parameters[name] = inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]
        )
    return parameters


_READING = _group(
    "Reading",
    task=("TASK", "bbox (default), segm or keypoints."),
    split=("NAME", "Default: val, or the one split that the predictions fit."),
    subset=("FILE", "Score only the images listed, one a line."),
    category_ids=("HOW", "zero-based, one-based, coco91 or as-written, where the files leave it open."),
    image_ids=("HOW", "Join images by id or by name, where the files leave it open."),
    pred_names=("FILE", "The model's own class list, matched to the labels' by name."),
    score_column=("WHERE", "last or second, where txt rows leave it open."),
    sigmas=("LIST", "OKS sigmas, one for each keypoint."),
    area_factor=("X", "A keypoint label's area as a share of its box. Default: 0.53."),
    accept=("CODE", "Overrule a refusal that names this option. May be repeated."),
)
_OTHERS = _group(
    "Scoring",
    max_dets=("LIST", "Caps on detections for each image and class. Default: 1,10,100."),
    iou=("LIST", "IoU thresholds. Default: 0.50 to 0.95 in steps of 0.05."),
    class_agnostic="Ignore the classes.",
    convention=(
        "NAME",
        "coco (default), ultralytics, ultralytics@VERSION, yolov5, voc07, voc12, all-point, 11-point or raw.",
    ),
    device=("DEVICE", "The engine's torch device. Default: cpu."),
    reference=("HOW", "Run pycocotools sharded (default) or plain."),
    no_cache="Neither read nor write the cache of pycocotools' results.",
    bootstrap=("N", "Resample the images N times for 95% intervals."),
    seed=("N", "Of the random draws. Default: 0."),
    expect=("CLAIMS", "Numbers that must hold as rounded, such as AP=37.3,AP50=52.6."),
) | _group(
    "Your function",
    candidate=("FUNCTION", "module:function, file.py:function or an adapter, in the engine's place."),
    atol=("X", "How far it may be from pycocotools. Default: 1e-6."),
    ap50="It returns AP50, not mAP50-95.",
    percent="It returns percentages.",
    numpy="It takes NumPy arrays, not tensors.",
    no_crowds="It does not claim to handle crowds.",
)
_OUTPUT = _group("Output", json="Print one JSON object.", strict="Exit 1 on any note.")
READING = tuple(_READING)
OFFICIAL = ("max_dets", "device", "reference", "no_cache")
FUNCTION = ("atol", "ap50", "percent", "numpy", "no_crowds")


def sharing(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these shared options. They reach it as one dict, in its first parameter."""
    shared = [(_READING | _OTHERS | _OUTPUT)[name] for name in names]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def entry(**arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in names}
            command(
                {
                    name.removeprefix("no_"): value != name.startswith("no_") if isinstance(value, bool) else value
                    for name, value in given.items()
                },
                **arguments,
            )

        own = list(inspect.signature(command).parameters.values())[1:]
        entry.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        entry.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
        return entry

    return decorate
