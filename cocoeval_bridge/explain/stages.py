"""The way from another tool's rules to the official ones, turning one knob at a time."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.core.grid import COCO_IOUS, Grid
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.explain.coarse_masks import as_trainer_sees
from cocoeval_bridge.tasks import TASKS

UNCHANGED = "Both follow the same rule."
# Each cause by its name in JSON, and as a sentence calls it after "the".
TITLES = {
    "score-ties": "order of equal scores",
    "repeated-images": "images scored twice",
    "class-numbering": "numbering of classes",
    "letterbox": "padded input",
    "clipping": "clipping of boxes",
    "rescaling": "scaling back to the image",
    "rounding": "rounding on saving",
    "mask-resolution": "mask resolution",
    "label-reading": "reading of labels",
    "other-labels": "labels that differ from the files",
    "input-repairs": "repairs to the files",
    "annotation-id-zero": "annotation with id 0",
    "annotation-ids": "repeated annotation ids",
    "sigmas": "keypoint sigmas",
    "pose-area": "area in OKS",
    "unlabelled-poses": "objects with no labelled point",
    "probiou": "ProbIoU in place of polygon overlap",
    "label-rectangles": "rectangles around the labels",
    "pixel-shift": "shift by a pixel",
    "extra-pixel": "extra pixel",
    "matcher": "matching rule",
    "on-threshold": "overlaps exactly on a threshold",
    "interpolation": "interpolation",
    "detection-cap": "cap on detections",
    "labels": "other ground truth",
    "crowds": "crowds or difficult objects",
    "classes": "classes in the mean",
    "precision": "float32 arithmetic",
    "thresholds": "IoU thresholds",
    "empty-classes": "classes with no object",
    "ignored-regions": "ignored regions",
    "unchecked-classes": "classes that were not looked for",
    "partly-labelled": "partly labelled classes",
    "empty-shapes": "shapes with no area",
    "ignore-field": "objects marked to be ignored",
    "crowds-in-recall": "ignored labels in recall",
    "class-weights": "weights of the classes",
}
INTEGRATION = {
    "101-point": "averages the best precision at or above each of 101 recalls",
    "trapezoid": "joins 101 samples of each precision-recall curve by straight lines",
    "11-point": "averages the best precision at or above each of 11 recalls",
    "all-point": "takes the exact area under each precision-recall curve",
    "raw": "takes precision as it stands, not the best at that recall or above",
}
RAMPS = {
    "none": "",
    "full": ", and counts the area under a line from the curve's end to recall 1",
    "short": ", and lets the curve run on for 0.01 of recall",
}
CROWDS = {
    "region": "ignores what lies inside a crowd",
    "difficult": "ignores a detection whose best object is a crowd or is difficult",
    "dropped": "has no crowds or difficult objects, so a detection on one is false",
    "counted": "counts difficult objects like any others",
}
# The cause, its knobs, and what is done without them and with them.
FILTER_STEPS = (
    (
        "ignored-regions",
        ("region_class", "unscored_classes"),
        "scores what lies in an ignored region",
        "drops each label and detection that lies half inside such regions",
    ),
    (
        "unchecked-classes",
        ("federated",),
        "counts a detection as false though its class was not looked for in that image",
        "drops such detections",
    ),
    (
        "partly-labelled",
        ("excuses_partly_labelled",),
        "counts an unmatched detection as false though its class is not fully labelled in that image",
        "ignores it",
    ),
    ("empty-shapes", ("drops_empty",), "scores shapes whose area is 0", "drops them"),
)


class Stage(NamedTuple):
    """A run and rules to score it by. `cause` and `sentence` tell what changed since the stage before."""

    cause: str
    sentence: str
    run: Run
    convention: Convention
    grid: Grid
    is_change_of_classes: bool = False  # it changes no rule: its step is the change in which classes count


def knob_stages(start: Stage, official: Stage, keeps_thresholds: bool) -> Iterator[Stage]:
    """The fixed order in which the rules of `start` become those of `official`, on that one's run."""
    stage, rules, goal = start, start.convention, official.convention

    def turned(cause: str, own: str, other: str, *knobs: str, **changes: Any) -> Stage:
        """The next stage, with these knobs as the goal has them. `own` and `other` say what each side does."""
        nonlocal stage
        after = stage._replace(
            convention=replace(stage.convention, **{knob: getattr(goal, knob) for knob in knobs}), **changes
        )
        is_same = (after.convention, after.grid) == (stage.convention, stage.grid)
        stage = after._replace(
            cause=cause, sentence=UNCHANGED if is_same else f"{rules.tool} {own}; {goal.tool} {other}."
        )
        return stage

    task_steps = _task_steps(rules, start.run)
    for knob in TASKS[start.run.task].knobs_of(rules):
        if knob in task_steps:
            yield turned(*task_steps[knob], knob)
    yield turned("matcher", _matching(rules, goal), _matching(goal, rules), "fallback", "matches_once", "iou_ties")
    if rules.must_exceed != goal.must_exceed:
        yield turned("on-threshold", _on_threshold(rules), _on_threshold(goal), "must_exceed")
    yield turned("interpolation", _integration(rules), _integration(goal), "integration", "ramp")
    capped = replace(stage.grid, max_dets=official.grid.max_dets)
    yield turned("detection-cap", _caps(start), _caps(official), "cap", "class_caps", grid=capped)
    if official.run is not start.run:
        sentence = "The official ground truth takes the place of the labels: other boxes, areas or objects."
        stage = stage._replace(cause="labels", sentence=sentence, run=official.run)
        yield stage
    for cause, knobs, when_off, when_on in FILTER_STEPS:
        own, other = (when_on if getattr(each, knobs[0]) else when_off for each in (rules, goal))
        if own != other:
            yield turned(cause, own, other, *knobs)
    if stage.convention.counts_ignored != goal.counts_ignored and official.run.objects.ignore.any():
        yield turned("ignore-field", "counts an object that is marked `ignore`", "ignores it", "counts_ignored")
    yield turned("crowds", CROWDS[rules.crowds], CROWDS[goal.crowds], "crowds")
    if rules.counts_crowds != goal.counts_crowds:
        yield turned(
            "crowds-in-recall", "leaves ignored labels out of recall", "counts them as missed", "counts_crowds"
        )
    sentence = "A class counts in the mean only if it has an object to find."
    yield stage._replace(cause="classes", sentence=sentence, is_change_of_classes=True)
    # Sigmas that had no step of their own differ only by being float32.
    yield turned("precision", "computes overlaps in float32", "in float64", "float32", "epsilon", "sigmas")
    if stage.convention.score_ties != goal.score_ties:
        yield turned("score-ties", "takes equal scores in file order here", "by image id", "score_ties")
    if start.grid.iou != official.grid.iou and not keeps_thresholds:
        grid = replace(stage.grid, iou=official.grid.iou)
        yield turned("thresholds", _thresholds(start.grid), _thresholds(official.grid), grid=grid)


