"""A folder of output is written whole or not at all, and never over a file that is not ours."""

import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FIXTURES, Dataset, tree_bytes

import cocoeval_bridge as cb
from cocoeval_bridge.reference import cache
from cocoeval_bridge.workflows import outputs, record

HISTORY = "epoch,train/box_loss,metrics/mAP50(B),metrics/mAP50-95(B),val/box_loss\n1,2,.3,.2,2\n2,1,.5,.3,1\n"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("verify", "methods.tex"),
        ("score", "summary.csv"),
        ("convert", "predictions.json"),
        ("explain", "waterfall.pdf"),
        ("report", "figures/errors.png"),
        ("compare", "comparison.tex"),
        ("audit", "audit.json"),
        ("history", "history.png"),
    ],
)
def test_no_command_replaces_a_users_file_or_an_edited_one(shapes, cli, out, command, name):
    inputs = {
        "compare": [*shapes.pair, shapes.json, "--bootstrap", 5],
        "audit": ["faster-coco-eval"],
        "history": [shapes.write("results.csv", HISTORY)],
    }.get(command, shapes.pair)

    def assert_refused(saying):
        (out / name).write_text("mine")
        before, ran = tree_bytes(out), cli(command, *inputs, "--out", out)
        assert ran.status == 2 and f"{out / name} ({saying})" in ran.err and tree_bytes(out) == before

    (out / name).parent.mkdir(parents=True)
    assert_refused("not known as ours")
    (out / name).rename(out / "kept")
    assert cli(command, *inputs, "--out", out).status == 0
    assert_refused("edited since")
    assert (out / "kept").read_text() == "mine"


@pytest.mark.parametrize(
    "make", [Path.mkdir, lambda path: path.symlink_to("elsewhere"), lambda path: path.symlink_to(path)]
)
def test_nor_a_folder_or_a_link_of_that_name(shapes, cli, out, make):
    out.mkdir()
    make(out / "summary.csv")
    assert cli("score", *shapes.pair, "--out", out).status == 2
    assert [each.name for each in out.iterdir()] == ["summary.csv"]


def test_a_rerun_replaces_its_output_and_leaves_nothing_of_the_last(shapes, cli, out, tmp_path):
    assert cli("report", *shapes.pair, "--claimed", "0.5", "--precision", "0.8", "--out", out).status == 0
    (out / "figures/waterfall.pdf").write_text("touched up")
    assert "waterfall.pdf (edited since)" in cli("report", *shapes.pair, "--out", out).err
    (out / "figures/waterfall.pdf").rename(out / "mine.pdf")
    for folder in (out, tmp_path / "clean"):
        assert cli("report", *shapes.pair, "--out", folder).status == 0
    assert tree_bytes(out).keys() - tree_bytes(tmp_path / "clean").keys() == {Path("mine.pdf")}


def test_outputs_share_a_folder_but_none_is_changed_in_part(shapes, cli, out):
    commands = ("score", "verify", "explain", "convert", "verify")
    assert [cli(command, *shapes.pair, "--out", out).status for command in commands] == [0] * 5
    before, ran = tree_bytes(out), cli("score", *shapes.pair, "--out", out)
    assert ran.status == 2 and "earlier verification" in ran.err and tree_bytes(out) == before


def test_an_input_is_neither_replaced_nor_removed(shapes, cli, out):
    assert cli("convert", *shapes.pair, "--out", out).status == 0
    before, ran = tree_bytes(out), cli("convert", out / "ground_truth.json", "--out", out)
    assert ran.status == 2 and "is an input" in ran.err and tree_bytes(out) == before
    outputs.write_outputs(out, {"conversion": {"other.json": "[]"}}, others=[out / "predictions.json"])
    assert sorted(each.name for each in out.glob("[!.]*")) == ["other.json", "predictions.json"]


def test_a_manifest_cannot_have_other_files_removed(out, tmp_path):
    outputs.write_outputs(out, {"score": {"a": "same"}})
    (tmp_path / "mine").write_text("same")
    (out / "link").symlink_to(tmp_path)
    checksum = json.loads((out / outputs.MANIFEST).read_text())["score"]["a"]
    names = ("../mine", str(tmp_path / "mine"), "link/mine", "nul\0")
    (out / outputs.MANIFEST).write_text(json.dumps({"score": dict.fromkeys(names, checksum)}))
    outputs.write_outputs(out, {"score": {"b": ""}})
    assert (tmp_path / "mine").read_text() == "same"


@pytest.mark.parametrize("has_earlier", [False, True])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_at_any_step_leaves_the_folder_as_it_was(tmp_path, monkeypatch, has_earlier, error):
    out = tmp_path / "new/out"
    if has_earlier:
        outputs.write_outputs(out, {"score": {"a": "old", "stale/b": "old"}})
    before, steps_left = tree_bytes(tmp_path), 0

    def failing(real):
        def step(*arguments):
            nonlocal steps_left
            steps_left -= 1
            if steps_left == 0:
                raise error
            return real(*arguments)

        return step

    monkeypatch.setattr(Path, "rename", failing(Path.rename))
    monkeypatch.setattr(outputs, "_write", failing(outputs._write))
    for failing_step in range(1, 10 if has_earlier else 7):
        steps_left = failing_step
        with pytest.raises((cb.InputError, KeyboardInterrupt)):
            outputs.write_outputs(out, {"score": {"a": "new", "deep/c": "new"}})
        assert tree_bytes(tmp_path) == before
    outputs.write_outputs(out, {"score": {"a": "new", "deep/c": "new"}})
    assert (out / "a").read_text() == "new" and not (out / "stale").exists()


