"""The expectile and the variantile: the minimiser and the minimum of an asymmetric squared error."""

import torch
from torch import Tensor

from criteria.families.empirical import expect, running_expectation, widest_dtype, worst_first
from criteria.families.exact import ExactCriterion
from criteria.parameters import within


def _expectile(losses: Tensor, mass: Tensor | None, tau: float) -> Tensor:
    """The expectile, of shape (..., 1), in the most precise dtype.

    It is the mean with weight τ on the losses above it and 1 − τ on the rest. For τ ≥ ½ no other choice of the k
    worst losses gives a larger such mean, so the largest of n candidates is exact and needs no search.
    """
    if tau < 0.5:
        return -_upper_expectile(-losses, mass, light=tau, heavy=1 - tau)
    return _upper_expectile(losses, mass, light=1 - tau, heavy=tau)


def _upper_expectile(losses: Tensor, mass: Tensor | None, *, light: float, heavy: float) -> Tensor:
    ranked, ranked_mass, tail = worst_first(losses.to(widest_dtype(losses.device)), mass)
    sums = running_expectation(ranked, ranked_mass)
    extra = heavy - light
    return ((light * sums[..., -1:] + extra * sums) / (light + extra * tail[..., 1:])).amax(-1, keepdim=True)


class Expectile(ExactCriterion):
    """The tau-expectile: a mean that weighs the losses above it by tau and those below by 1 − tau.

        argmin_θ E |1{L ≤ θ} − τ| (L − θ)²

    Args:
        tau: In (0, 1). 0.5 is the mean.

    Source: Holland (2024), Remark 2.9.
    """

    monotone = True

    def __init__(self, tau: float) -> None:
        super().__init__()
        self.tau = within("tau", tau, "(0, 1)")
        self.is_mean = self.tau == 0.5
        self.convex = self.tau >= 0.5

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        return _expectile(losses, mass, self.tau).squeeze(-1).to(losses.dtype)

    def _holder(self, bound: float) -> tuple[float, float]:
        return bound * max(self.tau, 1 - self.tau) / min(self.tau, 1 - self.tau), 1.0

    def _describe(self) -> str:
        return f"{self.tau:g}-expectile, which leans to the {'worst' if self.tau > 0.5 else 'best'} losses"


class Variantile(ExactCriterion):
    """An asymmetric variance: the spread of the losses around their tau-expectile.

        min_θ 2 E |1{L ≤ θ} − τ| (L − θ)²

    Args:
        tau: In (0, 1), the weight of the losses above θ. 0.5 is the variance.

    Source: Holland (2024), equation 9. The prose of its Remark 2.9 swaps the two weights.
    """

    convex = True

    def __init__(self, tau: float) -> None:
        super().__init__()
        self.tau = within("tau", tau, "(0, 1)")

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        gap = losses - _expectile(losses, mass, self.tau)
        weight = torch.full_like(gap, self.tau).masked_fill(gap <= 0, 1 - self.tau)
        return 2 * expect(weight * gap.square(), mass).to(losses.dtype)

    def _holder(self, bound: float) -> tuple[float, float]:
        return 2 * max(self.tau, 1 - self.tau) * bound * bound, 1.0

    def _describe(self) -> str:
        return "variance" if self.tau == 0.5 else f"variance around the {self.tau:g}-expectile"
