"""Options are declared once; every interface offers them, and none takes one that it would ignore."""

import inspect
import json
import pickle
import subprocess
import sys
import typing

import pytest
import typer.main
from support import ROOT, workload

import cocoeval_bridge as cb
from cocoeval_bridge.cli.main import app
from cocoeval_bridge.core import options
from cocoeval_bridge.core.findings import with_keywords
from cocoeval_bridge.engine import evaluate
from cocoeval_bridge.integrations.pytest import plugin
from cocoeval_bridge.tasks import TASKS
from cocoeval_bridge.workflows.record import options_digest

CALLS = {
    "verify": cb.verify,
    "score": cb.score,
    "explain": cb.explain,
    "report": cb.write_report,
    "compare": cb.compare,
}


def group_of(call):
    return typing.get_args(inspect.signature(call).parameters["options"].annotation)[0]


@pytest.mark.parametrize("command", CALLS)
def test_a_command_has_the_options_of_its_calls(command):
    flags = {flag for each in typer.main.get_command(app).commands[command].params for flag in each.opts}
    wanted = options.declared(options.Reading) | options.declared(group_of(CALLS[command]))
    assert {options.flag_of(*each) for each in wanted.items()} <= flags


def test_the_plugin_and_the_record_have_them_too(shapes, tmp_path):
    every = set(options.declared(options.Options))
    assert every - set(plugin.OPTIONS) == {"bootstrap", "seed"}
    cb.save(cb.verify(cb.load(*shapes.pair)), tmp_path / "out")
    assert set(json.loads((tmp_path / "out/record.json").read_text())["options"]) == every


def test_the_task_option_lists_every_task():
    assert list(typing.get_args(options.TaskName)) == list(TASKS)


def test_messages_know_which_options_are_switches():
    for name, option in options.declared(options.Options).items():
        value = f"={not option.default}" if option.metavar is None else ""
        assert with_keywords(f"Try `{options.flag_of(name, option)}`.") == f"Try `{name}{value}`."


def test_mypy_checks_the_keywords(tmp_path):
    right = """import cocoeval_bridge as cb
run = cb.load("a", "b", task="segm", accept=["track-ids"], subset="list.txt")
cb.verify(run, max_dets=[1, 300], iou=0.5, expect={"AP": 37.3}, cache=False).assert_agrees()
cb.audit("f", numpy=True).passed, cb.explain(run, "yolov5").start, cb.Evaluator(iou=[0.5])
"""
    wrong = [
        "cb.score(run, maxdets=[5])",
        "cb.score(run, bootstrap=5)",
        'cb.load("a", task="boxes")',
        'cb.score(run, iou="x")',
    ]
    (tmp_path / "use.py").write_text(right + "\n".join(wrong))
    if subprocess.run([sys.executable, "-c", "import mypy"], capture_output=True).returncode:
        pytest.skip("mypy comes with the `lint` extra")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "use.py"]
    out = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert {int(line.split(":")[1]) for line in out.splitlines() if ": error:" in line} == {5, 6, 7, 8}, out


@pytest.mark.parametrize(
    ("command", "more"),
    [
        ("verify", "--atol 0.1"),
        ("verify", "--ap50"),
        ("verify", "--seed 3"),
        ("verify", "--sigmas 0.1"),
        ("score", "--area-factor 1"),
        ("score", "--split test"),
        ("score", "--score-column second"),
        ("score", "--max-dets 5 --convention voc12"),
        ("score", "--max-dets 100 --convention ultralytics"),
        ("explain", "--imgsz 320"),
        ("convert", "--category-ids zero-based"),
        ("compare", "--target-fps 60"),
    ],
)
def test_an_option_that_would_be_ignored_is_an_error(shapes, cli, command, more):
    rest = {"convert": ["--out", shapes.root / "out"], "compare": [shapes.json] * 2}.get(command, [shapes.json])
    ran = cli(command, shapes.write("gt.json", shapes.as_coco()), *rest, *more.split())
    assert ran.status == 2 and f"`{more.split()[0]}` would be ignored" in ran.err


def test_an_option_needs_a_use_in_only_one_of_several_runs(shapes, cli):
    official = shapes.write("gt.json", shapes.as_coco())
    assert cli("explain", *shapes.pair, "--official-gt", official, "--split", "val").status == 0
    assert cli("compare", *shapes.pair, shapes.as_text(), "--score-column", "last", "--bootstrap", 5).status == 0


def test_a_record_with_options_that_were_ignored_still_opens(shapes, tmp_path):
    cb.save(cb.verify(cb.load(shapes.write("gt.json", shapes.as_coco()), shapes.json)), tmp_path / "out")
    written = json.loads((tmp_path / "out/record.json").read_text())
    written["options"] |= {"split": "val", "sigmas": [0.1], "seed": 4, "score_column": "last", "ap50": True}
    written["options_sha256"] = options_digest(written["options"])
    (tmp_path / "out/record.json").write_text(json.dumps(written))
    cb.reproduce(tmp_path / "out").assert_holds()


@pytest.mark.parametrize(
    ("call", "saying"),
    [
        (lambda shapes: cb.load(*shapes.pair, task="segm"), '`task="segm"`'),
        (lambda shapes: cb.load(shapes.yaml, shapes.changed(image_id=lambda _: 99)), '`accept="unknown-image"`'),
        (lambda shapes: cb.score(cb.load(*shapes.pair), max_dets=0), "`max_dets` takes"),
        (lambda shapes: cb.score(cb.load(*shapes.pair), device="abacus"), '`device="cpu"`'),
        (lambda shapes: cb.verify(cb.load(*shapes.pair), crowds=False), "`crowds=False`"),
        (lambda shapes: cb.convert(cb.load(*shapes.pair), shapes.yaml), "`out`"),
    ],
)
def test_errors_in_python_name_keywords(shapes, call, saying):
    with pytest.raises(cb.InputError) as caught:
        call(shapes)
    again = pickle.loads(pickle.dumps(caught.value))
    assert saying in str(again) and "--" not in str(again)


def test_a_result_has_the_notes_that_score_prints_once_they_are_asked_for(shapes, cli, monkeypatch):
    files = [shapes.write(name, each) for name, each in zip(("gt.json", "dt.json"), workload(), strict=True)]
    printed, scorings, real = (
        cli("score", *files, "--max-dets", "1", "--json").json["findings"],
        [],
        evaluate.evaluate_tensors,
    )
    monkeypatch.setattr(evaluate, "evaluate_tensors", lambda *given, **more: scorings.append(1) or real(*given, **more))
    result = pickle.loads(pickle.dumps(cb.score(cb.load(*files), max_dets=1)))
    assert len(scorings) == 1
    assert [vars(each) for each in result.findings] == printed and printed[0]["code"] == "cap-cuts-matches"
