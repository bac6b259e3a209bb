"""The `cocoeval-bridge` command."""

import gc
import sys
import traceback
from typing import Annotated

import typer

from cocoeval_bridge.cli import models, scoring
from cocoeval_bridge.cli.streams import guard
from cocoeval_bridge.version import VERSION

UNUSABLE = 2
INTERNAL_ERROR = 3  # Python's own 1 would read as a disagreement
YOUNG_OBJECTS = 200_000

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    scoring.verify,
    scoring.score,
    scoring.convert,
    scoring.explain,
    models.val,
    models.audit,
    scoring.report,
    models.compare,
    models.table,
    models.reproduce,
    models.history,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"cocoeval-bridge {VERSION}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Check a detection run's mAP against the official COCO evaluator before you publish it.

    Start with: cocoeval-bridge verify data.yaml runs/detect/val

    Exit status: 0 agreement or success, 1 disagreement, 2 unusable input or usage.
    """


def main() -> None:
    gc.set_threshold(YOUNG_OBJECTS)  # importing torch makes a million objects, none of them garbage
    output, _ = guard("stdout"), guard("stderr")
    try:
        app(prog_name="cocoeval-bridge")
    except (SystemExit, KeyboardInterrupt):
        raise
    except BaseException:
        traceback.print_exc()
        print("This is a fault in cocoeval-bridge, not in your input. There is no verdict.", file=sys.stderr)
        sys.exit(INTERNAL_ERROR)
    finally:
        gc.freeze()  # spares the interpreter a last collection over them
        sys.stdout.flush()
        # A reader such as `head` may stop when it has seen enough. Anything else has lost the result.
        if output and output.failure and not isinstance(output.failure, BrokenPipeError):
            print(f"The output could not be written: {output.failure.strerror}.", file=sys.stderr)
            sys.exit(UNUSABLE)
