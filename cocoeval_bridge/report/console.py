"""Writing to the terminal. Everything passes as text, never as markup."""

import sys
import textwrap
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from cocoeval_bridge.core.findings import Finding, by_weight
from cocoeval_bridge.core.progress import Progress
from cocoeval_bridge.report.text import cell_text, printable, shortened

SEVERITY_STYLES = {"refused": "bold red", "repaired": "cyan", "note": "yellow"}
LONGEST_NAME = 40
QUIET_SECONDS = 3  # between progress lines where no bar can be drawn


class NotedRow(NamedTuple):
    cells: Sequence[str]
    sentences: Sequence[str]  # the last column, in which the first matters most
    is_bold: bool = False


class Screen:
    def __init__(self, stderr: bool = False, stream: IO[str] | None = None) -> None:
        """A `stream` gets plain text, also in a notebook."""
        plain: dict[str, Any] = {"file": stream, "force_terminal": False, "force_jupyter": False} if stream else {}
        self.console = Console(stderr=stderr, highlight=False, soft_wrap=True, **plain)

    def line(self, text: str = "", style: str = "", indent: int = 0) -> None:
        self.console.print(Text(" " * indent + printable(text), style))

    def lines(self, texts: Iterable[str], style: str = "", indent: int = 0) -> None:
        for text in texts:
            self.line(text, style, indent)

    def noted_table(self, header: Sequence[str], rows: Sequence[NotedRow]) -> None:
        """A table whose last column is prose, and wraps."""
        rows = [NotedRow(header[:-1], header[-1:], True), *rows]
        first, *widths = (max(map(len, column)) for column in zip(*(row.cells for row in rows), strict=True))
        for (title, *cells), sentences, is_bold in rows:
            head = f"  {title:<{first}}  " + "".join(
                f"{cell:>{width}}  " for cell, width in zip(cells, widths, strict=True)
            )
            self._hanging(head, "".join(sentences[:1]), "bold" * is_bold)
            if sentences[1:]:
                self._hanging(" " * len(head), " ".join(sentences[1:]), "dim")

    def _hanging(self, head: str, text: str, style: str = "") -> None:
        """`text` wrapped into the column to the right of `head`."""
        width = max(self.console.width - len(head), 40) if self.console.is_terminal else 120
        first, *rest = textwrap.wrap(printable(text), width, break_long_words=False, break_on_hyphens=False) or [""]
        self.line((head + first).rstrip(), style)
        self.lines(rest, style, len(head))

    def badge(self, word: str, good: bool, text: str) -> None:
        self.console.print(Text.assemble((word, f"bold {'green' if good else 'red'}"), "  ", (printable(text), "bold")))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Any]], flagged: Iterable[int] = ()) -> None:
        """The first column to the left, the others to the right. Rows in `flagged` are red."""
        cells = [[shortened(cell_text(value), LONGEST_NAME) for value in row] for row in (header, *rows)]
        widths = [max(cell_len(row[column]) for row in cells) for column in range(len(header))]
        styles, text = {0: "bold", **{row + 1: "red" for row in flagged}}, Text()
        for index, row in enumerate(cells):
            gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
            padded = [row[0] + gaps[0], *(gap + cell for cell, gap in zip(row[1:], gaps[1:], strict=True))]
            text.append("  " + "  ".join(padded).rstrip() + "\n", styles.get(index))
        self.console.print(text)

    def findings(self, findings: Sequence[Finding]) -> None:
        for each in by_weight(findings):
            head = (f"{each.severity} [{each.code}]", SEVERITY_STYLES[each.severity])
            # What a user's code printed or raised keeps its lines. In any other message, a line break is a name's.
            first, *rest = each.message.split("\n") if each.code == "candidate-failed" else [each.message]
            self.console.print(Text.assemble(head, " ", printable(first)))
            self.lines(rest, indent=2)


@contextmanager
def progress_on_stderr() -> Iterator[Progress]:
    """A bar on a terminal; elsewhere a line now and then, once the work has proved long."""
    if not sys.stderr.isatty():
        last = time.monotonic()

        def log(task: str, share: float) -> None:
            nonlocal last
            if time.monotonic() - last > QUIET_SECONDS:
                last = time.monotonic()
                print(f"{task}: {share:.0%}", file=sys.stderr, flush=True)

        yield log
        return
    from rich import progress

    columns = (progress.SpinnerColumn(), "{task.description}", progress.BarColumn(), progress.TimeElapsedColumn())
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=4
    ) as bar:
        only = bar.add_task("reading", total=None)
        yield lambda task, share: bar.update(only, description=task, completed=min(share, 0.999), total=1)
