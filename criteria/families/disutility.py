"""A convex function ρ, and the solution of inf_θ θ + E ρ(L − θ) for it."""

import torch
from torch import Tensor

from criteria.base import ParameterError
from criteria.families.empirical import expect
from criteria.families.functions import Elementwise, probe, sample_points, slope
from criteria.families.solvers import bisect


class Disutility:
    """A function that has been checked, on sample points, to be convex and to reach the slope 1.

    Attributes:
        pivot: A point where the slope passes 1. The best θ lies between min L − pivot and max L − pivot.
        non_decreasing: No sample point has a negative slope.
    """

    def __init__(self, name: str, function: Elementwise) -> None:
        points = sample_points()
        values = probe(name, function, points)
        try:
            slopes = slope(function, points)
        except RuntimeError as error:
            raise ParameterError(f"{name} must be differentiable by torch.autograd: {error}", name) from error
        if not (values.isfinite() & slopes.isfinite())[points.abs() <= 1e-3].all():
            raise ParameterError(f"{name} must be finite around 0, and so must its slope", name)
        # An exponential overflows at the far points, which is not a fault, so those points are skipped.
        points, slopes = points[slopes.isfinite()], slopes[slopes.isfinite()]
        falls = slopes.diff() < -1e-9 * slopes[1:].abs().clamp(min=1)
        if falls.any():
            raise ParameterError(f"{name} must be convex, but its slope falls after {points[:-1][falls][0]:.3g}", name)
        if not slopes[0] <= 1 <= slopes[-1]:
            raise ParameterError(
                f"the slope of {name} must reach 1, or the infimum over θ is −∞: "
                f"it runs from {slopes[0]:g} to {slopes[-1]:g}",
                name,
            )
        self.function = function
        self.non_decreasing = bool(slopes[0] >= 0)
        # Where the slope is 1 on a whole interval, take the point nearest 0, which causes the least rounding error.
        origin = points.new_zeros(1)
        if slope(function, origin) >= 1:
            _, pivot = bisect(lambda u: ~(slope(function, u) <= 1), points[:1], origin, steps=80)
        else:
            _, pivot = bisect(lambda u: ~(slope(function, u) < 1), origin, points[-1:], steps=80)
        self.pivot = float(pivot)

    def solve(self, losses: Tensor, mass: Tensor | None) -> tuple[Tensor, Tensor]:
        """The infimum, of shape (..., 1), and the density ρ′(L − θ) at the best θ, whose mean is 1."""

        def density(theta: Tensor) -> Tensor:
            return slope(self.function, losses - theta)

        # The margin keeps a kink of ρ at the pivot strictly inside the bracket.
        bottom, top = losses.aminmax(dim=-1, keepdim=True)
        margin = (top - bottom + top.abs() + abs(self.pivot)) * 1e-9 + 1e-12
        low, high = bisect(
            lambda theta: expect(density(theta), mass, keepdim=True) <= 1,
            bottom - self.pivot - margin,
            top - self.pivot + margin,
        )
        # At a kink the mean slope jumps across 1, and the gradient is the mixture of its two sides that has mean 1.
        steep, flat = density(low), density(high)
        over, under = expect(steep, mass, keepdim=True) - 1, 1 - expect(flat, mass, keepdim=True)
        share = (under / (over + under)).nan_to_num(0).clamp(0, 1)
        return high + expect(self.function(losses - high), mass, keepdim=True), torch.lerp(flat, steep, share)
