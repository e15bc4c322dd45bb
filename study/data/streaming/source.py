"""The batch source over inputs that are read when they are needed."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from study.core.errors import InputError
from study.core.specification import Specification
from study.data.batches import Batch, Inputs, each_tensor
from study.data.examples import Split
from study.data.sampling import Sampler
from study.data.stream import Indices, Loaded, Stream
from study.data.streaming import loader

_SEEDS_STREAM = 3  # 1 seeds the model's own draws, and 2 crop and flip


class StreamedSource(Sampler):
    """A `BatchSource`. A sample's last column is the seed of each example's augmentation.

    While the latest `samples` are fetched in their order, the workers read ahead. Any other sample is read on demand.
    """

    def __init__(
        self, splits: Mapping[str, Split[Any]], outputs: int, specification: Specification, seed: int, workers: int
    ) -> None:
        super().__init__(splits, outputs, specification, seed)
        self._stream: Stream = self._pool.x
        self._workers = workers
        self._due: deque[tuple[Tensor, Callable[[], Loaded]]] = deque()
        self._ahead: Iterator[Loaded] | None = None
        self._latest: tuple[Tensor, Loaded] | None = None  # SAM fetches each batch twice
        is_own = specification.model.name in specification.plugins
        _refuse_unsuited(self._stream, specification, is_own)
        self.keeps_types = is_own and not (self._stream.is_as_an_array or specification.options.normalize)
        trained_on = hashlib.sha256(self._stream[self._train].items.data).digest()
        self.cache = self._stream.cache.setdefault((trained_on, self._chunk_rows(len(self._train))), {})

    def samples(self, epoch: int, weights: Tensor | None = None) -> list[Tensor]:
        table = self._table(epoch, weights).reshape(self.training_size, -1)
        items = self._stream[table[:, 0]].items
        draws = np.random.default_rng([self._seed, epoch, _SEEDS_STREAM]).integers(2**32, size=items.max() + 1)
        seeds = draws[items] + _times_before(items)  # `balance` draws an example several times in an epoch
        samples = torch.column_stack([table, self._placed(seeds)]).split(self._batch_size)[: self.steps]
        parts = (slice(step * self._batch_size, (step + 1) * self._batch_size) for step in range(self.steps))
        jobs = (partial(self._stream.read, items[part], seeds[part]) for part in parts)
        self._due, self._ahead = deque(zip(samples, jobs, strict=True)), None
        return list(samples)

    def fetch(self, sample: Tensor) -> Batch:
        if self._latest is None or self._latest[0] is not sample:
            self._latest = sample, self._load(sample)
        inputs, labels = self._latest[1]
        batch = self._batch(each_tensor(self._copied, inputs), sample[:, 0], sample)
        return batch if labels is None else batch._replace(labels=self._copied(labels))

    def training_inputs(self, rows: int) -> Iterator[Tensor]:
        return self._read(self._stream[self._train], rows)

    def _load(self, sample: Tensor) -> Loaded:
        if not self._due or self._due[0][0] is not sample:
            return self._stream.read(self._stream[sample[:, 0]].items, sample[:, -1].numpy(force=True))
        ahead = self._ahead or self._results(self._stream, [job for _, job in self._due])
        self._ahead = None  # an error ends the iterator
        loaded = next(ahead)
        self._due.popleft()
        self._ahead = ahead if self._due else None
        return loaded

    def _chunks(self, x: Stream | Tensor) -> Callable[[int], Iterable[Inputs]]:
        return partial(self._read, x) if isinstance(x, Stream) else lambda rows: x.split(self._chunk_rows(rows))

    def _chunk_rows(self, most: int) -> int:
        """Nothing is known of the memory that a user's examples need, except that a batch of them fits."""
        return most if self._stream.is_as_an_array else min(most, self._batch_size)

    def _read(self, stream: Stream, rows: int) -> Iterator[Inputs]:
        jobs = [partial(stream.read, part) for part in stream.in_parts(self._chunk_rows(rows))]
        for loaded in self._results(stream, jobs):
            yield each_tensor(lambda x: x.to(self.device, non_blocking=True), loaded.inputs)

    def _results(self, stream: Stream, jobs: list[Any]) -> Iterator[Loaded]:
        if self._workers:
            stream.before_workers()
        return loader.results(jobs, self._workers, pinned=self.device.type == "cuda")

    def _copied(self, tensor: Tensor) -> Tensor:
        """The model may change its inputs in place."""
        return tensor.to(self.device, non_blocking=True, copy=True)


def _times_before(items: Indices) -> Indices:
    """For each entry, how many earlier ones equal it."""
    order = np.argsort(items, kind="stable")
    counts = np.empty_like(items)
    counts[order] = np.arange(len(items)) - np.searchsorted(items[order], items[order])
    return counts


def _refuse_unsuited(stream: Stream, specification: Specification, is_own_model: bool) -> None:
    options = specification.options
    if stream.is_dict and not is_own_model:
        cure = "write a model of your own, as ./file.py:name"
        raise InputError(f"the inputs are dicts, and the model {specification.model.name} takes one tensor: {cure}")
    if stream.is_dict and (options.normalize or options.crop or options.flip):
        key = "normalize" if options.normalize else "crop" if options.crop else "flip"
        raise InputError(f"the inputs are dicts, and {key} is for one tensor: remove it, and do that in the Dataset")
    if options.normalize == "imagenet" and stream.dtype != np.uint8:
        raise InputError(
            f"normalize: imagenet is for bytes from 0 to 255, and the Dataset gives {stream.dtype}: remove it, and "
            "end the Dataset's transform with Normalize"
        )
