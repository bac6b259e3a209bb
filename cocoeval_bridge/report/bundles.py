"""The files that `--out` gets, by name."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cocoeval_bridge.core.files import Content
from cocoeval_bridge.core.ragged import Floats
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.report import documents, explained, pull_request, wording
from cocoeval_bridge.report.tables import as_csv, as_markdown, in_all_formats, latex_text, markdown_text
from cocoeval_bridge.workflows import record
from cocoeval_bridge.workflows.explain import Explanation
from cocoeval_bridge.workflows.verification import Verification

if TYPE_CHECKING:
    from cocoeval_bridge.analysis.history import History
    from cocoeval_bridge.analysis.uncertainty import Uncertainty
    from cocoeval_bridge.workflows.audit import Audit
    from cocoeval_bridge.workflows.compare import Comparison
    from cocoeval_bridge.workflows.table import Table

Bundle = dict[str, Content]


def summary_table(verification: Verification) -> pd.DataFrame:
    """The official numbers as one row, with a row for each end of their intervals."""
    rows = {"pycocotools": verification.official.stats}
    if spread := verification.uncertainty:
        rows |= {
            f"95% {side}": {key: pair and pair[end] for key, pair in spread.summary.items()}
            for end, side in enumerate(("low", "high"))
        }
    return pd.DataFrame.from_dict(rows, orient="index").astype(float).rename_axis("evaluator")


def class_intervals(uncertainty: "Uncertainty") -> Floats:
    """[2, classes]: the low and the high ends; NaN where a class has no interval."""
    return np.array([pair or (np.nan, np.nan) for pair in uncertainty.class_ap]).T


def class_table(verification: Verification) -> pd.DataFrame:
    table = verification.official.per_class()
    if verification.uncertainty:
        low, high = class_intervals(verification.uncertainty)
        table.insert(1, f"{verification.official.main_name} low", low)
        table.insert(2, f"{verification.official.main_name} high", high)
    return table


def of_score(result: Result) -> Bundle:
    summary = pd.DataFrame([result.stats], index=pd.Index([result.convention], name="convention")).astype(float)
    return {**in_all_formats("summary", summary), **in_all_formats("per_class", result.per_class())}


def of_verification(verification: Verification, folder: Path) -> Bundle:
    methods, disagreements = wording.methods_sentence(verification), verification.disagreements()
    files: Bundle = {
        "verification.json": documents.as_json(documents.of_verification(verification)),
        **in_all_formats("summary", summary_table(verification)),
        **in_all_formats("per_class", class_table(verification)),
        "disagreements.csv": as_csv(disagreements),
        "disagreements.md": as_markdown(
            disagreements.astype({"iou": str}).replace({"nan": None, "None": None}), digits=9
        ),
        "methods.md": markdown_text(methods) + "\n",
        "methods.tex": latex_text(methods) + "\n",
        "pull_request.md": pull_request.summary(verification),
        record.FILE_NAME: record.record_json(record.make_record(verification, folder)),
    }
    if verification.witness:
        from cocoeval_bridge.report.witness_files import witness_files

        files |= witness_files(verification.witness, "witness")
    return files


def waterfall_table(explanation: Explanation) -> pd.DataFrame:
    """Every step by its name in JSON, as fractions."""
    rows = [(row.name, row.change, row.level, " ".join(row.sentences)) for row in explained.rows(explanation)]
    return pd.DataFrame(rows, columns=explained.headings(explanation)).set_index("step")


def of_explanation(explanation: Explanation) -> Bundle:
    from cocoeval_bridge.report.figures import canvas, scores

    table = waterfall_table(explanation)
    files: Bundle = {"explanation.json": documents.as_json(documents.of_explanation(explanation))}
    files |= {"waterfall.csv": as_csv(table), "waterfall.md": as_markdown(table)}
    return files | canvas.in_both_formats("waterfall", scores.waterfall(explanation))


def of_audit(audit: "Audit") -> Bundle:
    from cocoeval_bridge.report.witness_files import witness_files

    files: Bundle = {"audit.json": documents.as_json(documents.of_audit(audit))}
    for name, witness in audit.witnesses.items():
        files |= witness_files(witness, name)
    return files


def of_comparison(comparison: "Comparison") -> Bundle:
    from cocoeval_bridge.report.figures import canvas, models
    from cocoeval_bridge.report.figures import methods as methods_figures

    table = comparison.table()
    rows = [
        (each.a, each.b, each.delta, *(each.interval or (None, None)), each.distinguishable)
        for each in comparison.differences
    ]
    differences = pd.DataFrame(
        rows, columns=["a", "b", f"{comparison.metric} of b less a", "low", "high", "distinguishable"]
    )
    by_class = {model.name: model.verification.official.main_by_class() for model in comparison.models}
    first = comparison.models[0].verification
    files: Bundle = {
        "comparison.json": documents.as_json(documents.of_comparison(comparison)),
        **in_all_formats("comparison", table),
        **in_all_formats("differences", differences),
        **in_all_formats("per_class", pd.DataFrame(by_class, index=pd.Index(first.official.classes, name="class"))),
    }
    methods = [f"{model.name}: {wording.methods_sentence(model.verification)}" for model in comparison.models]
    methods += wording.cost_conditions((model.name, model.card) for model in comparison.models)
    files["methods.md"] = "\n\n".join(map(markdown_text, methods)) + "\n"
    files |= canvas.in_both_formats("bars", models.model_bars(comparison))
    files |= canvas.in_both_formats("precision_recall", methods_figures.method_curves(comparison))
    if "gflops" in table:
        files |= canvas.in_both_formats("gflops", methods_figures.against_gflops(comparison))
    if len(first.official.stats) > 2:  # a radar needs three spokes
        files |= canvas.in_both_formats("radar", models.radar(comparison))
    return files | (canvas.in_both_formats("pareto", models.pareto(comparison)) if "fps" in table else {})


def of_table(table: "Table", folder: Path) -> Bundle:
    from cocoeval_bridge.report import paper_table
    from cocoeval_bridge.report.figures import canvas, methods
    from cocoeval_bridge.workflows.table_record import make_table_record

    files: Bundle = {
        "table.tex": paper_table.as_latex(table),
        "table.md": paper_table.as_markdown(table),
        "table.csv": paper_table.in_percent_as_csv(table),
        "table.json": documents.as_json(documents.of_table(table)),
        "caption.tex": latex_text(paper_table.caption(table)) + "\n",
        "methods.md": paper_table.methods(table, markdown_text),
        "methods.tex": paper_table.methods(table, latex_text),
        record.FILE_NAME: record.record_json(make_table_record(table, folder)),
    }
    for number, (dataset, by_method) in enumerate(table.groups.items(), 1):  # a name may be no fit for a file
        files |= canvas.in_both_formats(f"precision_recall_{number}", methods.method_curves(table, dataset))
        if any(each.card and each.card.gflops for runs in by_method.values() for each in runs):
            files |= canvas.in_both_formats(f"gflops_{number}", methods.against_gflops(table, dataset))
    return files


def of_history(history: "History") -> Bundle:
    from cocoeval_bridge.report.figures import canvas, training

    files: Bundle = {
        "history.json": documents.as_json(documents.of_history(history)),
        "history_summary.csv": as_csv(history.summary()),
    }
    return files | canvas.in_both_formats("history", training.history(history))
