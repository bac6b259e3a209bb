"""Other evaluators and loaders, each used as its own documentation shows. As a script, one of them from files."""

import os
import sys
from importlib import import_module
from pathlib import Path

RUST = ("ultrafast_pycocotools", "hotcoco", "vernier")


def fastest_for(task):
    return ("hotcoco",) if task == "obb" else RUST


def load(peer, truth, results, ahead=False, lvis=False):
    """With `ahead`, as far as the peer can prepare before scoring starts."""
    if peer == "vernier":
        from vernier.instance import CocoDataset

        found = Path(results).read_bytes()
        if ahead and b'"keypoints"' not in found[:500] and b'"segmentation"' not in found[:500]:
            import msgspec
            import numpy as np

            found = np.array(
                [(d["image_id"], *d["bbox"], d["score"], d["category_id"]) for d in msgspec.json.decode(found)]
            )
        return (CocoDataset.from_lvis_json if lvis else CocoDataset.from_json)(Path(truth).read_bytes()), found
    labels = import_module("pycocotools.coco" if peer == "pycocotools" else peer).COCO(str(truth))
    return labels, labels.loadRes(str(results))


def evaluate(peer, loaded, task, max_dets, lvis=False):
    if peer == "vernier":
        from vernier import instance

        kind = {"bbox": instance.Bbox, "segm": instance.Segm, "keypoints": instance.Keypoints}[task]()
        caps = (1, 10, *max_dets) if lvis else tuple(max_dets)  # its summary needs three
        return instance.Evaluator(kind, "strict", caps).evaluate(*loaded, num_threads=os.cpu_count())
    module = import_module("pycocotools.cocoeval" if peer == "pycocotools" else peer)
    evaluation = (module.COCOeval_faster if peer == "faster_coco_eval" else module.COCOeval)(
        *loaded, task, **{"lvis_style": True} if lvis else {}
    )
    evaluation.params.maxDets = list(max_dets)
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation


def load_folders(peer, folder):
    """The labels and the text predictions of `workloads.yolo_folder`."""
    folder = Path(folder)
    if peer == "globox":
        from globox import AnnotationSet

        return [
            AnnotationSet.from_yolo_v5(folder / name, image_folder=folder / "images")
            for name in ("labels", "predictions")
        ]
    from supervision import DetectionDataset

    return [
        DetectionDataset.from_yolo(str(folder / "images"), str(folder / name), str(folder / "data.yaml"))
        for name in ("labels", "predictions")
    ]


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    if name in ("globox", "supervision"):
        load_folders(name, *arguments)
    else:
        evaluate(name, load(name, *arguments[:2]), arguments[2], map(int, arguments[3].split(","))).summarize()
