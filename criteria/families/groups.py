"""Criteria of the groups' mean losses. `groups` has each example's group as a number from 0."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from criteria.base import Criterion, ParameterError, is_built_in
from criteria.families.empirical import widest_dtype
from criteria.families.exact import ExactCriterion
from criteria.parameters import whole, within
from criteria.slopes import Slopes

_NO_WEIGHT = -1e30  # a finite logarithm of 0


def group_means(values: Tensor, groups: Tensor, num_groups: int | None) -> tuple[Tensor, Tensor]:
    """Each group's mean, which is 0 if the batch lacks the group, and equal probabilities for the groups that it has.

    Both are float64. Without `num_groups`, the largest group's number is read back from the device.
    """
    wide = values.to(widest_dtype(values.device))
    size = int(groups.max()) + 1 if num_groups is None else num_groups
    counts = wide.new_zeros(size).index_add_(0, groups, wide.new_ones(len(groups)))
    sums = wide.new_zeros(*wide.shape[:-1], size).index_add(-1, groups, wide)
    present = counts.sign()
    return sums / counts.clamp(min=1), present / present.sum()


def _spread(by_group: Tensor, groups: Tensor) -> Tensor:
    """From the slopes of the groups' mean losses to those of the examples."""
    counts = by_group.new_zeros(by_group.shape[-1]).index_add_(0, groups, by_group.new_ones(len(groups)))
    return (by_group / counts).index_select(-1, groups)


class GroupDRO(Criterion):
    """Group distributionally robust optimisation: the groups' mean losses, weighted towards the worst group.

        q_g ← q_g exp(step · (L_g + adjustment / √n_g)), normalised;  the objective is Σ q_g L_g

    q starts uniform, and each call in training mode updates it. L_g is 0 for a group that the batch lacks.

    Args:
        step: The step size of q, at least 0.
        adjustment: At least 0. It favours small groups, which overfit sooner.
        num_groups: The number of groups. A study supplies it.
        group_sizes: n_g, each group's number of training examples. A study supplies them.

    Source: Sagawa et al. (2020), Algorithm 1 and section 3.3.
    """

    log_q: Tensor
    bonus: Tensor

    def __init__(
        self,
        step: float = 0.01,
        adjustment: float = 0.0,
        *,
        num_groups: int | None = None,
        group_sizes: Sequence[int] | Tensor | None = None,
    ) -> None:
        super().__init__()
        self.step, self.adjustment = within("step", step, "[0, inf)"), within("adjustment", adjustment, "[0, inf)")
        self._has_sizes = group_sizes is not None or (num_groups is not None and not adjustment)
        sizes = torch.ones(num_groups or 1) if group_sizes is None else torch.as_tensor(group_sizes).float()
        self.register_buffer("log_q", torch.where(sizes > 0, 0, _NO_WEIGHT).log_softmax(0))
        self.register_buffer("bonus", self.adjustment / sizes.clamp(min=1).sqrt(), persistent=False)

    @property
    def q(self) -> Tensor:
        return self.log_q.exp()

    def forward(self, losses: Tensor, groups: Tensor) -> Tensor:  # type: ignore[override]
        if not self._has_sizes:
            raise ParameterError("outside a study, give group_dro each group's size as group_sizes", "group_sizes")
        means = group_means(losses, groups, len(self.log_q))[0].to(losses.dtype)
        if self.training:
            self.log_q.copy_((self.log_q + self.step * (means.detach() + self.bonus)).log_softmax(0))
        return (self.q.to(losses.dtype) * means).sum(-1)

    def describe(self) -> str:
        return "groups' mean losses, weighted towards the worst group"

    def _slopes(self) -> Slopes:
        arguments = {"log_q": self.log_q, "bonus": self.bonus, "step": self.step}
        return Slopes(_group_dro_slopes, arguments, extras=("groups",), only_in_stacks=True)


def _group_dro_slopes(losses: Tensor, groups: Tensor, log_q: Tensor, bonus: Tensor, step: float | Tensor) -> Tensor:
    means = group_means(losses, groups, log_q.shape[-1])[0].float()
    log_q.copy_(means.add_(bonus).mul_(step).add_(log_q).log_softmax(-1))
    return _spread(log_q.exp(), groups)


class GroupPenalty(Criterion):
    """(the mean of the groups' mean losses + w · a penalty) / max(1, w), where w is 1 until the warm-up has ended."""

    def __init__(self, penalty: float = 1.0, warmup: int = 0, *, num_groups: int | None = None) -> None:
        super().__init__()
        self.penalty, self.warmup = within("penalty", penalty, "[0, inf)"), whole("warmup", warmup)
        self.num_groups = num_groups

    def _scale(self, epoch: int) -> float:
        return 1 / max(1.0, self.penalty) if epoch > self.warmup else 1.0

    def _penalized(self, mean: Tensor, penalty: Tensor, epoch: Tensor | int | None) -> Tensor:
        if epoch is None and self.warmup:
            raise ParameterError("with a warmup, pass the epoch, which counts from 1", "warmup")
        after = (mean + self.penalty * penalty) / max(1.0, self.penalty)
        if epoch is None:
            return after
        return after.where(torch.as_tensor(epoch, device=mean.device) > self.warmup, mean + penalty)


