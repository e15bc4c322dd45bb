"""Specifications in brief, and the plain PyTorch loop that every path of the engine is held to."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import criteria
from criteria.extras import OF_THE_DATA, named_by
from study.core.code import text_hash
from study.core.plan import Goal
from study.core.specification import Component, Data, Options, Plugin, Specification
from study.learners.gradient import GradientLearner
from tests.criteria.cases import SETTINGS

CPU, SEED = torch.device("cpu"), 17716
SGD = {"lr": 0.1, "momentum": 0.9}
ADAM = {"lr": 0.001, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
METHODS = [
    Component("mean"),
    Component("cvar", {"beta": 0.5, "threshold": "learned"}),
    Component("cvar", {"beta": 0.5, "threshold": "exact"}),
    Component("cvar", {"beta": 0.5, "threshold": "frozen"}),
    Component("dro", {"radius": 0.5, "threshold": "learned"}),
    Component("dro", {"radius": 0.5, "order": 3, "threshold": "learned"}),
    Component("flooding", {"theta": 1.5}),
    Component("softad", {"theta": 1.0, "sigma": 0.5}),
    Component("tilted", {"gamma": 0.5}),
    Component("human_aligned", {"a": 0.3, "b": 0.4}),
]


def specify(criterion=METHODS[1], model=None, optimizer=("sgd", SGD), options=None, **changes):
    return Specification(
        options=Options.from_json(options or {}),
        data=Data(name="digits", fingerprint="0"),
        model=Component(model) if isinstance(model, str) else model or Component("mlp", {"hidden": [16, 12]}),
        optimizer=Component(*optimizer),
        criterion=criterion,
        **{"batch_size": 50} | changes,
    )


def plugin(source, attribute):
    return {
        "./own.py:" + attribute: Plugin(attribute=attribute, revision=text_hash(source), path="own.py", source=source)
    }


SPREAD = """
import criteria

class Spread(criteria.Criterion):
    def forward(self, losses):
        return losses.mean() + losses.var() + losses[0] / len(losses)
"""
OWN_OVER_GROUPS = specify(Component("./own.py:Spread"), plugins=plugin(SPREAD, "Spread"), options={"over": "groups"})


def with_extras(name, parameters, **changes):
    kind = criteria.lookup(name)
    extras = [*named_by(kind), *(each for each in OF_THE_DATA if each in kind.__init__.__code__.co_varnames)]
    return specify(Component(name, parameters), options={"extras": extras}, **changes)


def every_criterion():
    """One setting of each, and of each that can be also over groups."""
    settings = dict(reversed(SETTINGS))
    specifications = [
        specify(Component(*each), options=o) for each in settings.items() for o in ({}, {"over": "groups"})
    ]
    specifications += [with_extras(name, {}) for name in criteria.names() if name not in settings]
    return specifications


def trained(specification, data, epochs=2, paths=None, **goal):
    training = GradientLearner(specification, SEED, data, Goal(epochs=epochs, **goal), paths)
    for _ in range(epochs):
        training.train_epoch()
    return training


def stock_mlp(outputs=10):
    hidden = [
        layer for a, b in ((64, 16), (16, 12)) for layer in (nn.Linear(a, b, bias=False), nn.BatchNorm1d(b), nn.ReLU())
    ]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(12, outputs))


def cross_entropy(outputs, labels):
    return functional.cross_entropy(outputs, labels, reduction="none")


class Plain:
    def __init__(self, specification, data, build=stock_mlp, optimizer=torch.optim.SGD, loss=cross_entropy, **settings):
        torch.manual_seed(SEED)
        self.model, self.data, self.loss, self.size = build(), data, loss, specification.batch_size
        self.criterion = criteria.create(specification.criterion.name, **specification.criterion.parameters)
        groups = [{"params": self.model.parameters()}, {"params": self.criterion.parameters(), "weight_decay": 0}]
        self.optimizer = optimizer(groups, **settings or SGD)
        rows = np.arange(len(data.splits["train"].x))
        np.random.default_rng(SEED).shuffle(rows)
        self.train, self.validation = np.split(rows, [len(rows) * 4 // 5])
        self.epoch, self.gradient_norms = 0, []

    def backward(self, rows):
        self.optimizer.zero_grad()
        self.criterion(
            self.loss(self.model(self.data.splits["train"].x[rows].float()), self.data.splits["train"].y[rows])
        ).backward()
        return torch.cat([weight.grad.flatten() for weight in self.model.parameters()]).norm().item()

    def step(self, rows):
        self.gradient_norms.append(self.backward(rows))
        self.optimizer.step()

    def run(self, epochs=2):
        for _ in range(epochs):
            self.epoch, self.gradient_norms = self.epoch + 1, []
            order = self.train[np.random.default_rng([SEED, self.epoch]).permutation(len(self.train))]
            self.model.train()
            for start in range(0, len(order) - 1, self.size):
                self.step(order[start : start + self.size])
        return self

    @torch.no_grad()
    def metrics(self):
        data = self.data
        found = {"norm": nn.utils.parameters_to_vector(self.model.parameters()).double().norm().item()}
        parts = {"train": self.train, "val": self.validation}
        splits = {name: (data.splits["train"].x[rows], data.splits["train"].y[rows]) for name, rows in parts.items()}
        for name, (x, y) in (splits | {"test": (data.splits["test"].x, data.splits["test"].y)}).items():
            found[f"{name}_loss"] = self.loss(self.model.eval()(x.float()), y).mean().item()
        return found


def assert_agrees(training, plain, tolerance=1e-4):
    state = training.state()
    for part in ("model", "criterion"):
        ours = {name.removeprefix(f"{part}."): t.cpu() for name, t in state.items() if name.startswith(f"{part}.")}
        torch.testing.assert_close(ours, dict(getattr(plain, part).state_dict()), rtol=tolerance, atol=tolerance)
    metrics, expected = training.evaluate(), plain.metrics()
    torch.testing.assert_close({name: metrics[name] for name in expected}, expected, rtol=tolerance, atol=tolerance)


def assert_identical(one, other):
    torch.testing.assert_close(one.state(), other.state(), rtol=0, atol=0)
    assert one.evaluate() == other.evaluate()
