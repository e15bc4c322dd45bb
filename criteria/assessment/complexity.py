"""Two measures of the complexity of a set of models (Leqi et al., 2022), from their losses on the same examples."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from criteria._arguments import Losses, as_matrix, named_losses
from criteria.assessment.band import check_delta, dkw_epsilon

_SIGNS_AT_ONCE = 4_000_000


@dataclass(frozen=True, kw_only=True)
class LossComplexity:
    """The complexity of the models in a loss matrix. It does not apply to the class of models that they came from.

    Attributes:
        rademacher: R̂, the empirical Rademacher complexity of the events "this model's loss is at most t".
        standard_error: The Monte Carlo error of R̂.
        orderings: N orderings of the examples such that each model's losses are sorted by one of them. Without ties
            N is the least possible, the permutation complexity. With ties, finding the least is a graph colouring
            problem, and N is a greedy upper bound.
        permutation_bound: √(2·log(4N)/n), which R̂ cannot exceed.
        rademacher_epsilon: 2R̂ + 3√(log(2/δ)/2n), the half-width of the band that R̂ gives.
        dkw_epsilon: The half-width of the band that `assess` uses, for comparison.
    """

    rademacher: float
    standard_error: float
    orderings: int
    permutation_bound: float
    rademacher_epsilon: float
    dkw_epsilon: float


def loss_complexity(losses: Losses, *, delta: float = 0.05, draws: int = 200, seed: int = 0) -> LossComplexity:
    """The Rademacher estimate and the permutation bound of a loss matrix.

    R̂ = E max over models f and thresholds t of |Σ ξᵢ·1{lossᵢ(f) ≤ t}| / n, for random signs ξ.

    Args:
        losses: A mapping from names to losses on the same examples, or a row for each model.
        delta: The probability that the band does not contain the true CDFs.
        draws: How many vectors of signs to average over.
        seed: The seed of the signs. torch's global generator is not used.

    Source: Leqi et al., *Supervised Learning with General Risk Functionals*, Theorem 1.
    """
    check_delta(delta)
    if draws < 2:
        raise ValueError(f"draws must be at least 2, but it is {draws}")
    matrix = as_matrix(named_losses(losses))
    models, examples = matrix.shape
    suprema = _suprema(matrix, draws, torch.Generator().manual_seed(seed))
    rademacher, orderings = suprema.mean().item(), _orderings(matrix)
    return LossComplexity(
        rademacher=rademacher,
        standard_error=suprema.std().item() / math.sqrt(draws),
        orderings=orderings,
        permutation_bound=math.sqrt(2 * math.log(4 * orderings) / examples),
        rademacher_epsilon=2 * rademacher + 3 * dkw_epsilon(examples, 1, delta),
        dkw_epsilon=dkw_epsilon(examples, models, delta),
    )


def _suprema(matrix: Tensor, draws: int, generator: torch.Generator) -> Tensor:
    examples = matrix.shape[1]
    ascending, orders = matrix.sort()
    # A threshold cannot split equal losses, so only the sum at the end of each group of equal losses counts.
    ends = [row.unique_consecutive(return_counts=True)[1].cumsum(0) - 1 for row in ascending]
    suprema = torch.zeros(draws, dtype=torch.int32)
    for part in suprema.split(max(1, _SIGNS_AT_ONCE // examples)):
        signs = torch.randint(2, (len(part), examples), generator=generator, dtype=torch.int32) * 2 - 1
        for order, end in zip(orders, ends, strict=True):
            sums = signs.index_select(1, order).cumsum(1, dtype=torch.int32).index_select(1, end)
            part.copy_(torch.maximum(part, sums.abs().amax(1)))
    return suprema.double() / examples


def _orderings(matrix: Tensor) -> int:
    """Each model joins the first ranking that it does not contradict, and breaks that ranking's ties."""
    examples = matrix.shape[1]
    rankings: list[Tensor] = []
    # The models with the fewest ties go first, because the fewest orderings fit them.
    for ranks in sorted((row.unique(return_inverse=True)[1] for row in matrix), key=lambda ranks: -int(ranks.max())):
        for number, ranking in enumerate(rankings):
            if _agree(ranking, ranks):
                rankings[number] = (ranking * examples + ranks).unique(return_inverse=True)[1]
                break
        else:
            rankings.append(ranks)
    return len(rankings)


def _agree(ranking: Tensor, ranks: Tensor) -> bool:
    """Whether no two examples are strictly in one order in `ranking` and strictly in the other in `ranks`."""
    levels = ranks.new_zeros(int(ranking.max()) + 1)
    lowest, highest = (levels.scatter_reduce(0, ranking, ranks, how, include_self=False) for how in ("amin", "amax"))
    return bool((highest[:-1] <= lowest[1:]).all())
