"""The gradient of a criterion in the losses, for one training and for a stack of them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from criteria.base import Criterion, slopes_of
from criteria.slopes import Slopes
from study.learners.fast import thresholds
from study.learners.fast.paths import THRESHOLDS


class LossGradient:
    """One criterion's: in closed form where it has one, and else by autograd."""

    def __init__(self, criterion: Criterion, paths: Collection[str] = ()) -> None:
        slopes = slopes_of(criterion)
        self._criterion, self._slopes = criterion, None if slopes is None or slopes.only_in_stacks else slopes
        self._worst_weights = thresholds.worst_weights(criterion) if THRESHOLDS in paths else None

    def __call__(self, losses: Tensor, **extras: Tensor) -> tuple[Tensor, Tensor]:
        """Returns a number that is finite only if the objective is, and the gradient. Call it under `no_grad`."""
        if self._worst_weights is not None:
            return losses.mean(), self._worst_weights(losses)
        if self._slopes is None:
            return differentiate(partial(self._criterion, **extras), losses)
        return losses.mean(), self._slopes.function(losses, **self._slopes.arguments, **_named(self._slopes, extras))

    def surrogate(self, losses: Tensor, **extras: Tensor) -> Tensor:
        """For autograd: a number that has the objective's gradient, and is finite only if the objective is."""
        if self._worst_weights is None or losses.dtype != torch.float32:  # a user's loss may give any type
            return self._criterion(losses, **extras)
        return losses.dot(self._worst_weights(losses.detach()))


class StackedGradient:
    """That of criteria of one `Slopes.family`, with a row for each. Their own tensors become rows of `arguments`."""

    def __init__(self, members: Sequence[Slopes], device: torch.device) -> None:
        self._first, self.arguments = members[0], dict(members[0].arguments)
        self._constants: dict[int, dict[str, Tensor]] = {}  # by the batch's size
        for name, value in self._first.arguments.items():
            values = [member.arguments[name] for member in members]
            if isinstance(value, Tensor):
                self.arguments[name] = gathered(values)
            elif isinstance(value, float):
                self.arguments[name] = torch.tensor(values, device=device).unsqueeze(1)

    def __call__(self, losses: Tensor, extras: Mapping[str, Tensor]) -> Tensor:
        first, size = self._first, losses.shape[-1]
        if first.constants is not None and size not in self._constants:
            self._constants[size] = first.constants(size, **self.arguments)
        return first.function(losses, **self._constants.get(size, self.arguments), **_named(first, extras))


def differentiate(function: Callable[[Tensor], Tensor], at: Tensor) -> tuple[Tensor, Tensor]:
    """A function's value and gradient. Its own parameters get theirs too."""
    leaf = at.detach().requires_grad_()
    with torch.enable_grad():
        value = function(leaf.clone())  # a copy, which a user's function may change in place
    value.backward()
    return value.detach(), torch.zeros_like(at) if leaf.grad is None else leaf.grad


def gathered(tensors: Sequence[Tensor]) -> Tensor:
    """Stacks the tensors, which from then on are slices of the result."""
    stacked = torch.stack([tensor.detach() for tensor in tensors])
    for tensor, part in zip(tensors, stacked.detach(), strict=True):
        tensor.data = part
    return stacked


def _named(slopes: Slopes, extras: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: extras[name] for name in slopes.extras}
