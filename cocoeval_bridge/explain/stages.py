"""The way from another tool's rules to the official ones, turning one knob at a time."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cocoeval_bridge.core.run import Run
from cocoeval_bridge.engine.conventions.base import COCO, Convention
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
    "pixel-shift": "shift by a pixel",
    "extra-pixel": "extra pixel",
    "matcher": "matching rule",
    "on-threshold": "overlaps exactly on a threshold",
    "interpolation": "interpolation",
    "detection-cap": "cap on detections",
    "labels": "other ground truth",
    "crowds": "crowds",
    "classes": "classes in the mean",
    "precision": "float32 arithmetic",
    "thresholds": "IoU thresholds",
}
INTEGRATION = {
    "trapezoid": "joins 101 samples of each precision-recall curve by straight lines",
    "11-point": "averages precision at 11 recalls",
    "all-point": "takes the exact area under each precision-recall curve",
    "raw": "takes precision as it stands, not the best at that recall or above",
}
RAMPS = {
    "none": "",
    "full": ", and counts the area under a line from the curve's end to recall 1",
    "short": ", and lets the curve run on for 0.01 of recall",
}


class Stage(NamedTuple):
    """A run and rules to score it by. `cause` and `sentence` tell what changed since the stage before."""

    cause: str
    sentence: str
    run: Run
    convention: Convention
    iou: tuple[float, ...]
    is_change_of_classes: bool = False  # it changes no rule: its step is the change in which classes count


def knob_stages(start: Stage, official_run: Run, iou: tuple[float, ...]) -> Iterator[Stage]:
    """The fixed order in which the rules of `start` become COCO's, on `official_run` at thresholds `iou`."""
    stage, rules, tool = start, start.convention, start.convention.tool

    def turned(cause: str, sentence: str, *knobs: str) -> Stage:
        nonlocal stage
        convention = replace(stage.convention, **{knob: getattr(COCO, knob) for knob in knobs})
        sentence = UNCHANGED if convention == stage.convention else f"{tool} {sentence}"
        stage = stage._replace(cause=cause, sentence=sentence, convention=convention)
        return stage

    for knob in rules.knobs_of(TASKS[start.run.task]):
        if knob in (own := _task_knobs(rules, start.run)):
            yield turned(*own[knob], knob)
    yield turned("matcher", _matching(rules), "fallback", "matches_once", "iou_ties")
    if rules.must_exceed:
        yield turned("on-threshold", "needs an overlap above the threshold; COCO needs it reached.", "must_exceed")
    rule = INTEGRATION.get(rules.integration, "") + RAMPS[rules.ramp]
    sentence = f"{rule}; COCO averages the best precision at or above each of 101 recalls."
    yield turned("interpolation", sentence, "integration", "ramp")
    yield turned("detection-cap", _caps(rules), "cap", "class_caps")
    if official_run is not start.run:
        sentence = "The official ground truth takes the place of the labels: other boxes, areas or objects."
        yield (stage := stage._replace(cause="labels", sentence=sentence, run=official_run))
    treatment = (
        "has no crowds, so a detection in one is false" if rules.crowds == "dropped" else "matches crowds by IoU"
    )
    yield turned("crowds", f"{treatment}; COCO ignores what lies inside a crowd.", "crowds")
    sentence = "A class counts in the mean only if it has an object to find."
    yield stage._replace(cause="classes", sentence=sentence, is_change_of_classes=True)
    yield turned("precision", "computes overlaps in float32; COCO in float64.", "float32", "epsilon", "sigmas")
    if stage.convention.score_ties != COCO.score_ties:
        yield turned("score-ties", "takes equal scores in file order here; COCO by image id.", "score_ties")
    if iou != start.iou:
        own_iou = ", ".join(f"{each:g}" for each in start.iou)
        sentence = f"{tool} scores at IoU {own_iou} alone; COCO averages 0.50 to 0.95."
        yield stage._replace(cause="thresholds", sentence=sentence, iou=iou)


def _task_knobs(rules: Convention, run: Run) -> dict[str, tuple[str, str]]:
    """The cause and sentence for each knob that matters for one task alone."""
    sigmas = run.other_sigmas.get(rules.sigmas, run.sigmas)
    taken = f"1/{len(sigmas)} for every point" if np.allclose(np.multiply(sigmas, len(sigmas)), 1) else "other sigmas"
    why = "it has COCO's only for `kpt_shape: [17, 3]`, and reads data.yaml's from 8.4.93"
    return ({} if np.allclose(sigmas, run.sigmas, 1e-6, 0) else {"sigmas": ("sigmas", f"takes {taken}: {why}.")}) | {
        "oks_box_share": ("pose-area", f"scales OKS by {rules.oks_box_share} of the box's area; COCO by the object's."),
        "counts_ignored": ("unlabelled-poses", "counts an object with no labelled point as missed; COCO ignores it."),
        "extra_pixel": ("extra-pixel", "adds a pixel to every width and height; COCO does not."),
        "shift": ("pixel-shift", "moves each detection a pixel right and down; COCO does not."),
    }


def _matching(rules: Convention) -> str:
    if rules.matches_once:
        once = "matches once, at the lowest threshold, so a tighter box with a lower score never counts"
        return f"{once}; COCO matches anew at each."
    if not rules.fallback:
        return "counts a detection as false if its best object is taken; COCO lets it take the next best."
    return "takes the first of two objects with equal overlap; COCO takes the last."


def _caps(rules: Convention) -> str:
    if rules.class_caps:
        first, *_, last = rules.class_caps
        return f"keeps {first} detections of each image and class for AP, and {last:,} for AP50 and AP75."
    kept = f"the best {rules.image_cap} detections of an image" if rules.cap == "image" else "every detection"
    return f"keeps {kept}; COCO caps each class of each image."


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
