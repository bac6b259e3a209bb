"""Predictions in every form give the clean run's number, or a refusal that names the cause."""

import copy
import json

import numpy as np
import pytest
from devtools import hurtful
from support import SHAPES_AP, assert_clean, assert_refused, assert_same_arrays, codes, edit, workload

import cocoeval_bridge as cb
from cocoeval_bridge.formats.coco.categories import COCO91
from cocoeval_bridge.formats.syntax import json_data as json_text


@pytest.fixture(params=["YOLO", "COCO"])
def truth(request, shapes):
    return shapes.yaml if request.param == "YOLO" else shapes.write("gt.json", shapes.as_coco())


@pytest.mark.parametrize(
    "changes",
    [
        {"category_id": lambda each: each["category_id"] - 1},
        {"category_id": lambda each: float(each["category_id"])},
        {"category_id": lambda each: str(each["category_id"])},
        {"image_id": lambda each: f"{each['image_id']:03d}"},
        {"image_id": lambda each: f"{each['image_id']:03d}.png"},
        {"image_id": lambda each: each["image_id"] if each["image_id"] % 2 else str(each["image_id"])},
        {"image_id": lambda each: 0, "file_name": lambda each: f"C:\\data\\{each['image_id']:03d}.PNG"},
        {"bbox": lambda each: np.array(each["bbox"]), "score": lambda each: np.float64(each["score"])},
    ],
)
def test_spellings_of_results(shapes, truth, changes):
    assert_clean(truth, shapes.changed(**changes))


def test_wrapped_results_and_their_own_lists(shapes, truth):
    assert_clean(truth, {"version": 2, "results": shapes.results()}, saying="wrapped-results")
    own = {
        "images": [{"id": 21 - number, "file_name": f"{number:03d}.png"} for number in range(1, 21)],
        "categories": [{"id": 3, "name": "square"}, {"id": 2, "name": "triangle"}, {"id": 1, "name": "disc"}],
        "annotations": shapes.changed(
            image_id=lambda each: 21 - each["image_id"], category_id=lambda each: 4 - each["category_id"]
        ),
    }
    assert_clean(truth, own)


def test_a_run_folder_gives_its_json_and_says_so(shapes):
    shapes.as_text().rename(shapes.json.with_name("labels"))
    assert "the JSON was read" in assert_clean(shapes.yaml, shapes.json.parent).source.remarks[0]
    shapes.json.rename(shapes.json.with_name("best_predictions.json"))
    assert assert_clean(shapes.yaml, shapes.json.parent).source.predictions.name == "best_predictions.json"
    shapes.json.with_name("best_predictions.json").unlink()
    assert assert_clean(shapes.yaml, shapes.json.parent).source.predictions.name == "labels"


def test_batches_may_be_cut_anywhere(shapes, monkeypatch):
    monkeypatch.setattr(json_text, "BATCH_BYTES", 150)
    assert_clean(*shapes.pair)
    assert_clean(
        shapes.yaml, shapes.changed(note=lambda each: "}, {" if each["image_id"] > 9 else "", more=lambda _: [{}, {}])
    )
    results = shapes.results()
    del results[100]["bbox"]
    assert_refused("bad-json", shapes.yaml, results, mentions=["$[100]"])


def test_loading_leaves_dicts_alone(shapes):
    truth, results = shapes.as_coco(), shapes.results()
    before = copy.deepcopy((truth, results))
    cb.verify(cb.load(truth, results))
    assert (truth, results) == before


@pytest.mark.parametrize(("kept", "shift"), [((1, 2), 0), ((2, 3), -1)])
def test_ids_that_fit_both_readings_are_settled_by_the_boxes(shapes, truth, kept, shift):
    results = [each for each in shapes.results() if each["category_id"] in kept]
    run = cb.load(truth, [each | {"category_id": each["category_id"] + shift} for each in results])
    assert_same_arrays(cb.score(run), hurtful.textbook(shapes.as_coco(), results).eval)


def test_an_undecidable_category_map_is_refused_until_named(shapes):
    one = next(each for each in shapes.results() if each["category_id"] == 2 and each["score"] > 0.8)
    assert_refused("ambiguous-category-map", shapes.yaml, [one], mentions=["--category-ids", "0.0000 as zero-based"])
    assert cb.load(shapes.yaml, [one], category_ids="one-based").detections.label.tolist() == [1]
    assert cb.load(shapes.as_coco(), [one]).detections.label.tolist() == [1]


def test_readings_that_give_the_same_number_need_no_choice(shapes):
    nowhere = [{"image_id": 1, "category_id": key, "bbox": [0, 0, 1, 1], "score": 0.5} for key in (1, 2)]
    assert cb.score(cb.load(shapes.yaml, nowhere)).stats["AP"] == 0


