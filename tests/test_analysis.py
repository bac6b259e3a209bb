"""Diagnostics, by hand and against other tools."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from devtools import hurtful
from devtools.trainer_check import with_distinct_scores
from support import one_image, per_image, workload

import cocoeval_bridge as cb
from cocoeval_bridge.audit.scenes import Box, as_run, plain, spot


@pytest.fixture(params=["generated", "ultra-coco128-detect", "committed-tooth"])
def run(request):
    if request.param == "generated":
        return cb.load(*workload(crowds=0, side=150))
    folder = request.getfixturevalue("data") / request.param
    return cb.load(folder / "data.yaml", folder / "runs/detect/val")


def test_thresholds_and_counts_by_hand():
    found = cb.diagnose(as_run(plain("HMHHMMMH", 5)))  # scores 0.95, 0.93, ...
    assert found.conf == 0.88  # between the last score that is kept and the next
    assert found.thresholds().iloc[0].tolist() == pytest.approx([0.88, 3 / 4, 3 / 5, 2 / 3])
    assert found.counts().iloc[0][["TP", "FP", "FN"]].tolist() == [3, 1, 2]
    assert found.thresholds(precision=0.9)["conf"].iloc[0] == 0.94
    assert found.thresholds(precision=0.7)["conf"].iloc[0] == 0.88
    assert found.thresholds(recall=0.7)["conf"].iloc[0] == 0.809
    assert np.isnan(found.thresholds(recall=0.9)["conf"].iloc[0])


@pytest.mark.parametrize(("conf", "iou"), [(0.001, 0.5), (0.3, 0.75), (0.1, 0.33)])
def test_counts_are_pycocotools_on_the_detections_that_remain(conf, iou):
    truth, results = workload(crowds=0.1)
    found = cb.diagnose(cb.load(truth, results), conf, iou)
    evaluation = hurtful.textbook(truth, [each for each in results if each["score"] >= conf], iou=[iou])
    images = [each for each in evaluation.evalImgs if each and each["aRng"] == [0, 1e10]]
    hits, false = (
        sum((((each["dtMatches"] > 0) == kind) & ~each["dtIgnore"]).sum() for each in images) for kind in (True, False)
    )
    for table in (found.counts(), found.per_image()):
        assert table[["TP", "FP", "FN"]].sum().tolist() == [
            hits,
            false,
            sum((each["gtIgnore"] == 0).sum() for each in images) - hits,
        ]


def test_the_class_table_is_the_verified_one_with_custom_sizes():
    run = cb.load(*workload())
    verified, table = (
        cb.verify(run).official.per_class(),
        cb.diagnose(run, sizes={"little": (0, 32**2), "rest": (32**2, 1e10)}).per_class(),
    )
    assert list(table.columns) == [
        "images",
        "objects",
        "P",
        "R",
        "F1",
        "AP50",
        "AP75",
        "AP50-95",
        "AP little",
        "AP rest",
    ]
    np.testing.assert_array_equal(table[["AP50-95", "AP75", "AP little"]], verified[["AP", "AP75", "APs"]])
    assert table["images"].iloc[0] == len(set(run.objects.image[(run.objects.label == 0) & ~run.objects.crowd]))


def test_the_confusion_matrix_is_ultralytics(run):
    from ultralytics.utils.metrics import ConfusionMatrix

    theirs = ConfusionMatrix(dict(enumerate(run.classes.names)))
    for found, objects in zip(*per_image(run), strict=True):
        sides = (
            {"bboxes": found["boxes"], "conf": found["scores"], "cls": found["labels"]},
            {"bboxes": objects["boxes"], "cls": objects["labels"]},
        )
        theirs.process_batch(*sides, conf=0.25, iou_thres=0.45)
    ours = cb.diagnose(run, np.nextafter(0.25, 1), 0.45)
    np.testing.assert_array_equal(ours.confusion(), theirs.matrix)
    assert set(ours.confusion(normalise=True).sum().round(9)) <= {0, 1}
    assert ours.confused_pairs()["count"].sum() == theirs.matrix[:-1, :-1].sum() - np.trace(theirs.matrix[:-1, :-1])


def test_error_costs_are_tides(run):
    from tidecv import TIDE, Data

    # Where TIDE differs on purpose: it scores classes with no object as 0, and its fixes reorder tied scores.
    ranked = [each["score"] for each in with_distinct_scores([{"score": each} for each in run.detections.scores])]
    run = replace(run, detections=replace(run.detections, scores=np.array(ranked)))
    found = np.flatnonzero(
        np.isin(run.objects.label, run.detections.label[cb.score(run).matches.at(0.5).true_positive])
    )
    run = run.take(found, np.flatnonzero(np.isin(run.detections.label, run.objects.label[found])))
    labels, results = Data("labels", max_dets=1000), Data("results")
    for image in range(len(run.images)):
        labels.add_image(image, str(image))
    for each in zip(run.objects.image.tolist(), run.objects.label.tolist(), run.objects.boxes.tolist(), strict=True):
        labels.add_ground_truth(*each)
    for each in zip(
        *(getattr(run.detections, name).tolist() for name in ("image", "label", "scores", "boxes")), strict=True
    ):
        results.add_detection(*each)
    theirs = TIDE().evaluate(labels, results)
    costs = {
        kind.short_name: (len(theirs.error_dict[kind]), cost / 100) for kind, cost in theirs.fix_main_errors().items()
    }
    counts, expected = zip(*(costs[name] for name in ("Cls", "Loc", "Both", "Dupe", "Bkg", "Miss")), strict=True)
    ours = cb.diagnose(run, max_dets=1000).errors()
    assert ours["count"].tolist() == list(counts)
    # Its recall points are i / 100 and COCO's are i * 0.01, which can move one of a class's 101 samples.
    np.testing.assert_allclose(ours["AP cost"], expected, rtol=0, atol=5e-4)


def test_each_kind_of_error_by_hand():
    objects = [Box(spot(0)), Box(spot(1)), Box(spot(2)), Box(spot(3)), Box(spot(4), label=1)]
    found = [
        Box(spot(0), 0.5),
        Box(spot(0), 0.4),
        Box(spot(1, 60), 0.9),
        Box(spot(2), 0.8, label=1),
        Box(spot(4, 60), 0.7),
        Box(spot(9), 0.6),
    ]
    table = cb.diagnose(as_run(objects + found)).errors()
    assert table["count"].to_dict() == {
        "wrong class": 1,
        "poor localisation": 1,
        "both": 1,
        "duplicate": 1,
        "background": 1,
        "missed": 2,
    }
    assert (
        table["AP cost"]["background"] == pytest.approx(26 / 101 * (1 / 3 - 1 / 4) / 2)
        and table["AP cost"]["duplicate"] == 0
    )


def test_overlap_measures_are_torchvisions(run):
    from torchvision import ops

    found, objects = (torch.cat([each["boxes"] for each in side])[:300] for side in per_image(run))
    found = found[(found[:, 2:] > found[:, :2]).all(dim=1)]
    references = {
        "iou": ops.box_iou,
        "giou": ops.generalized_box_iou,
        "diou": ops.distance_box_iou,
        "ciou": ops.complete_box_iou,
    }
    for name, reference in references.items():
        torch.testing.assert_close(
            getattr(cb.overlap, name)(found[:, None], objects), reference(found, objects), rtol=0, atol=1e-6
        )


def test_siou_by_hand_and_empty_boxes():
    square, wide = torch.tensor([[0.0, 0, 2, 2], [1, 1, 5, 3]])
    distance = sum(1 - np.exp(-(2 - 0.8) * ratio**2) for ratio in (2 / 5, 1 / 3))
    assert cb.overlap.siou(square, wide).item() == pytest.approx(
        1 / 11 - (distance + (1 - np.exp(-0.5)) ** 4) / 2, abs=1e-6
    )
    for measure in cb.overlap.MEASURES.values():
        assert measure(square, square) == 1 and measure(torch.zeros(4), torch.zeros(4)) == 0


def test_a_wanted_precision_in_percent_is_refused():
    with pytest.raises(cb.InputError, match="from 0 to 1"):
        cb.diagnose(as_run(plain("HH", 2))).thresholds(precision=90)


def test_a_detection_is_lone_unless_it_is_near_an_object_or_a_part_of_one():
    near, touching, part = [50, 50, 100, 100], [60, 60, 100, 100], [10, 10, 20, 20]
    half_inside, far = [90, 10, 20, 20], [300, 300, 20, 20]
    run = cb.load(*one_image([[0, 0, 100, 100]], [[0, 0, 100, 100], near, touching, part, half_inside, far]))
    assert cb.diagnose(run, conf=0).labels_to_check()["left"].tolist() == [60, 90, 300]


def test_the_reading_follows_its_evidence():
    loose = [Box(spot(index)) for index in range(4)] + [
        Box(spot(0, 110), 0.9),
        Box((0, 900, 9, 9), label=1),
        Box(spot(1, 110), 0.8),
    ]
    text = " ".join(cb.diagnose(as_run(loose)).reading())
    for phrase in (
        "Localisation is the weak point",
        "misses more than it invents",
        "weakest class is class 1",
        "weakest size is small",
    ):
        assert phrase in text
    text = " ".join(cb.diagnose(as_run(plain("HH", 2))).reading())
    assert "Localisation holds up" in text and "in balance" in text


def training_csv(header, first_epoch, turn):
    rows = [
        (first_epoch + n, 2 - n / 20, 1 + abs(n - turn) / 20, 0.9 - abs(n - turn) / 50, 0.6 - abs(n - turn) / 50)
        for n in range(30)
    ]
    return "\n".join(",".join(f"{cell:>20}" for cell in row) for row in (header.split(), *rows)) + "\n"


ULTRALYTICS = "epoch train/box_loss val/box_loss metrics/mAP50(B) metrics/mAP50-95(B)"


@pytest.mark.parametrize(
    ("header", "first"),
    [(ULTRALYTICS, 1), ("epoch train/box_loss val/box_loss metrics/mAP_0.5 metrics/mAP_0.5:0.95", 0)],
)
def test_history(tmp_path, cli, header, first):
    path = tmp_path / "results.csv"
    path.write_text("\ufeff" + training_csv(header, first, 12), "utf-8", newline="\r\n")
    document = cli("history", path, "--out", tmp_path / "out", "--json").json
    assert (document["best"]["epoch"], document["last"]["epoch"], len(document["overfitting"])) == (
        12 + first,
        29 + first,
        2,
    )
    assert (tmp_path / "out/history.pdf").exists()
    path.write_text(training_csv(header, first, 29).replace("\n", ",a note\n"))
    assert "No sign of overfitting" in cli("history", tmp_path).out
    path.write_text(training_csv(header, first, 29) + "\n31,1.0\n")
    assert "results.csv:33" in cli("history", path).err
