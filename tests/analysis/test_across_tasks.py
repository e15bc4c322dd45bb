"""Methods over many tasks, against SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import study
from study.analysis import across_tasks
from study.core.columns import MetricColumn
from study.core.metrics import REGISTRY
from study.reporting.report import page
from study.tracking import sync
from tests.clinics import patients, study_of
from tests.in_process import train

METHODS = {"mean": {}, "slow": {"criterion": "mean", "optimizer.lr": 1e-5}, "cvar": {"beta": 0.2}}


def suite(folder, frames, **keys):
    tasks = []
    for place, (frame, own) in enumerate(frames):
        frame.to_csv(folder / f"{place}.csv", index=False)
        tasks.append({"name": f"t{place}", "dataset": {"path": str(folder / f"{place}.csv")} | own})
    file = study_of(patients(), folder, {}, **{"tasks": tasks, "methods": METHODS, "seeds": 1} | keys)
    return study.load(train(file, folder / "store").location)


def test_ranks_wins_and_tests_count_tasks_that_share_rows_once(tmp_path, monkeypatch):
    frames = [(patients(300, seed), {}) for seed in range(7)] + [(patients(300, 0), {"ignore": ["b", "c"]})]
    done = suite(tmp_path, frames, select={"epoch": "last"})
    losses = done.select().by_seed.pivot_table("test_loss", "task", "method", sort=False)
    table, sources = done.across_tasks().query("metric == 'test_loss'").set_index("method"), [*range(7), 0]
    assert np.allclose(table["mean_rank"], losses.rank(axis="columns").groupby(sources).mean().mean())
    gaps = losses["slow"] - losses["mean"]
    own, row = gaps.groupby(sources).mean(), table.loc["slow"]
    assert list(row[["tasks", "independent", "wins", "ties", "losses"]]) == [8, 7, 0, 0, 8]
    assert list(row[["difference", "lower", "upper", "p"]]) == pytest.approx(
        [own.mean(), *stats.ttest_1samp(own, 0).confidence_interval(), stats.wilcoxon(own).pvalue]
    )
    assert row["verdict"] == "worse" and table.loc["mean", "verdict"] == ""
    monkeypatch.setattr(sync, "sync", lambda *_, **__: "")
    monkeypatch.setattr(page, "_FIGURES", dict.fromkeys(page._FIGURES, lambda *_: []))  # others test them
    monkeypatch.setattr(page.grids, "draw", lambda *_: [])
    report = done.report()
    assert "which leaves 7" in report.read_text() and (report.parent / "figures/ranks-test_loss.pdf").exists()


def test_copies_of_a_file_count_once_under_folds_and_domains_with_equal_labels_count_each(tmp_path):
    sorted_alike = patients(120).assign(label=["sick", "well"] * 60, hospital=np.arange(120) // 40)
    frames = [(patients(60), {"folds": 4}), (patients(60).assign(b=np.cos(np.arange(60))), {"folds": 2})]
    done = suite(tmp_path, [*frames, (sorted_alike, {"leave_out": "hospital"})], methods={"mean": {}}, epochs=1)
    assert done.across_tasks().loc[0, ["tasks", "independent"]].tolist() == [5, 4]


def test_errors_in_different_units_are_counted_and_not_averaged(tmp_path):
    noise = np.random.default_rng(0).normal(size=(2, 240))
    frames = [
        (patients().assign(label=lambda rows, at=at: (rows["a"] + noise[at]) * 1000**at), {"regression": True})
        for at in (0, 1)
    ]
    table = suite(tmp_path, frames).across_tasks().query("method == 'slow'")
    assert list(table["metric"]) == ["test_loss", "test_rmse"] and table["difference"].isna().all()
    assert list(table["losses"]) == [2, 2] and set(table["verdict"]) == {"too few tasks"}


@pytest.mark.parametrize("seed", range(5))
def test_the_signed_rank_test_is_exact_with_ties_and_is_the_sign_test_on_signs(seed):
    gaps = np.random.default_rng(seed).integers(-2, 5, 10) / 10
    assert across_tasks.signed_rank_test(gaps)[0] == pytest.approx(stats.wilcoxon(gaps[gaps != 0]).pvalue)
    signs = stats.binomtest(int((gaps > 0).sum()), int((gaps != 0).sum()))
    assert across_tasks.signed_rank_test(np.sign(gaps))[0] == pytest.approx(signs.pvalue)


def scores_of(means):
    return across_tasks.Scores(
        column=MetricColumn(REGISTRY["acc"], "test"), means=means, sources=means.index.to_series()
    )


def test_friedmans_p_and_the_critical_difference():
    means = pd.DataFrame(np.random.default_rng(0).integers(6, size=(14, 4)) + np.arange(4))
    assert scores_of(means).friedman() == pytest.approx(stats.friedmanchisquare(*means.T.to_numpy()).pvalue)
    assert scores_of(means).critical_difference() == pytest.approx(1.25, abs=0.005)  # Demšar's own example


def test_a_method_without_a_result_on_a_task_loses_there_and_gets_no_verdict():
    means = pd.DataFrame({"ours": [np.nan, *[0.9] * 9], "theirs": 0.5})
    found = across_tasks.against(means["ours"], means["theirs"], scores_of(means), True, {})
    assert (found["wins"], found["losses"], found["verdict"], "p" in found) == (9, 1, "unclear", False)
    assert scores_of(means).ranks["ours"][0] == 2
