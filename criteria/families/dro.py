"""Distributionally robust optimisation over a Cressie-Read ball."""

import math

import torch
from torch import Tensor

from criteria.families.empirical import log_expect_exp, widest_dtype, worst_first
from criteria.families.solvers import bisect, worst_case_risk
from criteria.families.threshold import Threshold, ThresholdCriterion, with_threshold
from criteria.parameters import within
from criteria.slopes import Slopes


class DRO(ThresholdCriterion):
    """The worst mean over reweightings of the examples within a Cressie-Read divergence of radius.

        inf_θ θ + (1 + c(c − 1)ε)^(1/c) · (E(L − θ)₊^c*)^(1/c*),  c* = c / (c − 1)

    Args:
        radius: ε ≥ 0. 0 is the mean.
        order: c > 1. 2 is the χ² divergence, with f(t) = (t − 1)²/2.
        threshold: How training treats θ: "exact" solves for it on each batch, "learned" makes it a parameter,
            and "frozen" leaves it at 0.

    Source: Holland (2024), Remark 2.7.
    """

    def __init__(self, radius: float, order: float = 2.0, threshold: Threshold = "exact") -> None:
        radius = within("radius", radius, "[0, inf)")
        super().__init__(threshold, is_mean=radius == 0)
        self.radius = radius
        self.order = within("order", order, "(1, inf)")
        self._power = self.order / (self.order - 1)
        self._log_factor = math.log1p(self.order * (self.order - 1) * radius) / self.order

    def best_threshold(self, losses: Tensor) -> Tensor:
        """Where the objective's slope in θ is 0. For an order other than 2 it is found to about three digits."""
        if self.order == 2:
            # With the k worst losses above it, θ = m − s / √((1 + 2ε)P − 1). The first k whose θ is not below the next
            # loss is the right one.
            ranked = losses.sort(descending=True).values
            counts, centred = torch.ones_like(ranked).cumsum(0), ranked - ranked[0]
            means = centred.cumsum(0) / counts
            variances = (centred.square().cumsum(0) / counts - means.square()).relu()
            thetas = means - (variances / (counts * ((1 + 2 * self.radius) / len(losses)) - 1)).sqrt()
            too_few = ~(thetas[:-1] >= centred[1:]) | (counts[:-1] * (1 + 2 * self.radius) <= len(losses))
            return ranked[0] + thetas.gather(0, too_few.cumprod(0).sum(0, keepdim=True))[0]
        top = losses.max()
        below, factor = losses - top, math.exp(self._log_factor)

        def too_deep(log_depth: Tensor) -> Tensor:
            excess = (below / log_depth.exp()).add_(1).relu_()
            weights = excess.pow(self._power - 1)
            return factor * weights.mean() > (weights * excess).mean().pow(1 / self.order)

        spread = below.min().neg().clamp(min=torch.finfo(losses.dtype).tiny).log()
        return top - bisect(too_deep, spread - 16, spread + 8, steps=14)[1].exp()

    @property
    def tail(self) -> float:
        """It depends on the losses. This is the share for exponentially distributed ones: 2 / (1 + 2ε) at order 2."""
        moments = math.lgamma(self._power + 1) - self.order * math.lgamma(self._power)
        return math.exp(min(0.0, (moments - self.order * self._log_factor) / (self.order - 1)))

    def _penalty(self, excess: Tensor) -> Tensor:
        # Where no loss exceeds θ, a norm has the subgradient 0. The root of a mean would have the gradient NaN.
        norm: Tensor
        if self.order == 2:
            norm = torch.linalg.vector_norm(excess, dim=-1)
        else:
            # Orders near 1 raise the excess to powers in the hundreds, so it is scaled to avoid overflow.
            top = excess.detach().amax(-1, keepdim=True).clamp(min=torch.finfo(excess.dtype).eps)
            norm = torch.linalg.vector_norm(excess / top, self._power, dim=-1) * top.squeeze(-1)
        return norm * (math.exp(self._log_factor) / math.pow(excess.shape[-1], 1 / self._power))

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        return chi2_risk(self.radius, losses, mass) if self.order == 2 else worst_case_risk(self._solve, losses, mass)

    def _solve(self, losses: Tensor, mass: Tensor | None) -> tuple[Tensor, Tensor]:
        """Bisection on log(−θ), since θ runs to −∞ as the radius shrinks. Powers are taken in logarithms."""

        def log_excess(log_depth: Tensor) -> Tensor:
            return (losses / log_depth.exp()).clamp(min=-1).log1p()  # log((L − θ)₊ / −θ)

        def too_deep(log_depth: Tensor) -> Tensor:
            logs = log_excess(log_depth)
            lower, upper = log_expect_exp(logs / (self.order - 1), mass), log_expect_exp(logs * self._power, mass)
            return self._log_factor + lower > upper / self.order

        ends = torch.full_like(losses[..., :1], 60)
        _, log_depth = bisect(too_deep, -ends, ends)
        logs = log_excess(log_depth)
        log_norm = log_expect_exp(logs * self._power, mass) / self._power
        risk = log_depth.exp() * (self._log_factor + log_norm).expm1()
        return risk.clamp(max=0), (logs / (self.order - 1)).exp()

    def _slopes(self) -> Slopes | None:
        if self.order != 2 or self.threshold == "frozen":
            return None
        if self.threshold == "learned":
            return Slopes(_learned_slopes, {"theta": self.theta, "spread": 1 + 2 * self.radius})
        return Slopes(_exact_slopes, {"radius": self.radius}, only_in_stacks=True, constants=_by_count)

    def _describe(self) -> str:
        divergence = "χ²" if self.order == 2 else f"Cressie-Read (order {self.order:g})"
        return f"worst mean within a {divergence} divergence of {self.radius:g}"


