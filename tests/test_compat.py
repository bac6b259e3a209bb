"""The drop-in classes, called as other projects call pycocotools, against pycocotools itself."""

import contextlib
import copy
import functools
import io
import json
import pickle
import re
from types import SimpleNamespace

import numpy as np
import pycocotools.coco
import pycocotools.cocoeval
import pytest
import torch
from devtools import hurtful
from pycocotools import mask as coco_mask
from support import assert_same_arrays, one_image, per_image, workload

import cocoeval_bridge as cb
from cocoeval_bridge import compat

PLAIN = SimpleNamespace(COCO=pycocotools.coco.COCO, COCOeval=pycocotools.cocoeval.COCOeval)
TASKS = ["bbox", "segm", "keypoints"]


def indexed(api, dataset):
    made = api.COCO()
    made.dataset = copy.deepcopy(dataset)
    made.createIndex()
    return made


def finished(job):
    job.evaluate()
    job.accumulate()
    job.summarize()
    return job


def job_of(api, truth, results, task="bbox", kind=None, **params):
    labels = indexed(api, truth)
    job = (kind or api.COCOeval)(labels, labels.loadRes(copy.deepcopy(results)), task)
    vars(job.params).update(copy.deepcopy(params))
    return job


def by_engine(job):
    return "evalImgs" not in vars(job)


def assert_alike(pattern):
    """`pattern(api)` gives a finished job, and perhaps more. Returns ours."""
    outcomes = []
    for api in (compat, PLAIN):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            job, *more = made if isinstance(made := pattern(api), tuple) else (made,)
        outcomes.append((job, more, re.sub(r"t=\S+", "", printed.getvalue())))
    (ours, our_more, our_lines), (theirs, their_more, their_lines) = outcomes
    assert_same_arrays(ours.eval, theirs.eval)
    np.testing.assert_equal([ours.stats, our_more], [theirs.stats, their_more])
    assert (our_lines, ours.eval["counts"], list(ours.eval)) == (their_lines, theirs.eval["counts"], list(theirs.eval))
    np.testing.assert_equal(vars(ours.params), vars(theirs.params))
    return ours


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("keeps_boxes", [True, False])
def test_from_files(task, keeps_boxes, shapes):
    truth, results = workload(task=task)
    results = [{key: each[key] for key in each if keeps_boxes or key != "bbox" or task == "bbox"} for each in results]
    paths = [str(shapes.write(name, each)) for name, each in (("gt.json", truth), ("dt.json", results))]

    def pattern(api):
        labels = api.COCO(paths[0])
        return finished(api.COCOeval(labels, labels.loadRes(paths[1]), task))

    job = assert_alike(pattern)
    assert by_engine(job) and not vars(job.cocoDt).keys() & {"dataset", "anns"} and job.stats[0] > 0
    assert job.verify().agrees and job.verify().official.stats["AP"] == job.stats[0]
    np.testing.assert_equal(job.cocoDt.anns, PLAIN.COCO(paths[0]).loadRes(paths[1]).anns)


@pytest.mark.parametrize("task", TASKS)
def test_any_params_on_runs_built_to_hurt(task):
    on_engine = 0
    for seed in range(70):
        truth, results, loading, _ = hurtful.make(seed, task)
        rng = np.random.default_rng(seed)
        choices = {
            "iouThrs": np.array([0.75, 0, 0.5, 0.5, 1]),
            "recThrs": np.array([[0.1, 0.1, 0.7, 1.2], [0.9, 0.2]][seed % 7 == 0]),
            "maxDets": [100, 2, 2, 5],
            "areaRng": [[1024, 1e10], [0, 500], [-1, 0]],
            "useCats": 0 if task != "keypoints" else 1,
            "catIds": [99, *[each["id"] for each in truth["categories"]][::-1][:3]],
            "imgIds": [each["id"] for each in truth["images"]][::-1][:2] * 2,
        }
        params = {name: value for name, value in choices.items() if rng.random() < 0.4}
        params |= {"areaRngLbl": ["all", "small", "odd"]} if "areaRng" in params else {}
        params |= {"kpt_oks_sigmas": np.array(loading["sigmas"])} if "sigmas" in loading else {}
        on_engine += by_engine(assert_alike(lambda api: finished(job_of(api, truth, results, task, **params))))  # noqa: B023
    assert on_engine > 55


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_array_of_results(dtype):
    truth, results = workload()
    rows = np.array([[each["image_id"], *each["bbox"], each["score"], each["category_id"]] for each in results], dtype)
    job = assert_alike(lambda api: finished(job_of(api, truth, rows)))
    assert by_engine(job) and cb.score(cb.load(job.cocoGt, rows)).stats["AP"] == job.stats[0]
    assert cb.score(cb.load(job.cocoGt, job.cocoDt)).stats["AP"] == job.stats[0]


