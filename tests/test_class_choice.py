"""`--classes`."""

import numpy as np
import pytest
from support import assert_refused, edit

import cocoeval_bridge as cb


def mean_of(shapes, rows):
    return cb.score(cb.load(*shapes.pair)).class_stats()["AP"][rows].mean()


@pytest.mark.parametrize("chosen", ["square,disc", "0,2", " Disc , 0 ", "[2, 0]", [0, 2], ["disc", np.int64(0)]])
def test_by_name_or_index(shapes, chosen):
    run = cb.load(*shapes.pair, classes=chosen)
    assert list(run.classes.names) == ["square", "disc"]
    assert cb.score(run).stats["AP"] == pytest.approx(mean_of(shapes, [0, 2]), abs=1e-12)


def test_every_command_that_scores_takes_it(shapes, cli, tmp_path):
    expected, chosen = pytest.approx(mean_of(shapes, [1]), abs=1e-12), ("--classes", "triangle", "--json")
    assert cli("score", *shapes.pair, *chosen).json["metrics"]["AP"] == expected
    for command in ("verify", "explain", "report"):
        assert cli(command, *shapes.pair, *chosen, "--out", tmp_path / command).json["official"]["AP"] == expected
    compared = cli("compare", *shapes.pair, shapes.as_text(), *chosen, "--bootstrap", 10).json
    assert compared["models"][0]["metrics"]["AP"] == expected
    assert cli("reproduce", tmp_path / "verify").status == 0
    assert "1 of the 3 classes (triangle)" in (tmp_path / "verify/methods.md").read_text()


def test_a_number_that_is_a_name_and_another_index_is_refused(shapes):
    edit(shapes.yaml, lambda text: text.replace("square", "'1'").replace("disc", "'7'"))
    assert_refused("bad-option", *shapes.pair, classes="1", mentions=["name=1", "index=1"])
    assert_refused("bad-option", *shapes.pair, classes="star", mentions=["1 triangle"])
    assert_refused("bad-option", *shapes.pair, classes=[7])
    names = [cb.load(*shapes.pair, classes=each).classes.names[0] for each in ("name=1", "index=1", [1], "7")]
    assert names == ["1", "triangle", "triangle", "7"]


def test_with_classes_ignored_only_a_classless_model_keeps_every_detection(shapes):
    options = {"classes": [1, 2], "class_agnostic": True}
    assert len(cb.load(*shapes.pair, **options).detections) == sum(each["category_id"] > 1 for each in shapes.results())
    classless = cb.load(shapes.yaml, shapes.changed(category_id=lambda each: 1), **options)
    assert len(classless.detections) == len(shapes.results())
