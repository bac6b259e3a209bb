"""Our RLE and polygon code against pycocotools', and the refusals that protect its C code."""

import json

import numpy as np
import pytest
from devtools import hurtful
from devtools import shapes as drawn
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask as coco_mask
from support import assert_refused, assert_same_arrays, codes, edit, workload

import cocoeval_bridge as cb
from cocoeval_bridge.core.convention import COCO
from cocoeval_bridge.core.grid import Grid
from cocoeval_bridge.core.masks.segmentations import decode
from cocoeval_bridge.core.masks.sources import Rle
from cocoeval_bridge.engine.conventions import by_name
from cocoeval_bridge.engine.evaluate import Scorer, evaluate
from cocoeval_bridge.explain import coarse_labels
from cocoeval_bridge.explain.coarse_masks import as_trainer_sees

WIDTH, HEIGHT = 37, 29
coordinate = st.one_of(
    st.floats(-30, 70), st.integers(-30, 500).map(lambda each: each / 10), st.sampled_from([0, WIDTH, HEIGHT, 5000])
)
ring = st.lists(st.tuples(coordinate, coordinate), min_size=3, max_size=9).map(
    lambda points: [float(v) for p in points for v in p]
)


@settings(max_examples=400)
@given(st.lists(st.lists(ring, min_size=1, max_size=3), min_size=1, max_size=4))
def test_polygons_rasterise_pixel_for_pixel(masks):
    sizes = np.tile([WIDTH, HEIGHT], (len(masks), 1))
    ours = decode(masks, sizes)[0]
    for row, (rings, string) in enumerate(zip(masks, ours.as_strings(sizes), strict=True)):
        theirs = coco_mask.merge(coco_mask.frPyObjects(rings, HEIGHT, WIDTH))
        np.testing.assert_array_equal(ours.spans.bitmap(row, WIDTH, HEIGHT), coco_mask.decode(theirs))
        assert string.counts == coco_mask.encode(coco_mask.decode(theirs))["counts"].decode()
        assert ours.spans.area[row] == coco_mask.area(theirs)


def test_strings_decode_and_encode_as_pycocotools_does():
    rng = np.random.default_rng(0)
    bitmaps = [
        np.zeros((9, 7)),
        np.ones((3000, 2000)),
        *(rng.random(rng.integers(1, 300, 2)) < share for share in (0.001, 0.02, 0.5, 0.999) * 9),
    ]
    encoded = [coco_mask.encode(np.asfortranarray(each, np.uint8)) for each in bitmaps]
    source = [Rle(tuple(each["size"]), each["counts"].decode()) for each in encoded]
    sizes = np.array([each.size[::-1] for each in source])
    masks, damaged = decode(source, sizes)
    assert not damaged.any()
    assert masks.as_strings(sizes) == source
    np.testing.assert_array_equal(masks.spans.boxes, coco_mask.toBbox(encoded))
    assert all((masks.spans.bitmap(row, *sizes[row]) == each).all() for row, each in enumerate(bitmaps))


def test_saved_masks_are_grown_back_by_half_an_input_pixel():
    from torch import tensor
    from torch.nn.functional import max_pool2d

    run = cb.load(*workload(images=2, side=300, task="segm"), task="segm")
    grown = as_trainer_sees(run, 160).detections.masks.spans  # an input pixel is 4 of the image's
    for row in range(len(run.detections)):
        saved = tensor(run.detections.masks.spans.bitmap(row, 640, 480))[None].float()
        np.testing.assert_array_equal(grown.bitmap(row, 640, 480), max_pool2d(saved, 5, 1, 2)[0])


@pytest.mark.parametrize("input_size", [640, 160, 1024, 5120])  # cells of 4, 16, 2.5 and 0.5 pixels
def test_coarse_labels_are_drawn_on_one_grid_and_enlarged_bilinearly(input_size, monkeypatch):
    from torch import tensor
    from torch.nn.functional import interpolate

    monkeypatch.setattr(coarse_labels, "BATCH_SPANS", 2_000)
    truth, results = workload(images=3, side=250, crowds=0.2, task="segm")
    for number, outline in enumerate([[0, 0, 640, 0, 640, 480, 0, 480], [9, 0, 90, 0, 300, 480, 9, 480, 60, 200]]):
        truth["annotations"][number] |= {"segmentation": [outline], "iscrowd": 0}
    run = cb.load(truth, results, task="segm")
    given, ours = run.objects.masks.spans, as_trainer_sees(run, input_size).objects.masks.spans
    cell = 4 * 640 / input_size
    y, x = np.meshgrid(*((np.arange(side / cell) + 0.5) * cell for side in (480, 640)), indexing="ij")
    for image in range(3):
        owner, rows = np.full(x.shape, -1), np.flatnonzero((run.objects.image == image) & ~run.objects.crowd)
        for row in sorted(rows, key=lambda row: -given.area[row]):
            for dx, dy in np.array([[-1, 0], [1, 0], [0, -1], [0, 1]]) * cell / 4:
                owner[given.bitmap(row, 640, 480)[(y + dy).astype(int), (x + dx).astype(int)]] = row
        for row in rows:
            level = interpolate(tensor(owner == row).double()[None, None], (480, 640), mode="bilinear")[0, 0].numpy()
            is_clear = abs(level - 0.5) > 1e-6
            np.testing.assert_array_equal(ours.bitmap(row, 640, 480)[is_clear], level[is_clear] > 0.5)
    crowds = np.flatnonzero(run.objects.crowd)
    assert len(crowds) and np.array_equal(ours.take(crowds).bounds, given.take(crowds).bounds)


