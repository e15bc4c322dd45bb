"""Optimizers that reach the optimum of a convex criterion of a linear model, which SGD on batches does not.

They minimise  F(w) = criterion(all training losses) + weight_decay · ‖w‖² / 2,  in float64. q is the criterion's
gradient in the losses: for a spectral risk, the examples' weights. η is the optimizer's `lr`, and μ its `weight_decay`.
"""

import copy

import numpy as np
import torch
from torch import Tensor

from criteria import Criterion
from study.learners import convexity
from study.learners.algorithm import Algorithm

_SHIFT_COSTS = [10.0**-power for power in range(8)]
_STATIONARY = 1e-5  # a gradient's norm, as a share of that at the start


class Convex(Algorithm):
    """`w` has a row for each column of `x`, whose last is 1 if the model has a bias."""

    uses = ()

    def setup(self) -> None:
        if obstacle := convexity.obstacle(self.model, self.criterion.module):
            raise ValueError(f"{type(self).__name__} needs {obstacle}")
        if [*self.criterion.module.parameters()] or vars(self.criterion.module).get("threshold") == "frozen":
            raise ValueError(f"{type(self).__name__} needs a criterion with nothing to learn: write threshold: exact")
        layer, parts = self.last_layer, list(self.examples())
        self.x = torch.cat([each.inputs.flatten(1) for each in parts]).double()
        self.y = convexity.widened(torch.cat([each.labels for each in parts]))
        self.w = layer.weight.detach().T.double()
        if layer.bias is not None:
            self.x = torch.column_stack([self.x, self.x.new_ones(len(self.x))])
            self.w = torch.vstack([self.w, layer.bias.detach()])

    def _losses(self, w: Tensor, rows: slice = slice(None)) -> tuple[Tensor, Tensor]:
        """The losses, and each one's gradient in its outputs. Its gradient in w is the outer product of x with that."""
        outputs = (self.x[rows] @ w).requires_grad_()
        losses = self.loss(outputs, self.y[rows])
        return losses.detach(), torch.autograd.grad(losses.sum(), outputs)[0]

    def _q(self, losses: Tensor) -> Tensor:
        losses = losses.detach().requires_grad_()
        return torch.autograd.grad(self.criterion(losses), losses)[0]

    def _draws(self) -> list[int]:
        """An epoch takes a step for each example, and draws them with replacement."""
        return list(torch.randint(len(self.x), (len(self.x),)).tolist())

    def _setting(self, name: str) -> float:
        return float(self.optimizer.param_groups[0].get(name, 0))

    def _write_model(self) -> None:
        layer = self.last_layer
        bias = {} if layer.bias is None else {"bias": self.w[-1]}
        layer.load_state_dict({"weight": self.w[: layer.weight.shape[1]].T, **bias})


class LSVRG(Convex):
    """Variance reduction for spectral risks. Each epoch starts with a full gradient ḡ at w̄, and keeps q̄ = q(ℓ(w̄)).

        w ← w − η (n q̄ᵢ (∇ℓᵢ(w) − ∇ℓᵢ(w̄)) + ḡ + μ w)

    Source: Mehta et al. (2023).
    """

    def train_epoch(self) -> None:
        lr, decay, n = self._setting("lr"), self._setting("weight_decay"), len(self.x)
        losses, anchor = self._losses(self.w)
        q = self._q(losses)
        mean = self.x.T @ (q[:, None] * anchor)
        for i in self._draws():
            slope = self._losses(self.w, slice(i, i + 1))[1][0]
            self.w = self.w - lr * (torch.outer(self.x[i], n * q[i] * (slope - anchor[i])) + mean + decay * self.w)
        self._write_model()


class Prospect(Convex):
    """Keeps each example's latest loss l, gradient G and weight ρ, with ḡ = Σ ρᵢGᵢ, and takes q = q(l) in every step.

        δ = qᵢ ∇ℓᵢ(w) − ρᵢGᵢ,  w ← (w − η (n δ + ḡ)) / (1 + η μ)

    Source: Mehta, Roulet, Pillutla and Harchaoui (2024).
    """

    def setup(self) -> None:
        super().setup()
        self.latest, slopes = self._losses(self.w)
        self.weighted = self._q(self.latest)[:, None] * slopes  # ρᵢGᵢ is the outer product of xᵢ with a row of this
        self.mean = self.x.T @ self.weighted

    def train_epoch(self) -> None:
        lr, decay, n = self._setting("lr"), self._setting("weight_decay"), len(self.x)
        for i in self._draws():
            [loss], [slope] = self._losses(self.w, slice(i, i + 1))
            weighted = self._q(self.latest)[i] * slope
            change = torch.outer(self.x[i], weighted - self.weighted[i])
            self.w = (self.w - lr * (n * change + self.mean)) / (1 + lr * decay)
            self.mean, self.latest[i], self.weighted[i] = self.mean + change, loss, weighted
        self._write_model()


class Exact(Convex):
    """The optimum itself, by SciPy's L-BFGS on all the training examples.

    A spectral risk without a shift cost has kinks. It is solved with ever smaller costs, down to 1e-7.
    """

    def fit(self) -> None:
        criterion = self.criterion.module
        start = self._objective(criterion, self.w.new_zeros(self.w.shape).numpy(force=True))[1]
        if vars(criterion).get("shift_cost") == 0 and not criterion.is_mean:
            for cost in _SHIFT_COSTS:
                vars(smooth := copy.deepcopy(criterion))["shift_cost"] = cost
                self._solve(smooth)
        elif self._solve(criterion) > _STATIONARY * max(1.0, float(np.linalg.norm(start))):
            raise ValueError(
                "the exact solve stopped short of the optimum. It needs a loss without kinks, such as huber in place "
                "of absolute_error, and inputs of similar sizes, as under normalize: true"
            )
        self._write_model()

    def _solve(self, criterion: Criterion) -> float:
        """Returns the norm of the last gradient."""
        from scipy import optimize

        found = optimize.minimize(
            lambda w: self._objective(criterion, w),
            self.w.numpy(force=True).ravel(),
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": 10_000, "maxcor": 50, "ftol": 0, "gtol": 1e-10},
        )
        self.w = self.x.new_tensor(found.x).view(self.w.shape)
        return float(np.linalg.norm(found.jac))

    def _objective(self, criterion: Criterion, flat: np.ndarray) -> tuple[float, np.ndarray]:
        w = self.x.new_tensor(flat).view(self.w.shape).requires_grad_()
        value = criterion(self.loss(self.x @ w, self.y)) + self._setting("weight_decay") / 2 * w.square().sum()
        return value.item(), torch.autograd.grad(value, w)[0].numpy(force=True).ravel()
