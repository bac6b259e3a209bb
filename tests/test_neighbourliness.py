"""Exit statuses, odd files, the state of the calling process, and memory."""

import gc
import json
import os
import subprocess
import sys
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pytest
import torch
from devtools import hurtful
from PIL import Image
from support import PLAIN_MAP, SHAPES_AP, assert_refused, assert_same_arrays, codes, one_image, run_program, workload
from torch.utils._python_dispatch import TorchDispatchMode

import cocoeval_bridge as cb
from cocoeval_bridge.engine import accumulate
from cocoeval_bridge.engine.columns import Columns
from cocoeval_bridge.engine.overlaps import pairs
from cocoeval_bridge.tasks import BOXES

posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX files")
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
NOT_UTF8 = os.fsdecode(b"caf\xe9") if sys.platform == "linux" else ""


@posix
@pytest.mark.parametrize(
    ("more", "status"), [((), 0), (("--json",), 0), (("--help",), 0), (("--expect", "AP=1.5"), 1), (("--iou", "x"), 2)]
)
def test_a_closed_pipe_does_not_change_the_status(shapes, more, status):
    reader, writer = os.pipe()
    os.close(reader)
    assert run_program("verify", *shapes.pair, *more, stdout=writer, stderr=writer).returncode == status
    os.close(writer)


@linux
def test_output_that_is_lost_is_no_success(shapes):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        ran = run_program("convert", *shapes.pair, "--out", shapes.root / "out", stdout=full)
    assert ran.returncode == 2 and "No space" in ran.stderr and "Traceback" not in ran.stderr


@posix
@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to(path.name)], ids=["pipe", "loop"])
@pytest.mark.parametrize(
    "name",
    ["data.yaml", "images/val/003.png", "labels/val/003.txt", "runs/detect/val/predictions.json", "out", "extra.py"],
)
def test_a_pipe_or_a_link_to_itself_is_refused_by_name(shapes, cli, name, make):
    (path := shapes.root / name).unlink(missing_ok=True)
    make(path)
    more = ("--candidate", f"{path}:f") if name == "extra.py" else ()
    ran = cli("verify", *shapes.pair, "--out", shapes.root / "out", *more)
    assert ran.status == 2 and path.name in ran.err


@linux
@pytest.mark.parametrize("command", ["verify", "convert", "explain", "report", "compare"])
def test_names_that_are_not_utf8(shapes, cli, command):
    text = shapes.as_text()
    for path in (shapes.image(3), shapes.label(3), text / "003.txt"):
        path.rename(path.with_stem(NOT_UTF8))
    root = shapes.root.rename(shapes.root.with_name(NOT_UTF8))
    predictions = [(root / "text").rename(root / NOT_UTF8)] * (2 if command == "compare" else 1)
    more = ("--bootstrap", 5) if command == "compare" else ()
    out = root.parent / "out"
    assert cli(command, root / "data.yaml", *predictions, "--out", out, *more).status == 0
    if command == "verify":
        assert cb.reproduce(out).verification.official.stats["AP"] == pytest.approx(SHAPES_AP)
        assert "caf%E9.png" in (out / "record.json").read_text()


def test_running_out_of_memory_is_a_refusal(shapes, cli, monkeypatch):
    monkeypatch.setattr(accumulate.Accumulator, "finish", lambda self: torch.empty(2**58, dtype=torch.uint8))
    ran = cli("verify", *shapes.pair)
    assert ran.status == 2 and "memory" in ran.err
    with pytest.raises(cb.InputError, match="memory"):
        cb.score(cb.load(*shapes.pair))


@posix
@pytest.mark.parametrize("fault", ["dangling", "loop", "pipe", "listed"])
def test_a_bad_file_in_train_does_not_turn_off_the_leakage_check(shapes, fault):
    (train := shapes.root / "images/train").mkdir()
    (train / "copy.png").write_bytes(shapes.image(2).read_bytes())
    if fault == "listed":
        shapes.write("train.txt", "images/train/bad.png\nimages/train/copy.png")
    elif fault == "pipe":
        os.mkfifo(train / "bad.png")
    else:
        (train / "bad.png").symlink_to("bad.png" if fault == "loop" else "gone.png")
    where = "train.txt" if fault == "listed" else "images/train"
    shapes.write("data.yaml", f"train: {where}\nval: images/val\nnames: [square, triangle, disc]")
    messages = {each.code: each.message for each in cb.load(*shapes.pair).findings}
    assert "002.png" in messages["train-val-overlap"] and "bad.png" in messages["check-incomplete"]


def test_an_absent_train_split_is_remarked_on(shapes):
    shapes.write("data.yaml", "train: images/train\nval: images/val\nnames: [square, triangle, disc]")
    run = cb.load(*shapes.pair)
    assert "check-incomplete" not in codes(run) and any("not compared" in each for each in run.source.remarks)


