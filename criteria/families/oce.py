"""Optimized certainty equivalents."""

from typing import Literal, get_args

import torch
from torch import Tensor

from criteria.base import ParameterError
from criteria.families.cvar import CVaR
from criteria.families.disutility import Disutility
from criteria.families.empirical import expect, running_expectation, widest_dtype, worst_first
from criteria.families.exact import ExactCriterion, label
from criteria.families.functions import Elementwise
from criteria.families.moments import Mean
from criteria.families.solvers import with_gradient
from criteria.families.tilted import Tilted
from criteria.parameters import one_of, within

Rho = Literal["linear", "exponential", "cvar", "quadratic"]


class OCE(ExactCriterion):
    """The optimized certainty equivalent of a convex disutility rho. θ is solved on each batch.

        inf_θ θ + E ρ(L − θ)

    Args:
        rho: "linear" u, "exponential" (e^(γu) − 1)/γ, "cvar" u₊/(1 − β), "quadratic" ((1 + u)₊² − 1)/2, or a convex
            function of tensors whose slope reaches 1.
        gamma: γ ≥ 0, only for "exponential".
        beta: β in [0, 1), only for "cvar".

    Source: Holland (2024), equation 6 and Remark 2.6.
    """

    convex = True

    def __init__(self, rho: Rho | Elementwise, gamma: float | None = None, beta: float | None = None) -> None:
        super().__init__()
        self.rho = rho if callable(rho) else one_of("rho", rho, get_args(Rho), or_function=True)
        self.gamma, self.beta = gamma, beta
        for name, setting, owner in (("gamma", gamma, "exponential"), ("beta", beta, "cvar")):
            if setting is None and self.rho == owner:
                raise ParameterError(f"rho = {owner} needs the parameter {name}", name)
            if setting is not None and self.rho != owner:
                raise ParameterError(f"{name} belongs to rho = {owner} alone, not to rho = {label(self.rho)}", name)

        self._delegate: ExactCriterion
        if gamma is not None:
            self._delegate = Tilted(within("gamma", gamma, "[0, inf)"))
        elif beta is not None:
            self._delegate = CVaR(beta, "exact")
        elif callable(rho):
            self._delegate = _NumericalOCE(rho)
        else:
            self._delegate = Mean() if self.rho == "linear" else _QuadraticOCE()
        self.monotone, self.is_mean = self._delegate.monotone, self._delegate.is_mean

    def _objective(self, losses: Tensor) -> Tensor:
        return self._delegate._objective(losses)

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        return self._delegate._risk(losses, mass)

    def _holder(self, bound: float) -> tuple[float, float] | None:
        return self._delegate.holder(bound)

    def _describe(self) -> str:
        return self._delegate.describe()


class _QuadraticOCE(ExactCriterion):
    """The optimized certainty equivalent of ρ(u) = ((1 + u)₊² − 1)/2."""

    monotone = True

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        # The best θ has E(1 + L − θ)₊ = 1. Counting only the k worst losses in that equation never gives a larger θ.
        wide = losses.to(widest_dtype(losses.device))
        ranked, ranked_mass, tail = worst_first(wide, mass)
        theta = ((running_expectation(ranked, ranked_mass) - 1) / tail[..., 1:]).amax(-1, keepdim=True) + 1
        u = (wide - theta).clamp(min=-1)
        return (theta.squeeze(-1) + expect(u * (1 + u / 2), mass)).to(losses.dtype)

    def _holder(self, bound: float) -> tuple[float, float]:
        return bound * (1 + bound / 2), 1.0

    def _describe(self) -> str:
        return "certainty equivalent under quadratic disutility"


class _NumericalOCE(ExactCriterion):
    """An optimized certainty equivalent that has no closed form."""

    def __init__(self, rho: Elementwise) -> None:
        super().__init__()
        self.rho = rho
        self._disutility = Disutility("rho", rho)
        self.monotone = self._disutility.non_decreasing

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        risk, density = self._disutility.solve(losses.detach().to(widest_dtype(losses.device)), mass)
        return with_gradient(risk, density, losses, mass)

    def _holder(self, bound: float) -> tuple[float, float] | None:
        if not self.monotone:
            return None
        # The constant is the rise of ρ(· − θ) over [0, bound], which by convexity is greatest at the least θ.
        ends = torch.tensor([0, bound], dtype=torch.float64, device="cpu") + self._disutility.pivot
        return float(self.rho(ends).diff()), 1.0

    def _describe(self) -> str:
        return f"certainty equivalent under {label(self.rho)} disutility"
