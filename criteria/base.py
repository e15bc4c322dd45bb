"""The class that every criterion extends, and the error for a bad parameter."""

from typing import Any

import torch
from torch import Tensor, nn

from criteria.slopes import Slopes, of_the_mean


class ParameterError(ValueError):
    """A parameter is missing, unknown or out of range. `parameter` is its name, if a single one is at fault."""

    def __init__(self, message: str, parameter: str | None = None) -> None:
        super().__init__(message)
        self.parameter = parameter


class Criterion(nn.Module):
    """A map from per-example losses to one number, over the last dimension.

    A subclass needs a constructor and `forward(losses)`. It may also declare the properties below. In a study,
    `forward` also gets `groups`, `labels`, `outputs`, `indices` and `epoch` if it names them, and the constructor
    `num_groups`, `group_sizes`, `class_sizes` and `num_examples`.

    Attributes:
        monotone: Raising a loss never lowers the value. False means "not claimed".
        convex: The value is convex in the vector of losses. False means "not claimed".
        is_mean: With these parameters the criterion is the plain mean, and has nothing to learn.

    Example:
        >>> class MeanDeviation(Criterion):
        ...     def __init__(self, scale: float = 1.0):
        ...         super().__init__()
        ...         self.scale = scale
        ...
        ...     def forward(self, losses):
        ...         mean = losses.mean(-1, keepdim=True)
        ...         return (mean + self.scale * (losses - mean).abs()).mean(-1)
        >>> MeanDeviation(0.5).value(torch.tensor([0.0, 2.0]))
        tensor(1.5000)
    """

    monotone: bool = False
    convex: bool = False
    is_mean: bool = False
    _computes_cross_entropy = False  # from the outputs, so that it would ignore another loss

    def __init__(self) -> None:
        # Without this, a subclass with no constructor would show nn.Module's (*args, **kwargs) as its parameters.
        super().__init__()

    def __call__(self, losses: Tensor, *extras: Any, **named_extras: Any) -> Tensor:
        require_examples(losses)
        objective: Tensor = super().__call__(losses, *extras, **named_extras)
        return objective

    def forward(self, losses: Tensor) -> Tensor:
        """The differentiable training objective of a batch."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(self, losses)")

    def value(self, losses: Tensor, weights: Tensor | None = None) -> Tensor:
        """The risk of the empirical distribution of `losses`, without gradients.

        Args:
            losses: Shape (..., n). The result has shape (...) and the same dtype; whole numbers count as float64.
            weights: Non-negative weights of the examples, on any scale, that broadcast with `losses`. Every
                built-in function of the losses takes them; a subclass does if it overrides this method.
        """
        if weights is not None:
            raise NotImplementedError(
                f"{type(self).__name__} takes no example weights: override value(losses, weights), "
                "or repeat each loss in proportion to its weight"
            )
        with torch.no_grad():
            return self(as_losses(losses))

    def holder(self, bound: float) -> tuple[float, float] | None:
        """(L, p) such that |ρ(F) − ρ(F′)| ≤ L‖F − F′‖∞^p for losses in [0, bound], or None if they are not known."""
        return None

    def describe(self) -> str:
        """A few words that say what is measured, such as "mean of the worst 10%"."""
        return type(self).__name__

    def _slopes(self) -> Slopes | None:
        """The gradient in closed form, if there is one. See `slopes_of`."""
        return None

    def _scale(self, epoch: int) -> float | None:
        """What the whole objective is multiplied by in an epoch, if anything. Weight decay is then scaled too."""
        return None


def is_built_in(criterion: Criterion) -> bool:
    """False for a user's subclass of a built-in criterion, which may have changed its formula."""
    return type(criterion).__module__.startswith("criteria.families.")


def slopes_of(criterion: Criterion) -> Slopes | None:
    """None for a criterion whose gradient must come from autograd."""
    if not is_built_in(criterion):
        return None
    return Slopes(of_the_mean) if criterion.is_mean else criterion._slopes()


def require_examples(losses: Tensor) -> None:
    """Raises an error unless `losses` is a tensor of shape (..., n) with n ≥ 1."""
    if not isinstance(losses, Tensor):
        raise TypeError(f"losses must be a torch.Tensor, not a {type(losses).__name__}")
    if losses.ndim == 0:
        raise ValueError(
            "losses must have shape (..., n) with n ≥ 1, not be a single number: compute them with reduction='none'"
        )
    if losses.shape[-1] == 0:
        raise ValueError(f"losses are empty: they must have shape (..., n) with n ≥ 1, not {tuple(losses.shape)}")


def as_losses(losses: Tensor) -> Tensor:
    """Floating-point losses from a tensor, an array or a list. A list becomes float64, not torch's float32."""
    tensor = torch.as_tensor(losses, dtype=None if hasattr(losses, "dtype") else torch.float64)
    require_examples(tensor)
    return tensor if tensor.is_floating_point() else tensor.double()