def chi2_risk(radius: float, losses: Tensor, mass: Tensor | None) -> Tensor:
    """The closed form for order 2: m + s√((1 + 2ε)P − 1), if the losses above θ have mass P, mean m and deviation s.

    It is computed as the mean under the worst-case weights. These are also its gradient, so the backward pass is cheap.
    """
    wide = losses.detach().to(widest_dtype(losses.device))
    ranked, _, tail = worst_first(wide, mass)

    # θ is below a loss x if (1 + 2ε)(E(L − x)₊)² ≤ E(L − x)₊². Down the sorted losses both moments are running sums of
    # positive terms, which cannot cancel.
    drops = ranked.diff().neg_()
    rises = drops * tail[..., 1:-1]
    first = rises.cumsum(-1)
    half_second = torch.sub(first, rises, alpha=0.5).mul_(drops).cumsum(-1)
    last = (half_second.addcmul(first, first, value=-0.5 - radius) >= 0).sum(-1, keepdim=True)

    share = tail[..., 1:].expand_as(ranked).gather(-1, last)
    slack = torch.add(share - 1, share, alpha=2 * radius).relu_()  # in this order a tiny ε is not rounded away
    above = wide >= ranked.gather(-1, last)
    weights = above.to(wide.dtype) if mass is None else above * mass
    weights /= weights.sum(-1, keepdim=True)
    centred = wide - ranked[..., :1]
    centred -= (centred * weights).sum(-1, keepdim=True)
    pull = centred * weights
    tilt = (slack / (pull * centred).sum(-1, keepdim=True)).sqrt_().nan_to_num_(0, 0)  # 0 if only the maxima are left
    return (weights.addcmul(pull, tilt).to(losses.dtype) * losses).sum(-1)


def _learned_slopes(losses: Tensor, theta: Tensor, spread: float | Tensor) -> Tensor:
    """`spread` is 1 + 2ε."""
    excess = (losses - theta.unsqueeze(-1)).relu_()
    length = torch.linalg.vector_norm(excess, dim=-1, keepdim=True).clamp_(min=torch.finfo(losses.dtype).tiny)
    return with_threshold(theta, excess.div_(length).mul_((spread / losses.shape[-1]) ** 0.5))


def _by_count(size: int, radius: Tensor) -> dict[str, Tensor]:
    """The factor for the k worst of n losses is 1 / √((1 + 2ε)k/n − 1). It is infinite where k is too few."""
    counts = torch.arange(1, size + 1, dtype=torch.float64, device=radius.device)
    radius = radius.clamp(min=torch.finfo(radius.dtype).tiny)
    slacks = (counts - size + counts * radius * 2) / size  # in this order a tiny ε is not rounded away
    powers = torch.arange(1, 3, dtype=torch.float64, device=radius.device).view(2, 1, 1)
    return {"counts": counts, "factors": slacks.relu().rsqrt(), "powers": powers}


def _exact_slopes(losses: Tensor, counts: Tensor, factors: Tensor, powers: Tensor) -> Tensor:
    """The worst weights are proportional to (L − θ)₊.

    If the k worst losses are above θ, with mean m and deviation s, then θ = m − s · factor. Any other k gives less, so
    θ is the greatest of these.
    """
    centred = losses.double() - losses.amax(-1, keepdim=True)
    means, squares = centred.sort(-1, descending=True).values.pow(powers).cumsum(-1).div_(counts)
    # Never 0, so that θ is below the maximum even if only the maxima are left.
    deviations = squares.addcmul_(means, means, value=-1).clamp_(min=1e-200).sqrt_()
    excess = centred.sub_(means.addcmul_(deviations, factors, value=-1).amax(-1, keepdim=True)).relu_()
    return torch.div(excess, excess.sum(-1, keepdim=True), out=torch.empty_like(losses))
