"""Which files to read, and with which format's parser. A new format gets its line here."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from cocoeval_bridge.benchmarks import BENCHMARKS
from cocoeval_bridge.core.file_names import (
    absolute,
    base_name,
    relative_names,
    without_dots,
)
from cocoeval_bridge.core.findings import Findings, listed, refusal
from cocoeval_bridge.core.folders import entries, files_under, first_child
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.ragged import Ints
from cocoeval_bridge.core.run import Images
from cocoeval_bridge.formats import dota, visdrone
from cocoeval_bridge.formats.coco.annotations import parse_annotations
from cocoeval_bridge.formats.coco.results import JsonResults, ModelResults
from cocoeval_bridge.formats.image_headers import image_sizes
from cocoeval_bridge.formats.parsed import ParsedTruth, Predictions
from cocoeval_bridge.formats.pixel_rows import (
    WordedPredictions,
    class_files,
    name_their_classes,
    parse_pixel_labels,
)
from cocoeval_bridge.formats.syntax.json_data import JsonData, JsonText, JsonValue
from cocoeval_bridge.formats.syntax.rows import read_rows
from cocoeval_bridge.formats.voc import parse_voc
from cocoeval_bridge.formats.yolo.class_names import NAME_FILES
from cocoeval_bridge.formats.yolo.labels import note_skipped_images, parse_labels, stated_point_shape, stated_sigmas
from cocoeval_bridge.formats.yolo.predictions import TextPredictions
from cocoeval_bridge.loading.label_files import find_labels
from cocoeval_bridge.loading.label_join import number_images
from cocoeval_bridge.loading.layouts import DOTA_FILES, PIXEL_FILES, VISDRONE_FILES, VOC_FILES, Layout, Listing
from cocoeval_bridge.loading.pictures import with_pictures
from cocoeval_bridge.tasks import BOXES, TASKS, task_of
from cocoeval_bridge.tasks.base import Task

GroundTruth = str | PathLike[str] | dict[str, Any]
Results = str | PathLike[str] | list[Any] | dict[str, Any] | ModelResults
WEIGHTS_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".weights", ".onnx", ".engine", ".torchscript", ".tflite")


def existing(path: str | PathLike[str]) -> Path:
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on names that cannot be files
        raise refusal("missing-file", f"{os.fspath(path)} does not exist. Check the path.")
    return without_dots(Path(path))


def results_in(path: Path, remarks: list[str]) -> Path:
    """A run folder's JSON if it has one, else its text files."""
    if not path.is_dir():
        _refuse_weights(path)
        return path
    jsons = [entry.name for entry in entries(path) if entry.name.lower().endswith("predictions.json")]
    if len(jsons) > 1:
        raise refusal("missing-file", f"{path} holds several results files ({listed(jsons)}). Name one.")
    labels = first_child(path, "labels")
    if not jsons and not labels and (weights := first_child(path, "weights/best.pt", "best.pt")):
        _refuse_weights(weights)
    if jsons and labels and entries(labels):
        remarks.append(f"The run folder has both {jsons[0]} and text files; the JSON was read.")
    return path / jsons[0] if jsons else labels or first_child(path, "predictions_txt") or path


def _refuse_weights(path: Path) -> None:
    if path.suffix.lower() in WEIGHTS_SUFFIXES:
        remedy = f"To run an Ultralytics model and check its number: cocoeval-bridge val {path} data.yaml"
        raise refusal("bad-option", f"{path.name} is a model's weights, not its predictions. {remedy}")


def parse_predictions(results: Path | Results, options: Options, findings: Findings) -> Predictions:
    task = TASKS[options["task"]] if options["task"] else None
    if isinstance(results, ModelResults):
        predictions = JsonResults(JsonValue("the predictions", results.rows), task, findings)
        predictions.category_names = results.names
        predictions.numbering = "zero-based" if options["category_ids"] or options["pred_names"] else "named"
        return predictions
    if not (isinstance(results, Path) and results.is_dir()):
        return JsonResults(_json(results, "the predictions"), task, findings)
    paths = [path for path in files_under(results, {".txt"}, findings) if base_name(path).lower() != "classes.txt"]
    if not paths:
        raise refusal(
            "missing-file",
            f"{results} holds no predictions.json and no txt files. Validate with save_json=True, or with "
            "save_txt=True and save_conf=True. For a model that found nothing, give a JSON file that holds [].",
        )
    return _text_predictions(results, paths, task or BOXES, findings)


