"""The diff can fail: planted faults are flagged where they are, and nowhere else."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import plain_map
import pytest
from support import PLAIN_MAP, SHAPES_AP, per_image, workload

import cocoeval_bridge as cb
from cocoeval_bridge.audit.scenes import Box, as_run, plain, spot, tied
from cocoeval_bridge.engine import evaluate

EVERY = [0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95]
# A mistake, a scene that shows it, and the thresholds at which it does, worked out by hand.
FAULTS = {
    "strict-threshold": ((Box(spot(0)), Box(spot(0, 150), 0.9)), [0.75]),
    "plus-one-pixel": ((Box((0, 0, 3, 3)), Box((0, 0, 2, 2), 0.9)), [0.5, 0.55]),
    "no-second-best": ((Box(spot(0)), Box(spot(0, 134)), Box(spot(0), 0.9), Box(spot(0), 0.8)), EVERY[:4]),
    "object-matched-twice": ((*plain("H", 2), Box(spot(0, 124), 0.8)), EVERY[:3]),
    "match-by-iou-order": ((Box(spot(0)), Box(spot(0, 164), 0.9), Box(spot(0), 0.8)), EVERY[:7]),
    "crowd-dropped": ((*plain("H", 1), Box(spot(3, 114), crowd=True), Box(spot(3), 0.99)), EVERY[:2]),
    "hidden-confidence-filter": ((Box(spot(0)), Box(spot(0, 144), 0.1)), EVERY[:5]),
    "match-across-images": ((Box(spot(0)), Box(spot(0, 104), 0.9, image=1)), [0.5]),
    "no-envelope": ((*plain("MH", 2), Box(spot(1, 174), 0.5)), EVERY),
    "no-cap": ((*plain("M" * 100, 1), Box(spot(0, 186), 0.1)), EVERY[:9]),
    "unstable-ties": (tied((Box(spot(0)), Box(spot(1), 1), Box(spot(0, 156), 1))), EVERY[:6]),
    "float32-grids": (plain("H" * 7, 10), EVERY),
}


@pytest.mark.parametrize("mistake", FAULTS)
def test_a_fault_in_a_scorer_is_flagged_at_its_class_and_thresholds(mistake):
    scene, thresholds = FAULTS[mistake]
    run = as_run([*plain("H", 1), *(box._replace(label=1) for box in scene), *plain("HH", 2, label=2)])
    assert cb.verify(run, plain_map.make(returns="cells")).agrees
    flagged = cb.verify(run, plain_map.make(mistake, returns="cells")).disagreements().dropna(subset="class")
    assert sorted(zip(flagged["class"], flagged["iou"], strict=True)) == [("class 1", each) for each in thresholds]


@pytest.fixture
def plant(monkeypatch):
    """Make the engine return arrays that `spoil` has changed."""
    real = evaluate.evaluate_tensors

    def planted(spoil):
        def spoiled(*arguments):
            result = real(*arguments)
            spoil(result)
            return replace(result)

        monkeypatch.setattr(evaluate, "evaluate_tensors", spoiled)

    return planted


@pytest.mark.parametrize("array", ["precision", "recall", "scores"])
@pytest.mark.parametrize("change", [lambda value: np.nextafter(value, 0), lambda value: np.nan, lambda value: -1])
def test_one_wrong_bit_in_the_engine_is_a_disagreement(shapes, cli, plant, array, change):
    def spoil(result):
        cell = (3, 1, 2, 1) if array == "recall" else (3, 7, 1, 2, 1)
        getattr(result, array)[cell] = change(getattr(result, array)[cell])

    plant(spoil)
    ran = cli("verify", *shapes.pair, "--json")
    assert (ran.status, ran.json["verdict"], ran.json["cells"]["differing"]) == (1, "disagree", 1)
    (only,) = ran.json["disagreements"]
    assert (only["class"], only["iou"], only["area"], only["max_dets"]) == ("triangle", 0.65, "medium", 10)
    assert only["official"] != only["engine"]


def test_disagreements_come_worst_first_in_every_output(shapes, cli, plant, tmp_path):
    def spoil(result):
        result.precision[0, :, 0, 0, 2] *= 0.99
        result.precision[5, :, 2, 0, 2] *= 0.5

    plant(spoil)
    ran = cli("verify", *shapes.pair, "--out", tmp_path)
    assert ran.status == 1 and "DISAGREE" in ran.out
    assert [line.split()[:2] for line in ran.out.partition("worst first\n")[2].splitlines()[1:3]] == [
        ["disc", "0.75"],
        ["square", "0.50"],
    ]
    assert pd.read_csv(tmp_path / "disagreements.csv")[["class", "iou"]].to_numpy().tolist() == [
        ["disc", 0.75],
        ["square", 0.5],
    ]
    assert (tmp_path / "disagreements.md").read_text().splitlines()[2].startswith("| disc | 0.75 | all | 100 | AP |")
    assert len(json.loads((tmp_path / "verification.json").read_text())["disagreements"]) == 2
    with pytest.raises(AssertionError, match=r"disc, IoU 0\.75"):
        cb.verify(cb.load(*shapes.pair)).assert_agrees()


def test_candidates_by_file_and_by_module(shapes, cli, monkeypatch):
    assert cli("verify", *shapes.pair, "--candidate", f"{PLAIN_MAP}:right").status == 0
    monkeypatch.chdir(shapes.root)
    shapes.write(
        "chatty_metric.py",
        "from plain_map import no_envelope\ndef score(p, t):\n    print('hello')\n    return no_envelope(p, t)\n",
    )
    ran = cli("verify", *shapes.pair, "--candidate", "chatty_metric:score", "--json")
    assert (
        ran.status == 1 and ran.json["engine"]["AP"] < ran.json["official"]["AP"] and ran.json["witness"]["boxes"] <= 6
    )


@pytest.mark.parametrize(
    "spec", ["nowhere:f", "plain_map:nothing", "plain_map", "plain_map:SIZES", "math:sqrt", "operator:add", "no.py:f"]
)
def test_a_candidate_that_cannot_answer_gives_no_verdict(shapes, cli, spec):
    ran = cli("verify", *shapes.pair, "--candidate", spec)
    assert (ran.status, ran.out) == (2, "") and spec in ran.err


@pytest.mark.parametrize(
    "key",
    ["map_50", "AP75", "mar_10", "map_medium", "map_per_class", "mar_100_per_class", "ap_per_threshold", "precision"],
)
def test_all_that_a_candidate_returns_is_compared(shapes, key):
    run = cb.load(*shapes.pair)
    result = cb.score(run)
    table = result.per_class()
    right = {
        "map": SHAPES_AP,
        "map_50": result.stats["AP50"],
        "AP75": result.stats["AP75"],
        "mar_10": result.stats["AR10"],
        "map_medium": result.stats["APm"],
        "map_per_class": table["AP"].to_numpy(),
        "mar_100_per_class": table["AR100"].to_numpy(),
        "ap_per_threshold": result.ap[..., 0, -1].mean(axis=1),
        "precision": result.precision,
        "seconds": 3,
    }
    verification = cb.verify(run, lambda *_: right)
    assert verification.agrees and verification.unread == ("seconds",)
    assert not cb.verify(run, lambda *_: right | {key: right[key] * 0.9999}).agrees
    assert cb.verify(run, lambda *_: right | {key: right[key] - 1e-7 * (np.array(right[key]) > 0)}).agrees


def test_nan_from_a_candidate_disagrees(shapes):
    assert cb.verify(cb.load(*shapes.pair), lambda *_: float("nan")).verdict == "disagree"


def test_one_number_is_traced_to_its_class():
    def forgets_class_two(predictions, targets):
        return plain_map.right(
            [{key: value[each["labels"] != 2] for key, value in each.items()} for each in predictions], targets
        )

    verification = cb.verify(cb.load(*workload(images=12)), forgets_class_two)
    assert set(verification.disagreements()["class"].dropna()) == {"class2"}
    assert verification.witness.boxes == 2


@pytest.mark.parametrize(
    "mistake",
    [each for each in plain_map.MISTAKES if "cap" not in each and each not in ("float32-grids", "strict-threshold")],
)
def test_a_witness_from_a_whole_run_is_small_and_real(mistake):
    truth, results = workload(
        5,
        images=14,
        classes=6,
        objects=4,
        detections=14,
        crowds=0.2,
        side=150,
        tied=mistake == "unstable-ties",
        chained=mistake == "no-second-best",
    )
    results = [each for each in results if each["image_id"] != results[0]["image_id"] and each["category_id"] != 2]
    truth["annotations"] = [each for each in truth["annotations"] if each["category_id"] != 3]
    function = plain_map.make(mistake, returns="sizes" if mistake == "area-from-box" else "number")
    witness = cb.verify(cb.load(truth, results), function).witness
    assert witness.boxes <= 6 and witness.disagreement
    assert function(*per_image(witness.run)) != plain_map.make(
        returns="sizes" if mistake == "area-from-box" else "number"
    )(*per_image(witness.run))