def in_batches(api, truth, results, task, evaluate):
    """As the training scripts of torchvision and DETR do."""
    labels = copy.deepcopy(indexed(api, truth))
    job, ids, parts = api.COCOeval(labels, iouType=task), [each["id"] for each in truth["images"]], []
    batches = [list(np.unique(ids[start : start + 8])) for start in range(0, len(ids), 8)]
    for number, batch in enumerate(batches):
        own = [dict(each) for each in results if each["image_id"] in batch and number != 1]
        job.cocoDt, job.params.imgIds = api.COCO.loadRes(labels, own) if own else api.COCO(), batch
        parts.append(
            pickle.loads(pickle.dumps(np.asarray(evaluate(job)).reshape(-1, len(job.params.areaRng), len(batch))))
        )
    merged, first = np.unique(np.concatenate(batches), return_index=True)
    job.evalImgs, job.params.imgIds = list(np.concatenate(parts, 2)[..., first].flatten()), list(merged)
    job._paramsEval = copy.deepcopy(job.params)
    job.accumulate()
    job.summarize()
    return job


def as_torchvision(job):
    job.evaluate()
    return job.evalImgs


def as_detr(job):
    params = job.params
    assert params.useSegm is None
    job._prepare()
    measure = job.computeOks if params.iouType == "keypoints" else job.computeIoU
    job.ious = {(image, key): measure(image, key) for image in params.imgIds for key in params.catIds}
    job._paramsEval = copy.deepcopy(params)
    return [
        job.evaluateImg(image, key, area, params.maxDets[-1])
        for key in params.catIds
        for area in params.areaRng
        for image in params.imgIds
    ]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("evaluate", [as_torchvision, as_detr])
def test_torchvision_and_detr(task, evaluate):
    job = assert_alike(lambda api: in_batches(api, *workload(task=task), task, evaluate))
    with pytest.raises(cb.InputError, match="no result"):
        job.verify()


def test_detectron2():
    truth, results = workload(task="keypoints")

    def own_summary(api):
        class Summarising(api.COCOeval):
            def summarize(self):
                self.stats = self.eval["precision"].mean(axis=(0, 1))

        job = job_of(api, truth, results, "keypoints", Summarising, maxDets=[7], kpt_oks_sigmas=np.full(17, 0.2))
        return finished(job), [
            each["bbox"] for each in job.cocoGt.loadAnns(job.cocoGt.getAnnIds(imgIds=job.params.imgIds[:3]))
        ]

    def own_overlap(api):
        class Halving(api.COCOeval):
            def computeIoU(self, image, category):
                return np.multiply(super().computeIoU(image, category), 0.8)

        return finished(job_of(api, truth, results, "bbox", Halving))

    assert by_engine(assert_alike(own_summary)) and not by_engine(assert_alike(own_overlap))


def test_yolox_and_other_readers_of_the_workings():
    def pattern(api):
        job = finished(job_of(api, *workload(task="segm"), "segm"))
        key = job.params.imgIds[0], job.params.catIds[0]
        workings = job.ious, [each["id"] for each in job._gts[key] + job._dts[key]], job.computeIoU(*key), job.evalImgs
        for each in filter(None, job.evalImgs):
            each["dtIgnore"][:, 1:] = True
        job.accumulate()
        return job, job.cocoGt.cats, workings[:3]

    assert_alike(pattern)


