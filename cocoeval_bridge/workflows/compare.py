"""Several models on one ground truth, with paired intervals for their differences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from cocoeval_bridge.analysis.uncertainty import Interval, Spread, resample
from cocoeval_bridge.core.file_names import as_unicode
from cocoeval_bridge.core.findings import listed, refusal
from cocoeval_bridge.core.options import DEFAULT_FPS, DEFAULT_WEIGHTS, Options
from cocoeval_bridge.core.progress import Progress, silent
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.workflows.model_card import COSTS, ModelCard, card_beside, read_costs
from cocoeval_bridge.workflows.verify import Verification, verify

DEFAULT_REPLICATES = 1000
CLASSES_SHOWN = 3


@dataclass(frozen=True)
class Model:
    name: str
    verification: Verification
    interval: Interval | None  # of AP
    card: ModelCard | None


@dataclass(frozen=True)
class Difference:
    """`delta` is b's AP less a's."""

    a: str
    b: str
    delta: float
    interval: Interval | None
    gained: Sequence[tuple[str, float]]
    lost: Sequence[tuple[str, float]]
    metric: str = "AP"

    @property
    def distinguishable(self) -> bool:
        return self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]

    def __str__(self) -> str:
        verdict = (
            "is not distinguishable from"
            if not self.distinguishable
            else "is better than"
            if self.delta > 0
            else "is worse than"
        )
        spread = f", 95% interval {self.interval[0]:+.4f} to {self.interval[1]:+.4f}" if self.interval else ""
        return f"{self.b} {verdict} {self.a}: {self.metric} {self.delta:+.4f}{spread}."


@dataclass(frozen=True)
class Comparison:
    models: Sequence[Model]
    differences: Sequence[Difference]
    replicates: int
    weights: tuple[float, float]  # of mAP and of speed
    target_fps: float

    @property
    def metric(self) -> str:
        """What the models are compared by: AP, or the benchmark's main number."""
        return self.models[0].verification.official.main_name

    def table(self) -> pd.DataFrame:
        """A row for each model: the official numbers, AP's interval, and whatever is known of its costs."""
        rows, metric = [], self.metric
        for model in self.models:
            stats = model.verification.official.stats
            low, high = model.interval or (None, None)
            rows.append(
                {
                    metric: stats[metric],
                    f"{metric} low": low,
                    f"{metric} high": high,
                    **stats,
                    **{key: getattr(model.card, key, None) for key in COSTS},
                }
            )
        table = pd.DataFrame(rows, index=pd.Index([model.name for model in self.models], name="model")).astype(float)
        table = table.drop(columns=[key for key in COSTS if table[key].isna().all()])
        if "latency_ms" in table:
            table["fps"] = 1000 / table["latency_ms"]
            table["score"] = self.weights[0] * table[metric] + self.weights[1] * np.minimum(
                1, table["fps"] / self.target_fps
            )
            points = table[[metric, "fps"]].to_numpy()
            beaten = [np.any((own <= points).all(axis=1) & (own < points).any(axis=1)) for own in points]
            table["pareto"] = ~np.array(beaten) & table["fps"].notna()
        return table


def model_names(runs: Sequence[Run]) -> list[str]:
    """Short distinct names: what differs among the predictions' paths."""
    paths = [run.source.predictions or Path("model") for run in runs]
    parts = [[*path.parent.parts, path.stem if path.is_file() else path.name] for path in paths]
    parts = [each[:-1] if each[-1] in ("predictions", "labels") and len(each) > 1 else each for each in parts]
    if len({tuple(each) for each in parts}) < len(parts):
        parts = [list(path.parts) for path in paths]
    while (
        len({each[-1] for each in parts}) == 1 and min(map(len, parts)) > 1 and len({tuple(each) for each in parts}) > 1
    ):
        parts = [each[:-1] for each in parts]
    for depth in range(1, 4):
        names = ["/".join(each[-depth:]) for each in parts]
        if len(set(names)) == len(names):
            return names
    return [f"{each[-1]} {number}" for number, each in enumerate(parts, 1)]


def compare(
    runs: Mapping[str, Run],
    options: Options,
    costs: Path | None = None,
    weights: tuple[float, float] = DEFAULT_WEIGHTS,
    target_fps: float = DEFAULT_FPS,
    progress: Progress = silent,
) -> Comparison:
    if len(runs) < 2 or not 0 < target_fps < np.inf or not all(0 <= each < np.inf for each in weights):
        raise refusal(
            "bad-option", "Comparing takes two or more models, a positive `--target-fps` and weights from 0 up."
        )
    first, *others = runs.values()
    if not all(_same_truth(first, other) for other in others):
        raise refusal("wrong-split", "The models were not run on the same images and labels, so they cannot be paired.")
    cards = {name: card_beside(run) for name, run in runs.items()}
    if costs:
        given = read_costs(costs)
        if not set(given) & set(runs):
            raise refusal(
                "bad-option",
                f"{costs.name} names none of the models: {listed(runs)}. Use these names, or rename the models.",
            )
        cards |= {name: given[name] for name in runs if name in given}

    if (tuple(weights), target_fps) != (DEFAULT_WEIGHTS, DEFAULT_FPS) and not any(
        card and card.latency_ms for card in cards.values()
    ):
        message = "The weights and `--target-fps` would be ignored, since no model's latency is known. Give `--costs`."
        raise refusal("bad-option", message)

    count, models, spreads = options["bootstrap"] or DEFAULT_REPLICATES, [], []
    for name, run in runs.items():
        verification = verify(run, options | {"bootstrap": 0}, progress=progress)
        by_name, _ = resample(run, verification.engine, count, options["seed"], partial(progress, "bootstrap"))
        spreads.append(by_name[verification.official.main_name])
        models.append(Model(as_unicode(name), verification, spreads[-1].interval(), cards[name]))
    differences = [
        _difference(models[a], models[b], spreads[b] - spreads[a]) for a, b in combinations(range(len(runs)), 2)
    ]
    return Comparison(models, differences, count, weights, target_fps)


def _same_truth(one: Run, other: Run) -> bool:
    same_rows = all(
        np.array_equal(getattr(one.objects, name), getattr(other.objects, name)) for name in ("image", "label", "boxes")
    )
    return (
        same_rows
        and (one.task, one.benchmark) == (other.task, other.benchmark)
        and list(one.images.names) == list(other.images.names)
    )


def _difference(a: Model, b: Model, spread: Spread) -> Difference:
    before, after = a.verification.official, b.verification.official
    delta = (after.main or 0) - (before.main or 0)
    change = np.nan_to_num(after.main_by_class() - before.main_by_class())
    gained, lost = (
        [
            (after.classes[row], float(change[row]))
            for row in np.argsort(-sign * change, kind="stable")[:CLASSES_SHOWN]
            if sign * change[row] > 0
        ]
        for sign in (1, -1)
    )
    return Difference(a.name, b.name, delta, spread.interval(lowest=-1), gained, lost, after.main_name)
