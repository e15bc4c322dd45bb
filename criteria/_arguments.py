"""Converts the two arguments that collapse and assessment share, losses and criteria, to one standard form."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor

from criteria.base import Criterion
from criteria.extras import require_losses_alone

# A mapping (or data frame) from names to vectors, one vector, or a matrix with a row for each model. Vectors are
# tensors, arrays or lists; a package that does not import numpy or pandas cannot name their types.
Losses: TypeAlias = Any
Criteria: TypeAlias = Criterion | Iterable[Criterion] | Mapping[str, Criterion]


def named_losses(losses: Losses) -> dict[str, Tensor]:
    """A finite, non-empty vector on the CPU for each model. Unnamed models are ``model 1``, ``model 2`` and so on."""
    if hasattr(losses, "keys") and getattr(losses, "ndim", 2) == 2:
        pairs = [(str(name), _tensor(vector, f"the losses of {name!r}")) for name, vector in losses.items()]
    else:
        matrix = torch.atleast_2d(_tensor(losses, "the losses"))
        pairs = [(f"model {number}", vector) for number, vector in enumerate(matrix, start=1)]
    if not pairs:
        raise ValueError("there are no losses: give at least one model")
    named: dict[str, Tensor] = {}
    for name, vector in pairs:
        if name in named:
            raise ValueError(f"two models are called {name!r}: give each its own name")
        if vector.ndim != 1 or not len(vector):
            raise ValueError(
                f"the losses of {name!r} have shape {tuple(vector.shape)}: give one loss for each example, "
                "as reduction='none' does"
            )
        refuse(name, vector, ~vector.isfinite(), "and every loss must be a finite number")
        named[name] = vector
    return named


def refuse(name: str, losses: Tensor, wrong: Tensor, reason: str) -> None:
    """Raise an error that names the first loss that is `wrong`, if any is."""
    if wrong.any():
        first, count = int(wrong.nonzero()[0]), int(wrong.sum())
        others = f" ({count} losses of this model are affected)" if count > 1 else ""
        raise ValueError(f"loss number {first + 1} of {name!r} is {losses[first].item():.12g}, {reason}{others}")


def as_matrix(losses: Mapping[str, Tensor]) -> Tensor:
    """A row for each model. All models must have been scored on the same examples."""
    if len({len(vector) for vector in losses.values()}) > 1:
        sizes = ", ".join(f"{name!r} has {len(vector)}" for name, vector in losses.items())
        raise ValueError(f"every model must be scored on the same examples, but {sizes}")
    return torch.stack(list(losses.values()))


def named_criteria(criteria: Criteria) -> dict[str, Criterion]:
    """The criteria by name. A name is the caller's label, or else the criterion's description."""
    if isinstance(criteria, Mapping):
        labelled = list(criteria.items())
    else:
        labelled = [(None, one) for one in ([criteria] if isinstance(criteria, Criterion | str) else criteria)]
    if not labelled:
        raise ValueError("there are no criteria: give at least one, such as criteria.create('mean')")
    named: dict[str, Criterion] = {}
    for label, criterion in labelled:
        if not isinstance(criterion, Criterion):
            raise TypeError(f"{criterion!r} is not a criterion: make one with criteria.create(name, ...)")
        require_losses_alone(criterion, "it has no value on a vector of losses")
        name = stem = criterion.describe() if label is None else str(label)
        copies = 1
        while name in named:  # A description need not mention every parameter.
            copies += 1
            name = f"{stem} ({copies})"
        named[name] = criterion
    return named


def takes_weights(criterion: Criterion) -> bool:
    """Whether `value` takes example weights. It does not if the criterion defines only `forward`."""
    if len(inspect.signature(criterion.value).parameters) < 2:
        return False
    pair = torch.tensor([0.25, 0.75], dtype=torch.float64)
    try:
        criterion.value(pair, pair)
    except NotImplementedError:
        return False
    return True


def _tensor(values: Any, what: str) -> Tensor:
    if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
        values = [value.tolist() for value in values]
    elif hasattr(values, "__array__") and not isinstance(values, Tensor):
        # A fresh copy, because torch takes no read-only, reversed or big-endian array.
        array = values.__array__()
        values = array.astype("float64") if array.dtype.kind in "biuf" else array.tolist()
    try:
        return torch.as_tensor(values, dtype=torch.float64, device="cpu").detach()
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} are not a vector or matrix of real numbers: {error}") from error
