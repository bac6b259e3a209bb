"""The rule that chooses between readings: on its own, on the demo run, and in a seeded simulation."""

import re

import numpy as np
import pytest
from devtools import hurtful
from support import SHAPES_AP, assert_clean, assert_refused, codes, workload

import cocoeval_bridge as cb
from cocoeval_bridge.formats.coco.categories import COCO91
from cocoeval_bridge.loading.rule import Choice, choose, lead

WRITERS = {
    "xywh": lambda x, y, w, h: [x, y, w, h],
    "xyxy": lambda x, y, w, h: [x, y, x + w, y + h],
    "cxcywh": lambda x, y, w, h: [x + w / 2, y + h / 2, w, h],
    "yxyx": lambda x, y, w, h: [y, x, y + h, x + w],
}


def textbook_ap(*pair, **options):
    precision = hurtful.textbook(*pair, **options).eval["precision"][..., 0, -1]
    return precision[precision > -1].mean()


def found(count):
    return (np.arange(40) < count) * 1.0


def test_the_lead_is_the_root_of_a_unanimous_count():
    assert (lead(found(9)), lead(-found(4)), lead(found(0)), lead(np.array([1.0, -1.0]))) == (3, -2, 0, 0)


@pytest.mark.parametrize(
    ("rival", "default", "never_taken", "expected"),
    [
        (1, "usual", (), Choice("usual")),
        (4, "usual", (), Choice("usual", "rival")),
        (9, "usual", (), Choice("rival")),
        (9, "usual", ["rival"], Choice("usual", "rival")),
        (1, None, (), Choice("rival", "usual", has_default=False)),
        (4, None, (), Choice("rival", has_default=False)),
    ],
)
def test_the_decision(rival, default, never_taken, expected):
    assert choose({"usual": found(20), "rival": found(20 + rival)}, default, never_taken) == expected


@pytest.mark.parametrize("unit", ["pixels", "fractions"])
@pytest.mark.parametrize("box_format", WRITERS)
def test_every_box_format_in_json_and_in_text(shapes, box_format, unit):
    def written(each):
        scale = np.tile(shapes.size(each["image_id"]), 2) if unit == "fractions" else 1
        return WRITERS[box_format](*np.array(each["bbox"]) / scale)

    for each in (results := shapes.changed(bbox=written)):
        path = shapes.root / "text" / f"{each['image_id']:03d}.txt"
        row = " ".join(map(str, [each["category_id"] - 1, each["score"], *each["bbox"]]))
        shapes.write(path, (path.read_text() if path.exists() else "") + row + "\n")
    for predictions, usual in ((results, ("xywh", "pixels")), (shapes.root / "text", ("cxcywh", "fractions"))):
        assert ("box-format" in codes(assert_clean(shapes.yaml, predictions))) == ((box_format, unit) != usual)
        assert_clean(shapes.yaml, predictions, box_format=box_format)


def test_a_refusal_gives_both_numbers_and_an_option_that_works(shapes):
    truth = shapes.as_coco()
    results = [each | {"score": 0.9} for each in truth["annotations"][:5]]
    corners = [each | {"bbox": WRITERS["xyxy"](*each["bbox"])} for each in results]
    (refusal,) = assert_refused("boxes-look-xyxy", truth, corners, mentions=["`--box-format xyxy`"])
    for box_format in ("xywh", "xyxy"):
        number = cb.score(cb.load(truth, corners, box_format=box_format)).stats["AP"]
        assert f"{number:.4f} as {box_format}" in refusal.message
    assert number == cb.score(cb.load(truth, results)).stats["AP"]


@pytest.mark.parametrize(
    ("move", "words"),
    [
        (lambda box, size: box * np.tile(512 / size, 2), "512 x 512"),
        (lambda box, size: box * 800 / size.max(), "about 800"),
        (lambda box, size: box * np.tile([640, 384] / size, 2), "5:3 at a width of 640"),
        (lambda box, size: WRITERS["cxcywh"](*box * np.tile(640 / size, 2)), "as cxcywh once a stretch to 640"),
    ],
)
def test_json_in_the_networks_input_is_never_repaired(shapes, move, words):
    results = shapes.changed(bbox=lambda each: move(np.array(each["bbox"]), shapes.size(each["image_id"])))
    assert_refused("letterbox-coordinates", shapes.yaml, results, mentions=[words, f"{SHAPES_AP:.4f} undone"])


@pytest.mark.parametrize("category", [0, 1, 2])
def test_a_run_of_one_class_is_pointed_to_class_agnostic(shapes, category, cli):
    results = shapes.write("one.json", shapes.changed(category_id=lambda _: category))
    expected = textbook_ap(shapes.as_coco(), shapes.changed(category_id=lambda _: 1), class_agnostic=True)
    assert_refused("one-class-run", shapes.yaml, results, mentions=["--class-agnostic", f"{expected:.4f}"])
    run = cb.load(shapes.yaml, results, class_agnostic=True)
    assert cb.score(run).stats["AP"] == cb.verify(run).official.stats["AP"] == pytest.approx(expected)
    ran = cli("verify", shapes.yaml, results, "--class-agnostic", "--json", "--out", shapes.root / "out")
    assert ran.json["official"]["AP"] == pytest.approx(expected)
    assert cli("reproduce", shapes.root / "out/record.json").status == 0


