"""DataFrames as CSV, Markdown and LaTeX, in which users' text stays text."""

import re
import unicodedata
from typing import Any

import pandas as pd

from cocoeval_bridge.report.text import UNDEFINED, cell_text, printable

FORMULA_START = re.compile(r"\s*[=+\-@]")
MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&$~!#]")
LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", UNDEFINED: "--",
}  # fmt: skip
# Signs that methods are often named with, and that pdflatex does not know.
SIGNS = {
    "±": "pm", "×": "times", "−": "mathord-", "≤": "leq", "≥": "geq", "≈": "approx", "→": "rightarrow",
    "↑": "uparrow", "↓": "downarrow", "†": "dagger", "✓": "surd", "✔": "surd", "✗": "times", "✘": "times",
}  # fmt: skip
for _letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ":
    _name = unicodedata.name(_letter).split()[-1].replace("LAMDA", "LAMBDA")
    SIGNS[_letter] = _name.capitalize() if _letter.isupper() else _name.lower()
LATEX |= {sign: f"$\\{name}$" for sign, name in SIGNS.items()}


def flat(table: pd.DataFrame) -> pd.DataFrame:
    """With the index as the first columns, unless it only counts the rows, and with one line of headings."""
    if isinstance(table.columns, pd.MultiIndex):
        table = table.set_axis([" ".join(map(str, each)).strip() for each in table.columns], axis=1)
    is_count = table.index.name is None and pd.api.types.is_integer_dtype(table.index)
    if is_count:
        return table
    return table.reset_index(names=[name or "" for name in table.index.names], allow_duplicates=True)


def as_csv(table: pd.DataFrame) -> str:
    """At full precision. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return "'" + printable(value) if FORMULA_START.match(value) else printable(value)

    table = flat(table).copy()
    for position, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            column = table.iloc[:, position]
            table.isetitem(position, column.map({each: inert(each) for each in column.unique()}).to_numpy())
    return table.rename(columns=inert).to_csv(index=False, lineterminator="\n")


def markdown_text(text: str) -> str:
    return MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text))


def latex_text(text: str) -> str:
    return "".join(LATEX.get(character, character) for character in printable(text))


def markdown_rows(rows: list[list[str]]) -> str:
    """The cells must be escaped already."""
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def as_markdown(table: pd.DataFrame, digits: int = 4) -> str:
    header, *rows = ([markdown_text(cell) for cell in row] for row in _cells(table, digits))
    rule = ["---:" if numeric else ":---" for numeric in _numeric(table)]
    return markdown_rows([header, rule, *rows])


def as_latex(table: pd.DataFrame, digits: int = 3) -> str:
    """A tabular that needs the booktabs package."""
    header, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in _cells(table, digits))
    columns = "".join("r" if numeric else "l" for numeric in _numeric(table))
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            header,
            r"\midrule",
            *rows,
            r"\bottomrule",
            "\\end{tabular}\n",
        ]
    )


def in_all_formats(name: str, table: pd.DataFrame) -> dict[str, str]:
    return {f"{name}.csv": as_csv(table), f"{name}.md": as_markdown(table), f"{name}.tex": as_latex(table)}


def _cells(table: pd.DataFrame, digits: int) -> list[list[str]]:
    table = flat(table)
    rows = [tuple(table.columns), *table.itertuples(index=False, name=None)]
    return [[cell_text(value, digits) for value in row] for row in rows]


def _numeric(table: pd.DataFrame) -> list[bool]:
    return [pd.api.types.is_numeric_dtype(dtype) for dtype in flat(table).dtypes]
