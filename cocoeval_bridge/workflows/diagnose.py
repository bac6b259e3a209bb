"""Every diagnostic of one run, each computed when it is first asked for."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from cocoeval_bridge.analysis import classes, confusion, errors, operating
from cocoeval_bridge.analysis.at_threshold import AtThreshold
from cocoeval_bridge.analysis.examples import Examples
from cocoeval_bridge.analysis.overlap import MEASURES
from cocoeval_bridge.analysis.reading import reading
from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.core.boxes import to_corners
from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.ragged import Ints
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import Run, told_apart
from cocoeval_bridge.core.shown import Shown
from cocoeval_bridge.engine.evaluate import evaluate
from cocoeval_bridge.tasks import TASKS

FALLBACK_CONF = 0.25
MOST_SIZES = 20


class Diagnostics(Shown):
    """Tables about a run at one IoU threshold and confidence; by default the confidence with the best overall F1."""

    def __init__(
        self, run: Run, result: Result, conf: float | None = None, iou: float = 0.5, sizes: classes.Sizes | None = None
    ) -> None:
        if not 0 < iou <= 1 or (conf is not None and not np.isfinite(conf)):
            raise refusal("bad-option", "`--iou` takes one threshold above 0 and up to 1, and `--conf` one number.")
        if sizes and (
            len(sizes) > MOST_SIZES or "all" in sizes or any(not low <= high for low, high in sizes.values())
        ):
            raise refusal(
                "bad-option", f"Give up to {MOST_SIZES} size ranges, each from low to high, none called 'all'."
            )
        assert result.matches is not None
        objects = replace(run.objects, crowd=run.objects.crowd & ~result.matches.required[0])  # some rules count them
        run = replace(run, objects=objects, classes=replace(run.classes, names=told_apart(run.classes.names)))
        result = replace(result, classes=run.classes.names)
        self.run, self.result, self.iou = run, result, iou
        self._conf, self._sizes = conf, sizes
        on_grid = result.grid.iou_index(iou) is not None
        self._at_iou = result if on_grid else evaluate(run, replace(result.grid, iou=(iou,)))
        self.at_threshold = AtThreshold.of(run, self._at_iou, iou)

    @cached_property
    def conf(self) -> float:
        if self._conf is not None:
            return self._conf
        best = operating.thresholds(self._curves[:1])["conf"].iloc[0]
        return FALLBACK_CONF if np.isnan(best) else float(best)

    @cached_property
    def error_kinds(self) -> errors.Errors:
        """The kind of each detection's error, by the run's rows."""
        return errors.classify(self.at_threshold)

    @cached_property
    def examples(self) -> Examples:
        return Examples(self.at_threshold, self.error_kinds, self.conf)

    @cached_property
    def _curves(self) -> list[operating.ConfidenceCurve]:
        return operating.curves(self.at_threshold)

    @cached_property
    def _sized(self) -> Result:
        return classes.by_size(self.run, self.result, self._sizes)

    @cached_property
    def _confusion(self) -> pd.DataFrame:
        run = self.run
        if BENCHMARKS[run.benchmark].filters_rows:  # what its rules leave out is no mistake
            run = run.take(np.flatnonzero(self.at_threshold.required), np.sort(self.at_threshold.scored))
        return confusion.confusion_matrix(run, self.conf, self.iou)

    @cached_property
    def _error_costs(self) -> pd.DataFrame:
        return errors.error_costs(self.at_threshold, self.error_kinds)

    def per_class(self) -> pd.DataFrame:
        """Images, objects, P, R, F1, AP50, AP75, AP50-95 and AP by size."""
        return classes.class_table(self.at_threshold, self.result, self._sized, self.conf)

    def worst_classes(self, count: int = 10) -> pd.DataFrame:
        table, mean = self.per_class(), self.result.grid.mean_name
        table = table[[name for name in table if name in ("objects", "P", "R", "AP50", mean)]]
        return table.dropna(subset=mean).sort_values(mean, kind="stable").head(count)

    def per_size(self) -> pd.DataFrame:
        return classes.size_table(self._sized)

    def ap_by_threshold(self) -> pd.DataFrame:
        return classes.threshold_table(self.result)

    def precision_recall(self) -> pd.DataFrame:
        """The precision envelope at the grid's recalls, a column for each class."""
        return classes.precision_table(self._at_iou, self.iou)

    def confidence_curves(self) -> pd.DataFrame:
        """P, R and F1 against confidence, for all classes pooled and for each."""
        return operating.confidence_table(self._curves)

    def thresholds(self, precision: float | None = None, recall: float | None = None) -> pd.DataFrame:
        """The best-F1 confidence overall and for each class, or the one that reaches a precision or recall."""
        if not all(0 <= each <= 1 for each in (precision or 0, recall or 0)):
            raise refusal("bad-option", "`--precision` and `--recall` take a fraction from 0 to 1, as 0.9.")
        return operating.thresholds(self._curves, precision, recall)

    def counts(self) -> pd.DataFrame:
        """TP, FP and FN by class."""
        return operating.counts_by(self.at_threshold, self.conf, "label")

    def per_image(self) -> pd.DataFrame:
        return operating.counts_by(self.at_threshold, self.conf, "image")

    def worst_image_rows(self, count: int = 10) -> list[int]:
        """The run's rows of the images with most false positives and misses."""
        table = self.per_image()
        wrong = (table["FP"] + table["FN"]).to_numpy()
        return [row for row in np.argsort(-wrong, kind="stable")[:count].tolist() if wrong[row]]

    def worst_images(self, count: int = 10) -> pd.DataFrame:
        return self.per_image().iloc[self.worst_image_rows(count)]

    def confusion(self, normalise: bool = False) -> pd.DataFrame:
        """Predicted classes as rows, true classes as columns, background last."""
        return confusion.normalised(self._confusion) if normalise else self._confusion.copy()

    def confused_pairs(self) -> pd.DataFrame:
        return confusion.confused_pairs(self._confusion)

    def errors(self) -> pd.DataFrame:
        """TIDE's six kinds of error, with their counts and the AP that each costs."""
        return self._error_costs.copy()

    def errors_by_class(self, conf: float | None = None) -> pd.DataFrame:
        """Each class's false positives from the confidence up, or from `conf`, by kind; and its misses."""
        return errors.by_class(self.at_threshold, self.error_kinds, self.conf if conf is None else conf)

    def labels_to_check(self) -> pd.DataFrame:
        """Detections from the confidence up with no object near, most confident first. A label may be missing there."""
        rows = self.examples.lone_detections()
        box = dict(zip(("left", "top", "width", "height"), self.run.detections.boxes[rows].T, strict=True))
        return pd.DataFrame(self._described(rows) | box)

    def overlaps(self) -> pd.DataFrame:
        """Each true positive from the confidence up, with its overlap; for boxes, by all five measures."""
        run, outcome = self.run, self.at_threshold.assignment
        rows = np.flatnonzero(self.at_threshold.above(self.conf)[0])
        table = self._described(rows)
        if TASKS[run.task].only_boxes:
            boxes = [
                torch.from_numpy(to_corners(each))
                for each in (run.detections.boxes[rows], run.objects.boxes[outcome.object[rows]])
            ]
            table |= {name: measure(*boxes).numpy() for name, measure in MEASURES.items()}
        table[TASKS[run.task].measure] = outcome.overlap[rows]
        return pd.DataFrame(table)

    def _described(self, rows: Ints) -> dict[str, np.ndarray]:
        run = self.run
        return {
            "image": np.array(run.images.names, object)[run.detections.image[rows]],
            "class": np.array(run.classes.names, object)[run.detections.label[rows]],
            "score": run.detections.scores[rows],
        }

    def reading(self) -> list[str]:
        """The run in a few plain sentences, each with its evidence."""
        return reading(self.result, self.counts(), self.conf, self.per_class(), self.per_size(), self._error_costs)
