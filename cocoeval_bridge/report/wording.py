"""Sentences about a run that several outputs share."""

from collections.abc import Iterable

import numpy as np

from cocoeval_bridge.benchmarks import BENCHMARKS, official_grid
from cocoeval_bridge.core.file_names import as_unicode
from cocoeval_bridge.core.findings import counted
from cocoeval_bridge.core.grid import COCO_IOUS, NO_CAP, Grid
from cocoeval_bridge.core.run import DEFAULT_BENCHMARK, Run
from cocoeval_bridge.formats.coco.categories import has_cocos_classes
from cocoeval_bridge.report.text import cell_text, span
from cocoeval_bridge.tasks import TASKS
from cocoeval_bridge.version import VERSION
from cocoeval_bridge.workflows.model_card import ModelCard
from cocoeval_bridge.workflows.verification import Verification

REPAIR_PHRASES = {
    "annotation-id-zero": "annotation ids renumbered from 1",
    "annotation-ids": "annotation ids renumbered from 1",
    "box-as-corners": "upright boxes taken as oriented ones",
    "box-format": "boxes converted from another format",
    "boxes-from-shapes": "boxes taken from the results' other shapes",
    "category-map": "predicted categories mapped to the ground truth's",
    "degenerate-polygon": "polygons of under 3 points dropped",
    "duplicate-label": "duplicate label rows dropped",
    "empty-results": "an empty result list scored as 0",
    "extra-images": "detections on images that the annotations leave out dropped",
    "extra-model-classes": "detections of unlabelled classes dropped",
    "field-types": "annotation fields read as numbers",
    "id-types": "id types unified",
    "image-join": "images joined by file name",
    "image-size": "image sizes taken from the pictures",
    "missing-field": "missing annotation fields filled in",
    "missing-info": "a missing info field added",
    "polygon-as-box": "polygon labels replaced by their boxes",
    "score-second": "scores read from the second column",
    "split-chosen": "the split chosen by the predictions' images",
    "stale-path": "a stale data set path resolved",
    "two-value-points": "a third value added to each keypoint",
    "unusable-area": "unusable areas computed anew",
    "wrapped-results": "results unwrapped",
}


NOT_COCO_ITSELF = (
    "These look like COCO's own classes, but this is not the COCO benchmark: its number needs COCO's annotation file, "
    "which has the crowds and areas that converted labels lose."
)


def is_coco_converted(run: Run) -> bool:
    """The labels look like COCO's own, in a format that has lost their crowds and areas."""
    names = [name.lower() for name in run.classes.names]
    is_coco = has_cocos_classes(names) or (names == ["person"] and len(run.sigmas) == 17)
    return is_coco and not run.source.label_format.has_areas


def ground_truth_kind(run: Run) -> str:
    labels = run.source.label_format
    if labels.crowd_noun:
        crowds, count_too = int(run.objects.crowd.sum()), BENCHMARKS[run.benchmark].rules.crowds == "counted"
        return f"{labels.name} with {counted(crowds, labels.crowd_noun)}{' counted' if crowds and count_too else ''}"
    if labels.is_described_by_name:
        return labels.name
    return f"{labels.name} (no crowds; {TASKS[run.task].label_areas})"


def run_line(run: Run) -> str:
    counts = [counted(count, name[:-1]) for name, count in run.counts.items()]
    split = f"; split {run.source.split}" if run.source.split else ""
    return f"{', '.join(counts)}, {counted(len(run.classes), 'class')}{split}"


def run_title(run: Run) -> str:
    """The predictions and the data set by the ends of their paths, which say enough and keep the rest private."""
    predictions, truth = (
        as_unicode("/".join(path.parts[1:][-2:])) if path else f"{what} given in memory"
        for path, what in ((run.source.predictions, "predictions"), (run.source.ground_truth, "labels"))
    )
    return f"{predictions} on {truth}"


def thresholds_phrase(grid: Grid, task: str) -> str:
    steps = "0.50:0.05:0.95" if grid.iou == COCO_IOUS else ", ".join(f"{each:g}" for each in grid.iou)
    return f"{TASKS[task].measure} {steps}"


def official_line(verification: Verification) -> str:
    run, official = verification.run, verification.official
    at = (
        ""
        if official.grid.iou == official_grid(run.task, run.benchmark).iou
        else f" at {thresholds_phrase(official.grid, run.task)}"
    )
    number = f"{TASKS[run.task].noun.capitalize()} {official.main_name} is {cell_text(official.main)}{at}"
    pooled = ", with classes ignored" * official.grid.class_agnostic
    return f"{number} by {verification.benchmark.rules.tool}'s rules{pooled}, on {ground_truth_kind(run)}."


