"""The only code that calls pycocotools. Run as a script, it answers jobs from its standard input.

It imports nothing of this package, so a worker starts quickly and shares no code with the engine.
"""

import contextlib
import gc
import io
import os
import pickle
import sys
import threading
import time
from typing import Any

import msgspec
import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def answer(job: dict[str, Any]) -> dict[str, Any]:
    """COCOeval's arrays for a job, or under "error" what pycocotools raised."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            return _evaluate(**job)
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}


def _evaluate(truth: bytes | str, results: bytes | str, task: str, params: dict[str, Any]) -> dict[str, Any]:
    """`truth` and `results` are JSON text, or paths for pycocotools to open itself."""
    if isinstance(truth, str):
        labels = COCO(truth)
    else:
        labels = COCO()
        labels.dataset = msgspec.json.decode(truth)
        labels.createIndex()
    evaluation = COCOeval(labels, labels.loadRes(results) if isinstance(results, str) else _load(labels, results), task)
    for name, value in params.items():
        setattr(evaluation.params, name, np.array(value) if name == "kpt_oks_sigmas" else value)
    for name in ("imgIds", "catIds"):  # as objects they stay Python's own numbers, which hash and compare faster
        setattr(evaluation.params, name, np.array(getattr(evaluation.params, name), object))
    evaluation.evaluate()
    evaluation.accumulate()
    return {name: evaluation.eval[name] for name in ("precision", "recall", "scores")}


def _load(labels: COCO, text: bytes) -> COCO:
    results = msgspec.json.decode(text)
    if not results:  # loadRes cannot take an empty list
        empty = COCO()
        empty.dataset = {**labels.dataset, "annotations": []}
        empty.createIndex()
        return empty
    if "segmentation" in results[0]:
        for result in results:  # nor any mask but compressed RLE
            result["segmentation"] = labels.annToRLE(result)
    return labels.loadRes(results)


def _end_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _serve() -> None:
    gc.disable()  # a job frees all that it made by reference counts
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            pickle.dump(answer(pickle.load(sys.stdin.buffer)), sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
