"""Functions that users supply as parameters: checking them, and taking their slopes."""

from collections.abc import Callable

import torch
from torch import Tensor

from criteria.base import ParameterError

Elementwise = Callable[[Tensor], Tensor]


def probe(name: str, function: Elementwise, points: Tensor) -> Tensor:
    """Calls `function` on `points`. A function that cannot take tensors then fails now, not in the first batch."""
    wanted = f"{name} must be a function that maps a tensor to a tensor, element by element"
    try:
        with torch.no_grad():
            values = function(points.clone())
    except Exception as error:
        raise ParameterError(f"{wanted}, but it raised {type(error).__name__}: {error}", name) from error
    if not isinstance(values, Tensor) or values.shape != points.shape:
        found = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else f"a {type(values).__name__}"
        raise ParameterError(f"{wanted}, but it returned {found} for shape {tuple(points.shape)}", name)
    return values


def sample_points() -> Tensor:
    """0, and points of both signs from 1e-3 to 1e6, in ascending order."""
    positive = torch.logspace(-3, 6, 181, dtype=torch.float64, device="cpu")
    return torch.cat([-positive.flip(0), positive.new_zeros(1), positive])


def slope(function: Elementwise, points: Tensor) -> Tensor:
    """The derivative of `function` at `points`, even if the caller has turned gradients off."""
    with torch.inference_mode(False), torch.enable_grad():
        points = points.detach().clone().requires_grad_()
        return torch.autograd.grad(function(points).sum(), points)[0]
