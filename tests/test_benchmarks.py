"""LVIS and VisDrone, size ranges of one's own, and the files for test servers."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from devtools import differential, filtered
from PIL import Image
from support import ROOT, SHAPES_AP, SHARED, assert_refused, codes, edit, one_image, workload

import cocoeval_bridge as cb
from cocoeval_bridge.benchmarks.visdrone import CLASSES
from cocoeval_bridge.formats.coco.categories import COCO91


@pytest.mark.parametrize(
    ("benchmark", "task"), [("lvis", "bbox"), ("lvis", "segm"), ("lvis-fixed", "bbox"), ("visdrone", "bbox")]
)
def test_no_cell_differs_on_generated_runs(benchmark, task):
    assert [seed for seed in range(40) if differential.differing_cells(seed, task, benchmark=benchmark)[0]] == []


@pytest.mark.parametrize(
    ("benchmark", "rules"),
    [
        ("lvis", {"unchecked-classes", "partly-labelled", "empty-shapes", "ignore-field", "crowds"}),
        ("visdrone", {"ignored-regions", "crowds", "crowds-in-recall", "class-weights", "interpolation"}),
    ],
)
def test_those_runs_reach_every_rule_and_explain_ends_on_the_official_number(benchmark, rules):
    moved = set()
    for seed in range(30):
        truth, results, loading, _ = (filtered.for_lvis if benchmark == "lvis" else filtered.for_visdrone)(seed)
        run = cb.load(truth, results, benchmark=benchmark, **loading)
        if cb.score(run).main:
            explanation = cb.explain(run)
            assert explanation.start + sum(step.delta for step in explanation.steps) == pytest.approx(
                explanation.official, abs=1e-12
            )
            moved |= {step.cause for step in explanation.steps if abs(step.delta) > 1e-6}
    assert moved >= rules


LVIS_PACKAGE = """
import json, sys, numpy
numpy.float = float  # which NumPy 2 lacks
from lvis import LVIS, LVISEval, LVISResults
for line in sys.stdin:
    truth, results, task, cap, is_fixed = json.loads(line)
    if is_fixed:
        best_first = sorted(results, key=lambda each: -each["score"])
        by_class = {each["category_id"] for each in results}
        results = [each for key in by_class for each in [r for r in best_first if r["category_id"] == key][:cap]]
    labels = LVIS(truth)
    job = LVISEval(labels, LVISResults(labels, results, -1 if is_fixed else cap), task)
    job.run()
    print(json.dumps({name.partition("@")[0]: value for name, value in job.results.items()}))
