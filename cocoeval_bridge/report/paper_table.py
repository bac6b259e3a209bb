"""A paper's table as it is printed: in percent, with deviations, the best in bold, and a paragraph of methods."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cocoeval_bridge.core.findings import counted
from cocoeval_bridge.report import wording
from cocoeval_bridge.report.tables import as_csv, latex_text, markdown_rows, markdown_text
from cocoeval_bridge.report.text import UNDEFINED
from cocoeval_bridge.tasks import TASKS
from cocoeval_bridge.workflows.differences import Difference
from cocoeval_bridge.workflows.table import Row, Table

# The heading, the unit and the decimals of each cost.
COST_COLUMNS = {
    "parameters": ("Params (M)", 1e6, 2), "gflops": ("GFLOPs", 1, 1), "size_mb": ("Size (MB)", 1, 1),
    "latency_ms": ("Latency (ms)", 1, 1),
}  # fmt: skip
# A column of a two-column paper holds about 58 characters of this size, gaps included. Past this many, shrinking would
# make the type too small, and the columns go on in another block.
MOST_CHARACTERS, GAP = 70, 1.5
DELTA, MARK = "Δ", "†"


class Cell(NamedTuple):
    text: str
    deviation: str = ""
    is_best: bool = False
    mark: str = ""

    def plain(self) -> str:
        return self.text + f" ± {self.deviation}" * bool(self.deviation) + self.mark


class Block(NamedTuple):
    """One data set's part of the table."""

    dataset: str
    methods: list[str]
    columns: dict[str, list[Cell]]  # by heading


def blocks(table: Table) -> list[Block]:
    return [_block(table, dataset) for dataset in table.groups]


def _block(table: Table, dataset: str) -> Block:
    rows, digits = [row for row in table.rows if row.dataset == dataset], table.design.digits
    changes, metric = {each.b: each for each in table.differences[dataset]}, table.metric(dataset)
    change_cells = [_change(changes.get(row.method), digits) for row in rows]
    columns = {}
    for name in rows[0].mean:
        heading, unit, decimals = COST_COLUMNS.get(name, (name, 0.01, digits))
        if name in COST_COLUMNS and (costs := [cost for row in rows if (cost := row.mean[name])]):
            decimals = max(decimals, 1 - math.floor(math.log10(min(costs) / unit)))  # two digits of the smallest
        columns[heading] = _cells(rows, name, unit, decimals)
        if name == metric and changes:
            columns[DELTA + metric] = change_cells
    task = TASKS[table.first(dataset).run.task]
    return Block(dataset if task.only_boxes else f"{dataset} ({task.plural})", [row.method for row in rows], columns)


def _cells(rows: Sequence[Row], name: str, unit: float, decimals: int) -> list[Cell]:
    """Numbers that print alike are equally good."""

    def text(value: float | None) -> str:
        return "" if value is None else f"{value / unit:.{decimals}f}"

    means = [text(row.mean[name]) for row in rows]
    known = [float(each) for each in means if each]
    best = (min if name in COST_COLUMNS else max)(known) if len(set(known)) > 1 else None
    varies = name not in COST_COLUMNS or name == "latency_ms"
    return [
        Cell(mean, text(row.std[name]) * varies, float(mean) == best) if mean else Cell(UNDEFINED)
        for mean, row in zip(means, rows, strict=True)
    ]


def _change(change: Difference | None, digits: int) -> Cell:
    if change is None:
        return Cell("")
    points = round(100 * change.delta, digits) + 0.0  # which leaves no minus on a zero
    return Cell(f"{points:+.{digits}f}", mark=MARK * (change.distinguishable and change.counts_seeds))


def as_markdown(table: Table) -> str:
    def cell(each: Cell) -> str:
        return each._replace(text=f"**{each.text}**" if each.is_best else each.text).plain()

    parts = []
    for block in blocks(table):
        rows = [
            [markdown_text(each) for each in (block.dataset, *block.columns)],
            [":---"] + ["---:"] * len(block.columns),
        ]
        rows += [[markdown_text(name), *map(cell, cells)] for name, *cells in _by_row(block)]
        parts.append(markdown_rows(rows))
    return "\n".join([*parts, markdown_text(caption(table)) + "\n"])


def as_latex(table: Table) -> str:
    """For inside a `table` environment. It needs booktabs; with graphicx it shrinks to the line if it must."""
    tabulars: list[list[Block]] = []
    for block in (part for whole in blocks(table) for part in _split_to_fit(whole)):
        # Blocks with the same headings stand one above the other, so that their columns line up.
        alike = next((each for each in tabulars if list(each[0].columns) == list(block.columns)), None)
        if alike is None:
            tabulars.append(alike := [])
        alike.append(block)
    return (
        r"% Needs booktabs and graphicx. Use: \begin{table}\caption{\protect\input{caption}}\input{table}\end{table}"
        + "\n"
        + r"{\footnotesize\setlength{\tabcolsep}{3pt}\providecommand{\resizebox}[3]{#3}\centering\medskip" + "\n"
        + "\\par\\medskip\n".join(map(_tabular, tabulars))
        + "\\par}\n"
    )  # fmt: skip


