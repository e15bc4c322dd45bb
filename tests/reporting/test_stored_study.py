"""The report of a real study, against golden tables and against scipy on the store's raw files."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from PIL import Image
from scipy import stats

from tests.analysis import by_hand
from tests.reporting.stores import FORMAT_1, Page, compiled

GOLDEN = Path(__file__).parent / "golden"
TABLES = ("summary", "test_metrics", "hyperparameters", "comparison", "intervals", "settings", "tail_risks")
TABLES += ("incomplete", "choices", "summary_narrow", "compute")
FIGURES = ("comparison", "curves", "risk-cvar90", "tradeoff", "losses", "grid-cvar", "grid-flooding", "grid-softad")
FIGURES += ("answer",)


def table(small, name):
    return pd.read_csv(small / "report" / "tables" / f"{name}.csv")


@pytest.fixture(scope="module")
def raw():
    """By method, then setting, then seed: the last epoch's metrics and the test losses, or None if it diverged."""
    plan = json.loads((FORMAT_1 / "plans" / "000001.json").read_text())
    methods = {}
    for setting in plan["settings"]:
        seeds = []
        for trial in setting["trials"]:
            folder = FORMAT_1 / "trainings" / trial["training"]
            record = json.loads(next(folder.glob("*.json")).read_text())
            last = {name: values[-1] for name, values in record["history"].items()}
            last["test_cvar90"] = last[f"test:{plan['risks']['cvar90']['key']}"]
            if record["examples"]:
                stored = safetensors.numpy.load_file(folder / record["examples"]["file"])
                last |= {"losses": stored["loss"]}
            seeds.append(None if record["diverged_in"] else last | setting["values"])
        methods.setdefault(setting["method"], []).append(seeds)
    return methods


@pytest.fixture(scope="module")
def winners(raw):
    return {
        method: [max(filter(None, rivals), key=lambda last: last["val_acc"]) for rivals in zip(*grid, strict=True)]
        for method, grid in raw.items()
    }


@pytest.mark.parametrize("name", TABLES)
def test_tables_are_the_golden_ones(small, name):
    for ending in ["csv"] if name == "choices" else ["csv", "tex"]:  # where a command wraps depends on its folder
        text = (small / "report" / "tables" / f"{name}.{ending}").read_text()
        text = re.sub(r"(?<=study rerun ).*(?= t[0-9a-f]{15})", "DIR", text)
        if ending == "tex":
            assert text == (GOLDEN / f"{name}.tex").read_text()
        else:
            (small / "ours.csv").write_text(text)
            ours, golden = pd.read_csv(small / "ours.csv"), pd.read_csv(GOLDEN / f"{name}.csv")
            pd.testing.assert_frame_equal(ours, golden, rtol=1e-9)


def test_summary_and_hyperparameters_agree_with_scipy(small, winners):
    summary = table(small, "summary").set_index("method")
    assert list(summary.index) == list(winners)
    for method, chosen in winners.items():
        for metric in ("test_loss", "test_acc", "norm"):
            values = [last[metric] for last in chosen]
            expected = [stats.tmean(values), stats.tstd(values)]
            assert list(summary.loc[method, [f"{metric}_mean", f"{metric}_std"]]) == pytest.approx(expected)
    beta = table(small, "hyperparameters").set_index("parameter").loc["beta"]
    betas = [last["beta"] for last in winners["cvar"]]
    assert [beta["mean"], beta["std"]] == pytest.approx([stats.tmean(betas), stats.tstd(betas)])


@pytest.mark.parametrize(("metric", "each"), [("test_loss", "losses"), ("test_acc", None), ("norm", None)])
def test_the_tests_agree_with_their_definition(small, winners, metric, each):
    """This store has only the examples' losses, so the accuracy is tested by the seeds alone."""
    rows = table(small, "comparison").query("metric == @metric").set_index("method")
    plain = [last[metric] for last in winners["mean"]]
    for method in ("cvar", "softad"):
        ours, theirs = (np.array([last[each or metric] for last in winners[m]], dtype=float) for m in (method, "mean"))
        test = stats.ttest_rel(ours, theirs)
        expected = by_hand.of_means(ours - theirs) if each else [*test.confidence_interval(), test.pvalue]
        assert list(rows.loc[method, ["lower", "upper", "p"]]) == pytest.approx(expected)
        assert (rows.loc[method, "verdict"] == "unclear") == (rows.loc[method, "p_holm"] >= 0.05)
    # In six epochs no batch's loss falls to flooding's lowest level, so it trains as the mean does.
    assert [last[metric] for last in winners["flooding"]] == plain
    assert rows.loc["flooding", "verdict"] == "same"


