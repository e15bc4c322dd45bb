"""What a new user sees in Chromium, from the links that `study ui` prints. Each test leaves a screenshot."""

import re
import shlex
import sys
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest
from playwright.sync_api import expect

from tests.browser import chromium, mixed_study
from tests.processes import Family, free_port, private_environment

pytestmark = [pytest.mark.slow, pytest.mark.services, pytest.mark.skipif(not chromium.PROGRAM, reason="needs chromium")]

COLUMNS = ["val_worst_group_acc", "test_worst_group_acc", "norm", "task", "method", "optimizer.lr", "status", "stage"]
DRAWN_CURVES = """plot => [...plot.querySelectorAll("path.js-line")].map(
    (path, index) => ({name: plot.data[index].name, values: plot.data[index].y, colour: path.style.stroke}))"""
COLOURS_IN_REPORT = """labels => Object.fromEntries(labels.map(
    label => [label.innerText.trim(), getComputedStyle(label.querySelector("i")).backgroundColor]))"""


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    with mixed_study.under_way(tmp_path_factory.mktemp("mixed")) as done:
        counts = done.status().counts
        assert (counts["running"], counts["diverged"], counts["failed"]) == (1, 4, 4)
        yield done


@pytest.fixture(scope="module")
def links(done, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ui")
    command = [sys.executable, "-m", "study", "ui", done.dir, "--port", free_port()]
    with Family(command, private_environment(folder / "home"), folder / "log") as ui:
        ui.until(lambda: "choose 'All trials'" in ui.output)
        yield dict(zip(["table", "digits", "tumours", "summary"], re.findall(r"http://\S+", ui.output), strict=True))


@pytest.fixture(scope="module")
def browser():
    with chromium.started() as browser:
        yield browser


@pytest.fixture
def page(browser, tmp_path):
    """It is wide, because MLflow makes only the columns and charts that are in view."""
    page, asked = chromium.new_user(browser, 3400, 1500), []
    page.context.on("request", lambda request: asked.append(urlsplit(request.url)))
    yield page
    page.context.pages[-1].screenshot(path=tmp_path / "page.png")
    page.context.close()
    assert {url.hostname for url in asked if url.scheme.startswith("http")} <= {"127.0.0.1"}


def report_of(done):
    return Path(done.dir, "report", "index.html").as_uri()


def expect_columns(page):
    for name in COLUMNS:
        expect(page.get_by_role("columnheader", name=name, exact=True).first).to_be_visible()


def copied_command(page):
    page.locator("pre", has_text="study rerun").first.click(click_count=3)
    page.keyboard.press("Control+C")
    program, *arguments = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert program == "study"
    return arguments


@pytest.mark.parametrize("task", ["digits", "tumours"])
def test_the_curves_are_the_selected_runs_in_the_reports_colours(page, links, done, task):
    page.goto(report_of(done))
    in_report = page.locator("#table-summary .method").evaluate_all(COLOURS_IN_REPORT)
    colours = {"mean": in_report["Plain ERM"], "cvar": in_report["CVaR"], "softad": in_report["SoftAD"]}
    assert len(set(colours.values())) == 3
    selected = done.history(task=task).merge(done.select().choices[["trial_id"]]).groupby(["method", "seed"])
    expected = {(method, seed, colours[method], *rows["val_worst_group_acc"]) for (method, seed), rows in selected}

    page.goto(links[task])
    expect(page.get_by_text("6 matching runs")).to_be_visible()
    first = page.locator(".js-plotly-plot").first
    expect(first.locator("path.js-line")).to_have_count(12)  # a faint copy lies under each curve, for smoothing
    drawn = set()
    for curve in first.evaluate(DRAWN_CURVES):
        method, seed = re.fullmatch(rf"{task} (\w+) .* seed=(\d+)", curve["name"]).groups()
        drawn.add((method, int(seed), curve["colour"], *curve["values"]))
    assert drawn == expected


def choose_view(page, name):
    """Two clicks."""
    page.get_by_test_id("saved-views-trigger").click()
    page.get_by_role("menu").get_by_text(name, exact=True).click()


def test_the_table_has_its_columns_and_two_clicks_bring_them_back(page, links):
    page.goto(links["table"])
    expect_columns(page)
    for status, count in {"diverged": 4, "failed": 4}.items():
        expect(page.get_by_role("link", name=re.compile(f"^{status}: (digits|tumours) "))).to_have_count(count)
    expect(page.get_by_role("gridcell", name="running", exact=True)).to_have_count(1)
    page.reload()
    expect(page.get_by_text("33 matching runs")).to_be_visible()
    choose_view(page, "All trials")
    expect_columns(page)
    page.get_by_role("link", name="digits cvar").first.click()
    expect(page.get_by_text("To train this trial again")).to_be_visible()
    page.go_back()
    choose_view(page, "Selected trials of digits")
    expect(page.get_by_text("6 matching runs")).to_be_visible()
    expect_columns(page)


def test_on_a_laptop_the_table_shows_which_trial_each_row_is(page, links):
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(links["table"])
    for name in ("task", "method", "seed"):
        expect(page.get_by_role("columnheader", name=name, exact=True).first).to_be_in_viewport(ratio=0.99)


def test_a_diverged_run_says_why_and_its_command_repeats_it(page, links, command):
    page.goto(links["table"])
    page.get_by_role("link", name="diverged: tumours steep").first.click()
    expect(page.get_by_text("This trial diverged: a loss or a weight was not finite in epoch 1")).to_be_visible()
    ended = command(*copied_command(page))
    assert (ended.code, "bit for bit" in ended.err, "It diverged again, in epoch 1." in ended.err) == (0, True, True)


def test_a_failed_run_says_why_and_its_command_repeats_it(page, links, command):
    page.goto(links["table"])
    page.get_by_role("link", name="failed: digits broken").first.click()
    expect(page.get_by_text("This trial failed in epoch 1.")).to_be_visible()
    expect(page.locator("pre", has_text="ArithmeticError: the plugin's own fault")).to_be_visible()
    page.get_by_text("Show more").click()
    ended = command(*copied_command(page))
    assert (ended.code, "the plugin's own fault" in ended.err) == (1, True)


def test_the_summary_is_legible_and_leads_to_a_report_without_dead_links(page, links, done):
    page.goto(links["summary"])
    page.get_by_text("Show more").click()
    rows = [line.split() for line in page.locator("pre").first.inner_text().splitlines()]
    best = done.select().summary.iloc[0]
    assert rows[2][:4] == ["digits", "mean", "2", f"{best.test_loss_mean:.4g}"]
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Open the report").click()
    report = opened.value.frame_locator("iframe")
    expect(report.locator("#results")).to_contain_text("every trial diverged")
    assert (report.locator("a").count() > 20, report.locator("a:visible").count()) == (True, 0)
    assert set(report.locator("img").evaluate_all("images => images.map(image => image.naturalWidth > 0)")) == {True}


def test_every_link_of_the_report_in_its_folder_leads_somewhere(page, done):
    page.goto(report_of(done))
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    targets = [urlsplit(link) for link in page.locator("a:visible").evaluate_all("all => all.map(link => link.href)")]
    assert {Path(target.path).suffix for target in targets} >= {".html", ".pdf", ".csv", ".tex"}
    assert [target for target in targets if not Path(url2pathname(target.path)).is_file()] == []
    for section in page.locator("nav a").all():
        section.click()
        expect(page.locator(":target h2")).to_have_text(section.inner_text())
        expect(page.locator(":target p").first).to_be_in_viewport()
    for width in (1280, 400):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
