"""Tells copied examples from examples that are equal by chance, within a split and between two."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from study.core.errors import InputError
from study.core.splits import TEST, TRAIN, UNITS, VAL, role
from study.data.examples import Array, Split
from study.data.features import Feature, with_categories_joined
from study.data.stream import Stream

_LEAST_SHARE = 0.01  # fewer copies cannot move a result by more than this
_VALUES_AT_ONCE, _ROWS_TRIED, _FEATURES_TRIED = 2**16, 100_000, 32
_ROWS_SAMPLED, _PROBES, _MOST_COPIES = 10_000, 200, 20
_ROUNDING = 0.01  # the share of a column's spread by which a rounded copy may differ


class Shared(NamedTuple):
    """So many of the `size` examples in `split` are in `other` too."""

    split: str
    other: str
    count_: int
    size: int
    is_beyond_chance: bool
    is_rounded: bool = False

    def __str__(self) -> str:
        text = f"{self.count_:,} of the {self.size:,} examples in {self.split} are in {self.other} too"
        return f"about {text}, apart from rounding" if self.is_rounded else text

    def error(self, origin: object) -> InputError:
        return InputError(
            f"{origin}: {self}, so the results would be too good. Give each split its own examples, or give all "
            "together and let them be divided. If they are equal by chance, write:\n  keep_together: false"
        )


def hashes(x: Array | Stream, span: slice = slice(None)) -> Array:
    """Of each example's inputs, or of some of their columns. A whole row's hash is the sum of its columns' hashes."""
    if isinstance(x, Stream):
        found = x.digests[x.items]
        unread = np.flatnonzero(found == 0)
        found[unread] = np.random.default_rng().integers(2**63, size=len(unread))  # equal to no other
        return found
    rows = x.reshape(len(x), -1)
    factors = _factors(rows.shape[1])[span]
    step = max(1, _VALUES_AT_ONCE // len(factors))
    # Adding 0 turns -0 into 0. The bytes are swapped because a product loses the highest bits of its factors.
    blocks = (np.add(rows[at : at + step, span], 0, dtype=np.float32) for at in range(0, len(rows), step))
    return np.concatenate([np.ascontiguousarray(block).view(">u4").astype(np.uint64) @ factors for block in blocks])


def are_beyond_chance(split: Split[Array], features: Sequence[Feature], units: Array | None = None) -> bool:
    """Whether examples repeat, with their labels, in different `units`.

    Where rows are equal by chance, other rows differ from them in just one column. So each column gives an estimate of
    how many rows would repeat by chance, however the columns depend on each other.
    """
    tried = hashes(split.x[:_ROWS_TRIED])
    if len(tried) - len(np.unique(tried)) < _LEAST_SHARE * len(tried) ** 2 / len(split):
        return False
    labels = _label_hashes(split)
    whole = (tried if len(tried) == len(split) else hashes(split.x)) + labels
    rows = np.arange(len(split)) if units is None else np.unique(whole + units.astype(np.uint64), return_index=True)[1]
    distinct, first, counts = np.unique(whole[rows], return_index=True, return_counts=True)
    if len(rows) - len(distinct) < _LEAST_SHARE * len(rows) or len(distinct) < max(10, min(50, len(rows) / 5)):
        return False
    repeated, rows = np.count_nonzero(counts > 1), rows[first]
    if features:  # A table may spell a category out in columns of 0 and 1, and rows then differ in two of them.
        features = with_categories_joined(features, split.x)
    chosen = features[:: math.ceil(len(features) / _FEATURES_TRIED) or 1]
    columns = itertools.chain([labels[rows]], (hashes(split.x, each.span)[rows] for each in chosen))
    return all(repeated > 2 * _by_chance(distinct, column) + 2 for column in columns)


def but_for_one(split: Split[Array], features: Sequence[Feature]) -> str | None:
    """The feature that alone tells many copies apart, as a column of 1, 2, 3 does in a table that was tripled."""
    if len(features) < 2:
        return None
    spread = split.x[:: 1 + len(split) // _ROWS_SAMPLED]
    counts = [len(np.unique(each.of(spread))) for each in features]
    # The sample goes by the values of the finest feature, so that it has all the copies of its rows.
    buckets = (hashes(split.x, features[int(np.argmax(counts))].span) >> np.uint64(32)) % (
        1 + len(split) // _ROWS_SAMPLED
    )
    split = split.take(np.flatnonzero(buckets == buckets[0])[: 2 * _ROWS_SAMPLED])
    whole, labels = hashes(split.x), _label_hashes(split)
    for feature in [each for each, n in zip(features, counts, strict=True) if 1 < n <= _MOST_COPIES][:_FEATURES_TRIED]:
        rest = whole - hashes(split.x, feature.span)
        copies, with_labels = (len(np.unique(whole)) - len(np.unique(each)) for each in (rest, rest + labels))
        if with_labels >= max(0.95 * copies, 0.1 * len(split)):
            x = split.x.copy()
            x[:, feature.span] = 0
            if are_beyond_chance(Split(x, split.y), [f for f in features if f != feature], split.extras.get(UNITS)):
                return feature.name
    return None


def shared(splits: Mapping[str, Split[Array]], but: tuple[str, str] | None = None) -> Iterator[Shared]:
    """For each pair of splits that must be apart. Two test splits may share examples."""
    pairs = [pair for pair in itertools.permutations(splits, 2) if must_be_apart(*pair) and pair != but]
    found = {name: hashes(splits[name].x) for name in {name for pair in pairs for name in pair}}
    for name, other in pairs:
        ours, (known, counts) = np.sort(found[name]), np.unique(found[other], return_counts=True)
        count = int(np.count_nonzero(known[known.searchsorted(ours) % len(known)] == ours))
        # A new example is unlike all known ones about as often as a known one is unlike the others (Good, 1953).
        new = max(0, np.count_nonzero(counts == 1) - 2) / counts.sum()
        is_many = count > max(2 * len(ours) * (1 - new) + 2, _LEAST_SHARE * len(ours))
        is_all = count == len(ours) and new * len(np.unique(ours)) > 10
        is_same = len(known) > 1 and np.array_equal(ours, np.sort(found[other]))
        if count:
            yield Shared(name, other, count, len(ours), bool(is_many or is_all or is_same))
        if rounded := _rounded_copies(splits[name].x, splits[other].x):
            yield Shared(name, other, rounded, len(ours), is_beyond_chance=True, is_rounded=True)


def _rounded_copies(ours: Array | Stream, theirs: Array | Stream) -> int:
    """About how many rows nearly equal one of `theirs`, if that is far commoner than among `theirs`. Otherwise 0."""
    if isinstance(ours, Stream) or isinstance(theirs, Stream) or ours.ndim != 2:
        return 0
    own = theirs[:: 1 + len(theirs) // _PROBES]
    distinct = [np.unique(column) for column in own.T]
    columns = np.argsort([-len(each) for each in distinct], kind="stable")[:_FEATURES_TRIED]
    if not np.any(own[:, columns] % 1):
        return 0
    margins = [_ROUNDING * np.ptp(np.percentile(distinct[column], [16, 84])) / 2 for column in columns]
    order = np.argsort(theirs[:, columns[0]])
    finest = theirs[order, columns[0]]

    def has_twin(row: Array) -> bool:
        bounds = (row[columns[0]] + np.array([-margins[0], margins[0]])).astype(finest.dtype)
        rows = order[finest.searchsorted(bounds[0]) : finest.searchsorted(bounds[1], "right")][:_ROWS_SAMPLED]
        for column, margin in zip(columns[1:], margins[1:], strict=True):
            if not (rows := rows[np.abs(theirs[rows, column] - row[column]) <= margin]).size:
                return False
        return bool(np.any(theirs[rows[:_PROBES]] != row))

    probes = ours[:: 1 + len(ours) // _PROBES]
    count = sum(map(has_twin, probes))
    is_many = count > 10 and count > 10 + 2 * len(probes) * np.mean([has_twin(row) for row in own])
    return round(count * len(ours) / len(probes)) if is_many else 0


def _label_hashes(split: Split[Array]) -> Array:
    return hashes(split.y.astype(np.float32)) * np.uint64(0x9E3779B97F4A7C15)


def must_be_apart(split: str, other: str) -> bool:
    return other == TRAIN or (role(split), role(other)) == (VAL, TEST)


def _by_chance(rows: Array, column: Array) -> float:
    """How many of these distinct rows would have a twin, judged by those that differ from them only in this column."""
    share = _counts(column) / len(rows)
    return float(np.minimum(1, (_counts(rows - column) - 1) * share / np.maximum(1 - share, 1e-9)).sum())


def _counts(values: Array) -> Array:
    _, positions, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(counts[positions])


def _factors(count: int) -> Array:
    return np.asarray(np.frombuffer(np.random.RandomState(0).bytes(8 * count), "<u8") | np.uint64(1))
