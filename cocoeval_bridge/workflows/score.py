"""Scoring with the engine. It is imported late everywhere here, so that pycocotools is at work before torch loads."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from cocoeval_bridge.benchmarks import BENCHMARKS, chosen_grid
from cocoeval_bridge.core.boxes import box_area
from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.core.findings import Finding, InputError, by_weight, counted, finding, refusal
from cocoeval_bridge.core.grid import NO_CAP, Grid
from cocoeval_bridge.core.options import Options, refuse_ignored
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import DEFAULT_BENCHMARK, Run
from cocoeval_bridge.core.summary import Stats
from cocoeval_bridge.engine.conventions import by_name
from cocoeval_bridge.engine.conventions.ultralytics import DEFAULT_INPUT_SIZE
from cocoeval_bridge.explain.attempts import PLAIN_PYCOCOTOOLS, attempts, attempts_of
from cocoeval_bridge.explain.claims import Attempt
from cocoeval_bridge.tasks import TASKS


def rules(options: Options, task: str, benchmark: str, tool: Convention | None = None) -> tuple[Grid, Convention]:
    """The grid and convention that the options ask for; with `tool`, that one's."""
    official = BENCHMARKS[benchmark].rules
    if BENCHMARKS[benchmark].filters_rows and options["class_agnostic"]:
        raise refusal(
            "bad-option", f"{official.tool}'s rules go by class. For `--class-agnostic`, add `--benchmark coco`."
        )
    convention = tool or (convention_named(options["convention"], benchmark) if options["convention"] else official)
    if convention.is_variant:
        own = {"name": convention.name, "tool": convention.tool, "integration": convention.integration}
        convention = replace(official, is_official=False, is_variant=True, **own)  # type: ignore[arg-type]
    elif convention.name != official.name:  # COCO's rules are just another tool's on another benchmark
        convention = replace(convention, is_official=False)
    if not convention.scores(task):
        raise refusal("bad-option", f"{convention.tool} scores no {TASKS[task].plural}, so it has no rules for them.")
    if convention.crowds == "dropped" and TASKS[task].trainers_count_crowds:
        convention = replace(convention, crowds="counted")
    grid = chosen_grid(options, task, benchmark if convention.is_of_benchmark else DEFAULT_BENCHMARK)
    if convention.iou and not options["iou"]:
        grid = replace(grid, iou=convention.iou)
    return grid, replace(convention, image_cap=max(convention.image_cap, grid.max_dets[-1]))


def convention_named(name: str, benchmark: str) -> Convention:
    """Also one of those that only this benchmark's data is scored by."""
    own = BENCHMARKS[benchmark]
    return {each.name: each for each in (own.rules, *own.other_tools)}.get(name.strip().lower()) or by_name(name)


def by_official_rules(options: Options, benchmark: str) -> Options:
    """The same options with the benchmark's rules in place of a convention's, at that convention's own thresholds."""
    own = convention_named(options["convention"], benchmark).iou if options["convention"] else None
    return options | {"convention": None, "iou": options["iou"] or own}


def refuse_unused(options: Options, task: str, benchmark: str) -> None:
    """Options that the chosen rules would ignore."""
    _, convention = rules(options | {"max_dets": None}, task, benchmark)
    if not convention.by_size:
        refuse_ignored(options, {"sizes": f"{convention.name} has no size ranges"})
    highest = np.max(options["max_dets"] or 0)
    if convention.cap == "none":
        refuse_ignored(options, {"max_dets": f"{convention.name} has no cap"})
    elif convention.class_caps:
        refuse_ignored(options, {"max_dets": f"{convention.name} has caps of its own"})
    elif convention.cap == "image" and highest < convention.image_cap:
        reason = f"{convention.name} keeps {convention.image_cap} detections an image, which it can only raise"
        refuse_ignored(options, {"max_dets": reason})


def score(run: Run, options: Options) -> Result:
    from cocoeval_bridge.engine.evaluate import evaluate

    result = evaluate(run, *rules(options, run.task, run.benchmark), options["device"])
    return replace(result, run=run, list_findings=partial(_all_findings, run, result, options))


