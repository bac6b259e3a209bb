"""What every task has to say. The defaults suit shapes that are plain boxes."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cocoeval_bridge.core.boxes import box_area, to_corners
from cocoeval_bridge.core.convention import COCO, Convention
from cocoeval_bridge.core.findings import Findings
from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.quadrilaterals import corners_of_boxes
from cocoeval_bridge.core.ragged import Bools, Floats, Ints
from cocoeval_bridge.core.run import Shapes, SigmaRule
from cocoeval_bridge.core.written import WrittenShapes

# Gives a label's numeric COCO field, NaN where it is absent. The second argument says what is done about that.
StatedField = Callable[[str, str], Floats]


class Geometry(NamedTuple):
    """A task's shapes, checked and in pixels."""

    columns: dict[str, Any]  # for `run.Shapes`, besides the boxes
    extent: Floats  # [N, 4], the xywh box around each
    area: Floats  # [N], each one's own size


class Task:
    name: str  # as COCOeval's `iouType`, where it has the task
    noun: str  # as in "box AP"
    plural: str
    measure = "IoU"  # what its overlap is called
    label_areas: str  # where objects' areas come from, if the labels state none
    only_boxes = False

    json_field: str  # the field of a COCO annotation or result that holds the shape
    json_type: Any  # that field's type, for msgspec
    json_form: str  # the same in words
    other_json_fields: Mapping[str, Any] = MappingProxyType({})  # other fields that may hold it, with their types
    dict_key = "boxes"  # what holds the shape in the dict of tensors for an image
    is_polygon = False  # its shape is one polygon, and a `bbox` beside it is never used
    trainers_count_crowds = False  # its crowds are difficult objects, and YOLO labels keep those, without the flag
    needs_points = False  # the data set must say how many points a shape has
    needs_box = True  # a label must have a box beside its shape
    own_options: tuple[str, ...] = ()  # reading options that only this task uses

    grid = Grid()  # COCO's, for this task
    recall_by_cap = True  # its summary has AR1, AR10 and AR100, in place of AR, AR50 and AR75
    overlap: str  # the module of engine/overlaps that measures it
    knobs: tuple[str, ...] = ()  # the fields of a Convention that matter for this task alone
    reference = "pycocotools.cocoeval:COCOeval"  # or a subclass in reference/scorers
    reference_change = ""  # what that subclass does otherwise, in words
    reference_pools_classes = True  # COCOeval can score it with `useCats` off; else it must be given one class

    @property
    def json_fields(self) -> dict[str, Any]:
        return {self.json_field: self.json_type, **self.other_json_fields}

    def knobs_of(self, convention: Convention) -> list[str]:
        """Those of its own knobs on which `convention` departs from COCO."""
        return [knob for knob in self.knobs if getattr(convention, knob) != getattr(COCO, knob)]

    # Reading

    def compact(self, values: list[Any]) -> Sequence[Any]:
        """Values of `json_field` as they are kept until `geometry` gets them."""
        return values

    def joined(self, parts: Sequence[Any]) -> Sequence[Any]:
        """What `compact` made of each batch of a file, as one."""
        return list(chain.from_iterable(parts))

    def decoded(self, written: WrittenShapes, findings: Findings, are_labels: bool = False) -> WrittenShapes:
        """Rows from JSON in the form that rows of text have, where that lets the same checks serve both."""
        return written

    def geometry(self, written: WrittenShapes, sizes: Ints, point_count: int, findings: Findings) -> Geometry:
        """From rows that are in pixels, on images of `sizes` [N, 2]. A faulty shape is reported and stands as empty."""
        return Geometry({}, written.boxes, box_area(written.boxes))

    def usual_results(self, written: WrittenShapes, point_count: int, findings: Findings) -> WrittenShapes:
        """Results in the form that `geometry` takes, from the other forms in which real models write them."""
        return written

    def rough_extent(self, written: WrittenShapes, largest_image: Ints, point_count: int, findings: Findings) -> Floats:
        """Boxes around shapes whose images are not yet known."""
        return self.geometry(written, np.tile(largest_image, (len(written), 1)), point_count, findings).extent

    def label_area(self, geometry: Geometry, boxes: Floats, options: Options) -> Floats:
        """Each object's area, for labels that state none."""
        return geometry.area

    def label_area_words(self, options: Options) -> str:
        return "its box's area"

    def unusable_labels(self, geometry: Geometry, stated: StatedField) -> Bools:
        """The objects that no detection can be measured against, which are therefore ignored."""
        return np.zeros(len(geometry.area), bool)

    def is_sized_by_box(self, written: WrittenShapes) -> bool:
        """Whether pycocotools loads these results only with their `bbox`, which then gives their size."""
        return False

    def sigmas(
        self, stated: Sequence[float] | None, point_count: int, has_areas: bool, options: Options, findings: Findings
    ) -> tuple[tuple[float, ...], list[str]]:
        """`Run.sigmas`, and sentences on that choice for a methods section. `stated` are the data set's own."""
        return (), []

    def other_sigmas(
        self, stated: Sequence[float] | None, point_shape: tuple[int, int] | None, options: Options
    ) -> dict[SigmaRule, tuple[float, ...]]:
        """`Run.other_sigmas`. `point_shape` is the number of points, and of values for each."""
        return {}

    # Scoring, writing and drawing

    def own_area(self, shapes: Shapes) -> Floats:
        """Each shape's size by its geometry alone."""
        return box_area(shapes.boxes)

    def arrays(self, shapes: Shapes) -> dict[str, NDArray[Any]]:
        """What the engine needs of the shapes, besides their boxes and areas."""
        return {}

    def json_columns(self, shapes: Shapes, rows: Ints, sizes: Ints | None = None) -> dict[str, Any]:
        """The COCO fields of these rows, besides `bbox`.

        With their images' `sizes`, in the form that plain pycocotools loads from a results file.
        """
        return {}

    def given_boxes(self, shapes: Shapes) -> Floats:
        """The `boxes` that a user's function is given."""
        return to_corners(shapes.boxes)

    def outlines(self, shapes: Shapes, rows: Ints) -> Floats:
        """[rows, 4, 2]: the corners of the frame that is drawn around each."""
        return corners_of_boxes(shapes.boxes[rows], np)

    def strokes(self, shapes: Shapes, row: int, size: tuple[int, int]) -> list[Floats]:
        """What is drawn within a row's frame on a picture of `size`: lines as [points, 2]; a single point is a dot."""
        return []
