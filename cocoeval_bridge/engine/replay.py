"""Scoring again from matches that are already made: with images repeated, or with outcomes changed."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cocoeval_bridge.engine.accumulate import Accumulator, Arrays
from cocoeval_bridge.engine.conventions import COCO
from cocoeval_bridge.engine.curves import WORTH_THREADS
from cocoeval_bridge.engine.outcomes import Outcomes, counted_lanes, detection_lanes, objects_by_class
from cocoeval_bridge.engine.primitives import expand, falling_order, offsets_of, stable_sort, take, where_true
from cocoeval_bridge.engine.threads import engine_work, side_by_side
from cocoeval_bridge.result import Grid, Result, Statistic, statistics
from cocoeval_bridge.run import Run
from cocoeval_bridge.segments import Bools, Floats, Ints


class Resampler:
    """The summary for any number of copies of each image, as COCOeval gives it when copies take consecutive ids."""

    @engine_work()
    def __init__(self, run: Run, result: Result) -> None:
        matches, self.grid = result.matches, result.grid
        assert matches is not None
        self.class_count = len(result.classes)
        self.statistics = {
            name: each
            for name, each in statistics(run.task, self.grid).items()
            if each.iou is None or self.grid.iou_index(each.iou) is not None
        }
        self.panels = sorted(set(map(self._panel, self.statistics.values())))
        pooled = int(not self.grid.class_agnostic)
        self.counts = torch.from_numpy(matches.counts).long()
        self.object_label, self.object_image = map(torch.from_numpy, (run.objects.label, run.objects.image))

        counted = take(counted_lanes(self.counts, self.grid), torch.from_numpy(matches.pair_object))
        lanes, owner = torch.from_numpy(matches.pair_lanes), torch.from_numpy(matches.pair_detection)
        matched, found = (
            each[:, matches.ranked] for each in detection_lanes(lanes, owner, counted, len(run.detections))
        )
        detections = run.detections
        label, image, scores = (
            torch.from_numpy(each[matches.ranked])
            for each in (detections.label * pooled, detections.image, detections.scores)
        )
        self.columns = (scores, torch.from_numpy(matches.rank), torch.from_numpy(matches.inside), matched, found)

        # An image's tied detections of one class repeat together: a, b, a, b.
        continues = (label[1:] == label[:-1]) & (image[1:] == image[:-1]) & (scores[1:] == scores[:-1])
        self.starts = where_true(~torch.cat([continues.new_zeros(min(1, len(label))), continues]))
        self.lengths = self.starts.diff(append=torch.tensor([len(label)]))
        self.image = take(image, self.starts)
        self.class_starts = torch.searchsorted(take(label, self.starts), torch.arange(self.class_count + 1))

    @engine_work()
    def arrays(self, copies: Ints) -> Arrays:
        """Precision and recall by class and by `self.panels`."""
        weights = torch.from_numpy(copies).long()
        sizes = take(weights, self.image).mul_(self.lengths)
        stretch, step = expand(torch.zeros_like(sizes), sizes)
        rows = step.remainder_(take(self.lengths, stretch)).add_(take(self.starts, stretch))
        scores, rank, *by_lane = self.columns
        inside, matched, found = (torch.stack([take(row, rows) for row in table]) for table in by_lane)
        starts = take(offsets_of(sizes), self.class_starts)
        outcomes = Outcomes(
            slice(0, self.class_count), starts, take(scores, rows), take(rank, rows), inside, matched, found
        )

        to_find = objects_by_class(self.object_label, self.counts * take(weights, self.object_image), self.class_count)
        accumulator = Accumulator(to_find, self.grid, self.panels, COCO)
        accumulator.add(outcomes)
        return accumulator.finish()

    @engine_work()
    def class_values(self, draws: Sequence[Ints]) -> Floats:
        """[draws, statistics, classes] for each draw of copies, NaN where a class has nothing to find."""
        return np.array(side_by_side(self._class_values, draws, self.starts.device, len(self.starts) > WORTH_THREADS))

    def _class_values(self, copies: Ints) -> Floats:
        arrays = self.arrays(copies)
        tables = {False: arrays.precision.mean(dim=1).numpy(), True: arrays.recall.numpy()}
        rows = []
        for each in self.statistics.values():
            table = tables[each.recall][..., self.panels.index(self._panel(each))]
            rows.append(table.mean(axis=0) if each.iou is None else table[self.grid.iou_index(each.iou)])
        values = np.full((len(rows), self.class_count), -1.0)
        values[:, arrays.labels.numpy()] = rows
        return np.where(values > -1, values, np.nan)

    def _panel(self, statistic: Statistic) -> tuple[int, int]:
        caps = self.grid.max_dets
        return self.grid.area_index(statistic.area) or 0, caps.index(statistic.cap or caps[-1])


@engine_work()
def ap_of_outcomes(label: Ints, scores: Floats, is_hit: Bools, to_find: Ints) -> float | None:
    """COCO's AP at one threshold for detections that are each true or false. Ties keep the order given."""
    labels, order = stable_sort(torch.from_numpy(label).long(), len(to_find))
    ranked, by_score = falling_order(labels, len(to_find), take(torch.from_numpy(scores), order))
    hits: Tensor = take(torch.from_numpy(is_hit), take(order, by_score)).long()[None]
    starts = torch.searchsorted(labels, torch.arange(len(to_find) + 1))
    outcomes = Outcomes(slice(0, len(to_find)), starts, ranked, torch.zeros_like(labels), hits >= 0, hits, hits)
    grid = Grid((0.5,), Grid().areas[:1], (1,))
    accumulator = Accumulator(torch.from_numpy(to_find).long()[:, None], grid, [(0, 0)], COCO)
    accumulator.add(outcomes)
    precision = accumulator.finish().precision.numpy()
    return float(precision[precision > -1].mean()) if to_find.any() else None