def test_a_stray_id_does_not_tip_the_reading(shapes):
    results = [each | {"category_id": each["category_id"] - 1} for each in shapes.results() if each["category_id"] > 1]
    assert_refused("unknown-class", shapes.yaml, [*results, results[0] | {"category_id": 3}])


@pytest.mark.parametrize("labelled", [COCO91, range(80), range(1, 81)])
@pytest.mark.parametrize("predicted", [COCO91, range(80), range(1, 81)])
def test_every_pairing_of_numberings_for_eighty_classes(labelled, predicted):
    truth, results = workload(images=120, classes=80)
    expected = cb.score(cb.load(truth, results))
    for rows, key, ids in (
        (truth["categories"], "id", labelled),
        (truth["annotations"], "category_id", labelled),
        (results, "category_id", predicted),
    ):
        for each in rows:
            each[key] = ids[each[key] - 1]
    assert_same_arrays(cb.score(cb.load(truth, results)), expected)


def test_text_classes_skip_roboflows_dummy_category(shapes):
    truth = shapes.as_coco()
    truth["categories"].insert(0, {"id": 0, "name": "shapes"})
    assert_clean(truth, shapes.as_text(), saying="category-map")


@pytest.mark.parametrize("order", [(2, 3, 1), (1, 3, 2)])
def test_another_class_order_is_refused_until_named(shapes, truth, order):
    results = shapes.changed(category_id=lambda each: order[each["category_id"] - 1])
    assert_refused("class-order", truth, results, mentions=["--pred-names"])
    names = [name for _, name in sorted(zip(order, ("Square", "triangle", "disc"), strict=True))]
    assert_clean(truth, results, pred_names=shapes.write("model.txt", "\n".join(names)))
    assert cb.score(cb.load(truth, results, accept=["class-order"])).stats["AP"] < SHAPES_AP / 2


def test_a_model_with_more_classes(shapes):
    results = [*shapes.results(), shapes.results()[0] | {"category_id": 4}]
    assert_refused("unknown-class", shapes.yaml, results, mentions=["--pred-names", f"[{len(results) - 1}]"])
    assert_clean(shapes.yaml, results, accept="unknown-class")
    assert_clean(
        shapes.yaml,
        results,
        pred_names=shapes.write("m.yaml", "names: [square, triangle, disc, star]"),
        saying="extra-model-classes",
    )
    assert_refused(
        "unknown-class",
        shapes.yaml,
        results,
        pred_names=shapes.write("m.txt", "square\ntriangle\ndisk\nstar"),
        mentions=["disc"],
    )


def test_ids_and_stems_that_disagree(shapes):
    truth = shapes.as_coco()
    for rows, key in ((truth["images"], "id"), (truth["annotations"], "image_id")):
        for each in rows:
            each[key] = 21 - each[key]
    assert_clean(truth, shapes.json, saying="image-join")
    assert "image-join" not in codes(assert_clean(truth, shapes.changed(image_id=lambda each: 21 - each["image_id"])))
    one = [max(shapes.results(), key=lambda each: each["score"]) | {"category_id": key} for key in (1, 2, 3)]
    assert_refused("ambiguous-image", truth, one, mentions=["--image-ids", "0.0000 by id"])
    assert sum(cb.load(truth, one, image_ids=way).detections.image[0] for way in ("id", "name")) == 19


def test_numbers_are_not_taken_for_our_own_image_ids_without_evidence(shapes):
    for number in range(1, 21):
        for path in (shapes.image(number), shapes.label(number)):
            path.rename(path.with_stem(f"frame_{path.stem}"))
    assert_clean(*shapes.pair)
    assert_refused("unknown-image", shapes.yaml, shapes.changed(image_id=lambda each: each["image_id"] % 20 + 1))


def test_one_stem_in_two_folders(shapes):
    for kind, path in (("images", shapes.image), ("labels", shapes.label)):
        for number, folder in ((1, "a"), (2, "b")):
            (shapes.root / kind / "val" / folder).mkdir()
            path(number).rename(shapes.root / kind / "val" / folder / path(1).name)
    assert_refused("ambiguous-image", shapes.yaml, shapes.results()[:2], mentions=["a/001.png", "b/001.png"])
    names = {1: "val/a/001.png", 2: "val/b/001.png"}
    assert_clean(
        shapes.yaml, shapes.changed(file_name=lambda each: names.get(each["image_id"], f"{each['image_id']:03d}.png"))
    )
    text = shapes.as_text()
    (text / "001.txt").rename(text / "a_001.txt")
    (text / "002.txt").rename(text / "b_001.txt")
    assert_clean(shapes.yaml, text)


