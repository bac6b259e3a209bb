import json
import os
import signal
import subprocess
import sys
import time
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import psutil
import pytest
from devtools import filtered, hurtful, turned
from support import assert_same_arrays, workload

import cocoeval_bridge as cb
from cocoeval_bridge.benchmarks import chosen_grid, official_grid
from cocoeval_bridge.core.options import checked
from cocoeval_bridge.reference import capacity, official, shards
from cocoeval_bridge.reference.filters import kept_rows
from cocoeval_bridge.reference.official import official_result
from cocoeval_bridge.reference.pool import Pool


@pytest.mark.parametrize("task", ["bbox", "segm", "keypoints"])
def test_sharded_plain_and_textbook_are_equal(task):
    for seed in range(40):
        truth, results, loading, scoring = hurtful.make(seed, task)
        run, grid = cb.load(truth, results, **loading), chosen_grid(checked(scoring), task, "coco")
        expected = hurtful.textbook(truth, results, task, loading.get("sigmas"), **scoring).eval
        assert_same_arrays(official_result(run, grid, "sharded"), expected)
        assert_same_arrays(official_result(run, grid, "plain"), expected)


@pytest.fixture
def three_workers(monkeypatch):
    with Pool(3, keep_one=False) as pool:
        monkeypatch.setattr(official, "workers_for", lambda run: nullcontext(pool))
        yield


@pytest.mark.parametrize("classes", [1, 7])
def test_worker_processes_give_the_textbook_result(classes, three_workers):
    truth, results = workload(classes=classes)
    run = cb.load(truth, results)
    grid = official_grid("bbox", "coco")
    assert sum(len(each.parts) or 1 for each in shards.plan(run, grid, *kept_rows(run, grid), 3)) >= 7
    for mode in ("sharded", "plain"):
        assert_same_arrays(official_result(run, mode=mode), hurtful.textbook(truth, results).eval)


@pytest.mark.parametrize("task", ["bbox", "segm", "keypoints"])
def test_a_class_cut_by_image_gives_the_textbook_result(task, three_workers):
    """Runs this small have parts with no object, and scores that tie across parts."""
    parts = []
    for seed in range(40):
        truth, results, loading, scoring = hurtful.make(seed, task)
        run, grid = cb.load(truth, results, **loading), chosen_grid(checked(scoring), task, "coco")
        parts += [part for each in shards.plan(run, grid, *kept_rows(run, grid), 3) for part in each.parts]
        expected = hurtful.textbook(truth, results, task, loading.get("sigmas"), **scoring).eval
        assert_same_arrays(official_result(run, grid), expected)
    assert any(not len(part.objects) for part in parts) and any(not len(part.detections) for part in parts)


@pytest.mark.parametrize(("cores", "free_bytes", "expected"), [(1, 1e12, 1), (64, 1e12, 14), (64, 9e8, 5), (64, 0, 1)])
def test_cores_work_and_memory_limit_the_workers(cores, free_bytes, expected, monkeypatch):
    """30 classes of 10,000 rows are work for 14, and each beyond the first takes 100 MB of half the free memory."""
    run = cb.load(*workload(classes=30))
    rows = run.detections.take(np.zeros(300_000, np.int64))
    run = replace(
        run.take(np.zeros(0, np.int64), np.zeros(0, np.int64)), detections=replace(rows, label=np.arange(300_000) % 30)
    )
    monkeypatch.setattr(capacity, "usable_cores", lambda: cores)
    monkeypatch.setattr(capacity, "free_memory", lambda: free_bytes)
    assert capacity.worker_count(run) == expected


def test_a_containers_limit_counts_as_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(capacity, "CONTAINER_LIMITS", [tmp_path / "limit", tmp_path / "absent"])
    (tmp_path / "limit").write_text("max\n")
    assert capacity.free_memory() > 10**6
    (tmp_path / "limit").write_text("1000000\n")
    assert capacity.free_memory() < 10**6


@pytest.mark.parametrize("benchmark", ["lvis", "lvis-fixed", "visdrone", "dota", "coco"])
def test_a_subclass_of_cocoeval_gives_the_same_when_cut_by_image(benchmark, three_workers):
    make = {"visdrone": filtered.for_visdrone, "dota": turned.make, "coco": turned.make}
    for seed in range(25):
        truth, results, loading, _ = make.get(benchmark, lambda seed: filtered.for_lvis(seed, "bbox"))(seed)
        run = cb.load(truth, results, benchmark=benchmark, **loading)
        for cut, plain in zip(official_result(run).curves, official_result(run, mode="plain").curves, strict=True):
            np.testing.assert_array_equal(cut, plain)


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    for name, content in zip(
        ("gt.json", "dt.json"), workload(images=60, classes=1, objects=300, detections=300, even=True), strict=True
    ):
        (folder / name).write_text(json.dumps(content))
    return folder


@pytest.fixture
def at_work(long_run):
    """A `verify` process and its workers, once they have started."""
    command = [sys.executable, "-m", "cocoeval_bridge", "verify", "gt.json", "dt.json", "--max-dets", "300"]
    with subprocess.Popen(command, cwd=long_run, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        while not (workers := psutil.Process(process.pid).children()) or workers[0].cpu_times().user < 0.5:
            assert process.poll() is None
            time.sleep(0.05)
        yield process, psutil.Process(process.pid).children()
        process.kill()


def test_a_dead_worker_ends_the_run_with_no_verdict(at_work, cache_folder):
    process, workers = at_work
    workers[0].kill()
    out, err = process.communicate(timeout=120)
    assert (process.returncode, out) == (2, "")
    assert "worker ended" in err and "Traceback" not in err
    assert not any(each.is_running() for each in workers) and not list(cache_folder.iterdir())


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_ctrl_c_ends_the_workers_too(at_work):
    process, workers = at_work
    process.send_signal(signal.SIGINT)
    out, err = process.communicate(timeout=120)
    assert (process.returncode, out) == (130, "")
    assert "Interrupted" in err and "Traceback" not in err
    assert not any(each.is_running() for each in workers)


def test_a_script_needs_no_main_guard_and_its_folder_is_not_imported(tmp_path):
    for name, content in zip(("gt.json", "dt.json"), workload(images=120), strict=True):
        (tmp_path / name).write_text(json.dumps(content))
    (tmp_path / "msgspec.py").write_text("raise SystemExit('imported from the data folder')")
    script = tmp_path / "code" / "check.py"
    script.parent.mkdir()
    script.write_text("import cocoeval_bridge as cb\nprint(cb.verify(cb.load('gt.json', 'dt.json')).verdict)\n")
    assert subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True).stdout == "agree\n"
