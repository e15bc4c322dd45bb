"""Criteria that reshape the cross-entropy L = −log p. The loss that a study reports stays L."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from criteria.base import Criterion, ParameterError
from criteria.families.empirical import expect
from criteria.families.exact import ExactCriterion
from criteria.parameters import within


class Focal(ExactCriterion):
    """The focal loss, which gives less weight to the examples that are already classified well.

        E (1 − e^−L)^γ L

    Args:
        gamma: γ ≥ 0. 0 is the mean.

    Source: Lin et al. (2017), without their class weights.
    """

    monotone = True

    def __init__(self, gamma: float = 2.0) -> None:
        super().__init__()
        self.gamma = within("gamma", gamma, "[0, inf)")
        self.is_mean = self.convex = self.gamma == 0

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        # At 0 a power below 1 has an infinite gradient.
        miss = (-(-losses).expm1()).clamp(min=torch.finfo(losses.dtype).tiny)
        return expect(miss.pow(self.gamma) * losses, mass)

    def _describe(self) -> str:
        return f"mean focal loss with γ = {self.gamma:g}"


class GCE(ExactCriterion):
    """Generalised cross-entropy, which bounds what a wrong label can cost.

        E (1 − e^−qL) / q

    Args:
        q: In [0, 1]. 0 is the mean, and 1 the mean of 1 − p.

    Source: Zhang and Sabuncu (2018).
    """

    monotone = True

    def __init__(self, q: float = 0.7) -> None:
        super().__init__()
        self.q = within("q", q, "[0, 1]")
        self.is_mean = self.convex = self.q == 0

    def _risk(self, losses: Tensor, mass: Tensor | None) -> Tensor:
        return expect(-(-self.q * losses).expm1() / self.q, mass)

    def _holder(self, bound: float) -> tuple[float, float]:
        return float(self._risk(torch.tensor([bound], dtype=torch.float64, device="cpu"), None)), 1.0

    def _describe(self) -> str:
        return f"mean generalised cross-entropy with q = {self.q:g}"


class LogitAdjusted(Criterion):
    """Logit adjustment: the cross-entropy of outputs that are shifted towards the frequent classes, in training only.

        E cross_entropy(outputs + τ log n_c, label)

    The model must make up for the shift, and so learns to treat the classes as equally frequent.

    Args:
        tau: τ ≥ 0. 0 is the mean.
        class_sizes: n_c, each class's number of training examples. A study supplies them. 0 counts as 1.

    Source: Menon et al. (2021).
    """

    shift: Tensor | None
    _computes_cross_entropy = True

    def __init__(self, tau: float = 1.0, *, class_sizes: Sequence[int] | Tensor | None = None) -> None:
        super().__init__()
        self.tau = within("tau", tau, "[0, inf)")
        self.is_mean = self.tau == 0
        shift = None if class_sizes is None else self.tau * torch.as_tensor(class_sizes).float().clamp(min=1).log()
        self.register_buffer("shift", shift, persistent=False)

    def forward(self, losses: Tensor, outputs: Tensor, labels: Tensor) -> Tensor:  # type: ignore[override]
        if self.is_mean:
            return losses.mean(-1)
        if self.shift is None:
            raise ParameterError("outside a study, give logit_adjusted each class's size as class_sizes", "class_sizes")
        return functional.cross_entropy(outputs + self.shift.to(outputs.dtype), labels)

    def describe(self) -> str:
        return f"mean cross-entropy of outputs + {self.tau:g} × log class size"
