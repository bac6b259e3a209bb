import pytest
from support import SHAPES_AP, tree_bytes

import cocoeval_bridge as cb
from cocoeval_bridge.cli.main import app
from cocoeval_bridge.core.files import write_atomically


def test_verify_prints_both_scorers_the_classes_and_a_verdict(shapes, cli, monkeypatch):
    monkeypatch.chdir(shapes.root)
    before = tree_bytes(shapes.root)
    ran = cli("verify", "data.yaml", "runs/detect/val")
    rows = [line.split() for line in ran.out.splitlines()]
    assert ran.status == 0 and ["AP", f"{SHAPES_AP:.4f}", f"{SHAPES_AP:.4f}"] in rows
    assert rows[1][0] == "square" and rows[-2][0] == "AGREE" and "no crowds" in ran.out
    assert tree_bytes(shapes.root) == before


def test_json_keys(shapes, cli):
    common = {"task", "counts", "findings"}
    assert cli("verify", *shapes.pair, "--json").json.keys() >= common | {
        "verdict",
        "official",
        "engine",
        "cells",
        "disagreements",
    }
    assert cli("score", *shapes.pair, "--json").json.keys() >= common | {"convention", "metrics"}
    assert cli("explain", *shapes.pair, "--json").json.keys() >= common | {"start", "steps", "official", "remainder"}


def test_other_caps_show_pycocotools_first_line_and_never_its_minus_one(shapes, cli):
    out = cli("verify", *shapes.pair, "--max-dets", "1,10,300").out
    assert "AR300" in out and "fixed at 100, and has no value" in out and "-1" not in out
    assert f"fixed at 100, and is {SHAPES_AP:.4f}" in cli("verify", *shapes.pair, "--max-dets", "1,100,300").out


@pytest.mark.parametrize("command", ["verify", "score", "explain"])
def test_strict_fails_on_a_note(shapes, cli, command):
    assert [cli(command, *shapes.pair, *more).status for more in ((), ("--strict",))] == [0, 1]


@pytest.mark.parametrize(
    "option",
    [
        "--max-dets=0",
        "--max-dets=a",
        "--iou=50",
        "--task=obb",
        "--accept=corrupt-row",
        "--subset=none.txt",
        "--category-ids=as-written",
    ],
)
def test_bad_options_exit_2(shapes, cli, option):
    ran = cli("verify", *shapes.pair, option, "--json")
    assert ran.status == 2 and "refused" in {each["severity"] for each in ran.json["findings"]}


def test_an_unwritable_out_exits_2(shapes, cli):
    assert cli("verify", *shapes.pair, "--out", shapes.yaml).status == 2


def test_names_cannot_steer_the_terminal(shapes, cli):
    shapes.write("data.yaml", 'val: images/val\nnames: ["\\e[2Jwipe", "[red]x[/blue]", "two\\nlines"]')
    out = cli("verify", *shapes.pair).out
    assert "\x1b" not in out and all(name in out for name in ("\\x1b[2Jwipe", "[red]x[/blue]", "two\\nlines"))


def test_version_and_help(cli):
    assert cli("--version").out == f"cocoeval-bridge {cb.__version__}\n"
    for command in app.registered_commands:
        assert command.callback.__doc__[:20] in cli(command.callback.__name__, "--help").out


def test_a_misspelt_keyword_is_not_ignored(shapes):
    with pytest.raises(TypeError, match="max_dets"):
        cb.score(cb.load(*shapes.pair), maxdets=5)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = write_atomically(tmp_path / "table.csv", "old")

    def interrupted():
        yield b"half of the new"
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_atomically(path, interrupted())
    assert tree_bytes(tmp_path) == {path.relative_to(tmp_path): b"old"}
