"""Intervals, comparisons, tables, claims, records and the cache."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from devtools import hurtful
from devtools import shapes as drawn
from support import FIXTURES, SHAPES_AP, edit, workload

import cocoeval_bridge as cb
from cocoeval_bridge.core.process_state import warnings_ignored
from cocoeval_bridge.core.summary import class_mean
from cocoeval_bridge.engine.resampling import Resampler
from cocoeval_bridge.reference import cache
from cocoeval_bridge.reference.pool import Pool
from cocoeval_bridge.reference.process import Installation


def with_images_repeated(truth, results, ids):
    """`ids` in turn become images 1, 2, ..."""

    def copied(rows, key):
        return [each | {key: new} for new, old in enumerate(ids, 1) for each in rows if each[key] == old]

    annotations = [each | {"id": number} for number, each in enumerate(copied(truth["annotations"], "image_id"), 1)]
    return truth | {"images": copied(truth["images"], "id"), "annotations": annotations}, copied(results, "image_id")


@pytest.mark.parametrize("task", ["bbox", "segm", "keypoints"])
def test_a_replicate_equals_pycocotools_on_those_images(task):
    for seed in range(40):
        truth, results, loading, scoring = hurtful.make(seed, task)
        run = cb.load(truth, results, **loading)
        subset = np.random.default_rng(seed).random(len(run.images)) < 0.6
        subset[run.detections.image[0]] = True
        resampler = Resampler(run, cb.score(run, **scoring))
        part = with_images_repeated(truth, results, [run.images.ids[row] for row in np.flatnonzero(subset)])
        expected = hurtful.textbook(*part, task, loading.get("sigmas"), **scoring).eval
        _, arrays = resampler.arrays(np.array([~subset, subset]))
        with warnings_ignored():
            summary = class_mean(resampler.class_values(subset[None]), None)[0]
        alone = cb.score(run.on_images(np.flatnonzero(subset)), **scoring).stats
        np.testing.assert_allclose(summary, np.array([alone[name] for name in resampler.statistics], float), atol=1e-14)
        areas, caps = zip(*resampler.panels, strict=True)
        for name in ("precision", "recall"):
            wanted, labels = expected[name][..., areas, caps], arrays.labels.numpy()
            np.testing.assert_array_equal(getattr(arrays, name), wanted[..., labels, :])
            assert (np.delete(wanted, labels, axis=-2) == -1).all()


def test_draws_that_are_scored_together_give_what_each_gives_alone(shapes):
    run = cb.load(*shapes.pair)
    resampler, draws = Resampler(run, cb.score(run)), np.random.default_rng(0).random((37, 20)) < 0.5
    alone = [resampler.class_values(each[None])[0] for each in draws]
    np.testing.assert_allclose(resampler.class_values(draws), alone, rtol=0, atol=1e-14)


def test_intervals_are_seeded_and_narrow_with_more_images(shapes, cli):
    first, again, other = (
        cli("verify", *shapes.pair, "--bootstrap", 60, "--seed", seed, "--json").json for seed in (1, 1, 2)
    )
    assert first["intervals"] == again["intervals"] != other["intervals"]
    low, high = first["intervals"]["AP"]
    assert low < SHAPES_AP < high and all(each["interval"][0] < each["interval"][1] for each in first["per_class"])
    assert first["bootstrap"]["ties"] is None
    larger = cb.load(*with_images_repeated(shapes.as_coco(), shapes.results(), list(range(1, 21)) * 16))
    assert np.ptp(cb.verify(larger, bootstrap=60).uncertainty.summary["AP"]) == pytest.approx((high - low) / 4, rel=0.4)
    assert SHAPES_AP - low == pytest.approx(high - SHAPES_AP)


def test_the_range_that_tied_scores_allow(shapes):
    results = shapes.changed(score=lambda each: round(each["score"] * 3) / 3)
    ties = cb.verify(cb.load(shapes.yaml, results), bootstrap=2).uncertainty.ties
    assert ties.bounds[0] < ties.shuffled[0] < ties.shuffled[1] < ties.bounds[1]
    for seed in range(5):
        renamed = with_images_repeated(shapes.as_coco(), results, np.random.default_rng(seed).permutation(20) + 1)
        assert ties.bounds[0] <= cb.score(cb.load(*renamed, image_ids="id")).stats["AP"] <= ties.bounds[1]


def test_compare(shapes, cli, tmp_path):
    objects = [
        (each["image_id"], each["category_id"] - 1, np.array(each["bbox"])) for each in shapes.as_coco()["annotations"]
    ]
    models = {"base": (2, 0.05), "twin": (2, 0.0505), "sharp": (2, 0.01)}
    folders = [
        shapes.write(f"runs/{name}/predictions.json", drawn.made_up_predictions(objects, *each)).parent
        for name, each in models.items()
    ]
    costs = shapes.write(
        "costs.csv", "\ufeffName,Latency ms,parameters\r\nbase,10,3e6\r\n\r\ntwin,200,9e6\r\nsharp,50,\r\n"
    )
    arguments = ("compare", shapes.yaml, *folders, "--costs", costs, "--bootstrap", 200, "--target-fps", 40)
    document = cli(*arguments, "--out", tmp_path / "out", "--json").json
    base, twin, sharp = document["models"]
    assert [each["name"] for each in document["models"]] == list(models) and base["metrics"]["AP"] == pytest.approx(
        SHAPES_AP
    )
    assert [(each["a"], each["b"], each["distinguishable"]) for each in document["differences"]] == [
        ("base", "twin", False),
        ("base", "sharp", True),
        ("twin", "sharp", True),
    ]
    assert document["differences"][1]["delta"] == sharp["metrics"]["AP"] - base["metrics"]["AP"]
    assert sharp["score"] == pytest.approx(0.7 * sharp["metrics"]["AP"] + 0.3 * 20 / 40) and base[
        "score"
    ] == pytest.approx(0.7 * SHAPES_AP + 0.3)
    assert (base["pareto"], twin["pareto"], sharp["pareto"]) == (True, False, True)
    assert {"bars.png", "pareto.pdf", "radar.png", "comparison.tex"} <= {
        path.name for path in (tmp_path / "out").iterdir()
    }
    out = cli(*arguments).out
    assert "twin is not distinguishable from base" in out and "is better" not in out and "not the methods" in out
    against = cli(*arguments, "--baseline", "twin", "--json").json["differences"]
    assert [(each["a"], each["b"]) for each in against] == [("twin", "base"), ("twin", "sharp")]
    assert cli(*arguments, "--baseline", "none").status == 2
    edit(costs, lambda text: text.replace("200", "200 ms"))
    assert "costs.csv:4" in cli(*arguments).err


def test_resamples_are_paired(shapes):
    run = cb.load(*shapes.pair)
    assert cb.compare({"one": run, "same": run}, bootstrap=20).differences[0].interval == (0, 0)


def test_tables_keep_names_as_text_and_latex_compiles(shapes, tmp_path, missing):
    shapes.write("data.yaml", "val: images/val\nnames: ['a_b & 5% #1', '[x]{y}\\input{z}$', '*|<b>~^']\n")
    shapes.label(1).write_text(shapes.label(1).read_text() * 2)
    cb.save(cb.verify(cb.load(*shapes.pair), bootstrap=5), tmp_path)
    assert "| \\*\\|\\<b\\>\\~^ |" in (tmp_path / "per_class.md").read_text("utf-8")
    methods = (tmp_path / "methods.md").read_text()
    assert all(
        each in methods
        for each in ("pycocotools 2.", "YOLO labels", "val split", "maxDets 1/10/100", "duplicate label rows")
    )
    if not shutil.which("pdflatex"):
        missing("there is no pdflatex on PATH")
    body = "".join(rf"\input{{{name}}}\par" for name in ("summary", "per_class", "methods"))
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("claim", "status"),
    [
        ("AP=48.6", 0),
        ("ap=0.486", 0),
        ("mAP=49%", 0),
        ("AP=48.63", 0),
        ("AP=48.7", 1),
        ("AP=48.60", 1),
        ("AP=48.6,AP50=1.5", 1),
        ("APx=1", 2),
        ("AP=high", 2),
        ("AP>=48", 0),
        ("AP >= 0.48, AP50<0.8", 0),
        ("AP>=49", 1),  # it rounds to 49, but a bound is on the number itself
        ("AP<=48.6", 1),
        ("AP=>48", 2),
        ("AP>=0.60,AP50>=60", 2),
    ],
)
def test_a_claim_holds_if_the_official_number_rounds_to_it(shapes, cli, claim, status):
    assert cli("verify", *shapes.pair, "--expect", claim).status == status


def test_a_failed_claim_gives_the_gap_and_the_convention(shapes, cli):
    other = cb.score(cb.load(*shapes.pair), convention="yolov5").stats["AP"]
    out = cli("verify", *shapes.pair, "--expect", f"AP={other:.4f}").out
    assert f"{SHAPES_AP - round(other, 4):+.6f} from the claim" in out and f"yolov5 ({other:.4f})" in out


@pytest.fixture
def record(shapes, cli):
    subset = shapes.write("subset.txt", "\n".join(map(str, range(1, 19))))
    assert (
        cli(
            "verify",
            *shapes.pair,
            "--subset",
            subset,
            "--max-dets",
            "1,50",
            "--bootstrap",
            5,
            "--out",
            shapes.root / "out",
        ).status
        == 0
    )
    return shapes.root / "out/record.json"


def test_a_record_holds_after_a_move_and_other_line_ends(shapes, record, cli, tmp_path):
    assert (
        str(tmp_path) not in record.read_text() and json.loads(record.read_text())["labels"]["path"] == "../data.yaml"
    )
    moved = shapes.root.rename(tmp_path / "elsewhere")
    for path in (*moved.rglob("*.txt"), *moved.rglob("*.json"), moved / "data.yaml"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    ran = cli("reproduce", moved / "out/record.json")
    assert ran.status == 0 and "REPRODUCED" in ran.out and "cache" not in ran.out


def test_a_record_does_not_spell_out_the_home_folder(shapes, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: shapes.root)
    out = tmp_path_factory.mktemp("outside")
    cb.save(cb.verify(cb.load(*shapes.pair)), out)
    assert json.loads((out / "record.json").read_text())["labels"]["path"] == "~/data.yaml" and cb.reproduce(out).holds


def edited(change):
    def apply(shapes, record):
        content = json.loads(record.read_text())
        change(content)
        record.write_text(json.dumps(content))

    return apply


@pytest.mark.parametrize(
    ("change", "what", "named"),
    [
        (lambda shapes, _: edit(shapes.label(3), lambda text: text.rstrip() + "0001\n"), ["labels"], "003.png"),
        (
            lambda shapes, _: edit(shapes.yaml, lambda text: text.replace("disc", "ring")),
            ["labels", "numbers"],
            "classes",
        ),
        (lambda shapes, _: edit(shapes.json, lambda text: text.replace("},", "001},", 1)), ["predictions"], "001.png"),
        (edited(lambda record: record["official"].update(AP75=0.9)), ["numbers"], "AP75 is"),
        (edited(lambda record: record["per_class"][2]["numbers"].update(AP=0.9)), ["numbers"], "disc AP is"),
        (edited(lambda record: record["intervals"].update(AP=[0.4, 0.5])), ["numbers"], "AP low"),
        (edited(lambda record: record["options"].update(reference="plain")), ["options"], "edited"),
    ],
)
def test_reproduce_names_what_changed(shapes, record, cli, change, what, named):
    change(shapes, record)
    ran = cli("reproduce", record, "--json")
    assert (
        ran.status == 1
        and [each["what"] for each in ran.json["changes"]] == what
        and named in ran.json["changes"][0]["detail"]
    )


def test_a_newer_record_and_a_missing_input_are_refused(shapes, record, cli):
    moved = shapes.json.rename(shapes.root / "moved.json")
    assert "--pred" in cli("reproduce", record).err and cli("reproduce", record, "--pred", moved).status == 0
    edited(lambda content: content.update(format_version=3))(shapes, record)
    assert "Upgrade" in cli("reproduce", record).err


@pytest.mark.parametrize(
    "name", ["1/bbox", "1/segm", "1/keypoints", "1/intervals", "2/bbox", "2/table"]
)  # fmt: skip
def test_records_of_every_format_version_always_open(name):
    cb.reproduce(FIXTURES / f"records/version-{name}.json").assert_holds()


def test_intervals_by_the_earlier_method_are_reported_and_not_recomputed(cli):
    ran = cli("reproduce", FIXTURES / "records/version-1/intervals.json")
    assert ran.status == 0 and "earlier method" in ran.out and "every number but the intervals" in ran.out


@pytest.mark.parametrize("listed", [False, True])
def test_a_record_needs_no_pictures_and_names_its_split(shapes, cli, tmp_path, listed):
    shapes.write("test.txt", "".join(f"./images/val/{number:03d}.png\n" for number in range(1, 21)))
    shapes.write(
        "data.yaml", f"test: {'test.txt' if listed else 'images/val'}\nval: no\nnames: [square, triangle, disc]"
    )
    subset = shapes.write("subset.txt", "\n".join(map(str, range(2, 19))))
    assert cli("verify", shapes.yaml, shapes.as_text(), "--subset", subset, "--out", shapes.root / "out").status == 0
    record = json.loads((shapes.root / "out/record.json").read_text())
    assert (record["format_version"], record["split"], record["benchmark"]) == (2, "test", "coco")
    assert "17 of the 20 images" in (shapes.root / "out/methods.md").read_text()
    shutil.rmtree(shapes.root / "images")
    ran = cli("reproduce", shapes.root / "out")
    assert ran.status == 0 and "split test" in ran.out and "orphan" not in ran.out
    other = shutil.copytree(shapes.root, tmp_path / "other")
    edit(other / "labels/val/003.txt", lambda text: text.rstrip() + "0001\n")
    changed = cli("reproduce", shapes.root / "out", "--gt", other / "data.yaml")
    assert changed.status == 1 and "different on 003.png" in changed.out


def test_the_methods_name_a_confidence_cut_and_classes_with_no_object(shapes, tmp_path):
    shapes.write("data.yaml", "val: images/val\nnames: [square, triangle, disc, ring]")
    cb.save(cb.verify(cb.load(shapes.yaml, [each for each in shapes.results() if each["score"] >= 0.25])), tmp_path)
    methods = (tmp_path / "methods.md").read_text()
    assert "confidence of about 0.2" in methods and "leaves out 1 of the 4 classes" in methods


def test_the_gate(shapes, cli, tmp_path):
    base, worse = tmp_path / "base", shapes.write("worse.json", shapes.results()[14:])
    cli("verify", *shapes.pair, "--out", base)
    drop = 100 * (SHAPES_AP - cb.score(cb.load(shapes.yaml, worse)).stats["AP"])

    def gate(*more, results=worse):
        return cli("verify", shapes.yaml, results, "--baseline", base / "record.json", *more)

    assert drop > 1 and gate(results=shapes.json).status == gate("--max-drop", drop + 0.01).status == 0
    failed = gate("--max-drop", drop - 0.01, "--expect", "AP50>=10", "--out", tmp_path / "new", "--json")
    assert failed.status == 1 and failed.json["baseline"]["change"] == pytest.approx(-drop / 100)
    summary = (tmp_path / "new/pull_request.md").read_text("utf-8")
    assert summary.startswith("### Failed") and "| AP | 48.63 |" in summary and "Holds: AP50" in summary
    assert cb.reproduce(tmp_path / "new").holds
    assert "is an input" in gate("--out", base).err  # or the bar would sink with every run
    assert "--max-dets" in gate("--max-dets", "1,10,50").err and gate("--classes", "disc").status == 2
    assert cli("verify", *shapes.pair, "--max-drop", 1).status == 2
    edit(shapes.label(3), lambda text: text.rstrip() + "0001\n")
    assert gate().status == 2 and "003.png" in gate().err


def test_the_gate_and_bounds_in_pytest(shapes, tmp_path):
    cb.save(cb.verify(cb.load(*shapes.pair)), tmp_path / "base")
    worse = shapes.write("worse.json", shapes.results()[14:])
    given = {
        "gt": shapes.yaml,
        "pred": worse,
        "baseline": tmp_path / "base",
        "max-drop": 0.5,
        "expect": "AP>=10,AP50>99",
    }
    command = [sys.executable, "-m", "pytest", "-q", *(f"--cocoeval-{key}={value}" for key, value in given.items())]
    out = subprocess.run(command, cwd=shapes.root, capture_output=True, text=True, check=False).stdout
    assert "2 failed" in out and "FAILED cocoeval::baseline" in out and "FAILED cocoeval::claim[AP50]" in out


def test_tables_keep_every_index():
    table = pd.DataFrame({"set": ["a", "a"], "method": ["x", "x"], "AP": [0.1, 0.3]}).groupby(["set", "method"])
    assert cb.tables.as_csv(table.agg(["mean", "max"])) == "set,method,AP mean,AP max\na,x,0.2,0.3\n"
    assert "| x | 0.1000 |" in cb.tables.as_markdown(pd.DataFrame({"AP": [0.1]}, index=["x"]))


def test_one_image_gets_no_interval(shapes):
    run = cb.load(*shapes.pair, subset=["001"])
    assert set(cb.verify(run, bootstrap=5).uncertainty.summary.values()) == {None}


def test_the_cache_is_keyed_by_content_and_parameters(shapes, cli, cache_folder, monkeypatch):
    def cached(*more):
        return cli("verify", *shapes.pair, *more, "--json").json["cached"]

    assert not cached("--no-cache") and not list(cache_folder.iterdir())
    assert [cached(), cached(), cached("--no-cache"), cached("--max-dets", "5"), cached("--iou", "0.4")] == [
        False,
        True,
        False,
        False,
        False,
    ]
    assert "came from the cache" in cli("verify", *shapes.pair).out
    edit(shapes.json, lambda text: text.replace("\n", ""))
    assert cached()
    edit(shapes.json, lambda text: text.replace("},", "1},", 1))
    assert [cached(), cached()] == [False, True]
    monkeypatch.setattr(Pool, "installation", lambda self: Installation("9.9", "", ""))
    assert not cached()


def test_masks_are_part_of_the_key():
    truth, results = workload(images=4, task="segm")
    assert [cb.verify(cb.load(truth, results, task="segm")).cached for _ in range(2)] == [False, True]
    truth["annotations"][0]["segmentation"][0][0] += 1
    assert not cb.verify(cb.load(truth, results, task="segm")).cached


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:999] + b"\1\2" + data[1001:]]
)
def test_a_damaged_entry_is_recomputed(shapes, cache_folder, damage):
    run = cb.load(*shapes.pair)
    cb.verify(run)
    (entry,) = cache_folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [(each.cached, each.agrees) for each in (cb.verify(run), cb.verify(run))] == [(False, True), (True, True)]


def test_the_cache_is_bounded_and_optional(shapes, cache_folder, monkeypatch):
    run = cb.load(*shapes.pair)
    monkeypatch.setattr(cache, "MAX_BYTES", 1_500_000)
    for cap in range(20, 26):
        cb.verify(run, max_dets=[1, 10, cap])
    assert (
        sum(path.stat().st_size for path in cache_folder.iterdir()) <= 1_500_000
        and cb.verify(run, max_dets=[1, 10, 25]).cached
    )
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(shapes.yaml))
    assert cb.verify(run).agrees


def test_concurrent_runs_share_the_cache(shapes, cache_folder):
    command = [sys.executable, "-m", "cocoeval_bridge", "verify", *shapes.pair]
    assert [each.wait() for each in [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(3)]] == [
        0,
        0,
        0,
    ]
    assert len(list(cache_folder.iterdir())) == 1 and cb.verify(cb.load(*shapes.pair)).cached
