"""The process in which Ultralytics runs. It reads a pickled request from its working folder and leaves the answer."""

import pickle
import sys
from pathlib import Path
from typing import Any

from cocoeval_bridge.integrations.ultralytics.capture import Capture

REQUEST, ANSWER = "request.pickle", "answer.pickle"
EVENTS = ("on_val_start", "on_val_batch_end", "on_val_end")


def validate(model_path: str, task: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    from ultralytics import YOLO
    from ultralytics.utils.torch_utils import get_flops, get_num_params

    model, capture = YOLO(model_path), Capture(task)
    for event in EVENTS:
        model.add_callback(event, getattr(capture, event))
    model.val(**arguments)
    costs = {}
    if hasattr(model.model, "parameters") and capture.observed:  # an exported model does not tell
        network = model.model.cpu().float().fuse()  # as it is deployed, and as Ultralytics' summary counts it
        costs = {
            "parameters": get_num_params(network),
            "gflops": get_flops(network, capture.observed.input_size) or None,
        }
    return {"observed": capture.observed, "costs": costs}


if __name__ == "__main__":
    sys.stdout = sys.stderr
    try:
        answer = validate(**pickle.loads(Path(REQUEST).read_bytes()))
    except Exception as error:
        answer = {"error": f"{type(error).__name__}: {error}"}
    Path(ANSWER).write_bytes(pickle.dumps(answer))
