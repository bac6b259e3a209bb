"""The `CocoEvaluator` of torchvision's and DETR's training scripts. It keeps columns, and scores once at the end."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch

from cocoeval_bridge.compat.coco import COCO
from cocoeval_bridge.compat.cocoeval import COCOeval
from cocoeval_bridge.compat.jobs import IOU_TYPES, is_overridden
from cocoeval_bridge.compat.tables import Table, Unusual
from cocoeval_bridge.core.limits import MAX_MAGNITUDE
from cocoeval_bridge.core.masks.segmentations import Masks
from cocoeval_bridge.core.masks.spans import Spans
from cocoeval_bridge.core.process_state import prints_dropped
from cocoeval_bridge.engine.bitmaps import spans_of
from cocoeval_bridge.engine.ranks import from_all_ranks, is_distributed
from cocoeval_bridge.engine.threads import engine_work
from cocoeval_bridge.tasks import BOXES, KEYPOINTS, MASKS
from cocoeval_bridge.tasks.base import Task

Predictions = Mapping[Any, Mapping[str, Any]]  # by image id: `scores`, `labels`, and `boxes`, `masks` or `keypoints`
PREPARERS = {
    BOXES.name: "prepare_for_coco_detection",
    MASKS.name: "prepare_for_coco_segmentation",
    KEYPOINTS.name: "prepare_for_coco_keypoint",
}
PREPARING = ("prepare", *PREPARERS.values())  # subclasses override these, for example to map their labels


class _Found(NamedTuple):
    """On one image."""

    labels: np.ndarray
    scores: np.ndarray
    shapes: Any  # xywh boxes or keypoints as an array; or a list of RLE


class CocoEvaluator:
    """Only the images that it is given count, each as it first came. `coco_eval[iou_type]` has `stats` and `eval`."""

    def __init__(self, coco_gt: Any, iou_types: Sequence[str]) -> None:
        if not isinstance(iou_types, list | tuple):
            raise TypeError(f"iou_types is a list or tuple such as ['bbox'], not {iou_types!r}")
        self.coco_gt, self.iou_types = coco_gt, iou_types
        self.coco_eval = {each: COCOeval(coco_gt, iouType=each) for each in iou_types}
        self.img_ids: list[Any] = []
        self._found: dict[Any, dict[str, Any]] = {}  # `_Found`, or what a subclass has prepared

    @engine_work()
    def update(self, predictions: Predictions) -> None:
        for key, prediction in predictions.items():
            image_id = _plain(key)
            if image_id not in self.coco_gt.imgs:
                raise ValueError(f"The ground truth has no image {image_id!r}")
            self.img_ids.append(image_id)
            if is_overridden(self, PREPARING):
                found: dict[str, Any] = {each: self.prepare({image_id: prediction}, each) for each in self.iou_types}
            else:
                kinds = self.iou_types if len(prediction) and len(prediction["labels"]) else ()
                found = {each: _found(prediction, IOU_TYPES[each]) for each in kinds}
            self._found.setdefault(image_id, found)

    def synchronize_between_processes(self) -> None:
        if is_distributed():
            self._found = {key: found for rank in reversed(from_all_ranks(self._found)) for key, found in rank.items()}

    def accumulate(self) -> None:
        if not self._found:
            raise ValueError("There is nothing to accumulate: `update` has been given no image")
        for name, job in self.coco_eval.items():
            by_image = {key: each[name] for key, each in self._found.items() if each and each[name]}
            job.params.imgIds = list(self._found)
            if list(job.params.catIds) == [-1]:  # as an earlier `accumulate` leaves it when classes are ignored
                job.params.catIds = sorted(self.coco_gt.getCatIds())
            with prints_dropped():
                if not by_image:
                    job.cocoDt = COCO()
                elif is_overridden(self, PREPARING):
                    job.cocoDt = COCO.loadRes(self.coco_gt, [each for found in by_image.values() for each in found])
                else:
                    job.cocoDt = COCO.of_results(self.coco_gt, _Collected(by_image, IOU_TYPES[name]))
                job.evaluate()
            job.accumulate()

    def summarize(self) -> None:
        for name, job in self.coco_eval.items():
            print(f"IoU metric: {name}")
            job.summarize()

    def prepare(self, predictions: Predictions, iou_type: str) -> list[dict[str, Any]]:
        """As a list of COCO results."""
        if iou_type not in IOU_TYPES:
            raise ValueError(f"Unknown iou type {iou_type}")
        return getattr(self, PREPARERS[iou_type])(predictions)

    def prepare_for_coco_detection(self, predictions: Predictions) -> list[dict[str, Any]]:
        return _as_results(predictions, BOXES)

    def prepare_for_coco_segmentation(self, predictions: Predictions) -> list[dict[str, Any]]:
        return _as_results(predictions, MASKS)

    def prepare_for_coco_keypoint(self, predictions: Predictions) -> list[dict[str, Any]]:
        return _as_results(predictions, KEYPOINTS)


class _Collected(NamedTuple):
    """A `coco.Results` from what `update` has collected."""

    by_image: dict[Any, _Found]
    task: Task

    def table(self, task: Task) -> Table:
        labels, scores, shapes = zip(*self.by_image.values(), strict=True)
        image = np.repeat(np.arange(len(labels)), list(map(len, labels)))
        numbers = np.concatenate(scores, dtype=np.float64)
        values = [rle for each in shapes for rle in each] if task is MASKS else np.concatenate(shapes, dtype=np.float64)
        category = np.concatenate(labels)
        arrays = [numbers, values] if isinstance(values, np.ndarray) else [numbers]
        are_finite = all((abs(each) < MAX_MAGNITUDE).all() for each in arrays)
        if task is not self.task or category.dtype.kind not in "iu" or not are_finite:
            raise Unusual
        boxes, others = (values, None) if task.only_boxes else (None, values)
        return Table(list(self.by_image), image, category, boxes, others, numbers={"score": numbers})  # type: ignore[arg-type]

    def given(self) -> list[dict[str, Any]]:
        return [
            {"image_id": key, "category_id": label, self.task.json_field: shape, "score": score}
            for key, (labels, scores, shapes) in self.by_image.items()
            for label, shape, score in zip(labels.tolist(), _as_lists(shapes), scores.tolist(), strict=True)
        ]


def _as_results(predictions: Predictions, task: Task) -> list[dict[str, Any]]:
    filled = {_plain(key): each for key, each in predictions.items() if len(each) and len(each["labels"])}
    return _Collected({key: _found(each, task) for key, each in filled.items()}, task).given()


def _found(prediction: Mapping[str, Any], task: Task) -> _Found:
    labels, scores = _as_array(prediction["labels"]), _as_array(prediction["scores"])
    shapes = torch.as_tensor(prediction[task.dict_key]).detach()
    if not len(labels) == len(scores) == len(shapes):
        raise ValueError(f"An image has {len(labels)} labels, {len(scores)} scores and {len(shapes)} {task.dict_key}")
    if task is MASKS:
        counts, bounds = (each.cpu().numpy() for each in spans_of(shapes))
        sizes = np.tile([shapes.shape[-1], shapes.shape[-2]], (len(counts), 1))
        return _Found(labels, scores, Masks((), Spans.measure(bounds, counts, sizes[:, 1])).as_strings(sizes))
    if task.only_boxes:  # in the model's own precision, as the scripts do
        shapes = torch.cat([shapes[:, :2], shapes[:, 2:] - shapes[:, :2]], 1)
    return _Found(labels, scores, _as_array(shapes.reshape(len(shapes), -1, 3) if task.needs_points else shapes))


def _as_array(values: Any) -> np.ndarray:
    """A copy."""
    values = torch.as_tensor(values).detach().cpu()
    return np.array((values.float() if values.dtype == torch.bfloat16 else values).numpy())


def _as_lists(shapes: Any) -> list[Any]:
    if isinstance(shapes, np.ndarray):
        return shapes.reshape(len(shapes), -1).tolist()
    return [msgspec.structs.asdict(each) | {"size": list(each.size)} for each in shapes]


def _plain(key: Any) -> Any:
    return key.item() if hasattr(key, "item") else key
