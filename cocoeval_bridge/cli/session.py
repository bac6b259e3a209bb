"""One command's output and exit status."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

from cocoeval_bridge import api
from cocoeval_bridge.core.findings import Finding, InputError, counted, refusing_what_does_not_fit
from cocoeval_bridge.core.options import Reading, Shared, declared, part
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.reference.pool import start_early
from cocoeval_bridge.report import documents
from cocoeval_bridge.report.console import Screen, progress_on_stderr
from cocoeval_bridge.workflows.outputs import Files, write_outputs

FAILED, UNUSABLE, INTERRUPTED = 1, 2, 130


@dataclass
class Session:
    options: dict[str, Any]  # those that do not concern reading or output
    reading: dict[str, Any]
    as_json: bool
    strict: bool
    written: str = ""

    progress = staticmethod(progress_on_stderr)

    def load(self, ground_truth: Path, predictions: Path | None) -> Run:
        return self.load_together([(ground_truth, predictions)])[0]

    def load_together(self, pairs: Sequence[tuple[Path, Path | None]]) -> list[Run]:
        return api.load_together(pairs, **self.reading, **part(self.options, Shared))

    def write(
        self, out: Path, name: str, files: Files, runs: Sequence[Run] = (), inputs: Sequence[Path | None] = ()
    ) -> None:
        self.wrote(out, write_outputs(out, {name: files}, runs, inputs))

    def wrote(self, out: Path, paths: Sequence[Path]) -> None:
        self.written = f"Wrote {counted(len(paths), 'file')} to {out}"

    def finish(
        self,
        document: Callable[[], documents.Document],
        show: Callable[[Screen], None],
        passed: bool = True,
        findings: Sequence[Finding] = (),
    ) -> None:
        notes = [each for each in findings if each.severity == "note"] if self.strict else []
        if self.as_json:
            sys.stdout.write(documents.as_json(document()))
        else:
            show(screen := Screen())
            if notes:
                screen.badge(
                    "STRICT", False, f"{counted(len(notes), 'note')}: {', '.join(each.code for each in notes)}"
                )
            if self.written:
                screen.line(self.written)
        if notes or not passed:
            raise typer.Exit(FAILED)


@contextmanager
def session(given: dict[str, Any], runs_pycocotools: bool = False) -> Iterator[Session]:
    """Turns a refusal into its findings and exit status 2."""
    reading = {name: given.pop(name) for name in declared(Reading) if name in given}
    current = Session(given, reading, given.pop("json", False), given.pop("strict", False))
    try:
        with refusing_what_does_not_fit():
            if runs_pycocotools:
                start_early()
            yield current
    except KeyboardInterrupt:
        Screen(stderr=True).line("Interrupted: there is no verdict.")
        # An interrupt inside exec(), as while an import builds a dataclass, leaves CPython set to die of the signal at
        # exit although it was handled. The next exec() clears that.
        exec("")
        raise typer.Exit(INTERRUPTED) from None
    except EOFError as error:  # typer would take it for an unanswered prompt, and exit with 1
        raise RuntimeError("A stream ended early") from error
    except InputError as error:
        if current.as_json:
            sys.stdout.write(documents.as_json(documents.of_findings(error.with_flags)))
        screen = Screen(stderr=True)
        screen.findings(error.with_flags)
        screen.badge("REFUSED", False, "no result; what is marked `refused` above has to be settled first")
        raise typer.Exit(UNUSABLE) from None
