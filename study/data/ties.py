"""What ties rows to each other: the columns that `keep_together` and `order_by` name, or that look like identifiers."""

import re
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from study.core.errors import InputError, choices
from study.core.splits import TRAIN
from study.data.examples import Array
from study.data.options import ReadOptions
from study.data.study_lines import mapping_line, quoted

REPEATED_ROWS, ROW = "repeated_rows", "row"  # what keep_together and order_by may name besides a column
FEWEST_SETS = 5  # that can be divided into three splits
FEWEST_UNITS = 10  # a column with fewer values is a category, unless its heading says that they are people
MOST_KINDS = 20  # a feature with fewer values may be a size or a kind, even under `household` or `brand_id`
Key = str | Mapping[str, str]  # a column, or a column with the pattern of the part that counts
Columns = Mapping[str, Mapping[str, Any]]  # NumPy or Arrow arrays, by part and name

_PEOPLE = "patient|subject|subj|participant|respondent|speaker|user|mouse|person|individual|donor"
_PEOPLE_OR_KINDS = "customer|client|student|household|family|animal"  # `animal` may be cat, dog
_NUMBER = " ?(id ?#?|#|no|nr|nbr|num|number|code|key|name)s?"
_PERSON = re.compile(rf"({_PEOPLE})({_NUMBER})?|({_PEOPLE_OR_KINDS}|pat|pt){_NUMBER}|(usubj|p)id|mrn")
_KIND = re.compile(r"(.* )?(category|type|class|status|genre|gender|region|country|state|city) id")
_IDENTIFIER = re.compile(rf"(.* )?(ids?|uuid|guid)|id .*|{_PEOPLE_OR_KINDS}")
_TIME = re.compile(
    r"(.* )?(date|time|timestamp|datetime|day|week|month|quarter|year|hour|period|dt)|(date|time) .*|t|ts|ds|.* at"
    r"|dates|times|timestamps"
)
_GAPS = ("", "?", "-", "na", "n/a", "nan", "nat", "null", "none")
_ROWS_SAMPLED = 10_000


@dataclass(frozen=True)
class Ties:
    """A part is a file, an array, or the rows that a split column gives one split. That of `train` comes first."""

    origin: object
    sizes: Mapping[str, int]
    columns: Columns
    keep_together: tuple[Key, ...] = ()
    order_by: str | None = None
    no_features: tuple[str, ...] = ()  # the columns that only divide the rows
    named: Columns = field(default_factory=dict)  # by name and part, those of `leave_out`, `folds` and metrics' `by`

    def values(self, name: str, rows: Array) -> Array:
        """Of these rows of `train`."""
        return np.asarray(self.columns[TRAIN][name].take(rows))

    def units(self, copies: Array | None = None) -> Array | None:
        """A number for each row of all parts, end to end. `copies` is such a number that is equal for equal rows."""
        found = [self.codes(key) for key in self.keep_together if key != REPEATED_ROWS]
        found += [] if copies is None else [copies]
        return _joined(found) if found else None

    def codes(self, key: Key) -> Array:
        """A number for each row of all parts. A row with a gap, or whose part lacks the column, has one of its own."""
        name, pattern = (key, None) if isinstance(key, str) else (key["column"], key["pattern"])
        parts = [
            np.asarray(self.columns[part][name]) if name in self.columns.get(part, ()) else np.full(size, None)
            for part, size in self.sizes.items()
        ]
        try:
            return coded(np.concatenate([part.astype(object) for part in parts]), pattern)
        except ValueError as error:
            raise InputError(f"{self.origin}, column {name!r}: {error}: correct it under keep_together") from None

    def times(self, name: str) -> dict[str, Array]:
        """Each row's rank in time, for the parts that have the column."""
        if name not in self.columns.get(TRAIN, ()):
            return {TRAIN: np.arange(self.sizes[TRAIN])}
        parts = {part: np.asarray(each[name]) for part, each in self.columns.items() if name in each}
        is_one_type = len({each.dtype for each in parts.values()}) == 1
        try:
            ranks = ranked(np.concatenate([each if is_one_type else each.astype(str) for each in parts.values()]))
            if gaps := np.count_nonzero(ranks < 0):
                raise ValueError(f"{gaps:,} rows have no time: fill them in, or delete those rows")
        except ValueError as error:
            raise InputError(f"{self.origin}, column {name!r}, which order_by names: {error}") from None
        return dict(zip(parts, np.split(ranks, np.cumsum([len(each) for each in parts.values()])[:-1]), strict=True))

    def by_part(self, values: Array) -> dict[str, Array]:
        return dict(zip(self.sizes, np.split(values, np.cumsum(list(self.sizes.values()))[:-1]), strict=True))


