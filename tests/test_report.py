"""The report, with the page in a real browser."""

import csv
import shutil

import pandas as pd
import plain_map
import pytest
from matplotlib.text import Text
from PIL import Image
from support import workload

import cocoeval_bridge as cb
from cocoeval_bridge.report import photos
from cocoeval_bridge.report.figures import canvas
from cocoeval_bridge.report.figures.scores import differing_cells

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


@pytest.fixture
def opened(missing):
    """Opens a report. Afterwards, nothing but the page itself may have been asked for, and nothing logged."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        missing("there is no Chromium on PATH")
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=program).new_page(
            permissions=["clipboard-read", "clipboard-write"]
        )
        events = []
        for event in ("console", "pageerror", "dialog", "request"):
            page.on(event, lambda each: events.append(str(getattr(each, "url", each))))

        def at(folder):
            page.goto((folder / "report.html").as_uri())
            return page

        yield at
        assert [each for each in events if not each.startswith("data:") and not each.endswith("/report.html")] == []


def cells(page, table):
    return page.eval_on_selector_all(
        f"#table-{table} tbody tr:not([hidden])",
        "rows => rows.map(row => [...row.cells].map(each => each.textContent))",
    )


def test_a_page_that_disagrees(report, opened):
    page = opened(report)
    assert page.inner_text("body").startswith("Disagree:")
    assert page.locator("h2").all_inner_texts()[:3] == [
        "Findings",
        "AP by class and IoU threshold",
        "Why the other number differs",
    ]
    official, own = cells(page, "summary")
    assert "plain_map" in own[0] and own[1] != official[1] and own[1] in page.inner_text("#main-number")
    assert "engine" not in page.inner_text("#table-disagreements thead") and "unexplained" in page.inner_text("header")
    assert page.locator("#table-heat td.differs").count() > 0
    assert page.locator("#table-per_class td:first-child").all_inner_texts() == NAMES
    assert page.evaluate("document.scripts.length == 1 && [...document.images].every(each => each.naturalWidth > 100)")
    for name in NAMES:
        page.select_option("#class-choice", name)
        assert name in page.inner_text("#class-false")


def test_tables_sort_filter_and_copy(report, opened):
    page = opened(report)
    for falling in (False, True):
        page.locator("#table-thresholds").get_by_role("button", name="F1").click()
        total, *rows = cells(page, "thresholds")
        scores = [row[-1] for row in rows]
        assert total[0] == "all classes" and scores == sorted(scores, reverse=falling) and len(set(scores)) > 2
    tools = page.locator(".tools:has(+ .scroll #table-thresholds)")
    tools.locator("input").fill("COSTS")
    assert [row[0] for row in cells(page, "thresholds")] == ["all classes", NAMES[2]]
    shown = pd.DataFrame(cells(page, "thresholds"), columns=["class", "conf", "P", "R", "F1"])
    for name, render in (("Markdown", cb.tables.as_markdown), ("LaTeX", cb.tables.as_latex)):
        tools.get_by_role("button", name=name).click()
        assert page.evaluate("navigator.clipboard.readText()").splitlines()[2:] == render(shown).splitlines()[2:]


def test_nothing_is_cut_off_on_a_phone_or_on_paper(report, opened):
    page = opened(report)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.eval_on_selector(
        "#table-per_class", "table => (table.parentElement.scrollLeft = 999, table.parentElement.scrollLeft)"
    )
    assert page.locator("#table-per_class td").first.bounding_box()["x"] >= 0
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})  # A4 within its margins
    assert (
        max(page.eval_on_selector_all("table", "all => all.map(each => each.getBoundingClientRect().right)")) <= 700.5
    )


def test_the_view_of_a_class_and_the_pictures(shapes, opened, tmp_path):
    shapes.label(1).write_text("")  # its objects are there, and now have no label
    run = cb.load(*shapes.pair)
    cb.write_report(run, tmp_path, bootstrap=20)
    page, diagnostics = opened(tmp_path), cb.diagnose(run)
    for part in ("#run", "#main-number .large", "#deploy .large", "#weakest li", "#first-finding"):
        assert page.locator(part).first.bounding_box()["y"] < 600
    assert "val/predictions.json" in page.inner_text("#run") and "95% low" in page.inner_text("#table-per_class thead")

    page.locator("#table-per_class").get_by_role("link", name="disc").click()
    counts = diagnostics.counts().loc["disc"]
    errors = list(map(int, page.locator("#class-errors b").all_inner_texts()))
    assert page.input_value("#class-choice") == "disc" and (sum(errors[:-1]), errors[-1]) == (counts.FP, counts.FN)
    assert f"confidence {diagnostics.thresholds().conf['disc']}:" in page.inner_text("#class-cut")
    assert page.locator("#class-false image").count() == 12 and page.locator("#class-missed image").count() == counts.FN
    assert "001.png" in page.inner_text("#to-check")

    name, _, hits, false, missed, *_ = cells(page, "worst_images")[0]
    page.locator("#table-worst_images").get_by_role("link", name=name).click()
    figure = page.locator(":target")
    assert all(
        each in figure.inner_text() for each in (name, f"{hits} true pos", f"{false} false pos", f"{missed} missed")
    )
    assert figure.locator("text:visible").count() == 0
    figure.get_by_label("names and scores").check()
    assert figure.locator("text:visible").count() == int(hits) + int(false) + int(missed)
    figure.get_by_label("false positive").uncheck()
    assert figure.locator("text:visible").count() == int(hits) + int(missed) and int(false)
    figure.locator("svg").click()
    assert page.locator("dialog svg").bounding_box()["width"] > 2 * figure.locator("svg").bounding_box()["width"]


@pytest.mark.parametrize("task", ["segm", "keypoints"])
def test_masks_are_outlined_and_poses_have_limbs(task, opened, tmp_path):
    cb.write_report(cb.load(*workload(task=task), task=task), tmp_path)
    inside = """path => {
        const [line, frame] = [path, path.parentElement.firstChild].map(each => each.getBBox());
        const offset = Math.abs(line.x + line.width / 2 - frame.x - frame.width / 2);
        return path.getTotalLength() > 10 && offset < frame.width / 2;
    }"""
    assert opened(tmp_path).eval_on_selector("#worst-images path", inside)


@pytest.mark.parametrize("wanted", [{}, {"precision": 0.8}, {"recall": 0.5}])
def test_a_threshold_as_it_is_shown_gives_the_numbers_beside_it(wanted, report, hostile_run):
    table = cb.diagnose(hostile_run).thresholds(**wanted).dropna()
    assert len(table) > 2 and not set(table.conf) & set(hostile_run.detections.scores)  # so `>` does as `>=`
    for name, row in table.iterrows():
        counts = cb.diagnose(hostile_run, conf=row.conf).counts()
        hits, false, missed = (counts.sum() if name == "all classes" else counts.loc[name])[["TP", "FP", "FN"]]
        assert (hits / (hits + false), hits / (hits + missed)) == (row.P, row.R)
        assert wanted or f'<td class="n">{row.conf}</td>' in (report / "report.html").read_text("utf-8")


def test_a_bad_pose_on_a_labelled_person_is_no_label_to_check():
    truth, results = workload(classes=1, task="keypoints")
    for each in results:  # the same points in another order: the box stays, and OKS is lost
        each["keypoints"] = each["keypoints"][24:] + each["keypoints"][:24]
    diagnostics = cb.diagnose(cb.load(truth, results, task="keypoints"), conf=0.3)
    assert len(diagnostics.labels_to_check()) < diagnostics.errors_by_class()["background"].sum() / 3


def test_classes_that_share_a_name_are_told_apart(shapes):
    shapes.write("data.yaml", "val: images/val\nnames: [a, b, a]")
    assert list(cb.diagnose(cb.load(*shapes.pair)).ap_by_threshold().index) == ["a (0)", "b", "a (2)"]


def test_a_disagreement_is_marked_on_its_class_though_a_later_one_has_its_name(shapes):
    shapes.write("data.yaml", "val: images/val\nnames: [a, b, a]")
    results = [each for each in shapes.results() if each["category_id"] == 1]
    verification = cb.verify(cb.load(shapes.yaml, results, category_ids="one-based"), convention="all-point")
    assert differing_cells(verification)[:2].any(axis=1).tolist() == [True, False]


def test_one_threshold_is_never_called_ten(shapes, tmp_path):
    cb.write_report(cb.load(*shapes.pair), tmp_path, convention="voc07")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "AP50 by pycocotools" in page and "AP50-95" not in page and "Localisation" not in page
    summary = page.split('id="table-summary"')[1].split("</table>")[0]
    assert ">AP50<" in summary and ">AP<" not in summary and "<title>AP50 " in page


def test_a_pull_request_has_its_claims_in_percent(shapes, tmp_path):
    run = cb.load(*shapes.pair)
    other = cb.score(run, convention="all-point").main
    cb.save(cb.verify(run, expect=f"AP={100 * other:.3f},AP50>=10"), tmp_path)
    text = (tmp_path / "pull_request.md").read_text("utf-8")
    assert "number is 48.6250%" in text and f"all-point ({100 * other:.2f}%)" in text and "0.486" not in text


def test_results_print_as_on_the_command_line_and_show_as_tables(shapes, cli, hostile_run):
    run = cb.load(*shapes.pair)
    assert f"{cb.score(run)}\n" == cli("score", *shapes.pair).out
    assert f"{cb.verify(run, cache=False)}\n" == cli("verify", *shapes.pair, "--no-cache").out
    assert (
        f"{cb.explain(run, 'yolov5', cache=False)}\n"
        == cli("explain", *shapes.pair, "--from", "yolov5", "--no-cache").out
    )
    results = [call(hostile_run) for call in (cb.score, cb.verify, cb.diagnose)]
    results += [
        cb.compare({NAMES[0]: run, "b": run}, bootstrap=5),
        cb.explain(hostile_run, "yolov5"),
        cb.audit(plain_map.make()),
    ]
    for each in results:
        assert "<table>" in each._repr_html_() and "<img" not in each._repr_html_() and "\x1b" not in str(each)
    assert all("&lt;img" in each._repr_html_() for each in results[:4])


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
    assert (
        len(page) < 10e6
        and "NaN" not in page.split('id="data"')[1].split("</div>")[0]
        and ">nan<" not in page
        and ">-1.000<" not in page
    )


def test_pictures_are_found_and_never_outside_their_folder(shapes, cli, tmp_path):
    truth = shapes.as_coco()
    truth["images"][1]["file_name"] = "../../secret.png"
    Image.new("RGB", (9, 9)).save(shapes.root / "secret.png")
    run = cb.load(truth, shapes.json)
    assert photos.open_picture(run, 0, shapes.root / "images/val").size == tuple(shapes.size(1))
    assert photos.open_picture(run, 1, shapes.root / "images/val") is None
    assert "not found" in cb.figures.overlay(cb.diagnose(run), "001.png").axes[0].get_title("left")
    ran = cli(
        "report", *shapes.pair, "--out", tmp_path, "--sizes", "20,50", "--conf", 0.4, "--iou", 0.62, "--recall", 0.5
    )
    assert ran.status == 0 and "AP 20-50" in (tmp_path / "tables/per_class.csv").read_text()