def verification_remarks(verification: Verification) -> list[str]:
    """What a reader of the numbers should also know."""
    run, grid, lines = verification.run, verification.official.grid, []
    usual = official_grid(run.task, run.benchmark).max_dets[-1]
    if grid.max_dets[-1] != usual and run.benchmark != DEFAULT_BENCHMARK:
        lines.append(f"The cap is {grid.max_dets[-1]:,}, and not the benchmark's {usual:,}.")
    elif grid.max_dets[-1] != usual:
        first = "has no value" if verification.first_line is None else f"is {verification.first_line:.4f}"
        lines.append(
            f"Every AP is at {grid.max_dets[-1]} detections. pycocotools' own first line is fixed at {usual}, "
            f"and {first}."
        )
    lines += [NOT_COCO_ITSELF] * is_coco_converted(run)
    if spread := verification.uncertainty:
        lines.append(
            f"Intervals are 95%, from {spread.replicates:,} random halves of the images with seed {spread.seed}. They "
            "are for a validation set of this size: AP reads high on few objects, so a larger set tends to give less."
        )
        if spread.ties:
            shuffled, bounds = span(spread.ties.shuffled), span(spread.ties.bounds)
            lines.append(
                f"Tied scores let the order of images move AP: {shuffled} when shuffled, and never beyond {bounds}."
            )
    if verification.unread:
        lines.append(f"Not compared, as their meaning is unknown: {', '.join(verification.unread)}.")
    if verification.candidate and not verification.candidate.options["crowds"]:
        lines.append("Crowds were left out on both sides.")
    if verification.on_corners:
        lines.append(
            "The function takes corners, whose rounding or whose areas change a match. So it was compared with "
            f"pycocotools on those same corners (AP {cell_text(verification.on_corners.stats['AP'])}); the official "
            "number is on the boxes as written."
        )
    if verification.cached:
        lines.append("pycocotools' result came from the cache; --no-cache recomputes it.")
    return lines


def cost_conditions(cards: Iterable[tuple[str, ModelCard | None]]) -> list[str]:
    """What the costs of these models were measured under."""
    names: dict[str, dict[str, None]] = {}
    for name, card in cards:
        if card:
            names.setdefault(card.conditions() or "conditions that were not recorded", {})[name] = None
    if len(names) < 2:
        return [f"Costs are for {each}." for each in names]
    parts = (f"{', '.join(models)} for {conditions}" for conditions, models in names.items())
    return [f"Costs were not measured alike: those of {'; of '.join(parts)}."]


def methods_sentence(verification: Verification) -> str:
    return " ".join(methods_parts(verification))


def methods_parts(verification: Verification) -> list[str]:
    """The sentences for a paper's methods section."""
    return [_how_it_was_scored(verification), *_qualifications(verification)]


def _how_it_was_scored(verification: Verification) -> str:
    run, grid = verification.run, verification.official.grid
    split = "" if run.source.split in (None, "all") else f"the {run.source.split} split, "
    subset = "a subset of " if run.source.options.get("subset") else ""
    caps = "no cap" if grid.max_dets == (NO_CAP,) else f"maxDets {'/'.join(map(str, grid.max_dets))}"
    if verification.benchmark.rules.caps_across_groups:
        caps = verification.benchmark.rules.cap_words(grid)
    settings = [thresholds_phrase(grid, run.task), caps]
    change = verification.reference_change
    scorer = "a subclass of COCOeval" if change else "COCOeval"
    settings = [change, *settings] if change else settings
    rules = "" if run.benchmark == DEFAULT_BENCHMARK else f" by {verification.benchmark.rules.tool}'s rules"
    settings += ["a class with no object counted as 0"] * any(each.code == "empty-classes" for each in run.findings)
    settings += ["classes ignored"] * grid.class_agnostic
    number = f"{TASKS[run.task].noun.capitalize()} {verification.official.main_name}"
    sentence = (
        f"{number} was computed{rules} with {scorer} of pycocotools "
        f"{verification.pycocotools_version} ({', '.join(settings)}) on {split}{subset}"
        f"{counted(len(run.images), 'image')} with {counted(len(run.objects), 'object')}, against "
        f"{ground_truth_kind(run)}"
    )
    if verification.agrees and verification.is_of_engine:
        sentence += f"; cocoeval-bridge {VERSION} reproduced it exactly"
    return f"{sentence}."


def _qualifications(verification: Verification) -> list[str]:
    """What was cut, left out, repaired or overruled; and how the intervals were got."""
    run, reading = verification.run, verification.run.source.options
    repairs = dict.fromkeys(REPAIR_PHRASES[each.code] for each in verification.findings if each.severity == "repaired")
    parts = list(run.source.methods)
    if any(each.code == "confidence-floor" for each in verification.findings):
        parts.append(f"Detections were cut at a confidence of about {run.detections.scores.min():.2g}.")
    if (unscored := int(np.isnan(verification.official.main_by_class()).sum())) and not reading.get("classes"):
        classes = counted(len(verification.official.classes), "class")
        parts.append(f"The mean leaves out {unscored:,} of the {classes}, with no object to find.")
    parts += ["These are converted labels, not COCO's own annotations."] * is_coco_converted(run)
    parts.append(f"Input repairs: {'; '.join(repairs)}." if repairs else "The input needed no repair.")
    if accepted := [each.code for each in verification.findings if each.code in (reading.get("accept") or ())]:  # type: ignore[operator]
        parts.append(f"Checks overruled: {', '.join(dict.fromkeys(accepted))}.")
    if verification.uncertainty:
        parts.append(
            "Intervals are 95% normal intervals for a validation set of this size, with the standard error from "
            f"{counted(verification.uncertainty.replicates, 'random half sample')} of the images."
        )
    return parts
