"""Any torch optimizer, SAM over it, and averages of the weights, against plain loops."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.optim import swa_utils

import study
from tests.algorithms.studies import X, Y, built, file, finish
from tests.in_process import train

XS, YS = torch.from_numpy(X), torch.from_numpy(Y)
MEAN = {"criterion": "mean"}
SIGNS = """
import torch

class Signs(torch.optim.Optimizer):
    def __init__(self, weights, size=0.01):
        super().__init__(weights, {"lr": size})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                weight -= group["lr"] * weight.grad.sign()
"""


def steps(learner, model, optimizer, rho=0):
    """Yields the epoch after each step."""
    for epoch in (1, 2, 3):
        for rows in learner.source.samples(epoch):

            def closure(rows=rows):
                optimizer.zero_grad()
                (loss := functional.cross_entropy(model(XS[rows]), YS[rows])).backward()
                if rho:
                    uphill = copy.deepcopy(model)
                    norm = torch.cat([weight.grad.flatten() for weight in model.parameters()]).norm()
                    for there, here in zip(uphill.parameters(), model.parameters(), strict=True):
                        there.data += rho * here.grad / norm
                    gradients = torch.autograd.grad(
                        functional.cross_entropy(uphill(XS[rows]), YS[rows]), uphill.parameters()
                    )
                    for weight, gradient in zip(model.parameters(), gradients, strict=True):
                        weight.grad = gradient
                return loss

            optimizer.step(closure)
            yield epoch


@pytest.mark.parametrize(
    ("name", "keys", "rho"),
    [
        ("torch.optim.RMSprop", {"lr": 0.01, "momentum": 0.5, "weight_decay": 0.1}, 0),
        ("torch.optim:Adadelta", {"rho": 0.8}, 0.3),
        ("torch.optim:LBFGS", {"lr": 0.2, "max_iter": 2}, 0),
        ("torch.optim:ASGD", {"lr": 0.1}, 0),
        ("adam", {"lr": 0.01}, 0.3),
    ],
)
def test_it_equals_a_plain_loop_and_resumes_bit_for_bit(name, keys, rho):
    optimizer = {"name": name, **keys, **({"sam": rho} if rho else {})}
    learner = built(MEAN, optimizer=optimizer)
    model = copy.deepcopy(learner.model)
    kind = getattr(torch.optim, name[len("torch.optim.") :] or "Adam")
    list(steps(learner, model, kind(model.parameters(), **keys), rho))
    history = finish(learner)
    torch.testing.assert_close(learner.model.state_dict(), model.state_dict(), atol=1e-4, rtol=1e-4)
    train(file(MEAN, optimizer=optimizer, epochs=1), "out")
    resumed = study.load(train(file(MEAN, optimizer=optimizer), "out").location)
    assert list(resumed.history()["test_loss"]) == history["test_loss"]


def test_an_optimizer_of_ones_own_needs_no_closure_and_follows_the_schedule():
    Path("signs.py").write_text(SIGNS)
    optimizer = {"name": "./signs.py:Signs", "size": 0.5, "schedule": "step", "milestones": [1], "factor": 0.25}
    learner = built(MEAN, optimizer=optimizer, batch_size="full", model={"name": "linear", "init": "zero"}, epochs=2)
    finish(learner)
    assert set(learner.model[1].weight.abs().flatten().tolist()) <= {0.375, 0.625}


def test_ema_is_the_weighted_mean_of_the_steps_so_far():
    learner = built(MEAN, average={"ema": 0.9})
    model = copy.deepcopy(learner.model)
    seen = [model[1].weight.detach().clone() for _ in steps(learner, model, torch.optim.SGD(model.parameters(), 0.1))]
    finish(learner)
    expected = np.average(seen, axis=0, weights=0.9 ** np.arange(12)[::-1])
    np.testing.assert_allclose(learner.model[1].weight.detach(), expected, atol=1e-6)


def test_swa_equals_torchs_own_and_is_what_is_measured_stored_and_resumed():
    keys = {"average": {"swa": 2}, "model": {"hidden": 8}}
    learner = built(MEAN, **keys)
    model = copy.deepcopy(learner.model).train()
    mean = swa_utils.AveragedModel(model)
    for step, epoch in enumerate(steps(learner, model, torch.optim.SGD(model.parameters(), 0.1)), 1):
        if step % 4 == 0 and epoch >= 2:
            mean.update_parameters(model)
    swa_utils.update_bn([XS[rows] for rows in learner.source.samples(3)], mean)
    train(file(MEAN, **keys, epochs=2), "out")
    done = study.load(train(file(MEAN, **keys), "out").location)
    [row] = done.trials().to_dict("records")
    torch.testing.assert_close(done.model(row["trial_id"])(XS), mean.eval()(XS), atol=1e-5, rtol=1e-4)
    assert row["test_loss"] == finish(learner)["test_loss"][-1]
    assert row["test_loss"] == pytest.approx(functional.cross_entropy(mean(XS[360:]), YS[360:]).item(), rel=1e-5)


def test_an_average_is_an_axis_and_a_method_may_do_without():
    methods = {"mean": {"average": False}, "ema": MEAN | {"average": {"ema": [0.5, 0.9]}}, "swa": MEAN}
    plan = train(file({}, methods=methods, average={"swa": 1}, epochs=1), "out").plan()
    assert [each.specification.options.average for each in plan.settings] == [
        None,
        ("ema", 0.5),
        ("ema", 0.9),
        ("swa", 1),
    ]
    assert plan.settings[1].values == {"average.ema": 0.5}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"optimizer": {"name": "torch.optim:RMSprop", "alfa": 0.9}}, "did you mean 'alpha'"),
        ({"optimizer": {"name": "torch.optim:RMSprop", "lr": -1}}, "Invalid learning rate"),
        ({"optimizer": "rmsprop"}, "as in torch.optim:RMSprop"),
        ({"optimizer": "builtins:list"}, "builtins:list"),
        ({"optimizer": {"name": "sam", "sam": 0.1}}, "as rho"),
        ({"average": {"ema": 1}}, "a decay below 1"),
        ({"average": {"swa": 4}}, "the study has 3"),
    ],
)
def test_a_mistake_is_refused_before_training(keys, message):
    with pytest.raises(study.InputError, match=message):
        study.plan(file(MEAN, **keys), "out")