def test_runs_at_once_take_turns(out):
    def write(number):
        outputs.write_outputs(out, {"score": {f"{name}.csv": str(number) for name in range(40)}})

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(write, range(18)))
    assert len({each.read_text() for each in out.glob("*.csv")}) == 1 and len(list(out.glob("*.csv"))) == 40


def test_trimming_the_cache_spares_other_files(shapes, cache_folder, monkeypatch):
    (cache_folder / "notes.cocoeval.txt").write_bytes(b"x" * 3_000_000)
    monkeypatch.setattr(cache, "MAX_BYTES", 1_500_000)
    cb.verify(cb.load(*shapes.pair))
    assert (cache_folder / "notes.cocoeval.txt").exists()


@pytest.fixture(scope="module")
def with_crowds(tmp_path_factory):
    shapes = Dataset(Path(shutil.copytree(FIXTURES / "shapes", tmp_path_factory.mktemp("crowds") / "shapes")))
    truth = shapes.as_coco()
    for each in truth["annotations"][::7]:
        each["iscrowd"] = 1
    shapes.write("gt.json", truth)
    shapes.write("subset.txt", "\n".join(f"{number:03d}.png" for number in range(3, 19)))
    shapes.write("model.names", "square\ntriangle\ndisc\n")
    return shapes


READING = {
    "subset": st.just("subset.txt"),
    "pred_names": st.just("model.names"),
    "category_ids": st.just("one-based"),
    "image_ids": st.sampled_from(["id", "name"]),
    "accept": st.just(["class-order", "unknown-image"]),
}
SCORING = {
    "max_dets": st.sampled_from([[2], [1, 5, 300]]),
    "iou": st.sampled_from([[0.5], [0, 1 / 3, 1.0]]),
    "reference": st.just("plain"),
    "cache": st.booleans(),
    "bootstrap": st.just(6),
    "seed": st.sampled_from([3, 2**53]),
    "expect": st.just("AP=12.5"),
}
WITH_THE_ENGINE = {"class_agnostic": st.booleans(), "convention": st.sampled_from(["voc07", "ultralytics", "raw"])}
WITH_A_CANDIDATE = {"crowds": st.booleans(), "atol": st.sampled_from([0, 1.0, float("inf")])}
CANDIDATE = {"candidate": st.just("pycocotools.cocoeval:COCOeval")}


@settings(max_examples=60)
@given(
    st.sampled_from(["data.yaml", "gt.json"]),
    st.fixed_dictionaries({}, optional=READING),
    st.fixed_dictionaries({}, optional=SCORING | WITH_THE_ENGINE)
    | st.fixed_dictionaries(CANDIDATE, optional=SCORING | WITH_A_CANDIDATE),
)
def test_any_record_that_is_written_reproduces(with_crowds, truth, reading, verifying):
    if "bootstrap" not in verifying:
        verifying.pop("seed", None)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(with_crowds.root)
        run = cb.load(truth, "runs/detect/val", **reading)
    cb.save(cb.verify(run, **verifying), with_crowds.root / "out")
    cb.reproduce(with_crowds.root / "out").assert_holds()


@pytest.mark.skipif(os.name == "nt", reason="needs links")
@pytest.mark.parametrize("kind", ["working folder", "linked folder", "dots after a link"])
def test_a_record_finds_the_files_that_were_read(shapes, tmp_path, monkeypatch, kind):
    names = "names: [square, triangle, disc]"
    (tmp_path / "store/cfg").mkdir(parents=True)
    (tmp_path / "store/cfg/by_cwd.yaml").write_text(f"path: images\nval: val\n{names}")
    (tmp_path / "store/cfg/by_link.yaml").write_text(f"val: ../images/val\n{names}")
    (tmp_path / "store/images/val").mkdir(parents=True)
    (tmp_path / "store/gt.json").write_text(json.dumps(shapes.as_coco()))
    (shapes.root / "cfg").symlink_to(tmp_path / "store/cfg")
    truth = {"working folder": "../store/cfg/by_cwd.yaml", "linked folder": "cfg/by_link.yaml"}.get(
        kind, "cfg/../gt.json"
    )
    monkeypatch.chdir(shapes.root)
    cb.save(cb.verify(cb.load(truth, shapes.json)), tmp_path / "out")
    monkeypatch.chdir(tmp_path / "out")
    cb.reproduce(".").assert_holds()


def test_a_run_that_lost_its_crowds_to_a_candidate_reproduces(with_crowds, out):
    first = cb.verify(cb.load(with_crowds.root / "gt.json", with_crowds.json), "faster-coco-eval", crowds=False)
    cb.save(cb.verify(first.run), out)
    cb.reproduce(out).assert_holds()


def test_a_candidates_options_need_a_candidate(shapes, cli, out):
    ran = cli("verify", *shapes.pair, "--no-crowds", "--out", out)
    assert ran.status == 2 and "candidate" in ran.err and not out.exists()
    assert cli("verify", *shapes.pair, "--no-crowds", "--candidate", "faster-coco-eval").status == 0


def test_a_first_release_record_of_no_crowds_without_a_candidate_reproduces(with_crowds, out):
    cb.save(cb.verify(cb.load(with_crowds.root / "gt.json", with_crowds.json)), out)
    written = json.loads((out / "record.json").read_text())
    written["options"]["crowds"] = False  # what that release wrote, having ignored the option
    written["versions"]["cocoeval-bridge"] = "0.1.0"
    written["options_sha256"] = record.options_digest(written["options"])
    (out / "record.json").write_text(json.dumps(written))
    cb.reproduce(out).assert_holds()
