"""The objective of a linear model under a convex criterion, which has one optimum to compare optimizers with."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from criteria import Criterion
from criteria.extras import required_by
from study.learners.losses import Loss


def obstacle(model: nn.Module, criterion: Criterion) -> str:
    """What is needed and lacking, or nothing."""
    if [type(layer) for layer in model.modules()] != [nn.Sequential, nn.Flatten, nn.Linear]:
        return "a linear model: write model: linear"
    if required_by(criterion) or not (criterion.is_mean or (criterion.convex and criterion.monotone)):
        return "a convex and monotone criterion of the losses alone, such as mean, cvar, extremile or esrm"
    return ""


def objective(
    model: nn.Module, criterion: Criterion, loss: Loss, inputs: Iterable[Tensor], labels: Tensor, decay: float
) -> Tensor:
    """In float64, so that a distance of 1e-9 from the optimum shows."""
    weights = [each.double() for each in model.parameters()]
    outputs = torch.cat([functional.linear(x.flatten(1).double(), *weights) for x in inputs])
    return criterion.value(loss(outputs, widened(labels))) + decay / 2 * sum(each.square().sum() for each in weights)


def widened(labels: Tensor) -> Tensor:
    """A regression's loss has the type of its labels."""
    return labels.double() if labels.is_floating_point() else labels