def test_with_classes_ignored_any_ids_will_do(shapes):
    expected = cb.score(cb.load(*shapes.pair), class_agnostic=True).stats["AP"]
    results = shapes.changed(category_id=lambda each: 1000 * each["category_id"] - 999)
    assert cb.score(cb.load(shapes.yaml, results, class_agnostic=True)).stats["AP"] == pytest.approx(expected)


def test_roboflows_root_is_a_fact_that_needs_no_boxes(shapes):
    truth = shapes.as_coco()
    truth["annotations"] = [each | {"category_id": 1} for each in truth["annotations"][:4]]
    truth["categories"] = [
        {"id": 0, "name": "things", "supercategory": "none"},
        {"id": 1, "name": "thing", "supercategory": "things"},
    ]
    results = [each | {"category_id": 0, "score": 0.8} for each in truth["annotations"]]
    assert cb.score(cb.load(truth, results)).stats["AP"] == pytest.approx(1)
    del truth["categories"][1]["supercategory"]
    assert_refused("ambiguous-category-map", truth, results, mentions=["1.0000", "0.0000"])


def test_a_few_ids_that_coco_does_not_use():
    truth, results = workload(images=60, classes=80)
    expected = cb.score(cb.load(truth, results)).stats
    for rows, key in ((truth["categories"], "id"), (truth["annotations"], "category_id"), (results, "category_id")):
        for each in rows:
            each[key] = COCO91[each[key] - 1]
    run = cb.load(truth, [*results, results[0] | {"category_id": 12}, results[1] | {"category_id": 83}])
    assert cb.score(run).stats == expected and "extra-model-classes" in codes(run)


def test_a_model_that_merges_look_alikes_is_scored(shapes):
    merged = shapes.changed(category_id=lambda each: {2: 1}.get(each["category_id"], each["category_id"]))
    run = cb.load(shapes.as_coco(), merged)
    assert cb.score(run).stats["AP"] == pytest.approx(textbook_ap(shapes.as_coco(), merged))
    assert re.search("1 class .*triangle", {each.code: each for each in run.findings}["undetected-classes"].message)


def test_percent_scores(shapes):
    folder = shapes.as_text(lambda label, box, score: [label, *box, round(100 * score)])
    rounded = shapes.changed(score=lambda each: round(100 * each["score"]))
    assert cb.score(cb.load(shapes.yaml, folder)).stats == pytest.approx(cb.score(cb.load(shapes.yaml, rounded)).stats)


def _in_other_order(truth, results, rng):
    order = np.roll(np.arange(1, len(truth["categories"]) + 1), rng.integers(1, len(truth["categories"])))
    return [each | {"category_id": int(order[each["category_id"] - 1])} for each in results]


def _appended(truth, results, rng):
    first = sorted(results, key=lambda each: -each["score"])
    return first + [each | {"bbox": (each["bbox"] + rng.normal(0, 0.5, 4).clip(0)).tolist()} for each in first]


MISWRITINGS = {
    "zero-based": lambda truth, results, rng: [each | {"category_id": each["category_id"] - 1} for each in results],
    "corners": lambda truth, results, rng: [each | {"bbox": WRITERS["xyxy"](*each["bbox"])} for each in results],
    "centres": lambda truth, results, rng: [each | {"bbox": WRITERS["cxcywh"](*each["bbox"])} for each in results],
    "halved": lambda truth, results, rng: [each | {"bbox": np.array(each["bbox"]) / 2} for each in results],
    "doubled": lambda truth, results, rng: results * 2,
    "appended": _appended,
    "order": _in_other_order,
}


def _outcome(truth, results, expected):
    try:
        return (
            "right" if cb.score(cb.load(truth, results)).stats["AP"] == pytest.approx(expected, abs=5e-3) else "wrong"
        )
    except cb.InputError:
        return "refused"


@pytest.mark.parametrize(("images", "trials", "most_wrong"), [((2, 11), 30, 0.05), ((50, 100), 6, 0.01)])
def test_simulated_runs_are_seldom_misread_and_sound_ones_are_not_refused(images, trials, most_wrong):
    sound, miswritten = [], []
    for seed in range(trials):
        rng = np.random.default_rng([seed, *images])
        truth, results = workload(seed, int(rng.integers(*images)), int(rng.choice([2, 3, 10])), 5, 15)
        expected = textbook_ap(truth, results)
        sound.append(_outcome(truth, results, expected))
        miswritten += [_outcome(truth, write(truth, results, rng), expected) for write in MISWRITINGS.values()]
    assert set(sound) == {"right"}
    assert miswritten.count("wrong") <= most_wrong * len(miswritten)
    assert {"right", "refused"} <= set(miswritten)
