"""A task says what a shape is, and how much two overlap. Other code asks `TASKS[run.task]`."""

from cocoeval_bridge.tasks.base import Task
from cocoeval_bridge.tasks.boxes import BoxTask
from cocoeval_bridge.tasks.keypoints import KeypointTask
from cocoeval_bridge.tasks.masks import MaskTask

BOXES, MASKS, KEYPOINTS = BoxTask(), MaskTask(), KeypointTask()
TASKS: dict[str, Task] = {task.name: task for task in (BOXES, MASKS, KEYPOINTS)}
