"""report.html, with its figures and tables as files beside it."""

import base64
import hashlib
from collections.abc import Callable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

import jinja2
import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from cocoeval_bridge.analysis.reading import weakest_classes
from cocoeval_bridge.core.boxes import to_corners
from cocoeval_bridge.core.progress import Progress, silent
from cocoeval_bridge.core.run import ALL_CLASSES, told_apart
from cocoeval_bridge.report import bundles, explained, figures, wording
from cocoeval_bridge.report.figures.canvas import image_bytes, in_both_formats
from cocoeval_bridge.report.figures.scores import differing_cells
from cocoeval_bridge.report.page_data import WEAKEST_SHOWN, page_data
from cocoeval_bridge.report.tables import as_csv, flat
from cocoeval_bridge.report.text import UNDEFINED, cell_text, printable
from cocoeval_bridge.report.views import data_url
from cocoeval_bridge.tasks import TASKS
from cocoeval_bridge.version import VERSION
from cocoeval_bridge.workflows.diagnose import Diagnostics
from cocoeval_bridge.workflows.explain import Explanation
from cocoeval_bridge.workflows.verification import Verification

OVERLAYS = 6
MOST_ROWS = 1500  # of a table in the page; the CSV has all
ONLY_AS_FILES = ("confusion", "confusion_normalised", "precision_recall", "confidence_curves", "overlaps")
DIAGNOSTIC_TABLES = (  # methods of Diagnostics
    "per_class", "worst_classes", "per_size", "ap_by_threshold", "precision_recall", "confidence_curves", "thresholds",
    "counts", "confusion", "confused_pairs", "errors", "errors_by_class", "labels_to_check", "per_image",
    "worst_images", "overlaps",
)  # fmt: skip
SHADES = 20
SCRIPTS = ("page_pictures.js", "page_tables.js", "page_classes.js")  # each uses those before it


