"""The worst mean within an f-divergence of the data: Orlicz regret, and the entropic value at risk."""

import math
from functools import partial
from typing import Literal, get_args

import torch
from torch import Tensor

from criteria.base import ParameterError
from criteria.families.disutility import Disutility
from criteria.families.dro import chi2_risk
from criteria.families.empirical import expect, log_expect_exp
from criteria.families.exact import ExactCriterion, label, percent
from criteria.families.functions import Elementwise
from criteria.families.solvers import Solver, bisect, worst_case_risk
from criteria.parameters import one_of, within

Divergence = Literal["kl", "chi2"]
_SYMBOLS = {"kl": "KL", "chi2": "χ²"}


def _solve_scale(
    equivalent: Solver, radius: float, log_range: tuple[float, float], losses: Tensor, mass: Tensor | None
) -> tuple[Tensor, Tensor]:
    """inf_σ σ(ε + equivalent(L/σ)), by bisection on log σ.

    The derivative in σ is ε minus the divergence of the worst-case density at that σ, which falls as σ grows.
    """

    def solve_at(log_sigma: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scaled = losses / log_sigma.exp()
        value, density = equivalent(scaled, mass)
        return value, density, radius + value - expect(density * scaled, mass, keepdim=True)

    low, high = (torch.full_like(losses[..., :1], end) for end in log_range)
    low, high = bisect(lambda log_sigma: solve_at(log_sigma)[2] > 0, low, high, steps=52)
    (_, low_density, low_slope), (value, high_density, high_slope) = solve_at(low), solve_at(high)
    # A conjugate with a kink makes the divergence jump across ε: mix the two sides so that it is exactly ε.
    share = (high_slope / (high_slope - low_slope)).nan_to_num(0).clamp(0, 1)
    return (high.exp() * (radius + value)).clamp(max=0), torch.lerp(high_density, low_density, share)


def _entropic(scaled: Tensor, mass: Tensor | None) -> tuple[Tensor, Tensor]:
    value = log_expect_exp(scaled, mass)
    return value, (scaled - value).exp()


def _kl_solver(radius: float) -> Solver:
    return partial(_solve_scale, _entropic, radius, (-60, 60))


class Orlicz(ExactCriterion):
    """The worst mean over reweightings of the examples within an f-divergence of radius. Solved on each batch.

        inf over θ and σ > 0 of σ(ε + θ + E f*(L/σ − θ))

    Args:
        radius: ε > 0.
        divergence: "kl", "chi2" (f(t) = (t − 1)²/2, which equals `dro`), or the conjugate f* of your own f, as a
            function of tensors. f is convex on t ≥ 0 with f(1) = 0, so f* is convex and non-decreasing.

    Source: Holland (2024), Remark 2.8, after Fröhlich and Williamson (2023).
    """

    monotone = True
    convex = True

    def __init__(self, radius: float, divergence: Divergence | Elementwise = "kl") -> None:
        super().__init__()
        self.radius = within("radius", radius, "(0, inf)")
        self.divergence: str | Elementwise
        self._solver: Solver
        if callable(divergence):
            self.divergence = divergence
            # A user's f* has an absolute rounding error, which σ multiplies, so σ gets a smaller upper limit.
            self._solver = partial(_solve_scale, _conjugate(divergence).solve, self.radius, (-34, 18))
        else:
            self.divergence = one_of("divergence", divergence, get_args(Divergence), or_function=True)
            self._solver = _kl_solver(self.radius)

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        if self.divergence == "chi2":
            return chi2_risk(self.radius, losses, mass)
        return worst_case_risk(self._solver, losses, mass)

    def _describe(self) -> str:
        name = label(self.divergence)
        return f"worst mean within a {_SYMBOLS.get(name, name)} divergence of {self.radius:g}"


def _conjugate(function: Elementwise) -> Disutility:
    conjugate = Disutility("divergence", function)
    if not conjugate.non_decreasing:
        raise ParameterError("divergence must be non-decreasing: give the conjugate f* over t ≥ 0, not f", "divergence")
    # f(1) = sup_u u − f*(u), attained where the slope is 1.
    at_one = conjugate.pivot - float(function(torch.tensor([conjugate.pivot], dtype=torch.float64, device="cpu")))
    if abs(at_one) > 1e-9:
        raise ParameterError(
            f"divergence must be the conjugate of an f with f(1) = 0, not {at_one:g}: add {at_one:g} to it",
            "divergence",
        )
    return conjugate


class EVaR(ExactCriterion):
    """Entropic value at risk: the tightest Chernoff bound on the mean of the worst 1 − beta of the losses.

        inf over σ > 0 of σ log(E e^(L/σ) / (1 − β))

    It is `orlicz` with the KL divergence and ε = −log(1 − β).

    Args:
        beta: In [0, 1). 0 is the mean.
    """

    monotone = True
    convex = True

    def __init__(self, beta: float) -> None:
        super().__init__()
        self.beta = within("beta", beta, "[0, 1)")
        self.is_mean = self.beta == 0

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        return worst_case_risk(_kl_solver(-math.log1p(-self.beta)), losses, mass)

    def _describe(self) -> str:
        return f"entropic bound on the mean of the worst {percent(1 - self.beta)}"
