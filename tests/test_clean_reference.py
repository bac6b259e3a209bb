"""Whatever the caller or the environment has done to pycocotools, the official number is the real package's."""

import importlib.metadata
import json
import multiprocessing
import os
import shutil
import sys
from pathlib import Path

import psutil
import pycocotools
import pytest
from pycocotools.cocoeval import COCOeval
from support import SHAPES_AP, edit, one_image, run_program

import cocoeval_bridge as cb
from cocoeval_bridge.reference import pool
from cocoeval_bridge.testing import assert_matches_official

INSTALLED = importlib.metadata.distribution("pycocotools")
PATCH = "from pycocotools.cocoeval import COCOeval\nCOCOeval.accumulate = None\n"
SWAP = "import faster_coco_eval\nfaster_coco_eval.init_as_pycocotools()\n"
CHATTER = "import os\nprint('Welcome', end='')\nos.write(1, b'\\x80\\x05')\n"


@pytest.fixture
def fresh_worker():
    pool.close_spare()
    yield
    pool.close_spare()


def test_a_patch_in_the_callers_process_does_not_reach_it(shapes, monkeypatch, fresh_worker):
    monkeypatch.setattr(COCOeval, "accumulate", None)
    monkeypatch.setitem(sys.modules, "pycocotools", json)
    verification = cb.verify(cb.load(*shapes.pair))
    assert verification.official.stats["AP"] == SHAPES_AP and verification.pycocotools_version == INSTALLED.version


@pytest.mark.parametrize("code", [PATCH, SWAP, CHATTER], ids=["patch", "swap", "chatter"])
def test_nor_does_a_sitecustomize(shapes, code, monkeypatch, fresh_worker):
    monkeypatch.setenv("PYTHONPATH", str(shapes.write("site/sitecustomize.py", code).parent))
    assert cb.verify(cb.load(*shapes.pair)).official.stats["AP"] == SHAPES_AP


@pytest.mark.skipif(os.name == "nt", reason="needs a shell script")
@pytest.mark.parametrize(("then", "works"), [('exec "$REAL" "$@"', True), ("exit 7", False)])
def test_an_interpreter_that_prints_as_it_starts(shapes, then, works, monkeypatch, fresh_worker):
    wrapper = shapes.write("python", f"#!/bin/sh\nprintf 'loading modules'\n{then}\n")
    wrapper.chmod(0o755)
    monkeypatch.setenv("REAL", sys.executable)
    monkeypatch.setattr(sys, "executable", str(wrapper))
    if works:
        assert cb.verify(cb.load(*shapes.pair)).agrees
    else:
        with pytest.raises(cb.InputError, match=r"status 7: loading modules\."):
            cb.verify(cb.load(*shapes.pair))


@pytest.fixture
def copy_of_pycocotools(tmp_path, monkeypatch, fresh_worker):
    """A second installation, which comes first on the path."""
    home = Path(pycocotools.__file__).parents[1]
    for folder in ("pycocotools", f"pycocotools-{INSTALLED.version}.dist-info"):
        shutil.copytree(home / folder, tmp_path / "site" / folder)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    return tmp_path / "site/pycocotools", tmp_path / f"site/pycocotools-{INSTALLED.version}.dist-info"


def test_the_version_is_the_workers_own(shapes, copy_of_pycocotools, tmp_path):
    edit(
        copy_of_pycocotools[1] / "METADATA", lambda text: text.replace(f"Version: {INSTALLED.version}", "Version: 9.9")
    )
    verification = cb.verify(cb.load(*shapes.pair))
    cb.save(verification, tmp_path / "out")
    assert "pycocotools 9.9" in verification.headline() and "9.9" in (tmp_path / "out/methods.md").read_text()
    assert json.loads((tmp_path / "out/record.json").read_text())["versions"]["pycocotools"] == "9.9"


