"""Conditional value at risk."""

import math

import torch
from torch import Tensor

from criteria.base import ParameterError
from criteria.families.empirical import distortion_risk
from criteria.families.exact import percent
from criteria.families.spectral import described_cost, with_shift_cost
from criteria.families.threshold import Threshold, ThresholdCriterion, with_threshold
from criteria.parameters import within
from criteria.slopes import Slopes


class CVaR(ThresholdCriterion):
    """Conditional value at risk: the mean of the worst 1 − beta of the losses.

        inf_θ θ + E(L − θ)₊ / (1 − β)

    An example on the boundary of the tail counts in part, and a tail of less than one example is the maximum.

    Args:
        beta: In [0, 1). 0 is the mean.
        threshold: How training treats θ: "exact" solves for it on each batch, "learned" makes it a parameter,
            and "frozen" leaves it at 0.
        shift_cost: ν ≥ 0. The n weights q then also pay (νn/2) Σ (qᵢ − 1/n)², which moves the risk towards the mean.

    Source: Holland (2024), Theorem 2.2. The CVaR_α of Leqi et al. (2022) is β = 1 − α.
    """

    def __init__(self, beta: float, threshold: Threshold = "exact", shift_cost: float = 0.0) -> None:
        beta = within("beta", beta, "[0, 1)")
        super().__init__(threshold, is_mean=beta == 0)
        self.beta, self.shift_cost = beta, within("shift_cost", shift_cost, "[0, inf)")
        if self.shift_cost and self.threshold != "exact":
            raise ParameterError("a shift cost needs the threshold 'exact'", "shift_cost")

    def best_threshold(self, losses: Tensor) -> Tensor:
        """The β-quantile."""
        # Not kthvalue, which a GPU refuses under `deterministic`.
        return losses.sort().values[max(0, math.ceil(self.beta * len(losses)) - 1)]

    @property
    def tail(self) -> float:
        return 1 - self.beta

    def _penalty(self, excess: Tensor) -> Tensor:
        return excess.mean(-1) / (1 - self.beta)

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        if self.shift_cost:
            return with_shift_cost(self._g, losses, mass, self.shift_cost)
        return distortion_risk(self._g, losses, mass)

    def _g(self, tail: Tensor) -> Tensor:
        return (tail / (1 - self.beta)).clamp(max=1)

    def _slopes(self) -> Slopes | None:
        if self.shift_cost:
            return None
        if self.threshold == "learned":
            return Slopes(_learned_slopes, {"theta": self.theta, "tail": self.tail})
        if self.threshold == "frozen":
            return None
        return Slopes(_exact_slopes, {"tail": self.tail}, only_in_stacks=True, constants=_by_rank)

    def _holder(self, bound: float) -> tuple[float, float]:
        return bound / (1 - self.beta), 1.0

    def _describe(self) -> str:
        return f"mean of the worst {percent(1 - self.beta)}{described_cost(self.shift_cost)}"


def _learned_slopes(losses: Tensor, theta: Tensor, tail: float | Tensor) -> Tensor:
    return with_threshold(theta, (losses > theta.unsqueeze(-1)) * (tail * losses.shape[-1]) ** -1)


def _by_rank(size: int, tail: Tensor) -> dict[str, Tensor]:
    """The worst losses count in full, and the one on the boundary of the tail in part."""
    in_the_tail = tail * size
    return {"weights": (in_the_tail - torch.arange(size, device=tail.device)).clamp_(0, 1).div_(in_the_tail)}


def _exact_slopes(losses: Tensor, weights: Tensor) -> Tensor:
    return torch.empty_like(losses).scatter_(-1, losses.argsort(dim=-1, descending=True, stable=True), weights)