@pytest.mark.parametrize(("given", "classes"), [("false", 3), ("No", 3), (0, 3), (np.False_, 3), ("true", 1), (1, 1)])
def test_flags_given_as_text(shapes, given, classes):
    assert len(cb.score(cb.load(*shapes.pair), class_agnostic=given).classes) == classes


@pytest.mark.parametrize("option", [{"class_agnostic": "maybe"}, {"cache": [False]}, {"bootstrap": True}])
def test_what_is_neither_true_nor_false_is_refused(shapes, option):
    with pytest.raises(cb.InputError, match="bad-option"):
        cb.verify(cb.load(*shapes.pair), **option)


def test_a_tensor_is_never_moved_and_cast_in_one_step():
    copies = []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, operation, _, arguments=(), keywords=None):
            made = operation(*arguments, **keywords or {})
            if operation is torch.ops.aten._to_copy.default:
                copies.append((made.device != arguments[0].device, made.dtype != arguments[0].dtype))
            return made

    image = {"boxes": torch.ones(2, 4), "scores": torch.ones(2), "labels": torch.ones(2, dtype=torch.int32)}
    with Watching():
        Columns.of([image], "predictions", torch.device("meta"), BOXES)
    assert set(copies) == {(True, False), (False, True)}


@pytest.fixture
def narrow_integers(monkeypatch):
    """NumPy as it is on Windows before version 2: an integer has 32 bits unless a wider one is asked for or given."""

    def narrowed(function):
        def call(*arguments, **keywords):
            made, given = function(*arguments, **keywords), (*arguments, *keywords.values())
            is_wide = any(each is np.int64 or getattr(each, "dtype", None) == np.int64 for each in given[:1])
            is_wide |= any(each is np.int64 for each in given) or "out" in keywords
            fits = made.dtype == np.int64 and (abs(made) < 2**31).all()
            return made.astype(np.int32) if fits and not is_wide else made

        return call

    windows = types.ModuleType("numpy")
    windows.__dict__.update(vars(np), **{name: narrowed(getattr(np, name)) for name in NARROWED})
    cb.diagnose(cb.load(*workload())).errors()  # imports the modules
    for name, module in list(sys.modules.items()):
        if name.startswith("cocoeval_bridge.") and hasattr(module, "np"):
            monkeypatch.setattr(module, "np", windows)


NARROWED = ("arange", "array", "asarray", "full", "cumsum", "repeat", "tile")


@pytest.mark.parametrize("task", ["bbox", "segm", "keypoints"])
def test_where_numpys_default_integer_has_32_bits(task, narrow_integers, tmp_path):
    assert [seed for seed in range(25) if hurtful.differing_cells(seed, task)[0]] == []
    run = cb.load(*workload(images=12, task=task), task=task)
    verification = cb.verify(run, bootstrap=5)
    assert verification.agrees and verification.official.stats["AP"] > 0.05
    assert cb.explain(run, "yolov5").start > 0.05 and cb.diagnose(run).errors()["count"].sum()
    cb.convert(run, tmp_path)
    again = cb.load(tmp_path / "ground_truth.json", tmp_path / "predictions.json", task=task)
    assert_same_arrays(cb.score(again), verification.official)


def process_state():
    in_a_new_thread = ThreadPoolExecutor().submit(torch.get_num_threads).result()
    settings = (torch.get_num_threads(), in_a_new_thread, gc.isenabled(), Image.MAX_IMAGE_PIXELS, sys.stdout)
    return settings, list(sys.path), list(warnings.filters), dict(os.environ), matplotlib.rcParams["font.size"]