def test_remembered_overlaps_change_no_result():
    run, rescore = cb.load(*workload(task="segm", crowds=0.2), task="segm"), Scorer("cpu")
    for grid, rules in [(Grid((0.75,)), COCO), (Grid(), by_name("ultralytics")), (Grid((0.1, 0.5)), COCO)] * 2:
        np.testing.assert_array_equal(rescore(run, grid, rules).precision, evaluate(run, grid, rules).precision)


def mask_with_a_padded_negative_value():
    """The counts 1, 2, 1, 1 and the rest. The fourth is stored as -1 in 7 groups, which pycocotools misreads."""
    bitmap = np.isin(np.arange(640 * 480), [1, 2, 4]).reshape(640, 480).T.astype(np.uint8, order="F")
    text = coco_mask.encode(bitmap)["counts"].decode()
    assert text.startswith("121O")
    return "121ooooooO" + text[4:]


@pytest.fixture
def mask_run():
    return workload(images=6, task="segm")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda mask: mask | {"counts": mask["counts"][:-4]},
        lambda mask: mask | {"counts": mask["counts"] + "1"},
        lambda mask: mask | {"counts": mask["counts"] + "o"},
        lambda mask: mask | {"counts": "~" + mask["counts"][1:]},
        lambda mask: mask | {"counts": "é" + mask["counts"]},
        lambda mask: mask | {"counts": "o" * 40 + "0"},
        lambda mask: mask | {"counts": mask_with_a_padded_negative_value()},
        lambda mask: mask | {"counts": ""},
        lambda mask: mask | {"counts": [-5, 640 * 480 + 5]},
        lambda mask: mask | {"counts": [2**32, 640 * 480]},
        lambda mask: mask | {"counts": []},
        lambda mask: mask | {"size": [640, 480]},
        lambda mask: [[0, 0, 9, 0, 9, 9, 0]],
        lambda mask: [[0, 0, 9e9, 0, 9, 9]],
        lambda mask: [[0, 0, 9e5, 0, 0, 1, 9e5, 1, 0, 2]],
        lambda mask: None,
    ],
)
def test_a_spoiled_mask_is_refused_with_its_place_alone(mask_run, spoil):
    truth, results = mask_run
    results[3]["segmentation"] = spoil(results[3]["segmentation"])
    (only,) = assert_refused("bad-mask", truth, results, task="segm")
    assert only.message.startswith("the predictions[3]: ")


def test_a_flat_polygon_is_left_out_of_its_mask(mask_run):
    truth, results = mask_run
    expected = cb.score(cb.load(truth, results, task="segm"))
    truth["annotations"][0]["segmentation"].insert(0, [1, 1, 50, 50])
    verification = cb.verify(cb.load(truth, results, task="segm"))
    assert "degenerate-polygon" in codes(verification) and verification.agrees
    assert_same_arrays(verification.official, expected)


def test_a_missing_area_is_the_masks_even_for_boxes(mask_run):
    truth, results = mask_run
    first = truth["annotations"][0]
    del first["area"]
    assert (
        cb.load(truth, results).objects.area[0]
        == coco_mask.area(coco_mask.frPyObjects(first["segmentation"], 480, 640))[0]
    )


@pytest.mark.parametrize("task", ["segm", "keypoints"])
def test_both_numbers_are_given_where_a_bbox_would_change_the_sizes(task):
    truth, results = workload(task=task)
    verification, plain = cb.verify(cb.load(truth, results, task=task)), hurtful.textbook(truth, results, task)
    plain.summarize()
    (note,) = (each for each in verification.findings if each.code == "bbox-sizes-differ")
    assert (
        f"APm {plain.stats[4 if task == 'segm' else 3]:.4f} (here {verification.official.stats['APm']:.4f})"
        in note.message
    )


