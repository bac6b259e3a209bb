"""A task says what a shape is, and how much two overlap. Other code asks `TASKS[run.task]`."""

from cocoeval_bridge.core.options import Options
from cocoeval_bridge.tasks.base import Task
from cocoeval_bridge.tasks.boxes import BoxTask
from cocoeval_bridge.tasks.keypoints import KeypointTask
from cocoeval_bridge.tasks.masks import MaskTask
from cocoeval_bridge.tasks.oriented import OrientedTask

BOXES, MASKS, KEYPOINTS, ORIENTED = BoxTask(), MaskTask(), KeypointTask(), OrientedTask()
TASKS: dict[str, Task] = {task.name: task for task in (BOXES, MASKS, KEYPOINTS, ORIENTED)}


def task_of(options: Options) -> Task:
    """The one that is chosen, or else boxes."""
    return TASKS[options["task"]] if options["task"] else BOXES