"""


def test_the_lvis_package_gives_the_same(tmp_path, missing):
    if not (home := ROOT / ".venv/lvis").is_dir():
        missing("the lvis package is not installed; .ci/run installs it")
    jobs, ours = [], []
    for seed in range(60):
        task, cap, is_fixed = ("bbox", "segm")[seed % 2], (3, 300, 7)[seed % 3], seed % 5 < 2
        truth, results, loading, _ = filtered.for_lvis(seed, task)
        (tmp_path / f"{seed}.json").write_text(json.dumps(truth))
        jobs.append(json.dumps([str(tmp_path / f"{seed}.json"), results, task, cap, is_fixed]))
        run = cb.load(truth, results, **loading, benchmark="lvis-fixed" if is_fixed else None)
        ours.append({name: -1 if value is None else value for name, value in cb.score(run, max_dets=cap).stats.items()})
    printed = subprocess.check_output(
        [sys.executable, "-c", LVIS_PACKAGE],
        input="\n".join(jobs),
        env=os.environ | {"PYTHONPATH": str(home)},
        text=True,
    )
    assert sum(each["APr"] > 0 for each in ours) > 5
    assert ours == [pytest.approx(json.loads(line), abs=1e-12) for line in printed.splitlines()]


def test_ultralytics_own_lvis_summary_is_recognised(data):
    folder = SHARED / "benchmarks/lvis-val100-made-results"
    run = cb.load(folder / "gt.json", folder / "predictions.json")
    assert cb.score(run, convention="ultralytics-lvis").main == pytest.approx(0.3575129735110581, abs=1e-12)
    assert [cb.explain(run, claimed=each).convention for each in ("35.75", "35.99")] == [
        "ultralytics-lvis",
        "lvis-fixed",
    ]


def as_lvis(shapes):
    """Lay the demo run out as Ultralytics lays out LVIS. minival lists 12 images, of which its file has 10."""
    truth = shapes.as_coco()
    for each in truth["categories"]:
        each["frequency"] = "rcf"[each["id"] - 1]
    for each in truth["images"]:
        each |= {"neg_category_ids": [], "not_exhaustive_category_ids": [2]}
        each["coco_url"] = f"http://images.cocodataset.org/val/{each.pop('file_name')}"
    for split, listed, count in (("val", 20, 20), ("minival", 12, 10)):
        shapes.write(f"{split}.txt", "".join(f"./images/val/{number:03d}.png\n" for number in range(1, listed + 1)))
        annotations = [each for each in truth["annotations"] if each["image_id"] <= count]
        shapes.write(
            f"annotations/lvis_v1_{split}.json", truth | {"images": truth["images"][:count], "annotations": annotations}
        )
    return shapes.write("lvis.yaml", "val: val.txt\nminival: minival.txt\nnames: [square, triangle, disc]\n")


def test_the_annotation_file_and_the_split_are_found_from_the_yaml(shapes):
    yaml, results = as_lvis(shapes), shapes.results()
    whole = cb.load(yaml, shapes.json)
    assert (whole.benchmark, whole.source.split, len(whole.images)) == ("lvis", "val", 20)
    assert (
        cb.score(whole).main > SHAPES_AP == pytest.approx(cb.score(cb.load(yaml, shapes.json, benchmark="coco")).main)
    )
    part = cb.load(yaml, [each for each in results if each["image_id"] <= 12])
    direct = cb.load(
        shapes.root / "annotations/lvis_v1_minival.json", [each for each in results if each["image_id"] <= 10]
    )
    assert part.source.split == "minival" and "extra-images" in codes(part)
    assert cb.score(part).stats == cb.score(direct).stats


def test_a_data_set_with_some_of_lvis_classes_is_scored_on_its_own_labels(shapes):
    yaml = as_lvis(shapes)
    more = '"categories": [{"id": 4, "name": "more", "frequency": "r"}, '
    edit(shapes.root / "annotations/lvis_v1_val.json", lambda text: text.replace('"categories": [', more))
    assert cb.score(cb.load(yaml, shapes.json)).main == pytest.approx(SHAPES_AP)


def test_a_servers_list_of_images_numbers_them(shapes, cli, tmp_path):
    listing = shapes.as_coco()
    del listing["annotations"]
    for each in listing["images"]:
        each["id"] += 500
    text = shapes.as_text(lambda label, box, score: [max(label, 1), *box, score])
    assert (
        cli("convert", shapes.write("info.json", listing), text, "--to", "coco", "--out", tmp_path / "out").status == 0
    )
    written = json.loads((tmp_path / "out/predictions.json").read_text())
    assert (written[0]["image_id"], {each["category_id"] for each in written}) == (501, {2, 3})


def test_lvis_rules_are_refused_without_its_lists(shapes):
    assert_refused("bad-option", *shapes.pair, benchmark="lvis", mentions=["lvis_v1_SPLIT.json"])
    truth, results = workload(federated=True, crowds=0)
    del truth["categories"][0]["frequency"]
    assert_refused("lvis-ground-truth", truth, results, mentions=["frequency"])
    assert cb.load(truth, results, accept="lvis-ground-truth").benchmark == "coco"


def test_a_run_saved_with_a_cap_is_said_to_understate_fixed_ap():
    saved = {count: workload(images=4, detections=count, federated=True, crowds=0) for count in (300, 1000)}
    assert ["image-cap" in codes(cb.load(*each, benchmark="lvis-fixed")) for each in saved.values()] == [True, False]


def test_chosen_classes_keep_their_number_under_a_cap_across_classes():
    pair = workload(federated=True, crowds=0)
    whole = cb.score(cb.load(*pair), max_dets=10).per_class()["AP"]
    assert cb.verify(cb.load(*pair, classes="class1"), max_dets=10).official.main == pytest.approx(whole["class1"])
    with pytest.raises(cb.InputError, match="Load it with"):
        cb.score(cb.load(*pair, classes="class1", benchmark="coco"), benchmark="lvis")


def visdrone(folder, labels, results, size=(100, 80)):
    """From each image's rows, without their last two columns."""
    for name, images in (("annotations", labels), ("results", results)):
        (folder / name).mkdir(parents=True)
        for number, rows in enumerate(images):
            (folder / name / f"i{number}.txt").write_text(
                "".join(",".join(map(str, [*row, 0, 0])) + "\n" for row in rows)
            )
    (folder / "images").mkdir()
    for number in range(len(labels)):
        Image.new("RGB", size).save(folder / f"images/i{number}.jpg")
    return folder / "annotations", folder / "results"


CAR, WALKER = (60, 50, 10, 10), (80, 10, 10, 10)


