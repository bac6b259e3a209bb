"""The pytest entry point. Every test run loads it, so it imports nothing of ours until asked for a suite.

For the same reason it keeps to what pytest 6.2 has, and does not evaluate its annotations.
"""

from __future__ import annotations

from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

PATHS = {
    "gt": "the run's ground truth: data.yaml, a data set folder or COCO JSON",
    "pred": "the run's predictions: results JSON, a txt folder or a run folder",
    "record": "a record.json to reproduce",
    "subset": "a file that lists the images to score",
    "pred_names": "the model's own class list",
}
VALUES = {
    "candidate": "module:function to put in the engine's place",
    "expect": "claims to test, such as AP=37.3,AP50=52.6",
    **{
        name: f"as `cocoeval-bridge verify --{name.replace('_', '-')}`"
        for name in (
            "task", "split", "max_dets", "iou", "category_ids", "image_ids", "score_column", "sigmas", "area_factor",
            "accept", "convention", "device", "atol",
        )
    },
}  # fmt: skip
FLAGS = {"strict": "fail on the input checks' notes too", "no_cache": "recompute pycocotools' result"}
Case = tuple[str, str, str]  # name, outcome (passed, failed or skipped), message


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cocoeval", "a test suite from a detection run (each option is also an ini key)")
    for name, text in (PATHS | VALUES | FLAGS).items():
        flag = f"--cocoeval-{name.replace('_', '-')}"
        form: dict[str, Any] = {"action": "store_true"} if name in FLAGS else {"metavar": name.upper()}
        group.addoption(flag, help=text, **form)
        kind: Any = "bool" if name in FLAGS else "string"
        parser.addini(f"cocoeval_{name}", text, kind)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Under xdist the controller scores, once, and each worker gets the outcomes."""
    node.workerinput["cocoeval_cases"] = _cases(node.config)


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if isinstance(collector, pytest.Session) and report.passed and _cases(collector.config):
        report.result.append(Suite.from_parent(collector, name="cocoeval", nodeid="cocoeval"))


class Suite(pytest.Collector):
    def collect(self) -> Any:
        return [
            Outcome.from_parent(self, name=name, outcome=outcome, message=message)
            for name, outcome, message in _cases(self.config)
        ]


class Outcome(pytest.Item):
    def __init__(self, *, outcome: str, message: str, **node: Any) -> None:
        super().__init__(**node)
        self.outcome, self.message = outcome, message

    def runtest(self) -> None:
        if self.outcome != "passed":
            (pytest.skip if self.outcome == "skipped" else partial(pytest.fail, pytrace=False))(self.message)
        self.add_report_section("call", "cocoeval", self.message)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.config.rootpath, 0, f"cocoeval {self.name}"


def _cases(config: pytest.Config) -> list[Case]:
    if hasattr(config, "workerinput"):
        return config.workerinput.get("cocoeval_cases", [])
    kept = vars(config)
    if "cocoeval_cases" not in kept:
        kept["cocoeval_cases"] = []
        if settings := _settings(config):
            from cocoeval_bridge.integrations.pytest_cases import cases

            kept["cocoeval_cases"] = cases(settings)
    return kept["cocoeval_cases"]


def _settings(config: pytest.Config) -> dict[str, Any]:
    """The command line's, over the ini file's. The ini file's suite stays out when particular tests are named."""
    given = {name: config.getoption(f"cocoeval_{name}") for name in PATHS | VALUES | FLAGS}
    if config.getoption("file_or_dir") and not any(given.values()):
        return {}
    settings: dict[str, Any] = {}
    for name, value in given.items():
        folder = config.invocation_params.dir if value or config.inipath is None else config.inipath.parent
        if value := value or config.getini(f"cocoeval_{name}"):
            settings[name] = folder / value if name in PATHS else value
    if ("gt" in settings) != ("pred" in settings) or (settings and not settings.keys() & {"gt", "record"}):
        raise pytest.UsageError("Give --cocoeval-gt and --cocoeval-pred together, or --cocoeval-record.")
    return settings
