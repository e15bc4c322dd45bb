"""Finds the plateaus of a monotone curve, and rejects stretches that only look flat in floating point.

CVaR reaches 1 at the error rate 1 − β and stays there. 1 − (1 − p)¹⁰⁰ also equals 1 in floating point from p = 0.31,
yet never stops rising. They differ in how they approach that level. We find the three points where the distance to the
level is 900, 30 and 1 times the rounding error, and extrapolate to where it is 0 (Aitken's Δ², exact for any power
law). A true plateau keeps its width under this extrapolation, and a false one shrinks to nothing.
"""

from __future__ import annotations

import itertools

import torch
from torch import Tensor

from criteria.collapse.curve import ZeroOneCurve

_GAPS = (-900, -30, -1, 1, 30, 900)
_MOST_PLATEAUS = 8


def find_plateaus(curve: ZeroOneCurve, rates: Tensor, values: Tensor, noise: float) -> tuple[tuple[float, float], ...]:
    """The widest plateaus of a monotone curve, from left to right."""
    stretches = _flat_stretches(rates, values, noise)
    if not stretches:
        return ()
    sign = 1 if values[-1] >= values[0] else -1
    rising = (sign * values).cummax(0).values
    # A stretch that touches an end of the range takes its level from that end, as the curve may still be rising.
    anchors = [last if last == len(rates) - 1 else (first + last) // 2 if first else 0 for first, last in stretches]
    targets = rising[anchors, None] + noise * rates.new_tensor(_GAPS)
    before, after = _crossings(curve, sign, rates, rising, targets)

    plateaus = set()
    for points, widths in zip(((before + after) / 2).tolist(), (after - before).tolist(), strict=True):
        cells = [max(width, curve.resolution) for width in widths]
        start = _edge(*points[:3], cell=max(cells[1:3]))
        stop = _edge(*points[:2:-1], cell=max(cells[3:5]))
        if stop - start > max(points[3] - points[2], curve.resolution) / 2:
            plateaus.add((_shortest_decimal(start, widths[2]), _shortest_decimal(stop, widths[3])))
    return tuple(sorted(plateaus))


def _flat_stretches(rates: Tensor, values: Tensor, noise: float) -> list[tuple[int, int]]:
    stretches, first = [], 0
    for flat, steps in itertools.groupby((values.diff().abs() <= noise).tolist()):
        last = first + len(list(steps))
        if flat:
            stretches.append((first, last))
        first = last
    return sorted(stretches, key=lambda ends: (rates[ends[0]] - rates[ends[1]]).item())[:_MOST_PLATEAUS]


def _crossings(curve: ZeroOneCurve, sign: int, rates: Tensor, rising: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """A narrow interval around the rate at which the curve passes each target, or an end of the range if none does."""
    index = torch.searchsorted(rising, targets)
    before, after = rates[(index - 1).clamp(min=0)], rates[index.clamp(max=len(rates) - 1)]
    parts, rounds = curve.refinement
    fractions = torch.linspace(0, 1, parts + 1, dtype=torch.float64)
    for _ in range(rounds):
        points = torch.lerp(before[..., None], after[..., None], fractions)
        # Intervals often coincide. Each distinct point is computed once, because some criteria are slow.
        distinct, places = points[..., 1:-1].unique(return_inverse=True)
        below = (sign * curve(distinct)[places] < targets[..., None]).sum(-1, keepdim=True)
        before, after = points.gather(-1, below)[..., 0], points.gather(-1, below + 1)[..., 0]
    return before, after


def _edge(far: float, middle: float, near: float, *, cell: float) -> float:
    """The rate at which the curve reaches a level, or ±∞. At the given rates it is 900, 30 and 1 units away."""
    first, second = middle - far, near - middle
    if abs(second) <= 2 * cell:
        return near
    if abs(second) >= 0.9 * abs(first):  # An exponential approach, or a power so high that it acts as one.
        return second * float("inf")
    return near + second**2 / (first - second)


def _shortest_decimal(rate: float, slack: float) -> float:
    """0.3 for an edge known to be 0.29999995 ± 0.0000001."""
    rate = min(max(rate, 0.0), 1.0)
    return next((short for digits in range(12) if abs((short := round(rate, digits)) - rate) <= slack), rate)