@pytest.mark.parametrize(
    ("labels", "results", "expected"),
    [
        # A region covers x = 1 to 21; the count starts a pixel into the box; 15.5 rounds up.
        ([[(0, 0, 20, 40, 0, 0), (*CAR, 1, 4)]], [[(16.4, 5, 10, 10, 0.9, 4), (*CAR, 0.5, 4)]], {"AP": 1}),
        ([[(0, 0, 20, 40, 0, 0), (*CAR, 1, 4)]], [[(16.5, 5, 10, 10, 0.9, 4), (*CAR, 0.5, 4)]], {"AP": 0.5}),
        ([[(*WALKER, 0, 11), (*CAR, 1, 4)]], [[(*WALKER, 0.9, 4), (*CAR, 0.5, 4)]], {"AP": 0.5}),
        ([[(*WALKER, 0, 4), (*CAR, 1, 4)]], [[(*WALKER, 0.9, 4), (*CAR, 0.5, 4)]], {"AP": 0.5, "AR500": 0.5}),
        ([[(*CAR, 1, 4)]], [[(*WALKER, 0.1, 11), (*CAR, 0.5, 4)]], {"AP": 1, "AR1": 0, "AR10": 1}),
        ([[(*CAR, 1, 4), (*WALKER, 1, 1)], [(*CAR, 1, 4)]], [[(*CAR, 0.5, 4)], [(*CAR, 0.5, 4)]], {"AP": 2 / 3}),
    ],
    ids=["half in a region", "just under half", "others shield nothing", "ignored label", "first rows", "weights"],
)
def test_each_of_visdrones_rules_by_hand(tmp_path, labels, results, expected):
    verification = cb.verify(cb.load(*visdrone(tmp_path, labels, results)))
    assert verification.agrees
    assert {name: verification.official.stats[name] for name in expected} == pytest.approx(expected)


def test_a_damaged_visdrone_row_is_refused_with_its_line(tmp_path):
    pair = visdrone(tmp_path, [[(*CAR, 1, 4), (*WALKER, 1, 1)]], [[(*CAR, 0.5, 4), (*CAR, 0.4, 12)]])
    edit(pair[0] / "i0.txt", lambda text: text.replace("\n", ",\r\n") + "1,2,3\n")  # real rows may end in a comma
    assert_refused("corrupt-row", *pair, mentions=["i0.txt:3", "results/i0.txt:2"])


def as_visdrone(shapes):
    """The demo run with VisDrone's class names, and its annotations with a region over a corner of each image."""
    edit(shapes.yaml, lambda _: f"val: images/val\nnames: {list(CLASSES)}\n")
    labels = shapes.as_coco()["annotations"]
    for number in range(1, 21):
        rows = [[*np.round(each["bbox"]), 1, each["category_id"]] for each in labels if each["image_id"] == number]
        text = "".join(",".join(f"{value:g}" for value in (*row, 0, 0)) + "\n" for row in [*rows, (0, 0, 90, 90, 0, 0)])
        shapes.write(f"annotations/{number:03d}.txt", text)
    return shapes.root / "annotations"


def test_a_yolo_run_on_the_original_annotations_and_as_its_servers_files(shapes, cli, tmp_path):
    annotations = as_visdrone(shapes)
    assert "converted-labels" in codes(cb.load(*shapes.pair))
    run = cb.load(annotations, shapes.json)
    stats = cb.score(run).stats
    assert run.benchmark == "visdrone" and stats["AP"] > 0.3 and "converted-labels" not in codes(run)
    for other in (shapes.results()[::-1], shapes.as_text()):
        assert cb.score(cb.load(annotations, other)).stats == pytest.approx(stats, abs=1e-9)
    assert cli("convert", *shapes.pair, "--to", "visdrone", "--out", tmp_path / "server").status == 0
    assert cb.score(cb.load(annotations, tmp_path / "server")).stats == stats


