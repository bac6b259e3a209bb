"""Results as JSON objects. Their keys are a contract: add to them, rename none."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import msgspec

from cocoeval_bridge.core.findings import Finding
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.formats.coco.export import ground_truth_json, results_json
from cocoeval_bridge.report import explained
from cocoeval_bridge.workflows.record import INTERVAL_METHOD

if TYPE_CHECKING:
    from cocoeval_bridge.analysis.history import History
    from cocoeval_bridge.audit.witness import Witness
    from cocoeval_bridge.workflows.audit import Audit
    from cocoeval_bridge.workflows.compare import Comparison
    from cocoeval_bridge.workflows.differences import Difference
    from cocoeval_bridge.workflows.explain import Explanation
    from cocoeval_bridge.workflows.model_card import ModelCard
    from cocoeval_bridge.workflows.reproduce import Reproduction
    from cocoeval_bridge.workflows.table import Table
    from cocoeval_bridge.workflows.table_record import TableReproduction
    from cocoeval_bridge.workflows.verification import Verification

Document = dict[str, Any]


def as_json(document: Document) -> str:
    return json.dumps(_plain(document), indent=1, allow_nan=False) + "\n"


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def of_findings(findings: Sequence[Finding]) -> Document:
    return {"findings": [asdict(each) for each in findings]}


def of_run(run: Run, findings: Sequence[Finding] | None = None) -> Document:
    source = run.source
    described = {"format": source.format, "split": source.split}
    found = of_findings(run.findings if findings is None else findings)
    head = {"task": run.task, "benchmark": run.benchmark}
    return {**head, "counts": run.counts, "ground_truth": described, **found, "remarks": list(source.remarks)}


def _per_class(result: Result) -> list[Document]:
    return [{"class": name, **numbers} for name, numbers in result.class_rows()]


def of_score(run: Run, result: Result) -> Document:
    numbers = {"convention": result.convention, "iou": result.grid.iou, "metrics": result.stats}
    return of_run(run, result.findings) | numbers | {"per_class": _per_class(result)}


def of_verification(verification: "Verification") -> Document:
    diff, spread, plain = verification.diff, verification.uncertainty, verification.as_written
    document: Document = of_run(verification.run, verification.findings) | {
        "verdict": verification.verdict,
        "scorer": verification.scorer,
        "pycocotools": verification.pycocotools_version,
        "reference": verification.reference,
        "official": verification.official.stats,
        "engine": verification.scorer_stats,
        "pycocotools_first_line": verification.first_line,
        "cells": {"compared": diff.compared, "differing": diff.differing, "max_abs_diff": diff.max_abs_diff},
        "disagreements": [each.as_dict() for each in diff.disagreements],
        "cached": verification.cached,
        "per_class": _per_class(verification.official),
    }
    if verification.on_corners:
        document["official_on_corners"] = verification.on_corners.stats
    if plain is not None:
        document["files_as_they_are"] = {"error": plain} if isinstance(plain, str) else {"official": plain}
    if verification.claims:
        document["claims"] = [
            {
                "name": each.claim.name,
                "sign": each.claim.sign,
                "claimed": each.claim.value,
                "official": each.official,
                "convention": each.rules.name,
                "value": each.value,
                "holds": each.holds,
                "given_by": dict(each.given_by),
            }
            for each in verification.claims
        ]
    if gate := verification.gate:
        own = {"change": gate.change, "max_drop": gate.max_drop, "holds": gate.holds}
        document["baseline"] = {"metric": gate.metric, "official": gate.before, **own}
    if spread:
        document["intervals"] = spread.summary
        document["bootstrap"] = {
            "replicates": spread.replicates,
            "seed": spread.seed,
            "method": INTERVAL_METHOD,
            "ties": spread.ties and asdict(spread.ties),
        }
        for row, interval in zip(document["per_class"], spread.class_ap, strict=True):
            row["interval"] = interval
    return document | ({"witness": _of_witness(verification.witness)} if verification.witness else {})


def _of_witness(witness: "Witness") -> Document:
    pair = {
        "ground_truth": json.loads(ground_truth_json(witness.run)),
        "predictions": json.loads(results_json(witness.run)),
    }
    return {"boxes": witness.boxes, "outcome": witness.outcome, **pair}


def of_explanation(explanation: "Explanation") -> Document:
    verification, fitting = explanation.verification, explanation.fitting
    steps = [
        asdict(step)
        | {
            "classes": [{"class": name, "delta": change} for name, change in step.classes],
            "thresholds": [{"iou": iou, "delta": change} for iou, change in step.thresholds],
        }
        for step in explanation.steps
    ]
    return of_run(verification.run, verification.findings) | {
        "verdict": verification.verdict,
        "claimed": explanation.claim and explanation.claim.value,
        "start": {"convention": explanation.convention, "AP": explanation.start},
        "metric": explanation.metric,
        "official_metric": explanation.official_metric,
        "answer": explained.answer(explanation),
        "explained": explanation.is_explained,
        "tried": [
            {"convention": each.rules.name, "metric": each.metric, "value": each.value, "fits": each in fitting}
            for each in explanation.tried
        ],
        "steps": steps,
        "official": verification.official.stats,
        "remainder": explanation.remainder,
        "likely_causes": list(explanation.likely_causes),
        "given_by": explanation.given_by,
        "measured": explanation.is_measured,
        "cached": verification.cached,
    }


def of_validation(explanation: "Explanation", card: "ModelCard") -> Document:
    return (
        of_verification(explanation.verification) | of_explanation(explanation) | {"model": msgspec.to_builtins(card)}
    )


def of_audit(audit: "Audit") -> Document:
    checks = [
        {
            "name": each.name,
            "passed": each.passed,
            "message": str(each),
            "side_effect_of": each.side_effect_of,
            "convention": each.rule.convention,
        }
        for each in audit.checks
    ]
    witnesses = {name: _of_witness(witness) for name, witness in audit.witnesses.items()}
    return {
        "function": audit.name,
        "takes": audit.form,
        "checks": checks,
        "diagnosis": list(audit.diagnosis),
        "behaves_like": audit.behaves_like,
        "witnesses": witnesses,
    }


def _of_difference(difference: "Difference") -> Document:
    return asdict(difference) | {"distinguishable": difference.distinguishable}


def of_table(table: "Table") -> Document:
    runs = [
        {"dataset": each.dataset, "method": each.method, "verdict": each.verification.verdict}
        | of_run(each.verification.run, each.verification.findings)
        | {"official": each.verification.official.stats, "measured": each.card and msgspec.to_builtins(each.card)}
        for each in table.entries
    ]
    return {
        "verdict": "agree" if table.agrees else "disagree",
        **msgspec.to_builtins(table.design),
        "rows": msgspec.to_builtins(table.rows),
        "differences": [{"dataset": dataset, **_of_difference(each)} for dataset, each in table.all_differences],
        "runs": runs,
        **of_findings(table.findings),
    }


def of_comparison(comparison: "Comparison") -> Document:
    table, first = comparison.table(), comparison.models[0].verification
    extras = table.drop(columns=[f"{comparison.metric} low", f"{comparison.metric} high", *first.official.stats])
    models = [
        {
            "name": model.name,
            "verdict": model.verification.verdict,
            "metrics": model.verification.official.stats,
            "interval": model.interval,
        }
        | {
            "counts": model.verification.run.counts,
            **of_findings(model.verification.findings),
            "cached": model.verification.cached,
        }
        | {"measured": model.card and msgspec.to_builtins(model.card)}
        | {key: extras[key].iloc[row] for key in extras}
        for row, model in enumerate(comparison.models)
    ]
    differences = list(map(_of_difference, comparison.differences))
    findings = list(dict.fromkeys(each for model in comparison.models for each in model.verification.findings))
    return of_run(first.run, findings) | {
        "models": models,
        "differences": differences,
        "replicates": comparison.replicates,
    }


def of_reproduction(reproduction: "Reproduction | TableReproduction") -> Document:
    changes = [each._asdict() for each in reproduction.changes]
    own = {"holds": reproduction.holds, "changes": changes, "other_versions": list(reproduction.other_versions)}
    found = (
        of_table(reproduction.table) if hasattr(reproduction, "table") else of_verification(reproduction.verification)
    )
    return found | own | {"unchecked": list(reproduction.unchecked)}


def of_history(history: "History") -> Document:
    summary = history.summary()
    best, last = ({key: summary[key].iloc[row] for key in summary} for row in (0, 1))
    return {
        "epochs": len(history.table),
        "best": best,
        "last": last,
        "overfitting": history.overfitting(),
        "reading": history.reading(),
    }
