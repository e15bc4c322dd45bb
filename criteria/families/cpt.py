"""The risk of cumulative prospect theory."""

import torch
from torch import Tensor

from criteria.families.empirical import sum_in_blocks, weighted_sum, worst_first
from criteria.families.exact import ExactCriterion
from criteria.parameters import within


def _weighting(log_p: Tensor, log_rest: Tensor, k: float) -> Tensor:
    """p^k / (p^k + (1 − p)^k)^(1/k), from log p and log(1 − p): exp and log take a fraction of the time of pow."""
    top = (log_p * k).exp_()
    total = (log_rest * k).exp_().add_(top)
    return total.log_().div_(-k).exp_().mul_(top)


class CPT(ExactCriterion):
    """Cumulative prospect theory: losses above a reference hurt more than those below it help, and tails loom large.

        ∫ g⁺(P(u⁺(L) > t)) dt − ∫ g⁻(P(u⁻(L) > t)) dt
        u⁺(L) = aversion · (L − reference)₊^power,  u⁻(L) = (reference − L)₊^power
        g(p) = p^k / (p^k + (1 − p)^k)^(1/k)

    It is minus the prospect value of the outcome reference − L. A loss exactly at the reference, where the slope is
    infinite, gets the gradient 0.

    Args:
        reference: The loss that feels neutral.
        power: In (0, 1].
        aversion: Above 0.
        loss_weighting: The k of g⁺, in [0.28, 1]. Below 0.28, g is not increasing.
        gain_weighting: The k of g⁻, likewise.

    Source: Tversky and Kahneman (1992), whose estimates are the defaults.
    """

    monotone = True

    def __init__(
        self,
        reference: float = 0.0,
        power: float = 0.88,
        aversion: float = 2.25,
        loss_weighting: float = 0.69,
        gain_weighting: float = 0.61,
    ) -> None:
        super().__init__()
        self.reference = within("reference", reference)
        self.power = within("power", power, "(0, 1]")
        self.aversion = within("aversion", aversion, "(0, inf)")
        self.loss_weighting = within("loss_weighting", loss_weighting, "[0.28, 1]")
        self.gain_weighting = within("gain_weighting", gain_weighting, "[0.28, 1]")
        self.is_mean = self.convex = reference == 0 and power == aversion == loss_weighting == gain_weighting == 1

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        ranked, ranked_mass, tail = worst_first(losses, mass)
        # g is infinitely steep at both ends, so the mass of the best losses is summed again, not taken as 1 − tail.
        if ranked_mass is None:
            head = tail.flip(-1)
        else:
            head = torch.nn.functional.pad(ranked_mass.flip(-1).cumsum(-1), (1, 0)).flip(-1)
            head = head / head[..., :1]
        return sum_in_blocks(self._prospect, ranked, tail, head)

    def _prospect(self, ranked: Tensor, tail: Tensor, head: Tensor) -> Tensor:
        log_tail, log_head = tail.log(), head.log()
        hurt = _weighting(log_tail, log_head, self.loss_weighting).diff().mul_(self.aversion)
        relief = _weighting(log_head, log_tail, self.gain_weighting).diff()  # negative, as head falls
        gap = ranked - self.reference
        neutral = gap == 0
        size = gap.abs().masked_fill_(neutral, 1).pow(self.power).masked_fill(neutral, 0)
        return weighted_sum(size, torch.where(gap > 0, hurt, relief))

    def _holder(self, bound: float) -> tuple[float, float]:
        # |g(p) − g(q)| ≤ (1 + 1/k)|p − q|^k: the numerator moves by at most |p − q|^k, and so does the denominator's
        # base, which is at least 1. Each integral runs over the range of its utility.
        def above(gap: float) -> float:
            return float(max(gap, 0) ** self.power)

        sides = [
            (self.aversion * (above(bound - self.reference) - above(-self.reference)), self.loss_weighting),
            (above(self.reference) - above(self.reference - bound), self.gain_weighting),
        ]
        constant = sum(span * (1 if k == 1 else 1 + 1 / k) for span, k in sides)
        return constant, min((k for span, k in sides if span > 0), default=1.0)

    def _describe(self) -> str:
        return f"prospect-theory risk around a loss of {self.reference:g}"
