"""Regression on labels far from 1: `normalize_labels`, and the advice that comes before a study would diverge."""

import numpy as np
import pytest
import torch
import yaml

import search_spaces
import study
from study.checks import divergence, preflight
from study.core import metrics
from study.data.resident import Resident
from study.learners import machine
from study.learners.cohorts.cohort import Cohort
from study.learners.gradient import GradientLearner
from study.planning.planner import prepare
from tests.in_process import train
from tests.stored import results

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 3)).astype(np.float32)
NOISE = np.random.default_rng(1).normal(size=120)
Y = np.c_[500 + 80 * X[:, 0] + 20 * RANDOM.normal(size=120), 1e-3 * (X[:, 1] + NOISE), np.full(120, 0.1)].astype(
    np.float32
)
CPU = torch.device("cpu")


@pytest.fixture
def file(tmp_path):
    def make(y=Y, **keys):
        np.savez(path := tmp_path / "data.npz", x_train=X[:100], y_train=y[:100], x_test=X[100:], y_test=y[100:])
        fixed = {
            "name": "s",
            "model": {"name": "mlp", "hidden": 16},
            "seeds": [1],
            "epochs": 4,
            "methods": {"mean": {}},
        }
        fixed |= {"normalize": False, "normalize_labels": False, "select": {"epoch": "last"}}
        return fixed | {"dataset": {"path": str(path), "regression": True}} | keys

    return make


def advice(file, missing=True):
    prepared = prepare(search_spaces.load(file))
    return list(divergence.advice(prepared, {trial.id for trial in prepared.plan.trials if missing}))


def pasted(text):
    return yaml.safe_load(text.partition("\n")[2])


@pytest.mark.parametrize("model", [{"hidden": 16}, "linear"])
def test_losses_are_in_standard_units_and_predictions_in_the_labels_own(file, model, tmp_path, monkeypatch):
    def mae(outputs, labels):
        return (outputs - labels).abs().mean()

    gap = metrics.Metric(name="gap", title="gap", better="lower", inputs=("outputs", "labels"), function=mae)
    monkeypatch.setitem(metrics.REGISTRY, "gap", gap)
    rows = np.arange(100)
    np.random.default_rng(1).shuffle(rows)
    mean, std = Y[rows[:80]].mean(0, float), np.array([*Y[rows[:80], :2].std(0, float), 1])
    train(file((Y - mean) / std, model=model, normalize=True), tmp_path / "by hand")
    train(file(model=model, normalize=True, normalize_labels=True, metrics=["gap"]), tmp_path / "out")
    done, losses = study.load(tmp_path / "out"), ["train_loss", "val_loss", "test_loss"]
    expected = study.load(tmp_path / "by hand").history()[losses].to_numpy()
    assert done.history()[losses].to_numpy() == pytest.approx(expected, rel=1e-4)
    row = done.trials().iloc[0]
    errors = done.model(row.trial_id)(torch.tensor(X[100:])).detach().numpy() - Y[100:]
    assert row.test_loss == pytest.approx(np.mean((errors / std) ** 2), rel=1e-4)
    assert row.test_gap == pytest.approx(np.abs(errors).mean(), rel=1e-4)
    assert done.rerun(row.trial_id).identical


def test_a_training_with_standardised_labels_resumes_bit_for_bit(file, tmp_path):
    train(file(normalize_labels=True), tmp_path / "whole")
    train(file(normalize_labels=True, epochs=2), tmp_path / "grown")
    train(file(normalize_labels=True), tmp_path / "grown")
    assert results(tmp_path / "grown") == results(tmp_path / "whole")


def test_a_stack_standardises_labels_as_the_plain_step_does(file):
    prepared = prepare(search_spaces.load(file(normalize_labels=True, methods={"cvar": {"beta": [0, 0.5]}})))
    data, losses = Resident.of(*prepared.examples.values(), CPU), []
    with machine.configured(CPU, 1, "float32"):
        for paths in ((), ("batched",)):
            members = [
                GradientLearner(t.specification, 1, data, prepared.plan.goal, paths) for t in prepared.plan.trials
            ]
            Cohort(members).train_epoch()
            losses.append([member.evaluate()["train_loss"] for member in members])
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


def test_normalize_labels_is_refused_for_classes():
    with pytest.raises(study.InputError, match="normalize_labels: these labels are classes"):
        study.plan({"dataset": "digits", "normalize_labels": True})


def test_a_study_that_would_diverge_trains_once_the_advice_is_pasted(file, tmp_path, command):
    methods = {"mean": {}, "cvar": {"beta": [0.5, 0.9]}, "tilted": {"gamma": [0.5, 2]}}
    written = file(Y[:, 0], optimizer={"momentum": 0.8, "lr": 1}, methods=methods, epochs=40, seeds=2)
    written |= {"model": {"name": "mlp", "hidden": 200}, "normalize_labels": True}
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(written, sort_keys=False))
    state = torch.get_rng_state()
    [text] = advice(written)
    assert torch.equal(torch.get_rng_state(), state) and text in command("plan", tmp_path / "s.yaml").err
    assert pasted(text)["optimizer"]["momentum"] == 0.8
    assert advice(written, missing=False) == advice(written | pasted(text)) == []
    for keys, status in ({}, "diverged"), (pasted(text), "complete"):
        train(written | keys | {"evaluate_every": 40}, tmp_path / status)
        assert set(study.load(tmp_path / status).trials()["status"]) == {status}


def test_advice_goes_to_the_task_or_the_method_that_needs_it(file):
    scaled = {"normalize": True, "normalize_labels": True, "model": "linear", "epochs": 20, "optimizer": "sgd"}
    [text] = advice(file(**scaled, tasks=[{"name": "calm"}, {"name": "wild", "optimizer.lr": 50}]))
    assert "in the task wild" in text and list(pasted(text)) == ["optimizer.lr"]
    [text] = advice(file(**scaled, methods={"mean": {"optimizer.lr": [0.01, 50, 0.1]}, "tilted": {"gamma": 0.1}}))
    assert "in the method mean" in text
    assert advice(file(**scaled, methods={"mean": pasted(text)})) == []


def test_a_search_that_runs_out_of_time_promises_nothing(file, monkeypatch):
    monkeypatch.setattr(divergence, "_SECONDS_TO_CURE", 0)
    [text] = advice(file(model={"hidden": 200}, optimizer="sgd", epochs=40))
    assert "No cure was found" in text


def test_the_demo_gets_no_warning():
    assert advice("demo") == []


def test_a_plugin_that_keeps_the_trial_step_waiting_is_named(file, tmp_path, monkeypatch, caplog):
    (tmp_path / "slow.py").write_text(
        "import time, torch\ndef model():\n    time.sleep(0.3)\n    return torch.nn.Linear(3, 3)\n"
    )
    monkeypatch.setattr(preflight, "_SECONDS_TO_WARN", 0.01)
    prepare(search_spaces.load(file(model=f"{tmp_path}/slow.py:model")))
    assert "slow.py:model has not ended after 0.01 s" in caplog.text
