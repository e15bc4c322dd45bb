"""A user's algorithm: it resumes, reruns and exports like any method, or is refused with its own line."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import study
from tests.algorithms.studies import X, built, file, finish
from tests.in_process import train

OWN = """
import collections, copy, itertools, os
import numpy as np
import torch
import study

CALLS = itertools.count()


class Mine(study.Algorithm):
    def __init__(self, strength: float = 1.0):
        super().__init__()
        self.strength = strength

    def update(self, batch):
        self.optimizer.zero_grad()
        (self.factor() * self.criterion(self.loss(self.model(batch.inputs), batch.labels))).backward()
        self.optimizer.step()

    def factor(self):
        return self.strength


class Everything(study.Algorithm):
    def __init__(self, api_key: str = ""):
        super().__init__()
        self.key, self.steps, self.recent = api_key, 0, collections.deque(maxlen=3)

    def setup(self):
        self.extra = torch.nn.Linear(self.input_shape[0], self.num_outputs)
        self.teachers = [copy.deepcopy(self.first)]
        self.shift = torch.zeros(self.num_groups, requires_grad=True)
        self.others = {"adam": torch.optim.Adam([*self.extra.parameters(), self.shift], 0.05)}
        self.schedule = torch.optim.lr_scheduler.StepLR(self.optimizer, 3, 0.5)
        self.register_buffer("seen", torch.zeros(self.num_examples))
        self.generator, self.mean = np.random.default_rng(0), np.zeros(1)

    def update(self, batch):
        self.steps += 1
        self.seen[batch.indices] += 1
        self.others["adam"].zero_grad()
        self.optimizer.zero_grad()
        losses = self.loss(self.predict(batch.inputs), batch.labels) + (self.shift[batch.groups] - 1) ** 2
        weight = self.generator.random() + sum(self.recent) + self.mean[0] + 1 / self.steps
        self.criterion(losses * weight / self.seen[batch.indices]).backward()
        self.optimizer.step()
        self.others["adam"].step()
        self.schedule.step()
        self.recent.append(losses.mean().item() / 10)
        self.mean, self.last = self.mean / 2 + self.recent[-1], losses

    def predict(self, inputs):
        return self.model(inputs) + self.extra(inputs) + self.teachers[0](inputs) / (1 + self.steps)


class Anchored(study.Algorithm):
    def setup(self):
        self.start = {name: weight.detach().clone() for name, weight in self.model.named_parameters()}
        self.teacher = copy.deepcopy(self.model).requires_grad_(False)
        self.pairs = list(zip(self.teacher.parameters(), self.model.parameters()))
        self.share = torch.nn.Parameter(torch.ones(()), requires_grad=False)

    def train_epoch(self):
        for one, other in zip(self.batches(), self.batches()):
            assert not one.indices.equal(other.indices)
            distance = lambda: sum((w - self.start[name]).square().sum() for name, w in self.model.named_parameters())
            self.minimize(lambda: self.loss(self.model(one.inputs), one.labels).mean() + distance())
            self.share *= 0.9
            for slow, fast in self.pairs:
                slow.lerp_(fast.detach(), 0.5)

    def predict(self, inputs):
        return self.teacher(inputs) + self.share * torch.func.functional_call(self.model, self.start, inputs)


class Hooked(Mine):
    def setup(self):
        self.model.register_forward_hook(lambda _, __, outputs: outputs / 2)


class Prior(Mine):
    def setup(self):
        self.prior = next(self.examples()).labels.float().mean()

    def predict(self, inputs):
        return self.model(inputs) + self.prior


class Lazy(Mine):
    def update(self, batch):  # forgets to step
        self.criterion(self.loss(self.model(batch.inputs), batch.labels)).backward()


class Global(Mine):
    def factor(self):
        return 1 / (1 + next(CALLS))


class Counting(Mine):
    def setup(self):
        self.counter = itertools.count(1)

    def factor(self):
        return 1 / next(self.counter)


class Flat(Mine):
    def predict(self, inputs):  # gives classes
        return self.model(inputs).argmax(1)


class Hidden(Mine):
    def factor(self):
        return getattr(self, "epo" + "chs")


class Annealed(Mine):
    def factor(self):
        return self.epoch / self.epochs


class Halved(Mine):
    def update(self, batch):
        self.minimize(lambda: self.criterion(self.loss(self.model(batch.inputs), batch.labels)[:30]))


class Broken(Mine):
    def update(self, batch):
        return batch.inputs @ torch.ones(7)


class Clashing(Mine):
    def __init__(self, batch_size=5):
        super().__init__()
