"""Some rows of inputs that several folds share. They stand in a split where an array would, and copy nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

_ROWS_AT_ONCE = 4096


class Recoding(NamedTuple):
    """From the features of a whole table to those that one fold's training rows give."""

    kept: list[int]
    fills: list[tuple[int, int, float]]  # a feature, the one that marks its gaps, and the number that fills them

    def __call__(self, x: Any) -> Any:
        for feature, marker, fill in self.fills:
            x[x[:, marker] == 1, feature] = fill
        return np.ascontiguousarray(x[:, self.kept])


@dataclass(frozen=True, eq=False)
class Taken:
    """`whole` and `rows` are both arrays, or both tensors. Indexing gives a copy."""

    whole: Any
    rows: Any
    recoding: Recoding | None = None  # of arrays only

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> Any:
        x = self.whole[self.rows[rows]]
        return x if self.recoding is None else self.recoding(x)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.asarray(self[:], dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *([len(self.recoding.kept)] if self.recoding else self.whole.shape[1:]))

    @property
    def dtype(self) -> Any:
        return self.whole.dtype

    @property
    def nbytes(self) -> int:
        """Without what it shares."""
        return int(self.rows.nbytes)

    def contents(self) -> Iterator[memoryview]:
        return (chunk.data for chunk in self.split(_ROWS_AT_ONCE))

    # These two are a tensor's.
    def split(self, rows: int) -> Iterator[Any]:
        return (self[start : start + rows] for start in range(0, len(self), rows))

    def index_select(self, _: int, rows: Any) -> Any:
        return self.whole.index_select(0, self.rows.index_select(0, rows))
