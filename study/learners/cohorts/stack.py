"""One seed's MLPs as one wide network: they see the same batches, so each layer of them all is one product."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from study.learners.cohorts.streams import Streams
from study.learners.fast.gradients import LossGradient
from study.learners.fast.mlp import Hidden, Layers
from study.learners.training import Training

_STREAMS = 16


class Stack:
    """The path `stacked`, which only stored trainings take. New ones get a `BatchedStack`.

    The members' tensors become slices of the stack's. Each keeps its own criterion, optimizer and evaluation.
    """

    def __init__(self, members: Sequence[Training]) -> None:
        self._members = members
        self._loss_gradients = [LossGradient(member.criterion, member.device) for member in members]
        self._streams = Streams(members[0].device, min(_STREAMS, len(members)))
        self._owned = [list(member.model.parameters()) for member in members]
        self._layers, weights = widened(members)
        self._parameters = [weight.requires_grad_() for weight in weights]

    def step(self, sample: Tensor) -> None:
        first, count = self._members[0], len(self._members)
        x, y, *_ = batch = first.batch(sample)
        with first.autocast():
            outputs = self._forward(x.flatten(1))
        losses = first.loss(outputs.float().flatten(0, 1), y.expand(count, *y.shape).flatten(0, 1)).view(count, -1)
        values, shares, objectives = losses.detach(), torch.empty_like(losses), losses.new_empty(count)

        @torch.no_grad()
        def differentiate(index: int) -> None:
            objective, upstream = self._loss_gradients[index](values[index], **self._members[index].extras.of(batch))
            objectives[index].copy_(objective)
            shares[index].copy_(upstream)

        self._streams.run([partial(differentiate, index) for index in range(count)])
        gradients = [gradient.contiguous() for gradient in torch.autograd.grad(losses, self._parameters, shares)]

        def update(index: int) -> None:
            for parameter, gradient in zip(self._owned[index], gradients, strict=True):
                parameter.grad = gradient[index]
            self._members[index].tally(objectives[index])
            self._members[index].update()

        self._streams.run([partial(update, index) for index in range(count)])

    def _forward(self, x: Tensor) -> Tensor:
        """From (examples, features) to (members, examples, outputs)."""
        for layer in self._layers.hidden:
            # Side by side, the members' units are the channels of one batch normalisation.
            mean, variance, scale, shift = map(Tensor.flatten, (layer.mean, layer.variance, layer.scale, layer.shift))
            z = _product(x, layer.weight).flatten(1)
            z = functional.batch_norm(z, mean, variance, scale, shift, True, layer.momentum, layer.eps)
            layer.steps.add_(1)
            x = z.relu_().unflatten(1, (len(self._members), -1))
        return (_product(x, self._layers.weight) + self._layers.bias).transpose(0, 1)


def _product(x: Tensor, weights: Tensor) -> Tensor:
    """Gives (examples, members, units), from inputs that all members share or that each has for itself."""
    if x.ndim == 2:
        return torch.mm(x, weights.flatten(0, 1).T).view(len(x), *weights.shape[:2])
    return torch.bmm(weights, x.permute(1, 2, 0)).permute(2, 0, 1)


def widened(members: Sequence[Training]) -> tuple[Layers, list[Tensor]]:
    """The layers of all the members' models, and the parameters among their tensors."""
    weights = [gathered(same) for same in zip(*(member.model.parameters() for member in members), strict=True)]
    buffers = [gathered(same) for same in zip(*(member.model.buffers() for member in members), strict=True)]
    first = members[0].model
    stacked = dict(zip((*first.parameters(), *first.buffers()), (*weights, *buffers), strict=True))

    def wide(layer: Hidden) -> Hidden:
        fields: dict[str, Any] = {name: stacked[t] for name, t in vars(layer).items() if isinstance(t, Tensor)}
        return replace(layer, **fields)

    own = Layers.of(first)
    return Layers(list(map(wide, own.hidden)), stacked[own.weight], stacked[own.bias]), weights


def gathered(tensors: Sequence[Tensor]) -> Tensor:
    """Stacks the tensors, which from then on are slices of the result."""
    stacked = torch.stack([tensor.detach() for tensor in tensors])
    for tensor, part in zip(tensors, stacked.detach(), strict=True):
        tensor.data = part
    return stacked
