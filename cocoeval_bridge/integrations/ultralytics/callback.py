"""The check as a callback on a user's own `model.val()` or `model.train()`."""

from typing import Any

from cocoeval_bridge.core.findings import InputError, refusal
from cocoeval_bridge.core.options import Options
from cocoeval_bridge.core.progress import silent
from cocoeval_bridge.integrations.ultralytics.capture import Capture, require_ultralytics
from cocoeval_bridge.integrations.ultralytics.job import EVENTS
from cocoeval_bridge.integrations.ultralytics.replay import explain_observed
from cocoeval_bridge.integrations.ultralytics.tasks import VALIDATOR_TASKS
from cocoeval_bridge.report.console import Screen
from cocoeval_bridge.report.terminal import show_explanation
from cocoeval_bridge.workflows.explain import Explanation
from cocoeval_bridge.workflows.load import load_run


class Callback(Capture):
    """After each validation, the final one of a training included, prints the verdict and the waterfall.

    A refusal is printed and kept in `error`; it never ends the training.
    """

    def __init__(self, model: Any, options: Options) -> None:
        require_ultralytics()
        super().__init__(options["task"])
        self.options = options
        self.explanation: Explanation | None = None
        self.error: InputError | None = None
        for event in EVENTS:
            model.add_callback(event, getattr(self, event))

    def on_val_end(self, validator: Any) -> None:
        super().on_val_end(validator)
        observed, self.observed = self.observed, None
        if observed is None:
            return
        self.explanation = self.error = None
        try:
            if VALIDATOR_TASKS[self.task].is_saved_at_another_size and not validator.args.save_json:
                raise refusal("bad-option", "Ultralytics makes full-size masks only with save_json=True. Pass it.")
            options = self.options | {"split": validator.args.split or "val", "category_ids": observed.category_ids}
            run = load_run(validator.data.get("yaml_file") or validator.args.data, observed.results, options)
            self.explanation = explain_observed(observed, run, options, silent)
            show_explanation(Screen(), self.explanation)
        except InputError as error:
            self.error = error
            Screen(stderr=True).findings(error.findings)
