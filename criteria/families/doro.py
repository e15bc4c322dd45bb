"""Distributional robustness that ignores outliers."""

import math

from torch import Tensor

from criteria.base import ParameterError
from criteria.families.cvar import CVaR
from criteria.families.dro import DRO
from criteria.families.empirical import worst_first
from criteria.families.exact import ExactCriterion, percent
from criteria.parameters import within

_DEFAULT_BETA = 0.5


class DORO(ExactCriterion):
    """Distributional and outlier robust optimisation: CVaR or χ² DRO of what is left without the worst losses.

    Training drops the ⌊εB⌋ largest of a batch's B losses. `value` drops exactly the share ε, so that an example on the
    boundary counts in part. The threshold is solved on each batch.

    Args:
        epsilon: ε in [0, 1), the share of outliers.
        beta: For CVaR, as in `cvar`. It is 0.5 if neither it nor the radius is given.
        radius: For χ² DRO instead, as in `dro`.

    Source: Zhai et al. (2021). Their α is 1 − β, or (1 + √(2 · radius))⁻¹.
    """

    monotone = True

    def __init__(self, epsilon: float = 0.01, beta: float | None = None, radius: float | None = None) -> None:
        super().__init__()
        if beta is not None and radius is not None:
            raise ParameterError("give beta for CVaR or radius for χ² DRO, not both", "radius")
        self.epsilon, self.beta, self.radius = within("epsilon", epsilon, "[0, 1)"), beta, radius
        self._rest: ExactCriterion
        if radius is None:
            self._rest = CVaR(_DEFAULT_BETA if beta is None else beta, "exact")
        else:
            self._rest = DRO(radius, threshold="exact")
        self.convex = self.epsilon == 0
        self.is_mean = self.convex and self._rest.is_mean

    def _objective(self, losses: Tensor) -> Tensor:
        ranked = losses.sort(dim=-1, descending=True, stable=True).values
        kept = self._rest(ranked[..., self._outliers(losses.shape[-1]) :])
        return kept.masked_fill(ranked[..., 0].isnan(), math.nan)

    def _weighted_objective(self, losses: Tensor, mass: Tensor) -> Tensor:
        ranked, ranked_mass, tail = worst_first(losses, mass)
        assert ranked_mass is not None
        share = mass.amax(-1, keepdim=True)
        is_kept = tail[..., 1:] > ((self.epsilon / share + 1e-9).floor() + 0.5) * share
        return self._of_rest(ranked, ranked_mass * is_kept)

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        ranked, _, tail = worst_first(losses, mass)
        return self._of_rest(ranked, tail.clamp(min=self.epsilon).diff().expand_as(ranked))

    def _of_rest(self, ranked: Tensor, weights: Tensor) -> Tensor:
        return self._rest._weighted(ranked, weights / weights.sum(-1, keepdim=True))

    def _outliers(self, examples: int) -> int:
        return min(math.floor(self.epsilon * examples + 1e-9), examples - 1)  # 0.29 · 100 is 28.999…

    def _describe(self) -> str:
        return f"{self._rest.describe()}, without the worst {percent(self.epsilon)}"
