"""Distortion risks: weighted means of the sorted losses. Each is defined by a function g of P(L > t)."""

import math

import torch
from torch import Tensor

from criteria.base import ParameterError
from criteria.families.empirical import distortion_risk
from criteria.families.exact import ExactCriterion, label, percent
from criteria.families.functions import Elementwise, probe
from criteria.families.spectral import described_cost, with_shift_cost
from criteria.parameters import within


class _DistortionRisk(ExactCriterion):
    monotone = True
    shift_cost = 0.0  # only those with a concave g take one
    _lipschitz: float | None

    def _g(self, tail: Tensor) -> Tensor:
        raise NotImplementedError

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        if self.shift_cost:
            return with_shift_cost(self._g, losses, mass, self.shift_cost)
        return distortion_risk(self._g, losses, mass)

    def _holder(self, bound: float) -> tuple[float, float] | None:
        return None if self._lipschitz is None else (bound * self._lipschitz, 1.0)


def _ramp(distance: Tensor, width: float) -> Tensor:
    """From 0 to 1 as `distance` goes from 0 to `width`.

    Values near the ends become exactly 0 or 1. Otherwise a dropped loss of 1e30 could keep a weight of 1e-16.
    """
    rounding = min(2 * torch.finfo(distance.dtype).eps / width, 0.25)
    rise = distance / width
    return rise.masked_fill(rise < rounding, 0).masked_fill_(rise > 1 - rounding, 1)


class Distortion(_DistortionRisk):
    """The distortion risk of your own function g of the probability of exceeding a loss.

        ∫ g(1 − F(t)) dt = Σ qᵢ L₍ᵢ₎,  qᵢ = g((n − i + 1)/n) − g((n − i)/n),  L₍₁₎ ≤ … ≤ L₍ₙ₎

    Args:
        g: A function of tensors, non-decreasing on [0, 1], with g(0) = 0 and g(1) = 1.
        lipschitz: The greatest slope of g, if you know it. It cannot be found by sampling g, so without it
            `holder` returns None.

    Source: Leqi et al. (2022).
    """

    def __init__(self, g: Elementwise, lipschitz: float | None = None) -> None:
        super().__init__()
        steps = 4096
        values = probe("g", g, torch.linspace(0, 1, steps + 1, dtype=torch.float64, device="cpu")).double()
        if not (abs(values[0]) <= 1e-9 and abs(values[-1] - 1) <= 1e-9):
            raise ParameterError(f"g must have g(0) = 0 and g(1) = 1, not {values[0]:g} and {values[-1]:g}", "g")
        rises = values.diff()
        if not (rises >= -1e-12).all():
            where = int(rises.argmin()) / steps
            raise ParameterError(f"g must be non-decreasing on [0, 1], but falls or is NaN just after {where:g}", "g")
        if lipschitz is not None:
            lipschitz = within("lipschitz", lipschitz, "[1, inf)")
            steepest = float(rises.max()) * steps
            if lipschitz < steepest * (1 - 1e-9):
                raise ParameterError(f"lipschitz must be at least {steepest:g}, as g has that slope", "lipschitz")
        self.g = g
        self.lipschitz = self._lipschitz = lipschitz

    def _g(self, tail: Tensor) -> Tensor:
        return self.g(tail).to(tail.dtype)

    def _describe(self) -> str:
        return f"mean distorted by {label(self.g)}"


class InvertedCVaR(_DistortionRisk):
    """The mean of the best alpha of the losses.

    Args:
        alpha: In (0, 1]. 1 is the mean.
    """

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self.alpha = within("alpha", alpha, "(0, 1]")
        self.is_mean = self.convex = self.alpha == 1
        self._lipschitz = 1 / self.alpha

    def _g(self, tail: Tensor) -> Tensor:
        return 1 - _ramp(1 - tail, self.alpha)

    def _describe(self) -> str:
        return f"mean of the best {percent(self.alpha)}"


