"""The verdict on a criterion under the zero-one loss."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor

from criteria._figures import COLOURS, canvas
from criteria.base import Criterion
from criteria.collapse.curve import ZeroOneCurve
from criteria.collapse.plateaus import find_plateaus
from criteria.families.tilted import Tilted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Verdict = Literal["same", "included", "reversed", "constant", "extreme", "none"]


@dataclass(frozen=True, kw_only=True)
class Collapse:
    """How a criterion ranks classifiers by their zero-one losses. A numerical check, not a proof.

    Attributes:
        criterion: The criterion in words.
        verdict: ``same`` (its minimisers are those of the error), ``included`` (they include those of the error, and
            others that tie on a plateau), ``reversed`` (the greatest error wins), ``constant``, ``extreme`` (the least
            or the greatest error wins) or ``none`` (an error rate in between can win).
        plateaus: The ranges of error rates that it cannot tell apart; the eight widest if there are more.
        witness: Error rates that show that a lower error does not always win. ``reversed`` has two, and the second
            wins. ``extreme`` has three, and the middle one loses to both others. ``none`` has three, and the middle
            one wins.
        resolution: The smallest step between the error rates that were tried.
        rates: The error rates of the curve, ascending.
        values: The criterion at each of them.
    """

    criterion: str
    verdict: Verdict
    plateaus: tuple[tuple[float, float], ...] = ()
    witness: tuple[float, ...] = ()
    resolution: float
    rates: tuple[float, ...] = field(repr=False)
    values: tuple[float, ...] = field(repr=False)

    def explain(self) -> str:
        """The verdict in a sentence."""
        rates = [f"{rate:.8g}" for rate in self.witness]
        match self.verdict:
            case "same":
                finding = "Minimising it is minimising the error"
            case "included":
                spans = " or ".join(f"from {start:.8g} to {stop:.8g}" for start, stop in self.plateaus)
                finding = f"The least error minimises it, but it cannot tell apart error rates {spans}"
            case "reversed":
                finding = f"The greatest error minimises it: it prefers an error rate of {rates[1]} to {rates[0]}"
            case "constant":
                finding = "It is the same at every error rate"
            case "extreme":
                finding = f"The least or the greatest error minimises it: it peaks near an error rate of {rates[1]}"
            case "none":
                finding = f"It does not collapse: it prefers an error rate of {rates[1]} to {rates[0]} and {rates[2]}"
        return f"{finding} (a numerical check of error rates from {self.rates[0]:.8g} to {self.rates[-1]:.8g})."

    def plot(self, axes: Axes | None = None) -> Figure:
        """Draws the criterion against the error rate, on `axes` or a new figure, and returns the figure."""
        figure, axes = canvas(axes)
        axes.plot(self.rates, self.values, color=COLOURS[0])
        for number, span in enumerate(self.plateaus):
            axes.axvspan(*span, color=COLOURS[4], alpha=0.2, linewidth=0, label=None if number else "plateau")
        if self.witness:
            heights = [self.values[self.rates.index(rate)] for rate in self.witness]
            axes.plot(self.witness, heights, "o", color=COLOURS[1], label="witness")
        if self.plateaus or self.witness:
            axes.legend(frameon=False)
        axes.set(xlabel="error rate", ylabel="value on zero-one losses")
        axes.set_title(f"{self.criterion}\nverdict: {self.verdict} (numerical check)", size="medium", parse_math=False)
        return figure


def check_collapse(criterion: Criterion, error_rates: tuple[float, float] = (0.0, 1.0)) -> Collapse:
    """Find out whether minimising a criterion on zero-one losses is just minimising the error.

    Zero-one losses are fixed by their error rate p, so the criterion is a curve in p, and the verdict is its shape.

    Args:
        criterion: Any criterion. One with only a ``forward`` is checked more coarsely.
        error_rates: The least and the greatest error rate that a candidate model may have.

    Example:
        >>> found = check_collapse(criteria.create("cvar", beta=0.9))
        >>> found.verdict, found.plateaus
        ('included', ((0.1, 1.0),))

    Source: Holland, *Criterion Collapse and Loss Distribution Control*, section 2.
    """
    low, high = error_rates
    if not 0 <= low < high <= 1:
        raise ValueError(f"error rates must satisfy 0 ≤ least < greatest ≤ 1, but they are {low:g} and {high:g}")
    curve = ZeroOneCurve(criterion)
    rates = curve.grid(low, high)
    values = curve(rates)
    noise = curve.noise(values)

    verdict, witness = _shape(values, noise)
    # Beyond |γ| = 10¹² no float64 can tell the tilted risk from a maximum, but its closed form has no plateau.
    may_be_flat = verdict in ("same", "reversed") and type(criterion) is not Tilted
    plateaus = find_plateaus(curve, rates, values, noise) if may_be_flat else ()
    found = Collapse(
        criterion=criterion.describe(),
        verdict="included" if verdict == "same" and plateaus else verdict,
        plateaus=plateaus,
        witness=tuple(rates[witness].tolist()),
        resolution=curve.resolution,
        rates=tuple(rates.tolist()),
        values=tuple(values.tolist()),
    )
    if (low, high) != (0, 1) and (verdict == "constant" or plateaus):
        return _without_false_plateaus(found, criterion)
    return found


def _shape(values: Tensor, noise: float) -> tuple[Verdict, list[int]]:
    """The verdict, ignoring plateaus, and the indices of the witness's error rates.

    Each value is compared with all before and after it, so that a long slope counts however small its steps are.
    """
    highest_before, highest_after = values.cummax(0).values, values.flip(0).cummax(0).values.flip(0)
    falls, rises = highest_before - values, highest_after - values
    dips = torch.minimum(falls, rises)
    last = len(values) - 1
    if dips.max() > noise:
        dip = int(dips.argmax())
        return "none", [int(values[:dip].argmax()), dip, dip + int(values[dip:].argmax())]
    if falls.max() <= noise:
        return "same" if rises.max() > noise else "constant", []
    if rises.max() <= noise:
        return "reversed", [0, last]
    return "extreme", [0, int(values.argmax()), last]


def _without_false_plateaus(part: Collapse, criterion: Criterion) -> Collapse:
    """Checks the plateaus against the whole curve, because a narrow range may not show how it became flat."""
    try:
        whole = check_collapse(criterion)
    except ValueError:  # It is not finite outside the range, which may be why a range was given.
        return part
    low, high = part.rates[0], part.rates[-1]
    if whole.verdict not in ("same", "included", "reversed") or any(a < high and low < b for a, b in whole.plateaus):
        return part
    if whole.verdict == "reversed":
        return replace(part, verdict="reversed", plateaus=(), witness=(low, high))
    return replace(part, verdict="same", plateaus=())
