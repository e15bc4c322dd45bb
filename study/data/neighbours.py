"""Finds the columns along which rows are alike: dates that the data drifts with, and names that hide a person."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from study.core.errors import InputError
from study.core.splits import TRAIN, UNITS
from study.data import ties as tie
from study.data.examples import Array, Examples
from study.data.features import Feature
from study.data.options import ReadOptions
from study.data.study_lines import list_line
from study.data.ties import Key, Ties

_DATE = re.compile(
    r"\d{1,4}[-/.](\d\d?|[A-Za-z]{3})[-/.]\d{2,4}([T ].*)?|.*\b[A-Z][a-z]{2}.*\b(19|20)\d\d\b.*"
    r"|(19|20)\d\d([-/]\d\d|[- ]?[QWM]\d\d?|(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?)|\d\d?/(19|20)\d\d"
    r"|1[1-9]\d{8}(\d{3}|\.\d+)?"  # seconds or milliseconds since 1970
)
_CLOCK = re.compile(r"date|time|^(day|week|t|ts)$", re.IGNORECASE)  # a feature with such a heading may be the time
_BIRTH = re.compile(r"birth|born|dob", re.IGNORECASE)
_FEWEST_PAIRS, _MOST_COLUMNS, _MOST_PARTS, _VALUES_TRIED = 20, 200, 5, 100
_FEWEST_NAMES = 20
# The correlations from which two rows count as alike. A feature needs more in one of the two, as it is then refused.
_LABELS_OF_A_CATEGORY, _LABELS = 0.5, 0.15
_INPUTS_OF_A_NUMBER, _INPUTS = 0.5, 0.25
Pairs = tuple[Array, Array]


@dataclass(frozen=True)
class Sample:
    """Some training examples. `rows` are their positions in the part `train`, and `columns` those of `x` in all."""

    rows: Array
    x: Array
    y: Array  # a standardised column for each class or quantity
    columns: Array
    units: Array

    @classmethod
    def of(cls, examples: Examples, rows: Array) -> Self:
        train = examples.splits[TRAIN]
        chosen = tie.sample(len(train))
        columns = np.arange(np.prod(examples.input_shape))
        columns = columns[:: 1 + len(columns) // _MOST_COLUMNS]
        x = train.x.reshape(len(train), -1)[chosen[:, None], columns].astype(np.float64)
        varies = np.count_nonzero(x != np.median(x[:1000], axis=0), axis=0) >= 10
        y = train.y[chosen]
        if examples.classes:
            y = y[:, None] == np.argsort(-np.bincount(y), kind="stable")[:20]
        units = train.extras[UNITS][chosen] if UNITS in train.extras else chosen
        return cls(rows[chosen], _standard(x[:, varies]), _standard(y), columns[varies], units)


def drifting(sample: Sample, ties: Ties, name: str) -> str | None:
    """What to give `order_by`, if rows that are near each other in this column's time are alike."""
    try:
        times, key = tie.ranked(ties.values(name, sample.rows)), name
    except ValueError:
        times, key = sample.rows, tie.ROW
    steps = np.diff(times[times >= 0])
    order = _in_order(times)
    order = order[times[order] >= 0]
    is_apart = sample.units[order[:-1]] != sample.units[order[1:]]
    pairs = order[:-1][is_apart], order[1:][is_apart]
    if len(pairs[0]) < _FEWEST_PAIRS or times.max() < 2 or not sample.x.size:
        return None
    error = len(pairs[0]) ** -0.5
    drifts = _likeness(sample.x, *pairs) > max(0.3, 4.5 * error)
    labels_drift = _likeness(sample.y, *pairs).mean() > max(0.1, 3.5 * error)
    is_sorted = max(np.mean(steps >= 0), np.mean(steps <= 0)) >= 0.95
    return key if drifts.any() and (labels_drift or (is_sorted and drifts.mean() >= 0.5)) else None


def times(ties: Ties, features: Sequence[Feature]) -> Iterator[str]:
    """The columns that may say when each row was recorded."""
    numbers = {each.name for each in features if not each.is_category}
    first = np.arange(min(_VALUES_TRIED, ties.sizes[TRAIN]))
    for name in ties.columns.get(TRAIN, ()):
        if _BIRTH.search(name) or (name in numbers and not (tie.is_time(name) and _CLOCK.search(name))):
            continue
        values = ties.values(name, first)
        if name in numbers:  # such as a time of day or a duration, unless the rows are sorted by it
            try:
                steps = np.diff(tie.ranked(values))
            except ValueError:
                continue
            if np.any(steps) and (np.all(steps >= 0) or np.all(steps <= 0)):
                yield name
        elif (
            values.dtype.kind == "M"
            or 2 * sum(bool(_DATE.fullmatch(str(value))) for value in values) > len(values)
            or (tie.is_time(name) and all(each.name != name for each in features))
        ):
            yield name


def names(ties: Ties, features: Sequence[Feature], options: ReadOptions) -> Iterator[str]:
    """The columns that may name people, whatever their headings are."""
    first = np.arange(min(_VALUES_TRIED, ties.sizes[TRAIN]))

    def may_name(feature: Feature) -> bool:
        """A few categories may, if they are numbered, as P01 to P15 are."""
        if not feature.is_category or (count := feature.span.stop - feature.span.start) < tie.FEWEST_UNITS:
            return False
        if count >= _FEWEST_NAMES or feature.name not in ties.columns.get(TRAIN, ()):
            return bool(count >= _FEWEST_NAMES)
        is_numbered = all(re.fullmatch(r"\D+\d+", str(value)) for value in ties.values(feature.name, first))
        return is_numbered and not tie.is_listed(feature.name, options.categorical)

    others = [*(each.name for each in features if not may_name(each)), *times(ties, features), *options.group]
    return (name for name in ties.columns.get(TRAIN, ()) if not tie.is_listed(name, others))


