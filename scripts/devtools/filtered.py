"""Small runs built to reach each of LVIS' and VisDrone's rules, from `hurtful`'s."""

import numpy as np

from cocoeval_bridge.benchmarks.visdrone import OTHERS, REGIONS
from devtools import hurtful


def for_lvis(seed, task="bbox"):
    """As `hurtful.make`."""
    truth, results, loading, scoring = hurtful.make(seed, task)
    rng, ids = np.random.default_rng([seed, 2]), [each["id"] for each in truth["categories"]]
    for each in truth["categories"]:
        each["frequency"] = "rcf"[rng.integers(3)]
    for each in truth["images"]:
        each["neg_category_ids"], each["not_exhaustive_category_ids"] = (
            [key for key in (*ids, 99) if rng.random() < 0.35] for _ in range(2)
        )
    for each in truth["annotations"]:
        each["ignore"] = int(rng.random() < 0.1)
    if rng.random() < 0.5:  # as detectors write them
        results.sort(key=lambda each: (str(each["image_id"]), -each["score"]))
    loading["accept"] = [code for code in loading["accept"] if code != "lvis-ground-truth"]
    return truth, results, loading, scoring | {"class_agnostic": False}


def for_visdrone(seed):
    truth, results, loading, scoring = hurtful.make(seed)
    rng = np.random.default_rng([seed, 3])
    truth["categories"] += [{"id": 20, "name": OTHERS}, {"id": 21, "name": REGIONS}]
    for each in truth["images"]:
        each["width"], each["height"] = rng.choice([0, 3, 40, 150], 2).tolist()
    for each in list(truth["annotations"]):
        if rng.random() < 0.2:
            box = np.round(np.multiply(each["bbox"], [1, 1, *rng.choice([0.5, 1], 2)]) + rng.integers(0, 3, 4))
            made = {"category_id": int(rng.choice([20, 21, 21])), "bbox": box.clip(max=400).tolist(), "iscrowd": 1}
            truth["annotations"].append(each | made | {"id": len(truth["annotations"]) + 1})
    for each in results:
        each["category_id"] = 20 if rng.random() < 0.05 else each["category_id"]
    return truth, results, loading, scoring | {"class_agnostic": False}
