"""From what a validator scored to the files that it saved, in measured steps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from cocoeval_bridge.core.boxes import from_corners, to_corners
from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.core.grid import COCO_IOUS
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.progress import Progress
from cocoeval_bridge.core.ragged import Floats
from cocoeval_bridge.core.run import Detections, Objects, Run, Shapes
from cocoeval_bridge.engine.conventions import by_name
from cocoeval_bridge.explain.claims import Claim
from cocoeval_bridge.explain.stages import Stage
from cocoeval_bridge.integrations.ultralytics.capture import Observed, ScoredImage
from cocoeval_bridge.integrations.ultralytics.tasks import VALIDATOR_TASKS
from cocoeval_bridge.loading.image_join import NameIndex
from cocoeval_bridge.workflows.explain import Explanation, explain, from_stages
from cocoeval_bridge.workflows.verify import verify

_Side = TypeVar("_Side", bound=Shapes)


def explain_observed(observed: Observed, run: Run, options: Options, progress: Progress) -> Explanation:
    """Verify `run`, which holds the saved predictions, and account for the number that the validator printed."""
    if run.task not in observed.printed:
        raise refusal(
            "bad-option", f"This model's validation has no `--task {run.task}`; it has {', '.join(observed.printed)}."
        )
    printed = observed.printed[run.task]
    name = f"ultralytics@{observed.version}"
    scored = observed.images and _scored_run(observed, observed.images, run)
    if not scored:
        remark = (
            f"The internals of Ultralytics {observed.version} were not recognised, so its saved predictions were used."
        )
        run = replace(run, source=replace(run.source, remarks=(*run.source.remarks, remark)))
        return explain(run, options, name, repr(printed), input_size=observed.input_size, progress=progress)

    verification = verify(run, options, progress=progress)
    convention = replace(by_name(name), image_cap=max(observed.max_det, 1), cap_grows=False)
    stages = _stages(Stage("start", "", scored, convention, COCO_IOUS), observed.images or [], run)
    return replace(from_stages(stages, verification, Claim("AP", repr(printed), printed, 0)), is_measured=True)


def _scored_run(observed: Observed, images: Sequence[ScoredImage], saved: Run) -> Run | None:
    index = NameIndex(saved.images.names)
    rows = [index.find(each.file) for each in images]
    if any(len(each) != 1 for each in rows) or observed.confidences is None:
        return None

    def columns(sides: list[dict[str, Any]]) -> dict[str, Any]:
        boxes = from_corners(np.concatenate([side["bboxes"] for side in sides]))
        image = np.repeat([row for (row,) in rows], [len(side["cls"]) for side in sides])
        label = np.concatenate([side["cls"] for side in sides]).astype(np.int64)
        return {"image": image, "label": label, "boxes": boxes} | VALIDATOR_TASKS[saved.task].columns(
            sides, boxes, saved
        )

    objects, found = columns([each.objects for each in images]), columns([each.detections for each in images])
    if not np.array_equal(found["label"], saved.detections.label) or len(observed.confidences) != len(saved.detections):
        return None
    tie_order = np.argsort(np.argsort(-observed.confidences))  # the same call on the same array gives its very order
    scores = np.concatenate([each.detections["conf"] for each in images])
    crowd = np.zeros(len(objects["image"]), bool)
    return replace(
        saved,
        objects=Objects(**objects, crowd=crowd),
        detections=Detections(**found, scores=scores, tie_order=tie_order),
    )


def _stages(start: Stage, images: Sequence[ScoredImage], saved: Run) -> list[Stage]:
    stages = [start]

    def then(cause: str, sentence: str, **sides: Any) -> None:
        stages.append(stages[-1]._replace(cause=cause, sentence=sentence, run=replace(stages[-1].run, **sides)))

    sentence = "Its sort leaves equal scores in no fixed order; COCO takes them by image id."
    stages.append(
        start._replace(cause="score-ties", sentence=sentence, convention=replace(start.convention, score_ties="image"))
    )
    scored = start.run
    if VALIDATOR_TASKS[saved.task].is_saved_at_another_size:
        sentence = (
            "It compares masks at the network's resolution, with labels drawn at a quarter of that; the saved masks "
            "are full size."
        )
        then(
            "mask-resolution",
            sentence,
            objects=saved.objects,
            detections=replace(saved.detections, scores=scored.detections.scores),
        )
    else:
        objects = _without_letterbox(scored.objects, [len(each.objects["cls"]) for each in images], images)
        found = _without_letterbox(scored.detections, [len(each.detections["cls"]) for each in images], images)
        then(
            "letterbox",
            "It compares in its resized, padded input; the saved files are in the image's pixels.",
            objects=objects,
            detections=found,
        )
        then(
            "clipping",
            "It scores predictions that overhang the image; the saved ones are clipped to it.",
            detections=_clipped(found, saved),
        )
    then(
        "rounding",
        "The saved scores have 5 decimals, which makes ties, and the saved boxes 3.",
        detections=saved.detections,
    )
    sentence = "It holds labels in float32 and drops an image whose labels it rejects; here every image counts."
    return [*stages, stages[-1]._replace(cause="label-reading", sentence=sentence, run=saved)]


def _without_letterbox(shapes: _Side, counts: list[int], images: Sequence[ScoredImage]) -> _Side:
    gain, pad = (np.repeat([getattr(each, name) for each in images], counts, axis=0) for name in ("gain", "pad"))
    boxes = np.hstack([(shapes.boxes[:, :2] - pad) / gain, shapes.boxes[:, 2:] / gain])
    points = (
        None
        if shapes.keypoints is None
        else _with_xy(shapes.keypoints, (shapes.keypoints[..., :2] - pad[:, None]) / gain[:, None])
    )
    return replace(shapes, boxes=boxes, area=shapes.area / gain.prod(axis=1), keypoints=points)


def _clipped(found: Detections, saved: Run) -> Detections:
    sizes = saved.images.sizes[found.image]
    points = (
        None if found.keypoints is None else _with_xy(found.keypoints, found.keypoints[..., :2].clip(0, sizes[:, None]))
    )
    return replace(found, boxes=from_corners(to_corners(found.boxes).clip(0, np.tile(sizes, 2))), keypoints=points)


def _with_xy(keypoints: Floats, xy: Floats) -> Floats:
    return np.concatenate([xy, keypoints[..., 2:]], axis=2)
