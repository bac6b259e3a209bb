"""Data sets in every layout give the clean run's number."""

import json
import shutil
import subprocess
import sys

import pytest
from devtools import hurtful
from devtools import shapes as drawn
from PIL import Image
from support import SHAPES_AP, assert_clean, assert_refused, assert_same_arrays, codes, edit, tree_bytes

import cocoeval_bridge as cb

NAMES = "names: [square, triangle, disc]\n"


def test_the_demo_number_comes_from_an_independent_conversion(shapes):
    evaluation = hurtful.textbook(shapes.as_coco(), shapes.results())
    evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(SHAPES_AP, abs=1e-15)


def test_convert_writes_what_plain_pycocotools_loads(shapes, cli, tmp_path):
    before = tree_bytes(shapes.root)
    assert cli("convert", *shapes.pair, "--out", tmp_path / "out").status == 0
    truth, results, maps = (
        json.loads((tmp_path / f"out/{name}.json").read_text()) for name in ("ground_truth", "predictions", "id_maps")
    )
    assert truth | {"info": {}} == shapes.as_coco() and results == shapes.results()
    assert maps["categories"][2] == {"id": 3, "name": "disc", "class_index": 2, "predicted_as": 3}
    assert maps["images"][6] == {"id": 7, "file_name": "007.png"}
    assert_same_arrays(cb.score(cb.load(*shapes.pair)), hurtful.textbook(truth, results).eval)
    assert tree_bytes(shapes.root) == before


def test_convert_never_overwrites_a_runs_own_predictions(shapes, cli):
    text, before = shapes.as_text(), shapes.json.read_bytes()
    for predictions in (shapes.json, text):
        assert cli("convert", shapes.yaml, predictions, "--out", shapes.json.parent).status == 2
    assert tree_bytes(shapes.json.parent) == {shapes.json.relative_to(shapes.json.parent): before}


def test_convert_and_help_import_no_torch(shapes, tmp_path):
    for arguments in (["--help"], ["convert", *shapes.pair, "--out", tmp_path / "out"]):
        ran = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "cocoeval_bridge", *arguments],
            capture_output=True,
            text=True,
            check=True,
        )
        imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
        assert "typer" in imported and not imported & {"torch", "pandas", "matplotlib"}


@pytest.mark.parametrize(
    "yaml",
    [
        "val: ./images/val/\n" + NAMES,
        "val: ../images/val\n" + NAMES,
        "val: images\\val\n" + NAMES,
        "val: [images/val, images/val]\n" + NAMES,
        "validation: images/val\n" + NAMES,
        "Val: Images/VAL\n" + NAMES,
        "path: /home/someone/datasets/shapes\nval: images/val\n" + NAMES,
        "path: C:\\Users\\someone\\shapes\nval: images/val\n" + NAMES,
        "path: ../shapes\nval: images/val\ntest:\n" + NAMES,
        "path: images\nval: val\n" + NAMES,
        "val: /content/drive/shapes/images/val\n" + NAMES,
        "train: images/val\n" + NAMES,
        "val: images/val\nnc: 3\n",
        "val: images/val\nnc: 3\nnames:\n\t2: disc\n\t'0': square\n\t1: triangle\n",
        "\ufeffval: images/val  # a comment\r\n\r\n" + NAMES,
        "val: list.txt\n" + NAMES,
        "val: lists/stale.txt\n" + NAMES,
        "val: images/val\ndownload: !!python/object/apply:os.system [exit 1]\n" + NAMES,
    ],
)
def test_spellings_of_data_yaml(shapes, yaml):
    shapes.write("list.txt", "".join(f"./images/val/{number:03d}.png\r\n\r\n" for number in range(20, 0, -1)))
    shapes.write("lists/stale.txt", "".join(f"D:\\old\\images\\val\\{number:03d}.png\n" for number in range(1, 21)))
    assert_clean(shapes.write("data.yaml", yaml), shapes.json)


def test_class_names_stay_as_written(shapes):
    assert cb.load(shapes.write("data.yaml", "val: images/val\nnames: [no, 007, 1e3]")).classes.names == [
        "no",
        "007",
        "1e3",
    ]


