"""A data set on the host: named splits of arrays, and their fingerprints."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from study.core.errors import InputError
from study.core.specification import ByColumn, digest
from study.core.splits import GROUPS, ROWS, TEST, TRAIN, UNITS, VAL, by_column
from study.data.memory import require_room
from study.data.stream import Stream
from study.data.taken import Taken

if TYPE_CHECKING:
    from torch import Tensor

TIMES = "times"  # the extra that has each training example's rank in time, where the latest ones validate
Array = NDArray[Any]
Rows = TypeVar("Rows", Array, "Tensor")
Other = TypeVar("Other", Array, "Tensor")


@dataclass(frozen=True)
class Split(Generic[Rows]):
    """Inputs and labels, as arrays or tensors. Each of the `extras`, such as groups, has a value for each example."""

    x: Rows
    y: Rows
    extras: Mapping[str, Rows] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.x)

    def map(self, function: Callable[[Rows], Other]) -> Split[Other]:
        extras = {name: function(values) for name, values in self.extras.items()}
        return Split(function(self.x), function(self.y), extras)

    def take(self, rows: Rows | slice) -> Split[Rows]:
        return self.map(lambda values: values[rows])


@dataclass(frozen=True, kw_only=True)
class Examples:
    """`splits` has `train`, `test` and any further ones. Unless it has `val`, each seed takes that out of `train`.

    Inputs are uint8 or float32, and labels are positions in `classes`. In regression there are no classes, and labels
    are float32, with a column for each quantity.
    Inputs that are not in memory are a `Stream`, and may have any type. Those that folds share are `Taken`.

    A split's extra `groups`, if it has one, holds int64 positions in `groups`. Those that `train` has come first.
    Under `overlapping_groups` each example has a row of them.
    """

    splits: Mapping[str, Split[Array]]
    classes: tuple[str, ...]
    groups: tuple[str, ...] = ()
    encoding: Mapping[str, Any] | None = None  # how a table's columns became `x`: see `tabular.Encoding`
    columns: tuple[str, ...] = ()  # the names of the columns of an array `x`, if it has any
    named: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the values of the extras `by_column`
    decided: Mapping[str, Any] = field(default_factory=dict)  # what the reader chose, as keys of `dataset`
    remarks: tuple[str, ...] = ()  # sentences that a reader of the results must know, such as a possible leak

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.splits[TRAIN].x.shape[1:])

    @property
    def outputs(self) -> int:
        return len(self.classes) or self.splits[TRAIN].y.shape[1]

    @property
    def stream(self) -> Stream | None:
        """The inputs of `train`, if they stream."""
        x: object = self.splits[TRAIN].x
        return x if isinstance(x, Stream) else None

    @property
    def streams(self) -> dict[str, Stream]:
        """The inputs that stream, by split."""
        inputs: dict[str, object] = {name: split.x for name, split in self.splits.items()}
        return {name: x for name, x in inputs.items() if isinstance(x, Stream)}

    @property
    def shared(self) -> dict[int, Array]:
        """The inputs that it shares with other folds, by their `id`."""
        inputs: list[object] = [split.x for split in self.splits.values()]
        return {id(x.whole): x.whole for x in inputs if isinstance(x, Taken)}

    @property
    def nbytes(self) -> int:
        """Without what is `shared`."""
        return sum(
            array.nbytes for split in self.splits.values() for array in (split.x, split.y, *split.extras.values())
        )

    def padded(self, side: int) -> Self:
        """Each image in the middle of a square of zeros."""
        if len(self.input_shape) != 3:
            raise InputError(
                f"pad is for images (channels, height, width), not for examples of shape {self.input_shape}"
            )
        channels, height, width = self.input_shape
        if side < max(height, width):
            raise InputError(f"the images are {height}×{width}, so pad must be at least {max(height, width)}")
        arrays = [split.x for split in self.splits.values() if not isinstance(split.x, Stream)]
        require_room(sum(len(x) * channels * side**2 * x.itemsize for x in arrays), "the padded data")
        return replace(self, splits={name: replace(s, x=padded(s.x, side)) for name, s in self.splits.items()})

    def fingerprint(self) -> str:
        """A hash of the numbers in `train` and `test`, whatever file, compression or byte order they came in.

        Of a given `val` it covers only that there is one, because all of `train` then trains. Otherwise it covers the
        units and times by which each seed chooses its validation rows.
        """
        fingerprint = self._hash(TRAIN, TEST)
        if VAL in self.splits:
            return digest([fingerprint, VAL], 32)
        ties = {name: _hashed(values) for name, values in ties_of(self.splits[TRAIN].extras).items()}
        return digest([fingerprint, ties], 32) if ties else fingerprint

    def numbering(self) -> str:
        """A hash of the examples' rows and units, which name them in stored outputs."""
        found = [(n, k, _hashed(s.extras[k])) for n, s in self.splits.items() for k in (ROWS, UNITS) if k in s.extras]
        return digest(found) if found else ""

    def by(self) -> dict[str, ByColumn]:
        return {
            column: ByColumn(list(values), self._fingerprints_of(by_column(column)))
            for column, values in self.named.items()
        }

    def split_fingerprints(self) -> dict[str, str]:
        """A hash of each other split. These are only measured, so they are in no training's identity."""
        return {name: self._hash(name) for name in self.splits if name not in (TRAIN, TEST)}

    def group_fingerprints(self) -> dict[str, str]:
        """A hash of the groups of each split that has any. That of `train` depends on no other split."""
        return self._fingerprints_of(GROUPS)

    def _fingerprints_of(self, extra: str) -> dict[str, str]:
        return {name: _hashed(split.extras[extra]) for name, split in self.splits.items() if extra in split.extras}

    def _hash(self, *names: str) -> str:
        state = hashlib.sha256(f"{len(self.classes)}".encode())
        for name in names:
            for part, array in (("x", self.splits[name].x), ("y", self.splits[name].y)):
                state.update(f"{part}_{name}{array.shape}{array.dtype.str}".encode())
                for content in array.contents() if isinstance(array, Stream | Taken) else [array.data]:
                    state.update(content)
        return state.hexdigest()[:32]


def bytes_of(data_sets: Iterable[Examples]) -> int:
    """What they take in memory together."""
    every = list(data_sets)
    shared = {key: array for each in every for key, array in each.shared.items()}
    return sum(each.nbytes for each in every) + sum(array.nbytes for array in shared.values())


def ties_of(extras: Mapping[str, Array]) -> dict[str, Array]:
    """The extras of `train` that decide which rows validate. Units of one row each decide nothing."""
    found = {name: extras[name] for name in (UNITS, TIMES) if name in extras}
    return {name: values for name, values in found.items() if name == TIMES or values.max() + 1 < len(values)}


def _hashed(values: Array) -> str:
    return hashlib.sha256(values.astype("<i8").data).hexdigest()[:32]


def padded(images: Array | Stream, side: int) -> Any:
    if isinstance(images, Stream):
        return images.padded(side)
    return np.pad(images, [(0, 0), (0, 0), *(((side - n) // 2, (side - n + 1) // 2) for n in images.shape[2:])])
