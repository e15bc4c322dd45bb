"""Optimizers on torch's fused kernels, and the schedule of their step size.

They call the kernels and not torch.optim's classes, whose constructor imports the compiler (seconds, in every
worker) and whose bookkeeping is a fifth of a small model's step.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from study.learners.evaluation import total_norm

STEPS = "steps"  # the part of Adam's state that is one count for a whole tensor
_ONE = torch.ones((), dtype=torch.float32, device="cpu")


@dataclass(frozen=True)
class Schedule:
    """How the step size changes from epoch to epoch. The fields are keys of the study file's `optimizer`."""

    schedule: str = "constant"
    warmup: int = 0
    milestones: Sequence[int] = ()
    factor: float = 0.1

    @classmethod
    def take(cls, parameters: Mapping[str, Any]) -> tuple[Self, dict[str, Any]]:
        """The schedule in an optimizer's parameters, and the rest of them."""
        rest = dict(parameters)
        return cls(**{field.name: rest.pop(field.name) for field in fields(cls) if field.name in rest}), rest

    @property
    def depends_on_length(self) -> bool:
        return self.schedule in ("cosine", "linear")

    def scale(self, epoch: int, epochs: int) -> float:
        """The share of the full step size in an epoch, counted from 1. It is never zero."""
        if epoch <= self.warmup:
            return epoch / (self.warmup + 1)
        if self.depends_on_length:
            done = (epoch - 1 - self.warmup) / max(1, epochs - self.warmup)
            return (1 + math.cos(math.pi * done)) / 2 if self.schedule == "cosine" else 1 - done
        return self.factor ** sum(epoch > milestone for milestone in self.milestones)


@dataclass(frozen=True)
class Tensors:
    """What an optimizer works on."""

    weights: Sequence[Tensor]
    others: Sequence[Tensor] = ()  # the criterion's parameters
    idle: Sequence[Tensor] = ()  # weights whose gradient is zero, and is never computed
    buffers: Sequence[Tensor] = ()  # what a forward pass changes


class Variable(NamedTuple):
    """A tensor that is stepped, with the optimizer's state for it."""

    tensor: Tensor
    state: dict[str, Tensor]
    is_weight: bool


class Optimizer:
    """Steps the model's weights and the criterion's parameters together. Noise and decay go to the weights alone."""

    calls_backward = False  # whether its step takes further gradients

    def __init__(self, tensors: Tensors, *, lr: float, weight_decay: float = 0.0, noise: float = 0.0) -> None:
        self._idle = list(tensors.idle) if weight_decay or noise else []  # only decay and noise can change them
        self._weights = [*tensors.weights, *self._idle]
        self._parameters = [*self._weights, *tensors.others]
        self._full_lr, self._decay = lr, weight_decay
        self._deviation = noise / math.sqrt(max(1, sum(weight.numel() for weight in self._weights)))
        # A tensor on a GPU, because a CUDA graph would freeze a Python number, but reads a tensor at each replay.
        self._lr: Any = self._weights[0].new_full((), lr).float() if self._weights and self._weights[0].is_cuda else lr
        self._scaled_decay: Tensor | None = None
        self._state: dict[str, list[Tensor]] = {}

    def state(self) -> dict[str, Tensor]:
        """The live tensors: copying into them restores the optimizer."""
        return {f"{name}.{index}": tensor for name, each in self._state.items() for index, tensor in enumerate(each)}

    def scale_lr(self, scale: float) -> None:
        if isinstance(self._lr, Tensor):
            self._lr.fill_(self._full_lr * scale)
        else:
            self._lr = self._full_lr * scale

    def scale_decay(self, scale: float) -> None:
        """For a criterion that scales the whole objective, of which the decay's penalty is a part."""
        if self._decay:
            kept = self._weights[0].new_empty(()) if self._scaled_decay is None else self._scaled_decay
            self._scaled_decay = kept.fill_(self._decay * scale)

    def variable(self, parameter: Tensor) -> Variable:
        return next(each for each in self._variables if each.tensor is parameter)

    def step(self, backward: Callable[[], object]) -> None:
        """Applies the gradients, then clears them. `backward` computes the batch's gradient again."""
        for weight in self._idle:
            weight.grad = torch.zeros_like(weight)
        self.apply(self._variables)

    @torch.no_grad()
    def apply(self, variables: Sequence[Variable]) -> None:
        """A step with this optimizer's present settings. A stack passes the variables of several trainings."""
        groups: dict[tuple[float, torch.dtype], list[Variable]] = {}  # a kernel takes one decay and one type
        for each in variables:
            if (gradient := each.tensor.grad) is None:
                continue
            if each.is_weight and self._deviation:
                gradient.add_(torch.randn_like(each.tensor), alpha=self._deviation)
            if each.is_weight and self._scaled_decay is not None:  # the fused kernels take no tensor for it
                gradient.addcmul_(each.tensor, self._scaled_decay)
            decay = self._decay if each.is_weight and self._scaled_decay is None else 0.0
            groups.setdefault((decay, gradient.dtype), []).append(each)
        for (decay, _), group in groups.items():
            parameters = [each.tensor for each in group]
            state = {name: [each.state[name] for each in group] for name in self._state}
            self._update(parameters, [parameter.grad for parameter in parameters], state, decay)
            for parameter in parameters:
                parameter.grad = None

    @cached_property
    def _variables(self) -> list[Variable]:
        return [
            Variable(parameter, {name: each[index] for name, each in self._state.items()}, index < len(self._weights))
            for index, parameter in enumerate(self._parameters)
        ]

    def _zeros(self) -> list[Tensor]:
        return [torch.zeros_like(parameter) for parameter in self._parameters]

    def _update(self, parameters: list[Tensor], gradients: list[Any], state: dict[str, Any], decay: float) -> None:
        raise NotImplementedError


