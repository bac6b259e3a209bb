"""The notes on a result that take a second scoring to make."""

from dataclasses import replace

from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.core.boxes import box_area
from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.core.findings import Finding, by_weight, counted, finding
from cocoeval_bridge.core.grid import NO_CAP, Grid
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.engine.evaluate import Scorer
from cocoeval_bridge.engine.overlaps.pairs import TooManyPairs
from cocoeval_bridge.tasks import TASKS


def all_findings(scorer: Scorer, run: Run, grid: Grid, convention: Convention, result: Result) -> list[Finding]:
    """The run's own, and the notes on `result`, which is what `scorer` made of the other arguments."""
    notes = [note for make in (_cap_note, _box_size_note) for note in make(scorer, run, grid, convention, result)]
    return list(by_weight([*run.findings, *notes]))


def sized_otherwise(run: Run) -> Run:
    """With mask or keypoint results sized the other way: by their `bbox`, or else by their own shape."""
    found = run.detections
    area = TASKS[run.task].own_area(found) if run.source.result_boxes == "gives-size" else box_area(found.boxes)
    return replace(run, detections=replace(found, area=area))


def _cap_note(scorer: Scorer, run: Run, grid: Grid, convention: Convention, result: Result) -> list[Finding]:
    matches = result.matches
    assert matches is not None
    cut = len(run.detections) - int((matches.rank < result.grid.max_dets[-1]).sum())
    if not cut or result.main is None or convention.cap == "none":
        return []
    cuts = f"Keeping {convention.cap_words(grid)} cuts"
    uncapped = replace(grid, max_dets=(NO_CAP,)), replace(convention, cap="none", class_caps=None, by_size=False)
    try:
        free = scorer(run, *uncapped, patient=False)
    except TooManyPairs:
        message = (
            f"{cuts} {counted(cut, 'detection')}. So many boxes overlap each other that what this costs "
            "was not measured; a higher --max-dets shows it."
        )
        return [finding("check-incomplete", message)]
    assert free.matches is not None
    lost = int(free.matches.at(grid.iou[0]).true_positive.sum() - matches.at(grid.iou[0]).true_positive.sum())
    if not lost:
        return []
    cut -= len(run.detections) - len(free.matches.ranked)  # those that other rules leave out
    change = (free.main or 0) - result.main
    message = (
        f"{cuts} {counted(cut, 'detection')}, with {counted(lost, 'real match')} among them. "
        f"With no cap, {free.main_name} would be {free.main:.4f} ({change:+.2g}). --max-dets raises the cap; "
        "say so if you publish with it."
    )
    return [finding("cap-cuts-matches", message)]


def _box_size_note(scorer: Scorer, run: Run, grid: Grid, convention: Convention, result: Result) -> list[Finding]:
    if run.source.result_boxes == "none":
        return []
    other = scorer(sized_otherwise(run), grid, convention).stats
    changes = [
        f"{name} {value:.4f} (here {result.stats[name]:.4f})"
        for name, value in other.items()
        if value != result.stats[name]
    ]
    if not changes:
        return []
    tool = "The lvis package" if BENCHMARKS[run.benchmark].needs_image_checks else "Plain pycocotools"
    cause = f"{tool} sizes each result by its `bbox`, which COCO's format leaves out, and would print"
    if run.source.result_boxes == "gives-size":
        cause = (
            "pycocotools loads polygon results only when their `bbox` sizes them. Sized by their masks, they would give"
        )
    return [finding("bbox-sizes-differ", f"{cause} {', '.join(changes)}. The other numbers are the same.")]
