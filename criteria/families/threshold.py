"""Criteria that are an infimum over a threshold θ, and the three ways in which training may treat θ."""

from typing import Literal, get_args

import torch
from torch import Tensor, nn

from criteria.families.exact import ExactCriterion
from criteria.parameters import one_of

Threshold = Literal["learned", "exact", "frozen"]


class ThresholdCriterion(ExactCriterion):
    """inf_θ θ + penalty((L − θ)₊), where θ is solved for (`exact`), a parameter (`learned`) or 0 (`frozen`)."""

    monotone = True
    convex = True
    _power = 1.0  # the penalty is a function of the mean of this power of the excess

    def __init__(self, threshold: Threshold, *, is_mean: bool) -> None:
        super().__init__()
        self.threshold = one_of("threshold", threshold, get_args(Threshold))
        self.is_mean = is_mean
        if self.threshold == "learned" and not is_mean:
            self.theta = nn.Parameter(torch.zeros(()))

    def _objective(self, losses: Tensor) -> Tensor:
        if self.threshold == "exact":
            return self._risk(losses, None)
        if self.threshold == "frozen":
            return self._penalty(losses.relu())
        theta = self.theta.to(losses.dtype)
        return theta + self._penalty((losses - theta).relu())

    def best_threshold(self, losses: Tensor) -> Tensor:
        """The θ that attains the infimum on a vector of losses, which is where a learned θ should arrive."""
        raise NotImplementedError

    @property
    def tail(self) -> float:
        """The share of the examples whose losses lie above θ. Only these have a gradient."""
        raise NotImplementedError

    def _weighted_objective(self, losses: Tensor, mass: Tensor) -> Tensor:
        if self.threshold == "exact":
            return self._risk(losses, mass)
        theta = self.theta.to(losses.dtype) if self.threshold == "learned" else 0.0
        return theta + self._penalty((losses - theta).relu() * (mass * losses.shape[-1]) ** (1 / self._power))

    def _penalty(self, excess: Tensor) -> Tensor:
        raise NotImplementedError


def with_threshold(theta: Tensor, slopes: Tensor) -> Tensor:
    """Returns the slopes of the losses, after setting the gradient of a learned θ from them."""
    theta.grad = 1 - slopes.sum(-1)
    return slopes