def _task_steps(rules: Convention, run: Run) -> dict[str, tuple[str, str, str]]:
    """For each knob that matters for one task alone: the cause, what the tool does, and what the benchmark does."""
    steps = {
        "oks_box_share": ("pose-area", f"scales OKS by {rules.oks_box_share} of the box's area", "by the object's"),
        "counts_ignored": ("unlabelled-poses", "counts an object with no labelled point as missed", "ignores it"),
        "extra_pixel": ("extra-pixel", "adds a pixel to every width and height", "does not"),
        "shift": ("pixel-shift", "moves each detection a pixel right and down", "does not"),
        "gaussian": (
            "probiou",
            "compares boxes as Gaussians (ProbIoU), by which a square turned 45 degrees scores 1.00, not 0.71",
            "takes the area that they share",
        ),
        "fits_rectangles": ("label-rectangles", "takes the smallest rectangle around each label", "its four corners"),
    }
    sigmas = run.other_sigmas.get(rules.sigmas, run.sigmas)
    if not np.allclose(sigmas, run.sigmas, 1e-6, 0):
        taken = (
            f"1/{len(sigmas)} for every point" if np.allclose(np.multiply(sigmas, len(sigmas)), 1) else "other sigmas"
        )
        why = "it has COCO's sigmas only for `kpt_shape: [17, 3]`, and reads data.yaml's from 8.4.93"
        steps["sigmas"] = ("sigmas", f"takes {taken} ({why})", "takes the data set's")
    return steps


def _matching(rules: Convention, other: Convention) -> str:
    """The weightiest way in which `rules` match otherwise than `other`."""
    if rules.matches_once != other.matches_once:
        once = "matches once, at the lowest threshold, so a tighter box with a lower score never counts"
        return once if rules.matches_once else "matches anew at each"
    if rules.fallback != other.fallback:
        outcome = "lets a detection try the next best" if rules.fallback else "counts a detection as false"
        return f"{outcome} if its best object is taken"
    return f"takes the {rules.iou_ties} of two objects with equal overlap"


def _integration(rules: Convention) -> str:
    return INTEGRATION[rules.integration] + RAMPS[rules.ramp]


def _on_threshold(rules: Convention) -> str:
    return "needs an overlap above the threshold" if rules.must_exceed else "counts an overlap equal to the threshold"


def _caps(stage: Stage) -> str:
    rules = stage.convention
    if rules.class_caps and len(rules.class_caps) > 1:
        first, *_, last = rules.class_caps
        return f"keeps {first} detections of each image and class for AP, and {last:,} for AP50 and AP75"
    return f"keeps {rules.cap_words(stage.grid)}"


def _thresholds(grid: Grid) -> str:
    listed = ", ".join(f"{each:g}" for each in grid.iou)
    return "averages IoU 0.50 to 0.95" if grid.iou == COCO_IOUS else f"scores at IoU {listed} alone"


def coarse_mask_stages(start: Stage, input_size: int) -> list[Stage]:
    """A trainer's masks were coarser than the saved ones in `start`, which can be imitated."""
    sentence = (
        f"{start.convention.tool} draws the labels at a quarter of its {input_size}-pixel input and gives shared "
        "pixels to the smaller object, and its predictions shrink when they are saved; COCO compares the saved masks "
        "with full labels. Estimated here: `val` measures it."
    )
    return [
        start._replace(run=as_trainer_sees(start.run, input_size)),
        start._replace(cause="mask-resolution", sentence=sentence),
    ]