"""
MINE = {"algorithm": "./own.py:Mine"}
EVERYTHING = {"algorithm": "./own.py:Everything", "after": {"epochs": 1}, "api_key": "qxzj-secret-123"}


@pytest.fixture(autouse=True)
def _own():
    Path("own.py").write_text(OWN)


@pytest.mark.parametrize(
    "criterion",
    [{}, {"criterion": "group_dro"}, {"criterion": "irm", "penalty": 3, "warmup": 1}, {"criterion": "focal"},
     {"criterion": "cvar", "beta": 0.5, "threshold": "learned"}, {"criterion": "tilted", "gamma": 1, "over": "groups"}],
)  # fmt: skip
@pytest.mark.parametrize(
    "optimizer", [{"name": "adam", "lr": 0.02, "schedule": "cosine"}, {"name": "sgd", "noise": 0.1}]
)
def test_the_plain_step_as_an_algorithm_equals_the_default_learner_under_any_criterion(criterion, optimizer):
    keys = {"optimizer": optimizer | {"weight_decay": 0.01}, "gradient_norm": True, "model": {"hidden": 8}}
    ours, default = finish(built(MINE | criterion, **keys)), finish(built({"criterion": "mean"} | criterion, **keys))
    for name in ("test_loss", "norm", "grad_norm"):
        assert ours[name][1:] == pytest.approx(default[name][1:], rel=2e-4)


def test_all_that_it_holds_survives_a_checkpoint_and_an_export(monkeypatch):
    keys = {"normalize": True, "select": {"metric": "val_loss", "epoch": 2}}
    train(file(EVERYTHING, **keys, epochs=2), "out")
    resumed, whole = (study.load(train(file(EVERYTHING, **keys, epochs=4), name).location) for name in ("out", "whole"))
    assert resumed.history().equals(whole.history())
    assert not any(b"qxzj" in each.read_bytes() for each in Path("out").rglob("*") if each.is_file())
    [trial] = resumed.trials()["trial_id"]
    assert resumed.rerun(trial, trust_code=True).identical
    debugged = study.debug(file(EVERYTHING, **keys, epochs=4), progress=False)
    assert list(debugged["test_loss"]) == list(whole.history()["test_loss"])

    stored = resumed.predictions(split="test")["probability_1"]
    with pytest.raises(study.InputError, match="trust"):
        resumed.model(trial)
    outputs = resumed.model(trial, trust_code=True)(torch.from_numpy(X[360:]))
    np.testing.assert_allclose(outputs.softmax(1)[:, 1].detach(), stored, atol=1e-6)
    resumed.export(trial, "model", trust_code=True)
    Path("own.py").unlink()
    monkeypatch.setenv("RISKSWEEP_EVERYTHING_API_KEY", "another")
    np.testing.assert_allclose(served("model"), stored, atol=1e-6)


@pytest.mark.parametrize("after", [{}, {"after": {"epochs": 2}}])
def test_copies_of_the_first_weights_and_references_to_tensors_are_resumed_and_loaded(after):
    method = {"algorithm": "./own.py:Anchored", **after}
    train(file(method, epochs=2), "out")
    resumed, whole = (study.load(train(file(method), name).location) for name in ("out", "whole"))
    assert resumed.history().equals(whole.history())
    outputs = resumed.model(resumed.trials()["trial_id"][0], trust_code=True)(torch.from_numpy(X[360:]))
    stored = resumed.predictions(split="test")["probability_1"]
    np.testing.assert_allclose(outputs.softmax(1)[:, 1].detach(), stored, atol=1e-6)


def served(folder):
    """In a process that cannot import risksweep."""
    script = f"""
import os, sys, numpy as np
sys.path[:] = [each for each in sys.path if not os.path.isdir(os.path.join(each, "search_spaces"))]
import mlflow.pyfunc
np.save("served.npy", mlflow.pyfunc.load_model("{folder}").predict(np.load("data.npz")["x_test"])["probability_1"])
assert "search_spaces" not in sys.modules and "{folder}" in getattr(sys.modules.get("study"), "__file__", "{folder}")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    return np.load("served.npy")


def test_one_that_does_not_read_the_first_model_goes_on_from_it():
    methods = {"mean": {}, "later": MINE | {"after": {"epochs": [1, 3]}}}
    curves = study.load(train(file({}, methods=methods), "out").location).history()
    plain = curves.query("method == 'mean'").set_index("epoch")["test_loss"]
    starts = curves.query("method == 'later' and epoch == 0").set_index("after.epochs")["test_loss"]
    assert starts.to_dict() == pytest.approx({1: plain[1], 3: plain[3]})


def test_only_one_that_reads_the_number_of_epochs_starts_again_for_more():
    methods = {"mine": MINE, "annealed": {"algorithm": "./own.py:Annealed"}}
    before, after = (train(file({}, methods=methods, epochs=count), "out").plan().trials for count in (2, 3))
    assert [old.training == new.training for old, new in zip(before, after, strict=True)] == [True, False]


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("Lazy", {"model": "mlp"}, r"changes no weight(.|\n)*own.py, line \d+: def update\(self, batch\):  # forgets"),
        ("Global", {}, r"cannot be saved. Look at global variables(.|\n)*own.py, line"),
        ("Counting", {}, r"cannot be saved. Look at self.counter(.|\n)*own.py, line"),
        ("Flat", {}, r"shape \(5, 2\), and it returned torch.int64 of shape \(5,\)\n.*def predict.*gives classes"),
        ("Hooked", {}, "would predict differently.*define predict"),
        ("Prior", {}, r"do that in fit\(\)"),
        ("Hidden", {}, r"give its class uses = \['epochs'\]"),
        ("Halved", {"criterion": "group_dro"}, r"30 losses for 60 examples"),
        ("Broken", {}, r"own.py, line \d+: return batch.inputs @"),
        ("Mine", {"optimizer": "torch.optim:LBFGS"}, r"call self.minimize(.|\n)*self.optimizer.step\(\)"),
        ("Mine", {"optimizer.sam": 0.05}, "call self.minimize"),
        ("Mine", {"strenght": 1}, "did you mean 'strength'"),
        ("Clashing", {"batch_size": 10}, "batch_size is a key of the study"),
        ("CALLS", {}, "must be a subclass of study.Algorithm"),
    ],
)
def test_a_mistake_is_refused_before_training(name, keys, message):
    with pytest.raises(study.InputError, match=message):
        study.plan(file({"algorithm": f"./own.py:{name}", **keys}), "out")
