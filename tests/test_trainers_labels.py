"""The labels and image sizes are those that the trainer saw; and the text formats of home-made evaluators."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from support import assert_clean, assert_refused, codes, edit

import cocoeval_bridge as cb
from cocoeval_bridge.core.findings import Findings
from cocoeval_bridge.formats.image_headers import image_sizes

NAMES = ("square", "triangle", "disc")
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def described(shapes, where, path=None, val="images/val"):
    return shapes.write(where, f"{f'path: {path}' if path else ''}\ntrain: {val}\nval: {val}\nnames: {list(NAMES)}\n")


def copied(shapes, target):
    for kind in ("images", "labels"):
        shutil.copytree(shapes.root / kind, target / kind)
    return target


def test_two_different_data_sets_at_one_path(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yaml = described(shapes, "config/parts.yaml", "set")
    beside, working = copied(shapes, yaml.parent / "set"), copied(shapes, tmp_path / "set")
    assert_clean(yaml, shapes.json)
    (beside / "labels/val/003.txt").write_text("")
    assert_refused("ambiguous-dataset", yaml, shapes.json, mentions=[str(beside), str(working)])
    assert_clean(described(shapes, yaml, working), shapes.json)


def test_datasets_dir_under_yolo_config_dir(shapes, tmp_path, monkeypatch):
    settings = shapes.write("settings/Ultralytics/settings.json", {"datasets_dir": str(tmp_path / "store")})
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(settings.parents[1]))
    copied(shapes, tmp_path / "store/far")
    assert "stale-path" not in codes(assert_clean(described(shapes, "a/b/parts.yaml", "far"), shapes.json))


def test_yolov5s_data_folder(shapes):
    assert_clean(described(shapes, "data/parts.yaml"), shapes.json)


def test_a_linked_split_has_the_labels_that_ultralytics_finds(shapes, tmp_path):
    from ultralytics.data.utils import check_det_dataset, img2label_paths

    target = copied(shapes, tmp_path / "elsewhere")
    shutil.rmtree(shapes.root / "images/val")
    (shapes.root / "images/val").symlink_to(target / "images/val")
    shapes.label(3).write_text("")
    yaml = described(shapes, "linked.yaml")
    assert img2label_paths([check_det_dataset(str(yaml))["val"] + "/003.png"]) == [str(target / "labels/val/003.txt")]
    assert_clean(yaml, shapes.json, saying="linked-labels")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("where", ["exif", "xmp"])
def test_pictures_turn_when_the_trainers_decoder_turns_them(tmp_path, suffix, where):
    import cv2
    from ultralytics.utils.patches import imread

    if (suffix, where) == ("webp", "exif") and (cv2.getVersionMajor(), cv2.getVersionMinor()) <= (4, 11):
        pytest.skip("OpenCV up to 4.11 does not turn WebP pictures; we follow later releases")
    exif, path = Image.Exif(), str(tmp_path / f"picture.{suffix}")
    exif[274] = 6
    Image.new("RGB", (40, 20)).save(path, **{where: exif if where == "exif" else XMP})
    assert image_sizes([path], ["picture"], Findings()).tolist() == [list(imread(path).shape[1::-1])]


def test_heic(shapes):
    import pillow_heif

    with Image.open(shapes.image(2)) as picture:
        pillow_heif.from_pillow(picture.convert("RGB")).save(shapes.image(2).with_suffix(".heic"))
    shapes.image(2).unlink()
    assert_clean(*shapes.pair)


def test_images_that_ultralytics_skips_are_named(shapes):
    shapes.image(2).rename(shapes.image(2).with_suffix(".gif"))
    Image.new("RGB", (9, 50)).save(shapes.image(21))
    edit(shapes.label(4), lambda text: text + "0 0.1 0.1 0.2 0.1 0.2 0.3\n")
    skipped = [each.message.split(":")[0] for each in cb.load(shapes.yaml).findings if each.code == "trainer-skips"]
    assert sorted(skipped) == ["002.gif", "004.png", "021.png"]


def test_only_a_comment_may_be_in_another_encoding(shapes):
    text = shapes.yaml.read_text()
    shapes.yaml.write_bytes(("# données\n" + text).encode("latin-1"))
    assert_clean(*shapes.pair)
    shapes.yaml.write_bytes(text.replace("square", "carré").encode("latin-1"))
    assert_refused("unreadable-file", *shapes.pair, mentions=["data.yaml:"])


def as_rows(shapes, folder, items, file, row):
    files = {}
    for each in items:
        files.setdefault(file(each), []).append(" ".join(map(str, row(each))) + "\r\n")
    for name, rows in files.items():
        shapes.write(f"{folder}/{name}.txt", "".join(rows))
    return shapes.root / folder


def stem(each):
    return f"{each['image_id']:03d}"


def corners(each):
    return np.add(each["bbox"], [0, 0, *each["bbox"][:2]]).tolist()


@pytest.mark.parametrize("box", [corners, lambda each: each["bbox"]])
@pytest.mark.parametrize("classes", [("red square", "triangle", "disc"), (0, 1, 2)])
def test_rows_with_a_class_and_pixels(shapes, classes, box):
    def word(each):
        return classes[each["category_id"] - 1]

    truth = as_rows(shapes, "truth", shapes.as_coco()["annotations"], stem, lambda each: [word(each), *box(each)])
    for number in range(1, 21):
        (truth / f"{number:03d}.txt").touch()
    found = as_rows(shapes, "found", shapes.results(), stem, lambda each: [word(each), each["score"], *box(each)])
    assert cb.verify(assert_clean(truth, found)).passed
    if isinstance(classes[0], str):
        edit(found / "002.txt", lambda text: text + "star 0.0001 1 1 2 2\n")
        assert_clean(truth, found, saying="extra-model-classes")
    edit(truth / "002.txt", lambda text: "disc 1 2 3\n" + text)
    assert_refused("corrupt-row", truth, found, mentions=["002.txt:1"])


def test_few_labels_must_say_whether_they_are_corners(shapes):
    truth = shapes.write("truth/a.txt", "cat 10 20 50 60 0\ncat 5 5 30 30 difficult\n").parent
    assert_refused("ambiguous-box-format", truth, mentions=["--gt-box-format"])
    objects = cb.load(truth, gt_box_format="xyxy").objects
    assert (objects.boxes[0].tolist(), objects.crowd.tolist()) == ([10, 20, 40, 40], [False, True])
    assert_refused("bad-option", *shapes.pair, gt_box_format="xyxy")


def test_a_file_for_each_class(shapes):
    def file(each):
        return f"comp4_det_test_{NAMES[each['category_id'] - 1]}"

    found = as_rows(shapes, "results", shapes.results(), file, lambda each: [stem(each), each["score"], *corners(each)])
    assert_clean(shapes.yaml, found)
    assert_clean(shapes.write("gt.json", json.dumps(shapes.as_coco())), found)
    (found / "comp4_det_test_disc.txt").rename(found / "comp4_det_test_disk.txt")
    assert_refused("unknown-class", shapes.yaml, found, mentions=["disk"])
