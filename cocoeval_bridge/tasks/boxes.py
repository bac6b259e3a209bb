"""The bbox task: upright boxes, by their IoU."""

from cocoeval_bridge.tasks.base import Task


class BoxTask(Task):
    name, noun, plural = "bbox", "box", "boxes"
    label_areas = "box areas"
    only_boxes = True
    json_field, json_type = "bbox", tuple[float, float, float, float]
    json_form = "left, top, width and height"
    own_options = ("box_format",)
    overlap = "boxes"
    knobs = ("extra_pixel", "shift")
