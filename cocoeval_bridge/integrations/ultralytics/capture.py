"""Recording what an Ultralytics validator scores. Neither its arguments nor its results are changed."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cocoeval_bridge.integrations.ultralytics.observed import Observed, ScoredImage
from cocoeval_bridge.integrations.ultralytics.tasks import VALIDATOR_TASKS, Side, as_floats
from cocoeval_bridge.tasks import BOXES

EVENTS = ("on_val_start", "on_val_end")
NEEDED = ("_process_batch", "scale_preds", "pred_to_json", "get_stats")  # of a validator's methods
_ABSENT = object()


class _Parcel(NamedTuple):
    """One rank's images, on their way to rank 0."""

    images: list[ScoredImage] | None


def is_recognised(validator: Any) -> bool:
    """Whether this release's validator has the methods through which its work is seen."""
    return all(hasattr(validator, name) for name in NEEDED)


class Capture:
    """Its `EVENTS` are callbacks. `observed` is complete after `on_val_end`, which only rank 0 gets.

    Callbacks are not given the boxes, so for the length of a validation some of the validator's methods are wrapped.
    """

    def __init__(self, task: str = BOXES.name) -> None:
        self.task = task
        self.observed: Observed | None = None
        self._wrapped: list[tuple[Any, str, Any]] = []
        self._full_masks: dict[int, Callable[[], Any]] = {}  # for one batch, by the id of the coarse masks

    def on_val_start(self, validator: Any) -> None:
        import ultralytics

        self._unwrap()
        self.observed = None if validator.training else Observed(self.task, ultralytics.__version__)
        if self.observed and not is_recognised(validator):
            self.observed.images = None
        elif self.observed:
            self._wrap(validator, "_process_batch", self._record)
            self._wrap(validator, "get_stats", self._note_confidences)
            self._wrap(validator, "gather_stats", self._gather)
            if VALIDATOR_TASKS[self.task].is_saved_at_another_size:
                self._wrap(validator, "postprocess", self._note_full_masks)

    def on_val_end(self, validator: Any) -> None:
        self._unwrap()
        if (observed := self.observed) is None:
            return
        if observed.confidences is None:
            observed.images = None
        if observed.images is None and validator.args.save_json:
            observed.saved = list(validator.jdict)
        own = {task: each.metric for task, each in VALIDATOR_TASKS.items() if validator.args.task in each.models}
        observed.printed = {task: float(getattr(validator.metrics, metric).map) for task, metric in own.items()}
        observed.latency_ms = sum(validator.speed[step] for step in ("preprocess", "inference", "postprocess"))
        _note_arguments(validator, observed)

    def _wrap(self, validator: Any, name: str, around: Callable[..., Any]) -> None:
        """`around` gets the validator, the method, and the method's arguments."""
        if original := getattr(validator, name, None):
            self._wrapped.append((validator, name, vars(validator).get(name, _ABSENT)))
            setattr(validator, name, lambda *values, **named: around(validator, original, *values, **named))

    def _unwrap(self) -> None:
        self._full_masks = {}
        while self._wrapped:
            validator, name, before = self._wrapped.pop()
            vars(validator).pop(name, None)
            if before is not _ABSENT:
                setattr(validator, name, before)

    def _record(self, validator: Any, original: Any, *values: Any, **named: Any) -> Any:
        outcome = original(*values, **named)
        if self.observed and self.observed.images is not None:
            try:
                self.observed.images.append(self._scored_image(validator, *values))
            except Exception:  # whatever it is, it must not end the user's run
                self.observed.images = None
        return outcome

    def _note_confidences(self, validator: Any, original: Any) -> Any:
        """Just before it sorts them. By now they are those of all ranks."""
        parts = getattr(validator.metrics, "stats", {}).get("conf")
        if self.observed and parts and len(parts) == len(self.observed.images or ()):
            self.observed.confidences = np.concatenate(parts)
        return original()

    def _gather(self, validator: Any, original: Any) -> None:
        """The images travel inside what the ranks send anyway. A message of our own would wait for ever for a rank
        on which the callback is not attached."""
        assert self.observed
        carrier = getattr(validator.metrics, "stats", {}).get("target_img", [])
        carrier.append(parcel := _Parcel(self.observed.images))
        try:
            original()
        finally:
            arrived = getattr(validator.metrics, "stats", {}).get("target_img", [])
            parcels = [each for each in arrived if isinstance(each, _Parcel)]
            arrived[:] = [each for each in arrived if not isinstance(each, _Parcel)]
        parts = [each.images for each in parcels or [parcel]]
        self.observed.images = None if None in parts else [image for part in parts for image in part or ()]

    def _note_full_masks(self, validator: Any, original: Any, *values: Any, **named: Any) -> Any:
        """Unless it saves them, it makes masks at a quarter of the size. So note how to make the ones it would save."""
        from ultralytics.utils import ops

        coarse, self._full_masks = getattr(validator, "process", None), {}
        if coarse is None or coarse is getattr(ops, "process_mask_native", coarse):
            return original(*values, **named)

        def noting(*ingredients: Any, **more: Any) -> Any:
            masks = coarse(*ingredients, **more)
            self._full_masks[id(masks)] = lambda: ops.process_mask_native(*ingredients, **more)
            return masks

        validator.process = noting
        try:
            return original(*values, **named)
        finally:
            validator.process = coarse

    def _scored_image(self, validator: Any, found: Side, objects: Side) -> ScoredImage:
        file, results = Path(objects["im_file"]).as_posix(), []
        if len(found["cls"]):
            make_masks = self._full_masks.get(id(found.get("masks")))
            as_saved = _as_saved(validator, found | ({"masks": make_masks()} if make_masks else {}), objects, self.task)
            pairs = zip(as_saved, found["cls"].tolist(), strict=True)
            results = [result | {"file_name": file, "category_id": int(label) + 1} for result, label in pairs]
        sides = (self._columns(objects), self._columns(found))
        return ScoredImage(file, *_gain_and_pad(objects), *sides, results)

    def _columns(self, side: Side) -> Side:
        columns = {key: as_floats(side[key]) for key in ("cls", "bboxes", "conf") if key in side}
        return columns | VALIDATOR_TASKS[self.task].captured(side)