def test_mmdetection(shapes):
    truth, results = workload()
    path = str(shapes.write("gt.json", truth))

    def pattern(api):
        class Wrapped(api.COCO):
            def __init__(self, annotation_file=None):
                super().__init__(annotation_file=annotation_file)
                self.img_ann_map, self.cat_img_map = self.imgToAnns, self.catToImgs

        labels = Wrapped(path)
        job = api.COCOeval(labels, labels.loadRes(copy.deepcopy(results)), "bbox")
        job.params.catIds, job.params.imgIds = labels.getCatIds(["class1", "class2"], [], []), labels.getImgIds([], [])
        job.params.maxDets, job.params.iouThrs = [100, 300, 1000], np.linspace(0.5, 0.95, 10)
        return finished(job), dict(labels.cat_img_map), labels.loadCats(2)

    assert by_engine(assert_alike(pattern))


def test_paddledetection_and_a_job_that_is_run_again():
    def pattern(api):
        job = finished(job_of(api, *workload(), useCats=0, maxDets=[100, 300, 1000]))
        pooled = job.eval["precision"]
        job.accumulate()
        job.params.useCats, job.params.catIds = 1, job.cocoGt.getCatIds()[1:]
        finished(job).params.recThrs = np.linspace(0, 1, 5)
        job.accumulate()
        return job, pooled

    assert_alike(pattern)


def test_changes_to_the_dicts_count():
    def pattern(api):
        job = job_of(api, *workload())
        for each in job.cocoDt.dataset["annotations"][::2]:
            each["score"], each["area"] = 1 - each["score"], 5
        for each in list(job.cocoGt.anns.values())[::3]:
            each["iscrowd"] = 1
        job.cocoGt.imgToAnns[job.params.imgIds[3]].clear()
        job.cocoGt.dataset["annotations"].append(
            {"id": 10**6}
            | {key: job.cocoGt.anns[2][key] for key in ("image_id", "category_id", "bbox", "area", "iscrowd")}
        )
        return finished(pickle.loads(pickle.dumps(job)))

    assert by_engine(assert_alike(pattern))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda truth, results: results[0].update(category_id="1"),
        lambda truth, results: results[0].update(score=float("nan")),
        lambda truth, results: truth["annotations"][0].update(iscrowd="0"),
        lambda truth, results: results[0].update(category_id=77),
    ],
)
def test_nothing_is_repaired(spoil):
    spoil(*(pair := workload()))
    assert_alike(lambda api: finished(job_of(api, *pair)))


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda truth, results: results[0].update(image_id=-5), AssertionError),
        (lambda truth, results: results.clear(), IndexError),
        (lambda truth, results: results[3].pop("score"), KeyError),
        (lambda truth, results: truth["annotations"][0].pop("iscrowd"), KeyError),
    ],
)
def test_what_pycocotools_raises_is_raised(spoil, error):
    spoil(*(pair := workload()))
    for api in (compat, PLAIN):
        with pytest.raises(error):
            finished(job_of(api, *pair))


@pytest.mark.parametrize("ids", [(0, 1), (1, 1)])
@pytest.mark.parametrize("reads_workings", [False, True])
def test_where_pycocotools_is_wrong_the_number_is_right_and_there_is_a_warning(ids, reads_workings):
    boxes = [[0, 0, 9, 9], [20, 20, 9, 9]]
    truth, results = one_image(boxes, boxes)
    for each, key in zip(truth["annotations"], ids, strict=True):
        each["id"] = key
    job = job_of(compat, truth, results)
    with pytest.warns(UserWarning, match="ids repeat or include 0"):
        job.evaluate()
        assert not reads_workings or job.evalImgs
        job.accumulate()
    job.summarize()
    assert job.stats[0] == pytest.approx(1) and finished(job_of(PLAIN, truth, results)).stats[0] < 0.6


