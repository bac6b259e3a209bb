"""A COCOeval's data and `params` as the engine's run and grid, and the engine's arrays in that layout."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from cocoeval_bridge.compat import tables
from cocoeval_bridge.compat.coco import COCO
from cocoeval_bridge.compat.tables import Table, Unusual
from cocoeval_bridge.core.boxes import box_area
from cocoeval_bridge.core.findings import Findings
from cocoeval_bridge.core.grid import NO_CAP, Area, Grid
from cocoeval_bridge.core.ragged import Floats, Ints
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import Classes, Detections, Images, Objects, Run, Source
from cocoeval_bridge.tasks import BOXES, KEYPOINTS, MASKS, TASKS
from cocoeval_bridge.tasks.base import Task

IOU_TYPES = {task.name: task for task in (BOXES, MASKS, KEYPOINTS)}
MOST_AREAS = 63  # the lanes of one word
READERS = ("getAnnIds", "loadAnns", "annToRLE")  # through these COCOeval gets its data


def is_overridden(instance: Any, names: Sequence[str]) -> bool:
    """By a subclass, on the instance, or by a patch to pycocotools."""
    # `__module__` would not tell, since functools.wraps copies it.
    homes = (getattr(getattr(instance, name, None), "__globals__", {}).get("__name__", "") for name in names)
    return not all(home.startswith(("pycocotools.", f"{__package__}.")) for home in homes)


def has_unsound_ids(coco: Any) -> bool:
    """pycocotools takes a match to id 0 for no match, and lets annotations with one id replace each other."""
    if isinstance(coco, COCO) and coco.unread_results():
        return False
    return 0 in coco.anns or len(coco.anns) < sum(map(len, coco.imgToAnns.values()))


def annotations_on(coco: Any, image_ids: Sequence[Any]) -> list[Any]:
    listed = list(chain.from_iterable(coco.imgToAnns.get(each, ()) for each in image_ids))
    return listed if has_unsound_ids(coco) else [coco.anns[each["id"]] for each in listed]


@dataclass(frozen=True)
class Job:
    """What the engine needs to stand in for one `COCOeval.evaluate`. Later edits to the data do not reach it."""

    run: Run
    grid: Grid
    places: tuple[Ints, Ints, Ints]  # in the grid, of each of the `params`' thresholds, recalls and caps

    @classmethod
    def of(cls, labels: Any, results: Any, params: Any) -> "Job":
        """Raises Unusual where the engine could not give pycocotools' very bits."""
        task, class_ids = IOU_TYPES.get(params.iouType), np.asarray(params.catIds)
        if not task or is_overridden(labels, READERS) or is_overridden(results, READERS) or not len(params.imgIds):
            raise Unusual
        if class_ids.dtype.kind not in "iu" or len(np.unique(class_ids)) < len(class_ids):
            raise Unusual
        if params.useCats not in (0, 1) or not (params.useCats or task.reference_pools_classes):
            raise Unusual
        grid, places = _grid(params)
        return cls(_run(labels, results, params, task), grid, places)

    def has_rows_of(self, other: "Job") -> bool:
        """Whether both score the same objects and detections, in the same order within each image."""
        pairs = zip(_scored_columns(self.run), _scored_columns(other.run), strict=True)
        return all(np.array_equal(own, theirs) for own, theirs in pairs)

    def arrays(self, result: Result) -> dict[str, Floats]:
        """As in `COCOeval.eval`."""
        thresholds, recalls, caps = self.places
        sampled = {0: thresholds, 1: recalls, -1: caps}
        return {
            "precision": _taken(result.precision, sampled),
            "recall": _taken(result.recall, {0: thresholds, -1: caps}),
            "scores": _taken(result.scores, sampled),
        }


def _taken(array: Floats, places_by_axis: dict[int, Ints]) -> Floats:
    for axis, places in places_by_axis.items():
        if not np.array_equal(places, np.arange(array.shape[axis])):
            array = array.take(places, axis)
    return np.ascontiguousarray(array)


def _scored_columns(run: Run) -> Iterator[np.ndarray]:
    """All that a score depends on, image by image. Only the box task goes by a detection's box."""
    task = TASKS[run.task]
    run = run.take(*(np.argsort(each.image, kind="stable") for each in (run.objects, run.detections)))
    objects, found = run.objects, run.detections
    yield from (objects.boxes, objects.crowd, objects.ignore, found.scores)
    if task.only_boxes:
        yield found.boxes
    for shapes in (objects, found):
        yield from (shapes.image, shapes.label, shapes.area, *task.arrays(shapes).values())


