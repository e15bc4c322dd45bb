"""The path `thresholds` against autograd on the criteria themselves."""

import math
from dataclasses import replace

import pytest
import torch

import criteria
from study.core.plan import Goal
from study.core.specification import Component
from study.learners.fast import paths, thresholds
from study.learners.gradient import GradientLearner
from tests.learners.reference import SEED, specify, trained

COVERED = [
    *(criteria.create("cvar", beta=beta) for beta in (1e-20, 0.1, 0.5, 0.83, 0.999)),
    *(criteria.create("dro", radius=radius) for radius in (1e-12, 0.03125, 0.5, 1.5, 40.5, 1e6)),
]
CVAR, DRO = Component("cvar", {"beta": 0.5}), Component("dro", {"radius": 0.5})


def batches():
    generator = torch.Generator().manual_seed(0)
    for size in (1, 2, 7, 200):
        drawn = torch.empty(size).exponential_(generator=generator)
        yield from (drawn, drawn * 1e-20, drawn * 1e30, 2.3 + drawn * 1e-5, -drawn, drawn.round(), drawn.clamp(max=0.5))
        yield torch.zeros(size)


@pytest.mark.parametrize("criterion", COVERED, ids=repr)
def test_the_gradient_is_autograds_in_float64_also_at_ties_and_extremes(criterion):
    for losses in batches():
        leaf = losses.double().requires_grad_()
        criterion(leaf).backward()
        error = 0 if isinstance(criterion, criteria.lookup("cvar")) else 1e-7
        found = thresholds.worst_weights(criterion)(losses)
        torch.testing.assert_close(found, leaf.grad.float(), rtol=100 * error, atol=error)


@pytest.mark.parametrize("model", ["linear", None], ids=["autograd", "direct"])
@pytest.mark.parametrize("criterion", [CVAR, DRO], ids=str)
@pytest.mark.parametrize("loss", [{}, {"label_smoothing": 0.1}], ids=["plain", "smoothed"])
def test_a_training_takes_the_path_and_differs_by_rounding_alone(digits, monkeypatch, model, criterion, loss):
    specification = specify(criterion, model, ("sgd", {"lr": 0.001, "momentum": 0.9}))
    specification = replace(specification, loss=Component("cross_entropy", loss))
    plain = trained(specification, digits, paths=())
    monkeypatch.setattr(type(plain.criterion), "forward", None)
    fast = trained(specification, digits)
    assert paths.THRESHOLDS in fast.paths
    torch.testing.assert_close(fast.state(), plain.state(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("model", ["linear", None], ids=["autograd", "direct"])
@pytest.mark.parametrize("criterion", [CVAR, DRO], ids=str)
@pytest.mark.parametrize("value", [math.inf, math.nan])
def test_losses_that_are_not_finite_are_a_divergence_and_no_error(digits, model, criterion, value):
    training = GradientLearner(specify(criterion, model), SEED, digits, Goal(epochs=1))
    training.model[-1].bias.data[0] = value
    training.train_epoch()
    assert not training.objectives.isfinite()
    assert thresholds.worst_weights(training.criterion)(torch.tensor([1, value, 2, -value])).shape == (4,)


@pytest.mark.parametrize(
    ("name", "parameters", "options"),
    [
        ("cvar", {"beta": 0.5, "threshold": "learned"}, {}),
        ("cvar", {"beta": 0.5, "shift_cost": 1.0}, {}),
        ("cvar", {"beta": 0.0}, {}),
        ("dro", {"radius": 0.5, "order": 3.0}, {}),
        ("cvar", {"beta": 0.5}, {"over": "groups"}),
    ],
)
def test_the_path_is_not_recorded_where_it_does_nothing(grouped, name, parameters, options):
    specification = specify(Component(name, parameters), options=options)
    assert GradientLearner(specification, SEED, grouped, Goal(epochs=1)).paths == ("folded", "direct")


@pytest.mark.parametrize(("size", "is_taken"), [(1024, True), (1025, False), ("full", False)])
def test_a_large_batch_stays_with_torch(size, is_taken):
    assert (paths.THRESHOLDS in paths.choose(specify(DRO, batch_size=size), torch.device("cpu"))) == is_taken
