"""Shrinking a disagreement to the few boxes that still show it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np

from cocoeval_bridge.audit.answer import compare_answer
from cocoeval_bridge.audit.candidate import Call, Candidate, Fault
from cocoeval_bridge.benchmarks import chosen_grid
from cocoeval_bridge.core.boxes import to_corners
from cocoeval_bridge.core.findings import counted
from cocoeval_bridge.core.ragged import Ints, rows_by_key
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.diff.cells import Diff, Disagreement, defined, gap, worst_first
from cocoeval_bridge.engine.evaluate import evaluate
from cocoeval_bridge.reference.official import official_result

SECONDS = 45
# In boxes:
LISTED = 12  # the most lines that a witness prints
SMALL = 6  # a witness that needs no further effort
MOST_FOR_PAIRS = 24  # trying to drop every two of more would take too long


@dataclass(frozen=True)
class Witness:
    """A small run on which the candidate and pycocotools differ, or on which the candidate fails."""

    run: Run
    candidate: Candidate
    disagreement: Disagreement | None
    fault: Fault | None
    title: str

    @property
    def boxes(self) -> int:
        return len(self.run.objects) + len(self.run.detections)

    @property
    def outcome(self) -> str:
        return f"the function {self.fault}" if self.fault else str(self.disagreement)

    def __str__(self) -> str:
        run, lines = self.run, []
        for shapes in (run.objects, run.detections):
            for row, corners in enumerate(to_corners(shapes.boxes).tolist()):
                if shapes is run.objects:
                    kind, detail = "crowd" if run.objects.crowd[row] else "object", f"area {shapes.area[row]:g}"
                else:
                    kind, detail = "detection", f"score {run.detections.scores[row]:g}"
                where = f"{run.images.names[shapes.image[row]]}  {run.classes.names[shapes.label[row]]}"
                lines.append(f"  {kind:<9}  {where}  xyxy [{', '.join(f'{each:g}' for each in corners)}]  {detail}")
        if len(lines) > LISTED:
            lines[LISTED - 2 : -1] = [f"  ... {len(lines) - LISTED + 1} more"]
        size = f"{counted(self.boxes, 'box')} on {counted(len(run.images), 'image')}"
        return "\n".join([f"{self.title} ({size}):", *lines, f"  -> {self.outcome}"])


def classes_apart(candidate: Candidate, run: Run, official: Result) -> Diff:
    """For a function that returns one number: score each class on its own."""
    key = official.statistics["AP50" if candidate.options["ap50"] else "AP"]
    expected = official.class_means(key)
    objects, detections = (rows_by_key(each.label, len(run.classes)) for each in (run.objects, run.detections))
    labels, found = np.flatnonzero(~np.isnan(expected)).tolist(), []
    for label in labels:
        answer = candidate(_occupied(run.take(objects[label], detections[label]))).answer
        if answer and gap(expected[label], answer.value) > candidate.atol:
            cell = (run.classes.names[label], key.iou, "all", official.grid.max_dets[-1])
            found.append(Disagreement(*cell, "AP of the class alone", defined(expected[label]), answer.value))
    return Diff(len(labels), len(found), max((each.gap for each in found), default=0.0), worst_first(found))


def find_witness(
    candidate: Candidate, run: Run, call: Call, suspect: str | None = None, seconds: float = SECONDS
) -> Witness:
    """Shrink `run`, on which `call` disagreed. `suspect` is a class to try first.

    The engine stands in for pycocotools while shrinking, for speed; the result is scored by pycocotools.
    """
    deadline = time.monotonic() + seconds
    grid, atol = chosen_grid(candidate.options, run.task, run.benchmark), candidate.atol

    def shows_it(smaller: Run) -> bool:
        if time.monotonic() > deadline or not len(smaller.images):
            return False
        if _has_nothing_to_find(smaller) and not _has_nothing_to_find(run):
            return False  # with nothing to find AP is undefined, which would be another matter
        if call.fault:
            fault = candidate(smaller).fault
            return fault is not None and fault.kind is call.fault.kind
        answer = candidate(smaller).answer
        return answer is not None and compare_answer(evaluate(smaller, grid), answer, atol).differing > 0

    if suspect is not None:
        alone = _occupied(_of_classes(run, np.array([list(run.classes.names).index(suspect)])))
        run = alone if shows_it(alone) else run
    run = _shrunk(run, shows_it)
    title = "Smallest input found in the time allowed" if time.monotonic() > deadline else "Smallest input found"
    return witness_as_it_is(candidate, run, call, title)


def witness_as_it_is(candidate: Candidate, run: Run, call: Call, title: str = "An input that shows it") -> Witness:
    """`call` is what was first seen: a fault, or else a disagreement."""
    final, worst = candidate(run), None
    if final.answer:
        official = official_result(run, chosen_grid(candidate.options, run.task, run.benchmark))
        worst = next(iter(compare_answer(official, final.answer, candidate.atol).disagreements), None)
    return Witness(run, candidate, worst, final.fault if call.fault else None, title)


def _shrunk(run: Run, shows_it: Callable[[Run], bool]) -> Run:
    def size(each: Run) -> int:
        return sum(each.counts.values())

    while True:
        before = size(run)
        run = _fewest(np.arange(len(run.images)), run.on_images, shows_it)
        labels = np.union1d(run.objects.label, run.detections.label)
        run = _fewest(labels, partial(_of_classes, run), shows_it)
        rows = np.arange(len(run.objects) + len(run.detections))
        run = _fewest(rows, partial(_of_rows, run), shows_it)
        if size(run) == before and SMALL < len(rows) <= MOST_FOR_PAIRS:
            # An object and its detection can often go only together.
            without_two = (_of_rows(run, np.delete(rows, pair)) for pair in combinations(rows.tolist(), 2))
            run = next(filter(shows_it, without_two), run)
        if size(run) == before:
            return run


def _fewest(items: Ints, build: Callable[[Ints], Run], shows_it: Callable[[Run], bool]) -> Run:
    """Drop ever smaller stretches of `items` for as long as what is built of the rest shows the fault."""
    stretch = len(items) // 2
    while stretch:
        start = 0
        while start < len(items) > 1:
            rest = np.delete(items, slice(start, start + stretch))
            if len(rest) and shows_it(build(rest)):
                items = rest
            else:
                start += stretch
        stretch = min(stretch // 2, len(items) // 2)
    return build(items)


def _has_nothing_to_find(run: Run) -> bool:
    return bool((run.objects.crowd | run.objects.ignore).all())


def _of_classes(run: Run, labels: Ints) -> Run:
    objects, detections = (np.flatnonzero(np.isin(each.label, labels)) for each in (run.objects, run.detections))
    return run.take(objects, detections)


def _of_rows(run: Run, rows: Ints) -> Run:
    """`rows` number the objects, then the detections."""
    return run.take(rows[rows < len(run.objects)], rows[rows >= len(run.objects)] - len(run.objects))


def _occupied(run: Run) -> Run:
    return run.on_images(run.occupied_images())
