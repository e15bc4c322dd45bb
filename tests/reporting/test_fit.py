"""A crowded study fits the terminal, the screen, a phone, A4 and a paper, and each of them gives its answer."""

import contextlib
import io
import re

import pandas as pd
import pytest

import study
from study.cli import main
from study.tracking import sync
from tests import in_process
from tests.browser import chromium
from tests.reporting import crowded
from tests.reporting.stores import Page, widths

pytestmark = pytest.mark.slow

A4 = 680  # pixels between the margins
OPEN_ALL = "document.querySelectorAll('details').forEach(each => each.open = true)"
CUT = """[...document.querySelectorAll('.scroll')]
    .filter(each => each.scrollWidth > each.clientWidth || each.getBoundingClientRect().right > innerWidth)
    .map(each => each.parentElement.id)"""


class Terminal(io.StringIO):
    def isatty(self):
        return True


def printed(*arguments):
    screen = Terminal()
    with contextlib.redirect_stdout(screen), contextlib.redirect_stderr(screen), pytest.raises(SystemExit):
        main(list(map(str, arguments)))
    return screen.getvalue()


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """The study's file, its folder, and what `study run` printed. It trains in this process."""
    file = crowded.write(folder := tmp_path_factory.mktemp("crowded"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(study, "run", lambda file, dir, **_: study.load(in_process.train(file, dir).location))
        return file, folder / "store", printed("run", file, "--dir", folder / "store")


@pytest.fixture(scope="module")
def report(ran):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sync, "sync", lambda *_, **__: "")
        return study.load(ran[1]).report()


@pytest.fixture(scope="module")
def browser():
    if not chromium.PROGRAM:
        pytest.skip("needs chromium")
    with chromium.started() as browser:
        yield browser


def opened(browser, report, width):
    page = chromium.new_user(browser, width, 800)
    page.goto(report.as_uri())
    return page


def test_no_line_in_the_terminal_passes_100_columns(ran):
    file, folder, text = ran
    assert {"diverged", "failed"} <= set(study.load(folder).trials()["status"])
    text += printed("plan", file, "--dir", folder)
    for command in ("select", "verdicts", "across-tasks", "status", "trials", "history", "groups", "classes"):
        text += printed(command, folder)
    text += printed("select", folder, "--table", "choices") + printed("evaluate", file, "--dir", folder)
    text += printed("criteria", "list")
    assert "error" not in re.findall(r"^\w+(?=:)", text, re.MULTILINE) and "Traceback" not in text
    assert [line for line in text.splitlines() if len(line) > 100] == []
    assert max(map(len, study.load(folder).answer(width=60).splitlines())) <= 60


def test_run_ends_with_the_answers_which_are_the_reports_and_agree_with_the_verdicts(ran, report):
    first, second = (" ".join(each.split()) for each in ran[2].strip().split("\n\n")[-2:])
    assert first.startswith("census: Compared with plain ERM, ") and second.startswith("household survey: ")
    text = Page(report).text
    assert all(each.partition(": ")[2] in text for each in (first, second))
    said = re.search(
        r"GroupDRO raises the worst group's accuracy by (\S+) points \(95% interval: (\S+) to (\S+)\)", first
    )
    test = study.load(ran[1]).verdicts().query("task == 'census' and method == 'group_dro' and primary").iloc[0]
    assert list(map(float, said.groups())) == pytest.approx(list(100 * test[["difference", "lower", "upper"]]), abs=0.5)
    assert "Tilted and unfinished_idea have no result" in first


def test_the_report_names_the_worst_group_and_its_counts_agree(ran, report):
    done, text = study.load(ran[1]), Page(report).text
    groups = done.groups().query("task == 'census' and method == 'mean' and split == 'test'")
    sex, income = re.fullmatch("sex=(.*), income=(.*)", groups.groupby("group")["acc"].mean().idxmin()).groups()
    assert f"Plain ERM does worst on “sex: {sex}, income: {income}”" in text and "=>" not in text
    status, gaps = done.status(), pd.read_csv(report.parent / "tables" / "incomplete.csv")
    assert status.counts["pending"] and f"{status.counts['complete']} of {status.trials} trials complete" in text
    assert gaps.groupby("status")["trials"].sum().to_dict() == {
        state: count for state, count in status.counts.items() if count and state != "complete"
    }
    assert "0 of 12" in text and "Of its 12 trials: 4 failed, 8 pending." in text
    assert "unfinished_idea: 4 of 12 trials failed." in ran[2]
    assert text.count("the search stopped because a trial failed") == 1
    assert not list(report.parent.glob("figures/*/search-tilted.*"))


def test_folded_it_has_eight_screens_at_most_and_the_first_has_the_answer(browser, report):
    page = opened(browser, report, 1280)
    assert page.evaluate("document.documentElement.scrollHeight") <= 8 * 800
    for part in (".question", ".answer", "#answer img", ".checks"):
        box = page.locator(part).first.bounding_box()
        assert box["y"] + box["height"] <= 800, part
    assert page.locator("section:not(#answer) > h2 + :not(.conclusion)").count() == 0


@pytest.mark.parametrize(("width", "media"), [(1280, "screen"), (760, "screen"), (A4, "print")])
def test_no_table_is_cut_on_a_laptop_in_a_frame_or_on_a4(browser, report, width, media):
    page = opened(browser, report, width)
    page.emulate_media(media=media)
    page.evaluate(OPEN_ALL)
    assert page.locator("table:visible").count() >= len(list(report.parent.glob("tables/*.csv")))
    assert page.evaluate(CUT) == [] and page.evaluate("document.documentElement.scrollWidth") <= width


def test_on_a_phone_the_methods_name_stays_in_view(browser, report):
    page = opened(browser, report, 390)
    page.evaluate(OPEN_ALL)
    assert "table-comparison" in page.evaluate(CUT) and page.evaluate("document.documentElement.scrollWidth") <= 390
    page.evaluate("document.querySelectorAll('.scroll').forEach(each => each.scrollLeft = 10000)")
    boxes = page.locator("td .method").evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())")
    assert min(box["left"] for box in boxes) >= 0 and max(box["right"] for box in boxes) <= 390 / 2


def test_every_table_fits_a_paper_and_holds_no_advice(report, tmp_path):
    files = sorted(report.parent.glob("tables/*.tex"))
    found = widths([*files, report.parent / "protocol.tex"], tmp_path)
    assert max(found[file.stem] for file in files) <= 6.75 * 72.27 and found["summary_narrow"] <= 3.25 * 72.27
    summary, narrow = ((report.parent / f"tables/{name}.tex").read_text() for name in ("summary", "summary_narrow"))
    assert summary.count("toprule") == narrow.count("toprule") == 1
    assert "no result, because every trial failed" in summary and "ArithmeticError" not in summary


def test_the_paragraph_states_the_protocol_and_each_methods_hours(ran, report):
    text, cost = (report.parent / "protocol.tex").read_text(), pd.read_csv(report.parent / "tables" / "compute.csv")
    for words in ("census (1,500 test examples)", "2 seeds in each of 2 folds", "Sobol", "4 fresh seeds", "Holm"):
        assert words in text
    hours = float(re.search(r"CPU hours were .* (\S+) for GroupDRO", text)[1])
    assert hours == pytest.approx(cost.query("method == 'group_dro'")["cpu_hours"].sum(), rel=0.05)
