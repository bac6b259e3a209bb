"""The pytest entry point. Every test run loads it, so it imports only the options until it is asked for a suite.

For the same reason it keeps to what pytest 6.2 has, and does not evaluate its annotations.
"""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from cocoeval_bridge.core.option_values import FILE, TEXT, TRUTH_VALUE
from cocoeval_bridge.core.options import Option, Testing, declared, flag_of

if TYPE_CHECKING:
    from cocoeval_bridge.integrations.pytest.cases import Case

OPTIONS = {
    "gt": Option(None, "PATH", "The run's ground truth: data.yaml, a data set folder or COCO JSON.", FILE),
    "pred": Option(None, "PATH", "The run's predictions: results JSON, a txt folder or a run folder.", FILE),
    "record": Option(None, "PATH", "A record.json to reproduce.", FILE),
    "candidate": Option(None, "FUNCTION", "module:function to put in the engine's place.", TEXT),
    "strict": Option(False, None, "Fail on the input checks' notes too.", TRUTH_VALUE),
    **declared(Testing),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cocoeval", "a test suite from a detection run (each option is also an ini key)")
    for name, option in OPTIONS.items():
        is_flag, text = option.metavar is None, option.help.replace("%", "%%")
        form: dict[str, Any] = {"action": "store_true"} if is_flag else {"metavar": option.metavar}
        group.addoption(f"--{_key(name).replace('_', '-')}", help=text, **form)
        kind: Any = "bool" if is_flag else "string"
        parser.addini(_key(name), option.help, kind)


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
        if self.outcome == "skipped":
            pytest.skip(self.message)
        if self.outcome != "passed":
            pytest.fail(self.message, pytrace=False)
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
            from cocoeval_bridge.integrations.pytest.cases import cases

            kept["cocoeval_cases"] = cases(settings)
    return kept["cocoeval_cases"]


def _key(name: str) -> str:
    """In the ini file; the flag has dashes. What is on by default is turned off: `cache` has `cocoeval_no_cache`."""
    return "cocoeval" + flag_of(name, OPTIONS[name])[1:].replace("-", "_")


def _settings(config: pytest.Config) -> dict[str, Any]:
    """The command line's, over the ini file's. The ini file's suite stays out when particular tests are named."""
    given = {name: config.getoption(_key(name)) for name in OPTIONS}
    if config.getoption("file_or_dir") and not any(given.values()):
        return {}
    settings: dict[str, Any] = {}
    for name, option in OPTIONS.items():
        folder = config.invocation_params.dir if given[name] or config.inipath is None else config.inipath.parent
        if value := given[name] or config.getini(_key(name)):
            settings[name] = folder / value if option.parser.takes_path else value
            if option.default is True:  # its flag turns it off
                settings[name] = False
    if ("gt" in settings) != ("pred" in settings) or (settings and not settings.keys() & {"gt", "record"}):
        raise pytest.UsageError("Give --cocoeval-gt and --cocoeval-pred together, or --cocoeval-record.")
    if "gt" not in settings and (ignored := [name for name in settings if name not in ("record", "strict", "cache")]):
        raise pytest.UsageError(f"{_key(ignored[0])} would be ignored: a record brings its own options.")
    return settings
