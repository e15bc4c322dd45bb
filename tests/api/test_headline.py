"""The summary and the headline follow the rule and `report.columns`."""

import io

import numpy as np
import pandas as pd
import pytest

import study
from tests.in_process import train
from tests.stored import records

USUAL = ["test_loss", "test_acc", "norm"]


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generator, found = np.random.default_rng(0), {}
    for split in ("train", "test", "val_far", "test_far", "val_near"):
        y = generator.integers(2, size=60) * (split != "test_far")
        found |= {f"x_{split}": np.eye(2)[y] + generator.normal(size=(60, 2)), f"y_{split}": y}
    np.savez("data.npz", **found, g_train=np.arange(60) % 2, g_test=np.arange(60) % 2)
    small = {"model": "linear", "seeds": 2, "epochs": 1, "select": {"epoch": "last"}, "methods": {"mean": {}}}
    return small | {"dataset": "./data.npz", "metrics": ["worst_group_acc", "auc"]}


def metrics_of(table):
    assert (list(table.columns[:3]), table.columns[-1]) == (["task", "method", "n"], "note")
    return [name.removesuffix("_mean") for name in table.columns if name.endswith("_mean")]


def test_the_summary_gains_the_counterpart_of_the_rule_and_says_what_is_undefined(file):
    opened = study.load(train(file, "out").location)
    assert metrics_of(opened.select().summary) == metrics_of(opened.select().headline) == USUAL
    gained = {"val_worst_group_acc": "test_worst_group_acc", "val_far_acc": "test_far_acc", "val_near_auc": "test_auc"}
    for metric, counterpart in gained.items():
        summary = opened.select(metric).summary
        assert metrics_of(summary) == [*USUAL, counterpart]
        assert summary[f"{counterpart}_std"][0] == pytest.approx(np.std(opened.trials()[counterpart].values, ddof=1))
    [row] = opened.select("val_far_auc").summary.to_dict("records")
    assert np.isnan(row["test_far_auc_mean"])
    assert "test_far_auc is empty (undefined on a split with only one class)" in row["note"]
    assert "test_far_worst_group_acc is empty (undefined on a split without groups)" in row["note"]


def test_report_columns_choose_what_is_shown_and_train_nothing(file, command):
    before = records(train(file, "out").location)
    assert (
        records(train(file | {"report": {"columns": ["Test_Worst_Group_Acc", "test_acc"]}}, "out").location) == before
    )
    heading = command("select", "out", "--format", "markdown").out.splitlines()[0].replace("|", "").split()
    assert metrics_of(pd.DataFrame(columns=heading)) == ["test_worst_group_acc", "test_acc"]
    whole = pd.read_csv(io.StringIO(command("select", "out", "--format", "csv").out))
    assert metrics_of(whole) == [*USUAL, "test_worst_group_acc"]
    assert metrics_of(study.load("out").select("val_auc").headline) == ["test_worst_group_acc", "test_acc", "test_auc"]


def test_regression_shows_its_errors_and_no_accuracy(file):
    file |= {"dataset": {"path": "./data.npz", "regression": True}, "metrics": ["rmse"]}
    chosen = study.load(train(file, "out").location).select()
    assert metrics_of(chosen.headline) == ["test_loss", "test_rmse", "norm"]
    assert (metrics_of(chosen.summary), chosen.summary["note"][0]) == ([*USUAL, "test_rmse"], "")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["test_acc", "test_acx"], "report.columns.*no column 'test_acx'.*test_acc"),
        (["test_f1"], r"add 'metrics: \[f1\]'"),
        (["test_rmse"], "classification has no RMSE"),
        ([], "report.columns"),
    ],
)
def test_a_column_that_is_not_measured_is_refused(file, columns, message):
    with pytest.raises(study.InputError, match=message):
        study.plan(file | {"report": {"columns": columns}}, "out")