@pytest.mark.parametrize(
    ("yaml", "code", "mention"),
    [
        ("val: images/val\nnc: 4\n" + NAMES, "bad-dataset", "`nc` is 4"),
        ("val: images/val\nnames: {1: a, 2: b, 3: c}", "bad-dataset", "must be 0 to 2"),
        ("val: images/val\n", "bad-dataset", "names"),
        ("val: images/val\nnames: [a\nb: c", "bad-dataset", "data.yaml:3"),
        ("val: elsewhere/images\n" + NAMES, "missing-file", "elsewhere/images"),
        ("val: list.txt\n" + NAMES, "missing-file", "gone.png"),
        ("val: labels\n" + NAMES, "bad-dataset", "no image"),
    ],
)
def test_a_spoiled_data_yaml_is_refused(shapes, yaml, code, mention):
    shapes.write("list.txt", "images/val/001.png\nimages/val/gone.png\n")
    assert_refused(code, shapes.write("data.yaml", yaml), shapes.json, mentions=[mention])


@pytest.mark.parametrize(
    ("images", "labels", "names"),
    [
        ("images/val", "labels/val", "classes.txt"),
        ("images", "labels", "labels/classes.txt"),
        ("valid/images", "valid/labels", "classes.txt"),
        ("Images", "Labels", "shapes.names"),
        (".", ".", "classes.txt"),
        ("obj_train_data", "obj_train_data", "obj.names"),
        ("valid", "valid", "valid/_darknet.labels"),
        ("JPEGImages", "labels", "obj.names"),
    ],
)
def test_bare_folders(shapes, tmp_path, images, labels, names):
    folder = tmp_path / "bare"
    shutil.copytree(shapes.root / "images/val", folder / images)
    shutil.copytree(shapes.root / "labels/val", folder / labels, dirs_exist_ok=True)
    (folder / names).write_text("square\r\ntriangle \r\ndisc\r\n\r\n")
    assert "orphan-labels" not in codes(assert_clean(folder, shapes.json))


def test_darknet_obj_data(shapes):
    shapes.write("obj.names", "square\ntriangle\ndisc\n")
    shapes.write("valid.txt", "".join(f"data/images/val/{number:03d}.png\n" for number in range(1, 21)))
    assert_clean(
        shapes.write("obj.data", "# comment\nclasses = 3\nvalid = data/valid.txt\nnames = data/obj.names\n"),
        shapes.json,
    )


def test_nested_folders_suffixes_case_and_clutter(shapes):
    for number, suffix in enumerate((".JPG", ".jpeg", ".bmp", ".TIFF", ".webp"), 1):
        (folder := shapes.root / f"images/val/part {number}").mkdir()
        Image.open(shapes.image(number)).save(folder / f"{number:03d}{suffix}")
        shapes.image(number).unlink()
        shapes.write(f"labels/val/part {number}/{number:03d}.TXT", shapes.label(number).read_text())
        shapes.label(number).unlink()
    for clutter in ("images/val/._006.png", "images/val/Thumbs.db", "images/val/.ipynb_checkpoints/006.png"):
        shapes.write(clutter, "not an image")
    (shapes.root / "images/val/loop").symlink_to(shapes.root / "images/val")
    assert_clean(*shapes.pair)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", [3, 5, 6, 8])
