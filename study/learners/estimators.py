"""Anything with scikit-learn's interface, as a torch module that predicts. It is stored by skops, and never pickled."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from study.core.errors import InputError
from study.core.specification import Specification
from study.learners.held import as_bytes, as_tensor
from study.plugins import resolve

SUPPLIED = {"random_state": "each trial's seed", "n_jobs": "the cores of resources.cpu"}
_LEAST = float(np.finfo(np.float32).eps)  # of a probability, as in scikit-learn's log_loss. 0 would have no logarithm
_TRUSTED = ("sklearn", "numpy", "scipy", "collections", "_loss", "xgboost", "lightgbm")
_ROWS_COMPARED = 50


class Estimator(nn.Module):
    """`estimator` is the fitted object. It knows each class by its position in `classes`, which are those it saw."""

    def __init__(self, estimator: Any, classes: Tensor, outputs: int) -> None:
        super().__init__()
        self.estimator, self.classes, self._outputs = estimator, classes, outputs
        self._content = b""

    @classmethod
    def fitted(
        cls, specification: Specification, seed: int, x: np.ndarray, y: np.ndarray, weights: Any, outputs: int
    ) -> Self:
        estimator, is_regression = _built(specification, seed), y.dtype.kind == "f"
        classes, labels = (np.zeros(0, np.int64), y) if is_regression else np.unique(y, return_inverse=True)
        _require_kind(estimator, is_regression)
        given = {} if weights is None else {_weights_argument(estimator): weights}
        estimator.fit(x, labels[:, 0] if is_regression and outputs == 1 else labels, **given)
        return cls(estimator, torch.from_numpy(classes), outputs)

    @classmethod
    def loaded(cls, specification: Specification, state: Mapping[str, Tensor], outputs: int) -> Self:
        if not len(state["content"]):
            raise InputError(
                f"{_name(specification)} could not be stored safely, so its trials keep only their outputs"
            )
        found = cls(_from_bytes(as_bytes(state["content"]), specification), state["classes"].cpu(), outputs)
        found._content = as_bytes(state["content"])
        return found

    def prepare_to_save(self, specification: Specification, x: np.ndarray) -> str:
        """Returns why it cannot be stored, if a stored copy does not give the same outputs for `x`."""
        import skops.io

        rows = torch.from_numpy(x[:_ROWS_COMPARED])
        try:
            content = skops.io.dumps(self.estimator)
            copy = Estimator(_from_bytes(content, specification), self.classes, self._outputs)
            if not torch.allclose(copy(rows), self(rows), equal_nan=True):
                return "a stored copy predicts differently"
        except Exception as error:
            return " ".join(f"{type(error).__name__}: {error}".split())
        self._content = content
        return ""

    def state_dict(self, *, prefix: str = "", **_: Any) -> dict[str, Tensor]:  # type: ignore[override]
        return {f"{prefix}content": as_tensor(self._content), f"{prefix}classes": self.classes}

    def forward(self, inputs: Tensor) -> Tensor:
        """Quantities, or the logarithms of probabilities. An estimator that has none gives its decision function."""
        x, estimator = inputs.flatten(1).numpy(force=True), self.estimator
        if not len(x):
            return inputs.new_zeros(0, self._outputs)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")  # LightGBM makes names up
            if not len(self.classes):
                return inputs.new_tensor(np.asarray(estimator.predict(x)).reshape(len(x), -1))
            if hasattr(estimator, "predict_proba"):
                scores = np.log(np.asarray(estimator.predict_proba(x), float).clip(min=_LEAST))
            elif hasattr(estimator, "decision_function"):
                scores = np.asarray(estimator.decision_function(x))
                scores = np.column_stack([np.zeros(len(x)), scores]) if scores.ndim == 1 else scores
            else:
                scores = np.log(np.eye(len(self.classes))[np.ravel(estimator.predict(x)).astype(int)].clip(min=_LEAST))
        if scores.shape != (len(x), len(self.classes)):
            raise ValueError(f"the estimator's scores have shape {scores.shape}, and must have one for each class")
        whole = np.repeat(scores.max(1, keepdims=True) + np.log(_LEAST), self._outputs, axis=1)
        whole[:, self.classes.numpy()] = scores
        return inputs.new_tensor(whole)


def _built(specification: Specification, seed: int) -> Any:
    """The seed and the cores also go to the parts of a pipeline."""
    assert specification.estimator is not None
    make, arguments = resolve(specification.estimator, specification.plugins)
    if isinstance(weights := arguments.get("class_weight"), dict):  # a plan is JSON, whose keys are texts
        arguments["class_weight"] = {int(position): each for position, each in weights.items()}
    supplied = {"random_state": seed % 2**31, "n_jobs": torch.get_num_threads()}
    estimator = make(**arguments, **{k: v for k, v in supplied.items() if k in inspect.signature(make).parameters})
    if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
        raise TypeError(f"{_name(specification)} must give an object with the methods fit and predict")
    known = estimator.get_params() if hasattr(estimator, "get_params") else {}
    for name in known:
        owner, _, key = name.rpartition("__")
        if key in supplied:
            # To scikit-learn None is one core too, and some of its estimators warn of any other value.
            is_sklearns = type(known.get(owner, estimator)).__module__.startswith("sklearn.")
            is_unset = is_sklearns and key == "n_jobs" and supplied[key] == 1
            estimator.set_params(**{name: None if is_unset else supplied[key]})
    return estimator


def _require_kind(estimator: Any, is_regression: bool) -> None:
    from sklearn import base

    if isinstance(estimator, base.BaseEstimator) and (base.is_classifier if is_regression else base.is_regressor)(
        estimator
    ):
        have, need = ("classifier", "regressor") if is_regression else ("regressor", "classifier")
        raise InputError(f"{type(estimator).__name__} is a {have}, and these labels need a {need}")


def _weights_argument(estimator: Any) -> str:
    if hasattr(estimator, "steps"):  # a pipeline
        name, last = estimator.steps[-1]
        return f"{name}__{_weights_argument(last)}"
    if "sample_weight" not in inspect.signature(estimator.fit).parameters:
        raise InputError(f"{type(estimator).__name__}.fit takes no sample_weight: give this method balance: none")
    return "sample_weight"


def _from_bytes(content: bytes, specification: Specification) -> Any:
    """It builds only classes of the usual libraries and of the estimator's own module."""
    import skops.io

    assert specification.estimator is not None
    make = resolve(specification.estimator, specification.plugins)[0]
    packages = (*_TRUSTED, make.__module__.partition(".")[0])
    unknown = skops.io.get_untrusted_types(data=content)
    trusted = [
        n for n in unknown if n.partition(".")[0] in packages or n in ("builtins.bytearray", "functools.partial")
    ]
    return skops.io.loads(content, trusted=trusted)


def _name(specification: Specification) -> str:
    return specification.estimator.name if specification.estimator else ""
