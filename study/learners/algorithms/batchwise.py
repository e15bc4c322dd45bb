"""Algorithms that change what a batch's losses are, and need neither groups nor an earlier training."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from criteria.parameters import whole, within
from study.learners.algorithm import Algorithm, Batch


class Plain(Algorithm):
    """The usual step. It stands in for the default learner under an optimizer or an average that this lacks."""

    uses = ()

    def update(self, batch: Batch) -> None:
        self.minimize(lambda: self.criterion(self.loss(self.model(batch.inputs), batch.labels)))


class Mixup(Algorithm):
    """Trains on mixtures of two examples, against the same mixture of their two losses.

    Args:
        alpha: Each batch is mixed with a permutation of itself by λ ~ Beta(alpha, alpha).

    Source: Zhang et al. (2018).
    """

    uses = ()

    def __init__(self, alpha: float = 0.2) -> None:
        super().__init__()
        self.alpha = within("alpha", alpha, "(0, inf)")

    def update(self, batch: Batch) -> None:
        inputs, labels = _numbers(batch, "mixup"), batch.labels
        share = float(torch.distributions.Beta(self.alpha, self.alpha).sample())
        other = torch.randperm(len(labels), device=self.device)
        mixed = share * inputs + (1 - share) * inputs[other]

        def objective() -> Tensor:
            outputs = self.model(mixed)
            return self.criterion(share * self.loss(outputs, labels) + (1 - share) * self.loss(outputs, labels[other]))

        self.minimize(objective)


class ARL(Algorithm):
    """Adversarially reweighted learning: an adversary, which sees inputs and labels, weights the losses upwards.

        weight = 1 + sigmoid(a) / (the batch's mean of sigmoid(a)), for the adversary's output a

    Args:
        adversary_lr: The step size of the adversary's Adagrad.
        adversary_width: The size of its hidden layer, which has no activation.
        warmup_steps: The first steps, in which every weight is 1.

    Source: Lahoti et al. (2020).
    """

    uses = ()

    def __init__(self, adversary_lr: float = 2.0, adversary_width: int = 32, warmup_steps: int = 250) -> None:
        super().__init__()
        self.lr = within("adversary_lr", adversary_lr, "(0, inf)")
        self.width = int(within("adversary_width", adversary_width, "[1, inf)"))
        self.warmup_steps, self.steps = whole("warmup_steps", warmup_steps), 0

    def setup(self) -> None:
        seen = math.prod(self.input_shape) + self.num_outputs
        self.adversary = nn.Sequential(nn.Linear(seen, self.width), nn.Linear(self.width, 1))
        self.ascent = torch.optim.Adagrad(
            self.adversary.to(self.device).parameters(), self.lr, initial_accumulator_value=0.1, maximize=True
        )

    def update(self, batch: Batch) -> None:
        self.steps += 1
        is_warm, latest = self.steps > self.warmup_steps, list[Tensor]()
        weights = self._weights(batch) if is_warm else torch.ones((), device=self.device)

        def objective() -> Tensor:
            latest.append(self.loss(self.model(batch.inputs), batch.labels))
            return self.criterion(weights.detach() * latest[-1])

        self.minimize(objective)
        if is_warm:
            self.ascent.zero_grad()
            (weights * latest[0].detach()).mean().backward()
            self.ascent.step()

    def _weights(self, batch: Batch) -> Tensor:
        labels = batch.labels
        labels = labels if labels.is_floating_point() else functional.one_hot(labels, self.num_outputs)
        scores: Tensor = self.adversary(torch.cat([_numbers(batch, "arl").flatten(1), labels], 1))
        scores = scores.float().sigmoid().squeeze(1)
        return 1 + scores / scores.mean().clamp(min=1e-4)


def _numbers(batch: Batch, name: str) -> Tensor:
    if not (isinstance(batch.inputs, Tensor) and batch.inputs.is_floating_point()):
        raise ValueError(f"{name} needs inputs that are one tensor of quantities, and not tokens or a dict")
    return batch.inputs
