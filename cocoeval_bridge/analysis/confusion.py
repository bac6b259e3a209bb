"""Which classes are taken for which."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cocoeval_bridge.core.convention import COCO
from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.core.ragged import Ints
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.engine.evaluate import evaluate

BACKGROUND, OTHERS = "background", "other classes"
MOST_CLASSES = 2_000
ACROSS_CLASSES = replace(COCO, cap="none", iou_ties="first", by_size=False)


def confusion_matrix(run: Run, conf: float, iou: float) -> pd.DataFrame:
    """Counts with predicted classes as rows and true classes as columns, background last.

    The engine matches the detections from `conf` up as if all were one class.
    """
    kept = run.take(np.arange(len(run.objects)), np.flatnonzero(run.detections.scores >= conf))
    matches = evaluate(kept.as_one_class(), Grid((iou,)), ACROSS_CLASSES).matches
    assert matches is not None
    outcome, shown = matches.at(iou), _classes_shown(kept)
    names = [run.classes.names[label] for label in shown.tolist()]
    place = np.full(len(run.classes), len(shown))  # each class's row; those not shown share the next one
    place[shown] = np.arange(len(shown))
    said, was = place[kept.detections.label], place[kept.objects.label]
    if len(shown) in said or len(shown) in was:
        names.append(OTHERS)
    names.append(BACKGROUND)
    background = len(names) - 1
    matrix = np.zeros((background + 1, background + 1), np.int64)
    np.add.at(matrix, (said[outcome.true_positive], was[outcome.object[outcome.true_positive]]), 1)
    np.add.at(matrix[:, background], said[outcome.false_positive], 1)
    np.add.at(matrix[background], was[outcome.missed], 1)
    return pd.DataFrame(matrix, index=pd.Index(names, name="predicted"), columns=pd.Index(names, name="true"))


def _classes_shown(run: Run) -> Ints:
    """All classes; or of more than a square table can hold, those with most objects and detections."""
    if len(run.classes) <= MOST_CLASSES:
        return np.arange(len(run.classes))
    used, counts = np.unique(np.concatenate([run.objects.label, run.detections.label]), return_counts=True)
    return np.sort(used[np.argsort(-counts, kind="stable")[:MOST_CLASSES]])


def normalised(matrix: pd.DataFrame) -> pd.DataFrame:
    """Each column as shares of its true class."""
    return matrix / np.maximum(matrix.to_numpy().sum(axis=0), 1)


def confused_pairs(matrix: pd.DataFrame) -> pd.DataFrame:
    """Every confusion between two classes, the commonest first."""
    counts = matrix.to_numpy()
    said, was = np.nonzero(counts[:-1, :-1])
    said, was = said[said != was], was[said != was]
    share = counts[said, was] / counts.sum(axis=0)[was]
    table = pd.DataFrame(
        {
            "true": matrix.columns[was],
            "predicted": matrix.index[said],
            "count": counts[said, was],
            "share of true": share,
        }
    )
    return table.sort_values(["count", "share of true"], ascending=False, ignore_index=True)
