"""Loss-restraining criteria, which hold the losses near a level θ instead of driving them down."""

import math
from typing import Literal

import torch
from torch import Tensor

from criteria.families.empirical import expect
from criteria.families.exact import ExactCriterion, label
from criteria.families.functions import Elementwise, probe, sample_points, slope
from criteria.parameters import one_of, within
from criteria.slopes import Slopes

Penalty = Literal["absolute", "quadratic", "huber", "logcosh"]


def _huber(u: Tensor) -> Tensor:
    """√(u² + 1) − 1, in a form that neither cancels near 0 nor overflows."""
    return u * (u / (torch.hypot(u, u.new_ones(())) + 1))


def _logcosh(u: Tensor) -> Tensor:
    return torch.logaddexp(u, -u) - math.log(2)


def _quadratic(u: Tensor) -> Tensor:
    return u.square() / 2


_PENALTIES: dict[str, Elementwise] = {
    "absolute": torch.abs,
    "quadratic": _quadratic,
    "huber": _huber,
    "logcosh": _logcosh,
}


def _variation(penalty: Elementwise, low: float, high: float) -> float:
    """The total variation on [low, high] of a penalty that falls to 0 at 0 and then rises."""
    left, right = penalty(torch.tensor([low, high], dtype=torch.float64, device="cpu")).tolist()
    return float(left + right if low < 0 < high else abs(right - left))


class Flooding(ExactCriterion):
    """Descends while the mean loss is above the flood level theta, and ascends while it is below.

        |E L − θ| + θ

    Args:
        theta: The flood level.

    Source: Holland (2024), Remark 3.5, after Ishida et al. (2020).
    """

    convex = True

    def __init__(self, theta: float) -> None:
        super().__init__()
        self.theta = within("theta", theta)

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        return (expect(losses, mass) - self.theta).abs() + self.theta

    def _slopes(self) -> Slopes:
        return Slopes(_flooding_slopes, {"theta": self.theta})

    def _holder(self, bound: float) -> tuple[float, float]:
        return bound, 1.0

    def _describe(self) -> str:
        return f"mean, flooded at {self.theta:g}"


def _flooding_slopes(losses: Tensor, theta: float | Tensor) -> Tensor:
    return losses.mean(-1, keepdim=True).sub_(theta).sign_().div_(losses.shape[-1]).expand_as(losses)


class SoftAD(ExactCriterion):
    """Soft ascent-descent: each example's loss is pulled smoothly towards theta.

        θ + σ² E ρ((L − θ) / σ),  ρ(u) = √(u² + 1) − 1

    Args:
        theta: The level.
        sigma: σ > 0, the width of the quadratic zone around θ, and the largest pull on one example.

    Source: Holland (2024), Remark 3.5, after Holland and Nakatani (2023).
    """

    convex = True

    def __init__(self, theta: float, sigma: float = 1.0) -> None:
        super().__init__()
        self.theta = within("theta", theta)
        self.sigma = within("sigma", sigma, "(0, inf)")

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        if self.sigma == 1:
            return expect(_huber(losses - self.theta), mass) + self.theta
        return expect(_huber((losses - self.theta) / self.sigma), mass) * self.sigma**2 + self.theta

    def _slopes(self) -> Slopes:
        return Slopes(_softad_slopes, {"theta": self.theta, "sigma": self.sigma})

    def _holder(self, bound: float) -> tuple[float, float]:
        return self.sigma**2 * _variation(_huber, -self.theta / self.sigma, (bound - self.theta) / self.sigma), 1.0

    def _describe(self) -> str:
        return f"soft distance of the losses from {self.theta:g}"


def _softad_slopes(losses: Tensor, theta: float | Tensor, sigma: float | Tensor) -> Tensor:
    distance, sigma = losses - theta, torch.as_tensor(sigma, device=losses.device)
    return distance.div_(torch.hypot(distance, sigma)).mul_(sigma / losses.shape[-1])


class _Restrained(ExactCriterion):
    def __init__(self, theta: float, rho: Penalty | Elementwise) -> None:
        super().__init__()
        self.theta = within("theta", theta)
        self.rho: str | Elementwise
        if callable(rho):
            probe("rho", rho, sample_points())
            self.rho = self._rho = rho
        else:
            self.rho = one_of("rho", rho, _PENALTIES, or_function=True)
            self._rho = _PENALTIES[self.rho]
            self.convex = True


class Inner(_Restrained):
    """A penalty rho on the distance of the mean loss from theta.

        ρ(E L − θ)

    Args:
        theta: The level.
        rho: "absolute" |u|, "quadratic" u²/2, "huber" √(u² + 1) − 1, "logcosh" log cosh u, or a function of tensors.

    Source: Holland (2024), equation 14.
    """

    def __init__(self, theta: float, rho: Penalty | Elementwise = "absolute") -> None:
        super().__init__(theta, rho)

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        return self._rho(expect(losses, mass) - self.theta)

    def _holder(self, bound: float) -> tuple[float, float] | None:
        if callable(self.rho):
            return None
        ends = torch.tensor([-self.theta, bound - self.theta], dtype=torch.float64, device="cpu")
        return bound * float(slope(self._rho, ends).abs().max()), 1.0

    def _describe(self) -> str:
        return f"{label(self.rho)} distance of the mean from {self.theta:g}"


class Outer(_Restrained):
    """The mean of a penalty rho on each loss's distance from theta.

        E ρ(L − θ)

    Args:
        theta: The level.
        rho: "absolute" |u|, "quadratic" u²/2, "huber" √(u² + 1) − 1, "logcosh" log cosh u, or a function of tensors.

    Source: Holland (2024), equation 15.
    """

    def __init__(self, theta: float, rho: Penalty | Elementwise = "huber") -> None:
        super().__init__(theta, rho)

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        return expect(self._rho(losses - self.theta), mass)

    def _holder(self, bound: float) -> tuple[float, float] | None:
        return None if callable(self.rho) else (_variation(self._rho, -self.theta, bound - self.theta), 1.0)

    def _describe(self) -> str:
        return f"mean {label(self.rho)} distance of the losses from {self.theta:g}"
