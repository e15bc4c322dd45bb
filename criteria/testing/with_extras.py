"""The checks of a criterion that sees more than the losses. Each yields the faults that it finds."""

import contextlib
import copy
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from criteria import extras
from criteria.base import Criterion

Batch = dict[str, Tensor]
_EXAMPLES = 8


class Sizes(NamedTuple):
    groups: int
    classes: int


def accepted_width(criterion: Criterion, groups: int) -> int:
    if "outputs" in extras.named_by(type(criterion)):
        for classes in range(2, 1001):
            with torch.random.fork_rng(devices=[]), contextlib.suppress(Exception):
                _objective(copy.deepcopy(criterion).to("cpu", torch.float64), _draw(Sizes(groups, classes)))
                return classes
    return 2


def _draw(sizes: Sizes, epoch: int = 1) -> Batch:
    return {
        "outputs": 2 * torch.randn(_EXAMPLES, sizes.classes, dtype=torch.float64),
        "labels": torch.randint(sizes.classes, (_EXAMPLES,)),
        "groups": torch.randperm(_EXAMPLES) % sizes.groups,
        "indices": torch.randperm(_EXAMPLES),
        "epoch": torch.tensor(epoch),
    }


def _objective(criterion: Criterion, batch: Batch) -> Tensor:
    losses = functional.cross_entropy(batch["outputs"].requires_grad_(), batch["labels"], reduction="none")
    return criterion(losses, **{name: batch[name] for name in extras.named_by(type(criterion))})


def _rows(batch: Batch, rows: Tensor | slice) -> Batch:
    return {name: values.detach()[rows].clone() if values.ndim else values for name, values in batch.items()}


def _one_batch(criterion: Criterion, sizes: Sizes) -> Iterator[str]:
    result: object = _objective(criterion, _draw(sizes))
    if not isinstance(result, Tensor) or result.shape != ():
        yield "forward must return a tensor of one number, without .item() or float()"


def _dtype(criterion: Criterion, sizes: Sizes) -> Iterator[str]:
    for dtype in (torch.float64, torch.float32):
        batch = _draw(sizes)
        if (found := _objective(criterion.to(dtype), batch | {"outputs": batch["outputs"].to(dtype)}).dtype) != dtype:
            yield f"forward turned {dtype} into {found}. Return the dtype of the losses"


def _side_effects(criterion: Criterion, sizes: Sizes) -> Iterator[str]:
    batch = _draw(sizes)
    before = copy.deepcopy(batch)
    _objective(criterion, batch)
    for name in batch:
        if not batch[name].equal(before[name]):
            yield f"forward changed {name} in place. Use operations without a trailing underscore"


def _order(criterion: Criterion, sizes: Sizes) -> Iterator[str]:
    batch, twin = _draw(sizes), copy.deepcopy(criterion)
    if not _objective(criterion, batch).isclose(_objective(twin, _rows(batch, torch.arange(_EXAMPLES).roll(3)))):
        yield "the objective changes when the examples are shuffled"


def _finite_results(criterion: Criterion, sizes: Sizes) -> Iterator[str]:
    batch = _draw(sizes)
    batches = {
        "a batch that has only one group": batch | {"groups": torch.zeros_like(batch["groups"])},
        "a batch that has only one class": batch | {"labels": torch.zeros_like(batch["labels"])},
        "a batch of two examples": _rows(batch, slice(2)),
        "a later batch": _draw(sizes, epoch=10_000),
    }
    for name, each in batches.items():
        objective = _objective(criterion, each)
        inputs = [each["outputs"], *(p for p in criterion.parameters() if p.requires_grad)]
        gradients = torch.autograd.grad(objective, inputs, materialize_grads=True) if objective.requires_grad else ()
        if not all(tensor.isfinite().all() for tensor in (objective, *gradients)):
            yield f"the result or its gradient on {name} is not finite. Divide by counts.clamp(min=1)"


def _nan(criterion: Criterion, sizes: Sizes) -> Iterator[str]:
    batch = _draw(sizes)
    batch["outputs"][3] = math.nan
    if not _objective(criterion, batch).isnan():
        yield "forward ignores a NaN loss, which hides divergence. Use masked_fill(losses.isnan().any(-1), nan)"


def _gradient(criterion: Criterion, sizes: Sizes) -> Iterator[str]:
    """Finite differences are not compared: a criterion such as GroupDRO holds its weights constant on purpose."""
    batch = _draw(sizes)
    inputs = {"the losses": batch["outputs"]} | {name: p for name, p in criterion.named_parameters() if p.requires_grad}
    objective = _objective(criterion, batch)
    found = torch.autograd.grad(objective, [*inputs.values()], allow_unused=True) if objective.requires_grad else [None]
    for name, gradient in zip(inputs, found, strict=False):
        if gradient is None:
            yield f"the objective has no gradient in {name}. Avoid .detach(), .item(), NumPy and torch.tensor(...)"


def _state(criterion: Criterion, sizes: Sizes) -> Iterator[str]:
    resumed = copy.deepcopy(criterion)
    for epoch in (1, 2, 3):
        _objective(criterion, _draw(sizes, epoch))
    resumed.load_state_dict(criterion.state_dict())
    batch = _draw(sizes, epoch=4)
    if not _objective(criterion, batch).equal(_objective(resumed, batch)):
        yield "a copy with the same state_dict gives another objective, so a trial would not resume. Use a buffer"


def _device(criterion: Criterion, sizes: Sizes) -> Iterator[str]:
    try:
        objective = _objective(criterion.to("meta"), {name: each.to("meta") for name, each in _draw(sizes).items()})
        if objective.requires_grad:
            objective.backward()
    except (RuntimeError, TypeError) as error:
        yield (
            f"forward fails on tensors without data ({str(error).splitlines()[0]}), so it would stall a GPU or fail on "
            "one. Replace .item(), .unique(), `if tensor` and boolean indexing by torch.where and index_add, and take "
            "num_groups in the constructor"
        )


CHECKS = (_one_batch, _dtype, _side_effects, _order, _finite_results, _nan, _gradient, _state, _device)
