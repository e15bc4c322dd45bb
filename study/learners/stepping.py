"""The study file's `optimizer` as one of torch's own classes, and its `average`. Algorithms train with these."""

import inspect
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from study.core.specification import Specification
from study.data.batches import Inputs
from study.learners.evaluation import total_norm
from study.learners.optimizers import Schedule, Tensors, look_ahead
from study.plugins import resolve

_TORCHS = {"sgd": "SGD", "sam": "SGD", "adam": "Adam", "adamw": "AdamW"}


class Stepper:
    """It adds the study's own keys to `optimizer`: the schedule, `noise` and `sam`. `on_gradient` gets each norm."""

    def __init__(
        self, specification: Specification, tensors: Tensors, on_gradient: Callable[[Tensor], object] | None
    ) -> None:
        kind, arguments = resolve(specification.optimizer, specification.plugins, _by_name)
        self._schedule, arguments = Schedule.take(arguments)
        noise, self._rho = arguments.pop("noise", 0.0), arguments.pop("sam", 0.0)
        if specification.optimizer.name in _TORCHS:
            self._rho = arguments.pop("rho", self._rho)
            betas = {"betas": (arguments.pop("beta1"), arguments.pop("beta2"))} if "beta1" in arguments else {}
            arguments |= betas | {"fused": True}
        self._tensors, self._on_gradient = tensors, on_gradient
        self._deviation = noise / math.sqrt(max(1, sum(weight.numel() for weight in tensors.weights)))
        if tensors.others and arguments.get("weight_decay"):  # which never applies to a criterion's parameters
            groups: Any = [{"params": list(tensors.weights)}, {"params": list(tensors.others), "weight_decay": 0.0}]
        else:
            groups = [*tensors.weights, *tensors.others]
        self.optimizer: torch.optim.Optimizer = kind(groups, **arguments)
        if not isinstance(self.optimizer, torch.optim.Optimizer):
            raise TypeError(f"{specification.optimizer.name} must give a torch.optim.Optimizer")
        closure = inspect.signature(self.optimizer.step).parameters.get("closure")
        self._takes_closure = closure is not None
        self._needs_closure = bool(self._rho) or (closure is not None and closure.default is closure.empty)
        if self._needs_closure or not self._takes_closure or noise or on_gradient:
            self.optimizer.register_step_pre_hook(self._before_step)

    def begin_epoch(self, epoch: int, epochs: int, scale_of_decay: float | None) -> None:
        """Under a constant schedule the step size is left alone, so that an algorithm may set it."""
        for group in self.optimizer.param_groups:
            if self._schedule != Schedule():
                group["lr"] = group.setdefault("full_lr", group["lr"]) * self._schedule.scale(epoch, epochs)
            is_coupled = group.get("weight_decay") and not group.get("decoupled_weight_decay")
            if scale_of_decay is not None and is_coupled:
                group["weight_decay"] = group.setdefault("full_decay", group["weight_decay"]) * scale_of_decay

    def _before_step(self, optimizer: Any, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        closure = named.get("closure") or next(iter(given[1:]), None)
        if closure is None:
            if self._needs_closure:
                raise TypeError(
                    "this optimizer computes the gradient more than once in a step. In place of zero_grad, backward "
                    "and step, call self.minimize(objective), with a function that returns the batch's objective"
                )
            self._finish_gradient()
            return None

        def whole() -> Any:
            value = closure()
            if self._rho:
                look_ahead(self._tensors, self._rho, closure)
            self._finish_gradient()
            return value

        if self._takes_closure:
            return (optimizer, whole), {}
        whole()
        return (optimizer,), {}

    @torch.no_grad()
    def _finish_gradient(self) -> None:
        gradients = [weight.grad for weight in self._tensors.weights if weight.grad is not None]
        if self._on_gradient and gradients:
            self._on_gradient(total_norm(gradients))
        for gradient in gradients if self._deviation else ():
            gradient.add_(torch.randn_like(gradient), alpha=self._deviation)


def _by_name(name: str) -> Any:
    return getattr(torch.optim, _TORCHS[name])


class Average(nn.Module):
    """A running mean of a model's weights. Between epochs the model has the mean, and this has the trained weights.

    `ema` weights the steps so far by powers of its value. These weights add up to 1, so the random start has no share.
    `swa` is the plain mean over the ends of the epochs from its value on.
    """

    count: Tensor

    def __init__(self, model: nn.Module, kind: str, value: float) -> None:
        super().__init__()
        self._models = [model]  # in a list, so that it is no part of this module's state
        self._decay, self._start = (value, 0.0) if kind == "ema" else (0.0, value)
        self._live = [*(weight for weight in model.parameters() if weight.requires_grad), *model.buffers()]
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        for number, tensor in enumerate(self._live):
            self.register_buffer(str(number), tensor.detach().clone())
        self._others = list(self.buffers())[1:]

    def begin_epoch(self) -> None:
        if self.count:
            self._swap()

    def after_step(self) -> None:
        if not self._start:
            self._add((1 - self._decay) / (1 - self._decay ** (int(self.count) + 1)))

    def end_epoch(self, epoch: int, inputs: Iterable[Inputs] | None) -> None:
        """Under `swa`, batch normalisation takes its statistics from `inputs`, as the mean weights have others."""
        if self._start and epoch >= self._start:
            self._add(1 / (int(self.count) + 1))
        if self.count:
            self._swap()
            if self._start and inputs is not None:
                torch.optim.swa_utils.update_bn(inputs, self._models[0])

    @torch.no_grad()
    def _add(self, share: float) -> None:
        self.count += 1
        for mean, live in zip(self._others, self._live, strict=True):
            mean.lerp_(live, share) if mean.is_floating_point() else mean.copy_(live)

    @torch.no_grad()
    def _swap(self) -> None:
        for other, live in zip(self._others, self._live, strict=True):
            before = live.clone()
            live.copy_(other)
            other.copy_(before)
