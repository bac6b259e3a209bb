"""The `Results` of Ultralytics' `predict`, as COCO results."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from cocoeval_bridge.core.findings import refusal
from cocoeval_bridge.formats.coco.results import ModelResults
from cocoeval_bridge.integrations.ultralytics.tasks import VALIDATOR_TASKS, as_floats
from cocoeval_bridge.tasks import BOXES, ORIENTED


def as_results(predictions: Any, task: str | None) -> Any:
    """`predictions` as they are, unless they are one `Results`, or a list or stream of them."""
    if isinstance(predictions, Iterator):
        first = next(predictions, None)
        if not _is_result(first):
            return [] if first is None else [first, *predictions]
        return _converted(chain([first], predictions), task)  # one at a time, since each holds its picture
    if hasattr(predictions, "predict"):
        raise refusal("bad-option", "That is a model, not its predictions. Give it to `val`, or give what it predicts.")
    if _is_result(predictions):
        return _converted([predictions], task)
    first = predictions[0] if isinstance(predictions, list | tuple) and predictions else None
    if isinstance(first, list) and first and _is_result(first[0]):  # from one call for each image
        return _converted(chain.from_iterable(predictions), task)
    return _converted(predictions, task) if _is_result(first) else predictions


def _is_result(value: Any) -> bool:
    return all(hasattr(value, name) for name in ("orig_shape", "path", "names", "boxes"))


def _converted(results: Iterable[Any], task: str | None) -> ModelResults:
    rows: list[dict[str, Any]] = []
    names: dict[int, str] = {}
    for result in results:
        is_oriented = getattr(result, "obb", None) is not None
        own = VALIDATOR_TASKS[ORIENTED.name if is_oriented else task or BOXES.name]
        if not _is_result(result) or (found := own.found_in(result)) is None:
            raise refusal("bad-option", "These results of `predict` hold no detections, so they have no AP.")
        names = result.names
        if len(found):
            columns = own.of_result(result)
            columns["category_id"] = as_floats(found.cls).astype(int).tolist()
            columns["score"] = as_floats(found.conf).tolist()
            place = {"file_name": str(result.path)}
            rows += [place | dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return ModelResults(rows, dict(names))
