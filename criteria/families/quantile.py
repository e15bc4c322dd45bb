"""Left and right quantiles."""

import math
from typing import Literal, get_args

from torch import Tensor

from criteria.families.empirical import worst_first
from criteria.families.exact import ExactCriterion, percent
from criteria.parameters import one_of, within

Side = Literal["left", "right"]

# β·n is rounded to a whole number if it is this close: 0.07 · 100 is 7.000000000000001 in floating point.
_SLACK = 1e-9


class Quantile(ExactCriterion):
    """The beta-quantile of the losses, or value at risk. It is always one of the losses, never an interpolation.

        left: min{x: P(L ≤ x) ≥ β},  right: max{x: P(L < x) ≤ β}

    Args:
        beta: In (0, 1] for the left quantile, and in [0, 1) for the right.
        side: "left" or "right". They differ only where β falls exactly between two losses.

    Source: Holland (2024), equations 4 and 5.
    """

    monotone = True

    def __init__(self, beta: float, side: Side = "left") -> None:
        super().__init__()
        self.side = one_of("side", side, get_args(Side))
        self.beta = within("beta", beta, "(0, 1]" if self.side == "left" else "[0, 1)")

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        n = losses.shape[-1]
        if mass is None:
            rank = math.ceil(self.beta * n - _SLACK) if self.side == "left" else math.floor(self.beta * n + _SLACK) + 1
            quantile = losses.sort(dim=-1, stable=True).values[..., min(max(rank, 1), n) - 1]
        elif self.beta in (0, 1):
            quantile = losses.amax(-1) if self.beta == 1 else losses.amin(-1)
        else:
            negated, _, totals = worst_first(-losses, mass)
            below, slack = totals[..., 1:-1], max(_SLACK / n, 1e-14)
            passed = below < self.beta - slack if self.side == "left" else below <= self.beta + slack
            quantile = -negated.gather(-1, passed.sum(-1, keepdim=True)).squeeze(-1)
        return quantile.masked_fill(losses.isnan().any(-1), math.nan)

    def _describe(self) -> str:
        if self.beta in (0, 1):
            return "worst loss" if self.beta == 1 else "best loss"
        return f"loss at which the worst {percent(1 - self.beta)} begin"
