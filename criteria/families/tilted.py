"""The tilted, or entropic, risk."""

import math

from torch import Tensor

from criteria.families.empirical import log_expect_exp, widest_dtype
from criteria.families.exact import ExactCriterion
from criteria.parameters import within
from criteria.slopes import Slopes


class Tilted(ExactCriterion):
    """The entropic risk: a soft maximum of the losses for gamma > 0, a soft minimum for gamma < 0.

        (1/γ) log E e^(γL)

    Args:
        gamma: Any number. 0 is the mean.

    Source: Holland (2024), equation 7.
    """

    monotone = True

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma = within("gamma", gamma)
        self.is_mean = self.gamma == 0
        self.convex = self.gamma >= 0

    def _objective(self, losses: Tensor) -> Tensor:
        # Subtracting the dominant loss prevents overflow, and expm1 keeps the digits that logsumexp loses at small γ.
        # log1p then loses up to log₁₀ n digits, which is harmless in float64.
        wide = losses.to(widest_dtype(losses.device))
        pivot = self._dominant(wide.detach())
        log_mean = ((wide - pivot) * self.gamma).expm1().mean(-1).log1p()
        return pivot.squeeze(-1).add(log_mean, alpha=1 / self.gamma).to(losses.dtype)

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        pivot = self._dominant(losses)
        return (pivot + log_expect_exp((losses - pivot) * self.gamma, mass) / self.gamma).squeeze(-1)

    def _slopes(self) -> Slopes:
        return Slopes(_slopes, {"gamma": self.gamma})

    def _dominant(self, losses: Tensor) -> Tensor:
        return losses.amax(-1, keepdim=True) if self.gamma > 0 else losses.amin(-1, keepdim=True)

    def _holder(self, bound: float) -> tuple[float, float]:
        try:
            return math.expm1(abs(self.gamma) * bound) / abs(self.gamma), 1.0
        except OverflowError:
            return math.inf, 1.0

    def _describe(self) -> str:
        return f"mean tilted towards the {'worst' if self.gamma > 0 else 'best'} losses by {abs(self.gamma):g}"


def _slopes(losses: Tensor, gamma: float | Tensor) -> Tensor:
    return (losses * gamma).softmax(-1)