def test_keypoints_written_at_the_origin_are_noted():
    truth, results = workload(task="keypoints")
    assert "zeroed-keypoints" not in codes(cb.load(truth, results, task="keypoints"))
    results = [each | {"keypoints": [0] * 15 + each["keypoints"][15:]} for each in results]
    assert "zeroed-keypoints" in codes(cb.load(truth, results, task="keypoints"))


def test_a_wrong_number_of_points_is_refused():
    truth, results = workload(task="keypoints")
    assert_refused("bad-keypoints", truth, results, task="keypoints", sigmas=[0.1, 0.2], mentions=["2 sigmas for 17"])
    results[2]["keypoints"] = results[2]["keypoints"][:-3]
    truth["annotations"][5]["keypoints"] += [0, 0, 0]
    assert_refused("bad-keypoints", truth, results, task="keypoints", mentions=["predictions[2]", "annotations[5]"])


@pytest.fixture(params=["segm", "keypoints"])
def yolo_task(request, tmp_path):
    """(task, data.yaml, text predictions that are the labels moved a little)."""
    drawn.write_split(tmp_path, "val", 8, 1, request.param)
    (tmp_path / "found").mkdir()
    rng = np.random.default_rng(0)
    for path in sorted((tmp_path / "labels/val").iterdir()):
        rows = [np.array(line.split(), float) for line in path.read_text().splitlines()]
        rows = [[row[0], *(row[1:] + rng.normal(0, 0.005, len(row) - 1)), rng.random()] for row in rows]
        (tmp_path / "found" / path.name).write_text("".join(" ".join(f"{v:g}" for v in row) + "\n" for row in rows))
    return request.param, drawn.write_yaml(tmp_path, request.param, val="val"), tmp_path / "found"


def test_yolo_masks_and_poses_verify_convert_and_explain(yolo_task, cli, tmp_path):
    task, *inputs = yolo_task
    assert f"--task {task} verifies them" in cli("score", *inputs).out
    run = cb.load(*inputs, task=task)
    verification = cb.verify(run)
    assert verification.agrees and 0.2 < verification.official.stats["AP"] < 1
    assert cli("convert", *inputs, "--task", task, "--out", tmp_path / "out").status == 0
    pair = [json.loads((tmp_path / "out" / name).read_text()) for name in ("ground_truth.json", "predictions.json")]
    assert_same_arrays(verification.official, hurtful.textbook(*pair, task, list(run.sigmas)).eval)
    explanation = cb.explain(run, "ultralytics", imgsz=128 if task == "segm" else None)
    assert explanation.steps[0].cause == {"segm": "mask-resolution", "keypoints": "pose-area"}[task]
    assert (explanation.steps[0].delta != 0) == (task == "segm")
    assert explanation.start + sum(step.delta for step in explanation.steps) == pytest.approx(
        explanation.official, abs=1e-12
    )


@pytest.mark.parametrize("yolo_task", ["keypoints"], indirect=True)
def test_pose_sigmas_areas_and_two_value_points(yolo_task):
    _, yaml, found = yolo_task
    run = cb.load(yaml, found, task="keypoints")
    assert run.sigmas == (0.1, 0.15, 0.15)
    np.testing.assert_allclose(run.objects.area, 0.53 * run.objects.boxes[:, 2:].prod(axis=1))
    other = cb.load(yaml, found, task="keypoints", sigmas="0.02,0.02,0.02", area_factor=1)
    assert "OKS uses 1 of each label's box area; the sigmas are those of --sigmas." in other.source.remarks
    assert cb.explain(other, "ultralytics").steps[0].delta > 0

    for path in (*found.iterdir(), *yaml.parent.glob("labels/val/*")):
        rows = [line.split() for line in path.read_text().splitlines()]
        path.write_text(
            "".join(" ".join(v for column, v in enumerate(row) if column not in (7, 10, 13)) + "\n" for row in rows)
        )
    assert_refused("bad-keypoints", yaml, found, task="keypoints", mentions=["001.txt:1"])
    edit(yaml, lambda text: text.replace("[3, 3]", "[3, 2]"))
    assert_same_arrays(cb.score(cb.load(yaml, found, task="keypoints")), cb.score(run))
    edit(yaml, lambda text: text.partition("kpt_oks")[0])
    assert "default-sigmas" in codes(cb.load(yaml, found, task="keypoints"))
    edit(yaml, lambda text: text.partition("kpt_shape")[0])
    assert_refused("looks-like-pose", yaml, [])


@pytest.mark.parametrize("yolo_task", ["segm"], indirect=True)
def test_boxes_are_not_silently_scored_as_masks(yolo_task, shapes):
    assert_refused("bad-mask", shapes.yaml, [], task="segm", mentions=["001.txt:1"])
    assert_refused("bad-json", yolo_task[1], shapes.json, task="segm", mentions=["--task bbox"])
