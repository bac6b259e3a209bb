"""The arguments and options that several commands share. Values stay text here; the API checks them."""

import functools
import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from cocoeval_bridge.core.option_values import TRUTH_VALUE
from cocoeval_bridge.core.options import Function, Option, Reading, declared, flag_of

TruthPath = Annotated[Path, typer.Argument(metavar="GT", help="data.yaml, a YOLO or VOC folder, or COCO annotations.")]
PredictionsPath = Annotated[
    Path, typer.Argument(metavar="PRED", help="Results JSON, a folder of txt files, or a run folder.")
]
Given = dict[str, Any]
CandidateName = Annotated[
    str | None,
    typer.Option(
        help="module:function, file.py:function or an adapter, in the engine's place.",
        metavar="FUNCTION",
        rich_help_panel="Your function",
    ),
]
OUTPUT = {
    "json": Option(False, None, "Print one JSON object.", TRUTH_VALUE),
    "strict": Option(False, None, "Exit 1 on any note.", TRUTH_VALUE),
}
PANELS = {"Reading": declared(Reading), "Your function": declared(Function), "Output": OUTPUT}  # the rest are Scoring


def text(meaning: str, metavar: str, *flags: str) -> Any:
    """An option that one command has for itself."""
    return typer.Option(*flags, help=meaning, metavar=metavar, show_default=False)


def taking(*groups: type, without: Collection[str] = ()) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these groups of options, and --json and --strict.

    They reach it as one dict, in its first parameter, which holds only those that were given.
    """
    offered = {name: option for group in groups for name, option in declared(group).items()} | OUTPUT
    options = {name: option for name, option in offered.items() if name not in without}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def entry(**arguments: Any) -> None:
            given = {name: value for name in options if (value := arguments.pop(f"shared_{name}")) not in (None, False)}
            # A flag turns its default round: --no-cache gives cache=False.
            flags = {name: not options[name].default for name in given if options[name].metavar is None}
            command(given | flags, **arguments)

        # typer reads a command's options from its signature.
        own = list(inspect.signature(command).parameters.values())[1:]
        parameters = [*own, *(_parameter(name, option) for name, option in options.items())]
        entry.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        entry.__annotations__ = {each.name: each.annotation for each in parameters}
        return entry

    return decorate


def _parameter(name: str, option: Option) -> inspect.Parameter:
    is_flag = option.metavar is None
    kind: Any = bool if is_flag else list[str] | None if option.repeatable else str | None
    panel = next((title for title, members in PANELS.items() if name in members), "Scoring")
    flag = flag_of(name, option)
    shown = typer.Option(flag, help=option.help, metavar=option.metavar, rich_help_panel=panel, show_default=False)
    return inspect.Parameter(
        f"shared_{name}",
        inspect.Parameter.KEYWORD_ONLY,
        default=False if is_flag else None,
        annotation=Annotated[kind, shown],
    )
