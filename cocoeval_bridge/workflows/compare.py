"""Several models on one ground truth, with paired intervals for their differences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from cocoeval_bridge.analysis.uncertainty import Interval, spread_of
from cocoeval_bridge.core.file_names import as_unicode
from cocoeval_bridge.core.findings import listed, refusal
from cocoeval_bridge.core.options import DEFAULT_FPS, DEFAULT_WEIGHTS, Options
from cocoeval_bridge.core.progress import Progress, silent
from cocoeval_bridge.core.ragged import Bools, Floats
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.core.shown import Shown
from cocoeval_bridge.workflows.differences import Difference, Side, difference, have_same_truth
from cocoeval_bridge.workflows.model_card import COSTS, ModelCard, card_beside, completed, costs_of
from cocoeval_bridge.workflows.verification import Verification
from cocoeval_bridge.workflows.verify import verify

DEFAULT_REPLICATES = 1000


@dataclass(frozen=True)
class Model:
    name: str
    verification: Verification
    interval: Interval | None  # of the number that the models are compared by
    card: ModelCard | None


@dataclass(frozen=True)
class Comparison(Shown):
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
            accuracy_weight, speed_weight = self.weights
            speed = np.minimum(1, table["fps"] / self.target_fps)
            table["score"] = accuracy_weight * table[metric] + speed_weight * speed
            table["pareto"] = ~_is_beaten(table[[metric, "fps"]].to_numpy()) & table["fps"].notna()
        return table


def _is_beaten(merits: Floats) -> Bools:
    """For [models, merits]: whether another model is no worse in any merit, and better in one."""
    return np.array([np.any((own <= merits).all(axis=1) & (own < merits).any(axis=1)) for own in merits])


def model_names(runs: Sequence[Run]) -> list[str]:
    """Short distinct names: what differs among the predictions' paths."""
    paths = [run.source.predictions or Path("model") for run in runs]
    parts = [[*path.parent.parts, path.stem if path.is_file() else path.name] for path in paths]
    parts = [each[:-1] if each[-1] in ("predictions", "labels") and len(each) > 1 else each for each in parts]
    if len(set(map(tuple, parts))) < len(parts):  # they differ only in what was just taken off
        parts = [list(path.parts) for path in paths]
    are_all_alike = len(set(map(tuple, parts))) == 1
    while not are_all_alike and len({each[-1] for each in parts}) == 1 and min(map(len, parts)) > 1:
        parts = [each[:-1] for each in parts]  # an ending that all share tells nothing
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
    baseline: str | None = None,
    progress: Progress = silent,
) -> Comparison:
    if len(runs) < 2 or not 0 < target_fps < np.inf or not all(0 <= each < np.inf for each in weights):
        raise refusal(
            "bad-option", "Comparing takes two or more models, a positive `--target-fps` and weights from 0 up."
        )
    if baseline is not None and baseline not in runs:
        raise refusal("bad-option", f"`--baseline` takes one of the models' names: {listed(runs)}.")
    first, *others = runs.values()
    if not all(have_same_truth(first, other) for other in others):
        raise refusal("wrong-split", "The models were not run on the same images and labels, so they cannot be paired.")
    given = costs_of(runs, costs, others_allowed=True) if costs else {}  # one list may serve many comparisons
    cards = {name: completed(card_beside(run), given.get(name)) for name, run in runs.items()}
    has_latency = any(card and card.latency_ms for card in cards.values())
    if (tuple(weights), target_fps) != (DEFAULT_WEIGHTS, DEFAULT_FPS) and not has_latency:
        message = "The weights and `--target-fps` would be ignored, since no model's latency is known. Give `--costs`."
        raise refusal("bad-option", message)

    replicates, report = options["bootstrap"] or DEFAULT_REPLICATES, partial(progress, "intervals")
    models, sides = [], {}
    for name, run in runs.items():
        verification = verify(run, options | {"bootstrap": 0}, progress=progress)
        metric = verification.official.main_name
        spread = spread_of(metric, run, verification.engine, replicates, options["seed"], report)
        models.append(Model(as_unicode(name), verification, spread.interval(), cards[name]))
        sides[name] = Side(as_unicode(name), [verification.official], [spread])
    pairs = list(combinations(runs, 2)) if baseline is None else [(baseline, name) for name in runs if name != baseline]
    differences = [difference(sides[a], sides[b], metric, len(pairs)) for a, b in pairs]
    return Comparison(models, differences, replicates, weights, target_fps)
