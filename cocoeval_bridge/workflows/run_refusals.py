"""Going through a table's runs without stopping at the first that is refused."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from cocoeval_bridge.core.findings import Finding, Findings, InputError, listed

RUNS_NAMED = 4


class RunRefusals:
    """A refusal that many runs share, such as a fault of the ground truth, is told once."""

    def __init__(self) -> None:
        self._titles: dict[Finding, list[str]] = {}

    @contextmanager
    def collecting(self, title: str) -> Iterator[None]:
        """Keep the refusal that ends the work on the run with this title."""
        try:
            yield
        except InputError as error:
            for each in error.with_flags:
                if each.severity == "refused":
                    self._titles.setdefault(each, []).append(title)

    def add_to(self, findings: Findings) -> None:
        """Each refusal, headed by the titles of its runs."""
        for each, titles in self._titles.items():
            findings.items.append(replace(each, message=f"{listed(titles, shown=RUNS_NAMED)}: {each.message}"))
