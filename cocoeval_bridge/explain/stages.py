"""The way from another tool's rules to the official ones, turning one knob at a time."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from cocoeval_bridge.core.run import Run
from cocoeval_bridge.engine.conventions.base import COCO, Convention
from cocoeval_bridge.explain.coarse_masks import as_trainer_sees
from cocoeval_bridge.tasks import TASKS

UNCHANGED = "Both follow the same rule."
INTEGRATION = {
    "trapezoid": "It integrates 101 samples by trapezoids and ends at precision 0, so a perfect class gets 0.995",
    "11-point": "It averages precision at 11 recalls",
    "all-point": "It takes the exact area under the curve",
    "raw": "It samples raw precision, with no envelope",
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
    stage, rules = start, start.convention

    def turned(cause: str, sentence: str, *knobs: str) -> Stage:
        nonlocal stage
        convention = replace(stage.convention, **{knob: getattr(COCO, knob) for knob in knobs})
        stage = stage._replace(
            cause=cause, sentence=UNCHANGED if convention == stage.convention else sentence, convention=convention
        )
        return stage

    own_knobs = rules.knobs_of(TASKS[start.run.task])
    if "oks_box_share" in own_knobs:
        sentence = (
            f"It scales OKS by {rules.oks_box_share} of the box's area and counts an object with no labelled point as "
            "missed; COCO uses the object's own area and ignores those."
        )
        yield turned("pose-area", sentence, "oks_box_share", "counts_ignored")
    if "extra_pixel" in own_knobs:
        yield turned("extra-pixel", "It adds a pixel to every width and height; COCO does not.", "extra_pixel")
    sentence = "At equal IoU it takes the first object; COCO takes the last."
    if not rules.fallback:
        sentence = "A detection whose best object is taken is false there; COCO lets it take the next best."
    yield turned("matcher", sentence, "fallback", "iou_ties")
    ramp = ", and a line from the curve's last point to recall 1 earns area" if rules.ramp else ""
    rule = INTEGRATION.get(rules.integration, f"It integrates by the {rules.integration} rule")
    sentence = f"{rule}{ramp}; COCO averages the envelope at 101 recalls."
    yield turned("interpolation", sentence, "integration", "ramp")
    kept = f"the best {rules.image_cap} detections of an image" if rules.cap == "image" else "every detection"
    yield turned("detection-cap", f"It keeps {kept}; COCO caps each class of each image.", "cap")
    if official_run is not start.run:
        sentence = "The official ground truth takes the place of the labels: other boxes, areas or objects."
        yield (stage := stage._replace(cause="labels", sentence=sentence, run=official_run))
    treatment = (
        "has no crowds, so a detection in one is false" if rules.crowds == "dropped" else "matches crowds by IoU"
    )
    yield turned("crowds", f"It {treatment}; COCO ignores what lies inside a crowd.", "crowds")
    sentence = "A class counts in the mean only if it has an object to find."
    yield stage._replace(cause="classes", sentence=sentence, is_change_of_classes=True)
    yield turned(
        "precision", "It computes overlaps in float32 with an epsilon; COCO uses float64.", "float32", "epsilon"
    )
    if stage.convention.score_ties != COCO.score_ties:
        yield turned(
            "score-ties", "Equal scores are taken in file order here; COCO takes them by image id.", "score_ties"
        )
    if iou != start.iou:
        sentence = f"It scores at IoU {', '.join(f'{each:g}' for each in start.iou)} alone; COCO averages 0.50 to 0.95."
        yield stage._replace(cause="thresholds", sentence=sentence, iou=iou)


def saved_file_stages(start: Stage, input_size: int) -> list[Stage]:
    """The stages up to the run as saved. A trainer's masks were coarser than the saved ones, which can be imitated."""
    if "coarse_masks" not in start.convention.knobs_of(TASKS[start.run.task]):
        return [start]
    sentence = (
        f"It draws the labels at a quarter of its {input_size}-pixel input and gives shared pixels to the smaller "
        "object, and its predictions shrink when they are saved; COCO compares the saved masks with full labels. "
        "Estimated here: `val` measures it."
    )
    return [
        start._replace(run=as_trainer_sees(start.run, input_size)),
        start._replace(cause="mask-resolution", sentence=sentence),
    ]
