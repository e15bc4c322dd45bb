"""A criterion's gradient in closed form. Fast paths use it, since autograd takes a third of a small model's step."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Slopes:
    """`function(losses, **arguments)` is the objective's gradient in the losses, over their last dimension.

    It also does what else a training step does to the criterion: it sets the gradient of each parameter, and updates
    any running state.

    One function serves a criterion alone and a stack of criteria, whose losses have a row for each. In a stack, each
    float among the `arguments` becomes a column, and each tensor gains a first dimension. Other values are shared.

    Attributes:
        extras: What else of the batch the function takes, such as `groups`.
        only_in_stacks: Set where CPUs have stored trainings that used autograd, which rounds differently.
        constants: For a function that is `only_in_stacks`. From a batch's size and the stacked `arguments`, it makes
            the tensors that the function takes in their place. A stack calls it once for each size.
    """

    function: Callable[..., Tensor]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    extras: tuple[str, ...] = ()
    only_in_stacks: bool = False
    constants: Callable[..., dict[str, Tensor]] | None = None

    @property
    def family(self) -> str:
        """Criteria of one family can be stacked: they have the same function, and the same shared values."""
        shared = {name: value for name, value in self.arguments.items() if not isinstance(value, float | Tensor)}
        return f"{self.function.__module__}.{self.function.__qualname__}{shared or ''}"


def of_the_mean(losses: Tensor) -> Tensor:
    return torch.full_like(losses, 1 / losses.shape[-1])