def report_files(
    verification: Verification,
    diagnostics: Diagnostics,
    explanation: Explanation | None = None,
    images: Path | None = None,
    wanted: Mapping[str, float] | None = None,
    progress: Progress = silent,
) -> bundles.Bundle:
    """`wanted` holds a precision or a recall, or both, to find thresholds for."""
    tables = _tables(verification, diagnostics, explanation, wanted or {})
    bundle: bundles.Bundle = {f"tables/{name}.csv": as_csv(table) for name, table in tables.items()}
    drawings = _drawings(verification, diagnostics, explanation)
    for done, (name, draw) in enumerate(drawings.items()):
        progress("figures", done / (len(drawings) + 1))
        bundle |= in_both_formats(f"figures/{name}", draw())
    for place, row in enumerate(diagnostics.worst_image_rows(OVERLAYS), 1):
        bundle[f"figures/worst_image_{place}.jpg"] = image_bytes(figures.overlay(diagnostics, row, images), "jpg")
    data = page_data(diagnostics, tables, images)

    in_page = _tables_in_page(tables, verification, explanation)
    weakest, weakest_among = weakest_classes(tables["per_class"], diagnostics.result.grid.mean_name)
    style, script = _asset("page.css"), "\n".join(map(_asset, SCRIPTS))
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {"cell": cell_text, "printable": printable}
    bundle["report.html"] = environment.from_string(_asset("page.html.jinja")).render(
        verification=verification,
        diagnostics=diagnostics,
        wording=wording,
        explanation=explanation,
        explained=explained,
        weakest_shown=WEAKEST_SHOWN,
        all_classes=ALL_CLASSES,
        measure=TASKS[verification.run.task].measure,
        version=VERSION,
        wanted=wanted or {},
        tables={name: _for_template(table) for name, table in in_page.items()},
        figures={name: data_url(cast(bytes, bundle[f"figures/{name}.png"]), "png") for name in drawings},
        data=data,
        deploy=tables["thresholds"].iloc[0],
        weakest=weakest,
        weakest_among=weakest_among,
        heat=_heat_rows(verification),
        shades=[to_hex(colormaps["cividis"](step / SHADES)) for step in range(SHADES + 1)],
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return bundle


def _tables(
    verification: Verification, diagnostics: Diagnostics, explanation: Explanation | None, wanted: Mapping[str, float]
) -> dict[str, pd.DataFrame]:
    """By the names of their CSV files."""
    tables = {"summary": bundles.summary_table(verification), "disagreements": verification.disagreements()}
    tables |= {name: getattr(diagnostics, name)() for name in DIAGNOSTIC_TABLES}
    tables["confusion_normalised"] = diagnostics.confusion(normalise=True)
    if verification.uncertainty:
        low, high = bundles.class_intervals(verification.uncertainty)
        after = list(tables["per_class"]).index(diagnostics.result.grid.mean_name) + 1
        tables["per_class"].insert(after, "95% low", low)
        tables["per_class"].insert(after + 1, "95% high", high)
    tables |= {f"thresholds_for_{name}": diagnostics.thresholds(**{name: value}) for name, value in wanted.items()}
    return tables | ({"waterfall": bundles.waterfall_table(explanation)} if explanation else {})


def _tables_in_page(
    as_files: Mapping[str, pd.DataFrame], verification: Verification, explanation: Explanation | None
) -> dict[str, pd.DataFrame]:
    tables = {name: table for name, table in as_files.items() if name not in ONLY_AS_FILES}
    if not (verification.agrees and verification.is_of_engine):
        scores = pd.DataFrame(verification.scorer_stats, index=[verification.scorer], dtype=float)
        tables["summary"] = pd.concat([tables["summary"], scores]).rename_axis("evaluator")
    if verification.official.grid.mean_name in verification.official.stats.keys() - {"AP"}:
        # With 0.5 as the only threshold, AP is AP50 again, and would be taken for COCO's mean over ten.
        tables["summary"] = tables["summary"].drop(columns="AP", errors="ignore")
    tables["disagreements"] = tables["disagreements"].rename(columns={"engine": verification.scorer})
    if explanation:  # only the steps that moved the number, in points
        tables["waterfall"] = pd.DataFrame(explained.step_cells(explanation), columns=explained.headings(explanation))
    if explanation and not explanation.is_explained:
        header, *rows = explained.tried_cells(explanation)
        tables["tried"] = pd.DataFrame(rows, columns=header)
    return tables


def _drawings(
    verification: Verification, diagnostics: Diagnostics, explanation: Explanation | None
) -> dict[str, Callable[[], Figure]]:
    drawings: dict[str, Callable[[], Figure]] = {
        "heat_map": lambda: figures.heat_map(verification),
        "class_bars": lambda: figures.class_bars(verification.official),
        "precision_recall": lambda: figures.precision_recall(diagnostics),
        "confidence_curves": lambda: figures.confidence_curves(diagnostics),
        "confusion": lambda: figures.confusion(diagnostics),
        "confusion_normalised": lambda: figures.confusion(diagnostics, normalise=True),
        "errors": lambda: figures.errors(diagnostics),
        "overlap_distribution": lambda: figures.overlap_distribution(diagnostics),
    }
    run, outcome = diagnostics.run, diagnostics.at_threshold.assignment
    hits = np.flatnonzero(diagnostics.at_threshold.above(diagnostics.conf)[0])
    if len(hits) and TASKS[run.task].only_boxes:
        median = hits[np.argsort(outcome.overlap[hits])[len(hits) // 2]]
        pair = to_corners(np.array([run.objects.boxes[outcome.object[median]], run.detections.boxes[median]]))
        drawings["median_match"] = lambda: figures.two_boxes(*pair)
    return drawings | ({"waterfall": lambda: figures.waterfall(explanation)} if explanation else {})


def _for_template(table: pd.DataFrame) -> dict[str, Any]:
    shown = flat(table.head(MOST_ROWS))
    numeric = [pd.api.types.is_numeric_dtype(dtype) for dtype in shown.dtypes]
    if "conf" in shown:  # with fewer digits it would keep other detections than those that were counted
        shown = shown.assign(conf=[UNDEFINED if np.isnan(each) else str(each) for each in shown["conf"].tolist()])
    rows = shown.itertuples(index=False, name=None)
    return {
        "columns": list(shown.columns),
        "numeric": numeric,
        "rows": rows,
        "count": len(table),
        "hidden": len(table) - len(shown),
    }


def _heat_rows(verification: Verification) -> list[tuple[str, list[tuple[float, int, bool]]]]:
    """For each class with objects or a disagreement, its (AP, shade, differs) at each threshold."""
    ap, marked = verification.official.ap[..., 0, -1].T, differing_cells(verification)
    rows = np.flatnonzero(~np.isnan(ap[:, 0]) | marked.any(axis=1))
    rows = rows[np.argsort(~marked[rows].any(axis=1), kind="stable")][:MOST_ROWS]
    names = told_apart(verification.official.classes)
    shade = np.rint(np.nan_to_num(ap) * SHADES).astype(int)
    return [(names[row], list(zip(ap[row], shade[row], marked[row], strict=True))) for row in rows.tolist()]


def _asset(name: str) -> str:
    return files("cocoeval_bridge.report").joinpath(name).read_text("utf-8")
