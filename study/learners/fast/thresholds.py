"""The gradients of CVaR and χ²-DRO with an exact threshold, for one training on a CPU.

They are in plain Python. On a batch's few losses, a loop is quicker than the twenty calls that torch or NumPy need.
"""

import itertools
import math
from array import array
from collections.abc import Callable
from functools import lru_cache, partial

import torch
from torch import Tensor

from criteria.base import Criterion
from criteria.families.cvar import CVaR
from criteria.families.dro import DRO


def worst_weights(criterion: Criterion) -> Callable[[Tensor], Tensor] | None:
    """From a batch's float32 losses to the criterion's gradient in them. None for a criterion that is not here."""
    if criterion.is_mean or getattr(criterion, "threshold", None) != "exact":
        return None
    if type(criterion) is CVaR and not criterion.shift_cost:
        return partial(_on_tensor, _of_cvar, criterion.tail)
    if type(criterion) is DRO and criterion.order == 2:
        return partial(_on_tensor, _of_dro, criterion.radius)
    return None


def _on_tensor(function: Callable[[list[float], float], list[float]], parameter: float, losses: Tensor) -> Tensor:
    return torch.frombuffer(array("f", function(losses.tolist(), parameter)), dtype=torch.float32)


def _of_cvar(losses: list[float], tail: float) -> list[float]:
    """Of equal losses, the earlier is the worse."""
    size = len(losses)
    order, weights = sorted(range(size), key=losses.__getitem__, reverse=True), [0.0] * size
    for place, weight in zip(order, _tail_weights(size, tail), strict=False):
        weights[place] = weight
    return weights


@lru_cache
def _tail_weights(size: int, tail: float) -> list[float]:
    """By rank, as far as they are above 0. They are rounded as the criterion's own are."""
    edges = (min(rank / size / tail, 1.0) for rank in range(size + 1))
    return [upper - lower for lower, upper in itertools.pairwise(edges) if lower < 1]


def _of_dro(losses: list[float], radius: float) -> list[float]:
    """On the k worst of n losses, with mean m and variance v, the weights are (1 + (L − m)√(slack / v)) / k.

    The slack is (1 + 2ε)k/n − 1. The threshold is above a loss x if (1 + 2ε)(E(L − x)₊)² > E(L − x)₊².
    """
    ranked, factor = sorted(losses, reverse=True), (1 + 2 * radius) / len(losses)
    # The number of losses so far, the lowest of them, and the sums of their excess over it and of its square.
    count, lowest, first, second = 0.0, ranked[0], 0.0, 0.0
    for loss in ranked:
        drop = lowest - loss
        next_first = first + count * drop
        next_second = second + drop * (first + next_first)
        if factor * next_first * next_first > next_second:
            break
        count, lowest, first, second = count + 1.0, loss, next_first, next_second
    share = count / len(losses)
    slack, spread = share - 1 + 2 * radius * share, count * second - first * first  # the spread is k²v
    tilt = math.sqrt(slack / spread) if slack > 0 and spread > 0 else 0.0  # 0 if only the maxima are left
    least = (1 - first * tilt) / count
    return [least + (loss - lowest) * tilt if loss >= lowest else 0.0 for loss in losses]
