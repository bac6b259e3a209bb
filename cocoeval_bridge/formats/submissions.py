"""A run's predictions as the files that a benchmark's test server takes."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from cocoeval_bridge.core.file_names import base_name, without_image_suffix
from cocoeval_bridge.core.files import Content
from cocoeval_bridge.core.findings import listed, refusal
from cocoeval_bridge.core.ragged import rows_by_key
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.core.written import plain_id
from cocoeval_bridge.formats.coco.categories import COCO91, has_cocos_classes
from cocoeval_bridge.formats.coco.export import results_in_parts
from cocoeval_bridge.formats.visdrone import BY_CATEGORY
from cocoeval_bridge.tasks import TASKS

Files = dict[str, Content]
NOT_FOR_FILE_NAMES = r"[^\w.-]+"


def for_coco(run: Run) -> Files:
    """LVIS' server takes the same file."""
    if TASKS[run.task].is_polygon:
        raise refusal("bad-option", "COCO's server takes no oriented boxes. Use `--to dota`, or `--task bbox`.")
    if not run.source.label_format.has_ids:
        if list(map(plain_id, _stems(run))) != list(run.images.ids):
            message = f"knows images by number, and {run.images.names[0]} and the others are not named by theirs."
            raise refusal("bad-option", f"COCO's server {message} Give its image list (JSON) as the ground truth.")
        if run.source.options.get("classes"):
            raise refusal("bad-option", "COCO's ids follow from the whole class list. Leave out `--classes`.")
        if has_cocos_classes(run.classes.names):
            run = replace(run, classes=replace(run.classes, ids=COCO91))
    return {"predictions.json": results_in_parts(run, for_plain_loading=True)}


def for_dota(run: Run) -> Files:
    found, stems = run.detections, _stems(run)
    if found.corners is None:
        raise refusal("bad-option", "DOTA's Task 1 takes oriented boxes. Give `--task obb`.")
    if spaced := [stem for stem in stems if len(stem.split()) != 1]:
        raise refusal("bad-option", f"DOTA's rows cannot hold an image name with a space: {listed(spaced)}.")
    names = _distinct([f"Task1_{re.sub(NOT_FOR_FILE_NAMES, '-', name)}.txt" for name in run.classes.names], "classes")
    table = np.column_stack([found.scores, found.corners.reshape(len(found), 8)])
    return {
        name: "".join(f"{stems[found.image[row]]} {' '.join(map(repr, table[row].tolist()))}\n" for row in rows)
        for name, rows in zip(names, rows_by_key(found.label, len(names)), strict=True)
    }


def for_visdrone(run: Run) -> Files:
    """A file for every image, best rows first, since its caps go by their order."""
    names = [re.sub("[ _]", "-", name.lower()) for name in run.classes.names]
    number = {name.replace(" ", "-"): category for category, name in enumerate(BY_CATEGORY)}
    if not TASKS[run.task].only_boxes:
        raise refusal("bad-option", "VisDrone's server takes upright boxes. Give `--task bbox`.")
    if unknown := [name for name in names if name not in number]:
        raise refusal("bad-option", f"VisDrone has no class {listed(unknown)}. Choose its classes with `--classes`.")
    found = run.detections.take(np.argsort(-run.detections.scores, kind="stable"))
    table, stems = np.column_stack([found.boxes, found.scores]), _stems(run)
    ends = [f",{number[name]},-1,-1\n" for name in names]
    return {
        f"{stem}.txt": "".join(",".join(map(repr, table[row].tolist())) + ends[found.label[row]] for row in rows)
        for stem, rows in zip(stems, rows_by_key(found.image, len(stems)), strict=True)
    }


def _stems(run: Run) -> Sequence[str]:
    return _distinct([without_image_suffix(base_name(name)) for name in run.images.names], "images")


def _distinct(names: Sequence[str], what: str) -> Sequence[str]:
    if len({name.casefold() for name in names}) < len(names):
        raise refusal("bad-option", f"Two {what} would get the same name in these files. Rename one.")
    return names


SUBMISSIONS: dict[str, Callable[[Run], Files]] = {"coco": for_coco, "dota": for_dota, "visdrone": for_visdrone}
