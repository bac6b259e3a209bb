"""A training run's results.csv, from Ultralytics or YOLOv5."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.formats.syntax.csv_text import read_csv

AP_COLUMN = re.compile(r"metrics/map(?:50-95|_0\.5:0\.95)")  # in lower case


def parse_training_log(path: Path) -> pd.DataFrame:
    """The losses and metrics by epoch, as the file numbers them."""
    (first_line, header), *body = read_csv(path)
    lowered = [name.lower() for name in header]
    if "epoch" not in lowered or not any(map(AP_COLUMN.match, lowered)) or not body:
        message = (
            "must be a header with `epoch` and `metrics/mAP50-95(B)` (or `metrics/mAP_0.5:0.95`), followed by rows."
        )
        raise refusal("corrupt-row", f"{path.name}:{first_line} {message}")

    wanted = [lowered.index(name) for name in dict.fromkeys(["epoch", *lowered]) if name == "epoch" or "/" in name]
    by_epoch = {}  # a resumed run repeats epochs, and its rows stand
    for number, row in body:
        try:
            epoch, *values = (float(row[column] or "nan") for column in wanted)
            if len(row) != len(header) or not epoch.is_integer() or abs(epoch) > 1e9:
                raise ValueError
        except (ValueError, IndexError):
            message = f"needs {len(header)} cells: a whole epoch, and numbers with a decimal point. Fix the row."
            raise refusal("corrupt-row", f"{path.name}:{number} {message}") from None
        by_epoch[int(epoch)] = values
    table = pd.DataFrame.from_dict(by_epoch, orient="index", columns=[header[column] for column in wanted[1:]])
    return table.replace([np.inf, -np.inf], np.nan).sort_index().rename_axis("epoch")
