"""A data set whose tensors stay on the device for every training that uses it, and the batch source over them."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from study.core.specification import Specification, digest
from study.core.splits import TRAIN
from study.data.batches import Batch, BatchSource
from study.data.examples import Array, Examples, Split
from study.data.sampling import Sampler
from study.data.stream import Stream
from study.data.streaming.source import StreamedSource
from study.data.taken import Taken


@dataclass(frozen=True, kw_only=True)
class Resident:
    """On the CPU the tensors share memory with the node's other workers: never write to them.

    Of data that streams, only labels and groups are on the device. `loader_workers` processes read its inputs.
    """

    splits: Mapping[str, Split[Tensor]]
    outputs: int
    loader_workers: int = 0
    _sources: "WeakValueDictionary[str, ResidentSource]" = field(
        default_factory=WeakValueDictionary, init=False, repr=False, compare=False
    )

    @classmethod
    def of(cls, examples: Examples, device: torch.device, loader_workers: int = 0) -> Self:
        shared: dict[int, Tensor] = {}

        def placed(array: Array | Stream | Taken) -> Any:
            if isinstance(array, Stream):
                return array
            if not isinstance(array, Taken) or array.recoding:  # recoding every batch would slow each step
                return torch.from_numpy(np.asarray(array)).to(device)
            if id(array.whole) not in shared:
                shared[id(array.whole)] = placed(array.whole)
            return Taken(shared[id(array.whole)], placed(array.rows))

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            splits = {name: split.map(placed) for name, split in examples.splits.items()}
        return cls(splits=splits, outputs=examples.outputs, loader_workers=loader_workers if examples.stream else 0)

    @property
    def device(self) -> torch.device:
        return self.splits[TRAIN].y.device

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.splits[TRAIN].x.shape[1:])

    @property
    def is_streamed(self) -> bool:
        return isinstance(self.splits[TRAIN].x, Stream)

    def source(self, specification: Specification, seed: int) -> BatchSource:
        """Trainings that see the same batches from the device share one, and with it any copy of their examples."""
        if self.is_streamed:
            return StreamedSource(self.splits, self.outputs, specification, seed, self.loader_workers)
        options = specification.options.without_criterion().to_json()
        key = digest([seed, specification.data.treatment, specification.batch_size, options])
        if (source := self._sources.get(key)) is None:
            source = self._sources[key] = ResidentSource(self.splits, self.outputs, specification, seed)
        return source


class ResidentSource(Sampler):
    """A `BatchSource` whose inputs are on the device."""

    def fetch(self, sample: Tensor) -> Batch:
        rows = sample if self._augmentation is None else sample[:, 0]
        return self._batch(self._pool.x.index_select(0, rows), rows, sample)

    def training_inputs(self, rows: int) -> Iterator[Tensor]:
        return (self._pool.x[chunk] for chunk in self._train.split(rows))

    def _chunks(self, x: Tensor) -> Callable[[int], Iterable[Tensor]]:
        return x.split
