"""The trial step of an algorithm or an estimator. It must learn, predict the right shape, and resume alike."""

import linecache
import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from study.checks.dry_run import DryRun
from study.core.errors import InputError
from study.data.batches import Inputs
from study.execution.keeping import copied
from study.learners import evaluation, factory, inference
from study.learners.algorithm import defines
from study.learners.fitting import EstimatorLearner
from study.learners.hosting import AlgorithmLearner
from study.learners.learner import Learner

_BATCHES, _ROWS = 3, 60
_FEWEST_EPOCHS = 2  # that are tried whole before an algorithm is said to change nothing
log = logging.getLogger(__name__)


def try_estimator(learner: EstimatorLearner) -> None:
    """On a few rows. Some estimators need more, as for many neighbours, so a failure is tried again on all."""
    learner.most_rows = _ROWS
    try:
        _first_outputs(learner)
    except ValueError:
        learner.most_rows = None
        learner.setup()
        _first_outputs(learner)
    if why := learner.why_unstorable():
        name = learner.specification.estimator and learner.specification.estimator.name
        log.warning(
            "%s cannot be stored safely (%s). Its trials keep their outputs, and have no model or export.", name, why
        )


def try_algorithm(learner: AlgorithmLearner, dry: DryRun) -> None:
    specification, kind = learner.specification, type(learner.algorithm)
    is_own = specification.algorithm is not None and specification.algorithm.name in specification.plugins
    if learner.is_fitted_once and not is_own:
        return
    learner.most_batches, before = _BATCHES, _learned(learner)
    before = copied(before) if is_own else {}
    learner.fit()
    learner.train_epoch()
    _require_shape(learner)
    if not specification.trained_plugins:
        return
    checkpoint = copied(learner.state())
    learner.train_epoch()
    resumed: Any = factory.build(specification, dry.seed, dry.data, dry.goal)  # without its parent, as a worker does
    resumed.most_batches = _BATCHES
    resumed.restore(checkpoint, 1)
    resumed.train_epoch()
    step = _where(kind.fit if learner.is_fitted_once else kind.update if defines(kind, "update") else kind.train_epoch)
    if not (_are_equal(learner.weights(), resumed.weights()) and _are_equal(*map(_predictions, (learner, resumed)))):
        places = ", ".join(f"self.{name}" for name in learner.held.unsaved())
        raise InputError(
            "a resumed trial would get other numbers, because some state cannot be saved. Look at "
            f"{places or 'global variables, attributes of a class, and plain attributes of the model or optimizer'}. "
            "Keep it in the algorithm as modules, optimizers, tensors, arrays, numbers, or lists and dicts of those"
            f"{step if is_own else ''}"
        )
    if is_own and not _is_loaded_alike(learner):
        places = "".join(f" self.{name} cannot be saved." for name in learner.held.unsaved())
        raise InputError(
            f"its stored model would predict differently from the trained one.{places} Keep all that predict needs as "
            f"modules, tensors, arrays or numbers. If a hook changes what self.model gives, define predict{step}"
        )
    learner.most_batches = None
    while is_own and _are_equal(before, _learned(learner)):
        if learner.is_fitted_once or learner.epoch >= 2 + _FEWEST_EPOCHS:
            cure = "after backward(), call self.optimizer.step()"
            raise InputError(f"{kind.__name__} changes no weight in {_FEWEST_EPOCHS} epochs: {cure}{step}")
        learner.train_epoch()


def _is_loaded_alike(learner: AlgorithmLearner) -> bool:
    source, expected = learner.source, _predictions(learner)[""]
    weights = copied(learner.weights())
    loaded = inference.model(learner.specification, source.input_shape, learner.num_outputs, learner.seed, weights)
    learner.reseed()
    with torch.no_grad():
        outputs = evaluation.outputs(loaded, _first_chunk(learner, learner.chunk_rows), source.keeps_types)
    expected = expected if learner.scale is None else learner.scale(expected)
    return torch.allclose(outputs, expected, rtol=1e-4, atol=1e-6, equal_nan=True)


def _learned(learner: AlgorithmLearner) -> dict[str, Tensor]:
    """Batch statistics change without any step, so they do not count."""
    if not learner.specification.options.predicts:
        return dict(learner.model.named_parameters())
    held = {name: each for name, each in learner.held.tensors(with_optimizers=False).items() if name.count(".") > 1}
    return held | dict(learner.model.named_parameters())


def _require_shape(learner: AlgorithmLearner) -> None:
    if not learner.specification.options.predicts:
        return
    chunk = next(iter(learner.source.passes()[0].chunks(_BATCHES + learner.num_outputs)))
    rows = len(next(iter(chunk.values())) if isinstance(chunk, Mapping) else chunk)
    with torch.no_grad():
        outputs = learner.predict(learner.prepared(chunk if learner.source.keeps_types else chunk.float()))
    wanted = [(rows, learner.num_outputs), *[(rows,)] * (learner.num_outputs == 1)]
    if not isinstance(outputs, Tensor) or outputs.shape not in wanted or not outputs.is_floating_point():
        given = (
            f"{outputs.dtype} of shape {tuple(outputs.shape)}"
            if isinstance(outputs, Tensor)
            else type(outputs).__name__
        )
        raise InputError(
            f"for {rows} examples, predict must return floating-point scores of shape {wanted[0]}, and it returned "
            f"{given}{_where(type(learner.algorithm).predict)}"
        )


def _first_outputs(learner: Learner) -> Tensor:
    return learner.outputs(partial(_first_chunk, learner))[0]


def _first_chunk(learner: Learner, rows: int) -> list[Inputs]:
    return [next(iter(learner.source.passes()[0].chunks(min(rows, _ROWS))))]


def _predictions(learner: Learner) -> dict[str, Tensor]:
    learner.reseed()
    return {"": _first_outputs(learner)}


def _are_equal(one: Mapping[str, Tensor], other: Mapping[str, Tensor]) -> bool:
    """Only floating-point tensors count: the others may outline what is merely logged, such as a time."""
    names = [name for name in {*one, *other} if (one[name] if name in one else other[name]).is_floating_point()]
    return all(
        name in one
        and name in other
        and one[name].shape == other[name].shape
        and torch.allclose(one[name], other[name], rtol=0, atol=0, equal_nan=True)
        for name in names
    )


def _where(function: Callable[..., Any]) -> str:
    code = function.__code__
    line = linecache.getline(code.co_filename, code.co_firstlineno).strip()
    return f"\n  {code.co_filename}, line {code.co_firstlineno}: {line}"
