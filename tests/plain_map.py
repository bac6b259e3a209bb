"""A home-made mAP in plain loops, with a switch for each well-known mistake. It shares no code with the product."""

import json
import sys
from pathlib import Path

import numpy as np

MISTAKES = (
    "no-global-sort", "match-across-images", "match-across-classes", "xywh-as-xyxy", "plus-one-pixel",
    "unclamped-intersection", "strict-threshold", "no-second-best", "object-matched-twice", "match-by-iou-order",
    "no-envelope", "eleven-point", "all-point", "trapezoid", "extrapolated-tail", "recall-as-ap", "per-image-mean",
    "empty-class-zero", "undetected-class-skipped", "background-image-skipped", "undetected-image-skipped",
    "crowd-as-object", "crowd-dropped", "no-cap", "cap-per-image", "hidden-confidence-filter", "float32-grids",
    "iou-grid-short", "unstable-ties", "area-from-box",
)  # fmt: skip
SIZES = {"map_small": (0, 32**2), "map_medium": (32**2, 96**2), "map_large": (96**2, 1e10)}


def overlap(found, own, crowd, wrong):
    if "xywh-as-xyxy" in wrong:
        found, own = ([x1, y1, x2 - x1, y2 - y1] for x1, y1, x2, y2 in (found, own))
    extra = "plus-one-pixel" in wrong
    width = min(found[2], own[2]) - max(found[0], own[0]) + extra
    height = min(found[3], own[3]) - max(found[1], own[1]) + extra
    shared = width * height if "unclamped-intersection" in wrong else max(width, 0) * max(height, 0)
    areas = [(x2 - x1 + extra) * (y2 - y1 + extra) for x1, y1, x2, y2 in (found, own)]
    union = areas[0] if crowd else areas[0] + areas[1] - shared
    return shared / union if union > 0 else 0


def assign(table, objects, threshold, wrong):
    """The object that each detection takes, by its index."""
    enough = (lambda value: value > threshold) if "strict-threshold" in wrong else (lambda value: value >= threshold)
    choices = [
        sorted(((not objects[o]["ignored"], value, o) for o, value in row.items() if enough(value)), reverse=True)
        for row in table
    ]
    turns = [
        (d, o) for d, options in enumerate(choices) for _, _, o in options[: 1 if "no-second-best" in wrong else None]
    ]
    if "match-by-iou-order" in wrong:
        turns.sort(key=lambda pair: (objects[pair[1]]["ignored"], -table[pair[0]][pair[1]]))
    taken, used = {}, set()
    for d, o in turns:
        if d not in taken and (o not in used or objects[o]["crowd"] or "object-matched-twice" in wrong):
            taken[d] = o
            used.add(o)
    return taken


def integrate(flags, count, wrong):
    hits = np.cumsum(flags)
    recall, precision = hits / count, hits / np.arange(1, len(flags) + 1)
    if not len(flags) or "recall-as-ap" in wrong:
        return recall[-1] if len(flags) else 0.0
    if "no-envelope" not in wrong:
        precision = np.maximum.accumulate(precision[::-1])[::-1]
    grid = np.linspace(0, 1, 11 if "eleven-point" in wrong else 101)
    if "all-point" in wrong:
        return (np.diff(recall, prepend=0) * precision).sum()
    if wrong & {"trapezoid", "extrapolated-tail"}:
        end = [1] if "extrapolated-tail" in wrong else [recall[-1], 1]
        samples = np.interp(grid, [0, *recall, *end], [1, *precision, *[0] * len(end)])
        return (samples[1:] + samples[:-1]).mean() / 2
    if "float32-grids" in wrong:
        grid = grid.astype(np.float32)
    return np.append(precision, 0)[np.searchsorted(recall, grid)].mean()


def class_ap(found, objects, label, size, wrong):
    """AP at each threshold, or None if the class is left out."""
    found = [each for each in found if each["label"] == label]
    objects = [each for each in objects if each["label"] == label or "match-across-classes" in wrong]
    objects = [each | {"ignored": each["crowd"] or not size[0] <= each["area"] <= size[1]} for each in objects]
    count = sum(each["label"] == label and not each["ignored"] for each in objects)
    thresholds = np.linspace(0.5, 0.95, 10)[: 9 if "iou-grid-short" in wrong else 10]
    if not count or (not found and "undetected-class-skipped" in wrong):
        return np.zeros(len(thresholds)) if not count and "empty-class-zero" in wrong else None
    if "no-global-sort" not in wrong:
        found = sorted(found[:: -1 if "unstable-ties" in wrong else 1], key=lambda each: -each["score"])
    table = [
        {
            o: value
            for o, own in enumerate(objects)
            if own["image"] == each["image"] or "match-across-images" in wrong
            if (value := overlap(each["box"], own["box"], own["crowd"], wrong)) >= 0.4
        }
        for each in found
    ]
    values = []
    for threshold in thresholds:
        taken = assign(table, objects, threshold, wrong)
        flags = [
            d in taken
            for d, each in enumerate(found)
            if (not objects[taken[d]]["ignored"] if d in taken else size[0] <= each["area"] <= size[1])
        ]
        values.append(integrate(flags, count, wrong))
    return np.array(values)