def test_tail_risks_agree_with_sorting_and_with_training(small, winners):
    risks = table(small, "tail_risks").set_index("method")
    for method, chosen in winners.items():
        worst_first = np.array([sorted(last["losses"], reverse=True) for last in chosen], dtype=float)
        assert worst_first.shape == (5, 360)
        assert risks.loc[method, "cvar95_mean"] == pytest.approx(worst_first[:, :18].mean())
        assert risks.loc[method, "quantile95_std"] == pytest.approx(stats.tstd(worst_first[:, 18]))
        assert risks.loc[method, "cvar90_mean"] == pytest.approx(np.mean([last["test_cvar90"] for last in chosen]))


def test_the_front_is_the_settings_that_none_beats(small, raw):
    def costs(seeds):
        return np.mean([[last["test_loss"], -last["test_acc"], last["norm"]] for last in seeds], axis=0)

    points = [costs(seeds) if all(seeds) else None for grid in raw.values() for seeds in grid]
    rivals = [point for point in points if point is not None]
    expected = [p is not None and not any(all(q <= p) and any(q < p) for q in rivals) for p in points]
    assert list(table(small, "settings")["pareto"]) == expected
    assert 0 < sum(expected) < len(rivals)


def test_the_page_needs_no_other_file_and_links_every_one(small):
    report = small / "report"
    page = Page(report / "index.html")
    assert len(page.loads) == len(FIGURES)
    assert all(source.startswith("data:image/png") for source in page.loads)
    assert not page.tags & {"script", "iframe"} and page.sheets == ["files.css"] and (report / "files.css").is_file()
    assert {link[1:] for link in page.links if link.startswith("#")} <= page.ids
    files = {f"tables/{name}.{ending}" for name in TABLES for ending in ("csv", "tex")}
    files |= {f"figures/digits/{name}.{ending}" for name in FIGURES for ending in ("pdf", "png")}
    assert {link for link in page.links if not link.startswith("#")} == {*files, "protocol.tex"}
    assert {path.relative_to(report).as_posix() for path in report.glob("*/**/*.*")} == files


def test_the_page_says_what_the_seeds_show_and_what_needs_care(small):
    text = Page(small / "report" / "index.html").text
    for sentence in (
        "the setting with the highest validation accuracy at the last epoch is selected",
        "SoftAD raises the test loss by 0.21 (0.14 to 0.28). CVaR shows no clear difference from plain ERM: the",
        "SoftAD lowers the test accuracy by 3.9 points (2.4 to 5.5), on this test set.",
        "Flooding equals plain ERM on every seed.",
        "The best score is tied on 3 of 5 seeds. θ = 0.05, the least in the grid, wins on 5 of 5 seeds.",
        "Diverged on at least one seed: θ = 0.5, optimizer.lr = 10³⁰.",
    ):
        assert sentence in text
    assert "Provisional" not in text


@pytest.mark.parametrize("name", FIGURES)
def test_figures_have_a_papers_width_and_fonts(small, name):
    stem = small / "report" / "figures" / "digits" / name
    pdf = stem.with_suffix(".pdf").read_bytes()
    assert re.search(rb"/MediaBox \[ 0 0 (486|234) ", pdf)
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    pixels = np.asarray(Image.open(stem.with_suffix(".png")))
    assert (pixels[[0, -1]] == 255).all() and (pixels[:, [0, -1]] == 255).all(), "something runs off the figure"


def test_a_method_has_one_colour_in_every_figure_and_on_the_page(small):
    colour = re.search(r'#(\w{6})"></i>SoftAD', (small / "report" / "index.html").read_text())[1]
    for name in FIGURES:
        pixels = np.asarray(Image.open(small / "report" / "figures" / "digits" / f"{name}.png"))
        has_it = (pixels == list(bytes.fromhex(colour))).all(-1).any()
        assert has_it == (name not in ("grid-cvar", "grid-flooding")), name


def test_latex_compiles(small, tmp_path):
    assert f"({len(TABLES)} pages" in compiled((small / "report" / "tables").glob("*.tex"), tmp_path)


def test_a_rerun_command_names_the_study_and_its_trial(small):
    for row in table(small, "choices").itertuples():
        assert shlex.split(row.rerun) == ["study", "rerun", str(small), row.trial_id]


def test_a_report_imports_neither_torch_nor_ray_nor_pyplot():
    code = "import sys, study.api.report; print(*{'torch', 'ray', 'matplotlib.pyplot'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


def test_every_link_is_hidden_until_the_folders_sheet_loads(small):
    page, sheet = ((small / "report" / name).read_text() for name in ("index.html", "files.css"))
    assert "<a " not in re.sub(r'(?s)<nav .*?</nav>|<span class="files">.*?</span>', "", page)
    assert "nav, .files { display: none; }" in page
    assert "nav { display: block; }" in sheet and ".files { display: inline; }" in sheet
