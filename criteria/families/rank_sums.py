"""Weighted sums of the sorted losses, which every distortion risk is computed with."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from criteria.families.empirical import worst_first

# On the CPU, temporary tensors of this length fit in the cache. Much longer ones would cost as much as the sort.
_BLOCK = 1 << 16


def distortion_risk(g: Callable[[Tensor], Tensor], losses: Tensor, mass: Tensor | None) -> Tensor:
    """∫ g(1 − F(t)) dt = Σ qᵢ L₍ᵢ₎, where qᵢ is the rise of g across the mass of the ith worst loss."""
    ranked, _, tail = worst_first(losses, mass)
    return sum_in_blocks(lambda ranked, tail: weighted_sum(ranked, g(tail).diff()), ranked, tail)


def sum_in_blocks(term: Callable[..., Tensor], ranked: Tensor, *edges: Tensor) -> Tensor:
    """`term(ranked, *edges)`, for a term that is a sum over ranks. Each of `edges` has one entry more than `ranked`."""
    n = ranked.shape[-1]
    if n <= _BLOCK or not ranked.is_cpu:
        return term(ranked, *edges)
    parts = [
        term(block, *(edge[..., start : start + _BLOCK + 1] for edge in edges))
        for start, block in zip(range(0, n, _BLOCK), ranked.split(_BLOCK, -1), strict=True)
    ]
    return torch.stack(parts).sum(0)


def weighted_sum(ranked: Tensor, weights: Tensor) -> Tensor:
    """Σ qᵢ L₍ᵢ₎. An infinite loss with weight 0 adds nothing, but a NaN loss always makes the sum NaN."""
    weights = weights.to(ranked.dtype)
    dropped = (weights == 0) & (ranked.detach().abs() == math.inf)
    return (ranked.masked_fill(dropped, 0) * weights).sum(-1)