def flatten(predictions, targets, wrong):
    def area(box):
        return (box[2] - box[0]) * (box[3] - box[1])

    found, objects = [], []
    for image, (guessed, true) in enumerate(zip(predictions, targets, strict=True)):
        if ("background-image-skipped" in wrong and not len(true["boxes"])) or (
            "undetected-image-skipped" in wrong and not len(guessed["boxes"])
        ):
            continue
        for box, label, crowd, size in zip(
            *(true[key].tolist() for key in ("boxes", "labels", "iscrowd", "area")), strict=True
        ):
            if not (crowd and "crowd-dropped" in wrong):
                size, crowd = area(box) if "area-from-box" in wrong else size, crowd and "crowd-as-object" not in wrong
                objects.append({"image": image, "box": box, "label": label, "crowd": crowd, "area": size})
        kept = []
        rows = zip(*(guessed[key].tolist() for key in ("scores", "boxes", "labels")), strict=True)
        for score, box, label in sorted(rows, key=lambda row: -row[0]):
            rivals = len(kept) if "cap-per-image" in wrong else kept.count(label)
            if (rivals < 100 or "no-cap" in wrong) and (score >= 0.25 or "hidden-confidence-filter" not in wrong):
                kept.append(label)
                found.append({"image": image, "box": box, "label": label, "score": score, "area": area(box)})
    return found, objects


def by_class(predictions, targets, wrong, size=(0, 1e10)):
    found, objects = flatten(predictions, targets, wrong)
    values = {
        label: class_ap(found, objects, label, size, wrong)
        for label in sorted({each["label"] for each in found + objects})
    }
    return {label: each for label, each in values.items() if each is not None}


def mean_ap(predictions, targets, wrong, size=(0, 1e10)):
    if "per-image-mean" in wrong:
        values = [
            mean_ap([one], [other], wrong - {"per-image-mean"}, size)
            for one, other in zip(predictions, targets, strict=True)
        ]
        values = [each for each in values if each != -1]
    else:
        values = list(by_class(predictions, targets, wrong, size).values())
    return float(np.mean(values)) if values else -1


def make(*mistakes, returns="number"):
    wrong = set(mistakes)

    def function(predictions, targets):
        answer = {"map": mean_ap(predictions, targets, wrong)}
        if returns == "sizes":
            answer |= {name: mean_ap(predictions, targets, wrong, size) for name, size in SIZES.items()}
        elif returns == "cells":
            answer["ap_per_class_per_threshold"] = by_class(predictions, targets, wrong)
        return answer["map"] if returns == "number" else answer

    return function


right, no_envelope, no_second_best = make(), make("no-envelope"), make("no-second-best")


def on_rows(function):
    def taking_rows(predictions, targets):
        found = [{"boxes": rows[:, :4], "scores": rows[:, 4], "labels": rows[:, 5]} for rows in predictions]
        objects = [
            {
                "boxes": rows[:, 1:],
                "labels": rows[:, 0],
                "iscrowd": rows[:, 0] * 0,
                "area": (rows[:, 3:] - rows[:, 1:3]).prod(1),
            }
            for rows in targets
        ]
        return function(found, objects)

    return taking_rows


def on_files(function):
    def taking_files(truth_path, results_path):
        truth, results = (json.loads(Path(path).read_text()) for path in (truth_path, results_path))

        def side(records, **fields):
            by_image = ([each for each in records if each["image_id"] == image["id"]] for image in truth["images"])
            return [
                {key: np.array([each[field] for each in own]) for key, field in fields.items()}
                | {"boxes": np.array([[x, y, x + w, y + h] for x, y, w, h in (each["bbox"] for each in own)])}
                for own in by_image
            ]

        objects = side(truth["annotations"], labels="category_id", iscrowd="iscrowd", area="area")
        return function(side(results, labels="category_id", scores="score"), objects)

    return taking_files


def from_folders(labels, predictions):
    def rows(file, width):
        table = np.array([line.split() for line in file.read_text().splitlines()], float).reshape(-1, width)
        return table[:, :1], np.c_[table[:, 1:3] - table[:, 3:5] / 2, table[:, 1:3] + table[:, 3:5] / 2], table[:, 5:]

    found = [rows(file, 6) for file in sorted(Path(predictions).iterdir())]
    objects = [np.hstack(rows(file, 5)) for file in sorted(Path(labels).iterdir())]
    return [np.hstack([boxes, scores, label]) for label, boxes, scores in found], objects


if __name__ == "__main__":  # GROUND_TRUTH PREDICTIONS [MISTAKE...]
    chosen, paths = make(*sys.argv[3:]), sys.argv[1:3]
    value = on_rows(chosen)(*from_folders(*paths)) if Path(paths[0]).is_dir() else on_files(chosen)(*paths)
    print(f"Scored 2 files with v1.2.3\nmAP50-95: {value:.4f} (for yolo11n)")