def _gain_and_pad(objects: Side) -> tuple[tuple[float, float], tuple[float, float]]:
    """Each for x and y. In some releases an image that is stretched, as for RT-DETR, has its gain alone."""
    first, second = objects["ratio_pad"]
    (gain_y, gain_x), (left, top) = (first, second) if np.ndim(first) else ((first, second), (0, 0))
    return (float(gain_x), float(gain_y)), (float(left), float(top))


def _as_saved(validator: Any, found: Side, objects: Side, task: str) -> list[dict[str, Any]]:
    """One image's entries of predictions.json, made by the validator's own code whether or not it saves them."""
    writer, (gain, pad) = type(validator), _gain_and_pad(objects)
    is_stretched = not np.ndim(objects["ratio_pad"][0])
    wants_masks = validator.args.save_json or VALIDATOR_TASKS[task].is_saved_at_another_size
    if is_stretched or ("masks" in found and not wants_masks):
        writer = next(each for each in writer.__mro__ if each.__name__ == "DetectionValidator")
    if is_stretched:  # some releases' own code for saving these fails
        objects = objects | {"ratio_pad": ((1, 1), (0, 0))}
        found = found | {"bboxes": found["bboxes"] / found["bboxes"].new_tensor([*gain, *gain])}
    elif "masks" in found and tuple(found["masks"].shape[1:]) == tuple(objects["ori_shape"]):
        # It takes masks of the image's shape to be scaled back already, and would save them with the padding in.
        left, top = map(round, pad)
        height, width = np.multiply(objects["ori_shape"], gain[::-1]).round().astype(int)
        objects = objects | {"ratio_pad": (gain[::-1], (0, 0))}
        found = found | {
            "masks": found["masks"][:, top : top + height, left : left + width],
            "bboxes": found["bboxes"] - found["bboxes"].new_tensor([*pad, *pad]),
        }
    own, validator.jdict = validator.jdict, []
    try:
        writer.pred_to_json(validator, writer.scale_preds(validator, found, objects), objects)
        return validator.jdict
    finally:
        validator.jdict = own


def _note_arguments(validator: Any, observed: Observed) -> None:
    arguments, data_set = validator.args, validator.dataloader.dataset
    # In training, some releases validate on `val` whatever `split` says.
    splits = [each for each in (arguments.split, "val", "test") if validator.data.get(each)]
    place = getattr(data_set, "img_path", None)
    observed.split = next((each for each in splits if validator.data[each] == place), splits[0])
    observed.single_cls = bool(arguments.single_cls)
    if arguments.classes is not None:  # it passes over an index that no class has
        asked = np.ravel(arguments.classes).astype(int).tolist()
        observed.classes = [each for each in asked if observed.single_cls or 0 <= each < validator.data["nc"]]
    observed.max_det, observed.input_size = int(arguments.max_det), int(np.max(arguments.imgsz))
    observed.model_classes = len(validator.names)
    observed.sigmas = tuple(np.ravel(getattr(validator, "sigma", ())).tolist())
    if getattr(data_set, "fraction", 1) != 1:  # listed anew, since `im_files` also lacks the images that it rejected
        observed.files = [Path(each).as_posix() for each in data_set.get_img_files(place)]