@pytest.mark.filterwarnings("ignore:Encountered more than")
@pytest.mark.parametrize("iou_type", ["bbox", "segm", ("bbox", "segm")])
def test_torchmetrics_gives_the_same_after_install(iou_type):
    from torchmetrics.detection import MeanAveragePrecision

    run = cb.load(*workload(task="segm", images=4, detections=10), task="segm")
    sides = with_masks(run)

    def computed():
        metric = MeanAveragePrecision(iou_type=iou_type, class_metrics=True, extended_summary=True)
        metric.update(*sides)
        return metric.compute()

    expected = computed()
    with compat.install():
        assert pycocotools.cocoeval.COCOeval is compat.COCOeval
        ours = computed()
        assert cb.verify(run).agrees
    assert (pycocotools.coco.COCO, pycocotools.cocoeval.COCOeval) == (PLAIN.COCO, PLAIN.COCOeval)
    for key, value in expected.items():
        if key.endswith("ious"):
            np.testing.assert_equal(
                *({at: torch.as_tensor(each).tolist() for at, each in ious.items()} for ious in (ours[key], value))
            )
        else:
            assert torch.equal(ours[key], value), key


def with_masks(run):
    sides = per_image(run)
    for side, shapes in zip(sides, (run.detections, run.objects), strict=True):
        for image, (width, height) in enumerate(run.images.sizes):
            bitmaps = [shapes.masks.spans.bitmap(row, width, height) for row in np.flatnonzero(shapes.image == image)]
            side[image]["masks"] = torch.tensor(np.array(bitmaps, bool).reshape(-1, height, width))
    return sides


def detector_outputs():
    """(annotations, outputs by image id) of a small real Mask R-CNN with a keypoint head, on random pictures."""
    from torchvision.models.detection import KeypointRCNN, MaskRCNN
    from torchvision.models.detection.anchor_utils import AnchorGenerator

    torch.manual_seed(0)
    backbone = torch.nn.Conv2d(3, 8, 8, 8)
    backbone.out_channels = 8
    settings = {"min_size": 64, "max_size": 96, "box_detections_per_img": 5, "rpn_post_nms_top_n_test": 20}
    settings["rpn_anchor_generator"] = AnchorGenerator(((16, 40),), ((0.5, 2),))
    model, with_points = (kind(backbone, 3, **settings).eval() for kind in (MaskRCNN, KeypointRCNN))
    for name in ("keypoint_roi_pool", "keypoint_head", "keypoint_predictor"):
        setattr(model.roi_heads, name, getattr(with_points.roi_heads, name))
    with torch.no_grad():
        outputs = dict(zip((9, 4, 7, 2, 5), model(list(torch.rand(5, 3, 64, 96))), strict=True))
    annotations = []
    for key, output in outputs.items():
        for row in (0, 2, 3):  # labels near some of its own detections, since it is untrained
            left, top, right, bottom = output["boxes"][row].tolist()
            rle = coco_mask.encode(np.asfortranarray((output["masks"][row, 0] > 0.47).numpy().astype(np.uint8)))
            annotations.append(
                {"id": len(annotations) + 1, "image_id": key, "category_id": int(output["labels"][row]), "iscrowd": 0}
                | {"bbox": [left, top, (right - left) * 0.85, bottom - top], "area": 900, "segmentation": rle}
                | {"keypoints": (output["keypoints"][row] + row / 2).flatten().tolist(), "num_keypoints": 17}
            )
    outputs[3] = {}
    images = [{"id": key, "width": 96, "height": 64} for key in (*outputs, 100)]
    annotations.append(annotations[0] | {"id": 99, "image_id": 100})  # an image that is not evaluated
    return {"images": images, "annotations": annotations, "categories": [{"id": 1}, {"id": 2}]}, outputs


def by_pycocotools(truth, outputs, task):
    results = []
    for key, output in outputs.items():
        for row in range(len(output.get("labels", ()))):
            box, mask = output["boxes"][row], np.asfortranarray(output["masks"][row, 0].numpy() > 0.5)
            shape = {
                "bbox": {"bbox": [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()]},
                "segm": {"segmentation": coco_mask.encode(mask.astype(np.uint8))},
                "keypoints": {"keypoints": output["keypoints"][row].flatten().tolist()},
            }[task]
            results.append(
                shape
                | {"image_id": key, "category_id": int(output["labels"][row]), "score": float(output["scores"][row])}
            )
    return finished(job_of(PLAIN, truth, results, task, imgIds=list(outputs)))


