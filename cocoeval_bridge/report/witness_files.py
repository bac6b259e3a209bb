"""A witness as COCO JSON, a picture and a test to paste."""

from typing import Any

import numpy as np

from cocoeval_bridge.audit.witness import Witness
from cocoeval_bridge.core.boxes import to_corners
from cocoeval_bridge.core.files import Content
from cocoeval_bridge.core.options import Function, Options, changed, declared, part
from cocoeval_bridge.core.run import Shapes
from cocoeval_bridge.formats.coco.export import coco_files
from cocoeval_bridge.report.figures.canvas import image_bytes
from cocoeval_bridge.report.figures.pictures import witness
from cocoeval_bridge.report.text import printable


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

    def images(shapes: Shapes, columns: dict[str, Any]) -> str:
        columns = {"boxes": to_corners(shapes.boxes), "labels": shapes.label, **columns}
        rows = [np.flatnonzero(shapes.image == image) for image in range(len(run.images))]
        return "".join(f"        { {key: column[own].tolist() for key, column in columns.items()} },\n" for own in rows)

    keywords = "".join(
        f", {key}={options[key]!r}" for key in changed(options, [*declared(Function), "iou", "max_dets"])
    )
    return (
        "from cocoeval_bridge.testing import assert_matches_official\n\n\n"
        f"def {name}():\n"
        f"    # {printable(found.outcome)}\n"
        f"    predictions = [\n{images(run.detections, {'scores': run.detections.scores})}    ]\n"
        f"    targets = [\n{images(run.objects, {'iscrowd': run.objects.crowd * 1, 'area': run.objects.area})}    ]\n"
        f"    assert_matches_official({found.candidate.name!r}, predictions, targets{keywords})\n"
    )
