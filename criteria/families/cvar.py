"""Conditional value at risk."""

import math

import torch
from torch import Tensor

from criteria.families.empirical import distortion_risk
from criteria.families.exact import percent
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

    Source: Holland (2024), Theorem 2.2. The CVaR_α of Leqi et al. (2022) is β = 1 − α.
    """

    def __init__(self, beta: float, threshold: Threshold = "exact") -> None:
        beta = within("beta", beta, "[0, 1)")
        super().__init__(threshold, is_mean=beta == 0)
        self.beta = beta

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
        return distortion_risk(lambda tail: (tail / (1 - self.beta)).clamp(max=1), losses, mass)

    def _slopes(self) -> Slopes | None:
        if self.threshold == "learned":
            return Slopes(_learned_slopes, {"theta": self.theta, "tail": self.tail})
        return Slopes(_exact_slopes, {"tail": self.tail}, only_in_stacks=True) if self.threshold == "exact" else None

    def _holder(self, bound: float) -> tuple[float, float]:
        return bound / (1 - self.beta), 1.0

    def _describe(self) -> str:
        return f"mean of the worst {percent(1 - self.beta)}"


def _learned_slopes(losses: Tensor, theta: Tensor, tail: float | Tensor) -> Tensor:
    return with_threshold(theta, (losses > theta.unsqueeze(-1)) * (tail * losses.shape[-1]) ** -1)


def _exact_slopes(losses: Tensor, tail: float | Tensor) -> Tensor:
    """The worst losses count in full, and the one on the boundary of the tail in part."""
    in_the_tail = tail * losses.shape[-1]
    ranked = (in_the_tail - torch.arange(losses.shape[-1], device=losses.device)).clamp_(0, 1).div_(in_the_tail)
    return torch.empty_like(losses).scatter_(-1, losses.argsort(-1, descending=True), ranked)
