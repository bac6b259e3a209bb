"""What the page's script is given: each class's view, the pictures, and how to escape a table that is copied."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cocoeval_bridge.analysis.examples import FALSE_KINDS, FOUND, IGNORED
from cocoeval_bridge.analysis.reading import weakest_classes
from cocoeval_bridge.report.figures.canvas import FAINT, GREEN
from cocoeval_bridge.report.figures.pictures import STYLES
from cocoeval_bridge.report.tables import LATEX, MARKDOWN_SPECIAL
from cocoeval_bridge.report.text import cell_text, printable
from cocoeval_bridge.report.views import Views
from cocoeval_bridge.workflows.diagnose import Diagnostics

MOST_CROPS = 640  # with pictures, in all class views together; each takes about 8 kB
MOST_CLASSES = 3000
LABELS_TO_CHECK = 12
MOST_CONFUSIONS = 6
WEAKEST_SHOWN = 4


def page_data(diagnostics: Diagnostics, tables: dict[str, pd.DataFrame], images: Path | None) -> dict[str, Any]:
    views = Views(diagnostics, images)
    colours = {outcome: colour for outcome, (colour, _) in STYLES.items()} | {FOUND: GREEN, IGNORED: FAINT}
    data = {
        "classes": _classes(diagnostics, tables, views),
        "meanCurve": _in_thousandths(tables["precision_recall"].mean(axis=1)),
        "images": [views.whole(row) for row in diagnostics.worst_image_rows()],
        "toCheck": [views.crop(each, True) for each in diagnostics.examples.labels_to_check(LABELS_TO_CHECK)],
        "colours": colours,
        "falseKinds": list(FALSE_KINDS.values()),
        "latex": LATEX,
        "markdown": MARKDOWN_SPECIAL.pattern,
    }
    views.add_pictures()
    return data


def _classes(diagnostics: Diagnostics, tables: dict[str, pd.DataFrame], views: Views) -> list[dict[str, Any]]:
    """Those with objects, the worst first."""
    mean, examples = diagnostics.result.grid.mean_name, diagnostics.examples
    rows, errors = (tables[name].to_dict("records") for name in ("per_class", "errors_by_class"))
    all_errors = diagnostics.errors_by_class(-np.inf).to_dict("records")
    labels = np.flatnonzero(diagnostics.at_threshold.to_find).tolist()
    cuts = dict(zip(labels, tables["thresholds"].iloc[1:].to_dict("records"), strict=True))
    curves = dict(zip(diagnostics.result.curves.labels.tolist(), tables["precision_recall"].to_numpy().T, strict=True))
    labels = sorted(labels, key=lambda label: rows[label][mean])[:MOST_CLASSES]
    count = int(np.clip(MOST_CROPS // 2 // max(len(labels), 1), 4, 12))  # of false detections a class, and of misses
    # If not all can have pictures, the commonest classes get half of the crops, and the worst of the rest the others.
    half = MOST_CROPS // 2 // (2 * count)
    pictured = set(sorted(labels, key=lambda label: -rows[label]["objects"])[:half])
    on_first_screen = set(weakest_classes(tables["per_class"], mean)[0].index[:WEAKEST_SHOWN])
    pictured |= {label for label in labels if diagnostics.run.classes.names[label] in on_first_screen}
    pictured |= set([label for label in labels if label not in pictured][:half])

    matrix = tables["confusion"]
    counts, place = matrix.to_numpy(), {name: row for row, name in enumerate(matrix.index[:-1])}
    names = [*map(printable, matrix.index[:-1]), "background (no match)"]

    def confusions(label: int, by_row: np.ndarray) -> list[tuple[str, int]]:
        """The commonest other classes in its row of the counts, and the background."""
        own = place.get(diagnostics.run.classes.names[label])
        others: list[int] = np.flatnonzero(by_row[own]).tolist() if own is not None else []
        commonest = sorted((each for each in others if each != own), key=lambda each: -by_row[own, each])
        shown = [each for rank, each in enumerate(commonest) if rank < MOST_CONFUSIONS or each == len(matrix) - 1]
        return [(names[each], int(by_row[own, each])) for each in shown]

    def described(label: int) -> dict[str, Any]:
        row, cut = rows[label], cuts[label]
        scores = dict.fromkeys(name for name in (mean, "AP50") if name in row)
        return {
            "name": printable(diagnostics.run.classes.names[label]),
            "summary": ", ".join(
                [*(f"{name} {cell_text(row[name], 3)}" for name in scores), f"objects {row['objects']:,}"]
            ),
            "curve": _in_thousandths(curves.get(label, ())),
            "cut": None if np.isnan(cut["conf"]) else cut,
            "takenFor": confusions(label, counts.T),
            "reallyIs": confusions(label, counts),
            "errors": list(errors[label].items()),
            "allErrors": list(all_errors[label].items()),
            "false": [views.crop(each, label in pictured) for each in examples.most_confident_false(label, count)],
            "missed": [views.crop(each, label in pictured) for each in examples.largest_missed(label, count)],
        }

    return list(map(described, labels))


def _in_thousandths(values: Any) -> list[int]:
    return np.rint(1000 * np.nan_to_num(np.asarray(values, float))).astype(int).tolist()
