"""A convention: the rules by which some tool computes AP, as knobs on the one engine, and what we know of that tool."""

from dataclasses import dataclass, replace
from typing import Literal

from cocoeval_bridge.core.grid import NO_CAP, Grid
from cocoeval_bridge.core.run import SigmaRule

Integration = Literal["101-point", "11-point", "all-point", "raw", "trapezoid"]  # see engine/integration.py
# A line from the curve's last point down to precision 0, which earns area. It ends at recall 1, or 0.01 further on.
Ramp = Literal["none", "full", "short"]

# Which detections count. The cap is on the best of each image and class, as COCO's; on a trainer's `image_cap` best of
# each image; or there is none. The last three take their numbers from the grid, and each needs a matching of its own.
Cap = Literal["class", "image", "none", "best-of-image", "best-of-data-set", "first-of-image"]


@dataclass(frozen=True)
class Convention:
    """The defaults are COCO's."""

    name: str = "coco"
    tool: str = "COCO"  # as a sentence names it
    is_official: bool = False  # it is the benchmark's own rules, so it must equal the reference to the bit
    is_variant: bool = False  # it is whatever the benchmark's rules are, but for its integration
    tasks: tuple[str, ...] = ()  # those that the tool scores, if not all

    # What is left out before matching
    federated: bool = False  # a detection whose class was not looked for in its image
    drops_empty: bool = False  # a shape whose area is 0
    region_class: str = ""  # whatever lies half inside the objects of this class
    unscored_classes: tuple[str, ...] = ()  # the objects of these

    # Overlap
    float32: bool = False  # overlaps, thresholds and scores are in single precision
    epsilon: float = 0  # added to what an overlap is divided by
    extra_pixel: bool = False  # a box includes its last row and column
    shift: float = 0  # pixels by which it moves each detection right and down
    oks_box_share: float | None = None  # OKS takes this share of the box's area in place of the object's own
    sigmas: SigmaRule = "given"
    gaussian: bool = False  # oriented boxes overlap by ProbIoU, which takes each for a Gaussian
    fits_rectangles: bool = False  # an oriented box becomes the smallest rectangle around its corners

    # Matching
    iou: tuple[float, ...] | None = None  # its own thresholds, for the caller to put in the grid; None: the benchmark's
    fallback: bool = True  # a detection whose best object is taken may have the next best
    matches_once: bool = False  # at the lowest threshold; that pair then counts at each threshold that it reaches
    must_exceed: bool = False  # an overlap exactly on a threshold does not reach it
    iou_ties: Literal["last", "first"] = "last"  # which of two equally good objects is taken
    # A crowd is a region; or "difficult", which is a crowd that is measured by plain IoU; or dropped before matching;
    # or counted as an ordinary object.
    crowds: Literal["region", "difficult", "dropped", "counted"] = "region"
    counts_ignored: bool = False  # an ignored object, such as a person with no labelled point, has to be found too
    counts_crowds: bool = False  # in recall's denominator, though no detection can find one
    excuses_partly_labelled: bool = False  # an unmatched detection is not false where its class is not fully labelled
    cap: Cap = "class"
    class_caps: tuple[int, ...] | None = None  # its own in place of the grid's; its AP, and no other, is at the first
    image_cap: int = 300
    cap_grows: bool = False  # the cap on an image rises to the largest number of objects in any image

    # The curve
    score_ties: Literal["image", "file"] = "image"  # what orders equal scores across images
    integration: Integration = "101-point"
    ramp: Ramp = "none"
    by_size: bool = True  # it has size ranges
    operating_point: bool = False  # it also prints P, R and F1, at the confidence with the best mean F1
    smooths_f1: bool = False  # before it looks for the best

    # What the tool scores, where that is not quite what it saves
    coarse_masks: bool = False  # masks at a fraction of its input's resolution
    saved_file_slack: float = 0  # how far its printed AP may differ from what its rules give on its saved files
    saved_file_causes: tuple[str, ...] = ()  # and why

    def scores(self, task: str) -> bool:
        """Whether the tool has rules for the task of this name."""
        return not self.tasks or task in self.tasks

    def on_grid(self, grid: Grid) -> Grid:
        """`grid` with its own caps and size ranges. A trainer's cap on each image is no part of a grid."""
        caps = (NO_CAP,) if self.cap in ("image", "none") else self.class_caps or grid.max_dets
        return replace(grid, max_dets=caps, areas=grid.areas if self.by_size else grid.areas[:1])

    @property
    def caps_across_groups(self) -> bool:
        """Its grid's caps span an image's classes or a class's images, so each cap needs a matching of its own."""
        return self.cap not in ("class", "image", "none")

    def cap_words(self, grid: Grid) -> str:
        """As in "it keeps ..."."""
        count = f"{self.image_cap if self.cap == 'image' else self.on_grid(grid).max_dets[-1]:,}"
        return {
            "class": f"the best {count} detections of each image and class",
            "best-of-data-set": f"the best {count} detections of each class over all images",
            "first-of-image": f"the first {count} rows of each image",
            "none": "every detection",
        }.get(self.cap, f"the best {count} detections of each image")

    @property
    def is_of_benchmark(self) -> bool:
        """It has the benchmark's grid and summary. Any other tool has COCO's."""
        return self.is_official or self.is_variant


COCO = Convention(is_official=True)