def read(
    columns: Columns, sizes: Mapping[str, int], origin: object, options: ReadOptions, beside: Collection[str] = ()
) -> Ties:
    """Takes the study file's keys. Where it has no `keep_together`, a repeating identifier is kept together.

    The columns named in `beside` are no features, like those under `ignore`.
    """
    known = list(columns.get(TRAIN, ()))

    def column(name: str, key: str, other: str = "") -> str:
        if found := [name] * (name in known) or [each for each in known if is_listed(each, [name])]:
            return found[0]
        if name != other:
            cure = choices(name, [*known[:30], *filter(None, [other])])
            raise InputError(f"{origin} has no column or array {name!r}, which {key} names: {cure}")
        return name

    keys = tuple(
        column(key, "keep_together", REPEATED_ROWS)
        if isinstance(key, str)
        else {**key, "column": column(key["column"], "keep_together")}
        for key in options.keep_together or ()
    )
    order_by = column(options.order_by, "order_by", ROW) if options.order_by else None
    asked = {name: column(name, "a metric's by") for name in options.by}
    dividing = []
    if options.divided_by:
        dividing = [column(options.divided_by, "leave_out" if options.leave_out else "folds")]
        asked[options.divided_by] = dividing[0]
    values = {
        name: {part: own[found] for part, own in columns.items() if found in own} for name, found in asked.items()
    }
    if dividing and dividing[0] not in (*map(column_of, keys), order_by):  # it must not be guessed to tie rows too
        columns = {part: {k: v for k, v in own.items() if k not in dividing} for part, own in columns.items()}
    ties = Ties(origin, sizes, columns, keys, order_by, named=values)
    if options.keep_together is None and not options.rerun:
        ties = replace(ties, keep_together=_identifiers(ties, options, [*options.ignore, *beside]))
    named = [*map(column_of, ties.keep_together), ties.order_by]
    stated = [*options.categorical, *options.numeric, *options.ignore]
    unused = (name for name in known if name in dividing or (name in named and not is_listed(name, stated)))
    return replace(ties, no_features=tuple(unused))


def may_tie(name: str, options: ReadOptions) -> bool:
    """Whether the study file names this array, or it is called `patients`, `date` or the like."""
    is_named = is_listed(name, named_by(options))
    return is_named or is_identifier(name) or is_identifier(name.removesuffix("s")) or is_time(name)


def named_by(options: ReadOptions) -> list[str]:
    single = [name for name in (options.order_by, options.divided_by) if name]
    return [*map(column_of, options.keep_together or ()), *single, *options.by]


def is_identifier(heading: str) -> bool:
    words = _words(heading)
    return _is_person(heading) or bool(_IDENTIFIER.fullmatch(words) and not _KIND.fullmatch(words))


def is_time(heading: str) -> bool:
    return bool(_TIME.fullmatch(_words(heading)))


def last_word(heading: str) -> str:
    return _words(heading).rpartition(" ")[2]


def is_listed(name: str, names: Iterable[str]) -> bool:
    return " ".join(name.casefold().split()) in {" ".join(each.casefold().split()) for each in names}


def column_of(key: Key) -> str:
    return key if isinstance(key, str) else key["column"]


def line(keys: Sequence[Key]) -> str:
    """As a study file has it."""
    items = [quoted(key) if isinstance(key, str) else mapping_line("", key).removeprefix(": ") for key in keys]
    return f"keep_together: {items[0] if len(items) == 1 else '[' + ', '.join(items) + ']'}"


