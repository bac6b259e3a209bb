"""`attach`, on real validations and trainings."""

import copy
import os
import pickle
import shutil
import subprocess
import sys

import pytest
from devtools import tiny_models
from support import ROOT, edit
from trainer_support import own_val, steps_of, textbook_ap

import cocoeval_bridge as cb
from cocoeval_bridge.integrations.ultralytics import callback, capture


def assert_accounts_for(check, printed):
    assert check.error is None and check.explanation.is_measured and check.explanation.verification.agrees
    assert check.explanation.claim.value == printed and abs(check.explanation.remainder) < 1e-9


def moved(explanation):
    """The causes, besides the one that always has an effect.

    Each torch trains another model, and saving rounds some models' scores into ties, which moves AP very little.
    """
    steps = steps_of(explanation).items()
    return {cause for cause, delta in steps if abs(delta) > (1e-4 if cause == "rounding" else 1e-9)} - {"interpolation"}


@pytest.fixture
def copied(trained, tmp_path):
    """The detector, with a copy of its data set."""
    model = trained("detect")
    shutil.copytree(model.data.parent, tmp_path / "data", ignore=shutil.ignore_patterns("*.cache"))
    return model._replace(data=tmp_path / "data/data.yaml", folder=tmp_path)


@pytest.mark.parametrize("kind", tiny_models.KINDS)
def test_it_changes_no_argument_and_no_number(trained, kind, tmp_path):
    model, seen = trained(kind), []
    printed, check = own_val(model, {"task": model.task}, seen.append, project=tmp_path)
    assert_accounts_for(check, printed)
    assert printed == own_val(model)[0]
    assert not seen[0].args.save_json and not list(tmp_path.rglob("*.json"))
    assert not vars(seen[0]).keys() & {"_process_batch", "get_stats", "gather_stats", "postprocess"}
    saving = own_val(model, {"task": model.task}, save_json=True)[1]
    assert check.explanation.official == saving.explanation.official


@pytest.mark.parametrize(
    "arguments",
    [
        {"single_cls": True},
        {"classes": [1]},
        {"classes": 2},
        {"classes": [0, 2], "single_cls": True},
        {"split": "test"},
    ],
    ids=str,
)
def test_it_gives_the_official_number_of_what_was_scored(trained, arguments, tmp_path):
    model = trained("detect")
    printed, check = own_val(model, {}, save_json=True, project=tmp_path, name="own", **arguments)
    assert_accounts_for(check, printed)
    as_list = {"classes": [2]} if arguments.get("classes") == 2 else {}
    expected = textbook_ap(model, tmp_path / "own", **arguments | as_list)
    assert check.explanation.official == pytest.approx(expected, abs=1e-12)
    assert moved(check.explanation) <= {"clipping", "rounding", "detection-cap"}


@pytest.mark.parametrize("kind", ["segment", "pose"])
def test_single_cls_in_the_other_tasks(trained, kind):
    model = trained(kind)
    printed, check = own_val(model, {"task": model.task}, single_cls=True)
    assert_accounts_for(check, printed)
    assert not moved(check.explanation) & {"label-reading", "other-labels", "classes"}


def test_rt_detr_on_one_class_and_classes_that_do_not_exist(trained):
    printed, check = own_val(trained("rtdetr"), {}, classes=[1, 7])
    assert_accounts_for(check, printed)
    assert list(check.explanation.verification.run.classes.names) == ["triangle"]
    assert "nothing was scored" in str(own_val(trained("detect"), {}, classes=[7])[1].error)


def test_masks_lie_right_where_the_padded_input_has_the_images_own_shape(trained):
    model = trained("segment")
    padded, square = (own_val(model, {"task": "segm"}, rect=each)[1].explanation.official for each in (True, False))
    assert padded == pytest.approx(square, abs=0.08)


def test_a_fraction_of_the_split(trained, tmp_path):
    model = trained("detect")
    printed, check = own_val(model, {}, split="train", fraction=0.25, save_json=True, project=tmp_path, name="own")
    assert_accounts_for(check, printed)
    assert check.explanation.official == pytest.approx(
        textbook_ap(model, tmp_path / "own", "train", count=24), abs=1e-12
    )


