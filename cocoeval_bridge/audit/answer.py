"""Reading what a user's mAP function returned, and comparing all of it with the official result."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cocoeval_bridge.benchmarks import chosen_grid, statistics
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.ragged import Floats
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.core.summary import Statistic, Stats
from cocoeval_bridge.diff.cells import Diff, Disagreement, compare_arrays, defined, gap, worst_first

ARRAYS = ("precision", "recall", "scores")


class UnreadableAnswer(Exception):
    """The function returned something that is not a score."""


@dataclass(frozen=True)
class Answer:
    """What a function returned, as fractions with None for undefined."""

    headline: str  # the statistic that the function is about: AP, or AP50
    stats: Stats
    by_cell: Mapping[tuple[Statistic, int | None], float | None] = field(default_factory=dict)  # by statistic and label
    labels: list[int] = field(default_factory=list)  # the classes along the arrays' class axis
    arrays: Mapping[str, Floats] = field(default_factory=dict)
    unread: tuple[str, ...] = ()  # keys that mean nothing to us

    @property
    def value(self) -> float | None:
        return self.stats[self.headline]

    @property
    def has_classes(self) -> bool:
        return bool(self.arrays) or any(label is not None for _, label in self.by_cell)


def read_answer(returned: Any, run: Run, options: Options, by_category_id: bool = False) -> Answer:
    """A number, or a mapping with the keys that docs/pytest-and-audit.md lists; or COCOeval's `stats`.

    Classes are named by their labels, or with `by_category_id` by the ids that COCO files have.
    """
    headline, grid = "AP50" if options["ap50"] else "AP", chosen_grid(options, run.task, run.benchmark)
    named = statistics(run.task, grid, run.benchmark)
    scale = 100 if options["percent"] else 1
    if isinstance(returned, list | tuple | np.ndarray) and _floats(headline, returned).shape == (len(named),):
        returned = dict(zip(named, returned, strict=True))
    entries = dict(returned) if isinstance(returned, Mapping) else {headline: returned}
    if by_category_id:
        entries = _with_labels_for_ids(entries, run, headline)
    listed_classes = entries.pop("classes", None)
    stats: Stats = {}
    by_cell: dict[tuple[Statistic, int | None], float | None] = {}
    arrays, labels, unread = {}, [], []
    for key, written in entries.items():
        name, detail = _meaning(str(key), headline)
        if key in ARRAYS and _floats(key, written).ndim >= 4:
            arrays[key] = _floats(key, written)
            labels = _labels(key, arrays[key].shape[-3], listed_classes, run)
        elif name not in named:
            unread.append(str(key))
        elif not detail and not isinstance(written, Mapping) and _floats(key, written).size == 1:
            stats[name] = _score(_floats(key, written).item(), scale)
        elif not _is_placeholder(key, written):
            for iou, label, value in _cells(str(key), written, detail, listed_classes, run, grid.iou):
                by_cell[named[name] if iou is None else named[name]._replace(iou=iou), label] = _score(value, scale)
    if headline not in stats:
        raise UnreadableAnswer(
            f"returned no single number under `map` or `{headline}`, only: {', '.join(map(str, entries))}"
        )
    return Answer(headline, stats, by_cell, labels, arrays, tuple(unread))


def compare_answer(official: Result, answer: Answer, atol: float) -> Diff:
    named, grid = official.statistics, official.grid
    cells: list[tuple[str, Statistic, int | None, float | None]] = [
        (name, named[name], None, value) for name, value in answer.stats.items()
    ]
    cells += [("AR" if key.recall else "AP", key, label, value) for (key, label), value in answer.by_cell.items()]
    class_means = {key: official.class_means(key) for key in {key for _, key, label, _ in cells if label is not None}}
    found, largest = [], 0.0
    for quantity, key, label, value in cells:
        expected = official.mean(key) if label is None else defined(class_means[key][label])
        largest = max(largest, gap(expected, value))
        if gap(expected, value) > atol:
            name = None if label is None else official.classes[label]
            iou = None if key.iou is None else round(key.iou, 10)
            found.append(Disagreement(name, iou, key.area, key.cap or grid.max_dets[-1], quantity, expected, value))
    diff = Diff(len(cells), len(found), largest, worst_first(found))
    return diff + _compare_arrays(official, answer, atol) if answer.arrays else diff


def _compare_arrays(official: Result, answer: Answer, atol: float) -> Diff:
    curves = official.curves.for_classes(np.union1d(official.curves.labels, np.array(answer.labels, np.int64)))
    places = np.searchsorted(curves.labels, answer.labels)
    filled = {name: getattr(curves, name).copy() for name in answer.arrays}
    for name, given in answer.arrays.items():
        wanted = filled[name][..., places, :, :].shape
        if given.shape != wanted:
            shapes = f"`{name}` of shape {list(given.shape)}, not {list(wanted)}"
            return Diff(1, 1, 1.0, (Disagreement(None, None, "all", official.grid.max_dets[-1], shapes, 1.0, None),))
        filled[name][..., places, :, :] = given
    diff = compare_arrays(official, replace(official, curves=curves._replace(**filled)), atol)
    return replace(diff, compared=sum(each.size for each in answer.arrays.values()))


def _with_labels_for_ids(entries: dict[Any, Any], run: Run, headline: str) -> dict[Any, Any]:
    """Category ids become labels: those under `classes`, and the keys of each mapping by class."""
    label_of, entries = {key: label for label, key in enumerate(run.classes.ids)}, dict(entries)
    if (ids := entries.get("classes")) is not None:
        entries["classes"] = [label_of.get(each, -1) for each in np.atleast_1d(_floats("classes", ids))]
    for key, written in entries.items():
        if isinstance(written, Mapping) and _meaning(str(key), headline)[1] != "perthreshold":
            entries[key] = {label_of.get(each, each): value for each, value in written.items()}
    return entries


def _is_placeholder(key: object, written: Any) -> bool:
    """The lone -1 that torchmetrics returns for per-class values that it was not asked for."""
    return not isinstance(written, Mapping) and _floats(key, written).tolist() == -1


def _meaning(key: str, headline: str) -> tuple[str, str]:
    """A key as (statistic, detail): `mar_100_per_class` is ("AR100", "perclass"). A bare AP is the `headline`."""
    plain = re.sub(r"[^a-z0-9]", "", key.lower()).replace("5095", "").replace("andthreshold", "perthreshold")
    parts = re.fullmatch(r"(?:m?(a[pr])(\d*|small|medium|large|[sml]))?((?:perclass)?(?:perthreshold)?)", plain)
    if not parts or not plain:
        return "", ""
    which = parts[2] or ""
    name = (parts[1] or "ap").upper() + (which if which.isdigit() else which[:1])
    return headline if name == "AP" and "threshold" not in parts[3] else name, parts[3]


def _floats(key: object, written: Any) -> Floats:
    try:
        if isinstance(written, str) or (written is None and key in ("AP", "AP50")):
            raise TypeError
        return np.array(written.tolist() if hasattr(written, "tolist") else written, np.float64)
    except (TypeError, ValueError):
        raise UnreadableAnswer(f"returned a {type(written).__name__} as {key}, which is not a number") from None


def _score(value: float, scale: int) -> float | None:
    return None if defined(value) is None or value == -scale else value / scale


def _cells(
    key: str, written: Any, detail: str, listed_classes: Any, run: Run, ious: tuple[float, ...]
) -> Iterator[tuple[float | None, int | None, float]]:
    """(threshold, class, value) for each entry of a per-class or per-threshold answer."""
    if isinstance(written, Mapping):
        listed_classes = None if detail == "perthreshold" else [_class_of(each, run) for each in written]
        written = [_floats(key, each) for each in written.values()]
    values = np.atleast_1d(_floats(key, written))
    if detail == "perthreshold" and values.shape == (len(ious),):
        yield from ((iou, None, value) for iou, value in zip(ious, values.tolist(), strict=True))
    elif not values.size:
        return
    elif detail == "perclass" and values.ndim == 1:
        labels = _labels(key, len(values), listed_classes, run)
        yield from ((None, label, value) for label, value in zip(labels, values.tolist(), strict=True))
    elif values.ndim == 2 and values.shape[1] == len(ious):
        for label, row in zip(_labels(key, len(values), listed_classes, run), values.tolist(), strict=True):
            yield from ((iou, label, value) for iou, value in zip(ious, row, strict=True))
    else:
        raise UnreadableAnswer(
            f"returned `{key}` with shape {list(values.shape)}, which is not by class or by threshold"
        )


def _class_of(key: Any, run: Run) -> Any:
    return list(run.classes.names).index(key) if isinstance(key, str) and key in run.classes.names else key


def _labels(key: str, count: int, listed_classes: Any, run: Run) -> list[int]:
    """The classes that `count` values are for: as listed, or else the first usual choice that has so many."""
    every, occurring = np.arange(len(run.classes)), np.union1d(run.objects.label, run.detections.label)
    choices = [
        every,
        occurring,
        np.unique(run.objects.label),
        np.unique(run.objects.label[~run.objects.crowd]),
        np.arange(occurring.max(initial=-1) + 1),
    ]
    for labels in choices if listed_classes is None else [np.atleast_1d(_floats("classes", listed_classes))]:
        if labels.shape == (count,) and np.isin(labels, every).all():
            return labels.astype(int).tolist()
    raise UnreadableAnswer(f"returned `{key}` for {count} classes; say which labels they are under `classes`")
