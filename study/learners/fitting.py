"""The learner that fits an estimator, on the rows that a network of the same seed trains on."""

import contextlib
import io
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from study.core.errors import InputError
from study.data.batches import Inputs
from study.learners import components, machine
from study.learners.estimators import Estimator
from study.learners.learner import Learner


class EstimatorLearner(Learner):
    """It is fitted when it is first asked. One that could not be stored is fitted again, to the same result."""

    is_fitted_once = True
    most_rows: int | None = None  # of each class, or of a regression. A check sets it

    def setup(self) -> None:
        self._fitted: Estimator | None = None
        self._unstorable: str | None = None

    def fit(self) -> None:
        self.estimator()

    def learn(self) -> None:
        pass

    def predict(self, inputs: Inputs) -> Tensor:
        return self.estimator().forward(inputs)

    def evaluate(self) -> dict[str, float | None] | None:
        with contextlib.nullcontext() if self.evaluated else machine.own_share_of_cores():
            return super().evaluate()

    def is_finite(self) -> bool:
        return True

    def state(self) -> dict[str, Tensor]:
        self.why_unstorable()
        parts: dict[str, nn.Module | None] = {components.NORMALIZATION: self.normalization, "model": self.estimator()}
        parts[components.LABEL_SCALE] = self.scale
        return {f"{n}.{k}": t for n, part in parts.items() if part is not None for k, t in part.state_dict().items()}

    def load(self, state: Mapping[str, Tensor]) -> None:
        if len(state["model.content"]):
            self._fitted = Estimator.loaded(self.specification, components.under("model.", state), self.num_outputs)
            self._unstorable = ""

    def why_unstorable(self) -> str:
        if self._unstorable is None:
            x = self.prepared(next(self.source.training_inputs(self.chunk_rows)).float()).flatten(1)
            with machine.own_share_of_cores():
                self._unstorable = self.estimator().prepare_to_save(self.specification, x.numpy(force=True))
        return self._unstorable

    def estimator(self) -> Estimator:
        if self._fitted is None:
            self._seed_generators(self.seed)
            x, y, weights = self._examples()
            with machine.own_share_of_cores(), contextlib.redirect_stdout(io.StringIO()):  # LightGBM talks a lot
                self._fitted = Estimator.fitted(self.specification, self.seed, x, y, weights, self.num_outputs)
        return self._fitted

    def _examples(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """In the order of the data. Under `balance`, the weights have the mean 1."""
        examples = self.source.passes()[0]
        rows = self.source.training_rows
        chunks = list(self.source.training_inputs(self.chunk_rows))
        if not isinstance(chunks[0], Tensor):
            raise InputError("an estimator takes a row of numbers for each example, and these inputs are dicts")
        order = rows.argsort()
        x, rows = self.prepared(torch.cat(chunks)[order].float()).flatten(1), rows[order]
        labels, weights = examples.labels[rows], None
        if (balance := self.specification.options.balance) != "none":
            groups = self.source.training_groups(examples)
            members = labels if balance == "classes" or groups is None else groups[rows]
            weights = 1 / members.bincount()[members].double().numpy(force=True)
            weights = weights / weights.mean()
        if self.scale is not None:
            labels = (labels - self.scale.mean) / self.scale.std
        y, kept = labels.numpy(force=True), np.arange(len(labels))
        if self.most_rows is not None:
            classes = np.zeros(len(y)) if y.dtype.kind == "f" else y
            kept = np.concatenate([kept[classes == each][: self.most_rows] for each in np.unique(classes)])
        return x.numpy(force=True)[kept], y[kept], None if weights is None else weights[kept]
