"""A paper's table, and whether a method is better."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from devtools import shapes as drawn
from scipy import stats
from support import edit, workload

import cocoeval_bridge as cb
from cocoeval_bridge.analysis.uncertainty import Spread, difference_interval
from cocoeval_bridge.report import paper_table
from cocoeval_bridge.workflows.differences import have_same_truth

METHODS = {"Base_line": 0.06, "Twin & co": 0.06, "Ours": 0.01}
PAPER = """
datasets:
  Shapes: data.yaml
  Discs: {gt: data.yaml, classes: [disc, square], max-dets: [1, 10, 50]}
methods:
  Base_line: {Shapes: runs/0/seed*, Discs: runs/0/seed*}
  Twin & co: {Shapes: [runs/1/seed0, runs/1/seed1, runs/1/seed2], Discs: runs/1/seed0}
  Ours: {Shapes: {pred: runs/2/*, category_ids: one-based}}
columns: [mAP, AP50, APs, AP50_per_class, params, gflops, latency_ms]
costs: costs.csv
"""


@pytest.fixture
def paper(shapes):
    objects = [
        (each["image_id"], each["category_id"] - 1, np.array(each["bbox"])) for each in shapes.as_coco()["annotations"]
    ]
    for method, spread in enumerate(METHODS.values()):
        for seed in range(3):
            results = drawn.made_up_predictions(objects, 10 * method + seed, spread)
            shapes.write(f"runs/{method}/seed{seed}/predictions.json", results)
    shapes.write(
        "costs.csv", "name,params,gflops,latency,imgsz,device\nBase_line,3e6,8.1,2,640,T4\nOurs,2.5e6,9,3,640,T4"
    )
    return shapes.write("paper.yaml", PAPER)


def test_a_table_is_the_mean_of_its_seeds(shapes, paper, cli, tmp_path):
    ran = cli("table", paper, "--bootstrap", 100, "--out", tmp_path / "out", "--json")
    rows = {(row["dataset"], row["method"]): row for row in ran.json["rows"]}
    assert ran.status == 0 and [row["runs"] for row in rows.values()] == [3, 3, 3, 3, 1]
    results = [cb.score(cb.load(shapes.yaml, shapes.root / f"runs/2/seed{seed}")) for seed in range(3)]
    ours, scores = rows["Shapes", "Ours"], [each.stats["AP"] for each in results]
    assert (ours["mean"]["AP"], ours["std"]["AP"]) == pytest.approx((np.mean(scores), np.std(scores, ddof=1)))
    assert ours["mean"]["AP50 disc"] == pytest.approx(
        np.mean([each.per_class().loc["disc", "AP50"] for each in results])
    )
    assert "AP50 triangle" not in rows["Discs", "Base_line"]["mean"] and rows["Discs", "Twin & co"]["std"]["AP"] is None
    twin, better, lone = ran.json["differences"]
    assert [(each["b"], each["distinguishable"], each["counts_seeds"]) for each in (twin, better, lone)] == [
        ("Twin & co", False, True),
        ("Ours", True, True),
        ("Twin & co", False, False),
    ]
    assert better["delta"] == pytest.approx(ours["mean"]["AP"] - rows["Shapes", "Base_line"]["mean"]["AP"])

    markdown, methods = ((tmp_path / "out" / name).read_text("utf-8") for name in ("table.md", "methods.md"))
    assert f"| Ours | **{100 * np.mean(scores):.1f}** ± {100 * np.std(scores, ddof=1):.1f} | +" in markdown
    assert "| **2.50** | 9.0 |" in markdown and "these weights and not the methods" in markdown
    assert "Twin \\& co on Discs has 1" in methods
    assert "input size 640, on T4" in methods and "maxDets 1/10/50" in methods and "Ours is better than" in methods
    assert pd.read_csv(tmp_path / "out/table.csv")["AP"][2] == pytest.approx(100 * np.mean(scores))
    for name in ("precision_recall_1", "gflops_2"):
        assert b"/Type3" not in (content := (tmp_path / f"out/{name}.pdf").read_bytes()) and b"/FontFile2" in content


def test_a_small_cost_keeps_two_digits_and_the_caption_explains_only_marks_that_are_there(shapes, paper):
    paper.write_text(
        "datasets: {Set: data.yaml}\ncolumns: [AP, gflops]\ncosts: tiny.csv\n"
        "methods: {A: {Set: [a0.json, a1.json]}, B: {Set: [b0.json, b1.json]}}"
    )
    shapes.write("tiny.csv", "name,gflops\nA,0.0314\nB,2\n")
    for cut, name in enumerate(("a0", "a1", "b0", "b1")):
        shapes.write(f"{name}.json", json.dumps(shapes.results()[cut:]))
    text = paper_table.as_markdown(cb.table(paper, bootstrap=20))
    assert "**0.031**" in text and "2.000" in text and "†" not in text and "No change has" in text


def test_the_latex_fits_one_of_two_columns(paper, tmp_path, missing):
    paper.write_text(PAPER.replace("Twin & co", "α-IoU ✓"), "utf-8")
    cb.table(paper, tmp_path / "out", bootstrap=20)
    if not shutil.which("pdflatex"):
        missing("there is no pdflatex on PATH")
    (tmp_path / "out/page.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}\sloppy\input{methods}"
        r"\begin{table}\caption{\protect\input{caption}}\input{table}\end{table}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "page"], cwd=tmp_path / "out", check=True)
    assert b"Overfull" not in (tmp_path / "out/page.log").read_bytes()


def test_one_record_rechecks_the_whole_table(shapes, paper, cli):
    cb.table(paper, shapes.root / "out", bootstrap=20)
    record = shapes.root / "out/record.json"
    assert "record of a table" in cli("verify", *shapes.pair, "--baseline", record).err
    for path in (paper, shapes.root / "costs.csv", *shapes.root.glob("images/val/*")):
        path.unlink()
    assert cli("reproduce", record).status == 0
    content = json.loads(record.read_text())
    content["rows"][2]["mean"]["AP"] += 0.01
    content["differences"][0]["interval"][0] = 0.001
    record.write_text(json.dumps(content))
    edit(shapes.root / "runs/1/seed2/predictions.json", lambda text: text.replace("},", "001},", 1))
    predictions, numbers = cb.reproduce(record).changes
    assert "runs/1/seed2" in predictions.detail and "Ours on Shapes: the mean AP" in numbers.detail
    assert "on Shapes: low" in numbers.detail


def test_all_faults_are_reported_in_one_go(shapes, paper, cli):
    shapes.write("runs/0/seed1/predictions.json", "[{")
    shapes.write("runs/2/copy.json", json.loads((shapes.root / "runs/2/seed0/predictions.json").read_text())[::-1])
    edit(paper, lambda text: text.replace("runs/1/seed2", "runs/9/seed*").replace("APs", "APx") + "baseline: Theirs")
    ran = cli("table", paper, "--out", shapes.root / "out")
    assert ran.status == 2 and not (shapes.root / "out").exists()
    assert all(each in ran.err for each in ("runs/0/seed1", "same detections", "runs/9/seed*", "'APx'", "'Theirs'"))


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("Twin & co:", "Ours:", "repeats the name 'Ours'"),
        ("columns:", "colums:", "'colums'"),
        ("max-dets", "maxdet", "'maxdet'"),
        ("{Shapes: {pred", "{Shape: {pred", "'Shape'"),
        ("Discs: runs/1/seed0", "Discs: []", "each run of Twin & co on Discs"),
        ("datasets:", "datasets:\n  Idle: data.yaml", "no method has runs on Idle"),
        ("costs: costs.csv", "", "No run has a value for the column"),
    ],
)
def test_a_slip_in_the_description_is_named(paper, cli, old, new, named):
    edit(paper, lambda text: text.replace(old, new))
    assert named in cli("table", paper).err


def test_costs_for_no_method_are_refused(shapes, paper, cli):
    edit(shapes.root / "costs.csv", lambda text: text.replace("Ours", "Uors"))
    ran = cli("table", paper)
    assert ran.status == 2 and "costs for 'Uors'" in ran.err


def test_input_sizes_are_compared_though_the_first_run_states_none(shapes, paper, cli):
    for seed, size in ((1, 640), (2, 1280)):
        shapes.write(f"runs/1/seed{seed}/model.json", {"format_version": 1, "name": "twin", "input_size": size})
    ran = cli("table", paper)
    assert ran.status == 2 and "input size 1280, and another of its runs 640" in ran.err


def test_with_no_luck_of_the_images_the_interval_is_welchs():
    a, b = [0.40, 0.41, 0.43], [0.44, 0.47, 0.45, 0.50]
    sides = [[Spread(each, np.full(5, each)) for each in side] for side in (a, b)]
    welch = stats.ttest_ind(b, a, equal_var=False)
    assert difference_interval(*sides) == pytest.approx(welch.confidence_interval(0.95))
    assert difference_interval(*sides, comparisons=5) == pytest.approx(welch.confidence_interval(0.99))


def test_equal_methods_are_seldom_called_different_and_a_real_gain_is_seen():
    rng = np.random.default_rng(0)

    def called_different(gain):
        of_images = rng.normal(0, 0.003)  # this set of images happens to suit one method
        halves = rng.normal(0, 0.003, 100)
        a = [Spread(each, np.full(100, each)) for each in rng.normal(0.4, 0.004, 3)]
        b = [Spread(each, each + halves) for each in rng.normal(0.4 + gain + of_images, 0.004, 3)]
        low, high = difference_interval(a, b)
        return not low <= 0 <= high

    assert np.mean([called_different(0) for _ in range(2000)]) <= 0.06
    assert np.mean([called_different(0.02) for _ in range(200)]) > 0.9


@pytest.mark.parametrize(
    ("task", "change"),
    [
        ("bbox", lambda truth: truth["annotations"][0].update(iscrowd=1 - truth["annotations"][0]["iscrowd"])),
        ("bbox", lambda truth: truth["annotations"][0].update(area=1)),
        ("bbox", lambda truth: truth["categories"].append({"id": 99, "name": "one more"})),
        ("segm", lambda truth: truth["annotations"][0].update(segmentation=[[0, 0, 9, 0, 9, 9]])),
        ("keypoints", lambda truth: truth["annotations"][0]["keypoints"].__setitem__(0, 1.25)),
    ],
)
def test_models_on_other_labels_are_not_compared_though_the_boxes_are_the_same(task, change):
    truth, results = workload(images=4, task=task)
    first, again = (cb.load(truth, results, task=task) for _ in range(2))
    assert have_same_truth(first, again)
    change(truth)
    with pytest.raises(cb.InputError, match="same images and labels"):
        cb.compare([first, cb.load(truth, results, task=task)])