def check_evaluator(truth, outputs, own_ids):
    evaluator = compat.CocoEvaluator(indexed(PLAIN, truth), TASKS)
    for start in range(0, len(own_ids), 2):
        evaluator.update({key: outputs[key] for key in own_ids[start : start + 2]})
    evaluator.synchronize_between_processes()
    evaluator.accumulate()
    evaluator.summarize()
    for task, job in evaluator.coco_eval.items():
        expected = by_pycocotools(truth, outputs, task)
        assert_same_arrays(job.eval, expected.eval)
        assert by_engine(job) and job.stats.tolist() == expected.stats.tolist() and 0 < job.stats[0] < 1
        assert len(job.cocoDt.anns) == len(json.loads(json.dumps(evaluator.prepare(outputs, task)))) == 25


def on_rank(rank, store, truth, outputs):
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    check_evaluator(truth, outputs, [[9, 4, 7, 3], [2, 5, 9]][rank])
    torch.distributed.destroy_process_group()


def test_a_torchvision_detector_through_coco_evaluator_alone_and_on_two_ranks(tmp_path):
    truth, outputs = detector_outputs()
    check_evaluator(truth, outputs, list(outputs))
    torch.multiprocessing.spawn(on_rank, (tmp_path / "store", truth, outputs), nprocs=2)


def test_patches_that_pass_for_pycocotools_own_are_honoured(monkeypatch):
    truth, results = workload()
    plain = finished(job_of(compat, truth, results)).stats[0]

    class Halved(compat.COCOeval):
        @functools.wraps(compat.COCOeval.computeIoU)
        def computeIoU(self, *key):
            return np.multiply(super().computeIoU(*key), 0.8)

    halved = finished(job_of(compat, truth, results, kind=Halved)).stats[0]
    real = coco_mask.iou
    monkeypatch.setattr(coco_mask, "iou", lambda *given: np.multiply(real(*given), 0.8))
    assert finished(job_of(compat, truth, results)).stats[0] == halved < plain


def test_results_that_are_edited_after_loading_count_as_edited():
    def pattern(api):
        truth, results = workload()
        labels = indexed(api, truth)
        found = labels.loadRes(results)
        for each in results[::2]:
            each["category_id"] = 1
        return finished(api.COCOeval(labels, found, "bbox"))

    assert_alike(pattern)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("side", "key"), [("cocoGt", "area"), ("cocoDt", "score")])
def test_an_edit_after_evaluate_never_reaches_its_workings(task, side, key):
    pair = workload(task=task, images=3)
    job = job_of(compat, *pair, task)
    job.evaluate()
    getattr(job, side).anns[1][key] /= 2
    assert job._gts
    for name in ("ious", "evalImgs"):
        with pytest.raises(RuntimeError, match="changed after `evaluate`"):
            getattr(job, name)
    job.accumulate()
    assert_same_arrays(job.eval, finished(job_of(PLAIN, *pair, task)).eval)
    job.evaluate()
    assert job.evalImgs


@pytest.mark.parametrize("task", TASKS)
def test_what_pycocotools_itself_writes_into_the_dicts_is_no_edit(task):
    for seed in range(15):
        truth, results, loading, _ = hurtful.make(seed, task)
        params = {"kpt_oks_sigmas": np.array(loading["sigmas"])} if "sigmas" in loading else {}
        job = job_of(compat, truth, results, task, **params)
        job.evaluate()
        assert job.ious and job.evalImgs  # making the first adds fields, and turns polygons into RLE


def test_a_coco_evaluator_that_prepares_its_own_results():
    class Shifted(compat.CocoEvaluator):
        def prepare_for_coco_detection(self, predictions):
            return [each | {"category_id": 1} for each in super().prepare_for_coco_detection(predictions)]

    truth = {"info": {}, "images": [{"id": 1}], "categories": [{"id": 1}]}
    truth["annotations"] = [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9], "area": 81, "iscrowd": 0}]
    for kind, expected in ((compat.CocoEvaluator, 0), (Shifted, 1)):
        evaluator = kind(indexed(compat, truth), ["bbox"])
        evaluator.update({1: {"boxes": torch.tensor([[0.0, 0, 9, 9]]), "scores": [0.9], "labels": [0]}})
        evaluator.accumulate()
        evaluator.summarize()
        assert evaluator.coco_eval["bbox"].stats[0] == pytest.approx(expected)
