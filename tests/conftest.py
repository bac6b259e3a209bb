import json
import os
import shutil
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from devtools import tiny_models
from hypothesis import HealthCheck, settings
from support import FIXTURES, SHARED, Dataset
from typer.testing import CliRunner

from cocoeval_bridge.audit.adapters import ULTRALYTICS_OFFLINE
from cocoeval_bridge.cli.main import app
from cocoeval_bridge.integrations.ultralytics.staging import stage_settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--fail-on-missing",
        action="store_true",
        help="fail a test that would skip for lack of ../shared, a browser, LaTeX, an old pytest or another scorer",
    )


@pytest.fixture(scope="session")
def missing(pytestconfig):
    """Call it with the reason when something that a test needs is not installed."""
    return pytest.fail if pytestconfig.getoption("--fail-on-missing") else pytest.skip


@pytest.fixture(scope="session", autouse=True)
def offline_ultralytics(tmp_path_factory):
    os.environ.update(
        ULTRALYTICS_OFFLINE, YOLO_CONFIG_DIR=str(stage_settings(tmp_path_factory.mktemp("ultralytics") / "settings"))
    )
    os.environ["COCOEVAL_BRIDGE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("COCOEVAL_BRIDGE_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def data(missing):
    if not (SHARED / "data").is_dir():
        missing("the real runs in ../shared/data are not here")
    return SHARED / "data"


@pytest.fixture
def shapes(tmp_path):
    """A copy of the demo run, free to be spoiled."""
    return Dataset(Path(shutil.copytree(FIXTURES / "shapes", tmp_path / "shapes")))


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Call it with one of `tiny_models.KINDS`."""

    @cache
    def model(kind):
        folder = tmp_path_factory.mktemp(kind)
        return tiny_models.train(*tiny_models.untrained(folder, kind), folder, kind)

    return model


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli():
    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        return Ran(result.exit_code, result.stdout, result.stderr)

    return run