def tried_by(
    tools: Sequence[Convention],
    run: Run,
    options: Options,
    metrics: Collection[str],
    as_written: Stats | str | None = None,
    input_size: int = DEFAULT_INPUT_SIZE,
) -> list[Attempt]:
    """The `metrics` by these tools' rules, and from `as_written`: plain pycocotools' on the unrepaired files."""
    chosen = (rules(options, run.task, run.benchmark, each) for each in tools)
    tried = list(attempts(run, chosen, metrics, input_size, options["device"]))
    if isinstance(as_written, dict):
        after_official = sum(each.rules.is_official for each in tried)
        tried[after_official:after_official] = attempts_of(PLAIN_PYCOCOTOOLS, as_written, metrics)
    return tried


def require_number(run: Run, result: Result) -> None:
    """Refuse a run whose AP is undefined: scorers that agree on nothing have shown nothing."""
    if result.main is None:
        name = run.source.ground_truth.name if run.source.ground_truth else "The ground truth"
        why = (
            "every object is a crowd, is marked difficult, has no labelled keypoint or has an impossible area"
            if len(run.objects)
            else "no object lies on the images that were scored"
        )
        message = f"{name} has nothing to find, so there is no AP: {why}. Check the file, the split and any subset."
        raise InputError([*run.findings, finding("no-objects", message)])


def stats_sized_otherwise(run: Run, options: Options) -> Stats:
    """The summary if mask or keypoint results were sized the other way: by their `bbox`, or else by their own shape."""
    found = run.detections
    area = TASKS[run.task].own_area(found) if run.source.result_boxes == "gives-size" else box_area(found.boxes)
    return score(replace(run, detections=replace(found, area=area)), options).stats


def _all_findings(run: Run, result: Result, options: Options) -> list[Finding]:
    return list(by_weight([*run.findings, *scoring_notes(run, result, options)]))


def scoring_notes(run: Run, result: Result, options: Options) -> list[Finding]:
    """The notes that take a second scoring to make."""
    return [*_cap_note(run, result, options), *_box_size_note(run, result, options)]


def _cap_note(run: Run, result: Result, options: Options) -> list[Finding]:
    from cocoeval_bridge.engine.evaluate import evaluate
    from cocoeval_bridge.engine.overlaps.pairs import TooManyPairs

    grid, convention = rules(options, run.task, run.benchmark)
    matches = result.matches
    assert matches is not None
    limit = result.grid.max_dets[-1]
    cut = len(run.detections) - int((matches.rank < limit).sum())
    if not cut or result.main is None or convention.cap == "none":
        return []
    cap = {
        "class": f"{limit} an image and class",
        "image": f"{convention.image_cap} an image",
        "best-of-data-set": f"{limit:,} a class",
    }.get(convention.cap, f"{limit} an image")
    uncapped = replace(grid, max_dets=(NO_CAP,)), replace(convention, cap="none", class_caps=None, by_size=False)
    try:
        free = evaluate(run, *uncapped, options["device"], patient=False)
    except TooManyPairs:
        message = (
            f"The cap of {cap} cuts {counted(cut, 'detection')}. So many boxes overlap each other that what this costs "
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
        f"The cap of {cap} cuts {counted(cut, 'detection')}, with {counted(lost, 'real match')} among them. "
        f"With no cap, {free.main_name} would be {free.main:.4f} ({change:+.2g}). --max-dets raises the cap; "
        "say so if you publish with it."
    )
    return [finding("cap-cuts-matches", message)]


def _box_size_note(run: Run, result: Result, options: Options) -> list[Finding]:
    if run.source.result_boxes == "none":
        return []
    other = stats_sized_otherwise(run, options)
    changes = [
        f"{name} {value:.4f} (here {result.stats[name]:.4f})"
        for name, value in other.items()
        if value != result.stats[name]
    ]
    if not changes:
        return []
    scorer = "The lvis package" if BENCHMARKS[run.benchmark].needs_image_checks else "Plain pycocotools"
    cause = f"{scorer} sizes each result by its `bbox`, which COCO's format leaves out, and would print"
    if run.source.result_boxes == "gives-size":
        cause = (
            "pycocotools loads polygon results only when their `bbox` sizes them. Sized by their masks, they would give"
        )
    return [finding("bbox-sizes-differ", f"{cause} {', '.join(changes)}. The other numbers are the same.")]