@pytest.mark.parametrize("kind", ["edited", "no metadata", "made-up metadata", "shim"])
def test_a_stand_in_is_refused_even_with_a_cached_result(shapes, copy_of_pycocotools, kind):
    package, metadata = copy_of_pycocotools
    run = cb.load(*shapes.pair)
    assert cb.verify(run).agrees
    pool.close_spare()
    if kind == "edited":
        edit(package / "cocoeval.py", lambda text: text.replace("32 ** 2", "20 ** 2"))
    elif kind == "no metadata":
        shutil.rmtree(metadata)
    else:
        (metadata / "RECORD").unlink()
        if kind == "shim":
            (package / "cocoeval.py").write_text("from faster_coco_eval import COCOeval_faster as COCOeval")
        else:
            (metadata / "INSTALLER").unlink()
    with pytest.raises(cb.InputError, match=r"reference-failed.*force-reinstall"):
        cb.verify(run)


def test_small_runs_share_one_worker_and_a_dead_one_is_replaced(shapes, fresh_worker):
    def workers():
        cb.verify(cb.load(*shapes.pair), cache=False).assert_agrees()
        return [each for each in psutil.Process().children() if any("worker.py" in word for word in each.cmdline())]

    (first,) = workers()
    assert workers() == [first]
    first.kill()
    while first.status() != psutil.STATUS_ZOMBIE:
        pass
    assert len(later := workers()) == 1 and later != [first]


def official_ap(pair):
    from cocoeval_bridge.reference.official import official_result

    return official_result(cb.load(*pair)).stats["AP"]


@pytest.mark.skipif(os.name == "nt", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_daemons_do_not_share_their_parents_worker(shapes):
    assert official_ap(shapes.pair) == SHAPES_AP
    with multiprocessing.get_context("fork").Pool(3) as children:
        assert children.map(official_ap, [shapes.pair] * 12, 1) == [SHAPES_AP] * 12
    assert official_ap(shapes.pair) == SHAPES_AP


@pytest.mark.parametrize("left", [17.31, 0.1, 33.33, 100.7, 5.05, 250.19])
def test_a_right_candidate_is_right_where_corners_round_across_a_threshold(left):
    run = cb.load(*one_image([[left, left, 21.7, 40.4]], [[left, left, 21.7, 20.2]]))
    verification = cb.verify(run, "pycocotools.cocoeval:COCOeval")
    assert verification.agrees and verification.official.stats == cb.verify(run).official.stats


def test_the_output_says_when_corners_changed_a_match(shapes, cli):
    pair = one_image([[17.31, 17.31, 21.7, 40.4]], [[17.31, 17.31, 21.7, 20.2]])
    files = [shapes.write(name, content) for name, content in zip(("gt.json", "dt.json"), pair, strict=True)]
    arguments = ("verify", *files, "--candidate", "pycocotools.cocoeval:COCOeval")
    document = cli(*arguments, "--json").json
    assert document["engine"] == document["official_on_corners"] != document["official"]
    assert "same corners" in cli(*arguments).out


@pytest.mark.parametrize("command", ["verify", "score", "explain", "report", "compare"])
@pytest.mark.parametrize("kind", ["no object", "only crowds"])
def test_there_is_no_verdict_without_a_number(shapes, cli, command, kind):
    truth = shapes.as_coco()
    truth["annotations"] = [each | {"iscrowd": 1} for each in truth["annotations"] if kind == "only crowds"]
    more = {"report": ["--out", shapes.root / "out"], "compare": [shapes.json]}.get(command, [])
    ran = cli(command, shapes.write("gt.json", truth), shapes.json, *more)
    assert (ran.status, ran.out) == (2, "") and "gt.json has nothing to find" in ran.err


def test_nor_does_an_assertion_pass_without_one():
    with pytest.raises(cb.InputError, match="nothing to find"):
        assert_matches_official(cb.load(*one_image([], [[0, 0, 9, 9]])))


def test_the_program_leaves_no_worker_behind(shapes):
    before = set(psutil.pids())
    assert run_program("verify", *shapes.pair).returncode == 0
    mine = {each.pid for each in psutil.Process().children()}
    new = (each for each in psutil.process_iter(["cmdline", "ppid"]) if each.pid not in before | mine)
    assert not [each for each in new if each.info["ppid"] == 1 and "worker.py" in " ".join(each.info["cmdline"] or ())]
