"""The manual's examples run, and its tables are complete."""

import re
import shlex
import subprocess
import sys

import pytest
from support import ROOT

from cocoeval_bridge.core.findings import ACCEPTABLE, SEVERITY

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SET_UP = ("scripts/", "pip ")  # these lines make the environment that the tests run in


def examples(language):
    blocks = ((page, re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)) for page in PAGES)
    return [
        pytest.param(block, id=page.stem) for page, found in blocks for block in found if not block.startswith(SET_UP)
    ]


@pytest.mark.parametrize("block", examples("sh"))
def test_shell_examples(block, shapes, cli, monkeypatch):
    monkeypatch.chdir(shapes.root)
    for program, *arguments in (shlex.split(line, comments=True) for line in block.splitlines()):
        if program == "pytest":
            subprocess.run([sys.executable, "-m", "pytest", *arguments], check=True)
        else:
            assert (program, cli(*arguments).status) == ("cocoeval-bridge", 0)


@pytest.mark.parametrize("block", examples("python"))
def test_python_examples(block, shapes):
    runner = ["-m", "pytest"] if "def test_" in block else []
    subprocess.run([sys.executable, *runner, shapes.write("test_example.py", block)], cwd=shapes.root, check=True)


def test_the_readme_shows_what_the_demo_prints(shapes, cli):
    (shown,) = re.findall(r"```text\n(.*?)```", PAGES[0].read_text("utf-8"), re.DOTALL)
    printed = re.sub(r"pycocotools \d\S+", "", cli("verify", *shapes.pair).out).splitlines()
    assert set(re.sub(r"pycocotools \d\S+", "", shown).splitlines()) - {"  ..."} <= set(printed)


def test_every_finding_is_in_the_table():
    rows = re.findall(
        r"^\| `([\w-]+)` \| (repaired|note|refused) \|(.*)", (ROOT / "docs/inputs.md").read_text("utf-8"), re.MULTILINE
    )
    assert {code: severity for code, severity, _ in rows} == SEVERITY
    assert {code for code, _, rest in rows if "`--accept`" in rest} == set(ACCEPTABLE)


def test_links_lead_somewhere():
    to_file = re.compile(r"\]\(([^):#]+)(?:#[\w-]+)?\)")
    links = [page.parent / target for page in PAGES for target in to_file.findall(page.read_text("utf-8"))]
    assert links and [link for link in links if not link.exists()] == []
