"""The forward and backward pass of several MLPs on the same inputs, without autograd.

Hidden values have the shape (examples, members, units), so that all members' units are the channels of one batch
normalisation. Outputs are (members, outputs, examples), whose rows are long enough for a GPU's matrix units. Every
product reads and writes these layouts as they are, so nothing is copied to transpose it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from study.learners.evaluation import Forward
from study.learners.fast.gradients import gathered
from study.learners.fast.mlp import Norm

_relu_backward = torch.ops.aten.threshold_backward.grad_input


@dataclass(frozen=True)
class _Layer:
    """A linear map for each member. It has either a bias or a normalisation."""

    weight: Tensor
    bias: Tensor | None
    norm: Norm | None = None  # its channels are the units of all the members


class WideNetwork:
    """Of models that are all the same `mlp` or `plain_mlp`. Products are in `dtype`, as under autocast.

    `weights` are the parameters, with the members as their first dimension. The models' own become slices of these.
    """

    def __init__(self, models: Sequence[nn.Module], dtype: torch.dtype) -> None:
        self.weights = [gathered(same) for same in zip(*(model.parameters() for model in models), strict=True)]
        buffers = [gathered(same) for same in zip(*(model.buffers() for model in models), strict=True)]
        stacked = dict(zip((*models[0].parameters(), *models[0].buffers()), (*self.weights, *buffers), strict=True))
        layers: list[_Layer] = []
        for part in models[0].children():
            if isinstance(part, nn.Linear):
                layers.append(_Layer(stacked[part.weight], stacked.get(part.bias)))
            elif isinstance(part, nn.BatchNorm1d):
                layers[-1] = replace(layers[-1], norm=Norm.of(part, lambda own: stacked[own].flatten()))
        *self._hidden, self._last = layers
        self._has_single_output = isinstance(part, nn.ZeroPad1d)
        self._dtype = dtype
        self._tape: list[tuple[Tensor, ...]] = []

    def forward(self, inputs: Tensor) -> Tensor:
        """In training mode. The outputs are float32."""
        x, self._tape = inputs.flatten(1).to(self._dtype), []
        for layer in self._hidden:
            weight = layer.weight.to(self._dtype)
            h = z = _product(x, weight, layer.bias).flatten(1)
            moments: list[Tensor] = []
            if layer.norm:
                h, *moments = layer.norm.forward(z)
            self._tape.append((x, weight, z, h.relu_(), *moments))
            x = h.unflatten(1, weight.shape[:2])
        weight = self._last.weight.to(self._dtype)
        self._tape.append((x, weight))
        return self._outputs(x, weight).float()

    def backward(self, upstream: Tensor) -> list[Tensor]:
        """From the gradient of the latest outputs to those of the `weights`."""
        x, above = self._tape.pop()
        upstream = upstream[:, 1:] if self._has_single_output else upstream
        gradients, upstream = [upstream.sum(2)], upstream.to(self._dtype)
        gradients.append(torch.bmm(upstream, _by_member(x, above)))
        upstream = upstream.permute(2, 0, 1)
        for layer in reversed(self._hidden):
            x, weight, z, h, *moments = self._tape.pop()
            upstream, units = _product(upstream, above.mT).flatten(1), weight.shape[:2]
            _relu_backward(upstream, h, 0, grad_input=upstream)
            if layer.norm:
                upstream, of_scale, of_shift = layer.norm.backward(upstream, z, moments)
                gradients += [of_shift.view(units), of_scale.view(units)]
            else:
                gradients.append(upstream.sum(0).view(units))
            upstream, above = upstream.unflatten(1, units), weight
            if x.ndim == 2:
                gradients.append(torch.mm(upstream.flatten(1).T, x).view_as(weight))
            else:
                gradients.append(torch.bmm(upstream.permute(1, 2, 0), x.transpose(0, 1)))
        return [gradient.float() for gradient in reversed(gradients)]

    @property
    def width(self) -> int:
        """The most values that one example has in any layer."""
        return max(layer.weight.shape[:2].numel() for layer in (*self._hidden, self._last))

    def folded(self) -> Forward:
        """Evaluation mode in float32, from inputs to (examples, members, outputs)."""
        maps = list(map(_folded, self._hidden))

        def forward(inputs: Tensor) -> Tensor:
            x = inputs.flatten(1)
            for layer in maps:
                x = _product(x, layer.weight, layer.bias).relu_()
            return self._outputs(x, self._last.weight).permute(2, 0, 1)

        return forward

    def _outputs(self, x: Tensor, weight: Tensor) -> Tensor:
        assert self._last.bias is not None
        # The bias goes into the product. Added after the rounding to bfloat16, it would reorder close losses.
        outputs = torch.baddbmm(self._last.bias.to(x.dtype).unsqueeze(2), weight, _by_member(x, weight).mT)
        return functional.pad(outputs, (0, 0, 1, 0)) if self._has_single_output else outputs


def _folded(layer: _Layer) -> _Layer:
    """The same map in evaluation mode, with a bias in place of a normalisation."""
    if layer.norm is None:
        return layer
    (factor, bias), units = layer.norm.folded(), layer.weight.shape[:2]
    return _Layer(layer.weight * factor.view(*units, 1), bias.view(units))


def _product(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """Gives (examples, members, units), from inputs that all members share or that each has for itself."""
    if x.ndim == 2:
        matrix = weights.flatten(0, 1).T
        flat = torch.mm(x, matrix) if bias is None else torch.addmm(bias.to(x.dtype).flatten(), x, matrix)
        return torch.unflatten(flat, 1, weights.shape[:2])
    result = x.new_empty(len(x), *weights.shape[:2])
    if bias is None:
        torch.bmm(x.transpose(0, 1), weights.mT, out=result.transpose(0, 1))
    else:
        torch.baddbmm(bias.to(x.dtype).unsqueeze(1), x.transpose(0, 1), weights.mT, out=result.transpose(0, 1))
    return result


def _by_member(x: Tensor, weights: Tensor) -> Tensor:
    return x.expand(len(weights), -1, -1) if x.ndim == 2 else x.transpose(0, 1)
