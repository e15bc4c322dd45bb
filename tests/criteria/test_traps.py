"""Inputs on which the obvious implementation is wrong."""

import math

import pytest
import torch

import criteria
from tests.criteria.cases import doubles, exactly, value


def objective_and_gradient(criterion, losses):
    losses = torch.as_tensor(losses).clone().requires_grad_()
    objective = criterion(losses)
    objective.backward()
    return objective.item(), losses.grad.tolist()


def test_tilted_does_not_overflow_in_float32():
    objective, gradient = objective_and_gradient(criteria.create("tilted", gamma=2), [45.0, 0.0])
    assert objective == pytest.approx(45 - math.log(2) / 2)
    assert gradient == pytest.approx([1, 0])


@pytest.mark.parametrize("gamma", [1e-7, -1e-7, 1e-30])
def test_tilted_keeps_its_digits_at_a_tiny_gamma(gamma):
    criterion = criteria.create("tilted", gamma=gamma)
    objective, gradient = objective_and_gradient(criterion, [0.0, 1.0, 2.0, 5.0])
    assert objective == pytest.approx(2)
    assert gradient == pytest.approx([0.25] * 4)
    assert criterion.value([0, 1, 2, 5]).item() == pytest.approx(2 + gamma * 3.5 / 2, abs=1e-13)


def test_cvar_counts_the_boundary_example_in_part():
    criterion = criteria.create("cvar", beta=0.7, threshold="exact")
    objective, gradient = objective_and_gradient(criterion, doubles([0, 1, 2, 3, 4]))
    assert objective == exactly(11 / 3)
    assert gradient == exactly([0, 0, 0, 1 / 3, 2 / 3])


def test_cvar_does_not_take_in_every_tie_at_the_quantile():
    assert value("cvar", [1] * 3 + [0] * 7, beta=0.5) == exactly(0.6)


def test_a_tail_of_less_than_one_example_is_the_maximum():
    assert value("cvar", [0, 7, 2], beta=0.99) == 7


@pytest.mark.parametrize("order", [2, 1.5, 3])
@pytest.mark.parametrize("level", [3.0, 0.0, -2.0])
def test_dro_of_constant_losses_is_that_constant(order, level):
    criterion = criteria.create("dro", radius=0.5, order=order, threshold="exact")
    assert objective_and_gradient(criterion, [level] * 4) == (level, [0.25] * 4)


def test_dro_of_negative_losses_is_not_clipped_at_zero():
    assert value("dro", [-3, -1], radius=0.125) == exactly(-1.5)


@pytest.mark.parametrize("order", [2, 1.01, 3])
def test_dro_lowers_a_threshold_that_no_loss_exceeds(order):
    criterion = criteria.create("dro", radius=0.5, order=order, threshold="learned")
    criterion.theta.data.fill_(10)
    assert objective_and_gradient(criterion, [1.0, 10.0, 3.0]) == (10, [0, 0, 0])
    assert criterion.theta.grad == 1


@pytest.mark.parametrize(("name", "parameters"), [("dro", {"threshold": "exact"}), ("orlicz", {})])
def test_a_ball_that_reaches_the_maximum_still_trains(name, parameters):
    criterion = criteria.create(name, radius=50, **parameters)
    assert objective_and_gradient(criterion, [1.0, 4.0, 4.0, 2.0]) == (4, [0, 0.5, 0.5, 0])


def test_dro_of_an_order_near_one_does_not_overflow():
    criterion = criteria.create("dro", radius=0.5, order=1.01, threshold="learned")
    assert criterion(torch.tensor([45.0, 1.0])).item() == pytest.approx(criterion(doubles([45, 1])).item())


def test_dro_keeps_a_small_spread_on_a_large_loss():
    assert value("dro", [1e8, 1e8 + 2], radius=0.125) - 1e8 == pytest.approx(1.5, abs=1e-7)


@pytest.mark.parametrize("weights", [None, [0.1] * 100])
def test_quantile_levels_that_floating_point_misses(weights):
    losses = list(range(1, 101))
    assert 0.07 * 100 > 7 and 0.29 * 100 < 29
    assert value("quantile", losses, weights, beta=0.07) == 7
    assert value("quantile", losses, weights, beta=0.29, side="right") == 30
    assert value("quantile", losses, weights, beta=1e-15) == 1
    assert value("quantile", losses, weights, beta=1 - 1e-15, side="right") == 100


@pytest.mark.parametrize("dropped", range(1, 5))
def test_a_dropped_outlier_leaves_no_trace(dropped):
    kept = 10 - dropped
    assert value("inverted_cvar", [1] * kept + [1e30] * dropped, alpha=kept / 10) == exactly(1)
    losses = [-1e30] * dropped + [1] * (kept - dropped) + [1e30] * dropped
    assert value("trimmed", losses, alpha=dropped / 10) == exactly(1)
    assert value("cvar", [-1e30] * dropped + [1] * kept, beta=dropped / 10) == exactly(1)


def test_cpt_has_a_finite_gradient_at_its_reference():
    _, gradient = objective_and_gradient(criteria.create("cpt"), [0.0, 1.0])
    assert gradient[0] == 0
    assert gradient[1] == pytest.approx(2.25 * 0.88 * 0.45399, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "parameters", "closed_form"),
    [
        ("dro", {"radius": 0.5}, lambda p: p + math.sqrt(p * (1 - p))),
        ("tilted", {"gamma": 2e-3}, lambda p: math.log1p(p * math.expm1(20)) / 20),
        ("expectile", {"tau": 0.9}, lambda p: 0.9 * p / (0.9 * p + 0.1 * (1 - p))),
    ],
)
def test_rare_large_losses_among_millions_do_not_cancel(name, parameters, closed_form):
    losses = torch.full((2_000_000,), 0.1, dtype=torch.float64)
    losses[:3] += 1e4
    assert value(name, losses, **parameters) == exactly(0.1 + 1e4 * closed_form(3 / len(losses)))
