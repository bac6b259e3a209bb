"""Ground truth and predictions, in any form that we read, to one checked Run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from cocoeval_bridge.core.file_names import absolute
from cocoeval_bridge.core.findings import Findings, InputError
from cocoeval_bridge.core.options import Options, Reading, part, refuse_ignored
from cocoeval_bridge.core.process_state import collector_paused
from cocoeval_bridge.core.run import Run, Source
from cocoeval_bridge.formats.parsed import ParsedTruth, Predictions
from cocoeval_bridge.loading.class_join import join_classes
from cocoeval_bridge.loading.detections import Placed, place_on
from cocoeval_bridge.loading.evidence import Sightings, confident, decisive, sightings
from cocoeval_bridge.loading.image_join import listed_images
from cocoeval_bridge.loading.layouts import Layout, WorkingFolder, open_layout
from cocoeval_bridge.loading.leakage import check_leakage
from cocoeval_bridge.loading.notes import check_geometry, check_run
from cocoeval_bridge.loading.reruns import check_reruns
from cocoeval_bridge.loading.sources import (
    GroundTruth,
    Results,
    existing,
    has_splits,
    parse_predictions,
    parse_split,
    parse_whole,
    results_in,
)
from cocoeval_bridge.loading.splits import change_split, choose_split, other_fitting_splits
from cocoeval_bridge.loading.truth import Truth, checked_truth
from cocoeval_bridge.tasks import TASKS

PREDICTION_OPTIONS = ("pred_names", "category_ids", "image_ids", "score_column")


@dataclass(frozen=True)
class _Attempt:
    """Predictions placed on one split's images."""

    truth: Truth
    placed: Placed
    seen: Sightings
    split: str | None = None


def load_runs(pairs: Sequence[tuple[GroundTruth, Results | None]], options: Options) -> list[Run]:
    """Each pair of ground truth and predictions as a run. An option that none of them uses is refused."""
    loaders = [_Loader(options) for _ in pairs]
    with collector_paused():
        runs = [loader.load(*pair) for loader, pair in zip(loaders, pairs, strict=True)]
    unused = {name: why for name, why in loaders[0].unused.items() if all(name in each.unused for each in loaders)}
    refuse_ignored(options, unused)
    return runs


def load_run(
    ground_truth: GroundTruth, results: Results | None, options: Options, working_folder: Path | None = None
) -> Run:
    """Read, join and check. Raises InputError, with every fault that was seen, if no number can be trusted.

    A data set's relative paths are also tried against `working_folder`, by default the process's own.
    """
    with collector_paused():
        return _Loader(options, working_folder).load(ground_truth, results)


