"""Inputs that are not in memory. They stand in a split where an array would, and are read when they are needed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from study.core.specification import Input

if TYPE_CHECKING:
    from torch import Tensor

    from study.data.batches import Inputs

Indices = NDArray[np.int64]


class Loaded(NamedTuple):
    """Examples on the CPU. They come with `labels` only if an augmentation may have changed those."""

    inputs: Inputs
    labels: Tensor | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Stream(ABC):
    """Some of the items of a `Dataset` or a folder. Indexing chooses among them, and reads nothing.

    Attributes:
        items: Each example's index among all the items.
        digests: A hash of each of all the items, or 0 for one that was not read.
        inputs: The tensors of one example.
        cache: What this process has computed from the items. It is not sent to other processes.
    """

    items: Indices
    digests: NDArray[np.uint64]
    inputs: tuple[Input, ...]
    cache: dict[Any, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, items=self.items[rows.numpy(force=True) if hasattr(rows, "numpy") else rows])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": {}}

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a dict of tensors, that of its first."""
        return (len(self), *self.inputs[0].shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.inputs[0].dtype)

    @property
    def nbytes(self) -> int:
        """What is kept in memory."""
        return self.items.nbytes + self.digests.nbytes

    @property
    def is_dict(self) -> bool:
        return self.inputs[0].name is not None

    @property
    def is_as_an_array(self) -> bool:
        """Whether it must give the very numbers that it would give from memory."""
        return False

    def in_parts(self, rows: int) -> list[Indices]:
        return [self.items[start : start + rows] for start in range(0, len(self), rows)]

    def before_workers(self) -> None:  # noqa: B027
        """Called before processes are forked to read."""

    @abstractmethod
    def read(self, items: Indices, seeds: Indices | None = None) -> Loaded:
        """With a seed for each item's augmentation, or without any, as the items are measured."""

    @abstractmethod
    def contents(self) -> Iterator[bytes]:
        """What its fingerprint is a hash of."""

    @abstractmethod
    def moved(self, old: Path, new: Path) -> Self:
        """Reads from the folder `new` whatever it read from `old`."""

    @abstractmethod
    def padded(self, side: int) -> Self: ...
