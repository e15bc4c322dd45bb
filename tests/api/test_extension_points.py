"""A metric that is only registered, and a split or an extra that only a reader knows of, reach every table."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import accuracy_score, log_loss, top_k_accuracy_score

import study
from study.core import metrics
from study.data import built_in
from study.data.checks import to_examples
from study.data.examples import Split
from tests.in_process import train
from tests.stored import records, results

FILE = {
    "name": "wider",
    "dataset": "digits",
    "model": "linear",
    "optimizer": {"lr": 0.003},
    "seeds": 2,
    "epochs": 2,
    "methods": {"mean": {"optimizer.lr": [1e-4, 0.003]}, "tilted": {"gamma": 0.1}},
}
DIGITS = built_in.READERS["digits"](None).splits


def dimmed(factor):
    return Split(DIGITS["test"].x[:100] * factor, DIGITS["test"].y[:100])


@pytest.fixture
def reader(monkeypatch):
    """Makes the reader of `digits` give more splits, or other ones."""
    return lambda **splits: monkeypatch.setitem(built_in.READERS, "digits", lambda _: to_examples(DIGITS | splits, "d"))


@pytest.fixture
def register():
    before = dict(metrics.REGISTRY)
    yield metrics.register
    metrics.REGISTRY.clear()
    metrics.REGISTRY.update(before)


def probabilities(done, trial_id, split):
    return done.model(trial_id)(torch.tensor(split.x).float()).detach().double().softmax(1).numpy()


def test_a_registered_metric_is_measured_selected_on_tracked_and_reported(register, folder, command):
    # Its name does not end in _acc, so only the registry can say that more is better.
    @register("top2", "top-2 accuracy", better="higher", percent=True, only_for="classification")
    def top2(outputs, labels):
        return (outputs.topk(2).indices == labels[:, None]).any(1).double().mean()

    train(FILE | {"metrics": ["top2"], "select": {"metric": "val_top2"}}, folder)
    done = study.load(folder)
    choices = done.select().choices
    best = done.trials().groupby(["method", "seed"], sort=False)["val_top2"]
    assert choices["val_top2"].tolist() == best.max().tolist() != best.min().tolist()
    for row in choices.itertuples():
        expected = top_k_accuracy_score(DIGITS["test"].y, probabilities(done, row.trial_id, DIGITS["test"]))
        assert row.test_top2 == pytest.approx(expected)
    page = done.report().read_text()
    assert "Test top-2 accuracy (%)" in page and "the highest validation top-2 accuracy" in page
    tracked = study.load(tracking_uri=f"sqlite:///{folder}/mlflow.db", experiment="wider")
    assert tracked.select().choices.equals(choices)
    assert "top2" in json.loads(command("schema").out)["properties"]["metrics"]["items"]["anyOf"][0]["enum"]


def test_a_further_split_is_measured_selected_on_tracked_and_reported(reader, folder):
    reader(test_dim=dimmed(0.3), val_dim=dimmed(0.5))
    train(FILE | {"risks": {"worst": {"criterion": "cvar", "beta": 0.9}}, "select": {"metric": "val_dim_loss"}}, folder)
    done = study.load(folder)
    choices = done.select().choices
    least = done.trials().groupby(["method", "seed"], sort=False)["val_dim_loss"].min()
    assert choices["val_dim_loss"].tolist() == least.tolist()
    for row in choices.itertuples():
        found, labels = probabilities(done, row.trial_id, dimmed(0.3)), dimmed(0.3).y
        assert row.test_dim_acc == pytest.approx(accuracy_score(labels, found.argmax(1)))
        assert row.test_dim_loss == pytest.approx(log_loss(labels, found), rel=1e-5)
        assert row.test_dim_worst == pytest.approx(np.sort(-np.log(found[range(100), labels]))[-10:].mean(), rel=1e-5)
    with pytest.raises(study.InputError, match="validation metrics only"):
        done.select("test_dim_acc")
    assert done.rerun(choices["trial_id"][0]).identical
    report = done.report()
    assert "Test dim accuracy (%)" in report.read_text()
    assert "test_dim_loss" in set(pd.read_csv(report.parent / "tables" / "comparison.csv")["metric"])
    tracked = study.load(tracking_uri=f"sqlite:///{folder}/mlflow.db", experiment="wider")
    assert tracked.history().equals(done.history())


def test_a_further_split_changes_no_identity_or_weight_and_is_measured_again_when_it_changes(reader, tmp_path):
    train(FILE, tmp_path / "plain")
    reader(test_dim=dimmed(0.3))
    train(FILE, tmp_path / "wider")
    plain, wider = (results(tmp_path / name, outputs=False) for name in ("plain", "wider"))
    assert list(plain) == list(wider)
    for (history, tensors), (wider_history, wider_tensors) in zip(plain.values(), wider.values(), strict=True):
        assert tensors == wider_tensors and history.items() < wider_history.items()
    assert study.plan(FILE, tmp_path / "wider").missing == 0
    reader(test_dim=dimmed(0.4))
    preview = study.plan(FILE, tmp_path / "wider")
    assert (preview.missing, preview.to_measure) == (0, preview.trials)


def test_a_loss_that_overflows_on_a_further_split_is_a_gap_and_not_a_divergence(reader, tmp_path):
    reader(test_huge=Split(np.full((5, 64), 3e38), np.arange(5)))
    train(FILE | {"normalize": True}, tmp_path)
    trials = study.load(tmp_path).trials()
    assert set(trials["status"]) == {"complete"} and trials["test_huge_loss"].isna().all()


@pytest.mark.parametrize(
    ("splits", "changes", "message"),
    [
        ({"dim": dimmed(1)}, {}, "begin its name with val_ or test_"),
        ({"test_dim": replace(dimmed(1), y=np.full(100, 11))}, {}, "the label 11, which is no class"),
        ({"test_dim": replace(dimmed(1), x=np.zeros((100, 3)))}, {}, r"one of x_test_dim \(3,\)"),
        ({"test_balanced": dimmed(1)}, {"metrics": ["balanced_acc"]}, "share the column test_balanced_acc"),
    ],
)
def test_a_further_split_that_does_not_fit_is_refused(reader, tmp_path, splits, changes, message):
    reader(**splits)
    with pytest.raises(study.InputError, match=message):
        study.plan(FILE | changes, tmp_path)


def test_an_extra_reaches_the_metric_that_names_it_and_is_a_gap_where_a_split_lacks_it(reader, register, tmp_path):
    @register("agreement", "agreement", better="higher")
    def agreement(groups, labels):
        return (groups == labels % 2).double().mean()

    reader(train=replace(DIGITS["train"], extras={"groups": DIGITS["train"].y % 2}))
    file = FILE | {"metrics": ["agreement"], "dataset": {"name": "digits", "subset": 500}}
    train(file, tmp_path)
    trials = study.load(tmp_path).trials()
    assert (trials[["train_agreement", "val_agreement"]] == 1).all(axis=None) and trials["test_agreement"].isna().all()
    train(file, tmp_path)
    assert {len(attempts) for attempts in records(tmp_path).values()} == {1}