def test_training_as_one_class_on_labels_of_several(tmp_path):
    network, data = tiny_models.untrained(tmp_path, "detect")
    edit(data, lambda text: text.partition("names:")[0] + "names: [shape]\n")
    check = cb.attach(network)
    tiny_models.train(network, data, tmp_path, "detect", single_cls=True, epochs=8)
    assert_accounts_for(check, network.metrics.box.map)
    assert (
        check.explanation.official == pytest.approx(check.explanation.start, abs=0.02) and check.explanation.start > 0.1
    )


def test_planted_tied_scores(trained):
    def coarse_scores(validator):
        postprocess = validator.postprocess
        validator.postprocess = lambda raw: [
            each | {"conf": (each["conf"] * 4).ceil() / 4} for each in postprocess(raw)
        ]

    printed, check = own_val(trained("detect"), {}, coarse_scores)
    assert_accounts_for(check, printed)
    assert abs(check.explanation.steps[0].delta) > 1e-4 and moved(check.explanation) <= {"score-ties", "clipping"}


def test_planted_rescaling(trained):
    def skewed(validator):
        scale = type(validator).scale_preds

        class Skewed(type(validator)):
            def scale_preds(self, found, batch):
                return scale(self, found | {"bboxes": found["bboxes"] * 1.02}, batch)

        validator.__class__ = Skewed

    printed, check = own_val(trained("detect"), {}, skewed)
    assert_accounts_for(check, printed)
    assert moved(check.explanation) - {"clipping"} == {"rescaling"}


def test_a_planted_stale_cache(copied):
    own_val(copied)
    for file in sorted(copied.data.parent.glob("labels/val/*.txt"))[:5]:  # the cache goes by sizes and times
        before = file.stat()
        edit(file, lambda text: str((int(text[0]) + 1) % 3) + text[1:])
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    printed, check = own_val(copied, {})
    assert_accounts_for(check, printed)
    assert moved(check.explanation) - {"clipping"} == {"other-labels"}
    assert "5 images" in next(step.sentence for step in check.explanation.steps if step.cause == "other-labels")


@pytest.mark.parametrize("kind", ["detect", "segment"])
def test_a_planted_rejected_image(trained, kind, tmp_path):
    model = trained(kind)
    shutil.copytree(model.data.parent, tmp_path / "data", ignore=shutil.ignore_patterns("*.cache"))
    (tmp_path / "data/images/val/002.png").rename(tmp_path / "data/images/val/002.jpe")
    printed, check = own_val(model._replace(data=tmp_path / "data/data.yaml"), {"task": model.task})
    assert_accounts_for(check, printed)
    assert moved(check.explanation) - {"clipping", "mask-resolution"} == {"label-reading"}


def test_a_planted_class_that_the_model_lacks(copied):
    edit(copied.data, lambda text: text + "  3: star\n")
    edit(copied.data.parent / "labels/val/001.txt", lambda text: text + "3 0.5 0.5 0.2 0.2\n")
    printed, check = own_val(copied, {})
    assert_accounts_for(check, printed)
    assert moved(check.explanation) - {"clipping"} == {"classes"}


def test_a_planted_matcher_is_unexplained(trained):
    def lenient(validator):
        validator.iouv = validator.iouv - 0.1

    explanation = own_val(trained("detect"), {}, lenient)[1].explanation
    assert not explanation.is_explained and explanation.remainder < -0.05


def test_unrecognised_internals_fall_back_to_what_the_user_saves(trained, monkeypatch):
    monkeypatch.setattr(capture, "_as_saved", lambda *_: 1 / 0)
    model = trained("detect")
    explanation = own_val(model, {}, save_json=True)[1].explanation
    assert not explanation.is_measured and abs(explanation.remainder) < 0.02
    assert "not recognised" in explanation.verification.run.source.remarks[-1]
    printed, check = own_val(model, {})
    assert printed == own_val(model)[0] and check.explanation is None and "save_json=True" in str(check.error)


