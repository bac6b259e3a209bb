"""CSV files, as programs write them and as spreadsheets save them again."""

import csv
import io
from pathlib import Path

from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.limits import MAX_CSV_BYTES
from cocoeval_bridge.formats.syntax.text import read_text


def read_csv(path: Path) -> list[tuple[int, list[str]]]:
    """(line number, cells) for each row that holds something; the first is the header."""
    text = read_text(path, MAX_CSV_BYTES)
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise refusal("corrupt-row", f"{path.name}:{reader.line_num} is not CSV: {error}.") from None
    return rows or [(1, [])]