def _text_predictions(folder: Path, paths: Sequence[str], task: Task, findings: Findings) -> Predictions:
    by_class, of_dota, is_visdrone = class_files(paths), dota.class_files(paths), visdrone.are_its_files(paths)
    if not (by_class or of_dota or is_visdrone or name_their_classes(paths)):
        return TextPredictions(absolute(folder), paths, task, findings)
    if not (task.only_boxes or (task.is_polygon and of_dota)):
        held = "oriented boxes" if of_dota else "boxes"
        raise refusal("bad-option", f"{folder} holds {held} only, so it cannot be scored with `--task {task.name}`.")
    if is_visdrone:
        return visdrone.VisDroneResults(absolute(folder), paths, findings)
    return WordedPredictions(absolute(folder), of_dota or by_class or paths, findings, has_corners=bool(of_dota))


def has_splits(ground_truth: Path) -> bool:
    """It is a data set with a `Layout`, not one file that holds everything."""
    return ground_truth.suffix.lower() != ".json"


def parse_whole(ground_truth: Path | GroundTruth, findings: Findings) -> ParsedTruth:
    return parse_annotations(_json(ground_truth, "the annotations"), findings)


def parse_split(layout: Layout, paths: Sequence[str], options: Options, findings: Findings) -> ParsedTruth:
    """The ground truth for `paths`, which are from `layout.files`."""
    if layout.listing.is_pictures:
        return parse_yolo(layout, paths, options, findings)
    folder, paths, files = label_files(paths)
    names, benchmark = layout.class_names or (), BENCHMARKS.get(options["benchmark"] or "")
    parsers: dict[Listing, Callable[[], ParsedTruth]] = {
        VOC_FILES: lambda: parse_voc(paths, files, names, findings),
        PIXEL_FILES: lambda: parse_pixel_labels(paths, files, names, options["gt_box_format"], findings),
        DOTA_FILES: lambda: dota.parse_labels(paths, files, names, benchmark, findings),
        VISDRONE_FILES: lambda: visdrone.parse_labels(paths, files, findings),
    }
    return with_pictures(parsers[layout.listing](), layout, folder, findings)


def _json(given: object, name: str) -> JsonData:
    return JsonText.of_file(given) if isinstance(given, Path) else JsonValue(name, given)


def parse_yolo(
    layout: Layout, paths: Sequence[str], options: Options, findings: Findings, sizes: Ints | None = None
) -> ParsedTruth:
    """The labels of the pictures at `paths`. With their `sizes`, those need not exist."""
    task = task_of(options)
    folder, names = relative_names(paths)
    ids, order = number_images(names)  # so that messages list files in the order of the results
    paths, names = [paths[row] for row in order], [names[row] for row in order]
    images = Images(ids, names, image_sizes(paths, names, findings) if sizes is None else sizes[order], folder)
    point_shape = stated_point_shape(layout.settings, layout.source.name, task)

    labels = {image: label for image, label in enumerate(find_labels(paths, names, findings)) if label}
    home = f"{layout.folder.as_posix()}/"  # messages name a file from here, or else by the end of its path
    shown = [each[len(home) :] if each.startswith(home) else "/".join(each.split("/")[-3:]) for each in labels.values()]
    rows, image_of_file = read_rows(list(labels.values()), shown, findings), np.array(list(labels), np.int64)
    parsed = parse_labels(rows, image_of_file, images, layout.class_names or (), point_shape, task, findings)
    note_skipped_images(parsed, findings)
    return replace(parsed, sigmas=stated_sigmas(layout.settings, task))


def label_files(paths: Sequence[str]) -> tuple[Path, list[str], list[str]]:
    """Of a split's files, less its class list: their folder, their paths, and their names within that folder."""
    paths = [path for path in paths if base_name(path).lower() not in NAME_FILES]
    folder, files = relative_names(paths)
    return folder, paths, files
