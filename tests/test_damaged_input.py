"""Whatever the bytes, the outcome is a result or a refusal; and input past a limit is refused."""

import contextlib
import copy
import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FIXTURES, Dataset, assert_refused, workload

import cocoeval_bridge as cb
from cocoeval_bridge.core import limits
from cocoeval_bridge.formats.coco import results as coco_results
from cocoeval_bridge.formats.syntax import rows

NOISE = [
    b"",
    b"\0",
    b"\xff",
    b"\n",
    b" ",
    b"-",
    b"e999",
    b"nan",
    b"9" * 25,
    b'"',
    b"[",
    b"]",
    b"{",
    b"}",
    b":",
    b",",
    b"&a",
    b"*a",
    b"null",
    b"/",
    b"<",
    b"0",
]
damage = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.one_of(st.sampled_from(NOISE), st.binary(max_size=3))),
    min_size=1,
    max_size=3,
)
odd_values = st.sampled_from(
    [
        None,
        True,
        -1,
        0,
        2**70,
        1e308,
        0.5,
        "",
        "7",
        "a/b",
        "\0",
        [],
        [[]],
        [1],
        [1e300] * 4,
        [[0, 1]],
        {},
        {"size": [1], "counts": 3},
    ]
)
XML = "<annotation><size><width>9</width><height>9</height></size>"
XML += "<object><name>a</name><bndbox>{}</bndbox></object></annotation>"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """For each kind of file: its path, and the call that reads it."""
    shapes = Dataset(shutil.copytree(FIXTURES / "shapes", tmp_path_factory.mktemp("damaged") / "shapes"))
    found, annotations = shapes.as_text(), shapes.write("gt.json", shapes.as_coco())
    listing = shapes.write("val.txt", "".join(f"./images/val/{number:03d}.png\n" for number in range(1, 21)))
    listed = shapes.write("listed.yaml", "path: .\nval: [val.txt]\nnc: 3\nnames: [a, b, c]\nkpt_shape: [2, 3]\n")
    xml = shapes.write("voc/1.xml", XML.format("<xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax>"))
    history = shapes.write(
        "results.csv", "epoch,train/box_loss,val/box_loss,metrics/mAP50-95(B)\n1,2,2,0.1\n2,1,3,0.2\n"
    )
    record = next(
        path for path in cb.save(cb.verify(cb.load(*shapes.pair)), shapes.root / "out") if path.name == "record.json"
    )
    record.write_text(json.dumps(json.loads(record.read_text())))

    def scoring(*inputs):
        return lambda: cb.score(cb.load(*inputs))

    return {
        "label": (shapes.label(1), scoring(*shapes.pair)),
        "image": (shapes.image(1), scoring(shapes.yaml, found)),
        "text": (found / "001.txt", scoring(shapes.yaml, found)),
        "yaml": (listed, scoring(listed, found)),
        "list": (listing, scoring(listed, shapes.json)),
        "results": (shapes.json, scoring(*shapes.pair)),
        "annotations": (annotations, scoring(annotations, found)),
        "xml": (xml, scoring(xml.parent)),
        "history": (history, lambda: cb.history(history).reading()),
        "record": (record, lambda: cb.reproduce(record)),
    }


@pytest.mark.parametrize(
    "kind", ["label", "image", "text", "yaml", "list", "results", "annotations", "xml", "history", "record"]
)
@settings(max_examples=80)
@given(damage=damage)
def test_damaged_bytes(files, kind, damage):
    path, read = files[kind]
    original = data = path.read_bytes()
    for where, length, noise in damage:
        at = int(where * (40 if kind == "image" else len(data)))
        data = data[:at] + noise + data[at + length :]
    path.write_bytes(data)
    try:
        with contextlib.suppress(cb.InputError):
            assert read() is not None
    finally:
        path.write_bytes(original)


def paths_in(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else list(enumerate(value))[:2] if isinstance(value, list) else ()
    )
    return [path, *(each for key, child in children for each in paths_in(child, (*path, key)))]


@pytest.mark.parametrize("task", ["bbox", "segm", "keypoints"])
@settings(max_examples=250)
@given(data=st.data(), value=odd_values, remove=st.booleans())
def test_odd_values_are_refused_or_both_scorers_agree(task, data, value, remove):
    pair = json.loads(json.dumps(workload(images=3, classes=2, detections=6, task=task)))
    *parents, last = data.draw(st.sampled_from([path for path in paths_in(pair) if len(path) > 1]))
    holder = pair
    for key in parents:
        holder = holder[key]
    if remove:
        del holder[last]
    else:
        holder[last] = copy.deepcopy(value)
    try:
        run = cb.load(*pair, task=task)
    except cb.InputError as error:
        assert str(error)
        return
    if cb.score(run).main is None:
        with pytest.raises(cb.InputError, match="nothing to find"):
            cb.verify(run, cache=False)
    else:
        cb.verify(run, cache=False).assert_agrees()


def test_yaml_aliases_and_nesting_are_limited(shapes):
    laughs = "a0: &a0 [x, x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
    assert_refused("over-limit", shapes.write("data.yaml", laughs), [], mentions=["aliases"])
    assert_refused("over-limit", shapes.write("data.yaml", "names: " + "[" * 30 + "]" * 30), [])
    with pytest.raises(cb.InputError, match=r"nesting|levels"):
        cb.load(shapes.write("data.yaml", "names: " + "[" * 50_000))
    assert_refused("over-limit", shapes.write("data.yaml", "val: images\nnc: 99999999999"), [])


def test_json_nesting_is_limited(shapes):
    assert_refused("over-limit", shapes.yaml, shapes.write("deep.json", '[{"a": ' + "[" * 200_000))


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("data.yaml", limits.MAX_YAML_BYTES),
        ("labels/val/001.txt", limits.MAX_TEXT_BYTES),
        ("runs/detect/val/predictions.json", limits.MAX_JSON_BYTES),
    ],
)
def test_file_sizes_are_limited(shapes, name, limit):
    with (shapes.root / name).open("r+b") as file:
        file.truncate(limit + 1)  # sparse
    assert_refused("over-limit", *shapes.pair)


def test_rows_are_limited(shapes, monkeypatch):
    for module in (rows, coco_results):
        monkeypatch.setattr(module, "MAX_ROWS", 100)
    assert_refused("over-limit", *shapes.pair)
    assert_refused("over-limit", shapes.yaml, shapes.as_text())
