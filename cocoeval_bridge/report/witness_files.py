"""A witness as COCO JSON, a picture and a test to paste."""

from typing import Any

import numpy as np

from cocoeval_bridge.audit.witness import Witness
from cocoeval_bridge.core.boxes import to_corners
from cocoeval_bridge.core.files import Content
from cocoeval_bridge.core.options import Function, Options, changed, declared, part
from cocoeval_bridge.core.run import Run, Shapes
from cocoeval_bridge.formats.coco.export import coco_files
from cocoeval_bridge.report.figures.canvas import image_bytes
from cocoeval_bridge.report.figures.pictures import witness
from cocoeval_bridge.report.text import printable
from cocoeval_bridge.tasks import TASKS


def witness_files(found: Witness, name: str) -> dict[str, Content]:
    """The files, under the folder `name`."""
    test_name = f"test_{name.replace('-', '_').replace('/', '_')}"
    files: dict[str, Content] = coco_files(found.run) | {
        "witness.png": image_bytes(witness(found)),
        f"{test_name}.py": _test(found, test_name),
    }
    return {f"{name}/{file}": content for file, content in files.items()}


def _test(found: Witness, name: str) -> str:
    run, options = found.run, part(found.candidate.options, Options)
    keywords = {key: options[key] for key in changed(options, [*declared(Function), "iou", "max_dets"])}
    if TASKS[run.task].only_boxes:
        head, data, arguments = "", _as_dicts(run), "predictions, targets"
    else:  # too long to write out
        head, arguments = "from pathlib import Path\n\n", "*files"
        data = '    files = [Path(__file__).with_name(name) for name in ("ground_truth.json", "predictions.json")]\n'
        keywords |= {"task": run.task, "category_ids": "as-written", "image_ids": "id"}
        keywords |= {"sigmas": run.sigmas} if run.sigmas else {}
    subject = None if options["command"] else found.candidate.name
    arguments += "".join(f", {key}={value!r}" for key, value in keywords.items())
    return (
        f"{head}from cocoeval_bridge.testing import assert_matches_official\n\n\n"
        f"def {name}():\n"
        f"    # {printable(found.outcome)}\n"
        f"{data}"
        f"    assert_matches_official({subject!r}, {arguments})\n"
    )


def _as_dicts(run: Run) -> str:
    def images(shapes: Shapes, columns: dict[str, Any]) -> str:
        columns = {"boxes": to_corners(shapes.boxes), "labels": shapes.label, **columns}
        rows = [np.flatnonzero(shapes.image == image) for image in range(len(run.images))]
        return "".join(f"        { {key: column[own].tolist() for key, column in columns.items()} },\n" for own in rows)

    return (
        f"    predictions = [\n{images(run.detections, {'scores': run.detections.scores})}    ]\n"
        f"    targets = [\n{images(run.objects, {'iscrowd': run.objects.crowd * 1, 'area': run.objects.area})}    ]\n"
    )
