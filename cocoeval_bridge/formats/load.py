"""Ground truth and predictions, in any form that we read, to one checked Run."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cocoeval_bridge.findings import Findings, InputError, listed, refusal
from cocoeval_bridge.formats.class_join import join_classes
from cocoeval_bridge.formats.coco_results import JsonPredictions
from cocoeval_bridge.formats.coco_truth import read_coco_truth
from cocoeval_bridge.formats.evidence import Sightings, confident, decisive, sightings
from cocoeval_bridge.formats.folders import absolute, entries, first_child
from cocoeval_bridge.formats.image_join import NameIndex, fits_by_id
from cocoeval_bridge.formats.json_text import JsonText
from cocoeval_bridge.formats.layouts import Layout, open_layout
from cocoeval_bridge.formats.leakage import check_leakage
from cocoeval_bridge.formats.notes import check_geometry, check_run
from cocoeval_bridge.formats.sigmas import choose_sigmas
from cocoeval_bridge.formats.splits import change_split, choose_split, other_fitting_splits
from cocoeval_bridge.formats.text import read_lines
from cocoeval_bridge.formats.text_results import TextPredictions
from cocoeval_bridge.formats.truth import Truth
from cocoeval_bridge.formats.voc import read_voc_truth
from cocoeval_bridge.formats.written import Placed, Predictions
from cocoeval_bridge.formats.yolo_labels import read_yolo_truth
from cocoeval_bridge.options import READING, Options
from cocoeval_bridge.run import Images, Run, Source
from cocoeval_bridge.segments import Ints

GroundTruth = str | os.PathLike[str] | dict[str, Any]
Results = str | os.PathLike[str] | list[Any] | dict[str, Any]
TASK_WORDS = {"segm": "masks", "keypoints": "keypoints"}


@dataclass(frozen=True)
class _Reading:
    """Predictions placed on one split's images."""

    truth: Truth
    placed: Placed
    seen: Sightings
    split: str | None = None


def load_run(ground_truth: GroundTruth, results: Results | None, options: Options) -> Run:
    """Read, join and check. Raises InputError, with every fault that was seen, if no number can be trusted."""
    findings = Findings(options.accept)
    remarks: list[str] = []
    predictions = results_path = reading = None
    with findings.collecting():
        if isinstance(results, str | os.PathLike):
            results_path = _results_in(_existing(results), remarks)
        predictions = _read_predictions(results_path or results, options, findings)
    truth_path = None
    with findings.collecting():
        truth_path = _existing(ground_truth) if isinstance(ground_truth, str | os.PathLike) else None
        reading = _read_truth(truth_path or ground_truth, predictions, options, remarks, findings)
    if reading is None or predictions is None:
        raise InputError(findings.items)

    source = Source(
        format=reading.truth.format,
        ground_truth=truth_path and absolute(truth_path),
        predictions=results_path and absolute(results_path),
        split=reading.split,
        remarks=remarks,
        result_boxes=reading.placed.result_boxes,
        options={name: getattr(options, name) for name in READING},
    )
    with findings.collecting():
        run = _assemble(reading, predictions, source, options, findings)
    findings.stop_if_refused()
    return replace(run, findings=tuple(findings.items))


def _existing(path: str | os.PathLike[str]) -> Path:
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on names that cannot be files
        raise refusal("missing-file", f"{os.fspath(path)} does not exist. Check the path.")
    return Path(path)


def _results_in(path: Path, remarks: list[str]) -> Path:
    """A run folder's JSON if it has one, else its text files."""
    if not path.is_dir():
        return path
    jsons = [entry.name for entry in entries(path) if entry.name.lower().endswith("predictions.json")]
    if len(jsons) > 1:
        raise refusal("missing-file", f"{path} holds several results files ({listed(jsons)}). Name one.")
    labels = first_child(path, "labels")
    if jsons and labels and entries(labels):
        remarks.append(f"The run folder has both {jsons[0]} and text files; the JSON was read.")
    return path / jsons[0] if jsons else labels or path


def _read_predictions(results: Path | Results | None, options: Options, findings: Findings) -> Predictions:
    if results is None:
        return JsonPredictions(JsonText("no predictions", b"[]"), options.task, Findings())
    if isinstance(results, Path) and results.is_dir():
        return TextPredictions(results, findings)
    return JsonPredictions(_json(results, "the predictions", options), options.task, findings)


def _json(given: object, name: str, options: Options) -> JsonText:
    return (
        JsonText.of_file(given) if isinstance(given, Path) else JsonText.of_value(given, name, options.task == "segm")
    )


