"""A confidence band around one model's loss CDF, and the interval that it gives any risk."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from criteria._arguments import takes_weights
from criteria.base import Criterion


def check_delta(delta: float) -> None:
    if not 0 < delta < 1:
        raise ValueError(f"delta must be in (0, 1), but it is {delta:g}: 0.05 gives 95% confidence")


def dkw_epsilon(examples: int, models: int, delta: float) -> float:
    """The Dvoretzky-Kiefer-Wolfowitz half-width, with delta divided among the models."""
    return math.sqrt(math.log(2 * models / delta) / (2 * examples))


@dataclass(frozen=True)
class Band:
    """All distributions on [floor, bound] whose CDF is within epsilon of that of these ascending losses."""

    losses: Tensor
    epsilon: float
    floor: float
    bound: float

    def interval(self, risk: Criterion, value: float) -> tuple[float, float]:
        """Limits on the risk of every distribution in the band, given its value at the centre."""
        margin = self.margin(risk)
        lower, upper = value - margin, value + margin
        if risk.monotone:
            # The edges are in the band, so they are the exact limits, apart from rounding.
            lower = max(lower, min(value, self._limit(risk, self.floor, upward=False)))
            upper = min(upper, max(value, self._limit(risk, self.bound, upward=True)))
        return lower, upper

    def margin(self, risk: Criterion) -> float:
        """L·εᵖ, or ∞ if no Hölder constants apply. They hold only for losses in [0, bound]."""
        constants = risk.holder(self.bound) if self.floor >= 0 and 0 < self.bound < math.inf else None
        return math.inf if constants is None else float(constants[0] * self.epsilon ** constants[1])

    def _limit(self, risk: Criterion, end: float, *, upward: bool) -> float:
        unbounded = math.inf if upward else -math.inf
        if math.isfinite(end):
            limit = self._at_edge(risk, end, upward=upward)
            return unbounded if math.isnan(limit) else limit
        # A median or a trimmed mean ignores the moved mass however far it goes, and so needs no bound.
        reach = math.copysign(1 + self.losses.abs().max().item(), end)
        far, farther = (self._at_edge(risk, factor * reach, upward=upward) for factor in (1e3, 1e30))
        return farther if math.isclose(far, farther, rel_tol=1e-12) else unbounded

    def _at_edge(self, risk: Criterion, end: float, *, upward: bool) -> float:
        """The risk after a mass of epsilon has moved to `end` from the opposite tail."""
        examples = len(self.losses)
        moved = min(self.epsilon, 1.0) * examples
        whole = math.ceil(moved)
        kept = (self.losses if upward else self.losses.flip(0))[whole - 1 :]
        if not takes_weights(risk):
            # Without weights only whole examples can move. Rounding up widens the band by less than one example.
            return risk.value(torch.cat([kept[1:], kept.new_full((whole,), end)])).item()
        losses = torch.cat([kept, kept.new_tensor([end])])
        weights = torch.ones_like(losses)
        weights[0], weights[-1] = whole - moved, moved
        return risk.value(losses, weights / examples).item()
