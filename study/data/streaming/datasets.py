"""A user's `Dataset` as a stream."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from study.core.errors import InputError
from study.data.batches import Inputs
from study.data.examples import Array
from study.data.stream import Indices, Loaded, Stream
from study.data.streaming.items import Origin

_TOLERANCE = 1e-4  # of an item's norm: another processor may round otherwise
_SAME_DATA = "give the items the same order in every process, and leave the data as it is during a run"


@dataclass(frozen=True, kw_only=True, eq=False)
class DatasetStream(Stream):
    """What it reads is compared with what the plan read. To be measured, an item has its index for a seed.

    Attributes:
        trained: The name of the Dataset that training reads.
        measured: The name of the one that evaluation reads.
        labels: Of all the items, as the Dataset gives them.
        checksums: Of all the items as they are measured, or NaN for one that was not read.
        augmentation: A hash of the items of `trained`, if that is another Dataset.
    """

    origin: Origin
    trained: str
    measured: str
    labels: Array
    checksums: Array
    augmentation: bytes = b""

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.labels.nbytes + self.checksums.nbytes

    def before_workers(self) -> None:
        self.origin.before_workers()

    def read(self, items: Indices, seeds: Indices | None = None) -> Loaded:
        split, drawn = (self.measured, items) if seeds is None else (self.trained, seeds)
        inputs, labels, _ = self.origin.read(split, items.tolist(), drawn.tolist(), self.inputs)
        # An item that was read without a random draw must be the same under every seed.
        if seeds is None or (split == self.measured and not self.origin.generators[split]):
            (sums, _), (known, norms) = checksums(inputs).T, self.checksums[items].T
            for index in items[~(np.abs(sums - known) <= _TOLERANCE * norms) & ~np.isnan(known)]:
                raise self.origin.error(split, index, f"is not what it was when the study was planned: {_SAME_DATA}")
        if self.origin.options.regression:  # a mirrored image may have a mirrored label
            return Loaded(inputs, None if seeds is None else torch.tensor(labels).float().reshape(len(items), -1))
        for index, label, known in zip(items, labels, self.labels[items].tolist(), strict=True):
            if label != known:
                cure = f"an augmentation must keep an item's class. Otherwise, {_SAME_DATA}"
                raise self.origin.error(split, index, f"has the label {label!r}, and had {known!r} before: {cure}")
        return Loaded(inputs)

    def contents(self) -> Iterator[bytes]:
        yield from (", ".join(map(str, self.inputs)).encode(), self.digests[self.items].tobytes(), self.augmentation)

    def moved(self, old: Path, new: Path) -> Self:
        self.origin.move(old, new)  # in place, as all splits share it and its one call of the function
        return self

    def padded(self, side: int) -> Self:
        raise InputError("pad does not apply to a Dataset: remove it, and pad the images in the Dataset's transform")


def tensors(inputs: Inputs) -> list[Tensor]:
    return [inputs[name] for name in sorted(inputs)] if isinstance(inputs, dict) else [inputs]


def checksums(inputs: Inputs) -> Array:
    """For each example a weighted sum of its values, and their norm. A hash would not survive rounding."""
    values = torch.cat([each.reshape(len(each), -1).float() for each in tensors(inputs)], 1)
    return torch.stack([(values * _weights(values.shape[1])).sum(1), values.norm(dim=1)], 1).numpy()


@lru_cache(maxsize=4)
def _weights(count: int) -> Tensor:
    """They differ, so that values which swap places change the sum, and none is near 0."""
    draws = np.random.RandomState(0).uniform(-1, 1, count)
    return torch.from_numpy(draws + np.sign(draws)).float()