def test_exif_rotation(shapes, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    shapes.image(1).unlink()
    Image.new("RGB", tuple(shapes.size(1)[:: 1 if orientation == 3 else -1])).save(
        shapes.image(1).with_suffix(suffix), exif=exif
    )
    assert cb.load(*shapes.pair).images.sizes[0].tolist() == shapes.size(1).tolist()


RESAVINGS = {
    "BOM": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "blank rows and spaces": lambda text: "\n " + text.replace("\n", "  \n\n "),
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("resave", RESAVINGS.values(), ids=RESAVINGS)
def test_ordinary_resavings(shapes, resave):
    text, annotations = shapes.as_text(), shapes.write("gt.json", json.dumps(shapes.as_coco(), indent=1))
    for path in (*text.iterdir(), *shapes.root.glob("labels/val/*"), shapes.json, annotations):
        path.write_bytes(resave(path.read_text()).encode())
    for truth in (shapes.yaml, annotations):
        assert_clean(truth, shapes.json)
        assert_clean(truth, text)


def test_utf16_is_named_as_the_cause(shapes):
    for path in (shapes.label(3), shapes.json):
        path.write_text(path.read_text(), "utf-16")
    assert (
        len(
            assert_refused(
                "unreadable-file", *shapes.pair, mentions=["003.txt:1 is not UTF-8", "predictions.json is not UTF-8"]
            )
        )
        == 2
    )


def test_polygon_rows_float_classes_and_repeats(shapes):
    first, *rest = shapes.label(1).read_text().splitlines()
    label, cx, cy, w, h = map(float, first.split())
    polygon = f"{label} {cx - w / 2} {cy - h / 2} {cx + w / 2} {cy} {cx} {cy + h / 2}"
    shapes.label(1).write_text("\n".join([polygon, *rest, polygon]))
    assert {"polygon-as-box", "duplicate-label"} <= codes(assert_clean(*shapes.pair))


def test_backgrounds_count_and_are_noted(shapes):
    truth = shapes.as_coco()
    truth["annotations"] = [each for each in truth["annotations"] if each["image_id"] > 2]
    shapes.label(1).unlink()
    shapes.label(2).write_text("")
    shapes.label(99).write_text("0 0.5 0.5 0.1 0.1")
    run = cb.load(*shapes.pair)
    assert_same_arrays(cb.score(run), hurtful.textbook(truth, shapes.results()).eval)
    assert {"missing-labels", "orphan-labels"} <= codes(run)


@pytest.mark.parametrize(
    ("row", "code"),
    [
        ("0 0.5 0.5", "corrupt-row"),
        ("0 0.5 0.5 0.1 0.1 0.9", "corrupt-row"),
        ("0 0,5 0,5 0,1 0,1", "corrupt-row"),
        ("disc 0.5 0.5 0.1 0.1", "corrupt-row"),
        ("3 0.5 0.5 0.1 0.1", "corrupt-row"),
        ("0.5 0.5 0.5 0.1 0.1", "corrupt-row"),
        ("0 nan 0.5 0.1 0.1", "not-finite"),
        ("0 160 120 30 30", "out-of-range"),
        ("0 0.5 0.5 -0.005 0.1", "negative-size"),
    ],
)
def test_a_bad_label_row_is_refused_with_its_line(shapes, row, code):
    shapes.label(7).write_text(f"1 0.5 0.5 0.2 0.2\n\n{row}\n")
    assert_refused(code, *shapes.pair, mentions=["labels/val/007.txt:3"])


def test_all_faults_come_in_one_go(shapes):
    shapes.label(1).write_text("0 1\n")
    shapes.label(2).write_text("0 100 100 20 20\n0 1\n")
    shapes.image(3).write_text("not an image")
    results = shapes.results()
    results[0]["image_id"], results[1]["category_id"] = 999, 77
    refusals = assert_refused("corrupt-row", shapes.yaml, results, mentions=["001.txt:1, labels/val/002.txt:2"])
    assert {each.code for each in refusals} == {
        "corrupt-row",
        "out-of-range",
        "unreadable-file",
        "unknown-image",
        "unknown-class",
    }


def test_no_labels_at_all_is_refused(shapes):
    shutil.rmtree(shapes.root / "labels")
    assert_refused("no-labels", *shapes.pair)


@pytest.mark.parametrize("first", [1, 100], ids=["same file names", "other file names"])
def test_the_split_that_the_predictions_fit(shapes, first):
    drawn.write_split(shapes.root, "other", 20, seed=9, first=first)
    drawn.write_yaml(shapes.root, val="other", test="val", train="missing")
    assert assert_clean(*shapes.pair, saying="split-chosen").source.split == "test"
    assert_clean(*shapes.pair, split="test")
    assert_refused("wrong-split", *shapes.pair, split="val", mentions=["--split test"])
    assert_refused("bad-dataset", *shapes.pair, split="dev")


def test_of_two_splits_whose_names_fit_the_boxes_choose(shapes):
    drawn.write_split(shapes.root, "a", 3, seed=9, first=100)
    drawn.write_split(shapes.root, "b", 20, seed=8)
    drawn.write_yaml(shapes.root, val="a", test="val", train="b")
    assert assert_clean(*shapes.pair, saying="split-chosen").source.split == "test"
    one = [each for each in shapes.results() if each["image_id"] in (1, 2)]
    shutil.copytree(shapes.root / "labels/val", shapes.root / "labels/b", dirs_exist_ok=True)
    (shapes.root / "labels/b/020.txt").write_text("")
    assert_refused("ambiguous-split", shapes.yaml, one, mentions=["--split test", "on train"])


def test_leakage_from_the_training_split(shapes):
    drawn.write_yaml(shapes.root, val="val", train="val")
    assert "train-is-val" in codes(cb.load(shapes.yaml))
    drawn.write_split(shapes.root, "train", 5, seed=9)
    drawn.write_yaml(shapes.root, val="val", train="train")
    assert not codes(cb.load(shapes.yaml)) & {"train-is-val", "train-val-overlap"}
    shutil.copy(shapes.image(4), shapes.root / "images/train/renamed.png")
    shapes.image(5).rename(shapes.image(5).with_name("cat_jpg.rf.aaa.png"))
    (shapes.root / "images/train/001.png").rename(shapes.root / "images/train/cat_jpg.rf.bbb.png")
    (note,) = (each for each in cb.load(shapes.yaml).findings if each.code == "train-val-overlap")
    assert "2 images" in note.message and "004.png" in note.message and "cat_jpg.rf.aaa.png" in note.message


@pytest.fixture
def voc(shapes):
    truth = shapes.as_coco()
    for image in truth["images"]:
        objects = "".join(
            f"<object><name>{truth['categories'][each['category_id'] - 1]['name']}</name><difficult>0</difficult>"
            f"<bndbox><xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>\n"
            for each in truth["annotations"]
            if each["image_id"] == image["id"]
            for x, y, w, h in [each["bbox"]]
        )
        size = f"<size><width>{image['width']}</width><height>{image['height']}</height></size>"
        shapes.write(
            f"voc/Annotations/{image['id']:03d}.xml",
            f"<annotation><filename>old.png</filename>{size}\n{objects}</annotation>",
        )
    shapes.write("voc/classes.txt", "square\ntriangle\ndisc\n")
    return shapes.root / "voc"


def test_pascal_voc(shapes, voc):
    assert_clean(voc, shapes.json)
    assert_clean(voc, shapes.as_text())
    (voc / "classes.txt").rename(shapes.root / "model.names")
    assert_refused("class-order", voc, shapes.json)
    assert_clean(voc, shapes.json, pred_names=shapes.root / "model.names")
    shapes.write("voc/ImageSets/Main/val.txt", "001\n002\n")
    assert len(cb.load(voc).images) == 2


def test_a_difficult_object_need_not_be_found(shapes, voc):
    box = "<bndbox><xmin>0</xmin><ymin>0</ymin><xmax>2</xmax><ymax>2</ymax></bndbox>"
    extra = f"<object><name>disc</name><difficult>1</difficult>{box}</object>"
    before = cb.score(cb.load(voc, shapes.json), convention="voc12").stats["AP"]
    edit(voc / "Annotations/001.xml", lambda text: text.replace("</annotation>", extra + "</annotation>"))
    assert_clean(voc, shapes.json, saying="difficult-objects")
    on_it = {"image_id": 1, "category_id": 3, "bbox": [0, 0, 2, 2], "score": 0.99}
    assert cb.score(cb.load(voc, [*shapes.results(), on_it, on_it]), convention="voc12").stats["AP"] == before


def test_spoiled_voc_files(shapes, voc):
    edit(voc / "Annotations/001.xml", lambda text: text[:-20])
    edit(voc / "Annotations/002.xml", lambda text: text.replace("<xmin>", "<xmin>x", 1))
    edit(voc / "Annotations/003.xml", lambda text: '<!DOCTYPE a [<!ENTITY b "c">]>' + text)
    assert_refused("over-limit", voc, shapes.json, mentions=["001.xml:", "002.xml, object 1", "003.xml"])