class _Loader:
    """Loads one run."""

    def __init__(self, options: Options, working_folder: Path | None = None) -> None:
        self.options, self.task = options, TASKS[options["task"]]
        self.working_folder = WorkingFolder(working_folder or Path())
        self.findings = Findings(options["accept"])
        self.remarks: list[str] = []
        self.unused: dict[str, str] = {}  # options that this run has no use for, each with why

    def load(self, ground_truth: GroundTruth, results: Results | None) -> Run:
        findings = self.findings
        predictions = results_path = truth_path = attempt = None
        with findings.collecting():
            if isinstance(results, str | PathLike):
                results_path = results_in(existing(results), self.remarks)
            predictions = self._predictions(results_path or results)
        with findings.collecting():
            truth_path = existing(ground_truth) if isinstance(ground_truth, str | PathLike) else None
            attempt = self._on_truth(truth_path or ground_truth, predictions)
        if attempt is None or predictions is None:
            raise InputError(findings.items)

        source = Source(
            label_format=attempt.truth.format,
            ground_truth=truth_path and absolute(truth_path),
            predictions=results_path and absolute(results_path),
            working_folder=absolute(self.working_folder.path) if self.working_folder.was_needed else None,
            split=attempt.split,
            result_boxes=attempt.placed.result_boxes,
            options=part(self.options, Reading),
        )
        with findings.collecting():
            run = self._assemble(attempt, predictions, source)
        findings.stop_if_refused()
        self._note_unused(attempt, None if results is None else predictions)
        return replace(run, findings=tuple(findings.items))

    def _predictions(self, results: Path | Results | None) -> Predictions:
        predictions = parse_predictions([] if results is None else results, self.task, self.findings)
        if predictions.rows is not None:
            check_reruns(predictions.rows, self.findings)
        if results is not None and not len(predictions) and not self.findings.refused:
            self.findings.add("empty-results", f"{predictions.name} holds no detection, so every AP is 0.")
        return predictions

    def _on_truth(self, ground_truth: Path | GroundTruth, predictions: Predictions | None) -> _Attempt | None:
        """Without predictions, the ground truth is still checked."""
        if isinstance(ground_truth, Path) and has_splits(ground_truth):
            return self._on_best_split(open_layout(ground_truth, self.working_folder), predictions)
        return self._attempt(parse_whole(ground_truth, self.findings), predictions, self.findings)

    def _attempt(self, parsed: ParsedTruth, predictions: Predictions | None, findings: Findings) -> _Attempt | None:
        truth = checked_truth(parsed, self.task, self.options, findings)
        if predictions is None:
            return None
        placed = place_on(truth, predictions, self.task, self.options, findings)
        found = placed.detections
        rows = confident(found.scores, truth.objects)
        return _Attempt(truth, placed, sightings(truth.objects, rows, found.image[rows], found.boxes[rows]))

    def _on_best_split(self, layout: Layout, predictions: Predictions | None) -> _Attempt | None:
        def on_split(files: list[str]) -> tuple[_Attempt | None, Findings]:
            own, attempt = Findings(self.options["accept"]), None
            with own.collecting():
                attempt = self._attempt(parse_split(layout, files, self.task, own), predictions, own)
            return attempt, own

        split, files = choose_split(layout, predictions, self.options, self.findings)
        attempt, own = on_split(files)
        if predictions is not None and attempt and len(attempt.seen) < attempt.seen.examined / 4:
            # Splits may number their files alike, so that the names fit and only the boxes tell.
            for other, other_files in other_fitting_splits(layout, predictions, files).items():
                rival, rival_findings = on_split(other_files)
                if rival and decisive(len(rival.seen), len(attempt.seen), 5):
                    change_split(predictions.name, other, self.options, self.findings)
                    attempt, own, split, files = rival, rival_findings, other, layout.files(other, self.findings)
                    break
                if faults := [each.message for each in rival_findings.items if each.severity == "refused"]:
                    message = f"Few detections lie on {split}'s objects, and {other}, whose names fit too, has a fault"
                    self.findings.add("check-incomplete", f"{message}: {faults[0]}")
        self.findings.items += own.items
        check_leakage(layout, split, files, self.remarks, self.findings)
        return attempt and replace(attempt, split=split)

    def _assemble(self, attempt: _Attempt, predictions: Predictions, source: Source) -> Run:
        truth, placed, task, options, findings = attempt.truth, attempt.placed, self.task, self.options, self.findings
        if task.only_boxes and not findings.refused:
            check_geometry(predictions.name, placed.detections, truth, attempt.seen, findings)
        label, category_map, wording = join_classes(predictions, placed, truth, attempt.seen, options, findings)
        sigmas, methods = task.sigmas(truth.sigmas, truth.point_count, truth.format.has_areas, options, findings)
        findings.stop_if_refused()

        detections = replace(placed.detections, label=label)
        if label.min(initial=0) < 0:
            detections = detections.take(np.flatnonzero(label >= 0))
        remarks = [*self.remarks, *methods]
        if len(detections):
            remarks.append(f"Predicted categories were read as {wording}.")
        if task.only_boxes:
            others = [other for other in placed.holds if other in truth.holds]
            remarks += [f"This run has {other.plural} too: --task {other.name} verifies them." for other in others]
        source = replace(source, remarks=tuple(remarks), methods=tuple(methods), category_map=category_map)
        run = Run(
            task.name, truth.images, truth.classes, truth.objects, detections, sigmas, source, (), truth.benchmark
        )
        if options["subset"]:
            run = run.on_images(listed_images(Path(options["subset"]), run.images, truth.format.has_ids))
        check_run(predictions.name, run, findings)
        return run

    def _note_unused(self, attempt: _Attempt, predictions: Predictions | None) -> None:
        if attempt.truth.has_own_areas:
            self.unused["area_factor"] = "every annotation has its own area or mask"
        others = {name for task in TASKS.values() for name in task.own_options} - set(self.task.own_options)
        self.unused |= dict.fromkeys(sorted(others), f"the task is {self.task.name}")
        if attempt.split is None:
            self.unused["split"] = f"{attempt.truth.format.name} has no splits"
        if predictions is None:
            self.unused |= dict.fromkeys(PREDICTION_OPTIONS, "there are no predictions")
        elif predictions.rows is None:
            self.unused["score_column"] = "the predictions are not text rows"
