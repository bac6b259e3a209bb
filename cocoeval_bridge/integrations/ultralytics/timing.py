"""How a validation's latency varies, and what it was measured on. Ultralytics itself keeps only the sum."""

import statistics
import time
from typing import Any

import torch


class Stopwatch:
    """Its `on_val_start` is a callback. It times each batch from the start of preprocessing to the end of NMS."""

    def __init__(self) -> None:
        self._validator: Any = None
        self._started = 0.0
        self._milliseconds: list[float] = []  # for an image of each batch

    def on_val_start(self, validator: Any) -> None:
        self._validator, preprocess, postprocess = validator, validator.preprocess, validator.postprocess

        def start(*values: Any, **named: Any) -> Any:
            self._started = self._now()
            return preprocess(*values, **named)

        def stop(*values: Any, **named: Any) -> Any:
            by_image = postprocess(*values, **named)
            self._milliseconds.append(1000 * (self._now() - self._started) / max(len(by_image), 1))
            return by_image

        validator.preprocess, validator.postprocess = start, stop

    def conditions(self) -> dict[str, Any]:
        """Fields of a `ModelCard`."""
        from ultralytics.utils.torch_utils import get_cpu_info

        device, times = self._validator.device, self._milliseconds
        names = {"cuda": lambda: torch.cuda.get_device_name(device), "cpu": lambda: f"CPU ({get_cpu_info()})"}
        return {
            "device": names[device.type]() if device.type in names else device.type,
            "batch": self._validator.dataloader.batch_size,
            "latency_std_ms": statistics.stdev(times) if len(times) > 1 else None,
        }

    def _now(self) -> float:
        if self._validator.device.type == "cuda":
            torch.cuda.synchronize(self._validator.device)
        return time.perf_counter()