def refuse_numbered_units(sample: Sample, ties: Ties, features: Sequence[Feature], options: ReadOptions) -> None:
    """Refuses a feature whose numbers name people: rows with one number are alike, and rows with the next are not.

    That tells it from a measurement, whose neighbouring values go with rows that are nearly as alike.
    """
    for feature in (each for each in features if not each.is_category and each.name in ties.columns.get(TRAIN, ())):
        if not (own := sample.columns == feature.span.start).any() or own.all():
            continue
        codes = np.unique(sample.x[:, own.argmax()], return_inverse=True)[1]
        same, following = _pairs(codes)
        if codes.max() + 1 < _FEWEST_NAMES or not _share_labels(sample, same, _LABELS):
            continue
        x = _unexplained(sample, ~own)
        is_apart = _likeness(x, *same).mean() - max(0, _likeness(x, *following).mean()) > _INPUTS_OF_A_NUMBER
        is_open = not tie.is_listed(feature.name, [*options.numeric, *options.group]) and "*" not in options.numeric
        if is_apart and is_open and not tie.has_fractions(ties.values(feature.name, sample.rows[:_VALUES_TRIED])):
            measurement = f"{list_line('numeric', [*options.numeric, feature.name])}  # if it is a measurement"
            raise InputError(f"{_are_alike(ties, feature.name, feature.name)}\n  {measurement}")


def hidden_units(sample: Sample, ties: Ties, name: str, features: Sequence[Feature]) -> Key | None:
    """The column, or the beginning of its names, if rows that share it are alike in their labels and their inputs."""
    values = ties.values(name, sample.rows)
    if tie.has_fractions(values):
        return None
    own = next((each.span for each in features if each.name == name), slice(0, 0))
    others = (sample.columns < own.start) | (sample.columns >= own.stop)
    for pattern in [*_beginnings(values), None]:
        if not _may_be_units(values, pattern):
            continue
        codes = tie.coded(values, pattern)
        pairs, least = _pairs(codes)[0], _LABELS_OF_A_CATEGORY if own.stop else _LABELS
        if codes.max() + 1 < tie.FEWEST_UNITS or not others.any() or not _share_labels(sample, pairs, least):
            continue
        if _likeness(_unexplained(sample, others), *pairs).mean() < _INPUTS:
            continue
        key = name if pattern is None else {"column": name, "pattern": pattern}
        if own.stop:
            raise InputError(_are_alike(ties, name, key))
        return key
    return None


def _are_alike(ties: Ties, name: str, key: Key) -> str:
    problem = f"rows with one value of {name!r} are alike, as those of one person are"
    return f"{ties.origin}: {problem}. Add one of these to the dataset:\n{tie.both_readings([key])}"


def _pairs(codes: Array) -> tuple[Pairs, Pairs]:
    """Pairs of rows with one code, and pairs with two codes that follow each other."""
    order = _in_order(codes)
    is_same = codes[order[:-1]] == codes[order[1:]]
    return (order[:-1][is_same], order[1:][is_same]), (order[:-1][~is_same], order[1:][~is_same])


def _share_labels(sample: Sample, pairs: Pairs, least: float) -> bool:
    count = len(pairs[0])
    return count >= _FEWEST_PAIRS and bool(_likeness(sample.y, *pairs).mean() >= max(least, 3 * count**-0.5))


def _unexplained(sample: Sample, columns: Array) -> Array:
    """Rows of one class are alike anyway, so only what the label does not explain counts."""
    x = sample.x[:, columns]
    return _standard(x - sample.y @ np.linalg.lstsq(sample.y, x, rcond=1e-6)[0])


def _may_be_units(values: Array, pattern: str | None) -> bool:
    """A quick look, which spares most columns the work on every value of the sample."""
    if pattern is None:
        return len(set(values.tolist())) <= len(values) - _FEWEST_PAIRS
    return bool(tie.coded(values[:: 1 + len(values) // _VALUES_TRIED], pattern).max() + 1 >= tie.FEWEST_UNITS / 2)


def _beginnings(values: Array) -> list[str]:
    """Patterns for the first part of names such as `S01_visit2_left`, for the first two parts, and so on."""
    texts = [str(value) for value in values[:_VALUES_TRIED]]
    for mark, escaped in (("_", "_"), ("-", "-"), ("/", "/"), (" ", " "), (".", "[.]")):
        if count := min(text.count(mark) for text in texts):
            return [f"^(?:[^{mark}]*{escaped}?){{{parts}}}" for parts in range(1, min(count, _MOST_PARTS) + 1)]
    return []


def _in_order(values: Array) -> Array:
    """Equal values come in a random order, because the file may be sorted by its labels."""
    shuffled = np.random.RandomState(0).permutation(len(values))
    return shuffled[np.argsort(values[shuffled], kind="stable")]


def _likeness(columns: Array, first: Array, second: Array) -> Array:
    """Each standardised column's correlation between the two rows of a pair."""
    return np.asarray((columns[first] * columns[second]).mean(axis=0))


def _standard(columns: Array) -> Array:
    centred = columns - columns.mean(axis=0)
    return np.asarray(centred / np.maximum(centred.std(axis=0), 1e-9))
