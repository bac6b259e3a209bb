"""Scoring with the engine. It is imported late everywhere here, so that pycocotools is at work before torch loads."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from cocoeval_bridge.benchmarks import BENCHMARKS, chosen_grid
from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.core.findings import InputError, finding, refusal
from cocoeval_bridge.core.grid import Grid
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
    from cocoeval_bridge.engine.evaluate import Scorer
    from cocoeval_bridge.workflows.scoring_notes import all_findings

    scorer, (grid, convention) = Scorer(options["device"]), rules(options, run.task, run.benchmark)
    result = scorer(run, grid, convention)
    return replace(result, run=run, list_findings=partial(all_findings, scorer, run, grid, convention, result))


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
