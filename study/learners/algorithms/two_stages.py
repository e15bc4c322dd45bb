"""Algorithms that learn from a first, plain training. `first_epochs` is its length: by default the study's `epochs`."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from criteria.extras import require_losses_alone
from criteria.parameters import whole, within
from study.learners.algorithm import Algorithm, Batch


class JTT(Algorithm):
    """Just train twice: a new model sees the first one's training errors more often.

    Args:
        upweight: How many times as often as another example an error is drawn. An epoch keeps its length.
        first_epochs: Of the first model. It must be short enough to leave errors.

    Source: Liu et al. (2021).
    """

    uses = ("first",)

    def __init__(self, upweight: float = 5.0, first_epochs: int = 1) -> None:
        super().__init__()
        self.upweight = within("upweight", upweight, "[1, inf)")

    @torch.no_grad()
    def setup(self) -> None:
        if next(self.examples()).labels.is_floating_point():
            raise ValueError("jtt needs classes, since a regression has no errors to count")
        is_wrong = torch.cat([self.first(each.inputs).argmax(1) != each.labels for each in self.examples()])
        self.weights = torch.where(is_wrong, self.upweight, 1.0)

    def train_epoch(self) -> None:
        for batch in self.batches(self.weights):
            self.update(batch)

    def update(self, batch: Batch) -> None:
        self.minimize(lambda: self.criterion(self.loss(self.model(batch.inputs), batch.labels)))


class DFR(Algorithm):
    """Deep feature reweighting: the first model's last layer is fitted again, on validation examples.

        the mean over random subsets of  argmin  mean loss + ‖weights‖₁ / (c · m)

    A subset has m examples, equally many of each group. The layer's inputs are standardised for the fit.

    Args:
        c: The inverse strength of the penalty, as scikit-learn's C.
        repeats: The number of subsets.
        first_epochs: Of the first model.

    Source: Kirichenko et al. (2023).
    """

    uses = ("first", "groups", "validation")

    def __init__(self, c: float = 1.0, repeats: int = 10, first_epochs: int | None = None) -> None:
        super().__init__()
        self.c, self.repeats = within("c", c, "(0, inf)"), int(within("repeats", repeats, "[1, inf)"))

    def setup(self) -> None:
        require_losses_alone(self.criterion.module, "dfr cannot fit it: dfr balances the groups itself")
        layer, some = self.last_layer, next(self.validation())
        some.groups  # noqa: B018 (it fails if there are none)
        self.model.load_state_dict(self.first.state_dict())
        self.model.eval()
        features, outputs = self.features(some.inputs)
        is_linear = isinstance(layer, nn.Linear) and layer.bias is not None and features.shape[1] == layer.in_features
        if not (is_linear and torch.allclose(self._scores(layer(features)), outputs.view(len(features), -1))):
            raise ValueError("dfr needs a model whose outputs are those of an nn.Linear with a bias")

    def fit(self) -> None:
        self.model.eval()
        with torch.no_grad():
            parts = [(self.features(each.inputs)[0], each.labels, each.groups) for each in self.validation()]
        features, labels, groups = map(torch.cat, zip(*parts, strict=True))
        mean, std = features.double().mean(0), features.double().std(0, correction=0)
        std = std.where(std > 1e-6 * std.max(), torch.inf)  # a constant feature gets no weight
        members = [(groups == group).nonzero()[:, 0] for group in groups.unique()]
        size, fits = min(map(len, members)), []
        for _ in range(self.repeats):
            rows = torch.cat([each[torch.randperm(len(each))[:size]] for each in members])
            fits.append(self._layer((features[rows] - mean) / std, labels[rows]))
        fitted = torch.stack(fits).mean(0)
        weight, layer = fitted[:, :-1] / std, self.last_layer
        layer.load_state_dict({"weight": weight, "bias": fitted[:, -1] - weight @ mean})

    def _layer(self, x: Tensor, labels: Tensor) -> Tensor:
        """Its weights, with the bias in the last column."""
        penalties = x.new_full((len(self.last_layer.weight), x.shape[1] + 1), 1 / (self.c * len(x)))
        penalties[:, -1] = 0

        def risk(layer: Tensor) -> Tensor:
            return self.criterion(self.loss(self._scores(x @ layer[:, :-1].T + layer[:, -1]), labels))

        return _with_l1(risk, penalties)

    def _scores(self, outputs: Tensor) -> Tensor:
        """Under `single_output` the first class has the score 0."""
        return functional.pad(outputs, (self.num_outputs - outputs.shape[1], 0))


def _with_l1(risk: Callable[[Tensor], Tensor], penalties: Tensor) -> Tensor:
    """argmin risk(w) + Σ penalties · |w|. With w = u − v for u, v ≥ 0, that is a smooth problem with bounds."""
    from scipy import optimize

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        parts = penalties.new_tensor(flat).view(2, *penalties.shape).requires_grad_()
        value = risk(parts[0] - parts[1]) + (penalties * parts).sum()
        return value.item(), torch.autograd.grad(value, parts)[0].numpy(force=True).ravel()

    start = np.zeros(2 * penalties.numel())
    found = optimize.minimize(objective, start, jac=True, bounds=optimize.Bounds(0), options={"maxiter": 1000})
    parts = penalties.new_tensor(found.x).view(2, *penalties.shape)
    return parts[0] - parts[1]


class EIIL(Algorithm):
    """Environment inference for invariant learning: IRM, on two groups that the first model's errors reveal.

    An example's group is the sign of the derivative of its first loss in a factor on the outputs. A new model is then
    trained as by the criterion `irm`, with both groups counting equally.

    Args:
        penalty: IRM's λ.
        warmup: The number of first epochs in which λ is 1.
        first_epochs: Of the first model.

    Source: Creager, Jacobsen and Zemel (2021).
    """

    uses = ("first",)

    def __init__(self, penalty: float = 100.0, warmup: int = 1, first_epochs: int | None = None) -> None:
        super().__init__()
        self.penalty, self.warmup = within("penalty", penalty, "[0, inf)"), whole("warmup", warmup)

    def setup(self) -> None:
        signs = []
        for each in self.examples():
            outputs = self.first(each.inputs).requires_grad_()
            signs.append(_derivatives(self.loss(outputs, each.labels), outputs) > 0)
        self.inferred = torch.cat(signs)
        self.decays = [group.get("weight_decay", 0) for group in self.optimizer.param_groups]

    def train_epoch(self) -> None:
        # The whole objective is divided by λ, and a coupled weight decay is a part of it.
        if not isinstance(self.optimizer, torch.optim.AdamW):
            for group, decay in zip(self.optimizer.param_groups, self.decays, strict=True):
                group["weight_decay"] = decay / max(1.0, self._strength)
        super().train_epoch()

    def update(self, batch: Batch) -> None:
        inferred = self.inferred[batch.indices]
        groups = [rows for rows in (inferred, ~inferred) if rows.any()]

        def objective() -> Tensor:
            outputs = self.model(batch.inputs)
            losses = self.loss(outputs, batch.labels)
            slopes = _derivatives(losses, outputs)
            terms = [self.criterion(losses[rows], rows) + self._strength * slopes[rows].mean() ** 2 for rows in groups]
            return torch.stack(terms).mean() / max(1.0, self._strength)

        self.minimize(objective)

    @property
    def _strength(self) -> float:
        return self.penalty if self.epoch > self.warmup else 1.0


def _derivatives(losses: Tensor, outputs: Tensor) -> Tensor:
    """Of each loss in w, for the outputs times w at w = 1."""
    [gradient] = torch.autograd.grad(losses.sum(), outputs, create_graph=True)
    return (gradient * outputs).reshape(len(losses), -1).sum(1)