class Trimmed(_DistortionRisk):
    """The mean without the best alpha and the worst alpha of the losses.

    Args:
        alpha: In [0, 0.5). 0 is the mean.
    """

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self.alpha = within("alpha", alpha, "[0, 0.5)")
        self.is_mean = self.convex = self.alpha == 0
        self._lipschitz = 1 / (1 - 2 * self.alpha)

    def _g(self, tail: Tensor) -> Tensor:
        return _ramp(tail - self.alpha, 1 - 2 * self.alpha)

    def _describe(self) -> str:
        return f"mean without the best and the worst {percent(self.alpha)}"


class HumanAligned(_DistortionRisk):
    """A mean that overweights both the best and the worst losses, as people do.

        qᵢ = w(i/n) − w((i − 1)/n),  w(u) = u + (3 − 3b)/(a² − a + 1) · (u³ − (a + 1)u² + au)

    Args:
        a: In [0, 1]. The rank at which w(a) = a. A smaller one puts more weight on the worst losses.
        b: In [0, 1]. The least weight of any rank, relative to its weight in the mean. 1 is the mean.

    Source: the HRM of Leqi et al. (2022).
    """

    def __init__(self, a: float, b: float) -> None:
        super().__init__()
        self.a = within("a", a, "[0, 1]")
        self.b = within("b", b, "[0, 1]")
        self.is_mean = self.convex = self.b == 1
        self._bend = 3 * (1 - self.b) / (self.a**2 - self.a + 1)
        self._lipschitz = 1 + self._bend * max(self.a, 1 - self.a)

    def _g(self, tail: Tensor) -> Tensor:
        # 1 − w(1 − tail), with the cubic in factors so that the ends are exactly 0 and 1.
        rank = 1 - tail
        return torch.addcmul(tail, tail * rank, rank - self.a, value=self._bend)

    def _describe(self) -> str:
        return f"mean with both tails overweighted (a = {self.a:g}, b = {self.b:g})"


class Extremile(_DistortionRisk):
    """The expected worst of r losses drawn at random.

        qᵢ = (i/n)^r − ((i − 1)/n)^r

    Args:
        r: At least 1, and not necessarily whole. 1 is the mean.
        shift_cost: As in `cvar`.
    """

    convex = True

    def __init__(self, r: float, shift_cost: float = 0.0) -> None:
        super().__init__()
        self.shift_cost = within("shift_cost", shift_cost, "[0, inf)")
        self.r = self._lipschitz = within("r", r, "[1, inf)")
        self.is_mean = self.r == 1

    def _g(self, tail: Tensor) -> Tensor:
        return tail.neg().log1p_().mul_(self.r).expm1_().neg_()  # 1 − (1 − tail)^r

    def _describe(self) -> str:
        return f"expected worst of {self.r:g} losses{described_cost(self.shift_cost)}"


class ESRM(_DistortionRisk):
    """The exponential spectral risk: a mean whose weights grow exponentially with the rank of the loss.

        qᵢ = (e^(ρi/n) − e^(ρ(i − 1)/n)) / (e^ρ − 1)

    Args:
        aversion: ρ > 0. The worst loss weighs about e^ρ times the best.
        shift_cost: As in `cvar`.
    """

    convex = True

    def __init__(self, aversion: float, shift_cost: float = 0.0) -> None:
        super().__init__()
        self.shift_cost = within("shift_cost", shift_cost, "[0, inf)")
        self.aversion = within("aversion", aversion, "(0, inf)")
        self._lipschitz = -self.aversion / math.expm1(-self.aversion)

    def _g(self, tail: Tensor) -> Tensor:
        return (tail * -self.aversion).expm1_().div_(math.expm1(-self.aversion))

    def _describe(self) -> str:
        return (
            f"mean weighted exponentially towards the worst ranks by {self.aversion:g}{described_cost(self.shift_cost)}"
        )