def sample(rows: int) -> Array:
    """The first rows, where a sorted table has neighbours, and as many from all the rest."""
    first = min(rows, _ROWS_SAMPLED)
    return np.concatenate([np.arange(first), np.arange(first, rows, max(1, rows // _ROWS_SAMPLED))])


def coded(values: Array, pattern: str | None = None) -> Array:
    """One number for equal values, or for those with equal matches of the pattern, and another for each gap."""
    import pandas as pd  # Only here, as most data has no such column.

    codes, distinct = pd.factorize(values)
    texts = [str(value).strip().removesuffix(".0") for value in distinct]
    if pattern is not None:
        search = re.compile(pattern).search
        texts = [text if text.lower() in _GAPS else _match(search(text), text, pattern) for text in texts]
    words = np.array([None if text.lower() in _GAPS else text for text in texts] + [None], object)
    found: Array = pd.factorize(words)[0][codes]
    gaps = np.flatnonzero(found < 0)
    found[gaps] = found.max() + 1 + np.arange(len(gaps))
    return found


def ranked(values: Array) -> Array:
    """Each number's or date's rank, and -1 for a gap. Raises `ValueError` unless they have exactly one order."""
    import pandas as pd

    if values.dtype.kind in "biufmM":
        return np.asarray(pd.factorize(values, sort=True)[0])
    codes, distinct = pd.factorize(values)
    texts = [None if (text := str(value).strip()).lower() in _GAPS else text for value in distinct]
    orders = [np.append(pd.factorize(each, sort=True)[0], -1)[codes] for each in _readings(texts)]
    if len(orders) == 2 and not np.array_equal(orders[0], orders[1]):  # as with 01/02/2024
        orders = [each for each in orders if np.all(np.diff(each) >= 0) or np.all(np.diff(each) <= 0)] or orders
    cure = f"write them as 2024-01-31, or sort the rows from the earliest and write order_by: {ROW}"
    if not orders:
        raise ValueError(f"its values are not all numbers, or all dates in one form: {cure}")
    if not np.array_equal(orders[0], orders[-1]):
        raise ValueError(f"its dates could begin with the day or with the month: {cure}")
    return np.asarray(orders[0])


def _readings(texts: list[str | None]) -> list[Any]:
    import pandas as pd

    def tried(parse: Callable[..., Any], **keys: Any) -> list[Any]:
        try:
            with warnings.catch_warnings(action="ignore"):
                return [parse(np.array(texts, object), **keys)]
        except (ValueError, OverflowError):
            return []

    return (
        tried(pd.to_numeric)
        or tried(pd.to_datetime, format="ISO8601", utc=True)
        or [*tried(pd.to_datetime, utc=True), *tried(pd.to_datetime, utc=True, dayfirst=True)]
    )


def _match(found: re.Match[str] | None, text: str, pattern: str) -> str:
    if found is None:
        raise ValueError(f"{text[:60]!r} does not match the pattern {pattern!r}")
    return " ".join(found.groups("")) or found[0]


def _identifiers(ties: Ties, options: ReadOptions, no_features: Sequence[str]) -> tuple[Key, ...]:
    named = filter(is_identifier, ties.columns.get(TRAIN, ()))
    found = [name for name in named if _repeats(ties, name, not is_listed(name, no_features), options)]
    people = [name for name in found if _is_person(name) or _may_be_kinds(name)]
    for name in people:
        if is_listed(name, [*options.categorical, *options.numeric]):
            raise InputError(
                f"{ties.origin}: {name!r} repeats, and is listed as a feature, so a model could recognise the people "
                f"that it is tested on. Add one of these to the dataset:\n{both_readings([name])}"
            )
    return together(ties, found, people)


def together(ties: Ties, keys: Sequence[Key], people: Sequence[Key] = ()) -> tuple[Key, ...]:
    """All the keys, unless they cross. Then it is the one that names people, or the user has to choose."""
    if len(keys) < 2 or not _are_few(_joined([ties.codes(key) for key in keys])):
        return tuple(keys)
    if len(people) == 1:
        return (people[0],)
    lines = [*(line([key]) for key in keys), "keep_together: false"]
    named = " and ".join(repr(column_of(key)) for key in keys)
    problem = f"{named} repeat across each other, so only one can be kept together"
    cure = "Name the one that is new when you predict, or say that none is:"
    raise InputError("\n  ".join([f"{ties.origin}: {problem}. {cure}", *lines]))


def both_readings(keys: Sequence[Key]) -> str:
    return f"  {line(keys)}  # to predict for new ones\n  keep_together: false  # to predict for the known ones"


def _repeats(ties: Ties, name: str, is_feature: bool, options: ReadOptions) -> bool:
    """Files may each number their rows from 1, so only people count as repeated when they are in two parts."""
    if not _is_person(name) and is_listed(name, [*options.categorical, *options.numeric, *options.group]):
        return False
    values = ties.values(name, sample(ties.sizes[TRAIN]))
    is_bare = bool(re.fullmatch(f"{_PEOPLE}|{_PEOPLE_OR_KINDS}", _words(name)))  # `subject` may be Maths, Physics
    if has_fractions(values) and (is_bare or (is_feature and not _is_person(name))):
        return False
    if not _is_person(name) and len(set(values.tolist())) == len(values):
        return False
    if not _is_person(name):
        fewest = MOST_KINDS if is_feature or is_bare else FEWEST_UNITS
    elif is_bare and not any(re.search(r"\d", str(value)) for value in values[:100]):
        fewest = MOST_KINDS if is_feature else FEWEST_SETS
    else:
        fewest = 3
    if (codes := coded(values)).max() + 1 < fewest:
        return False
    if _is_person(name) and codes.max() + 1 == len(codes):
        codes = ties.codes(name)
    return bool(codes.max() + 1 < len(codes))


def has_fractions(values: Array) -> bool:
    return any(re.fullmatch(r"-?\d*[.,]0*[1-9]\d*", str(value)) for value in values[:100])


def _are_few(units: Array) -> bool:
    sizes = np.bincount(units)
    return bool(len(sizes) < FEWEST_UNITS or 2 * sizes.max() > len(units))


def _joined(codes: Sequence[Array]) -> Array:
    """Rows that share any of the codes are one unit."""
    if len(codes) == 1:
        return codes[0]
    from scipy.sparse import coo_array, csgraph

    rows = np.tile(np.arange(len(codes[0])), len(codes))
    firsts = np.concatenate([np.unique(each, return_index=True)[1][each] for each in codes])
    links = coo_array((np.ones(len(rows), bool), (rows, firsts)), shape=(len(codes[0]),) * 2)
    return np.asarray(csgraph.connected_components(links, directed=False)[1])


def _is_person(heading: str) -> bool:
    return bool(_PERSON.fullmatch(_words(heading)))


def _may_be_kinds(heading: str) -> bool:
    return bool(re.fullmatch(_PEOPLE_OR_KINDS, _words(heading)))


def _words(heading: str) -> str:
    return " ".join(re.sub(r"[_.-]|(?<=[a-z])(?=[A-Z])", " ", heading).lower().split())
