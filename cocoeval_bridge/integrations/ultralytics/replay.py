"""From what a validator scored to the files that it saved, in measured steps that each change one thing."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from cocoeval_bridge.core.convention import Convention
from cocoeval_bridge.core.findings import counted, listed
from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.progress import Progress
from cocoeval_bridge.core.ragged import Bools
from cocoeval_bridge.core.run import Detections, Run, Shapes
from cocoeval_bridge.engine.conventions import by_name
from cocoeval_bridge.explain.claims import Claim
from cocoeval_bridge.explain.stages import Stage
from cocoeval_bridge.integrations.ultralytics.observed import Observed
from cocoeval_bridge.integrations.ultralytics.scored_run import (
    Scored,
    images_with_other_labels,
    scored_run,
    with_classes_mapped,
)
from cocoeval_bridge.integrations.ultralytics.tasks import VALIDATOR_TASKS
from cocoeval_bridge.workflows.explain import Explanation, explain, from_stages
from cocoeval_bridge.workflows.verify import verify

SCORE_DECIMALS = 5
SAME_BOX = 0.01  # pixels; saving rounds to 0.001, after float32 arithmetic
_Rows = TypeVar("_Rows", bound=Shapes)


def explain_observed(observed: Observed, run: Run, options: Options, progress: Progress) -> Explanation:
    """Verify `run`, which holds the saved predictions, and account for the number that the validator printed."""
    printed, name = observed.printed[run.task], f"ultralytics@{observed.version}"
    own = run  # on the labels that the validator had
    if run.images.checks:  # LVIS' own file was found, but the validator scored the YOLO labels
        assert run.source.ground_truth
        own, _ = observed.load(run.source.ground_truth, run.source.split, options | {"benchmark": "coco"})
    scored = scored_run(observed, own.pooled() if observed.single_cls else own)
    if not scored:
        remark = f"What Ultralytics {observed.version} scored was not recognised, so its saved predictions were used."
        run = replace(run, source=replace(run.source, remarks=(*run.source.remarks, remark)))
        return explain(run, options, name, f"AP={printed!r}", input_size=observed.input_size, progress=progress)

    verification = verify(run, options, progress=progress)
    convention = replace(by_name(name), image_cap=max(observed.max_det, 1), cap_grows=False)
    replay = _Replay(observed, scored, verification.run if own is run else own, convention)
    explanation = from_stages(replay.stages, verification, same_labels=own is run)
    claim = Claim("AP", repr(printed), printed, 0)
    return replace(explanation, claim=claim, has_other_shapes=len(observed.printed) > 1, is_measured=True)


class _Replay:
    """The stages from `scored` to `saved`, all by the validator's own rules."""

    def __init__(self, observed: Observed, scored: Scored, saved: Run, convention: Convention) -> None:
        self._observed, self._scored, self._tool = observed, scored, convention.tool
        self._saved = saved.pooled() if observed.single_cls else saved
        self._task = VALIDATOR_TASKS[saved.task]
        by_index = {key - 1: row for row, key in enumerate(self._saved.classes.ids)}  # a YOLO class's id is index + 1
        objects = with_classes_mapped(scored.run.objects, by_index)
        found = with_classes_mapped(scored.run.detections, by_index)
        start = Stage("start", "", replace(scored.run, objects=objects, detections=found), convention, Grid())
        sentence = f"{self._tool} leaves equal scores in no fixed order; COCO takes them by image id."
        by_image = replace(convention, score_ties="image")
        self.stages = [start, start._replace(cause="score-ties", sentence=sentence, convention=by_image)]

        self._count_as_the_files_do()
        self._has_other_labels = self._images_with_other_labels()
        if self._task.is_saved_at_another_size:
            self._save_masks()
        else:
            self._save_coordinates()
        self._read_labels()

    @property
    def _run(self) -> Run:
        return self.stages[-1].run

    def _then(self, cause: str, sentence: str, **changes: Any) -> None:
        """Add a stage with these changes to the run. `sentence` follows the tool's name."""
        run = replace(self._run, **changes)
        self.stages.append(self.stages[-1]._replace(cause=cause, sentence=f"{self._tool} {sentence}", run=run))

    def _count_as_the_files_do(self) -> None:
        saved = self._saved
        if saved.source.options.get("pred_names") and not self._observed.single_cls:
            rows = {key: row for row, key in enumerate(saved.classes.ids)}
            by_class_name = {said - 1: rows[key] for said, key in saved.source.category_map.items() if key in rows}
            found = with_classes_mapped(self._scored.run.detections, by_class_name)
            self._then("class-numbering", "compares classes by index; here they go by name.", detections=found)
        if repeats := len(self._run.images) - len(saved.images):
            once = self._run.on_images(np.arange(len(saved.images)))
            sentence = f"scored {counted(repeats, 'image')} a second time, on another rank."
            self._then(
                "repeated-images", sentence, images=once.images, objects=once.objects, detections=once.detections
            )

    def _images_with_other_labels(self) -> Bools:
        """Classes that the model lacks are left aside: what they cost is the step on the classes in the mean."""
        saved, objects = self._saved, self._scored.in_image_pixels(self._run.objects)
        is_known = np.array(saved.classes.ids) <= self._observed.model_classes
        own, other = (each.take(np.flatnonzero(is_known[each.label])) for each in (objects, saved.objects))
        return images_with_other_labels(own, other, self._task, len(saved.images)) & self._scored.was_scored

    def _save_coordinates(self) -> None:
        objects = self._scored.in_image_pixels(self._run.objects)
        found = self._scored.in_image_pixels(self._run.detections)
        sentence = "compares in its resized, padded input; the saved files are in the image's pixels."
        self._then("letterbox", sentence, objects=objects, detections=found)
        found, saved = _by_image(found), _by_image(self._saved.detections)
        clipped = (
            found if _lie_alike(found, saved) else self._task.clipped(found, self._saved.images.sizes[found.image])
        )
        sentence = "scores predictions that overhang the image; the saved ones are clipped to it."
        self._then("clipping", sentence, detections=clipped)
        if len(found) == len(saved) and not _lie_alike(clipped, saved):
            sentence = (
                "takes predictions back to the image by a slightly different scale than the one it resized it by."
            )
            self._then("rescaling", sentence, detections=replace(saved, scores=found.scores))
        sentence = f"saves scores with {SCORE_DECIMALS} decimals, which makes ties, and coordinates with 3."
        self._then("rounding", sentence, detections=saved)

    def _save_masks(self) -> None:
        run, saved = self._run, self._saved
        rounded = replace(run.detections, scores=run.detections.scores.round(SCORE_DECIMALS))
        self._then("rounding", f"saves scores with {SCORE_DECIMALS} decimals, which makes ties.", detections=rounded)
        alike = self._scored.was_scored & ~self._has_other_labels
        self._then(
            "mask-resolution",
            "compares masks at the network's resolution or less, with labels drawn at a quarter of it; the saved masks "
            "are full size.",
            objects=_on_images(alike, saved.objects, run.objects),
            detections=_on_images(alike, saved.detections, rounded),
        )

    def _read_labels(self) -> None:
        saved, names = self._saved, self._saved.images.names
        sentence = self._task.label_change
        if len(skipped := np.flatnonzero(~self._scored.was_scored)):
            which = listed((names[row] for row in skipped.tolist()), len(skipped), 3)
            sentence = f"rejected and left out {counted(len(skipped), 'image')} ({which}); here their objects count."
        self._then(
            "label-reading", sentence, objects=_on_images(~self._has_other_labels, saved.objects, self._run.objects)
        )
        if len(other := np.flatnonzero(self._has_other_labels)):
            which = listed((names[row] for row in other.tolist()), len(other), 3)
            cause = "Its labels.cache may be stale: delete that file."
            sentence = f"scored other labels than the files hold on {counted(len(other), 'image')} ({which}). {cause}"
            self._then("other-labels", sentence, objects=saved.objects, detections=saved.detections)


def _on_images(chosen: Bools, there: _Rows, elsewhere: _Rows) -> _Rows:
    """The rows of `there` on the chosen images, and those of `elsewhere` on the others."""
    first = there.take(np.flatnonzero(chosen[there.image]))
    return first.followed_by(elsewhere.take(np.flatnonzero(~chosen[elsewhere.image])))


def _by_image(found: Detections) -> Detections:
    return found.take(np.argsort(found.image, kind="stable"))


def _lie_alike(one: Detections, other: Detections) -> bool:
    return len(one) == len(other) and bool((np.abs(one.boxes - other.boxes) <= SAME_BOX).all())
