"""The table of risks."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from criteria._arguments import Criteria, Losses, named_criteria, named_losses, refuse
from criteria.assessment.band import Band, check_delta, dkw_epsilon, plot_bands
from criteria.base import Criterion
from criteria.registry import create

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class RiskEstimate:
    """One risk of one model. An infinite limit means that the sample cannot bound the risk on that side.

    Attributes:
        model: The model's name.
        risk: The risk's label, or else its description.
        value: The risk of the given losses.
        lower: The lower limit of the confidence interval.
        upper: Its upper limit.
    """

    model: str
    risk: str
    value: float
    lower: float
    upper: float


@dataclass(frozen=True, kw_only=True)
class ExcessRisk:
    """Bounds on how far the true risk of the model that looks best can exceed that of the best model.

    Attributes:
        risk: The risk's label, or else its description.
        model: The model with the least empirical risk.
        holder_bound: 2·L·εᵖ (Leqi et al., 2022). It is infinite without a bound on the loss or a Hölder constant.
        interval_bound: The model's upper limit minus the smallest lower limit of the other models. It is never above
            `holder_bound`, and is 0 when the intervals show that the model is the best.
    """

    risk: str
    model: str
    holder_bound: float
    interval_bound: float


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """The result of `assess`. With probability at least 1 − delta, all its intervals and bounds hold at once.

    Attributes:
        rows: A `RiskEstimate` for each model and risk.
        excess: An `ExcessRisk` for each risk.
        epsilon: For each model, the half-width of the band around its loss CDF.
        delta: The greatest probability that any interval does not contain its true risk.
        floor: The least possible loss that was assumed; −∞ for none.
        bound: The greatest possible loss that was assumed; ∞ for none.
    """

    rows: list[RiskEstimate]
    excess: list[ExcessRisk]
    epsilon: Mapping[str, float]
    delta: float
    floor: float
    bound: float
    _bands: Mapping[str, Band] = field(repr=False, compare=False)

    def plot(self, axes: Axes | None = None) -> Figure:
        """Draws each model's loss CDF with its band, on `axes` or a new figure, and returns the figure."""
        return plot_bands(self._bands, self.delta, axes)


@torch.no_grad()
def assess(
    losses: Losses,
    risks: Criteria | None = None,
    *,
    delta: float = 0.05,
    bound: float | None = None,
    floor: float | None = None,
) -> Assessment:
    """Estimate any risks of one or more models, with simultaneous confidence intervals.

    With probability 1 − δ the loss CDFs of m models on n independent examples all lie within ε = √(log(2m/δ)/2n) of
    the true ones. That one event bounds every risk: a monotone one by its values on the band's edges, another by
    L·εᵖ. The examples must not have been used to train or to choose the models.

    Args:
        losses: A mapping from models' names to their per-example losses, one vector, or a row for each model.
        risks: A criterion, a list of them, or a mapping from labels. By default the mean and the mean of the worst 5%.
        delta: The greatest probability that any interval does not contain its true risk.
        bound: The greatest loss possible, not the greatest seen. Without it most upper limits are infinite.
        floor: The least loss possible. By default 0, or none if a loss is negative.

    Example:
        >>> assess({"net": zero_one_losses}, [criteria.create("mean")], bound=1).rows
        [RiskEstimate(model='net', risk='mean', value=0.1, lower=0.057..., upper=0.142...)]

    Source: Leqi et al., *Supervised Learning with General Risk Functionals*. Its Corollary 1 is too small as printed,
    so the band is that of Dvoretzky, Kiefer and Wolfowitz, with a union bound.
    """
    check_delta(delta)
    models = named_losses(losses)
    if not hasattr(losses, "keys") and len(models) > len(models["model 1"]):
        raise ValueError(
            f"the matrix has {len(models)} rows (models) but only {len(models['model 1'])} columns (examples): "
            "transpose it, or give a mapping from names to losses"
        )
    floor, bound = _support(models, floor, bound)
    bands = {
        name: Band(vector.sort().values, dkw_epsilon(len(vector), len(models), delta), floor, bound)
        for name, vector in models.items()
    }
    named = named_criteria([create("mean"), create("cvar", beta=0.95)] if risks is None else risks)
    rows = [_estimate(name, band, label, risk) for name, band in bands.items() for label, risk in named.items()]
    widest = max(bands.values(), key=lambda band: band.epsilon)
    return Assessment(
        rows=rows,
        excess=[
            _excess([row for row in rows if row.risk == label], widest.margin(risk)) for label, risk in named.items()
        ],
        epsilon={name: band.epsilon for name, band in bands.items()},
        delta=delta,
        floor=floor,
        bound=bound,
        _bands=bands,
    )


def _support(models: Mapping[str, Tensor], floor: float | None, bound: float | None) -> tuple[float, float]:
    if floor is None:
        floor = -math.inf if any(vector.min() < 0 for vector in models.values()) else 0.0
    if bound is None:
        bound = math.inf
    if not floor < bound:
        raise ValueError(f"the bound on the loss must be above its floor, {floor:g}, but it is {bound:g}")
    for name, vector in models.items():
        refuse(
            name, vector, vector > bound, f"above the stated bound of {bound:.12g}: raise the bound or clip the losses"
        )
        refuse(name, vector, vector < floor, f"below the stated floor of {floor:.12g}: lower the floor")
    return float(floor), float(bound)


def _estimate(model: str, band: Band, label: str, risk: Criterion) -> RiskEstimate:
    value = risk.value(band.losses).item()
    if not math.isfinite(value):
        raise ValueError(
            f"{label} is {value} for {model!r}, whose losses run from {band.losses[0]:g} to {band.losses[-1]:g}: "
            "choose a risk that is finite on such losses"
        )
    lower, upper = band.interval(risk, value)
    return RiskEstimate(model=model, risk=label, value=value, lower=lower, upper=upper)


def _excess(rows: list[RiskEstimate], margin: float) -> ExcessRisk:
    best = min(rows, key=lambda row: row.value)
    gap = max([0.0, *(best.upper - row.lower for row in rows if row is not best)])
    return ExcessRisk(risk=best.risk, model=best.model, holder_bound=2 * margin, interval_bound=min(gap, 2 * margin))
