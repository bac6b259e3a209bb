"""`--classes`: scoring some of a run's classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.core.findings import counted, listed, refusal
from cocoeval_bridge.core.ragged import Ints
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.core.written import plain_id


def with_chosen_classes(run: Run, chosen: Any, keeps_every_detection: bool) -> Run:
    """`chosen` holds names and indices. `keeps_every_detection` is for a model that tells no classes apart."""
    kept = chosen_rows(chosen, run.classes.names)
    if keeps_every_detection:
        run = replace(run, detections=replace(run.detections, label=np.full(len(run.detections), kept[0])))
    names = listed((run.classes.names[row] for row in kept.tolist()), len(kept), 20)
    remark = f"Scored: {len(kept):,} of the {counted(len(run.classes), 'class')} ({names})."
    source = replace(run.source, remarks=(*run.source.remarks, remark), methods=(*run.source.methods, remark))
    benchmark = BENCHMARKS[run.benchmark]
    if not benchmark.filters_rows:
        return replace(run.with_classes(kept), source=source)
    # The other classes' detections still take places under the cap. With nothing to find, those classes do not count.
    regions = [row for row, name in enumerate(run.classes.names) if name == benchmark.rules.region_class]
    is_needed = np.isin(run.objects.label, [*kept, *regions])
    return replace(run, objects=run.objects.take(np.flatnonzero(is_needed)), source=source)


def chosen_rows(chosen: Any, names: Sequence[str]) -> Ints:
    return np.unique([_row_of(each, names) for each in chosen])


def _row_of(written: str | int, names: Sequence[str]) -> int:
    """Text may say which it is, as `name=7` or `index=7`."""
    kind, _, text = str(written).partition("=")
    if isinstance(written, int) or kind not in ("name", "index"):
        kind, text = "index" if isinstance(written, int) else "either", str(written)
    named = [row for row, name in enumerate(names) if name == text] or [
        row for row, name in enumerate(names) if name.casefold() == text.casefold()
    ]
    numbered = [index] if isinstance(index := plain_id(text), int) and index < len(names) else []
    rows = {*(named if kind != "index" else ()), *(numbered if kind != "name" else ())}
    if len(rows) == 1:
        return rows.pop()
    if len(named) > 1:
        problem = f"names several classes. Give the index: {listed(named)}."
    elif rows:
        problem = f"is a class's name, and the index of {names[numbered[0]]!r}. Write name={text} or index={text}."
    else:
        known = listed((f"{row} {name}" for row, name in enumerate(names)), len(names), 20)
        problem = f"is no class of the ground truth, which has: {known}."
    raise refusal("bad-option", f"`--classes`: {text!r} {problem}")
