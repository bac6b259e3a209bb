"""What the tests with real Ultralytics share."""

import contextlib
import io
import json

from devtools.tiny_models import SETTINGS
from PIL import Image

import cocoeval_bridge as cb

METRICS = {"bbox": "box", "segm": "seg", "keypoints": "pose", "obb": "box"}


def own_val(model, check=None, before=None, **more):
    """The mAP that a user's own `val` prints, and the callback if `check` holds its options."""
    from ultralytics import YOLO

    network = YOLO(model.weights)
    if before:
        network.add_callback("on_val_start", before)
    attached = None if check is None else cb.attach(network, **check)
    metrics = network.val(**{"data": model.data, "project": model.folder} | SETTINGS | more)
    return getattr(metrics, METRICS[model.task]).map, attached


def steps_of(explanation):
    return {step.cause: step.delta for step in explanation.steps}


def textbook_ap(model, saved, split="val", classes=None, single_cls=False, count=None):
    """Plain pycocotools on the box labels and a saved run, converted without the product."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    root, images, annotations = model.data.parent, [], []
    for file in sorted(root.glob(f"labels/{split}/*.txt"))[:count]:
        width, height = Image.open(root / f"images/{split}/{file.stem}.png").size
        images.append({"id": int(file.stem)})
        for label, cx, cy, w, h in (map(float, line.split()) for line in file.read_text().splitlines()):
            if classes is None or label in classes:
                box = [(cx - w / 2) * width, (cy - h / 2) * height, w * width, h * height]
                place = {"image_id": int(file.stem), "category_id": 1 if single_cls else int(label) + 1}
                annotations.append(place | {"id": len(annotations) + 1, "bbox": box, "area": 1, "iscrowd": 0})
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {"info": {}, "images": images, "annotations": annotations}
        truth.dataset["categories"] = [{"id": key} for key in (1, 2, 3)]
        truth.createIndex()
        job = COCOeval(truth, truth.loadRes(json.loads((saved / "predictions.json").read_text())), "bbox")
        job.evaluate(), job.accumulate(), job.summarize()
    return job.stats[0]
