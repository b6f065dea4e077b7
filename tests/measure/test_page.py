"""The HTML page, in a real browser."""

import shutil

import pytest

from mtc.model.records import Outvoted
from tests.measure.scripted import GPU, Script, order

HOSTILE = '</script><img src=x onerror="document.title=1">'
PAINTED = """() => {
    const canvas = document.getElementById("timeline");
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((value, index) => index % 4 === 3 && value === 255).length;
}"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        # No name resolves, so that the browser's own services stay off the network too.
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield driver.chromium.launch(executable_path=chromium, args=offline)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report's page, and fails if it raised an error or asked for anything else."""
    page = browser.new_page(viewport={"width": 1200, "height": 900})
    troubles = []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda line: line.type == "error" and troubles.append(line.text))
    page.on("request", lambda request: request.url.endswith("r.html") or troubles.append(request))

    def visit(report):
        report.save(tmp_path / "r.html")
        page.goto((tmp_path / "r.html").as_uri())
        return page

    yield visit
    page.close()
    assert troubles == []


def two_stages(task="simulate", stage="sweep"):
    run = Script([GPU])
    first = run.submit(task, 1000, at=0, stage=stage)
    second = run.submit("merge", 10, at=0, stage="reduce", fed_by={first.label})
    made = run.bundle([first], 0, 3, {"cuda:0": order([first], 0, kernel=3)}, mismatches=2)
    run.record(Outvoted("cuda:0", 2))
    timings = {"cuda:0": order([second], 3, kernel=0.5, transfer=0.5, slot=1)}
    run.bundle([second], 3, 4, timings, needs={made})
    return run.report()


def hover(page, across, lane):
    page.locator("#timeline").scroll_into_view_if_needed()
    box = page.locator("#timeline").bounding_box()
    page.mouse.move(box["x"] + across * box["width"], box["y"] + 22 * lane + 11)


def test_the_page_shows_the_breakdown_the_graph_and_the_mismatches(visit):
    page = visit(two_stages())
    assert page.inner_text("h1") == "The tasks' own work is the limit: 88% of the wall time."
    widths = [part.bounding_box()["width"] for part in page.locator(".breakdown .bar span").all()]
    assert [width / sum(widths) for width in widths] == pytest.approx([0.125, 0.875], abs=0.01)
    assert page.locator("#graph .stage text").all_text_contents() == ["sweep", "reduce"]
    assert page.locator("#graph .edge").count() == 1
    assert page.inner_text("#mismatches tbody").split()[:5] == ["cuda:0", "ready", "0", "2", "2"]


def test_the_timeline_explains_a_span_and_zooms(visit):
    page = visit(two_stages())
    painted = page.evaluate(PAINTED)
    assert painted > 10_000
    hover(page, 0.4, lane=1)
    assert page.inner_text("#tip").splitlines()[:3] == [
        "sweep / simulate",
        "cuda:0, slot 0",
        "1,000 executions in 2.98 s",
    ]
    hover(page, 0.8, lane=2)
    page.mouse.down()
    hover(page, 0.85, lane=2)
    page.mouse.up()
    hover(page, 0.4, lane=2)
    assert page.inner_text("#tip").startswith("reduce / merge")
    page.click("#reset")
    assert page.evaluate(PAINTED) == painted


def test_names_stay_text(visit):
    report = two_stages(HOSTILE, HOSTILE)
    page = visit(report)
    hover(page, 0.4, lane=1)
    assert HOSTILE in page.inner_text("#tip")
    assert HOSTILE in page.inner_text("#tasks")
    assert page.locator("img").count() == 0
    assert "<img" not in report._repr_html_()


def test_the_page_follows_dark_mode_and_fits_a_phone(visit):
    page = visit(two_stages())
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_run_without_calls(visit):
    assert visit(Script().report()).inner_text("h1") == "No calls were made."


def test_a_million_calls_in_many_bundles_and_stages_make_a_small_page(visit):
    run = Script()
    for turn in range(10_000):
        run.round_trip("f", at=turn / 97, count=100, stage=f"step {turn}", device=f"cpu:{turn % 2}")
    report = run.report()
    assert len(report.to_html().encode()) < 5_000_000
    page = visit(report)
    assert "1,000,000" in page.inner_text("header")
    assert page.evaluate(PAINTED) > 1000
