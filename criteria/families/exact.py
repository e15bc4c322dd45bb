"""What the built-in criteria share: a value computed in float64, example weights, and the case of the mean."""

import inspect
import math

import torch
from torch import Tensor

from criteria.base import Criterion, as_losses
from criteria.families.empirical import expect, widest_dtype


class ExactCriterion(Criterion):
    """A criterion that `_risk` defines on weighted examples. It trains on `_risk` too, unless it has `_objective`."""

    def forward(self, losses: Tensor) -> Tensor:
        if not losses.is_floating_point():
            raise TypeError(
                f"an objective needs floating-point losses, not {losses.dtype}: convert them, or use value()"
            )
        if self.is_mean:
            return losses.mean(-1)
        if losses.element_size() < 4:
            # Half precision cannot hold the intermediate squares and sums, even where it can hold the result.
            return self._objective(losses.float()).to(losses.dtype)
        return self._objective(losses)

    def _weighted(self, losses: Tensor, mass: Tensor) -> Tensor:
        """The objective of examples with the probabilities `mass`, some of which may be 0."""
        losses, mass = _without_absent(losses, mass)
        return expect(losses, mass) if self.is_mean else self._weighted_objective(losses, mass)

    def value(self, losses: Tensor, weights: Tensor | None = None) -> Tensor:
        given = as_losses(losses).detach()
        losses, mass = given.to(widest_dtype(given.device)), None
        has_nan = losses.isnan().any(-1)
        if weights is not None:
            losses, mass = _weigh(losses, weights)
        with torch.no_grad():
            risk = expect(losses, mass) if self.is_mean else self._risk(losses, mass)
        if self.monotone and self.convex:
            # Such a risk is infinite with any infinite loss, but its formula would reach inf − inf.
            risk = risk.masked_fill(losses.amax(-1) == math.inf, math.inf)
        return risk.masked_fill(has_nan, math.nan).to(given.dtype)

    def holder(self, bound: float) -> tuple[float, float] | None:
        if not 0 <= bound < math.inf:
            raise ValueError(f"the bound on the losses must be in [0, inf), not {bound}")
        return (float(bound), 1.0) if self.is_mean else self._holder(float(bound))

    def describe(self) -> str:
        return "mean" if self.is_mean else self._describe()

    def __repr__(self) -> str:
        settings = {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}
        listed = ", ".join(f"{name}={label(setting)}" for name, setting in settings.items() if setting is not None)
        return f"{type(self).__name__}({listed})"

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        """The risk of `losses` with probabilities `mass` of the same shape, or equal ones for None."""
        raise NotImplementedError

    def _objective(self, losses: Tensor) -> Tensor:
        return self._risk(losses, None)

    def _weighted_objective(self, losses: Tensor, mass: Tensor) -> Tensor:
        return self._risk(losses, mass)

    def _holder(self, bound: float) -> tuple[float, float] | None:
        return None

    def _describe(self) -> str:
        raise NotImplementedError


def label(setting: object) -> str:
    """A parameter as text for a description. A function is shown by its name."""
    return getattr(setting, "__name__", type(setting).__name__) if callable(setting) else str(setting)


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def _weigh(losses: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Checks the weights, and returns losses and probabilities of the same shape."""
    weights = torch.as_tensor(weights, dtype=losses.dtype, device=losses.device).detach()
    pairs = zip(reversed(losses.shape), reversed(weights.shape), strict=False)
    if weights.shape[-1:] != losses.shape[-1:] or any(a != b and 1 not in (a, b) for a, b in pairs):
        raise ValueError(
            f"weights of shape {tuple(weights.shape)} do not fit losses of shape {tuple(losses.shape)}: "
            "give one weight for each example"
        )
    largest = weights.amax(-1, keepdim=True)
    if not weights.is_meta and not ((weights >= 0).all() and largest.isfinite().all() and (largest > 0).all()):
        raise ValueError("weights must be in [0, inf), and at least one of them above 0")
    weights = weights / largest
    return _without_absent(losses, weights / weights.sum(-1, keepdim=True))


def _without_absent(losses: Tensor, mass: Tensor) -> tuple[Tensor, Tensor]:
    """An example with weight 0 gets the loss of the heaviest one, so that its own cannot be a maximum or a quantile."""
    heaviest = mass.argmax(-1, keepdim=True)
    losses, mass = torch.broadcast_tensors(losses, mass)
    return torch.where(mass > 0, losses, losses.gather(-1, heaviest.expand(*losses.shape[:-1], 1))), mass
