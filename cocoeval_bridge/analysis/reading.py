"""A short reading of a run in plain words, each line with its evidence."""

import pandas as pd

from cocoeval_bridge.analysis.errors import KINDS, POORLY_PLACED
from cocoeval_bridge.analysis.operating import rates
from cocoeval_bridge.core.findings import counted
from cocoeval_bridge.core.grid import COCO_IOUS
from cocoeval_bridge.core.result import Result

LOOSE_BOXES = 0.6  # mAP50-95 as a share of mAP50
UNBALANCED = 0.15  # the gap between precision and recall
ENOUGH_OBJECTS = 10


def reading(
    result: Result, counts: pd.DataFrame, conf: float, classes: pd.DataFrame, sizes: pd.DataFrame, errors: pd.DataFrame
) -> list[str]:
    ap, ap50 = result.main, result.stats["AP50"]
    if ap is None or not ap50:
        return ["There is no object to find." if ap is None else "No detection matches any object: AP50 is 0."]
    worst = errors["AP cost"].idxmax() if errors["AP cost"].max() > 0 else None
    is_loose, lines = ap < LOOSE_BOXES * ap50, []
    # One threshold says nothing of how tight the boxes are; and the ratio cannot see those that miss even the lowest.
    if result.grid.iou == COCO_IOUS and (is_loose or worst != KINDS[POORLY_PLACED]):
        verdict = "Localisation is the weak point" if is_loose else "Localisation holds up"
        ratio = f"mAP50-95 ({ap:.3f}) is {ap / ap50:.2f} of mAP50 ({ap50:.3f})"
        lines.append(f"{verdict}: {ratio}; under {LOOSE_BOXES} is loose.")

    pooled = rates(*(counts[name].to_numpy().sum(keepdims=True) for name in ("TP", "FP", "FN")))
    precision, recall = pooled["P"][0], pooled["R"][0]
    evidence = f"at confidence {conf}, precision is {precision:.3f} and recall {recall:.3f}"
    if pd.isna(precision):
        lines.append(f"No detection reaches confidence {conf}.")
    elif abs(precision - recall) <= UNBALANCED:
        lines.append(f"Precision and recall are in balance: {evidence}.")
    else:
        lean = "misses more than it invents" if precision > recall else "invents more than it misses"
        lines.append(f"The model {lean}: {evidence}, more than {UNBALANCED} apart.")

    if worst:
        lines.append(
            f"The costliest error is '{worst}': fixing it alone would add {errors['AP cost'].max():.3f} AP at "
            "the threshold."
        )
    ranked, which = weakest_classes(classes, result.grid.mean_name)
    lines += _weakest(f"class{which}", ranked, result.grid.mean_name, ap)
    return lines + _weakest("size", sizes.iloc[1:], "AP", ap)


def weakest_classes(classes: pd.DataFrame, column: str) -> tuple[pd.DataFrame, str]:
    """The worst first, without those whose few objects make AP a matter of luck; and the words that say so."""
    scored = classes.dropna(subset=column).sort_values(column, kind="stable")
    common = scored[scored["objects"] >= ENOUGH_OBJECTS]
    return (common, f" with {ENOUGH_OBJECTS} or more objects") if 1 < len(common) < len(scored) else (scored, "")


def _weakest(what: str, table: pd.DataFrame, column: str, overall: float) -> list[str]:
    ranked = table.dropna(subset=column).sort_values(column, kind="stable")
    if len(ranked) < 2:
        return []
    row = ranked.iloc[0]
    evidence = f"AP {row[column]:.3f} on {counted(int(row['objects']), 'object')}, against {overall:.3f} overall"
    return [f"The weakest {what} is {ranked.index[0]}: {evidence}."]