def test_calls_from_many_threads_leave_the_process_as_it_was(shapes, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)  # so that every image counts as huge
    data = workload(images=200)

    def work(turn):
        run = cb.load(*shapes.pair)
        cb.score(cb.load(*data))
        cb.figures.class_bars(cb.score(run))
        candidate = (f"{PLAIN_MAP}:right", "faster-coco-eval")[turn % 2]
        return cb.verify(run, candidate, bootstrap=3).agrees

    work(0), work(1)  # libraries add warning filters as they are imported
    before, interval = process_state(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert all(threads.map(work, range(12)))
    finally:
        sys.setswitchinterval(interval)
    assert process_state() == before


def test_a_candidate_imports_its_neighbours_without_staying_on_the_path(shapes):
    shapes.write("code/neighbour_of_mine.py", PLAIN_MAP.read_text())
    file = shapes.write("code/mine.py", "def f(*a):\n    import neighbour_of_mine as n\n    return n.right(*a)")
    assert cb.verify(cb.load(*shapes.pair), f"{file}:f").agrees and str(file.parent) not in sys.path


def test_torchs_own_threads_stay_idle_whenever_the_engine_works(shapes, monkeypatch):
    seen, add = set(), accumulate.Accumulator.add
    monkeypatch.setattr(accumulate.Accumulator, "add", lambda *given: (seen.add(torch.get_num_threads()), add(*given)))
    run = cb.load(*shapes.pair)
    cb.verify(run, bootstrap=5)
    cb.diagnose(run).errors()
    assert seen == {1}


@pytest.mark.parametrize("task", ["bbox", "segm", "keypoints"])
def test_matching_a_few_ranks_at_a_time_changes_nothing(task, monkeypatch):
    def scored():
        runs = [(cb.load(*case[:2], **case[2]), case[3]) for case in (hurtful.make(seed, task) for seed in range(30))]
        as_trainer = {"convention": "yolov5", "max_dets": None}
        return [cb.score(run, **scoring | more) for run, scoring in runs for more in ({}, as_trainer)]

    at_once, rounds = scored(), []
    count = pairs.PairCounter.__init__

    def barely_room(self, block):
        count(self, block)
        self._room = len(block.objects)
        rounds.append(block)

    monkeypatch.setattr(pairs.PairCounter, "__init__", barely_room)
    for one, other in zip(scored(), at_once, strict=True):
        assert_same_arrays(one, other)
    assert len(rounds) > 3 * len(at_once)


def peak_megabytes(folder, pair, *arguments):
    """Of the largest process of a command, above what the demo takes."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peaks = []
    for data in (one_image([[0, 0, 9, 9]], [[0, 0, 9, 9]]), pair):
        for name, content in zip(("gt.json", "dt.json"), data, strict=True):
            (folder / name).write_text(json.dumps(content))
        command = [sys.executable, "-c", script, sys.executable, "-m", "cocoeval_bridge", *arguments]
        peaks.append(int(subprocess.check_output([*command, "gt.json", "dt.json"], cwd=folder)) / 1024)
    return peaks[1] - peaks[0]


@linux
@pytest.mark.parametrize(
    "command", [("verify", "--bootstrap", "20"), ("report", "--out", "out")], ids=lambda each: each[0]
)
def test_classes_without_objects_take_little_memory(tmp_path, command):
    boxes = [[30 * place, 0, 20, 20] for place in range(20)]
    truth, results = one_image(boxes, boxes, classes=20_000)
    del truth["annotations"][0]["area"]  # a repair, so that pycocotools also gets the files as they are
    assert peak_megabytes(tmp_path, (truth, results), *command) < 500


@linux
@pytest.mark.parametrize(("count", "convention"), [(10_000, "coco"), (2_000, "ultralytics")])
def test_a_heap_of_boxes_takes_little_memory(tmp_path, count, convention):
    heap = [[10, 10, 50, 50]] * count
    assert peak_megabytes(tmp_path, one_image(heap, heap), "score", "--convention", convention) < 500


def test_a_note_that_would_take_too_long_says_so(shapes, cli):
    heap = [[10, 10, 50, 50]] * 1000
    files = [shapes.write(name, each) for name, each in zip(("a.json", "b.json"), one_image(heap, heap), strict=True)]
    ran = cli("score", *files)
    assert ran.status == 0 and "check-incomplete" in ran.out and "cuts 900 detections" in ran.out


@posix
def test_a_broken_link_to_a_folder_is_never_passed_over(shapes):
    (shapes.root / "images/train").mkdir()
    (shapes.root / "images/train/a.png").write_bytes(b"")
    (shapes.root / "images/train/night").symlink_to("unmounted")
    shapes.write("data.yaml", "train: images/train\nval: images/val\nnames: [square, triangle, disc]")
    assert "check-incomplete" in codes(cb.load(*shapes.pair))
    (shapes.root / "images/val/night").symlink_to("unmounted")
    assert_refused("missing-file", *shapes.pair, mentions=["val/night"])


def test_a_train_list_is_read_to_its_end_however_many_files_are_missing(shapes):
    shapes.write("train.txt", "".join(f"gone/{number}.png\n" for number in range(99)) + "images/val/002.png")
    shapes.write("data.yaml", "train: train.txt\nval: images/val\nnames: [square, triangle, disc]")
    assert {"train-val-overlap", "check-incomplete"} <= codes(cb.load(*shapes.pair))


@linux
def test_an_input_redirected_from_a_file(shapes):
    truth = shapes.as_coco()
    truth["annotations"][0]["id"] = 0  # a repair, so that a worker opens the files too
    with shapes.json.open() as results:
        ran = run_program("verify", shapes.write("gt.json", truth), "/dev/stdin", stdin=results)
    assert ran.returncode == 0 and "plain pycocotools prints AP" in ran.stdout


@pytest.mark.parametrize("code", ["import pytest\npytest.importorskip('absent')", "def f(*_): raise GeneratorExit"])
def test_whatever_a_candidate_raises_is_no_disagreement(shapes, cli, code):
    assert cli("verify", *shapes.pair, "--candidate", f"{shapes.write('mine.py', code)}:f").status == 2


@pytest.mark.parametrize("command", ["reproduce", "history"])
def test_a_name_too_long_to_be_a_file(cli, command):
    assert cli(command, "x" * 300).status == 2
