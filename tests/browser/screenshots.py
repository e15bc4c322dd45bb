"""Renews the manual's screenshots: MLflow's from the demo, and the report's from the tutorial on groups.

python -m tests.browser.screenshots studies/demo studies/income
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect

import study
from tests.browser import chromium

IMAGES = Path(__file__).parents[2] / "docs" / "images"


def renew(done):
    done.report()
    with done.ui() as link, chromium.started() as browser:
        page = chromium.new_user(browser, 1500, 860)
        [curves] = link.curves.values()
        page.goto(curves)
        page.locator("[data-assistant-ui]").get_by_label("Close").click()
        page.get_by_role("button", name="Override saved view").click()
        expect(page.get_by_text("matching runs")).to_be_visible()
        page.reload()  # without the message that confirms it
        expect(page.locator(".js-plotly-plot").nth(2).locator("path.js-line").first).to_be_attached()
        page.wait_for_timeout(5000)  # for the other charts. The network is never idle
        page.screenshot(path=IMAGES / "mlflow-curves.png")

        page.goto(page.url.replace("compareRunsMode=CHART", "compareRunsMode=TABLE"))
        expect(page.get_by_role("columnheader", name="method").first).to_be_visible()
        page.get_by_test_id("saved-views-trigger").click()
        page.wait_for_timeout(1000)  # for the menu to fade in
        page.screenshot(path=IMAGES / "mlflow-runs.png")


def renew_report(done):
    report = done.report()
    shutil.copy(next(report.parent.glob("figures/*/curves.png")), IMAGES / "report_curves.png")
    with chromium.started() as browser:
        page = chromium.new_user(browser, 1280, 800)
        page.goto(report.as_uri())
        page.screenshot(path=IMAGES / "report_page.png")


if __name__ == "__main__":
    renew(study.load(sys.argv[1]))
    renew_report(study.load(sys.argv[2]))