def _split_to_fit(block: Block) -> Iterator[Block]:
    """A heading breaks at its first space, so only its longer line counts."""
    room = MOST_CHARACTERS - min(max(map(len, block.methods)), MOST_CHARACTERS / 2)
    part, used = dict[str, list[Cell]](), 0.0
    for heading, cells in block.columns.items():
        width = GAP + max(*map(len, heading.split(" ", 1)), *(len(each.plain().replace(" ", "")) for each in cells))
        if part and used + width > room:
            yield block._replace(columns=part)
            part, used = {}, 0
        part[heading], used = cells, used + width
    yield block._replace(columns=part)


def _tabular(parts: Sequence[Block]) -> str:
    def heading(text: str) -> str:
        return r"\shortstack[r]{" + r"\\".join(rf"\strut {latex_text(line)}" for line in text.split(" ", 1)) + "}"

    def cell(each: Cell) -> str:
        text = f"${each.text}$" if each.text[:1] in ("+", "-") else latex_text(each.text)
        text = rf"\textbf{{{text}}}" if each.is_best else text
        deviation = rf"{{\scriptsize$\pm${each.deviation}}}" * bool(each.deviation)
        return text + deviation + r"\rlap{$^\dagger$}" * bool(each.mark)

    count = len(parts[0].columns)
    lines = [r"\toprule", " & ".join([r"\strut Method", *map(heading, parts[0].columns)]) + r" \\"]
    for block in parts:
        lines += [r"\midrule", rf"\multicolumn{{{count + 1}}}{{@{{}}l}}{{\emph{{{latex_text(block.dataset)}}}}} \\"]
        lines += [" & ".join([latex_text(name), *map(cell, cells)]) + r" \\" for name, *cells in _by_row(block)]
    head = (
        rf"\resizebox{{\ifdim\width>\linewidth\linewidth\else\width\fi}}{{!}}{{\begin{{tabular}}{{@{{}}l{'r' * count}}}"
    )
    return "\n".join([head, *lines, r"\bottomrule", "\\end{tabular}}%\n"])


def _by_row(block: Block) -> Iterator[tuple[Any, ...]]:
    return zip(block.methods, *block.columns.values(), strict=True)


def in_percent_as_csv(table: Table) -> str:
    """At full precision."""
    frame = table.frame()
    scores = [name for name in frame.columns[1:] if name.removesuffix(" std") not in COST_COLUMNS]
    frame[scores] *= 100
    return as_csv(frame)


def caption(table: Table) -> str:
    counts = sorted({row.runs for row in table.rows})
    runs = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    seeds = "of one run each" if counts == [1] else f"as the mean ± standard deviation of {runs} runs"
    parts = [f"Scores in percent, {seeds}. The best is in bold."]
    if any(row.std.get("latency_ms") for row in table.rows):
        parts.append("Latency is for one image; where it was measured once, its ± is over batches.")
    changes = [each for _, each in table.all_differences]
    if changes:
        parts.append(f"{DELTA}: the change from {table.design.baseline}.")
    if any(each.counts_seeds and each.distinguishable for each in changes):
        parts.append(f"{MARK}: its 95% interval, over seeds and images, excludes 0.")
    elif any(each.counts_seeds for each in changes):
        parts.append("No change has a 95% interval, over seeds and images, that excludes 0.")
    if not all(each.counts_seeds for each in changes):
        parts.append("Where a side has one run, the change compares these weights and not the methods.")
    return " ".join(parts)


def in_points(dataset: str, change: Difference) -> str:
    interval = (
        ", 95% interval {:+.2f} to {:+.2f}".format(*(100 * end for end in change.interval)) if change.interval else ""
    )
    return f"On {dataset}, {change.verdict}: {change.metric} {100 * change.delta:+.2f} points{interval}."


def methods(table: Table, escaped: Callable[[str], str]) -> str:
    """A paragraph for each data set, and one on the statistics."""
    paragraphs = []
    for dataset, by_method in table.groups.items():
        told: dict[str, list[str]] = {}  # each sentence, with the methods that it is true of
        for method, runs in by_method.items():
            for each in runs:
                for sentence in wording.methods_parts(each.verification):
                    told.setdefault(sentence, []).append(method)
        total = sum(map(len, by_method.values()))
        sentences = [
            sentence if len(names) == total else f"{_whose(names, by_method)}: {sentence}"
            for sentence, names in told.items()
        ]
        if any(name in COST_COLUMNS for name in table.design.columns):
            sentences += wording.cost_conditions(
                (each.method, each.card) for runs in by_method.values() for each in runs
            )
        paragraphs.append(f"{dataset}: {' '.join(sentences)}")
    if changes := [in_points(dataset, each) for dataset, each in table.all_differences]:
        paragraphs.append(
            f"The interval of each change from {table.design.baseline} adds the variance over images, from "
            f"{counted(table.design.replicates, 'random half sample')} shared by all runs, to the variance over runs, "
            "with Welch's degrees of freedom and Bonferroni's correction for the methods on a data set. "
            + " ".join(re.sub(r"(?<= )-(?=\d)", "\N{MINUS SIGN}", each) for each in changes)
        )
    if gaps := table.gaps():
        paragraphs.append(" ".join(gaps))
    return "\n\n".join(map(escaped, paragraphs)) + "\n"


def _whose(names: Sequence[str], by_method: Mapping[str, Sequence[object]]) -> str:
    parts = (
        name if count == len(by_method[name]) else f"{counted(count, 'run')} of {name}"
        for name, count in Counter(names).items()
    )
    return f"For {', '.join(parts)}"
