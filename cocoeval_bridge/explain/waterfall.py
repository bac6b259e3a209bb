"""Scoring a series of stages, and what each step between two of them is worth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cocoeval_bridge.core.file_names import base_name, without_image_suffix
from cocoeval_bridge.core.findings import listed
from cocoeval_bridge.core.ragged import Bools, Floats
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.engine.evaluate import Scorer
from cocoeval_bridge.explain.stages import TITLES, UNCHANGED, Stage

SHOWN = 3


@dataclass(frozen=True)
class Step:
    cause: str
    delta: float
    sentence: str
    classes: Sequence[tuple[str, float]] = ()  # those whose AP moves most, and by how much
    thresholds: Sequence[tuple[float, float]] = ()
    example: str | None = None  # an image

    @property
    def title(self) -> str:
        return TITLES[self.cause]


def waterfall(stages: Sequence[Stage], metric: str, device: str) -> tuple[float, float, list[Step]]:
    """The first and the last stage's `metric`, such as AP50, and steps that sum to the way from one to the other."""
    results: list[Result] = []
    scorer = Scorer(device)
    for index, stage in enumerate(stages):
        before = stages[index - 1]
        same = index and stage.run is before.run and (stage.convention, stage.grid) == (before.convention, before.grid)
        grid = replace(stage.grid, areas=stage.grid.areas[:1], max_dets=stage.grid.max_dets[-1:], class_agnostic=False)
        results.append(
            results[-1] if same else scorer(stage.run, grid, replace(stage.convention, operating_point=False))
        )

    # Each knob is measured on the classes that count all the way; the rest of the gap is the change of classes.
    names = stages[0].run.classes.names
    tables = [_ap_by_name(result, metric, names) for result in results]
    common = np.all([~np.isnan(table[0]) for table in tables], axis=0)
    first, last = (result.stats.get(metric, result.main) or 0.0 for result in (results[0], results[-1]))
    steps = []
    for index, stage in enumerate(stages[1:], 1):
        if stage.is_change_of_classes:
            delta = (last - _mean(tables[-1], common)) - (first - _mean(tables[0], common))
            odd = sorted(_counted(results[0]) ^ _counted(results[-1]))
            sentence = f"{stage.sentence} That differs for: {listed(odd, shown=SHOWN)}."
            steps.append(Step("classes", delta, sentence) if abs(delta) > 1e-15 else Step("classes", 0.0, UNCHANGED))
        else:
            pair = slice(index - 1, index + 1)
            steps.append(_step(stages[pair], results[pair], tables[pair], common, names))
    return first, last, steps


def _ap_by_name(result: Result, metric: str, names: Sequence[str]) -> Floats:
    """[the metric's thresholds, classes] in the order of `names`, which another ground truth may not share."""
    statistic, grid = result.statistics.get(metric, result.statistics[result.main_name]), result.grid
    area, cap = statistic.panel(grid) or (0, -1)
    table = np.nan_to_num(result.ap[..., area, cap]) if statistic.counts_empty else result.ap[..., area, cap]
    table = table if statistic.iou is None else table[[grid.iou_index(statistic.iou) or 0]]
    if list(result.classes) == list(names):
        return table
    column = {name.casefold(): index for index, name in enumerate(result.classes)}
    rows = [column.get(name.casefold(), -1) for name in names]
    if len(result.classes) == len(names) and -1 in rows:  # the same classes, spelled otherwise
        return table
    return np.where(np.array(rows) >= 0, table[:, rows], np.nan)


def _counted(result: Result) -> set[str]:
    return {name for name, value in zip(result.classes, result.ap[0, :, 0, -1], strict=True) if not np.isnan(value)}


def _mean(table: Floats, common: Bools) -> float:
    return float(table[:, common].mean()) if common.any() else 0.0


def _step(
    stages: Sequence[Stage], results: Sequence[Result], tables: Sequence[Floats], common: Bools, names: Sequence[str]
) -> Step:
    cause, sentence = stages[1][:2]
    delta = _mean(tables[1], common) - _mean(tables[0], common)
    by_class = np.where(common, tables[1].mean(axis=0) - tables[0].mean(axis=0), 0)
    moved = _largest(by_class)
    if not moved:
        return Step(cause, delta, sentence)
    thresholds = []
    if stages[0].grid.iou == stages[1].grid.iou and len(tables[0]) == len(stages[0].grid.iou) > 1:
        by_threshold = (tables[1] - tables[0])[:, common].mean(axis=1)
        thresholds = [(round(stages[1].grid.iou[row], 10), float(by_threshold[row])) for row in _largest(by_threshold)]
    classes = [(names[row], float(by_class[row])) for row in moved]
    return Step(cause, delta, sentence, classes, thresholds, _example(stages, results, names[moved[0]]))


def _largest(changes: Floats) -> list[int]:
    return [row for row in np.argsort(-np.abs(changes), kind="stable")[:SHOWN].tolist() if abs(changes[row]) > 1e-12]


def _example(stages: Sequence[Stage], results: Sequence[Result], class_name: str) -> str | None:
    """The image where the class's matches change most; if none change, the one with most of its matches."""
    change: dict[str, float] = {}
    matched: dict[str, float] = {}
    full_names: dict[str, str] = {}
    for sign, stage, result in zip((-1, 1), stages, results, strict=True):
        run, matches = stage.run, result.matches
        if matches is None or class_name not in run.classes.names:
            continue
        own = np.flatnonzero(run.objects.label[matches.pair_object] == list(run.classes.names).index(class_name))
        shares = matches.thresholds_matched(own) / len(stage.grid.iou)
        totals = np.bincount(run.objects.image[matches.pair_object[own]], shares)
        for row in np.flatnonzero(totals).tolist():
            stem = without_image_suffix(base_name(run.images.names[row]))
            change[stem], matched[stem] = change.get(stem, 0) + sign * totals[row], totals[row]
            full_names[stem] = run.images.names[row]
    best = max(change, key=lambda stem: (round(abs(change[stem]), 9), matched[stem]), default=None)
    return best and full_names[best]
