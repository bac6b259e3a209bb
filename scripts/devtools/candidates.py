"""Quick mAP functions for timing `audit` and `verify --candidate`."""

import cocoeval_bridge as cb


def right(predictions, targets, convention="coco"):
    evaluator = cb.Evaluator(convention=convention)
    evaluator.update(predictions, targets)
    return evaluator.compute().stats["AP"]


def all_point(predictions, targets):
    return right(predictions, targets, "all-point")
