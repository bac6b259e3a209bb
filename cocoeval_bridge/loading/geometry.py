"""Where the detections lie: on which images, with which column as the score, and in which frame.

A wrong answer to one of the three hides the evidence for the others, so all combinations are tried, and each answer
is then judged by the best combination that it is part of.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast, get_args

import numpy as np

from cocoeval_bridge.core.boxes import BOX_FORMATS, BoxFormat
from cocoeval_bridge.core.findings import Findings, counted
from cocoeval_bridge.core.limits import FRACTIONS_UP_TO
from cocoeval_bridge.core.options import Options, ScoreColumn
from cocoeval_bridge.core.ragged import Floats, Ints
from cocoeval_bridge.core.run import Detections
from cocoeval_bridge.core.written import Frame, WrittenShapes, pixel_boxes
from cocoeval_bridge.formats.parsed import ParsedDetections, Predictions
from cocoeval_bridge.formats.pixel_rows import PIXEL_ROWS
from cocoeval_bridge.loading.evidence import Neighbours, confident
from cocoeval_bridge.loading.image_join import Join, Joins
from cocoeval_bridge.loading.network_frames import FRAMES, NetworkFrame, likeliest_frame
from cocoeval_bridge.loading.rule import Choice, Doubt, Rival, choose, lead, probable
from cocoeval_bridge.loading.shape_checks import MOST_OVERHANG
from cocoeval_bridge.loading.truth import Truth
from cocoeval_bridge.tasks.base import Task

SAMPLE, MOST_PAIRS = 1_000, 60_000  # detections, and their pairs with objects
WELL_FOUND = 0.3  # of evidence, which is an IoU of 0.6
POSE = "pose"  # rows that were parsed as polygons are a box and its keypoints
ULTRALYTICS_LETTERBOX = (
    " Ultralytics 8.3.168 to 8.3.180 wrote text files so: give that run's predictions.json, or use a newer release."
)
AnyFrame = BoxFormat | NetworkFrame | str
JOIN, COLUMN, FRAME = range(3)  # the three questions, as places in a key of `Geometries.evidence`


class Geometries:
    """The readings of one run's geometry on one ground truth, with their evidence."""

    def __init__(
        self, truth: Truth, predictions: Predictions, task: Task, options: Options, findings: Findings
    ) -> None:
        self.truth, self.name, self.task, self.options, self.findings = truth, predictions.name, task, options, findings
        self.joins = Joins(predictions, truth, options["image_ids"])
        columns = [options["score_column"]] if options["score_column"] else predictions.score_columns or ["last"]
        self.parsed: dict[ScoreColumn, ParsedDetections] = {
            column: predictions.detections(truth.point_shape, column, findings if column == columns[0] else Findings())
            for column in columns
        }
        self.usual_column: ScoreColumn = columns[0]
        self.evidence: dict[tuple[Any, ScoreColumn, AnyFrame], Floats] = {}
        self.in_fractions: dict[ScoreColumn, bool] = {}
        for column in columns:
            self._weigh(column)

    def by_key(self) -> Floats:
        """The evidence for a split: the best reading's, as a mean over each image that the predictions name."""
        best = max(self.evidence, key=lambda reading: self.evidence[reading].sum())
        image, count = self.truth.objects.image, len(self.truth.images) + 1  # the last stands for no image
        means = np.bincount(image, self.evidence[best], count) / np.bincount(image, minlength=count).clip(min=1)
        return means[self.joins.ways[best[0]].rows]

    def settled(self, doubts: list[Doubt]) -> tuple[Join, ParsedDetections]:
        """The readings that the rule takes. Repairs are reported, and `doubts` gets what remains open."""
        join = self.joins.settled(self._evidence_for(JOIN), self.findings, doubts)
        column = self._column(doubts)
        parsed = self.parsed[column]
        frame = Frame(self._box_format(column, join, doubts), self.in_fractions[column])
        if frame != parsed.shapes.frame and parsed.shapes.frame.is_prescribed:
            words = f"{BOX_FORMATS[frame.box_format]}, in {_unit(frame.fractions)}"
            self.findings.add("box-format", f"{self.name}: the boxes were read as {words}.")
        return join, replace(parsed, shapes=replace(parsed.shapes, frame=frame))

    def _weigh(self, column: ScoreColumn) -> None:
        """Fill in the evidence for every join and frame, with the score in `column`."""
        parsed, truth = self.parsed[column], self.truth
        is_joined = np.any([join.rows >= 0 for join in self.joins.ways.values()], axis=0)
        parsed = parsed if is_joined.all() else parsed.where(is_joined[parsed.shapes.image])
        rows = confident(parsed.scores, parsed.shapes.image, truth.objects, SAMPLE)
        shapes = parsed.shapes.take(rows)
        fractions = self.in_fractions[column] = self._are_fractions(shapes)
        usual = self.options["box_format"] or shapes.frame.box_format
        is_open = self.task.only_boxes and shapes.has_box.all() and not self.options["box_format"]
        for way in self.joins.ways:
            image = self.joins.rows_to_weigh(way)[shapes.image]
            near, sizes = Neighbours(truth.objects, image, MOST_PAIRS), truth.images.sizes[image]
            formats = get_args(BoxFormat) if is_open else [usual]
            boxes = {each: self._boxes(replace(shapes, frame=Frame(each, fractions)), sizes) for each in formats}
            found: dict[AnyFrame, Floats] = {each: near.evidence(boxes[each]) for each in formats}
            # Masks and poses in JSON do not depend on their `bbox`, so its frame says nothing of theirs.
            if self.task.only_boxes or fractions or shapes.polygons:
                # The search is slow, and a run that mostly fits cannot have both another format and another frame.
                fits = (found[usual][near.objects] > WELL_FOUND).sum() > len(near.objects) / 3
                for each in [usual] if fits else formats:
                    if network := likeliest_frame(truth, image, boxes[each]):
                        undone = near.evidence(network.undone(boxes[each], image, truth.images.sizes))
                        if lead(undone - found[usual]) >= probable(len(undone), len(FRAMES)):
                            found[replace(network, box_format=each if is_open else None)] = undone
            if shapes.polygons and fractions and not self.task.is_polygon and np.ptp(shapes.polygons.lengths) == 0:
                found[POSE] = near.evidence(pixel_boxes(shapes.boxes, shapes.frame, sizes))
            self.evidence |= {(way, column, frame): each for frame, each in found.items()}

    def _boxes(self, shapes: WrittenShapes, sizes: Ints) -> Floats:
        shapes, truth = shapes.in_pixels(sizes), self.truth
        if shapes.has_box.all() or len(self.joins.ways) == 1:  # with one join there is nothing to weigh them for
            return shapes.boxes
        return self.task.rough_extent(shapes, truth.images.sizes.max(axis=0), truth.point_count, Findings())

    def _are_fractions(self, shapes: WrittenShapes) -> bool:
        """The unit is a fact: the two differ by hundreds of times."""
        accepted = {"out-of-range", "boxes-look-normalised"} & set(self.options["accept"])
        if accepted or not self.task.only_boxes or not len(shapes) or not shapes.has_box.all():
            return shapes.frame.fractions
        reach = np.abs(shapes.boxes).max(axis=1)
        if shapes.frame.fractions:
            return bool(np.median(reach) <= MOST_OVERHANG)
        are_labels_larger = self.truth.objects.boxes.max(initial=0) > FRACTIONS_UP_TO
        return bool(np.median(reach) <= FRACTIONS_UP_TO and are_labels_larger and (shapes.boxes % 1).any())

    def _evidence_for(self, part: int, given: tuple[Any, ...] = ()) -> Mapping[Any, Floats]:
        """For each answer to one question, the evidence of its best combination that starts with `given`."""
        best: dict[Any, Floats] = {}
        for reading, found in self.evidence.items():
            answer = reading[part]
            if reading[: len(given)] == given and (answer not in best or found.sum() > best[answer].sum()):
                best[answer] = found
        return best

    def _is_as_prescribed(self, column: ScoreColumn) -> bool:
        frame = self.parsed[column].shapes.frame
        return frame.is_prescribed and frame.fractions == self.in_fractions[column]

    def _column(self, doubts: list[Doubt]) -> ScoreColumn:
        usual = self.usual_column
        keeps_default = self._is_as_prescribed(usual) or not self.parsed[usual].shapes.frame.is_prescribed
        choice: Choice[ScoreColumn] = choose(self._evidence_for(COLUMN), usual if keeps_default else None)
        if choice.rival:
            rival = Rival(f"with the score {choice.rival}", {"score_column": choice.rival})
            cause = f"{self.name}: the score could be the last column or the second."
            remedy = f"Say `--score-column {choice.rival}` or `--score-column {choice.taken}`."
            taken = f"with the score {choice.taken}"
            doubts.append(Doubt("ambiguous-score-column", cause, taken, rival, remedy, choice.has_default))
        elif choice.taken == "second" and usual != "second":
            rows = counted(len(self.parsed[usual].scores), "row")
            self.findings.add("score-second", f"{rows} read as class, score and box, as the boxes show.")
        return choice.taken

    def _box_format(self, column: ScoreColumn, join: Join, doubts: list[Doubt]) -> BoxFormat:
        shapes, evidence = self.parsed[column].shapes, self._evidence_for(FRAME, (join.way, column))
        default = self.options["box_format"] or (shapes.frame.box_format if self._is_as_prescribed(column) else None)
        choice: Choice[Any] = choose(evidence, default, never_taken=set(evidence) - set(BOX_FORMATS))
        if isinstance(choice.rival, NetworkFrame):
            doubts.append(self._network_doubt(choice.rival, choice.taken, shapes))
        elif choice.rival == POSE:
            doubts.append(self._pose_doubt(shapes, join))
        elif choice.rival:
            doubts.append(self._format_doubt(choice, shapes, self.in_fractions[column]))
        return choice.taken

    def _network_doubt(self, frame: NetworkFrame, taken: BoxFormat, shapes: WrittenShapes) -> Doubt:
        def undone(found: Detections) -> Detections:
            return replace(found, boxes=frame.undone(found.boxes, found.image, self.truth.images.sizes))

        layout = f" as {frame.box_format}" if frame.box_format not in (None, taken) else ""
        return Doubt(
            "letterbox-coordinates",
            f"{self.name}: the boxes are in the network's input: they fit better{layout} once {frame.words} is undone.",
            "as written",
            Rival("undone", {"box_format": frame.box_format}, undone),
            "Scale them back to each image." + (ULTRALYTICS_LETTERBOX if shapes.frame.fractions else ""),
            on_boxes=True,
        )

    def _pose_doubt(self, shapes: WrittenShapes, join: Join) -> Doubt:
        image = join.rows[shapes.image]
        boxes = pixel_boxes(shapes.boxes, shapes.frame, self.truth.images.sizes[image])[image >= 0]
        return Doubt(
            "looks-like-pose",
            f"{self.name}: the rows fit better as a box with keypoints than as polygons.",
            "as polygons",
            Rival("as poses", {}, lambda found: replace(found, boxes=boxes)),
            "Give a data.yaml with `kpt_shape`.",
            on_boxes=True,
        )

    def _format_doubt(self, choice: Choice[Any], shapes: WrittenShapes, fractions: bool) -> Doubt:
        taken, rival = choice.taken, cast(BoxFormat, choice.rival)
        if fractions and not shapes.frame.fractions:
            code = "boxes-look-normalised"
        else:
            code = "boxes-look-xyxy" if choice.has_default and rival == "xyxy" else "ambiguous-box-format"
        remedy = f"Say `--box-format {rival}` or `--box-format {taken}`."
        if self.truth.format is PIXEL_ROWS:
            remedy += " If neither AP is right, check `--gt-box-format`."
        return Doubt(
            code,
            f"{self.name}: the boxes, in {_unit(fractions)}, could be {BOX_FORMATS[rival]} or {BOX_FORMATS[taken]}.",
            f"as {taken}",
            Rival(f"as {rival}", {"box_format": rival}),
            remedy,
            choice.has_default,
        )


def _unit(fractions: bool) -> str:
    return "fractions of the image" if fractions else "pixels"
