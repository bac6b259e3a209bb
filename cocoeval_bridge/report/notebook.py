"""Results as the command line shows them: as text for `print`, and as HTML for a notebook."""

import io
from collections.abc import Iterable, Sequence
from typing import Any

from markupsafe import Markup

from cocoeval_bridge.core.findings import Finding, by_weight
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.report import terminal, terminal_publishing
from cocoeval_bridge.report.console import NotedRow, Screen
from cocoeval_bridge.report.text import cell_text, printable
from cocoeval_bridge.workflows.audit import Audit
from cocoeval_bridge.workflows.compare import Comparison
from cocoeval_bridge.workflows.diagnose import Diagnostics
from cocoeval_bridge.workflows.explain import Explanation
from cocoeval_bridge.workflows.table import Table
from cocoeval_bridge.workflows.verification import Verification

STYLES = {"bold": "font-weight:bold", "dim": "opacity:0.7", "": ""}


def as_text(subject: object) -> str:
    _show(Screen(stream=(stream := io.StringIO())), subject)
    return stream.getvalue().removesuffix("\n")  # `print` adds it again


def as_html(subject: object) -> str:
    screen = _HtmlScreen()
    if isinstance(subject, Audit):
        outcomes = [
            (each.name, "passed" if each.passed else "side effect" if each.side_effect_of else "failed")
            for each in subject.checks
        ]
        screen.table(
            ("check", "outcome"), outcomes, [row for row, each in enumerate(subject.checks) if not each.passed]
        )
    _show(screen, subject)
    # These classes keep a notebook from reading `$` in a name as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(screen.parts)}</div>'


def _show(screen: Screen, subject: object) -> None:
    match subject:
        case Result(run=None):  # from an Evaluator, which keeps no run
            screen.table(("", subject.convention), subject.stats.items())
        case Result() if subject.run:
            terminal.show_score(screen, subject.run, subject)
        case Verification():
            terminal.show_verification(screen, subject)
        case Explanation():
            terminal.show_explanation(screen, subject)
        case Audit():
            terminal.show_audit(screen, subject)
        case Comparison():
            terminal_publishing.show_comparison(screen, subject)
        case Table():
            terminal_publishing.show_table(screen, subject)
        case Diagnostics():
            for table in (subject.worst_classes(terminal.MOST_CLASSES), subject.errors()):
                terminal.show_frame(screen, table)
            screen.lines(subject.reading())


class _HtmlScreen(Screen):
    """`Markup.format` escapes whatever it is given."""

    def __init__(self) -> None:
        self.parts: list[str] = []

    def line(self, text: str = "", style: str = "", indent: int = 0) -> None:
        if text:
            template = Markup('<p style="margin:2px 0 2px {}em;{}">{}</p>')
            self.parts.append(template.format(indent / 2, STYLES[style], printable(text)))

    def badge(self, word: str, good: bool, text: str) -> None:
        template = Markup('<p><b><span style="color:{}">{}</span> {}</b></p>')
        self.parts.append(template.format("#0072b2" if good else "#d55e00", word, printable(text)))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Any]], flagged: Iterable[int] = ()) -> None:
        def line(tag: str, cells: Sequence[Any], is_flagged: bool = False) -> Markup:
            inner = Markup().join(Markup("<{0}>{1}</{0}>").format(tag, cell_text(each)) for each in cells)
            return Markup('<tr style="{}">{}</tr>').format("color:#d55e00" * is_flagged, inner)

        marked = set(flagged)
        body = Markup().join(line("td", cells, row in marked) for row, cells in enumerate(rows))
        self.parts.append(Markup("<table><thead>{}</thead><tbody>{}</tbody></table>").format(line("th", header), body))

    def noted_table(self, header: Sequence[str], rows: Sequence[NotedRow]) -> None:
        self.table(header, [(*row.cells, " ".join(row.sentences)) for row in rows])

    def findings(self, findings: Sequence[Finding]) -> None:
        self.lines(f"{each.severity} [{each.code}] {each.message}" for each in by_weight(findings))
