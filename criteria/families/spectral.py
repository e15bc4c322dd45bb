"""The shift cost of a spectral risk, which makes it smooth."""

from collections.abc import Callable

import torch
from torch import Tensor

from criteria.families.empirical import worst_first


def with_shift_cost(g: Callable[[Tensor], Tensor], losses: Tensor, mass: Tensor | None, cost: float) -> Tensor:
    """max_q Σ qᵢLᵢ − (cost / 2) Σ (qᵢ − pᵢ)² / pᵢ, over the weights q that the concave distortion g allows.

    p are the examples' probabilities. The best q comes from an isotonic regression (Mehta et al., 2024), which runs on
    the CPU. It is a constant to autograd, and the gradient is still exact.
    """
    from scipy.optimize import isotonic_regression

    ranked, ranked_mass, tail = worst_first(losses, mass)
    with torch.no_grad():
        p = (tail.diff() if ranked_mass is None else ranked_mass).expand_as(ranked).clamp(min=1e-300)
        shifted = (ranked.to(p.dtype) - ranked[..., :1]).nan_to_num(0, 0, -1e300) / cost
        rows = (each.reshape(-1, ranked.shape[-1]).numpy(force=True) for each in (shifted - g(tail).diff() / p, p))
        fits = [isotonic_regression(row, weights=w, increasing=False).x for row, w in zip(*rows, strict=True)]
        ratios = shifted - torch.stack([torch.from_numpy(fit.copy()) for fit in fits]).to(p).view(p.shape)
        penalty = cost / 2 * (p * (ratios - 1).square()).sum(-1)
    return ((p * ratios).to(ranked.dtype) * ranked).sum(-1) - penalty.to(ranked.dtype)


def described_cost(cost: float) -> str:
    return f", with a shift cost of {cost:g}" if cost else ""
