"""A small table with three groups, and the learners that a study file makes for it."""

import numpy as np
import torch

import search_spaces
from study.data.resident import Resident
from study.execution import epochs, parents
from study.learners import factory, machine
from study.planning import planner

CPU = torch.device("cpu")
_RANDOM = np.random.default_rng(0)
Y, G = _RANDOM.integers(2, size=480), _RANDOM.integers(3, size=480)
X = (np.eye(2, 4)[Y] * 1.5 + np.eye(3, 4, 1)[G] + _RANDOM.normal(size=(480, 4))).astype(np.float32)
QUANTITY = (X @ [1, -2, 0.5, 0] + _RANDOM.standard_t(3, 480)).astype(np.float32)
ROWS = {"train": slice(240), "val": slice(240, 360), "test": slice(360, 480)}
KEYS = {
    "name": "s",
    "dataset": "./data.npz",
    "model": {"name": "plain_mlp", "hidden": 8},
    "optimizer": {"name": "sgd", "lr": 0.1, "momentum": 0},
    "normalize": False,
    "batch_size": 60,
    "seeds": [1],
    "epochs": 3,
    "select": {"metric": "val_loss", "epoch": "last"},
}
REGRESSION = {"dataset": {"path": "./quantity.npz", "regression": True}, "normalize_labels": False}


def write_data():
    for name, labels in (("data.npz", Y), ("quantity.npz", QUANTITY)):
        arrays = {"x": X, "y": labels, "g": G}
        np.savez(name, **{f"{k}_{split}": v[rows] for split, rows in ROWS.items() for k, v in arrays.items()})


def file(method, **keys):
    return KEYS | {"methods": {"it": method}} | keys


def built(method, **keys):
    """At epoch 0, after any first training."""
    planned = planner.prepare(search_spaces.load(file(method, **keys)))
    trial = planned.plan.trials[0]
    specification, goal = trial.specification, planned.plan.goal_of(trial)
    data = Resident.of(planned.examples[specification.data.key], CPU)
    parent = specification.parent and parents.trained(specification.parent, trial.seed, data, {})
    with machine.configured_for(specification, CPU, 1):
        return factory.build(specification, trial.seed, data, goal, parent=parent)


def finish(learner):
    with machine.configured_for(learner.specification, CPU, 1):
        curve = epochs.Curve(learner=learner, last=learner.goal.epochs, evaluates=learner.goal.evaluates)
        epochs.train([curve])
    assert curve.status == "complete"
    return curve.history