def _read_truth(
    given: GroundTruth, predictions: Predictions | None, options: Options, remarks: list[str], findings: Findings
) -> _Reading | None:
    if isinstance(given, Path) and given.suffix.lower() != ".json":
        return _read_split(open_layout(given), predictions, options, remarks, findings)
    truth = read_coco_truth(_json(given, "the annotations", options), options, findings)
    return _place(truth, predictions, options, findings) if predictions else None


def _place(truth: Truth, predictions: Predictions, options: Options, findings: Findings) -> _Reading:
    placed = predictions.place_on(truth, options, findings)
    found = placed.detections
    rows = confident(found.scores, truth.objects)
    return _Reading(truth, placed, sightings(truth.objects, rows, found.image[rows], found.boxes[rows]))


def _read_split(
    layout: Layout, predictions: Predictions | None, options: Options, remarks: list[str], findings: Findings
) -> _Reading | None:
    def attempt(split: str, files: list[str]) -> tuple[_Reading | None, Findings]:
        own, reading = Findings(options.accept), None
        with own.collecting():
            truth = (read_voc_truth if layout.is_voc else read_yolo_truth)(layout, files, options, own)
            reading = replace(_place(truth, predictions, options, own), split=split) if predictions else None
        return reading, own

    split, files = choose_split(layout, predictions, options, findings)
    reading, own = attempt(split, files)
    if predictions and reading and len(reading.seen) < reading.seen.examined / 4:
        # Splits may number their files alike, so that the names fit and only the boxes tell.
        for other, other_files in other_fitting_splits(layout, predictions, files).items():
            rival, rival_findings = attempt(other, other_files)
            if rival is None or rival_findings.refused:
                cause = next(each.message for each in rival_findings.items if each.severity == "refused")
                message = f"Few detections lie on {split}'s objects, and {other}, whose names fit too, has a fault"
                findings.add("check-incomplete", f"{message}: {cause}")
            if rival and decisive(len(rival.seen), len(reading.seen), 5):
                change_split(predictions.name, other, options, findings)
                reading, own, split, files = rival, rival_findings, other, layout.files(other, findings)
                break
    findings.items += own.items
    check_leakage(layout, split, files, remarks, findings)
    return reading


def _assemble(reading: _Reading, predictions: Predictions, source: Source, options: Options, findings: Findings) -> Run:
    truth, placed = reading.truth, reading.placed
    if not findings.refused:
        check_geometry(predictions.name, placed.detections, truth, reading.seen, findings)
    label, category_map, wording = join_classes(predictions, placed, truth, reading.seen, options, findings)
    remarks = list(source.remarks)
    sigmas = choose_sigmas(truth, options, remarks, findings) if options.task == "keypoints" else ()
    findings.stop_if_refused()

    detections = replace(placed.detections, label=label)
    if label.min(initial=0) < 0:
        detections = detections.take(np.flatnonzero(label >= 0))
    if len(detections):
        remarks.append(f"Predicted categories were read as {wording}.")
    if options.task == "bbox":
        others = [task for task in placed.tasks if task in truth.tasks]
        remarks += [f"This run has {TASK_WORDS[task]} too: --task {task} verifies them." for task in others]
    source = replace(source, remarks=tuple(remarks), category_map=category_map)
    run = Run(options.task, truth.images, truth.classes, truth.objects, detections, sigmas, source)
    if options.subset:
        run = run.on_images(_subset(options.subset, run.images, truth.format == "COCO JSON"))
    check_run(predictions.name, run, findings)
    return run


def _subset(path: Path, images: Images, has_own_ids: bool) -> Ints:
    """The images that a file lists, by name or, in COCO ground truth, by id."""
    lines = read_lines(path)
    index = NameIndex(images.names)
    fits = [index.find(line) for line in lines]
    if has_own_ids and all(by_id := fits_by_id(images.ids, lines)):
        if all(fits) and sorted(fits) != sorted(by_id):
            raise refusal(
                "ambiguous-image", f"{path.name} could list image ids or stems. List file names with their suffix."
            )
        fits = by_id
    if not lines or (unclear := [line for line, rows in zip(lines, fits, strict=True) if len(rows) != 1]):
        what = f"{listed(unclear)} is not exactly one image of the ground truth" if lines else "it lists no image"
        raise refusal("bad-option", f"--subset {path.name}: {what}. List one file name, stem or id a line.")
    return np.unique([rows[0] for rows in fits])
