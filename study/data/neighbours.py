"""Finds the columns along which rows are alike: dates that the data drifts with, and names that hide a person."""

import itertools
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
_CALENDAR = ("year", "quarter", "month", "week", "day", "hour", "minute")
_FEWEST_NAMES, _MOST_CLASSES, _MOST_SERIES = 20, 20, 12
# The correlations from which two rows count as alike. A feature needs more in one of the two, as it is then refused.
_LABELS_OF_A_CATEGORY, _LABELS = 0.5, 0.15
_INPUTS_OF_A_NUMBER, _INPUTS, _UNCHANGING = 0.5, 0.25, 0.9
Pairs = tuple[Array, Array]


@dataclass(frozen=True)
class Sample:
    """Some training examples. `rows` are their positions in the part `train`, and `columns` those of `x` in all."""

    rows: Array
    x: Array
    y: Array  # a standardised column for each class or quantity
    columns: Array
    units: Array
    classes: int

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
            y = y[:, None] == np.argsort(-np.bincount(y), kind="stable")[:_MOST_CLASSES]
        units = train.extras[UNITS][chosen] if UNITS in train.extras else chosen
        return cls(rows[chosen], _standard(x[:, varies]), _standard(y), columns[varies], units, len(examples.classes))


def drifting(sample: Sample, ties: Ties, clock: Sequence[str]) -> str | None:
    """What to give `order_by`, if rows that are near each other in time are alike, in all rows or within a series."""
    series = _series(sample, ties, clock)
    try:
        values = [ties.values(name, sample.rows) for name in clock]
        times, key = _combined([tie.ranked(each) for each in values]), clock[0] if len(clock) == 1 else tie.ROW
        if key != tie.ROW and not _are_dates(values[0][:_VALUES_TRIED]) and _cycles(times, series):
            times, key = sample.rows, tie.ROW
    except ValueError:
        times, key = sample.rows, tie.ROW
    if times.max() < 2 or not sample.x.size:
        return None
    return key if any(_drifts(sample, times, each) for each in [np.zeros_like(times), *series]) else None


def _drifts(sample: Sample, times: Array, series: Array) -> bool:
    order = _in_order(series * (times.max() + 1) + times)
    order = order[times[order] >= 0]
    is_pair = (sample.units[order[:-1]] != sample.units[order[1:]]) & (np.diff(series[order]) == 0)
    pairs = order[:-1][is_pair], order[1:][is_pair]
    if len(pairs[0]) < _FEWEST_PAIRS:
        return False
    error, steps = len(pairs[0]) ** -0.5, np.diff(times[times >= 0])
    labels_drift = _likeness(_within(sample.y, series), *pairs).mean() > max(0.1, 3.5 * error)
    if not labels_drift and max(np.mean(steps >= 0), np.mean(steps <= 0)) < 0.95:
        return False
    drifts = _likeness(_within(sample.x, series), *pairs) > max(0.3, 4.5 * error)
    return bool(drifts.any() and (labels_drift or drifts.mean() >= 0.5))


def _series(sample: Sample, ties: Ties, clock: Sequence[str]) -> list[Array]:
    """The codes of the columns that may tell series apart, as a city does, and of their pairs, as shop and item."""
    names = [name for name in ties.columns[TRAIN] if name not in clock][:_MOST_COLUMNS]
    names = [name for name in names if not tie.has_fractions(ties.values(name, sample.rows[:_VALUES_TRIED]))]
    codes = (tie.coded(ties.values(name, sample.rows)) for name in names)
    found = list(itertools.islice((each for each in codes if 0 < each.max() < len(each) / 5), _MOST_SERIES))
    return [*found, *map(_combined, itertools.combinations(found[:4], 2))]


def _cycles(times: Array, series: Sequence[Array]) -> bool:
    """Whether it counts up and starts again, as a month does. A day that starts again with each series does not."""
    steps = np.diff(times)
    if not np.any(steps < -times.max() / 2) or np.mean(steps[steps != 0] > 0) < 0.7:
        return False
    orders = ((each, np.argsort(each, kind="stable")) for each in series)
    return all(np.any((np.diff(times[order]) < 0) & (np.diff(each[order]) == 0)) for each, order in orders)


def _combined(ranks: Sequence[Array]) -> Array:
    """The rank by the first, then by the second, and so on."""
    found = ranks[0]
    for each in ranks[1:]:
        found = np.unique(found * (each.max() + 2) + each, return_inverse=True)[1]
    return found


def _within(columns: Array, series: Array) -> Array:
    """Rows of one series are alike at any time, so only the distance from its mean counts."""
    sizes = np.maximum(np.bincount(series), 1)
    return _standard(columns - np.stack([np.bincount(series, each) / sizes for each in columns.T], axis=1)[series])


def clocks(ties: Ties, features: Sequence[Feature]) -> list[list[str]]:
    """The ways to tell when each row was recorded: one column, or the year, month and so on together."""
    single, numbers = list(_times(ties, features)), {each.name for each in features if not each.is_category}
    known = [name for name in ties.columns.get(TRAIN, ()) if not _BIRTH.search(name)]
    parts = [name for word in _CALENDAR for name in known if tie.last_word(name) == word]
    has_year = any(tie.last_word(name) == "year" for name in parts)
    parts = [name for name in parts if name in single or (has_year and name in numbers)]
    parts = [name for name in parts if not _are_dates(ties.values(name, np.arange(1)))]
    if len(set(map(tie.last_word, parts))) < 2:
        return [[name] for name in single]
    return [*([name] for name in single if name not in parts), parts]