def _grid(params: Any) -> tuple[Grid, tuple[Ints, Ints, Ints]]:
    """With `Job.places`: `params` may list their values in any order and twice, but a grid's rise."""
    try:
        given = (params.iouThrs, params.recThrs, params.maxDets, params.areaRng)
        iou, recalls, caps, ranges = (np.array(each, np.float64) for each in given)
    except (TypeError, ValueError):
        raise Unusual from None
    are_lists = all(each.ndim == 1 and len(each) and (each >= 0).all() for each in (iou, recalls, caps))
    if not are_lists or (np.diff(recalls) < 0).any() or not ((caps >= 1) & (caps % 1 == 0)).all():
        raise Unusual
    if ranges.shape[1:] != (2,) or len(ranges) > MOST_AREAS or np.isnan(ranges).any():
        raise Unusual
    if np.asarray(params.iouThrs).dtype != np.float64:  # it would compare in that precision
        raise Unusual
    caps = caps.clip(max=NO_CAP).astype(np.int64)
    steps = np.unique(iou), np.unique(np.append(recalls, 0)), np.unique(caps)
    names = (*params.areaRngLbl, *map(str, range(len(ranges))))
    areas = tuple(Area(name, *ends) for name, ends in zip(names, ranges.tolist(), strict=False))
    own_iou, own_recalls, own_caps = (tuple(each.tolist()) for each in steps)
    places = np.searchsorted(steps[0], iou), np.searchsorted(steps[1], recalls), np.searchsorted(steps[2], caps)
    return Grid(own_iou, areas, own_caps, not params.useCats, own_recalls), places


def _run(labels: Any, results: Any, params: Any, task: Task) -> Run:
    ids, class_ids = np.asarray(params.imgIds).tolist(), np.asarray(params.catIds, np.int64)
    listed = [labels.imgs.get(each, {}) for each in ids] if task is MASKS else []
    sizes = np.array([(each.get("width", 0), each.get("height", 0)) for each in listed] or np.zeros((len(ids), 2)))
    if sizes.dtype.kind not in "iuf":
        raise Unusual
    images = Images(ids, list(map(str, ids)), sizes.astype(np.int64))
    sigmas = tuple(np.asarray(params.kpt_oks_sigmas).tolist()) if task.needs_points else ()

    def side(table: Table) -> tuple[dict[str, Any], dict[str, Floats]]:
        return _columns(table, images, class_ids, task, len(sigmas))

    needed = ("iscrowd", "num_keypoints") if task.needs_points else ("iscrowd",)
    objects, numbers = side(tables.of_annotations(annotations_on(labels, ids), task, needed))
    if not np.isin(numbers["iscrowd"], (0, 1)).all():
        raise Unusual
    ignore = numbers.get("num_keypoints", np.ones(len(numbers["iscrowd"]))) == 0
    found, found_numbers = side(_results(results, ids, task))
    is_sized_by_box = not task.only_boxes and np.array_equal(found["area"], box_area(found["boxes"]))
    names = [str(labels.cats.get(each, {}).get("name", each)) for each in class_ids.tolist()]
    # Numbered anew to keep the order of `catIds`, which decides ties if the classes are pooled.
    classes = Classes(list(range(1, len(names) + 1)), names)
    return Run(
        task.name,
        images,
        classes,
        Objects(**objects, crowd=numbers["iscrowd"] == 1, ignore=ignore),
        Detections(**found, scores=found_numbers["score"]),
        sigmas,
        Source(result_boxes="gives-size" if is_sized_by_box else "none"),
    )


def _results(results: Any, ids: Sequence[Any], task: Task) -> Table:
    if isinstance(results, COCO) and (unread := results.unread_results()):
        try:
            return unread.table(task)
        except Unusual:
            pass
    return tables.of_annotations(annotations_on(results, ids), task, ("score",))


def _columns(
    table: Table, images: Images, class_ids: Ints, task: Task, point_count: int
) -> tuple[dict[str, Any], dict[str, Floats]]:
    """The columns of `run.Shapes` for the rows that are evaluated, and their other numbers."""
    row_of = {key: row for row, key in enumerate(images.ids)}
    image = np.array([row_of.get(key, -1) for key in table.image_ids], np.int64).take(table.image)
    order = np.argsort(class_ids)
    label = order.take(np.searchsorted(class_ids[order], table.category), mode="clip")
    kept = (image >= 0) & (class_ids.take(label) == table.category)
    rows = slice(None) if kept.all() else np.flatnonzero(kept)
    shapes, findings = table.shapes().where(kept), Findings()
    sizes = images.sizes[:0] if task.only_boxes else images.sizes[image[rows]]
    geometry = task.geometry(shapes, sizes, point_count, findings)
    if findings.items or (shapes.points is not None and shapes.points.shape[1] != point_count):
        raise Unusual
    columns = {
        "image": image[rows],
        "label": label[rows],
        "boxes": geometry.extent if table.boxes is None else shapes.boxes,
        "area": geometry.area if table.area is None else table.area[rows],
    }
    return columns | geometry.columns, {name: column[rows] for name, column in table.numbers.items()}