@pytest.mark.parametrize("benchmark", ["lvis", "lvis-fixed", "visdrone"])
def test_every_command(shapes, benchmark, cli, tmp_path):
    pair = (as_visdrone if benchmark == "visdrone" else as_lvis)(shapes), shapes.json
    given = (*pair, *["--benchmark", benchmark] * (benchmark == "lvis-fixed"))
    document = cli("verify", *given, "--bootstrap", 40, "--out", tmp_path / "verified", "--json").json
    official = document["official"]
    assert (document["benchmark"], document["verdict"]) == (benchmark, "agree")
    assert all(pair is None or pair[0] <= official[name] <= pair[1] for name, pair in document["intervals"].items())
    record = json.loads((tmp_path / "verified/record.json").read_text())
    assert record["options"]["benchmark"] == benchmark and "subclass" in record["reference"]
    assert "subclass" in (tmp_path / "verified/methods.md").read_text()
    assert cli("reproduce", tmp_path / "verified").status == 0
    assert cli("verify", *given, "--json").json.items() >= {"cached": True, "official": official}.items()
    assert cli("convert", *given, "--out", tmp_path / "coco").status == 0
    converted = tmp_path / "coco/ground_truth.json", tmp_path / "coco/predictions.json"
    assert cli("score", *converted, "--json").json["metrics"] == official
    assert cli("report", *given, "--out", tmp_path / "report").status == 0
    assert cli("compare", *given, pair[1], "--bootstrap", 10).status == 0
    assert "--benchmark coco" in cli("score", *given, "--class-agnostic").err
    flags = [f"--cocoeval-gt={pair[0]}", f"--cocoeval-pred={pair[1]}", f"--cocoeval-benchmark={benchmark}"]
    claim = f"--cocoeval-expect=AP={official['AP']:.4f}"
    assert " passed" in subprocess.check_output(
        [sys.executable, "-m", "pytest", *flags, claim], cwd=tmp_path, text=True
    )


@pytest.mark.parametrize("benchmark", ["lvis", "visdrone"])
def test_a_resample_is_the_run_with_those_images(shapes, benchmark):
    from cocoeval_bridge.core.summary import class_mean
    from cocoeval_bridge.engine.resampling import Resampler

    run = cb.load((as_visdrone if benchmark == "visdrone" else as_lvis)(shapes), shapes.json)
    resampler, copies = Resampler(run, cb.score(run)), np.arange(20)[None] % 3 == 1
    (values,) = class_mean(resampler.class_values(copies), resampler.class_weights(copies))
    alone = cb.score(run.on_images(np.flatnonzero(copies[0]))).stats
    np.testing.assert_allclose(values, np.array([alone[name] for name in resampler.statistics], float), atol=1e-14)


def test_a_record_notices_a_changed_list_of_classes(shapes, cli, tmp_path):
    assert cli("verify", as_lvis(shapes), shapes.json, "--out", tmp_path / "out").status == 0
    edit(shapes.root / "annotations/lvis_v1_val.json", lambda text: text.replace('ids": []', 'ids": [7]', 1))
    assert [each["what"] for each in cli("reproduce", tmp_path / "out", "--json").json["changes"]] == ["labels"]


def test_sizes_of_ones_own(shapes, cli, tmp_path):
    document = cli("verify", *shapes.pair, "--sizes", "32,50,96", "--out", tmp_path / "out", "--json").json
    official = document["official"]
    assert document["verdict"] == "agree" and list(official)[-4:] == ["AP0-32px", "AP32-50px", "AP50-96px", "AP96+px"]
    assert (official["AP"], official["AP0-32px"], official["AP96+px"]) == (SHAPES_AP, official["APs"], official["APl"])
    assert official["AP32-50px"] != official["APm"] and cli("reproduce", tmp_path / "out").status == 0
    assert cli("score", *shapes.pair, "--sizes", "32,50,96", "--json").json["metrics"] == official
    assert "no size ranges" in cli("score", *shapes.pair, "--sizes", 8, "--convention", "voc12").err


def test_cocos_server_gets_its_own_ids_for_a_split_with_no_labels(shapes, cli, tmp_path):
    edit(shapes.yaml, lambda _: f"test: images/val\nnames: {['person', *map(str, range(79))]}\n")
    text = shapes.as_text(lambda label, box, score: [label * 39, *box, score])
    for number in range(1, 21):
        shapes.label(number).unlink()
    assert cli("convert", shapes.yaml, text, "--to", "coco", "--out", tmp_path / "out").status == 0
    written = json.loads((tmp_path / "out/predictions.json").read_text())
    for own, other in zip(written, shapes.results(), strict=True):
        assert own.keys() == other.keys() and own["bbox"] == pytest.approx(other["bbox"], abs=1e-6)
        assert (own["image_id"], own["category_id"]) == (other["image_id"], COCO91[39 * (other["category_id"] - 1)])


@pytest.mark.parametrize(("to", "cause"), [("dota", "oriented"), ("visdrone", "no class c1"), ("voc", "one of")])
def test_a_run_that_a_server_cannot_take_is_refused(to, cause, tmp_path):
    with pytest.raises(cb.InputError, match=cause):
        cb.convert(cb.load(*one_image([[0, 0, 9, 9]], [[0, 0, 9, 9]])), tmp_path / "out", to)
    assert not (tmp_path / "out").exists()
