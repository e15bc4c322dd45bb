"""The shift cost against a general solver, and IRM's term for a bias against its definition."""

import itertools

import numpy as np
import pytest
import torch
from scipy import optimize

import criteria

LOSSES = np.random.default_rng(0).exponential(size=6)
RANKS = np.arange(7) / 6


@pytest.mark.parametrize("cost", [0.05, 1])
@pytest.mark.parametrize(
    ("name", "keys", "spectrum"),
    [
        ("cvar", {"beta": 0.5}, np.repeat([0, 1 / 3], 3)),
        ("extremile", {"r": 2}, np.diff(RANKS**2)),
        ("esrm", {"aversion": 1}, np.diff(np.exp(RANKS)) / (np.e - 1)),
    ],
)
def test_it_is_the_best_of_the_spectrums_mixtures(name, keys, spectrum, cost):
    subsets = np.array([each for each in itertools.product([0, 1], repeat=6) if any(each)])
    most = np.cumsum(spectrum[::-1])[subsets.sum(1) - 1]
    best = optimize.minimize(
        lambda q: cost * 3 * ((q - 1 / 6) ** 2).sum() - q @ LOSSES,
        np.full(6, 1 / 6),
        constraints=[
            optimize.LinearConstraint(subsets[:-1], ub=most[:-1]),
            optimize.LinearConstraint(np.ones(6), 1, 1),
        ],
        tol=1e-14,
    )
    risk, losses = criteria.create(name, **keys, shift_cost=cost), torch.tensor(LOSSES, requires_grad=True)
    assert risk.value(losses).item() == pytest.approx(-best.fun, abs=1e-9)
    np.testing.assert_allclose(torch.autograd.grad(risk(losses), losses)[0], best.x, atol=1e-6)
    counts = torch.tensor([1, 0, 3, 2, 1, 1])
    assert risk.value(losses, counts).item() == pytest.approx(risk.value(losses.repeat_interleave(counts)).item())
    assert risk.value(torch.stack([losses, losses.flip(0)])).tolist() == pytest.approx([-best.fun] * 2)


def test_irm_may_penalise_a_constant_too():
    generator = torch.Generator().manual_seed(0)
    outputs, labels = torch.randn(2, 12, 1, generator=generator, dtype=torch.float64)
    groups, terms = torch.arange(12) % 3, []
    for group in range(3):
        a, b = (torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in (1.0, 0.0))
        risk = (a * outputs + b - labels)[groups == group].square().mean()
        terms.append(risk + 4 * sum(each**2 for each in torch.autograd.grad(risk, [a, b])))
    losses = (outputs.requires_grad_() - labels).square()[:, 0]
    found = criteria.create("irm", penalty=4, bias=True)(losses, groups=groups, outputs=outputs)
    assert found.item() == pytest.approx(sum(terms).item() / 3 / 4)