def test_nothing_is_raised_into_the_run(trained, monkeypatch, capsys):
    model = trained("detect")
    printed, check = own_val(model, {"task": "segm"})
    assert printed > 0.1 and "not segm" in str(check.error)
    monkeypatch.setattr(callback, "explain_observed", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in str(own_val(model, {})[1].error) and "check-failed" in capsys.readouterr().err


def test_a_copy_of_the_model_reports_to_the_original(trained):
    from ultralytics import YOLO

    model = trained("detect")
    check = cb.attach(network := YOLO(model.weights))
    metrics = copy.deepcopy(network).val(data=model.data, project=model.folder, **tiny_models.SETTINGS)
    assert_accounts_for(check, metrics.box.map)


# A rank's final validation as the trainer runs it. Ultralytics gives each rank a GPU, so that alone is replaced.
RANK_SCRIPT = """
import os, pickle, sys, torch
from pathlib import Path
from types import SimpleNamespace
import ultralytics.engine.validator as base
from ultralytics.data import build_dataloader
from ultralytics.data.utils import check_det_dataset
from ultralytics.models.yolo.detect import DetectionValidator
from ultralytics.utils import RANK, callbacks

job = pickle.loads(Path(sys.argv[1]).read_bytes())
torch.distributed.init_process_group("gloo", f"file://{sys.argv[1]}.store", rank=RANK, world_size=2)
# Training on GPUs gathers through NCCL. An older torch's gloo, which stands in for it, cannot gather in inference mode.
torch.distributed.gather_object = torch.inference_mode(False)(torch.distributed.gather_object)
backend, barrier = base.AutoBackend, torch.distributed.barrier
base.AutoBackend = lambda **given: backend(**given | {"device": torch.device("cpu")})
base.get_torch_device_backend = lambda kind: SimpleNamespace(current_device=lambda: 0)
torch.distributed.barrier = lambda **_: barrier()
own = job["callbacks"] if RANK in job["attached"] else callbacks.get_default_callbacks()
validator = DetectionValidator(args=job["arguments"], _callbacks=own)
validator.data, validator.stride = check_det_dataset(job["arguments"]["data"]), 32
data_set = validator.build_dataset(validator.data["val"], batch=8)
validator.dataloader = build_dataloader(data_set, 8, 0, shuffle=False, rank=RANK if job["is_shared"] else -1)
stats = validator(model=job["weights"])
if RANK == 0:
    print("printed", repr(float(stats["metrics/mAP50-95(B)"])))
barrier()
sys.stdout.flush()
os._exit(0)  # gloo's threads sometimes abort a process that shuts down before the other rank
"""


@pytest.mark.parametrize(("attached", "is_shared"), [((0, 1), True), ((0, 1), False), ((0,), True)])
def test_two_ranks(trained, attached, is_shared, tmp_path):
    from ultralytics import YOLO

    model = trained("detect")
    alone = own_val(model, {})[1].explanation
    check = cb.attach(network := YOLO(model.weights))
    arguments = tiny_models.SETTINGS | {"data": str(model.data), "project": str(tmp_path), "rect": True}
    job = {"callbacks": network.callbacks, "arguments": arguments, "weights": model.weights}
    (tmp_path / "job").write_bytes(pickle.dumps(job | {"attached": attached, "is_shared": is_shared}))
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK_SCRIPT, tmp_path / "job"],
            env=os.environ | {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2"},
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
        )
        for rank in "01"
    ]
    outputs = [each.communicate(timeout=200)[0] for each in ranks]
    assert [each.returncode for each in ranks] == [0, 0]
    if len(attached) == 1:  # half of the images were not seen, so there is no number
        assert check.explanation is None and "every rank" in str(check.error)
        return
    assert_accounts_for(check, float(outputs[0].rpartition("printed ")[2]))
    assert check.explanation.official == alone.official
    assert ("repeated-images" in steps_of(check.explanation)) != is_shared
    assert "COCO's rules give" in outputs[0] and "COCO's rules" not in outputs[1]
