"""Operations on an empirical distribution: losses of shape (..., n) and their probabilities, or None for 1/n each."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

# On the CPU, temporary tensors of this length fit in the cache. Much longer ones would cost as much as the sort.
_BLOCK = 1 << 16


def widest_dtype(device: torch.device) -> torch.dtype:
    """The most precise floating-point type of a device: Apple's GPUs have no float64."""
    return torch.float32 if device.type == "mps" else torch.float64


def expect(terms: Tensor, mass: Tensor | None, *, keepdim: bool = False) -> Tensor:
    """The expectation of `terms` over the last dimension."""
    return terms.mean(-1, keepdim=keepdim) if mass is None else (terms * mass).sum(-1, keepdim=keepdim)


def running_expectation(terms: Tensor, mass: Tensor | None) -> Tensor:
    """For each k, the part of the expectation that comes from the first k of `terms`."""
    return terms.cumsum(-1) / terms.shape[-1] if mass is None else (terms * mass).cumsum(-1)


def log_expect_exp(exponents: Tensor, mass: Tensor | None) -> Tensor:
    """log E e^z, of shape (..., 1), for exponents whose largest is 0. Accurate both near 0 and far below it."""
    deficit = expect(exponents.expm1(), mass, keepdim=True)
    return torch.where(deficit > -0.5, deficit.log1p(), expect(exponents.exp(), mass, keepdim=True).log())


def worst_first(losses: Tensor, mass: Tensor | None) -> tuple[Tensor, Tensor | None, Tensor]:
    """The losses in descending order, their masses, and the n + 1 running totals of those, from exactly 0 to 1."""
    ranked, order = losses.sort(dim=-1, descending=True, stable=True)
    if mass is None:
        n = losses.shape[-1]
        dtype = widest_dtype(losses.device)
        # A GPU divides by a Python number through its reciprocal, and n·(1/n) need not be 1.
        counts = torch.arange(n + 1, dtype=dtype, device=losses.device)
        return ranked, None, counts.div_(counts.new_full((), n))
    mass = mass.gather(-1, order)
    totals = torch.nn.functional.pad(mass.cumsum(-1), (1, 0))
    return ranked, mass, totals / totals[..., -1:]


def standardise(losses: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(x, top, spread) with losses = top + spread·x and x in [−1, 0], so that one search bracket suits all losses."""
    bottom, top = losses.aminmax(dim=-1, keepdim=True)
    spread = top - bottom
    return (losses - top) / spread.masked_fill(spread == 0, 1), top, spread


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
