"""Loss CDFs with their bands."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch

from criteria._figures import COLOURS, canvas
from criteria.assessment.band import Band

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_STEPS = 2000
_DASHES = ("-", "--", ":", "-.")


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
