"""Tables of the scores by class, size and threshold."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from cocoeval_bridge.analysis.at_threshold import AtThreshold
from cocoeval_bridge.analysis.operating import counts_by
from cocoeval_bridge.core.grid import ALL_AREAS, Area
from cocoeval_bridge.core.result import Result
from cocoeval_bridge.core.run import Run
from cocoeval_bridge.core.summary import Statistic
from cocoeval_bridge.engine.evaluate import evaluate

Sizes = Mapping[str, tuple[float, float]]  # by name, the least and greatest area in square pixels


def by_size(run: Run, result: Result, sizes: Sizes | None) -> Result:
    """`result`, or the same run scored on other size ranges."""
    if not sizes:
        return result
    areas = (ALL_AREAS, *(Area(name, *bounds) for name, bounds in sizes.items()))
    return evaluate(run, replace(result.grid, areas=areas, max_dets=result.grid.max_dets[-1:]))


def class_table(at: AtThreshold, result: Result, sized: Result, conf: float) -> pd.DataFrame:
    """Images, objects, P, R and F1 at `conf`, AP50, AP75, AP50-95, and AP in each size range of `sized`."""
    run = at.run
    counts = counts_by(at, conf, "label")
    # Each pair of a class and an image that holds one of its objects, packed into one number.
    occupied = np.unique((run.objects.label * len(run.images) + run.objects.image)[at.required])
    columns: dict[str, np.ndarray] = {"images": np.bincount(occupied // len(run.images), minlength=len(run.classes))}
    columns |= {name: counts[name].to_numpy() for name in ("objects", "P", "R", "F1")}
    for name, iou in {"AP50": 0.5, "AP75": 0.75, result.grid.mean_name: None}.items():
        statistic = _like_main(result, False, "all")._replace(iou=iou)
        if statistic.panel(result.grid):  # else the grid lacks that threshold
            columns[name] = result.class_means(statistic)
    columns |= {f"AP {area.name}": sized.class_means(Statistic(False, area=area.name)) for area in sized.grid.areas[1:]}
    return pd.DataFrame(columns, index=counts.index)


def _like_main(result: Result, recall: bool, area: str) -> Statistic:
    """With the classes averaged as in the benchmark's own number."""
    main = result.statistics[result.main_name]
    return Statistic(recall, area=area, counts_empty=main.counts_empty and area == "all", is_weighted=main.is_weighted)


def size_table(sized: Result) -> pd.DataFrame:
    """Objects, AP and AR in each size range."""
    assert sized.matches is not None
    rows = [
        {
            "from px²": max(area.low, 0),
            "to px²": area.high if area.high < ALL_AREAS.high else np.nan,
            "objects": required.sum(),
        }
        | {name: sized.mean(_like_main(sized, recall, area.name)) for name, recall in (("AP", False), ("AR", True))}
        for area, required in zip(sized.grid.areas, sized.matches.required, strict=True)
    ]
    return pd.DataFrame(rows, index=pd.Index([area.name for area in sized.grid.areas], name="size")).astype(
        {"AP": float, "AR": float}
    )


def threshold_table(result: Result) -> pd.DataFrame:
    """AP by class and IoU threshold."""
    columns = [f"{each:.2f}" for each in result.grid.iou]
    return pd.DataFrame(result.ap[..., 0, -1].T, index=pd.Index(result.classes, name="class"), columns=columns)


def precision_table(result: Result, iou: float) -> pd.DataFrame:
    """The sampled envelope that AP averages: a row for each recall, a column for each class with objects."""
    samples = result.curves.precision[result.grid.iou_index(iou), :, :, 0, -1]
    recalls = pd.Index(np.linspace(0, 1, len(samples)).round(2), name="recall")
    return pd.DataFrame(samples, index=recalls, columns=[result.classes[label] for label in result.curves.labels])
