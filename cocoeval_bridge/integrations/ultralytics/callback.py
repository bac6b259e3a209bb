"""The check as a callback on a user's own `model.val()` or `model.train()`."""

import pickle
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cocoeval_bridge.core.findings import InputError, refusal
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.progress import silent
from cocoeval_bridge.integrations.ultralytics.capture import EVENTS, Capture
from cocoeval_bridge.integrations.ultralytics.observed import require_ultralytics
from cocoeval_bridge.integrations.ultralytics.replay import explain_observed
from cocoeval_bridge.integrations.ultralytics.tasks import task_for
from cocoeval_bridge.report.console import Screen
from cocoeval_bridge.report.terminal import show_explanation
from cocoeval_bridge.workflows.explain import Explanation

Outcome = Explanation | InputError | None


class Callback:
    """After each validation, the final one of a training included, prints the explanation and the verdict.

    Whatever goes wrong is printed and kept in `error`. Nothing is raised into the validation.
    """

    def __init__(self, model: Any, options: Options) -> None:
        require_ultralytics()
        self._options, self._capture = options, Capture()
        self._outcome: Outcome = None
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._mailbox: Path | None = None  # where a copy in another process leaves its outcome for the original
        for event in (*EVENTS, "on_train_start"):
            model.add_callback(event, getattr(self, event))

    @property
    def explanation(self) -> Explanation | None:
        """Of the latest validation."""
        return outcome if isinstance(outcome := self._latest(), Explanation) else None

    @property
    def error(self) -> InputError | None:
        """Why the latest validation has no explanation."""
        return outcome if isinstance(outcome := self._latest(), InputError) else None

    def __getstate__(self) -> dict[str, Any]:
        """Multi-GPU training pickles the callbacks, and runs a copy on each rank."""
        if self._mailbox is None:
            self._folder = tempfile.TemporaryDirectory(prefix="bridge-attach-")
            self._mailbox = Path(self._folder.name, "outcome.pickle")
        return vars(self) | {"_capture": Capture(), "_outcome": None, "_folder": None}

    def on_train_start(self, trainer: Any) -> None:
        """Some releases' RT-DETR trainer does not hand its callbacks to its validator."""
        with self._contained(is_quiet=True):
            for event in EVENTS:
                if (own := getattr(self, event)) not in trainer.validator.callbacks[event]:
                    trainer.validator.add_callback(event, own)

    def on_val_start(self, validator: Any) -> None:
        if not validator.training:
            self._latest()  # empties the mailbox
            self._outcome = None
        with self._contained(is_quiet=validator.training):
            self._capture.observed = None
            self._capture.task = task_for(validator.args.task, self._options["task"])
            self._capture.on_val_start(validator)

    def on_val_end(self, validator: Any) -> None:
        with self._contained():
            self._capture.on_val_end(validator)
            observed, self._capture.observed = self._capture.observed, None
            if observed is None:
                return
            data = validator.data.get("yaml_file") or validator.args.data
            run, options = observed.load(data, observed.split, self._options)
            self._keep(explanation := explain_observed(observed, run, options, silent))
            show_explanation(Screen(), explanation)

    @contextmanager
    def _contained(self, is_quiet: bool = False) -> Iterator[None]:
        try:
            yield
        except Exception as fault:
            if is_quiet:  # nothing is checked before the final validation, so nothing has failed
                return
            message = f"The check stopped with {type(fault).__name__}: {fault}. The validation itself is not affected."
            error = fault if isinstance(fault, InputError) else refusal("check-failed", message)
            self._keep(error)
            with suppress(Exception):
                Screen(stderr=True).findings(error.findings)

    def _keep(self, outcome: Outcome) -> None:
        self._outcome = outcome
        if self._mailbox and not self._folder:
            with suppress(Exception):  # the original may be gone, or on another machine
                self._mailbox.write_bytes(pickle.dumps(outcome))

    def _latest(self) -> Outcome:
        if self._folder and self._mailbox and self._mailbox.exists():
            self._outcome = pickle.loads(self._mailbox.read_bytes())
            self._mailbox.unlink()
        return self._outcome
