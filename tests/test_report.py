"""The report, with the page in a real browser."""

import csv
import shutil

import plain_map
import pytest
from matplotlib.text import Text
from PIL import Image
from support import workload

import cocoeval_bridge as cb
from cocoeval_bridge.report.figures import canvas, pictures

NAMES = ["<img src=//example.invalid/x onerror=alert(1)>", "=cmd|' /c calc'!A1", "$\\frac{1}{ costs $5", "_行人"]


@pytest.fixture(scope="module")
def hostile_run():
    truth, results = workload()
    for category, name in zip(truth["categories"], NAMES, strict=True):
        category["name"] = name
    for image in truth["images"]:
        image["file_name"] = f'="><script>alert({image["id"]})<\\x1b$_$.jpg'
    return cb.load(truth, results)


@pytest.fixture(scope="module")
def report(hostile_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    cb.write_report(
        hostile_run,
        folder,
        claimed=0.3,
        source="yolov5",
        precision=0.8,
        candidate=plain_map.make("crowd-dropped", "no-envelope", returns="cells"),
    )
    return folder


def test_the_page_in_a_browser(report, missing):
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        missing("there is no Chromium on PATH")
    with sync_playwright() as driver:
        page, events = driver.chromium.launch(executable_path=program).new_page(), []
        for event in ("console", "pageerror", "dialog", "request"):
            page.on(event, lambda each: events.append(getattr(each, "url", each)))
        page.goto(address := (report / "report.html").as_uri())
        assert page.inner_text("body").startswith("Disagree:")
        assert page.locator("h2").all_inner_texts()[:3] == [
            "Findings",
            "AP by class and IoU threshold",
            "Why the other number differs",
        ]
        assert page.locator("#table-heat td.differs").count() > 0
        assert page.locator("#table-per_class td:first-child").all_inner_texts() == NAMES
        assert page.evaluate(
            "document.scripts.length == 1 && [...document.images].every(each => each.naturalWidth > 100)"
        )
        for falling in (False, True):
            page.locator("#table-per_class").get_by_role("button", name="objects").click()
            counts = list(map(int, page.locator("#table-per_class td:nth-child(3)").all_inner_texts()))
            assert counts == sorted(counts, reverse=falling) and len(set(counts)) > 2
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert [each for each in events if not str(each).startswith("data:")] == [address]


def test_no_csv_cell_is_a_formula(report):
    cells = {
        cell
        for path in report.glob("tables/*.csv")
        for row in csv.reader(path.read_text("utf-8").splitlines())
        for cell in row
    }
    assert {f"'{NAMES[1]}", NAMES[0], NAMES[3]} <= cells and not [
        cell for cell in cells if cell.startswith(("=", "@", "+"))
    ]


def test_every_figure_comes_as_png_and_pdf(report):
    stems = [{path.stem for path in report.glob(f"figures/*.{suffix}")} for suffix in ("png", "pdf")]
    assert (
        stems[0]
        == stems[1]
        >= {"heat_map", "waterfall", "precision_recall", "confusion", "errors", "overlap_distribution"}
    )


def test_names_stay_text_in_figures(hostile_run):
    figure = cb.figures.precision_recall(cb.diagnose(hostile_run))
    texts = {each.get_text(): each for each in figure.findobj(Text)}
    assert not texts[NAMES[2]].get_parse_math() and canvas.label(NAMES[3]) in texts


def test_a_character_that_no_font_has_is_spelled_out():
    assert canvas.label("a\U000e0fff") == "a[E0FFF]"


@pytest.mark.parametrize(
    ("shape", "empty"),
    [
        ({"classes": 1, "task": "keypoints"}, None),
        ({"classes": 1000, "images": 300}, None),
        ({"task": "segm"}, None),
        ({}, "results"),
    ],
)
def test_reports_of_other_shapes(tmp_path, shape, empty):
    truth, results = workload(**shape)
    run = cb.load(truth, [] if empty == "results" else results, task=shape.get("task"))
    assert cb.write_report(run, tmp_path).agrees
    page = (tmp_path / "report.html").read_text("utf-8")
    assert len(page) < 10e6 and ">nan<" not in page and ">-1.000<" not in page


def test_pictures_are_found_and_never_outside_their_folder(shapes, cli, tmp_path):
    truth = shapes.as_coco()
    truth["images"][1]["file_name"] = "../../secret.png"
    Image.new("RGB", (9, 9)).save(shapes.root / "secret.png")
    run = cb.load(truth, shapes.json)
    assert pictures.open_picture(run, 0, shapes.root / "images/val").size == tuple(shapes.size(1))
    assert pictures.open_picture(run, 1, shapes.root / "images/val") is None
    assert "not found" in cb.figures.overlay(cb.diagnose(run), "001.png").axes[0].get_title("left")
    ran = cli(
        "report", *shapes.pair, "--out", tmp_path, "--sizes", "20,50", "--conf", 0.4, "--iou", 0.62, "--recall", 0.5
    )
    assert ran.status == 0 and "AP 20-50" in (tmp_path / "tables/per_class.csv").read_text()
