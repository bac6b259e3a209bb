"""A training run's best epoch, and its signs of overfitting."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.formats.training_log import AP_COLUMN, parse_training_log

LOSS_RISE = 0.05  # as a share of the lowest loss
MAP_FALL = 0.01
AP50_COLUMN = re.compile(r"metrics/map(?:50|_0\.5)(?:\(|$)")


@dataclass(frozen=True)
class History:
    table: pd.DataFrame  # by epoch, as the file numbers them

    def columns(self, pattern: str | re.Pattern[str]) -> list[str]:
        return [name for name in self.table.columns if re.match(pattern, name.lower())]

    def total(self, pattern: str | re.Pattern[str]) -> "pd.Series[float]":
        """The sum of those columns, as the trainers add up the scores of boxes and of masks or poses."""
        return self.table[self.columns(pattern)].sum(axis=1, skipna=False)

    @property
    def is_yolov5(self) -> bool:
        return bool(self.columns("metrics/map_0"))

    @property
    def blended_best_epoch(self) -> int:
        """By 0.1 mAP50 + 0.9 mAP50-95, the fitness of YOLOv5 and of Ultralytics up to 8.3.197."""
        return _last_best(0.1 * self.total(AP50_COLUMN).fillna(0) + 0.9 * self.total(AP_COLUMN))

    @property
    def best_epoch(self) -> int:
        return self.blended_best_epoch if self.is_yolov5 else _last_best(self.total(AP_COLUMN))

    @property
    def last_epoch(self) -> int:
        return int(self.table.index[-1])

    def summary(self) -> pd.DataFrame:
        """The metrics at the best and the last epoch."""
        rows = self.table.loc[[self.best_epoch, self.last_epoch], self.columns("metrics/")]
        rows = rows.rename(columns=lambda name: name.partition("/")[2]).reset_index()
        return rows.set_axis(pd.Index(["best", "last"], name=""))

    def overfitting(self) -> list[str]:
        """Each sign of overfitting, with its evidence."""
        signs = []
        for name in self.columns("val/.*loss"):
            own, training = (self.table.get(each, pd.Series(dtype=float)) for each in (name, f"train/{name[4:]}"))
            smooth = own.rolling(max(1, min(5, len(own) // 5)), center=True, min_periods=1).median().dropna()
            if len(smooth) < 2 or not len(training) or smooth.min() <= 0:
                continue
            lowest, rise = smooth.index[int(smooth.argmin())], smooth.iloc[-1] / smooth.min() - 1
            if rise > LOSS_RISE and training.iloc[-1] < training.loc[lowest]:
                signs.append(
                    f"{name} has risen {rise:.0%} since epoch {lowest}, while the training loss went on falling."
                )
        ap = self.total(AP_COLUMN).dropna() / len(self.columns(AP_COLUMN))
        if (fall := ap.loc[self.best_epoch] - ap.loc[self.best_epoch :].iloc[-3:].median()) > MAP_FALL:
            signs.append(
                f"mAP50-95 has fallen by {fall:.3f} since epoch {self.best_epoch}: deploy best.pt, not last.pt."
            )
        return signs

    def reading(self) -> list[str]:
        lines = self.overfitting() or ["No sign of overfitting: validation losses and mAP50-95 have not turned."]
        if self.best_epoch >= self.last_epoch - len(self.table) // 20:
            lines.append("The best epoch is at the end, so longer training may still gain.")
        if self.best_epoch != self.blended_best_epoch:
            lines.append(
                f"Ultralytics up to 8.3.197 also weighs mAP50, and keeps epoch {self.blended_best_epoch} as best.pt."
            )
        return lines


def _last_best(fitness: "pd.Series[float]") -> int:
    """The trainers overwrite best.pt on a tie."""
    return int(fitness.index[fitness == fitness.max()][-1])


def read_history(path: Path) -> History:
    """From a results.csv, or the training folder that holds one."""
    path = path / "results.csv" if os.path.isdir(path) else path  # noqa: PTH112 - Path raises on impossible names
    history = History(parse_training_log(path))
    if history.total(AP_COLUMN).isna().all():
        raise refusal("corrupt-row", f"{path.name} holds no mAP50-95 value. Was the run validated?")
    return history