class Sgd(Optimizer):
    def __init__(self, tensors: Tensors, *, momentum: float, nesterov: bool = False, **common: float) -> None:
        super().__init__(tensors, **common)
        self._momentum, self._nesterov = momentum, nesterov
        if momentum:
            self._state["velocity"] = self._zeros()  # zeros give the same first step as torch.optim.SGD

    def _update(self, parameters: list[Tensor], gradients: list[Any], state: dict[str, Any], decay: float) -> None:
        torch._fused_sgd_(
            parameters,
            gradients,
            state.get("velocity", []),
            lr=self._lr,
            momentum=self._momentum,
            weight_decay=decay,
            dampening=0.0,
            nesterov=self._nesterov,
            maximize=False,
            is_first_step=False,
        )


class Sam(Sgd):
    """Sharpness-aware minimisation: SGD with the gradient taken `rho` uphill of the weights."""

    calls_backward = True

    def __init__(self, tensors: Tensors, *, rho: float, **sgd: Any) -> None:
        super().__init__(tensors, **sgd)
        self._rho, self._tensors = rho, tensors

    def step(self, backward: Callable[[], object]) -> None:
        look_ahead(self._tensors, self._rho, backward)
        super().step(backward)


@torch.no_grad()
def look_ahead(tensors: Tensors, rho: float, backward: Callable[[], object]) -> None:
    """Replaces the gradient with the one that `backward` computes `rho` uphill of the weights."""
    moved = [(weight, weight.grad) for weight in tensors.weights if weight.grad is not None]
    # Running statistics must see each batch once, at the true weights, so they are restored too.
    kept = [(tensor, tensor.clone()) for tensor in (*(weight for weight, _ in moved), *tensors.buffers)]
    reach = rho / (total_norm(gradient for _, gradient in moved) + 1e-12)
    for weight, gradient in moved:
        weight.addcmul_(gradient, reach)
    for parameter in (*tensors.weights, *tensors.others):
        parameter.grad = None
    with torch.enable_grad():
        backward()
    for tensor, before in kept:
        tensor.copy_(before)


class Adam(Optimizer):
    _is_decoupled = False

    def __init__(self, tensors: Tensors, *, beta1: float, beta2: float, eps: float, **common: float) -> None:
        super().__init__(tensors, **common)
        self._settings: dict[str, Any] = {"beta1": beta1, "beta2": beta2, "eps": eps}
        steps = [torch.zeros((), device=parameter.device) for parameter in self._parameters]
        self._state = {"mean": self._zeros(), "square": self._zeros(), STEPS: steps}

    def scale_decay(self, scale: float) -> None:
        if not self._is_decoupled:
            super().scale_decay(scale)

    def _update(self, parameters: list[Tensor], gradients: list[Any], state: dict[str, Any], decay: float) -> None:
        ones: Any = [_ONE] * len(parameters) if parameters[0].is_cpu else 1  # a CPU would make a tensor of each 1
        torch._foreach_add_(state[STEPS], ones)
        (torch._fused_adamw_ if self._is_decoupled else torch._fused_adam_)(
            parameters,
            gradients,
            state["mean"],
            state["square"],
            [],
            state[STEPS],
            lr=self._lr,
            weight_decay=decay,
            amsgrad=False,
            maximize=False,
            **self._settings,
        )


class AdamW(Adam):
    _is_decoupled = True


OPTIMIZERS: dict[str, type[Optimizer]] = {"sgd": Sgd, "sam": Sam, "adam": Adam, "adamw": AdamW}
