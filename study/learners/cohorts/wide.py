"""The forward and backward pass of several MLPs on the same inputs, without autograd.

Hidden values have the shape (examples, members, units), so that all members' units are the channels of one batch
normalisation. Outputs are (members, outputs, examples), whose rows are long enough for a GPU's matrix units. Every
product reads and writes these layouts as they are, so nothing is copied to transpose it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from study.learners.evaluation import Forward
from study.learners.fast.gradients import gathered
from study.learners.fast.mlp import Hidden, Layers

_relu_backward = torch.ops.aten.threshold_backward.grad_input
_norm_backward = torch.ops.aten.native_batch_norm_backward.default


def widened(models: Sequence[nn.Module]) -> tuple[Layers, list[Tensor]]:
    """The layers of all the models, and the parameters among their tensors. The models' own become slices of these."""
    weights = [gathered(same) for same in zip(*(model.parameters() for model in models), strict=True)]
    buffers = [gathered(same) for same in zip(*(model.buffers() for model in models), strict=True)]
    stacked = dict(zip((*models[0].parameters(), *models[0].buffers()), (*weights, *buffers), strict=True))

    def wide(layer: Hidden) -> Hidden:
        fields: dict[str, Any] = {name: stacked[t] for name, t in vars(layer).items() if isinstance(t, Tensor)}
        return replace(layer, **fields)

    own = Layers.of(models[0])
    return Layers(list(map(wide, own.hidden)), stacked[own.weight], stacked[own.bias]), weights


class WideNetwork:
    """Each tensor of `layers` has the members as its first dimension. Products are in `dtype`, as under autocast."""

    def __init__(self, layers: Layers, dtype: torch.dtype) -> None:
        self._layers, self._dtype = layers, dtype
        self._tape: list[tuple[Tensor, ...]] = []

    def forward(self, inputs: Tensor) -> Tensor:
        """In training mode. The outputs are float32."""
        layers, x, self._tape = self._layers, inputs.flatten(1).to(self._dtype), []
        for layer in layers.hidden:
            weight = layer.weight.to(self._dtype)
            z = _product(x, weight).flatten(1)
            scale, shift, mean, variance = map(Tensor.flatten, (layer.scale, layer.shift, layer.mean, layer.variance))
            h, *moments = torch.native_batch_norm(z, scale, shift, mean, variance, True, layer.momentum, layer.eps)
            layer.steps.add_(1)
            self._tape.append((x, weight, z, h.relu_(), *moments))
            x = h.unflatten(1, weight.shape[:2])
        weight = layers.weight.to(self._dtype)
        self._tape.append((x, weight))
        # The bias goes into the product. Added after the rounding to bfloat16, it would reorder close losses.
        return torch.baddbmm(layers.bias.to(self._dtype).unsqueeze(2), weight, _by_member(x, weight).mT).float()

    def backward(self, upstream: Tensor) -> list[Tensor]:
        """From the gradient of the latest outputs to those of the parameters, in the order of the model's."""
        x, above = self._tape.pop()
        gradients, upstream = [upstream.sum(2)], upstream.to(self._dtype)
        gradients.append(torch.bmm(upstream, _by_member(x, above)))
        upstream = upstream.permute(2, 0, 1)
        for layer in reversed(self._layers.hidden):
            x, weight, z, h, *moments = self._tape.pop()
            upstream = _product(upstream, above.mT).flatten(1)
            _relu_backward(upstream, h, 0, grad_input=upstream)
            upstream, of_scale, of_shift = _norm_backward(
                upstream, z, layer.scale.flatten(), None, None, *moments, True, layer.eps, (True, True, True)
            )
            gradients += [of_shift.view_as(layer.shift), of_scale.view_as(layer.scale)]
            upstream, above = upstream.unflatten(1, weight.shape[:2]), weight
            if x.ndim == 2:
                gradients.append(torch.mm(upstream.flatten(1).T, x).view_as(weight))
            else:
                gradients.append(torch.bmm(upstream.permute(1, 2, 0), x.transpose(0, 1)))
        return [gradient.float() for gradient in reversed(gradients)]

    @property
    def width(self) -> int:
        """The most values that one example has in any layer."""
        weights = [*(layer.weight for layer in self._layers.hidden), self._layers.weight]
        return max(weight.shape[0] * weight.shape[1] for weight in weights)

    def folded(self) -> Forward:
        """Evaluation mode in float32, from inputs to (examples, members, outputs)."""
        layers, maps = self._layers, []
        for layer in layers.hidden:
            scale = layer.scale * (layer.variance + layer.eps).rsqrt()
            maps.append((layer.weight * scale.unsqueeze(2), layer.shift - layer.mean * scale))

        def forward(inputs: Tensor) -> Tensor:
            x = inputs.flatten(1)
            for weight, shift in maps:
                if x.ndim == 2:
                    x = torch.addmm(shift.flatten(), x, weight.flatten(0, 1).T).relu_().unflatten(1, shift.shape)
                else:
                    x = _product(x, weight).add_(shift).relu_()
            outputs = torch.baddbmm(layers.bias.unsqueeze(2), layers.weight, _by_member(x, layers.weight).mT)
            return outputs.permute(2, 0, 1)

        return forward


def _product(x: Tensor, weights: Tensor) -> Tensor:
    """Gives (examples, members, units), from inputs that all members share or that each has for itself."""
    if x.ndim == 2:
        return torch.unflatten(torch.mm(x, weights.flatten(0, 1).T), 1, weights.shape[:2])
    result = x.new_empty(len(x), *weights.shape[:2])
    torch.bmm(x.transpose(0, 1), weights.mT, out=result.transpose(0, 1))
    return result


def _by_member(x: Tensor, weights: Tensor) -> Tensor:
    return x.expand(len(weights), -1, -1) if x.ndim == 2 else x.transpose(0, 1)