def test_unknown_images(shapes, truth):
    results = [*shapes.results(), shapes.results()[0] | {"image_id": 4242}]
    assert_refused("unknown-image", truth, results, mentions=["4242", "--accept unknown-image"])
    assert_clean(truth, results, accept="unknown-image", saying="unknown-image")


def test_text_with_the_score_second(shapes, truth):
    folder = shapes.as_text(lambda label, box, score: [label, score, *box])
    assert_clean(truth, folder, saying="score-second")
    assert_clean(truth, folder, score_column="second")


def test_an_undecidable_score_column(shapes):
    label, *box = shapes.label(1).read_text().splitlines()[0].split()
    shapes.write("text/001.txt", " ".join([label, "0.99", *box]))
    assert_refused("ambiguous-score-column", shapes.yaml, shapes.root / "text", mentions=["--score-column"])


@pytest.mark.parametrize(
    ("row", "code"),
    [
        (lambda label, box, score: [label, *box], "no-scores"),
        (lambda label, box, score: [label, *box, round(box[0] * 1000) % 50 + 1], "track-ids"),
        (lambda label, box, score: [label, *box, score, 7], "track-ids"),
        (lambda label, box, score: [label, *np.tile(box, 2) * 300, score], "out-of-range"),
        (lambda label, box, score: [label, *box[:2]], "corrupt-row"),
        (lambda label, box, score: [label, *box, np.nan], "not-finite"),
    ],
)
def test_spoiled_text_predictions(shapes, row, code):
    assert_refused(code, shapes.yaml, shapes.as_text(row), mentions=["text/0"])


def test_a_doubled_run_but_not_a_repeated_detection(shapes):
    folder = shapes.as_text()
    edit(folder / "001.txt", lambda text: text + text.splitlines(keepends=True)[0])
    edit(folder / "002.txt", lambda text: text.splitlines(keepends=True)[0] * 2)
    assert "doubled-run" not in codes(cb.load(shapes.yaml, folder))
    edit(folder / "003.txt", lambda text: text * 3)
    assert_refused("doubled-run", shapes.yaml, folder, mentions=["text/003.txt"])


def test_two_runs_in_one_folder(shapes):
    folder = shapes.as_text()
    shapes.write("text/again/001.txt", (folder / "001.txt").read_text())
    assert_refused("ambiguous-image", shapes.yaml, folder, mentions=["again/001.txt"])


@pytest.mark.parametrize("canvas", ["square", "rectangle"])
@pytest.mark.parametrize("input_size", [320, 640])
def test_letterbox_coordinates_are_caught(shapes, input_size, canvas):
    def letterboxed(box, size):
        gain = input_size / size.max()
        frame = input_size if canvas == "square" else np.ceil(size * gain / 32 + 0.5) * 32
        return box * gain + np.r_[(frame - size * gain) / 2, 0, 0]

    assert_refused("letterbox-coordinates", shapes.yaml, shapes.as_text(move=letterboxed), mentions=[str(input_size)])


def test_labels_passed_as_predictions(shapes):
    assert_refused("no-scores", shapes.yaml, shapes.root / "labels", mentions=["If these are labels"])
    assert_refused("no-scores", shapes.yaml, shapes.as_coco(), mentions=["If these are labels"])
    perfect = [each | {"score": 1} for each in shapes.as_coco()["annotations"]]
    assert_refused("labels-as-predictions", shapes.yaml, perfect)
    assert cb.score(cb.load(shapes.yaml, perfect, accept="labels-as-predictions")).stats["AP"] == pytest.approx(1)
    assert_refused("bad-json", shapes.json, shapes.json, mentions=["ground truth comes first"])


def test_values_that_are_no_numbers(shapes):
    results = shapes.results()
    results[4]["bbox"][2] = float("nan")
    assert_refused("not-finite", shapes.yaml, results, mentions=["the predictions[4]"])
    assert_refused(
        "not-finite", shapes.yaml, shapes.write("p.json", json.dumps(results, indent=1)), mentions=["p.json:52"]
    )
    results[4]["bbox"][2] = "nan"
    assert_refused("not-finite", shapes.yaml, results, mentions=["[4]"])
    for each in results[4:40]:
        each["bbox"][2] = -3
    assert_refused("negative-size", shapes.yaml, results, mentions=["[4]"])


