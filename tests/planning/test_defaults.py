"""Defaults that suit the data, the identities that they leave alone, and what a plan says of them."""

import logging
import re

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

import criteria
import search_spaces
import study
from benchmarks import defaults as benchmark
from study.core.specification import digest
from study.planning.planner import prepare
from tests.in_process import train

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 3)) * [1, 1e3, 1e-3]
Y = 900 + 200 * X[:, 0] + 30 * RANDOM.normal(size=300) * np.exp(X[:, 0] / 2)
EARLIER = {
    "threshold": "learned",
    "normalize": False,
    "normalize_labels": False,
    "model": "mlp",
    "optimizer": {"name": "sgd", "lr": 0.1},
    "select": {"epoch": "last"},
    "metrics": [],
}
PLUGINS = """
import criteria
from torch import nn

def network(input_shape, num_classes):
    return nn.Linear(input_shape[0], num_classes)

class Tokens(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.bag = nn.EmbeddingBag(10, num_classes)

    def forward(self, x):
        return self.bag(x.long())

def poisson(outputs, labels):
    return (outputs.exp() - labels * outputs).mean(-1)

class Inherits(criteria.lookup("cvar")):
    pass

class Wraps(criteria.Criterion):
    def __init__(self):
        super().__init__()
        self.inner = criteria.create("cvar", beta=0.5)

    def forward(self, losses):
        return self.inner(losses)

class Plain(criteria.Criterion):
    def forward(self, losses):
        return losses.amax(-1)
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X, columns=["a", "b", "c"]).assign(label=Y).to_csv("prices.csv", index=False)
    np.savez("classes.npz", x=X, y=(Y > 900).astype(int))
    np.savez("images.npz", x=np.random.default_rng(1).integers(0, 256, (40, 3, 8, 8), np.uint8), y=np.arange(40) % 2)
    (tmp_path / "own.py").write_text(PLUGINS)


PRICES = {"dataset": {"path": "prices.csv", "regression": True}, "seeds": 1, "methods": {"mean": {}}}
CLASSES = PRICES | {"dataset": "./classes.npz"}


def planned(file):
    return prepare(search_spaces.load(file)).plan


def pasted(text):
    return yaml.safe_load("\n".join(line for line in text.splitlines() if line.startswith("    ")))


@pytest.mark.parametrize("name", benchmark.BUNDLED)
def test_a_table_alone_trains_about_as_well_as_scikit_learn(name, tmp_path):
    found = benchmark.compare(benchmark.bundled(name, tmp_path), 2, tmp_path / "out")
    assert found["met"], found


def test_no_main_method_diverges_on_unscaled_data_and_a_clean_file_gets_no_warning(tmp_path, caplog):
    assert benchmark.diverged(PRICES["dataset"], tmp_path / "out", epochs=4) == 0
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_the_line_that_names_the_defaults_is_the_same_study_when_written(caplog):
    for file in (PRICES, CLASSES):
        with caplog.at_level(logging.INFO):
            caplog.clear()
            bare = planned(file)
            [line] = re.findall("takes these defaults: (.*)", caplog.text)
            caplog.clear()
            written = planned(file | yaml.safe_load(f"{{{line}}}"))
        assert "takes these defaults" not in caplog.text
        assert (written.trials, written.rule, written.goal) == (bare.trials, bare.rule, bare.goal)


@pytest.mark.parametrize(
    ("keys", "model", "optimizer", "lr", "scaled"),
    [
        ({}, "plain_mlp", "adam", 0.001, {"normalize", "normalize_labels"}),
        ({"optimizer": {"lr": 0.02}}, "plain_mlp", "adam", 0.02, {"normalize", "normalize_labels"}),
        ({"optimizer": {"momentum": 0.5}, "normalize": False}, "plain_mlp", "sgd", 0.01, {"normalize_labels"}),
        ({"optimizer": {"beta1": 0.5}, "normalize_labels": False}, "plain_mlp", "adam", 0.001, {"normalize"}),
        ({"model": "linear"}, "linear", "adam", 0.01, {"normalize", "normalize_labels"}),
        ({"model": "./own.py:network", "loss": "./own.py:poisson"}, "./own.py:network", "adam", 0.001, {"normalize"}),
        ({"methods": {"mean": {"optimizer": "sam"}}}, "plain_mlp", "sam", 0.01, {"normalize", "normalize_labels"}),
        ({"dataset": {"path": "images.npz", "regression": True}}, "mlp", "adam", 0.001, {"normalize_labels"}),
        ({"dataset": "./images.npz"}, "mlp", "sgd", 0.1, set()),
        ({"dataset": "digits"}, "mlp", "sgd", 0.1, set()),
    ],
)
def test_a_partial_file_gets_the_rest(keys, model, optimizer, lr, scaled):
    found = planned(PRICES | keys).trials[0].specification
    assert (found.model.name, found.optimizer.name, found.optimizer.parameters["lr"]) == (model, optimizer, lr)
    assert found.options.to_json().keys() == scaled


def test_codes_for_an_embedding_are_not_standardised():
    np.savez("tokens.npz", x=np.random.default_rng(2).integers(0, 10, (60, 8)), y=np.arange(60) % 2)
    options = {
        model: planned(CLASSES | {"dataset": "./tokens.npz", "model": f"./own.py:{model}"})
        .trials[0]
        .specification.options.to_json()
        for model in ("Tokens", "network")
    }
    assert options == {"Tokens": {}, "network": {"normalize": True}}


def test_images_beside_a_table_train_as_they_do_alone():
    both = planned(CLASSES | {"tasks": [{}, {"dataset": "digits"}]})
    alone = [planned(CLASSES | {"dataset": name}) for name in ("./classes.npz", "digits")]
    assert [trial.training for trial in both.trials] == [plan.trials[0].training for plan in alone]
    assert [plan.rule.epoch for plan in (both, *alone)] == ["best", "best", "last"]


def test_a_large_table_gets_fewer_epochs_unless_its_steps_are_few():
    np.savez("large.npz", x=np.random.default_rng(3).normal(size=(50_000, 2)), y=np.arange(50_000) % 2)
    large = CLASSES | {"dataset": "./large.npz"}
    changes = ({}, {"batch_size": "full"}, {"epochs": 99}, {"tasks": [{}, {"dataset": "digits"}]})
    assert [planned(large | keys).goal.epochs for keys in changes] == [30, 250, 99, 250]


def test_a_regressions_headline_has_the_rmse_and_the_risks_and_cvar_lowers_its_tail(tmp_path):
    methods = {"mean": {}, "cvar": {"beta": 0.9}}
    file = PRICES | {"model": "linear", "methods": methods, "risks": {"tail": {"criterion": "cvar", "beta": 0.9}}}
    skewed = 500 * np.random.default_rng(4).exponential(size=300)
    pd.DataFrame({"a": X[:, 0], "label": skewed}).to_csv("prices.csv", index=False)
    done = study.load(train(file | {"epochs": 60, "select": {"epoch": "last"}}, tmp_path / "out").location)
    assert {"test_rmse_mean", "test_tail_mean"} <= set(done.select().headline)
    mean, cvar = done.trials()["train_tail"]
    assert cvar < 0.9 * mean


def test_cvar_trains_the_tail_in_a_loop_that_optimises_only_the_model():
    losses = torch.tensor([100.0, 400, 200, 300], requires_grad=True)
    for risk in (criteria.create("cvar", beta=0.75), criteria.create("dro", radius=50)):
        assert torch.autograd.grad(risk(losses), losses)[0].tolist() == [0, 1, 0, 0]


def test_a_threshold_is_hashed_as_the_releases_hashed_it():
    """They left `learned` out, and wrote `exact` in."""

    def training(criterion, **keys):
        return planned(CLASSES | {"methods": {"m": {"criterion": criterion, "beta": 0.5} | keys}}).trials[0].training

    for name in ("cvar", "./own.py:Inherits"):
        assert training(name) == training(name, threshold="exact") != training(name, threshold="learned")
    for written, hashed in ({}, {}), ({"threshold": "learned"}, {}), ({"threshold": "exact"}, {"threshold": "exact"}):
        goal = planned(CLASSES | {"risks": {"tail": {"criterion": "cvar", "beta": 0.9} | written}}).goal
        assert goal.requested[0].risk.key == digest(["cvar", {"beta": 0.9} | hashed])


def test_a_users_criterion_that_takes_the_new_default_is_another_training(monkeypatch):
    file = CLASSES | {"methods": {name: {"criterion": f"./own.py:{name}"} for name in ("Wraps", "Plain")}}
    now = planned(file).trials
    monkeypatch.setattr(criteria.lookup("cvar").__init__, "__defaults__", ("learned", 0.0))
    assert [old.training == new.training for old, new in zip(planned(file).trials, now, strict=True)] == [False, True]


def test_plan_names_the_changed_defaults_and_its_lines_keep_the_trials(tmp_path, caplog):
    methods = {"cvar": {"beta": 0.5}, "sam": {"criterion": "mean", "optimizer": "sam", "optimizer.lr": 0.1}}
    file = PRICES | {"epochs": 1, "methods": methods, "optimizer": {"weight_decay": 0.1}}
    old = file | EARLIER | {"optimizer": {"name": "sgd", "lr": 0.1, "weight_decay": 0.1}}
    train(old, tmp_path / "out")
    why = study.plan(file, tmp_path / "out").methods["why"][0]
    assert "the default of normalize and normalize_labels and model and optimizer" in why and "threshold" in why
    [text] = (record.getMessage() for record in caplog.records if "defaults before" in record.getMessage())
    caplog.clear()
    assert study.plan(file | pasted(text), tmp_path / "out").missing == 0
    assert "defaults before" not in caplog.text


def test_plan_names_keep_together(tmp_path, caplog):
    table = pd.DataFrame({"patient_id": np.arange(300) // 5, "a": X[:, 0], "label": np.arange(300) // 5 % 2})
    table.to_csv("visits.csv", index=False)
    file = CLASSES | {"dataset": {"path": "visits.csv", "ignore": "patient_id"}, "epochs": 0}
    train(file | {"dataset": file["dataset"] | {"keep_together": False}}, tmp_path / "out")
    caplog.clear()
    assert "the default of dataset.keep_together changed" in study.plan(file, tmp_path / "out").methods["why"][0]
    [text] = (record.getMessage() for record in caplog.records if "defaults before" in record.getMessage())
    assert study.plan(file | pasted(text), tmp_path / "out").missing == 0


@pytest.mark.parametrize(
    ("method", "cure"),
    [
        ({"criterion": "cvar", "beta": [0.5, 0.9], "batch_size": 16}, 100),
        ({"criterion": "dro", "radius": 9.5, "batch_size": 16}, 100),
        ({"criterion": "doro", "beta": 0.99, "batch_size": 64}, "full"),
        ({"criterion": "cvar", "beta": 0.999}, None),  # the batch is all the training rows
        ({"criterion": "cvar", "beta": 0.9, "batch_size": 16, "threshold": "learned"}, None),
    ],
)
def test_a_thin_tail_is_said_with_a_batch_size_that_works(method, cure, caplog):
    planned(CLASSES | {"methods": {"m": method}})
    assert re.findall("'batch_size: (.*)'", caplog.text) == ([str(cure)] if cure else [])
    caplog.clear()
    planned(CLASSES | {"methods": {"m": method | {"batch_size": cure or "full"}}})
    assert not caplog.text


def test_dros_tail_is_the_share_of_exponential_losses_with_a_gradient():
    losses = torch.tensor(np.random.default_rng(5).exponential(size=20_000), requires_grad=True)
    for order in (1.5, 2, 3):
        risk = criteria.create("dro", radius=3, order=order)
        share = (torch.autograd.grad(risk(losses), losses)[0] > 0).double().mean()
        assert risk.tail == pytest.approx(float(share), rel=0.1)


def test_selection_among_losses_is_refused_and_both_cures_work():
    file = PRICES | {"metrics": ["mae"], "methods": {"cvar": {"beta": [0.2, 0.5], "loss": ["squared_error", "huber"]}}}
    with pytest.raises(study.InputError, match=r"methods\.cvar: val_loss selects among different losses") as refusal:
        planned(file)
    shared, apart = map(pasted, str(refusal.value).split("\nor "))
    trainings = [{trial.training for trial in planned(file | keys).trials} for keys in (shared, {"methods": apart})]
    assert trainings[0] == trainings[1] and len(trainings[0]) == 4
