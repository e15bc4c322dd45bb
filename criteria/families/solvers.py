"""Risks that are the optimum of a small problem, solved without copying any value from the GPU to the CPU."""

from collections.abc import Callable

import torch
from torch import Tensor

from criteria.families.empirical import expect, standardise, widest_dtype

# Takes standardised losses and masses. Returns the risk, of shape (..., 1), and a multiple of its worst-case density.
Solver = Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor]]


def bisect(too_high: Callable[[Tensor], Tensor], low: Tensor, high: Tensor, steps: int = 56) -> tuple[Tensor, Tensor]:
    """A narrow interval around the point from which `too_high` is true.

    The number of steps is fixed, because a stopping test would make the CPU wait for the GPU.
    """
    for _ in range(steps):
        middle = torch.lerp(low, high, 0.5)
        above = too_high(middle)
        low, high = torch.where(above, low, middle), torch.where(above, middle, high)
    return low, high


def with_gradient(risk: Tensor, density: Tensor, losses: Tensor, mass: Tensor | None) -> Tensor:
    """`risk` as a function of `losses`, with the gradient that Danskin's theorem gives: the worst-case weights.

    Differentiating the dual at a fixed optimum is wrong at a kink, and the optimum is often at a kink.
    """
    density = (density / expect(density, mass, keepdim=True)).to(losses.dtype)
    risk = risk.squeeze(-1).to(losses.dtype)
    return risk + expect(density * (losses - losses.detach()), mass) if torch.is_grad_enabled() else risk


def worst_case_risk(solve: Solver, losses: Tensor, mass: Tensor | None) -> Tensor:
    """A risk that shifts and scales with the losses, from its solver for losses in [−1, 0]."""
    standard, top, spread = standardise(losses.detach().to(widest_dtype(losses.device)))
    risk, density = solve(standard, mass)
    return with_gradient(torch.addcmul(top, spread, risk), density, losses, mass)