@pytest.mark.parametrize(
    ("code", "spoil"),
    [
        ("little-overlap", lambda shapes: shapes.changed(bbox=lambda each: np.add(each["bbox"], [900, 0, 0, 0]))),
        ("confidence-floor", lambda shapes: [each for each in shapes.results() if each["score"] > 0.25]),
        ("partial-coverage", lambda shapes: [each for each in shapes.results() if each["image_id"] < 10]),
        ("empty-results", lambda shapes: []),
    ],
)
def test_notes_on_misleading_predictions(shapes, code, spoil):
    assert codes(cb.load(*shapes.pair)) == {"few-images", "few-objects"}
    assert code in codes(cb.load(shapes.yaml, spoil(shapes)))


def test_notes_on_thin_classes():
    truth, results = workload(images=60, classes=2)
    truth["annotations"] = [
        each | {"category_id": 1 + (each["id"] == 1), "iscrowd": 0} for each in truth["annotations"]
    ]
    assert {"few-objects", "class-imbalance"} <= codes(cb.load(truth, results))


def test_a_subset(shapes, truth):
    run = cb.load(truth, shapes.json, subset=shapes.write("subset.txt", "001.png\r\nimages/val/002.png\n\n3\n"))
    part = shapes.as_coco()
    part["images"] = part["images"][:3]
    assert_same_arrays(
        cb.score(run), hurtful.textbook(part, [each for each in shapes.results() if each["image_id"] <= 3]).eval
    )
    assert_refused(
        "bad-option", truth, shapes.json, subset=shapes.write("subset.txt", "001.png\nnone.png"), mentions=["none.png"]
    )


def test_the_cap_note_says_by_how_much(shapes):
    run = cb.load(*shapes.pair)
    assert "cap-cuts-matches" not in codes(cb.verify(run))
    (note,) = (each for each in cb.verify(run, max_dets=[1]).findings if each.code == "cap-cuts-matches")
    assert f"AP would be {SHAPES_AP:.4f} ({SHAPES_AP - cb.score(run, max_dets=[1]).stats['AP']:+.2g})" in note.message


def renumbered(truth, number):
    return truth | {"annotations": [each | {"id": number(each)} for each in truth["annotations"]]}


def without(truth, key):
    return truth | {
        "annotations": [{name: value for name, value in each.items() if name != key} for each in truth["annotations"]]
    }


@pytest.mark.parametrize(
    ("code", "spoil", "error"),
    [
        ("annotation-id-zero", lambda truth: renumbered(truth, lambda each: each["id"] - 1), None),
        ("annotation-ids", lambda truth: renumbered(truth, lambda each: each["id"] % 7 + 1), None),
        ("annotation-ids", lambda truth: without(truth, "id"), "KeyError: 'id'"),
        ("missing-field", lambda truth: without(truth, "iscrowd"), "KeyError: 'iscrowd'"),
        ("missing-field", lambda truth: without(truth, "area"), "KeyError: 'area'"),
        (
            "id-types",
            lambda truth: truth | {"images": [each | {"id": str(each["id"])} for each in truth["images"]]},
            "AssertionError",
        ),
    ],
)
def test_repairs_show_what_plain_pycocotools_prints(shapes, cli, code, spoil, error):
    spoiled = spoil(shapes.as_coco())
    document = cli("verify", shapes.write("gt.json", spoiled), shapes.json, "--json").json
    assert document["official"]["AP"] == pytest.approx(SHAPES_AP, abs=1e-12)
    message = next(each["message"] for each in document["findings"] if each["code"] == code)
    if error:
        assert f"plain pycocotools stops with {error}" in message
    else:
        plain = hurtful.textbook(spoiled, shapes.results())
        plain.summarize()
        assert document["files_as_they_are"]["official"]["AP"] == plain.stats[0] != document["official"]["AP"]
        assert f"prints AP {plain.stats[0]:.4f}" in message


def test_other_quirks_of_coco_ground_truth(shapes):
    truth = shapes.as_coco()
    first = truth["annotations"][0]
    assert_clean({key: value for key, value in truth.items() if key != "info"}, shapes.json, saying="missing-info")
    assert_clean(
        truth | {"annotations": [*truth["annotations"], first | {"id": 999, "image_id": 77}]},
        shapes.json,
        saying="orphan-labels",
    )
    assert_clean(
        truth | {"annotations": [first | {"ignore": 1, "iscrowd": 0.0}, *truth["annotations"][1:]]},
        shapes.json,
        saying="ignore-field",
    )
    assert_refused(
        "bad-dataset", truth | {"images": [*truth["images"], {"id": 1, "file_name": "other.png"}]}, shapes.json
    )
    assert_refused(
        "lvis-ground-truth",
        truth | {"images": [each | {"neg_category_ids": []} for each in truth["images"]]},
        shapes.json,
    )
