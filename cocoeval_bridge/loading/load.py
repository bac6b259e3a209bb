"""Ground truth and predictions, in any form that we read, to one checked Run."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import cast

import numpy as np

from cocoeval_bridge.benchmarks import BENCHMARKS, adopted, benchmark_for
from cocoeval_bridge.core.file_names import absolute
from cocoeval_bridge.core.findings import Findings, InputError, by_weight, counted
from cocoeval_bridge.core.options import PREDICTION_OPTIONS, Converting, Loading, Options, part
from cocoeval_bridge.core.run import DEFAULT_BENCHMARK, Images, Run, Source
from cocoeval_bridge.formats.parsed import ParsedTruth, Predictions
from cocoeval_bridge.formats.pixel_rows import PIXEL_ROWS
from cocoeval_bridge.formats.visdrone import VisDroneResults
from cocoeval_bridge.loading.absent_pictures import WITHOUT_PICTURES, parse_without_pictures, pictures_read
from cocoeval_bridge.loading.class_choice import with_chosen_classes
from cocoeval_bridge.loading.class_join import join_classes
from cocoeval_bridge.loading.data_sets import open_layout
from cocoeval_bridge.loading.detections import Placed, place_on
from cocoeval_bridge.loading.evidence import confident, sightings
from cocoeval_bridge.loading.layouts import WorkingFolder
from cocoeval_bridge.loading.leakage import check_leakage
from cocoeval_bridge.loading.lvis_files import lvis_truth
from cocoeval_bridge.loading.network_frames import check_keypoints_frame
from cocoeval_bridge.loading.notes import check_overlap, check_run
from cocoeval_bridge.loading.numberings import folded
from cocoeval_bridge.loading.rule import Alteration, Doubt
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
from cocoeval_bridge.loading.splits import choose_split
from cocoeval_bridge.loading.spoiled import check_not_spoiled
from cocoeval_bridge.loading.subset import listed_images
from cocoeval_bridge.loading.task_choice import (
    check_labels_have_task,
    task_by_benchmark,
    task_by_format,
    task_by_shapes,
)
from cocoeval_bridge.loading.truth import Truth, checked_truth
from cocoeval_bridge.tasks import BOXES, TASKS, task_of
from cocoeval_bridge.tasks.base import Task

ABOUT_CLASSES = ("ambiguous-category-map", "category-map", "class-order", "one-class-run")
SAMPLE = 20_000  # detections that the classes are judged by
Scorer = Callable[[Run], float | None]  # gives a run's AP; loading itself knows nothing of the engine


class Loader:
    """Loads one run. A data set's relative paths are also tried against `working_folder`.

    `recorded` are the pictures as a record lists them, which stand in for the files where those are missing.
    """

    def __init__(self, options: Options, working_folder: Path | None = None, recorded: Images | None = None) -> None:
        self.recorded = recorded
        self.pictures: Images | None = None  # as `Source.pictures`
        self.options, self.task = options, task_of(options)
        self.working_folder = WorkingFolder(working_folder or Path())
        self.findings = Findings(options["accept"])
        self.doubts: list[Doubt] = []
        self.remarks: list[str] = []
        self.predictions_name = ""
        self.is_task_from_files = False  # the files settled it, not an option
        self.files: Mapping[str, str] = {}  # as `Placed.files`
        self.unused: dict[str, str] = {}  # options that this run has no use for, each with why
        if task := task_by_benchmark(options):
            self._take_task(task)

    def load(self, ground_truth: GroundTruth, results: Results | None, scorer: Scorer) -> Run:
        """Read, join and check. Raises InputError, with every fault that was seen, if no number can be trusted."""
        run = self._read(ground_truth, results)

        def under(doubt: Doubt) -> Run | None:
            """The run as the doubt's rival reads it."""
            accepted = (*self.options["accept"], *doubt.rival.options.get("accept", ()))
            options = cast(Options, {**self.options, **doubt.rival.options, "accept": accepted})
            loader = Loader(options, self.working_folder.path, self.recorded)
            rival = loader._read(ground_truth, results, doubt.rival.altered)
            return rival.pooled() if rival and options["class_agnostic"] else rival

        codes = {doubt.code for doubt in self.doubts} | {each.code for each in self.findings.items}
        is_agnostic, chosen = self.options["class_agnostic"], self.options["classes"]
        # Ignored classes need not be right, unless they pick the detections. One category throughout, as under
        # `single_cls`, says nothing of classes, so it picks none out.
        is_classless = bool(is_agnostic and run and len(run.source.category_map) <= 1)
        if is_agnostic and (is_classless or not chosen):
            self.doubts = [doubt for doubt in self.doubts if doubt.code not in ABOUT_CLASSES]
        self._refuse_worst_doubt(run, under, scorer)
        if run and not self.findings.refused:
            name = self.predictions_name
            check_not_spoiled(name, run, self.files, self.findings)
            if chosen:
                run = with_chosen_classes(run, chosen, is_classless)
            if is_agnostic and codes & set(ABOUT_CLASSES):
                run = run.pooled()  # so that no later step can use classes that are not to be trusted
            check_run(name, run, self.findings)
            run = adopted(run, BENCHMARKS[run.benchmark], self.findings)
        if run is None or self.findings.refused:
            raise InputError(self.findings.items)
        return replace(run, findings=by_weight(self.findings.items))

    def _refuse_worst_doubt(self, run: Run | None, under: Callable[[Doubt], Run | None], scorer: Scorer) -> None:
        """One fault can raise several doubts. Its true cause is the one whose rival reading scores best."""

        def average_precision(each: Run | None, doubt: Doubt) -> float | None:
            if each is None:
                return None
            each = each.pooled() if self.options["class_agnostic"] else each
            if doubt.on_boxes:
                each = replace(each, task=BOXES.name, sigmas=(), benchmark=DEFAULT_BENCHMARK)
            # Rules that filter by class, region or row would hide some of what a wrong reading costs.
            if BENCHMARKS[each.benchmark].filters_rows:
                each = replace(each, benchmark=DEFAULT_BENCHMARK)
            return scorer(each)

        standing = []  # (the rival's AP, code, message)
        for doubt in self.doubts:
            own, rival = average_precision(run, doubt), average_precision(under(doubt), doubt)
            if run and rival is None and doubt.has_default and "split" not in doubt.rival.options:
                continue  # the same files have a fault only under the rival, which rules it out
            if own is None or rival is None or doubt.matters(own, rival):
                standing.append((rival or 0, doubt.code, doubt.message(own, rival)))
        for _, code, message in sorted(standing, key=lambda each: -each[0]):
            self.findings.add(code, message)
            if code not in self.options["accept"]:
                break

    def _read(
        self, ground_truth: GroundTruth, results: Results | None, altered: Alteration | None = None
    ) -> Run | None:
        """The run under the readings that the rule takes, doubted or not; None if a fault was found."""
        findings = self.findings
        predictions = results_path = None
        with findings.collecting():
            if isinstance(results, str | PathLike):
                results_path = results_in(existing(results), self.remarks)
            predictions = self._predictions(results_path or results)
        with findings.collecting():
            truth_path = existing(ground_truth) if isinstance(ground_truth, str | PathLike) else None
            truth, split = self._truth(truth_path or ground_truth, predictions)
            if predictions is None:  # the ground truth was still checked
                return None
            placed = place_on(truth, predictions, self.task, self.options, findings, self.doubts)
            if task := task_by_shapes(self.options, truth, placed):  # then all is read again, as that task has it
                self._take_task(task)
                self.is_task_from_files = True
                findings.items, self.doubts, self.remarks = [], [], []
                return self._read(ground_truth, results, altered)
            self.files = placed.files
            source = Source(
                label_format=truth.format,
                ground_truth=truth_path and absolute(truth_path),
                predictions=results_path and absolute(results_path),
                working_folder=absolute(self.working_folder.path) if self.working_folder.was_needed else None,
                split=split,
                pictures=self.pictures,
                result_boxes=placed.result_boxes,
                has_final_order=isinstance(predictions, VisDroneResults),
                options=part(self.options, Loading if self.options["class_agnostic"] else Converting),
            )
            self._note_unused(truth, split, None if results is None else predictions)
            return self._assemble(truth, placed, predictions, source, altered)
        return None

    def _predictions(self, results: Path | Results | None) -> Predictions:
        predictions = parse_predictions([] if results is None else results, self.options, self.findings)
        if task := task_by_format(self.options, predictions):
            self._take_task(task)
            self.is_task_from_files = True
        if results is not None and not len(predictions) and not self.findings.refused:
            self.findings.add("empty-results", f"{predictions.name} holds no detection, so every AP is 0.")
        self.predictions_name = predictions.name
        return predictions

    def _take_task(self, task: Task) -> None:
        self.options, self.task = cast(Options, {**self.options, "task": task.name}), task

    def _truth(self, ground_truth: Path | GroundTruth, predictions: Predictions | None) -> tuple[Truth, str | None]:
        task, options, findings = self.task, self.options, self.findings
        if not (isinstance(ground_truth, Path) and has_splits(ground_truth)):  # COCO JSON
            return checked_truth(parse_whole(ground_truth, findings), task, options, findings), None
        layout = open_layout(ground_truth, self.working_folder)
        may_be_lvis = not options["benchmark"] or BENCHMARKS[options["benchmark"]].needs_image_checks
        if may_be_lvis and (lvis := lvis_truth(layout, options["split"], predictions, findings)):
            annotations, split = lvis
            self.remarks.append(f"The ground truth is LVIS' own {annotations.name}, not the YOLO labels.")
            return checked_truth(annotations, task, options, findings), split
        split, files = options["split"] or "", list[str]()
        if self.recorded and (parsed := parse_without_pictures(layout, split, self.recorded, options, findings)):
            self.pictures = self.recorded
        else:
            split, files = choose_split(layout, predictions, options, findings, self.doubts)
            parsed = parse_split(layout, files, options, findings)
            self.pictures = pictures_read(layout, parsed)
        truth = checked_truth(_with_predicted_classes(parsed, predictions), task, options, findings)
        self.remarks += parsed.remarks
        if files:
            check_leakage(layout, split, files, self.remarks, findings)
        else:
            self.remarks.append(WITHOUT_PICTURES)
        return truth, split

    def _assemble(
        self, truth: Truth, placed: Placed, predictions: Predictions, source: Source, altered: Alteration | None
    ) -> Run:
        task, options, findings, found = self.task, self.options, self.findings, placed.detections
        seen = sightings(truth.objects, found, confident(found.scores, found.image, truth.objects, SAMPLE))
        if not findings.refused and not self.doubts:
            if task.only_boxes or task.is_polygon:
                check_overlap(predictions.name, seen, truth, findings)
            check_keypoints_frame(predictions.name, found, truth, findings)
        label, category_map, wording = join_classes(predictions, placed, truth, seen, options, findings, self.doubts)
        sigmas, methods = task.sigmas(truth.sigmas, truth.point_count, truth.format.has_areas, options, findings)
        benchmark = benchmark_for(options["benchmark"], truth.benchmark, task)
        if self.is_task_from_files:
            check_labels_have_task(predictions.name, findings)
        findings.stop_if_refused()

        detections = replace(found, label=label)
        detections = altered(detections) if altered else detections
        if label.min(initial=0) < 0:
            detections = detections.take(np.flatnonzero(label >= 0))
        remarks = [*self.remarks, *methods]
        if len(detections):
            remarks.append(f"Predicted categories were read as {wording}.")
        if task.only_boxes:
            others = [other for other in placed.holds if other in truth.holds or not len(truth.objects)]
            remarks += [f"This run has {other.plural} too: --task {other.name} verifies them." for other in others]
        kept = listed_images(options["subset"], truth.images, truth.format.has_ids) if options["subset"] else None
        if kept is not None:
            methods = [*methods, f"The subset has {len(kept):,} of the {counted(len(truth.images), 'image')}."]
        source = replace(source, remarks=tuple(remarks), methods=tuple(methods), category_map=category_map)
        run = Run(
            task.name, truth.images, truth.classes, truth.objects, detections, sigmas, source,
            benchmark=benchmark.name, other_sigmas=task.other_sigmas(truth.sigmas, truth.point_shape, options),
        )  # fmt: skip
        return run if kept is None else run.on_images(kept)

    def _note_unused(self, truth: Truth, split: str | None, predictions: Predictions | None) -> None:
        if truth.has_own_areas:
            self.unused["area_factor"] = "every annotation has its own area or mask"
        others = {name for task in TASKS.values() for name in task.own_options} - set(self.task.own_options)
        self.unused |= dict.fromkeys(sorted(others), f"the task is {self.task.name}")
        if truth.format is not PIXEL_ROWS:
            self.unused["gt_box_format"] = f"{truth.format.name} has a box format of its own"
        if split is None:
            self.unused["split"] = f"{truth.format.name} has no splits"
        if predictions is None:
            self.unused |= dict.fromkeys(PREDICTION_OPTIONS, "there are no predictions")
        elif not predictions.score_columns:
            self.unused["score_column"] = "the predictions are not text rows"


def _with_predicted_classes(parsed: ParsedTruth, predictions: Predictions | None) -> ParsedTruth:
    """With the classes that the results name, besides those of its objects. The labels' spelling wins."""
    if predictions is None or not parsed.takes_predicted_classes:
        return parsed
    labelled = list(map(str, parsed.class_keys or ()))
    spelling = {folded(str(name)): str(name) for name in (*predictions.category_names.values(), *labelled)}
    return replace(parsed, class_names=sorted({*spelling.values(), *labelled}))
