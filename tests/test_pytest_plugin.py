"""The plugin and the test helpers, run as a user would."""

import shutil
from xml.etree import ElementTree

import plain_map
import pytest
from support import PLAIN_MAP, ROOT, SHAPES_AP, edit, per_image

import cocoeval_bridge as cb
from cocoeval_bridge.audit.rules import RULES
from cocoeval_bridge.integrations.pytest import plugin as cb_plugin
from cocoeval_bridge.testing import assert_matches_official

RUN = ("--cocoeval-gt=shapes/data.yaml", "--cocoeval-pred=shapes/runs/detect/val")


@pytest.fixture
def project(pytester, shapes):
    shutil.copytree(shapes.root, pytester.path / "shapes")
    shutil.copy(PLAIN_MAP, pytester.path)
    return pytester


def test_unused_it_imports_nothing_heavy(pytester):
    pytester.makepyfile("""
        import sys
        def test_light():
            assert "cocoeval_bridge.integrations.pytest.plugin" in sys.modules
            assert not {"torch", "numpy", "cocoeval_bridge.core.run"} & set(sys.modules)
    """)
    pytester.runpytest_subprocess("-p", "no:hypothesispytest").assert_outcomes(passed=1)


@pytest.mark.parametrize("release", ["6.2.5", "7.1.3"])
def test_under_old_releases_of_pytest(project, release, missing, monkeypatch):
    if not (folder := ROOT / f".venv/pytest-{release}").is_dir():
        missing(f"pytest {release} is not installed; .ci/run installs it")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # other projects' plugins have dropped these releases
    project.makepyfile("def test_unrelated(): pass")
    for arguments, passed in (((), 1), (("test_under_old_releases_of_pytest.py",), 1), (RUN, 8)):
        ran = project.runpytest_subprocess("-p", cb_plugin.__name__, "--assert=plain", *arguments)
        assert f"pytest-{release}" in ran.stdout.str()
        ran.assert_outcomes(passed=passed)


def test_one_named_test_for_each_rule(project):
    project.makepyfile("""
        from plain_map import no_second_best
        from cocoeval_bridge.testing import parametrize_with_checks

        @parametrize_with_checks(no_second_best, expected_failures={"random-runs": "follows from the rule"})
        def test_mine(check):
            check()
    """)
    result = project.runpytest_subprocess("-k", "not iou-tie")
    result.assert_outcomes(failed=1, xfailed=1, deselected=1, passed=len(RULES) + 1 - 3)
    result.stdout.fnmatch_lines(
        ["*test_mine[[]no-second-best[]]*", "*Fix: Choose the best*", "*Smallest input found (4 boxes*"]
    )


def test_a_suite_from_a_run_with_no_test_code(project):
    project.runpytest_subprocess(*RUN, "--junitxml=junit.xml", f"--cocoeval-expect=AP={SHAPES_AP:.3f}").assert_outcomes(
        passed=8
    )
    names = [case.get("name") for case in ElementTree.parse(project.path / "junit.xml").iter("testcase")]
    assert names == [
        "input",
        "input[few-images]",
        "input[few-objects]",
        "summary",
        "class[square]",
        "class[triangle]",
        "class[disc]",
        "claim[AP]",
    ]
    project.runpytest_subprocess(
        *RUN, "-k", "triangle or claim or few", "--cocoeval-expect=AP=99", "--cocoeval-strict"
    ).assert_outcomes(passed=1, failed=3, deselected=4)


def test_under_xdist_it_scores_once_and_shows_the_thresholds(project):
    project.makepyfile(
        counting="""
        import plain_map
        def score(predictions, targets):
            if len(targets) == 20 and sum(len(each["boxes"]) for each in predictions) > 100:
                print("scored", file=open("calls.txt", "a"))
            return plain_map.make("no-envelope", returns="cells")(predictions, targets)
    """
    )
    result = project.runpytest_subprocess(*RUN, "--cocoeval-candidate=counting:score", "-n", "2")
    result.assert_outcomes(passed=3, failed=4)
    result.stdout.fnmatch_lines(["Differs at IoU 0.*"])
    assert (project.path / "calls.txt").read_text() == "scored\n"


def test_the_ini_file_a_record_and_a_refusal(project):
    cb.save(
        cb.verify(cb.load(project.path / "shapes/data.yaml", project.path / "shapes/runs/detect/val")),
        project.path / "out",
    )
    project.makeini(
        "[pytest]\ncocoeval_gt = shapes/data.yaml\ncocoeval_pred = shapes/runs/detect/val\ncocoeval_record = "
        "out/record.json\n"
    )
    project.makepyfile(test_own="def test_own(): assert 1 + 1 == 2")
    project.runpytest_subprocess().assert_outcomes(passed=13)
    project.runpytest_subprocess("test_own.py").assert_outcomes(passed=1)
    edit(project.path / "shapes/labels/val/001.txt", lambda text: text + "0 0.5 0.5 0.1 0.1\n")
    project.runpytest_subprocess().stdout.fnmatch_lines(["*FAILED*record[[]labels[]]*", "*2 failed, 10 passed*"])
    edit(project.path / "shapes/labels/val/001.txt", lambda text: text + "0 0.5\n")
    project.runpytest_subprocess().stdout.fnmatch_lines(["*FAILED*input[[]corrupt-row[]]*"])


def test_half_a_run_is_a_usage_error(project):
    assert project.runpytest_subprocess(RUN[0]).ret == pytest.ExitCode.USAGE_ERROR


def test_assert_matches_official(shapes):
    run = cb.load(*shapes.pair)
    assert_matches_official(run)
    for data in ((run,), shapes.pair, (shapes.as_coco(), shapes.results()), per_image(run)):
        for right, wrong in (
            (plain_map.right, plain_map.no_envelope),
            (SHAPES_AP, 0.5),
            ({"map": SHAPES_AP}, {"map": SHAPES_AP, "map_50": 0.1}),
        ):
            assert_matches_official(right, *data)
            with pytest.raises(AssertionError, match="pycocotools"):
                assert_matches_official(wrong, *data)
