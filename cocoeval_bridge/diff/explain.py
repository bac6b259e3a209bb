"""From another tool's number to the official one, turning one knob at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cocoeval_bridge.diff.coarse_masks import as_trainer_sees
from cocoeval_bridge.engine.conventions import COCO, Convention
from cocoeval_bridge.engine.evaluate import evaluate
from cocoeval_bridge.formats.folders import base_name, without_image_suffix
from cocoeval_bridge.result import Grid, Result
from cocoeval_bridge.run import Run
from cocoeval_bridge.segments import Bools, Floats

SHOWN = 3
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


@dataclass(frozen=True)
class Step:
    cause: str
    delta: float
    sentence: str
    classes: Sequence[tuple[str, float]] = ()  # those whose AP moves most, and by how much
    thresholds: Sequence[tuple[float, float]] = ()
    example: str | None = None  # an image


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

    if rules.trainer_oks and start.run.task == "keypoints":
        sentence = "It scales OKS by 0.53 of the box's area and counts an object with no labelled point as missed; "
        yield turned("pose-area", sentence + "COCO uses the object's own area and ignores those.", "trainer_oks")
    if rules.extra_pixel and start.run.task == "bbox":
        yield turned("extra-pixel", "It adds a pixel to every width and height; COCO does not.", "extra_pixel")
    sentence = "At equal IoU it takes the first object; COCO takes the last."
    if not rules.fallback:
        sentence = "A detection whose best object is taken is false there; COCO lets it take the next best."
    yield turned("matcher", sentence, "fallback", "iou_ties")
    ramp = ", and a line from the curve's last point to recall 1 earns area" if rules.ramp else ""
    sentence = f"{INTEGRATION.get(rules.integration)}{ramp}; COCO averages the envelope at 101 recalls."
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
    yield stage._replace(cause="classes", sentence="A class counts in the mean only if it has an object to find.")
    yield turned("precision", "It computes overlaps in float32 with an epsilon; COCO uses float64.", "float32")
    if stage.convention.score_ties != COCO.score_ties:
        yield turned(
            "score-ties", "Equal scores are taken in file order here; COCO takes them by image id.", "score_ties"
        )
    if iou != start.iou:
        sentence = f"It scores at IoU {', '.join(f'{each:g}' for each in start.iou)} alone; COCO averages 0.50 to 0.95."
        yield stage._replace(cause="thresholds", sentence=sentence, iou=iou)


def saved_file_stages(start: Stage, input_size: int) -> list[Stage]:
    """The stages up to the run as saved. A trainer's masks were coarser than the saved ones, which can be imitated."""
    if start.run.task != "segm" or not start.convention.float32:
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


def waterfall(stages: Sequence[Stage], caps: tuple[int, ...], device: str) -> tuple[float, list[Step]]:
    """The first stage's AP, and steps that sum to the way from there to the last stage's."""
    results: list[Result] = []
    for index, stage in enumerate(stages):
        before = stages[index - 1]
        same = index and stage.run is before.run and (stage.convention, stage.iou) == (before.convention, before.iou)
        grid = Grid(stage.iou, Grid().areas[:1], caps[-1:])
        results.append(
            results[-1] if same else evaluate(stage.run, grid, replace(stage.convention, operating_point=False), device)
        )

    # Each knob is measured on the classes that count all the way; the rest of the gap is the change of classes.
    names = stages[0].run.classes.names
    tables = [_ap_by_name(result, names) for result in results]
    common = np.all([~np.isnan(table[0]) for table in tables], axis=0)
    first, last = (result.stats["AP"] or 0.0 for result in (results[0], results[-1]))
    steps = []
    for index, stage in enumerate(stages[1:], 1):
        if stage.cause == "classes":
            delta = (last - _mean(tables[-1], common)) - (first - _mean(tables[0], common))
            odd = [(name, 0.0) for name in sorted(_counted(results[0]) ^ _counted(results[-1]))]
            sentence = (
                f"{stage.sentence} That differs for: {', '.join(name for name, _ in odd[:SHOWN])}."
                if odd
                else UNCHANGED
            )
            steps.append(Step("classes", delta if abs(delta) > 1e-15 else 0.0, sentence))
        else:
            pair = slice(index - 1, index + 1)
            steps.append(_step(stages[pair], results[pair], tables[pair], common, names))
    return first, steps


def _ap_by_name(result: Result, names: Sequence[str]) -> Floats:
    """[IoU, classes] in the order of `names`, which another ground truth may not share."""
    table = result.ap[..., 0, -1]
    if list(result.classes) == list(names):
        return table
    column = {name.casefold(): index for index, name in enumerate(result.classes)}
    rows = [column.get(name.casefold(), -1) for name in names]
    if len(result.classes) == len(names) and -1 in rows:  # the same classes, spelled otherwise
        return table
    return np.where(np.array(rows) >= 0, table[:, rows], np.nan)


def _counted(result: Result) -> set[str]:
    return {name for name, value in zip(result.classes, result.ap[0, :, 0, -1], strict=True) if not np.isnan(value)}


def _mean(table: Floats, common: Bools) -> float:
    return float(table[:, common].mean()) if common.any() else 0.0


def _step(
    stages: Sequence[Stage], results: Sequence[Result], tables: Sequence[Floats], common: Bools, names: Sequence[str]
) -> Step:
    cause, sentence = stages[1][:2]
    delta = _mean(tables[1], common) - _mean(tables[0], common)
    by_class = np.where(common, tables[1].mean(axis=0) - tables[0].mean(axis=0), 0)
    moved = _largest(by_class)
    if not moved:
        return Step(cause, delta, sentence)
    thresholds = []
    if stages[0].iou == stages[1].iou:
        by_threshold = (tables[1] - tables[0])[:, common].mean(axis=1)
        thresholds = [(round(stages[1].iou[row], 10), float(by_threshold[row])) for row in _largest(by_threshold)]
    classes = [(names[row], float(by_class[row])) for row in moved]
    return Step(cause, delta, sentence, classes, thresholds, _example(stages, results, names[moved[0]]))


def _largest(changes: Floats) -> list[int]:
    return [row for row in np.argsort(-np.abs(changes), kind="stable")[:SHOWN].tolist() if abs(changes[row]) > 1e-12]


def _example(stages: Sequence[Stage], results: Sequence[Result], class_name: str) -> str | None:
    """The image where the class's matches change most; if none change, the one with most of its matches."""
    change: dict[str, float] = {}
    matched: dict[str, float] = {}
    full_names: dict[str, str] = {}
    for sign, stage, result in zip((-1, 1), stages, results, strict=True):
        run, matches = stage.run, result.matches
        if matches is None or class_name not in run.classes.names:
            continue
        own = np.flatnonzero(run.objects.label[matches.pair_object] == list(run.classes.names).index(class_name))
        lanes = np.unpackbits(np.ascontiguousarray(matches.pair_lanes[:, own].T).view(np.uint8), axis=1).sum(axis=1)
        totals = np.bincount(run.objects.image[matches.pair_object[own]], lanes / len(stage.iou))
        for row in np.flatnonzero(totals).tolist():
            stem = without_image_suffix(base_name(run.images.names[row]))
            change[stem], matched[stem] = change.get(stem, 0) + sign * totals[row], totals[row]
            full_names[stem] = run.images.names[row]
    best = max(change, key=lambda stem: (round(abs(change[stem]), 9), matched[stem]), default=None)
    return best and full_names[best]
