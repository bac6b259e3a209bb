"""pycocotools' `COCO` and `COCOeval`, and torchvision's `CocoEvaluator`, on the engine.

The first two are subclasses of pycocotools' own. Whatever the engine cannot do to the bit is left to those.
"""

from cocoeval_bridge.compat.batches import CocoEvaluator
from cocoeval_bridge.compat.coco import COCO
from cocoeval_bridge.compat.cocoeval import COCOeval, Params
from cocoeval_bridge.compat.swap import install, uninstall

__all__ = ["COCO", "COCOeval", "CocoEvaluator", "Params", "install", "uninstall"]