def can_order(name: str, values: Array) -> bool:
    """Whether these are dates that `order_by` can take."""
    try:
        ranks = tie.ranked(values)
    except ValueError:
        return False
    return bool(_are_dates(values[:_VALUES_TRIED]) and not _BIRTH.search(name) and ranks.min() >= 0 and ranks.max() > 3)


def _are_dates(values: Array) -> bool:
    return values.dtype.kind == "M" or 2 * sum(bool(_DATE.fullmatch(str(value))) for value in values) > len(values)


def _times(ties: Ties, features: Sequence[Feature]) -> Iterator[str]:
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
        elif _are_dates(values) or (tie.is_time(name) and all(each.name != name for each in features)):
            yield name


def names(ties: Ties, features: Sequence[Feature], options: ReadOptions) -> Iterator[str]:
    """The columns that may name people, whatever their headings are."""

    def may_name(feature: Feature) -> bool:
        """A few values may, if they are numbered, as P01 to P15 are, or have the heading of an identifier."""
        if feature.name not in ties.columns[TRAIN] or tie.is_listed(feature.name, options.group):
            return False
        if feature.is_category and feature.span.stop - feature.span.start >= _FEWEST_NAMES:
            return True
        is_open = not tie.is_listed(feature.name, [*options.categorical, *options.numeric])
        is_many = feature.span.stop - feature.span.start >= tie.FEWEST_UNITS
        return is_open and (tie.is_identifier(feature.name) or (is_many and _are_numbered(ties, feature.name)))

    others = [each.name for each in features if not may_name(each)]
    others += [*itertools.chain(*clocks(ties, features)), *(key for key in ties.keep_together if isinstance(key, str))]
    return (name for name in ties.columns[TRAIN] if not tie.is_listed(name, others))


def _are_numbered(ties: Ties, name: str) -> bool:
    values = ties.values(name, np.arange(min(_VALUES_TRIED, ties.sizes[TRAIN])))
    return all(re.fullmatch(r"\D+\d+", str(value)) for value in values)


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


def hidden_units(sample: Sample, ties: Ties, name: str, features: Sequence[Feature], is_group: bool) -> Key | None:
    """The column, or a part of its names, if rows that share it are alike in their labels and their inputs.

    A feature or a group is refused instead, as its owner may mean to predict for its known values.
    """
    values = ties.values(name, sample.rows)
    own = next((each.span for each in features if each.name == name), slice(0, 0))
    others = (sample.columns < own.start) | (sample.columns >= own.stop)
    if tie.has_fractions(values) or not others.any():
        return None
    is_used, is_named = bool(own.stop) or is_group, tie.is_identifier(name) or _are_numbered(ties, name)
    for pattern in _patterns(values):
        if not _may_be_units(values, pattern):
            continue
        codes = tie.coded(values, pattern)
        count, (first, second) = codes.max() + 1, _pairs(codes)[0]
        is_apart = sample.units[first] != sample.units[second]
        pairs = first[is_apart], second[is_apart]
        fewest = _FEWEST_NAMES if is_group else tie.FEWEST_SETS if is_named and not pattern else tie.FEWEST_UNITS
        names_the_class = count == sample.classes > _MOST_CLASSES
        if count < fewest or names_the_class or not _share_labels(sample, pairs, _LABELS):
            continue
        inputs, is_clear = (
            _likeness(_unexplained(sample, others), *pairs),
            _share_labels(sample, pairs, _LABELS_OF_A_CATEGORY),
        )
        # Two inputs that never change, such as age and height, tell many people apart.
        are_known = is_clear and not is_used and count >= _FEWEST_NAMES and np.sum(inputs > _UNCHANGING) >= 2
        if are_known or (inputs.mean() >= _INPUTS and (is_clear or not is_used)):
            key = name if pattern is None else {"column": name, "pattern": pattern}
            if is_used:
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


def _patterns(values: Array) -> Iterator[str | None]:
    """For the first parts of a name such as `S01_visit2_left`, for all of it (None), and for each word or number."""
    texts = [str(value) for value in values[:_VALUES_TRIED]]
    for mark, escaped in (("_", "_"), ("-", "-"), ("/", "/"), (" ", " "), (".", "[.]")):
        if count := min(text.count(mark) for text in texts):
            yield from (f"^(?:[^{mark}]*{escaped}?){{{parts}}}" for parts in range(1, min(count, _MOST_PARTS) + 1))
            break
    yield None
    for inside in ("0-9A-Za-z", "0-9") if values.dtype.kind in "OU" else ():
        counts = sorted(len(re.findall(f"[{inside}]+", text)) for text in texts)
        for before in range(min(count, _MOST_PARTS) if (count := counts[len(counts) // 2]) > 1 else 0):
            yield f"^(?:[^{inside}]*[{inside}]*){{{before}}}[^{inside}]*([{inside}]*)"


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
