"""Putting our two classes in pycocotools' place, for code that cannot be changed."""

from contextlib import ExitStack

import pycocotools.coco
import pycocotools.cocoeval

from cocoeval_bridge.compat.coco import COCO, PlainCOCO
from cocoeval_bridge.compat.cocoeval import COCOeval, PlainCOCOeval


def install() -> ExitStack:
    """Later imports of pycocotools' `COCO` and `COCOeval` get ours, until `uninstall` or the end of a `with` block.

    `verify` is not affected: its pycocotools runs in a process of its own.
    """
    undo = ExitStack()
    undo.callback(_put, pycocotools.coco.COCO, pycocotools.cocoeval.COCOeval)
    _put(COCO, COCOeval)
    return undo


def uninstall() -> None:
    _put(PlainCOCO, PlainCOCOeval)


def _put(coco: type, cocoeval: type) -> None:
    pycocotools.coco.COCO, pycocotools.cocoeval.COCOeval = coco, cocoeval
