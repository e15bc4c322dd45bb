"""The built-in MLP with its arithmetic written out.

Autograd's bookkeeping takes most of a small model's step, and allocating its buffers a tenth of a large model's. The
last layer has the classes as rows, because a product or a softmax with ten columns wastes most of each vector register.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from study.data.batches import Batch
from study.learners import evaluation
from study.learners.extras import Extras
from study.learners.fast import gradients, products
from study.learners.fast.paths import DIRECT_BF16, ONEDNN
from study.learners.losses import Loss

Product = Callable[[Tensor, Tensor], Tensor]

_relu_backward = torch.ops.aten.threshold_backward.grad_input
_norm_backward = torch.ops.aten.native_batch_norm_backward.default


@dataclass(frozen=True)
class Norm:
    """One batch normalisation, which may be that of several models side by side."""

    scale: Tensor
    shift: Tensor
    mean: Tensor
    variance: Tensor
    steps: Tensor
    momentum: float
    eps: float

    @classmethod
    def of(cls, module: nn.BatchNorm1d, instead: Callable[[Tensor], Tensor] = lambda own: own) -> Self:
        """`instead` gives the tensor to use for each of the module's own."""
        scale, shift, mean, variance, steps = map(instead, (*module.parameters(), *module.buffers()))
        assert module.momentum is not None
        return cls(scale, shift, mean, variance, steps, module.momentum, module.eps)

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """In training mode. Returns the outputs, and the batch's two moments, which `backward` takes."""
        self.steps.add_(1)
        return torch.native_batch_norm(
            z, self.scale, self.shift, self.mean, self.variance, True, self.momentum, self.eps
        )

    def backward(self, upstream: Tensor, z: Tensor, moments: Sequence[Tensor]) -> Sequence[Tensor]:
        """The gradients of `z`, the scale and the shift."""
        found: Sequence[Tensor] = _norm_backward(
            upstream, z, self.scale, None, None, *moments, True, self.eps, (True, True, True)
        )
        return found

    def folded(self) -> tuple[Tensor, Tensor]:
        """The factor and the bias of each channel in evaluation mode."""
        factor = self.scale * (self.variance + self.eps).rsqrt()
        return factor, self.shift - self.mean * factor


@dataclass(frozen=True)
class Hidden:
    weight: Tensor
    norm: Norm


@dataclass(frozen=True)
class Layers:
    hidden: list[Hidden]
    weight: Tensor
    bias: Tensor

    @classmethod
    def of(cls, model: nn.Module) -> Self:
        parts: list[Any] = list(model.children())
        hidden = [Hidden(linear.weight, Norm.of(bn)) for linear, bn in zip(parts[1:-1:3], parts[2:-1:3], strict=True)]
        return cls(hidden, parts[-1].weight, parts[-1].bias)


class Direct:
    """The forward and backward pass without autograd. A `loss` of None means plain cross-entropy."""

    def __init__(
        self,
        model: nn.Module,
        loss_gradient: gradients.LossGradient,
        loss: Loss | None,
        extras: Extras,
        paths: Collection[str],
    ) -> None:
        self._layers, self._loss, self._extras = Layers.of(model), loss, extras
        self._loss_gradient = loss_gradient
        self._products = [_product(layer.weight, paths) for layer in self._layers.hidden]
        self._gradients = [torch.empty_like(layer.weight) for layer in self._layers.hidden]

    @torch.no_grad()
    def backward(self, batch: Batch) -> Tensor:
        """Sets every gradient. Returns a number that is finite only if the objective is."""
        layers, x, tape = self._layers, batch.inputs.flatten(1), []
        for layer, product in zip(layers.hidden, self._products, strict=True):
            z = product(x, layer.weight.T)
            h, *moments = layer.norm.forward(z)
            tape.append((x, z, h.relu_(), moments))
            x = h
        outputs = torch.addmm(layers.bias.unsqueeze(1), layers.weight, x.T)
        objective, upstream = self._objective(outputs, batch)
        layers.weight.grad, layers.bias.grad = torch.mm(upstream, x), upstream.sum(1)
        upstream = torch.mm(upstream.T, layers.weight) if tape else upstream
        for layer, product, buffer in reversed(list(zip(layers.hidden, self._products, self._gradients, strict=True))):
            x, z, h, moments = tape.pop()
            _relu_backward(upstream, h, 0, grad_input=upstream)
            upstream, layer.norm.scale.grad, layer.norm.shift.grad = layer.norm.backward(upstream, z, moments)
            layer.weight.grad = torch.mm(upstream.T, x, out=buffer) if product is torch.mm else product(upstream.T, x)
            upstream = product(upstream, layer.weight) if tape else upstream
        return objective

    def _objective(self, outputs: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """The objective, and its gradient with respect to `outputs`, which have a column for each example."""
        if (loss := self._loss) is not None:
            objective, upstream = gradients.differentiate(
                lambda rows: self._loss_gradient.surrogate(loss(rows, batch.labels), **self._extras.of(batch, rows)),
                outputs.T.contiguous(),
            )
            return objective, upstream.T
        logs, picked = outputs.log_softmax(0), batch.labels.unsqueeze(0)
        losses = logs.gather(0, picked).neg_().squeeze(0)
        objective, shares = self._loss_gradient(losses, **self._extras.of(batch))
        return objective, logs.exp_().mul_(shares).scatter_add_(0, picked, shares.neg().unsqueeze(0))


def folded(model: nn.Module, paths: Collection[str], rows: int) -> evaluation.Forward:
    """The model in evaluation mode, with each batch normalisation folded into the weights before it.

    No chunk may have more than `rows` examples.
    """
    layers, maps = Layers.of(model), []
    for layer in layers.hidden:
        factor, bias = layer.norm.folded()
        relu_layer = products.relu_layer if ONEDNN in paths and products.is_large(layer.weight) else _relu_layer
        maps.append(relu_layer(layer.weight * factor.unsqueeze(1), bias, rows))

    def forward(inputs: Tensor) -> Tensor:
        x = inputs.flatten(1)
        for hidden in maps:
            x = hidden(x)
        return torch.addmm(layers.bias.unsqueeze(1), layers.weight, x.T).T

    return forward


def _relu_layer(weight: Tensor, bias: Tensor, rows: int) -> evaluation.Forward:
    matrix, buffer = weight.T.contiguous(), weight.new_empty(rows, len(weight))
    return lambda x: torch.mm(x, matrix, out=buffer[: len(x)]).add_(bias).relu_()


def _product(weight: Tensor, paths: Collection[str]) -> Product:
    if DIRECT_BF16 in paths:
        return products.bfloat16
    return products.onednn if ONEDNN in paths and products.is_large(weight) else torch.mm
