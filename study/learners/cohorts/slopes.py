"""The gradients of many criteria of one family at once, with their hyperparameters as columns.

Losses have a row for each member. A slope is the objective's derivative in one loss, times the number of examples, so
that the mean's slopes are 1. Each function also sets the gradient of its learned thresholds.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from criteria import Criterion
from criteria.families.cvar import CVaR
from criteria.families.dro import DRO
from criteria.families.groups import GroupDRO, VREx, group_means
from criteria.families.restrained import Flooding, SoftAD
from criteria.families.tilted import Tilted
from study.core.splits import GROUPS
from study.learners.cohorts.stack import gathered

Extras = Mapping[str, Tensor]
Slopes = Callable[[Tensor, Extras], Tensor]
Learned = list[tuple[Tensor, list[Tensor]]]  # each stacked parameter, and the members' own
_FAMILIES = {CVaR: "cvar", DRO: "dro", Flooding: "flooding", SoftAD: "softad", Tilted: "tilted"}
_OF_GROUPS = {GroupDRO: "group_dro", VREx: "vrex"}


def family(criterion: Criterion) -> str | None:
    """None for a criterion that needs autograd. So does a user's subclass, which may have changed the formula."""
    if criterion.is_mean and type(criterion).__module__.startswith("criteria.families."):
        return "mean"
    name, threshold = (_FAMILIES | _OF_GROUPS).get(type(criterion)), getattr(criterion, "threshold", None)
    if name is None or threshold == "frozen" or getattr(criterion, "order", 2) != 2:
        return None
    return f"exact {name}" if threshold == "exact" else name


def batched(criteria: Sequence[Any], device: torch.device) -> tuple[Slopes, Learned]:
    """For criteria of one `family`. Their parameters and running state become rows of shared tensors."""

    def column(value: Callable[[Any], float]) -> Tensor:
        return torch.tensor([[float(value(each))] for each in criteria], device=device)

    match family(criteria[0]):
        case "cvar" | "dro" as name:
            own = [each.theta for each in criteria]
            theta = gathered(own)
            if name == "cvar":
                return partial(_cvar, theta, column(lambda c: 1 / (1 - c.beta))), [(theta, own)]
            return partial(_dro, theta, column(lambda c: math.sqrt(1 + 2 * c.radius))), [(theta, own)]
        case "exact cvar":
            return partial(_exact_cvar, column(lambda c: 1 - c.beta)), []
        case "exact dro":
            return partial(_exact_dro, column(lambda c: c.radius).double()), []
        case "flooding":
            return partial(_flooding, column(lambda c: c.theta)), []
        case "softad":
            return partial(_softad, column(lambda c: c.theta), column(lambda c: c.sigma)), []
        case "tilted":
            return partial(_tilted, column(lambda c: c.gamma)), []
        case "group_dro":
            log_q, bonus = gathered([each.log_q for each in criteria]), torch.stack([each.bonus for each in criteria])
            return partial(_group_dro, log_q, bonus, column(lambda c: c.step)), []
        case "vrex":
            return partial(_vrex, column(lambda c: c.penalty), column(lambda c: c.warmup), criteria[0].num_groups), []
    return lambda losses, _: torch.ones_like(losses), []


def _cvar(theta: Tensor, height: Tensor, losses: Tensor, _: Extras) -> Tensor:
    return _with_threshold(theta, (losses > theta.unsqueeze(1)) * height)


def _dro(theta: Tensor, factor: Tensor, losses: Tensor, _: Extras) -> Tensor:
    excess = (losses - theta.unsqueeze(1)).relu_()
    length = torch.linalg.vector_norm(excess, dim=1, keepdim=True).clamp_(min=torch.finfo(losses.dtype).tiny)
    return _with_threshold(theta, excess.div_(length).mul_(factor).mul_(math.sqrt(losses.shape[1])))


def _exact_cvar(tail: Tensor, losses: Tensor, _: Extras) -> Tensor:
    """The worst losses count in full, and the one on the boundary of the tail in part."""
    ranks = torch.arange(losses.shape[1], device=losses.device)
    ranked = (tail * losses.shape[1] - ranks).clamp_(0, 1).div_(tail)
    return torch.empty_like(losses).scatter_(1, losses.argsort(1, descending=True), ranked)


def _exact_dro(radius: Tensor, losses: Tensor, _: Extras) -> Tensor:
    """On the k worst losses, with mean m and variance v, the worst weights are (1 + (L − m)√(slack / v)) / k.

    The right k is the largest at which none of them is negative.
    """
    ranked = losses.double().sort(1, descending=True).values
    size, centred = losses.shape[1], ranked - ranked[:, :1]
    counts = torch.arange(1, size + 1, device=losses.device)
    means = centred.cumsum(1) / counts
    variances = (centred.square().cumsum(1) / counts - means.square()).relu_()
    slacks = (counts * (1 + 2 * radius) / size - 1).relu_()
    last = ((means - centred).square() * slacks <= variances).sum(1, keepdim=True).sub_(1).clamp_(min=0)
    tilt = (slacks / variances).gather(1, last).sqrt_().nan_to_num_(0, 0)  # 0 if only the maxima are left
    weights = 1 + (losses - ranked[:, :1] - means.gather(1, last)) * tilt
    return (weights * (losses >= ranked.gather(1, last)) * size / (last + 1)).to(losses.dtype)


def _flooding(theta: Tensor, losses: Tensor, _: Extras) -> Tensor:
    return losses.mean(1, keepdim=True).sub_(theta).sign_().expand_as(losses)


def _softad(theta: Tensor, sigma: Tensor, losses: Tensor, _: Extras) -> Tensor:
    distance = losses - theta
    return distance.div_(torch.hypot(distance, sigma)).mul_(sigma)


def _tilted(gamma: Tensor, losses: Tensor, _: Extras) -> Tensor:
    return (losses * gamma).softmax(1).mul_(losses.shape[1])


def _group_dro(log_q: Tensor, bonus: Tensor, step: Tensor, losses: Tensor, extras: Extras) -> Tensor:
    means = group_means(losses, extras[GROUPS], log_q.shape[1])[0].float()
    log_q.copy_(log_q.addcmul(step, means.add_(bonus)).log_softmax(1))
    return _spread(log_q.exp(), extras[GROUPS])


def _vrex(penalty: Tensor, warmup: Tensor, num_groups: int, losses: Tensor, extras: Extras) -> Tensor:
    means, mass = group_means(losses, extras[GROUPS], num_groups)
    weight = penalty.where(extras["epoch"] > warmup, 1.0)
    deviations = means - (mass * means).sum(1, keepdim=True)
    return _spread((mass * (1 + 2 * weight * deviations) / weight.clamp(min=1)).float(), extras[GROUPS])


def _spread(by_group: Tensor, groups: Tensor) -> Tensor:
    """From the derivatives in the groups' mean losses to the examples' slopes."""
    shares = by_group.new_zeros(by_group.shape[1]).index_add_(0, groups, by_group.new_ones(len(groups)))
    return (by_group / shares.div_(len(groups))).index_select(1, groups)


def _with_threshold(theta: Tensor, slopes: Tensor) -> Tensor:
    theta.grad = 1 - slopes.mean(1)
    return slopes
