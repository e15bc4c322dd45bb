"""A criterion on zero-one losses, as a function of the error rate alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from criteria._arguments import takes_weights
from criteria.base import Criterion
from criteria.extras import require_losses_alone

_EXAMPLES = 20_000
_EXAMPLES_IF_PAIRWISE = 500
_FINEST_STEP = 1e-8


class ZeroOneCurve:
    """The map from error rates to values.

    If the criterion takes example weights, an error rate is the losses 0 and 1 with two weights, and one call computes
    a whole grid. Otherwise each error rate needs a vector of zeros and ones. These vectors all have the same length,
    because such a criterion may depend on the length.
    """

    def __init__(self, criterion: Criterion) -> None:
        require_losses_alone(criterion, "the collapse check does not apply to it")
        self._criterion = criterion
        self._cache: dict[int, float] = {}
        self._examples = None if takes_weights(criterion) else _example_count(criterion)
        self.resolution = _FINEST_STEP if self._examples is None else 1 / self._examples
        # How a search interval is narrowed, as (parts, rounds). With weights the cost is per call, so there are few
        # rounds. Without them the cost is per point, so there are few parts.
        self.refinement = (100, 2) if self._examples is None else (2, 8)
        self._precision = 1e-11

    def grid(self, low: float, high: float) -> Tensor:
        """Evenly spaced error rates, and more near both ends, where curves such as √p and log p change fastest."""
        steps, per_decade = (1000, 8) if self._examples is None else (100, 4)
        even = torch.linspace(0, 1, steps + 1, dtype=torch.float64)
        near = torch.logspace(-8, -1, 7 * per_decade + 1, dtype=torch.float64)
        inner = torch.cat([low + (high - low) * even, near, 1 - near, low + near, high - near])
        inner = (inner / self.resolution).round() * self.resolution
        if self._examples is None:
            inner = inner[(inner > low + _FINEST_STEP / 2) & (inner < high - _FINEST_STEP / 2)]
            return torch.cat([inner.new_tensor([low]), inner.unique(), inner.new_tensor([high])])
        rates: Tensor = inner[(inner >= low - 1e-12) & (inner <= high + 1e-12)].unique()
        if len(rates) < 3:
            raise ValueError(
                f"error rates from {low:g} to {high:g} are too close: a criterion without example weights is checked "
                f"in steps of {self.resolution:g}. Widen the range."
            )
        return rates

    def noise(self, values: Tensor) -> float:
        """The largest difference between values that counts as rounding error."""
        return self._precision * max(1.0, values.abs().max().item())

    @torch.no_grad()
    def __call__(self, rates: Tensor) -> Tensor:
        flat = rates.flatten()
        if self._examples is None:
            losses = flat.new_tensor([0, 1]).repeat(len(flat), 1)
            values = self._criterion.value(losses, torch.stack([1 - flat, flat], dim=-1)).double()
        else:
            counts = (flat * self._examples).round().long().tolist()
            values = flat.new_tensor([self._with_errors(count, self._examples) for count in counts])
        if not values.isfinite().all():
            first = (~values.isfinite()).nonzero()[0, 0]
            raise ValueError(
                f"{self._criterion.describe()} is {values[first].item()} on zero-one losses with error rate "
                f"{flat[first].item():g}. Check it over a range of error rates where it is finite."
            )
        return values.reshape(rates.shape)

    def _with_errors(self, count: int, examples: int) -> float:
        if count not in self._cache:
            value = self._criterion.value(_zero_one(count, examples))
            self._cache[count] = value.item()
            self._precision = max(self._precision, 8 * torch.finfo(value.dtype).eps)
        return self._cache[count]


def _zero_one(errors: int, examples: int) -> Tensor:
    return (torch.arange(examples) >= examples - errors).double()


class _LargestTensor(TorchFunctionMode):
    elements = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self.elements = max(self.elements, result.numel())
        return result


def _example_count(criterion: Criterion) -> int:
    """Fewer examples for a criterion that compares all pairs of losses, which would otherwise need gigabytes."""
    probe = 200
    with torch.no_grad(), _LargestTensor() as largest:
        criterion.value(_zero_one(probe // 2, probe))
    return _EXAMPLES_IF_PAIRWISE if largest.elements >= probe**2 // 4 else _EXAMPLES
