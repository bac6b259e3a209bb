"""The process in which Ultralytics runs. It reads a pickled request from its working folder and leaves the answer."""

import pickle
import sys
from pathlib import Path
from typing import Any

from cocoeval_bridge.core.findings import InputError
from cocoeval_bridge.integrations.ultralytics.capture import EVENTS, Capture, is_recognised
from cocoeval_bridge.integrations.ultralytics.tasks import task_for
from cocoeval_bridge.integrations.ultralytics.timing import Stopwatch

REQUEST, ANSWER = "request.pickle", "answer.pickle"


def validate(model_path: str, model_task: str | None, task: str | None, arguments: dict[str, Any]) -> dict[str, Any]:
    from ultralytics import YOLO
    from ultralytics.utils.torch_utils import get_flops, get_num_params

    model = YOLO(model_path, model_task)
    capture = Capture(task_for(model.task, task))

    def save_where_it_helps(validator: Any) -> None:
        """Elsewhere saving changes nothing, takes time, and in some releases fails."""
        if "save_json" not in arguments:
            validator.args.save_json = validator.args.task == "segment" or not is_recognised(validator)

    model.add_callback("on_val_start", save_where_it_helps)
    model.add_callback("on_val_start", (stopwatch := Stopwatch()).on_val_start)
    for event in EVENTS:
        model.add_callback(event, getattr(capture, event))
    model.val(**arguments)
    costs = stopwatch.conditions()
    if hasattr(model.model, "parameters") and capture.observed:  # an exported model does not tell
        network = model.model.cpu().float().fuse()  # as it is deployed, and as Ultralytics' summary counts it
        costs |= {
            "parameters": get_num_params(network),
            "gflops": get_flops(network, capture.observed.input_size) or None,
        }
    return {"observed": capture.observed, "costs": costs}


if __name__ == "__main__":
    sys.stdout = sys.stderr
    try:
        answer = validate(**pickle.loads(Path(REQUEST).read_bytes()))
    except InputError as error:
        answer = {"findings": error.with_flags}
    except Exception as error:
        answer = {"error": f"{type(error).__name__}: {error}"}
    Path(ANSWER).write_bytes(pickle.dumps(answer))