class VREx(GroupPenalty):
    """Variance risk extrapolation: the groups' mean losses, with a penalty on their population variance.

        (mean_g L_g + λ Var_g L_g) / max(1, λ)

    Only the groups that the batch has take part.

    Args:
        penalty: λ ≥ 0.
        warmup: The number of first epochs in which λ is 1.
        num_groups: The number of groups. A study supplies it.

    Source: Krueger et al. (2021). The warm-up and the division are those of the authors' code.
    """

    def forward(self, losses: Tensor, groups: Tensor, epoch: Tensor | int | None = None) -> Tensor:  # type: ignore[override]
        means, mass = group_means(losses, groups, self.num_groups)
        mean = (mass * means).sum(-1, keepdim=True)
        variance = (mass * (means - mean).square()).sum(-1)
        return self._penalized(mean.squeeze(-1), variance, epoch).to(losses.dtype)

    def describe(self) -> str:
        return f"mean of the groups' losses + {self.penalty:g} × their variance"

    def _slopes(self) -> Slopes:
        arguments = {"penalty": self.penalty, "warmup": float(self.warmup), "num_groups": self.num_groups}
        return Slopes(_vrex_slopes, arguments, extras=("groups", "epoch"), only_in_stacks=True)


def _vrex_slopes(
    losses: Tensor, groups: Tensor, epoch: Tensor, penalty: float | Tensor, warmup: float | Tensor, num_groups: int
) -> Tensor:
    means, mass = group_means(losses, groups, num_groups)
    weight = torch.where(epoch > warmup, penalty, 1.0)
    deviations = means - (mass * means).sum(-1, keepdim=True)
    return _spread((mass * (1 + 2 * weight * deviations) / weight.clamp(min=1)).float(), groups)


class IRM(GroupPenalty):
    """Invariant risk minimisation: a penalty on each group's gain from rescaling the model's outputs.

        (mean_g L_g + λ mean_g (∂L_g(w · outputs)/∂w at w = 1)²) / max(1, λ)

    The losses must have been computed from `outputs`. Only the groups that the batch has take part.

    Args:
        penalty: λ ≥ 0.
        warmup: The number of first epochs in which λ is 1.
        bias: Whether the gain from adding a constant to the outputs is penalised too, as by Aubin et al. (2021).
        num_groups: The number of groups. A study supplies it.

    Source: Arjovsky et al. (2019), IRMv1. The warm-up and the division are those of the authors' code.
    """

    def __init__(
        self, penalty: float = 1.0, warmup: int = 0, bias: bool = False, *, num_groups: int | None = None
    ) -> None:
        super().__init__(penalty, warmup, num_groups=num_groups)
        self.bias = bias

    def forward(  # type: ignore[override]
        self, losses: Tensor, groups: Tensor, outputs: Tensor, epoch: Tensor | int | None = None
    ) -> Tensor:
        [gradient] = torch.autograd.grad(losses.sum(), outputs, create_graph=True)
        derivatives = (gradient * outputs).reshape(len(losses), -1).sum(1)  # of each loss in w, by the chain rule
        (means, slopes), mass = group_means(torch.stack([losses, derivatives]), groups, self.num_groups)
        squares = slopes.square()
        if self.bias:
            shifts = group_means(gradient.reshape(len(losses), -1).T, groups, self.num_groups)[0]
            squares = squares + shifts.square().sum(0)
        return self._penalized((mass * means).sum(), (mass * squares).sum(), epoch).to(losses.dtype)

    def describe(self) -> str:
        return f"mean of the groups' losses + {self.penalty:g} × the IRM penalty"


class OverGroups(Criterion):
    """A criterion applied to the mean losses of the groups that the batch has. `takes_epoch` passes the epoch on."""

    def __init__(self, criterion: Criterion, num_groups: int | None = None, takes_epoch: bool = False) -> None:
        super().__init__()
        self.criterion, self.num_groups, self._takes_epoch = criterion, num_groups, takes_epoch

    @property
    def selects(self) -> bool:
        """Whether the criterion takes no weights, and so gets a vector whose length depends on the batch."""
        return not (is_built_in(self.criterion) and isinstance(self.criterion, ExactCriterion))

    def forward(  # type: ignore[override]
        self, losses: Tensor, groups: Tensor, epoch: Tensor | None = None, count: int | None = None
    ) -> Tensor:
        """`count` is the number of groups that the batch has. If it is needed and not given, a GPU waits for it."""
        means, mass = group_means(losses, groups, self.num_groups)
        if not self.selects:
            return cast(ExactCriterion, self.criterion)._weighted(means, mass).to(losses.dtype)
        present = mass.nonzero()[:, 0] if count is None else mass.argsort(descending=True, stable=True)[:count]
        extras = {"epoch": epoch} if self._takes_epoch else {}
        return self.criterion(means.index_select(-1, present).to(losses.dtype), **extras)

    def describe(self) -> str:
        return f"{self.criterion.describe()}, over the groups' mean losses"
