"""What the engine asks of its data: batches to train on, and passes over the splits to evaluate."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

import torch
from torch import Tensor

Inputs: TypeAlias = Any  # a tensor with a row for each example, or from a user's Dataset a dict of such tensors


def each_tensor(function: Callable[[Any], Tensor], inputs: Inputs) -> Inputs:
    return {name: function(x) for name, x in inputs.items()} if isinstance(inputs, Mapping) else function(inputs)


class Batch(NamedTuple):
    """One step's examples, on the device. An example has the same index in every epoch of a training."""

    inputs: Inputs
    labels: Tensor
    indices: Tensor
    extras: Mapping[str, Tensor]


class Pass(NamedTuple):
    """Examples that go through the model together. They may cover several splits.

    Attributes:
        chunks: Yields the raw inputs in order, at most so many rows at a time.
        extras: A value for each example: always `ROWS`, and `GROUPS` and `UNITS` if the data has them.
        splits: Each split's rows among these examples, or None if it is all of them.
    """

    chunks: Callable[[int], Iterable[Inputs]]
    labels: Tensor
    extras: Mapping[str, Tensor]
    splits: Mapping[str, Tensor | None]


class BatchSource(Protocol):
    """One seed's view of a data set.

    As in torch's DataLoader, choosing a batch and loading it are two steps. A sample is a tensor that says which
    examples a batch has, and `fetch` always gives the same batch for it. A CUDA graph can therefore record `fetch`,
    unless the data streams, and a fast path can be checked on a batch that is then used again.
    """

    @property
    def device(self) -> torch.device: ...

    @property
    def input_shape(self) -> tuple[int, ...]: ...

    @property
    def keeps_types(self) -> bool:
        """Whether the model gets its inputs as they are. Otherwise it gets float32."""

    @property
    def cache(self) -> dict[Any, Any]:
        """For what takes long to compute from the training inputs. Sources with the same ones may share it."""

    @property
    def training_size(self) -> int:
        """The number of examples that are trained on."""

    @property
    def steps(self) -> int:
        """The number of batches in an epoch."""

    @property
    def training_rows(self) -> Tensor:
        """Their places in the first of `passes`, in the order of `training_inputs`."""

    def samples(self, epoch: int, weights: Tensor | None = None) -> list[Tensor]:
        """One for each step of an epoch, with a row for each example. They depend on the seed and the epoch alone.

        With a weight for each training example, in the data's order, examples are drawn in proportion to those.
        """

    def training_groups(self, examples: Pass) -> Tensor | None:
        """One group for each of a pass's examples. Where groups overlap, it is the combination of the example's."""

    def lent_validation(self) -> Pass:
        """For a training that learns from validation examples: its half of them, which `passes` leave out."""

    def fetch(self, sample: Tensor) -> Batch: ...

    def training_inputs(self, rows: int) -> Iterator[Tensor]:
        """The training examples' inputs without augmentation, so many rows at a time."""

    def passes(self) -> list[Pass]:
        """Together they cover every split once."""
