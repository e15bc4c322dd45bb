"""Algorithms that look for what holds in every group. Only the groups that a batch has take part in its step."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from criteria.parameters import within
from study.learners.algorithm import Algorithm, Batch


class CORAL(Algorithm):
    """Correlation alignment: a penalty on how the groups differ in what the last layer is given.

        criterion + penalty · mean over pairs of groups of [mean (μ − μ′)² + mean (C − C′)²]

    μ and C are a group's mean and sample covariance. A group with one example in the batch is left out of the penalty.

    Args:
        penalty: At least 0.

    Source: Sun and Saenko (2016), with the term of the means that Gulrajani and Lopez-Paz (2021) added.
    """

    uses = ("groups",)

    def __init__(self, penalty: float = 1.0) -> None:
        super().__init__()
        self.penalty = within("penalty", penalty, "[0, inf)")

    def setup(self) -> None:
        _require_features(self, "coral")

    def update(self, batch: Batch) -> None:
        groups = [rows for rows in _members(batch) if len(rows) > 1]

        def objective() -> Tensor:
            features, outputs = self.features(batch.inputs)
            moments = [(features[rows].mean(0), features[rows].T.cov()) for rows in groups]
            gaps = [
                (mean - other_mean).square().mean() + (covariance - other_covariance).square().mean()
                for (mean, covariance), (other_mean, other_covariance) in itertools.combinations(moments, 2)
            ]
            return self.criterion(self.loss(outputs, batch.labels)) + self.penalty * sum(gaps) / max(1, len(gaps))

        self.minimize(objective)


class DANN(Algorithm):
    """Domain-adversarial training: what the last layer is given must not tell an adversary the group.

    The model descends  criterion − penalty · the adversary's cross-entropy,  and the adversary that cross-entropy.

    Args:
        penalty: At least 0.
        adversary_lr: The step size of the adversary's Adam.
        adversary_width: The size of its one hidden layer.

    Source: Ganin et al. (2016), with a constant penalty.
    """

    uses = ("groups",)

    def __init__(self, penalty: float = 0.1, adversary_lr: float = 0.001, adversary_width: int = 64) -> None:
        super().__init__()
        self.penalty = within("penalty", penalty, "[0, inf)")
        self.lr = within("adversary_lr", adversary_lr, "(0, inf)")
        self.width = int(within("adversary_width", adversary_width, "[1, inf)"))

    def setup(self) -> None:
        _require_features(self, "dann")
        with torch.no_grad():
            self.model.eval()
            seen = self.features(next(self.examples()).inputs)[0].shape[1]
        self.adversary = nn.Sequential(nn.Linear(seen, self.width), nn.ReLU(), nn.Linear(self.width, self.num_groups))
        self.descent = torch.optim.Adam(self.adversary.to(self.device).parameters(), self.lr)

    def update(self, batch: Batch) -> None:
        latest = list[Tensor]()

        def objective() -> Tensor:
            features, outputs = self.features(batch.inputs)
            latest.append(features.detach())
            confusion = functional.cross_entropy(self.adversary(features), batch.groups)
            return self.criterion(self.loss(outputs, batch.labels)) - self.penalty * confusion

        self.minimize(objective)
        self.descent.zero_grad()
        functional.cross_entropy(self.adversary(latest[0]), batch.groups).backward()
        self.descent.step()


class IGA(Algorithm):
    """Inter-environmental gradient alignment: a penalty on how the groups' gradients differ.

        mean_g R_g + penalty · Σ_g ‖∇R_g − ∇ mean R‖²,  where R_g is the criterion of a group's losses

    Args:
        penalty: At least 0.

    Source: Koyama and Yamaguchi (2020), as Aubin et al. (2021) use it.
    """

    uses = ("groups",)

    def __init__(self, penalty: float = 1.0) -> None:
        super().__init__()
        self.penalty = within("penalty", penalty, "[0, inf)")

    def update(self, batch: Batch) -> None:
        groups = _members(batch)

        def objective() -> Tensor:
            risks, gradients = _by_group(self, batch, groups, differentiable=True)
            return risks.mean() + self.penalty * sum((each - each.mean(0)).square().sum() for each in gradients)

        self.minimize(objective)


class ANDMask(Algorithm):
    """Steps only the weights on whose direction the groups' gradients agree.

        gradient = [|Σ_g sign ∇R_g| > tau · the number of groups] · mean_g ∇R_g

    Each group's gradient of each matrix or kernel is first scaled to norm 1. That of a bias is not.

    Args:
        tau: In [0, 1). How much agreement is needed.

    Source: Parascandolo et al. (2021), as Aubin et al. (2021) use it. They step with plain SGD.
    """

    uses = ("groups",)

    def __init__(self, tau: float = 0.5) -> None:
        super().__init__()
        self.tau = within("tau", tau, "[0, 1)")

    def update(self, batch: Batch) -> None:
        groups = _members(batch)

        def closure() -> Any:
            risks, gradients = _by_group(self, batch, groups, differentiable=False)
            for weight, each in zip(_trained(self), gradients, strict=True):
                if weight.ndim > 1:
                    each = functional.normalize(each.flatten(1)).view_as(each)
                weight.grad = (each.sign().sum(0).abs() > self.tau * len(groups)) * each.mean(0)
            return risks.mean()

        self.optimizer.step(closure)


def _members(batch: Batch) -> list[Tensor]:
    """Each group's rows of the batch."""
    groups = batch.groups
    return [(groups == group).nonzero()[:, 0] for group in groups.bincount().nonzero()[:, 0]]


def _trained(algorithm: Algorithm) -> list[nn.Parameter]:
    return [weight for weight in algorithm.model.parameters() if weight.requires_grad]


def _by_group(
    algorithm: Algorithm, batch: Batch, groups: list[Tensor], differentiable: bool
) -> tuple[Tensor, list[Tensor]]:
    """The groups' risks, and for each weight a stack of their gradients."""
    losses, weights = algorithm.loss(algorithm.model(batch.inputs), batch.labels), _trained(algorithm)
    risks = [algorithm.criterion(losses[rows], rows) for rows in groups]
    gradients = [
        torch.autograd.grad(risk, weights, retain_graph=True, create_graph=differentiable, materialize_grads=True)
        for risk in risks
    ]
    return torch.stack(risks), [torch.stack(each) for each in zip(*gradients, strict=True)]


def _require_features(algorithm: Algorithm, name: str) -> None:
    if {*_trained(algorithm)} <= {*algorithm.last_layer.parameters()}:
        raise ValueError(f"{name} shapes what the last layer is given, and here only that layer is trained: use an mlp")
