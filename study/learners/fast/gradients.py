"""The gradients of the paper's five objectives with respect to the losses, in closed form.

With autograd they take a third of a small model's step. Each function also sets a learned threshold's gradient.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from criteria import Criterion
from criteria.families.cvar import CVaR
from criteria.families.dro import DRO
from criteria.families.restrained import Flooding, SoftAD
from criteria.families.tilted import Tilted

Function = Callable[[Tensor], Tensor]


class LossGradient:
    """Any criterion's gradient: in closed form where there is one here, and else by autograd."""

    def __init__(self, criterion: Criterion, device: torch.device) -> None:
        self._criterion, self._closed_form = criterion, _closed_form(criterion, device)

    def __call__(self, losses: Tensor, **extras: Tensor) -> tuple[Tensor, Tensor]:
        """Returns a number that is finite only if the objective is, and the gradient. Call it under `no_grad`."""
        if self._closed_form is None:
            return differentiate(partial(self._criterion, **extras), losses)
        return losses.mean(), self._closed_form(losses)


def differentiate(function: Function, at: Tensor) -> tuple[Tensor, Tensor]:
    """A function's value and gradient. Its own parameters get theirs too."""
    leaf = at.detach().requires_grad_()
    with torch.enable_grad():
        value = function(leaf.clone())  # a copy, which a user's function may change in place
    value.backward()
    return value.detach(), torch.zeros_like(at) if leaf.grad is None else leaf.grad


def _closed_form(criterion: Criterion, device: torch.device) -> Function | None:
    """Only for our own classes: a user's subclass may have changed the formula."""
    if not type(criterion).__module__.startswith("criteria.families."):
        return None
    match criterion:
        case Criterion(is_mean=True):
            return lambda losses: torch.full_like(losses, 1 / len(losses))
        case CVaR(threshold="learned"):
            return partial(_cvar, criterion.theta, criterion.beta)
        case DRO(threshold="learned", order=2):
            return partial(_dro, criterion.theta, criterion.radius)
        case Flooding():
            return partial(_flooding, criterion.theta)
        case SoftAD():
            return partial(_softad, criterion.theta, torch.tensor(criterion.sigma, device=device))
        case Tilted():
            return partial(_tilted, criterion.gamma)
    return None


def _cvar(theta: Tensor, beta: float, losses: Tensor) -> Tensor:
    return _with_threshold(theta, (losses > theta) * (1 / ((1 - beta) * len(losses))))


def _dro(theta: Tensor, radius: float, losses: Tensor) -> Tensor:
    excess = (losses - theta).relu_()
    length = torch.linalg.vector_norm(excess).clamp_(min=torch.finfo(losses.dtype).tiny)
    return _with_threshold(theta, excess.div_(length).mul_(math.sqrt((1 + 2 * radius) / len(losses))))


def _flooding(theta: float, losses: Tensor) -> Tensor:
    return losses.mean().sub_(theta).sign_().div_(len(losses)).expand_as(losses)


def _softad(theta: float, sigma: Tensor, losses: Tensor) -> Tensor:
    distance = losses - theta
    return distance.div_(torch.hypot(distance, sigma)).mul_(sigma / len(losses))


def _tilted(gamma: float, losses: Tensor) -> Tensor:
    return (losses * gamma).softmax(0)


def _with_threshold(theta: Tensor, gradient: Tensor) -> Tensor:
    theta.grad = 1 - gradient.sum()
    return gradient
