"""The report of a search: confirmed, unconfirmed and unfinished."""

from dataclasses import replace

import pandas as pd
import pytest
from scipy import stats

import study
from study.core.plan import Rule
from study.core.search import ADAPTIVE, CONFIRM, DRAW, Axis, Search, Unplanned
from study.reporting.report import caveats, findings, latex, page, result_tables, searches, tuning
from tests.reporting.stores import Page, compiled, grid, plan_of, results_of, write

pytestmark = [pytest.mark.usefixtures("without_mlflow"), pytest.mark.filterwarnings("error::UserWarning")]

STEPS, FRESH = [0.011, 0.03, 0.1, 0.3, 0.6, 0.95], [7, 8, 9]
AXES = {"optimizer.lr": Axis(kind="loguniform", values=[0.01, 1.0], is_shared=True)}


def searched(folder, confirmed=(), fresh=FRESH, status=lambda trial: "complete", steps=STEPS, unplanned=()):
    settings = [
        replace(
            setting, stage=DRAW if draw < 5 else ADAPTIVE, draw=draw, edge=AXES["optimizer.lr"].is_edge(steps[draw])
        )
        for method in ("mean", "cvar")
        for draw, setting in enumerate(grid(method, lr=steps))
    ]
    axes = {"mean": AXES, "cvar": AXES}
    search = Search(draws=5, adaptive=1, confirmation_seeds=fresh, axes=axes, unplanned=unplanned)
    plan = plan_of(settings, rule=Rule(per="mean"), search=search)
    won = results_of(write(folder / "search", plan, status))
    winners = [
        replace(won.trials[won.chosen("digits")[m]["trial_id"].iloc[0]].setting, stage=CONFIRM) for m in confirmed
    ]
    return write(folder / "whole", replace(plan, trials=plan.trials + plan_of(winners, fresh).trials), status)


def test_a_confirmed_search_is_judged_on_its_fresh_seeds(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "_FIGURES", dict.fromkeys(page._FIGURES, lambda *_: []))  # others test them

    def status(trial):
        return "diverged" if trial.setting.draw == 4 else "complete"

    done = study.load(searched(tmp_path, ["mean", "cvar"], status=status))
    report, trials = done.report().parent, done.trials()
    text = Page(report / "index.html").text
    assert "3 seeds · 3 fresh seeds · 8 epochs · 36 of 42 trials complete, 6 diverged" in text
    assert "Was it tuned enough?" in text and "unequal" not in text and "Provisional" not in text
    assert {path.stem for path in (report / "figures" / "digits").iterdir()} == {"budget", "search-mean", "search-cvar"}
    tables = {name: pd.read_csv(report / "tables" / f"{name}.csv") for name in ("comparison", "confirmation", "budget")}
    fresh = trials[trials["stage"] == CONFIRM].groupby("method")
    test = stats.ttest_rel(*(fresh.get_group(method)["test_acc"] for method in ("cvar", "mean")))
    assert tables["comparison"].set_index("metric").loc["test_acc", "p"] == pytest.approx(test.pvalue)
    drawn = trials.query("stage != 'confirm' and method == 'cvar' and status == 'complete'")
    means = drawn.groupby("draw")[["val_acc", "test_acc"]].mean()
    row = tables["confirmation"].set_index("method").loc["cvar"]
    assert row["search_val_acc_mean"] == pytest.approx(means["val_acc"].max())
    assert row["val_acc_mean"] == pytest.approx(fresh.get_group("cvar")["val_acc"].mean())
    curve = tables["budget"].query("method == 'cvar'")
    assert list(curve["no_winner"]) == pytest.approx([0.2, 0, 0, 0, 0])
    assert curve["test_acc"].iloc[-1] == pytest.approx(means.at[means["val_acc"][:4].idxmax(), "test_acc"])
    assert "(3 pages" in compiled([report / "tables" / f"{name}.tex" for name in tables], tmp_path)


def test_an_unfinished_search_says_so_and_has_no_verdict(tmp_path):
    waiting = (Unplanned(task="digits", method="mean", settings=2, trials=9),)
    results = results_of(searched(tmp_path, ["cvar"], unplanned=waiting))
    assert results.tests.main.empty
    assert "It has no results on the fresh seeds" in findings.baseline(results, "digits")
    summary = result_tables.summary(results)
    assert summary.warnings == [
        "The tuning is unequal, which favours the methods with more settings: 8 settings for Plain ERM; 6 for CVaR.",
        "Plain ERM: the search is unfinished. Still to train: 2 adaptive settings and the fresh seeds.",
        "Plain ERM: not confirmed on fresh seeds, so the numbers are from the search's seeds and are not tested.",
    ]
    assert [cell.text for cell in summary.columns[-1].cells] == ["18 of 27", "21 of 21"]
    assert list(searches.confirmation(results).data["method"]) == ["cvar"]


def test_without_confirm_nothing_speaks_of_fresh_seeds_and_an_edge_is_named(tmp_path):
    results = results_of(searched(tmp_path, fresh=[], steps=[0.012]))
    assert searches.confirmation(results) is None and not caveats.of_results(results)
    assert "fresh" not in findings.rule(results) + latex.of(result_tables.summary(results))
    assert not {claim[:2] for claim in results.tests.main["claim"]} & {
        ("better", False),
        ("worse", False),
    }  # one draw each
    words = "The winner has optimizer.lr = 0.012, at the lower end of the range 0.01 to 1."
    assert searches.edges(results, "digits", "cvar") == [words]
    assert tuning.at_ends(results, "digits").startswith("For Plain ERM (optimizer.lr) and CVaR (optimizer.lr), a")
