"""A confidence band around one model's loss CDF, the interval that it gives any risk, and its plot."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from criteria._arguments import takes_weights
from criteria._figures import COLOURS, canvas
from criteria.base import Criterion

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_MOST_STEPS = 2000
_DASHES = ("-", "--", ":", "-.")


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


def plot_bands(bands: Mapping[str, Band], delta: float, axes: Axes | None) -> Figure:
    figure, axes = canvas(axes)
    least = min(band.losses[0].item() for band in bands.values())
    greatest = max(band.losses[-1].item() for band in bands.values())
    room = 0.03 * (greatest - least) or 0.5
    left, right = torch.tensor([[least - room], [greatest + room]], dtype=torch.float64)
    lines = []
    for number, band in enumerate(bands.values()):
        # Steps at evenly spaced ranks and at evenly spaced losses keep the error below a pixel in both directions.
        ranks = torch.linspace(0, len(band.losses) - 1, _MOST_STEPS, dtype=torch.float64).round().long()
        even = torch.linspace(least, greatest, _MOST_STEPS, dtype=torch.float64)
        ranks = torch.cat([ranks, torch.searchsorted(band.losses, even).clamp(max=len(band.losses) - 1)])
        steps = torch.cat([left, band.losses[ranks].unique(), right])
        cdf = torch.searchsorted(band.losses, steps, right=True) / len(band.losses)
        lower, upper = (cdf - band.epsilon).clamp(min=0), (cdf + band.epsilon).clamp(max=1)
        colour, dashes = COLOURS[number % len(COLOURS)], _DASHES[number // len(COLOURS) % len(_DASHES)]
        axes.fill_between(steps.tolist(), lower.tolist(), upper.tolist(), step="post", color=colour, alpha=0.2, lw=0)
        lines += axes.step(steps.tolist(), cdf.tolist(), where="post", color=colour, linestyle=dashes)
    # Names are set afterwards, because a legend drops one that starts with "_" and typesets one that holds "$".
    legend = axes.legend(lines, ["model"] * len(lines), loc="lower right", frameon=False, ncols=1 + len(lines) // 15)
    for text, name in zip(legend.get_texts(), bands, strict=True):
        text.set(text=name, parse_math=False)
    axes.set(xlabel="loss", ylabel="share of examples with at most this loss", ylim=(0, 1.02))
    axes.set_title(f"Loss distributions, with a simultaneous {100 * (1 - delta):.10g}% band", size="medium")
    return figure
