"""Cuts data into folds or domains, each of which is tested once. They share one copy of the inputs."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from study.core.errors import InputError, choices
from study.core.splits import GROUPS, ROWS, TEST, TRAIN, UNITS, VAL, by_column, role
from study.data import groups, partition
from study.data.checks import FEWEST_TO_TRAIN
from study.data.examples import TIMES, Array, Examples, Split
from study.data.options import ReadOptions
from study.data.stream import Stream
from study.data.study_lines import quoted
from study.data.taken import Recoding, Taken

_MOST_UNITS_BALANCED = 2000  # balancing by size is slow, and more units than these balance by chance


class Whole:
    """All the rows of a data set, which `examples` has as `train`."""

    def __init__(self, examples: Examples, origin: object, options: ReadOptions) -> None:
        self._examples, self._origin, self._options = examples, origin, options
        self._all = examples.splits[TRAIN]
        self._extras = {ROWS: np.arange(len(self._all)), **self._all.extras}
        column = options.divided_by
        self._positions = self._extras[by_column(column)] if column else np.empty(0)
        self.values = {examples.named[column][at]: int(at) for at in np.unique(self._positions)} if column else {}
        if column and len(self.values) < 2:
            only = f"every row has {next(iter(self.values))!r} in {column!r}, so none would be left to train on"
            raise InputError(f"{origin}: {only}: name a column with two values or more")

    def count(self, options: ReadOptions) -> int:
        """How many trainings each seed takes."""
        if options.folds:
            return options.folds if isinstance(options.folds, int) else len(self.values)
        if options.validate_on != "domains":
            return 1
        if len(self.values) < 3:
            problem = "validate_on: domains takes three domains, to train, validate and test on, and there are two"
            raise InputError(f"{self._origin}: {problem}: remove it")
        return len(self.values)

    def part(self, options: ReadOptions) -> Examples:
        """The options' `fold`, or their `test_domain`. There a fold from 1 tests on a training domain in its place."""
        if options.leave_out:
            name, unseen = self._without_domain(str(options.test_domain), options.fold or 0)
            train, test = ~np.isin(self._positions, unseen), self._positions == unseen[-1]
        else:
            name, unseen, (train, test) = f"fold {options.fold}", [], self._masks[options.fold or 0]
        if UNITS in self._extras and options.divided_by:
            train = train & ~np.isin(self._extras[UNITS], self._extras[UNITS][test])
        found = self._divided(np.flatnonzero(train), np.flatnonzero(test), name, unseen)
        return _with_own_groups(found) if options.leave_out else found

    def _without_domain(self, domain: str, fold: int) -> tuple[str, list[int]]:
        """In words what is tested, and the positions of the domains that do not train. The last is tested."""
        if domain not in self.values:
            problem = f"{self._origin} has no {domain!r} in {self._options.leave_out!r}"
            raise InputError(f"{problem}: {choices(domain, self.values)}")
        tested = [domain, *(each for each in self.values if each != domain)][fold]
        return f"the domain {quoted(tested)}", [self.values[domain], self.values[tested]]

    @cached_property
    def _masks(self) -> list[tuple[Array, Array]]:
        """For each fold, its rows to train on and to test on."""
        count, units = self._options.folds, self._extras.get(UNITS, np.arange(len(self._all)))
        if TIMES in self._extras and (VAL in self._examples.splits or not isinstance(count, int)):
            cure = "remove the validation split" if isinstance(count, int) else "give folds as a number"
            problem = "a fold would learn from rows that are later than its test rows"
            raise InputError(f"{self._origin}: {problem}: {cure}, or write order_by: false")
        if not isinstance(count, int):
            return [(self._positions != at, self._positions == at) for at in self.values.values()]
        units = np.unique(units, return_inverse=True)[1]
        if count > units.max() + 1:
            what = "sets of rows that stay together" if UNITS in self._extras else "rows"
            raise InputError(f"{self._origin} has {units.max() + 1:,} {what}, too few for {count} folds: lower folds")
        if TIMES in self._extras:
            return list(self._forward(self._extras[TIMES], units, count))
        folds = _stratified(self._all.y if self._examples.classes else np.zeros(len(units), int), units, count)
        return [(folds != fold, folds == fold) for fold in range(count)]

    def _forward(self, times: Array, units: Array, count: int) -> Iterator[tuple[Array, Array]]:
        """A unit goes by its first time. Rows of an earlier unit that are as late as the test rows are left out."""
        from sklearn.model_selection import TimeSeriesSplit

        partition.latest(
            times, units if UNITS in self._extras else None, 1 / count
        )  # refuses units that span all times
        starts = partition.first_times(times, units)
        if len(distinct := np.unique(starts)) <= count:
            problem = f"order_by has {len(distinct)} different times, and {count} folds take {count + 1}"
            raise InputError(f"{self._origin}: {problem}: lower folds, or name a finer column")
        for _, tested in TimeSeriesSplit(count).split(distinct):
            yield times < distinct[tested[0]], np.isin(starts, distinct[tested])

    def _divided(self, train: Array, test: Array, name: str, unseen: list[int]) -> Examples:
        whole, options = self._examples, self._options
        self._check(train, test, name)
        encoding, recoding = whole.encoding, None
        if encoding and "features" in encoding:
            from study.data.tabular.encoding import Encoding

            narrowed, recoding = Encoding.from_json(encoding).of_rows(self._all.x, train)
            encoding = narrowed.to_json()
        extras = self._with_domains(self._extras)
        if options.leave_out and not whole.groups:
            whole = replace(whole, groups=whole.named[options.leave_out])
        splits = {TRAIN: _taken(self._all, extras, train, recoding), TEST: _taken(self._all, extras, test, recoding)}
        if UNITS in extras:  # each seed's validation rows are chosen by these numbers, which must have no holes
            units = np.unique(extras[UNITS][train], return_inverse=True)[1].astype(np.int64)
            splits[TRAIN] = replace(splits[TRAIN], extras={**splits[TRAIN].extras, UNITS: units})
        for other, split in whole.splits.items():
            if role(other) == TEST and "corruption" in options.splits.get(other, ()):
                splits[other] = _taken(split, extras, test, recoding)
            elif other != TRAIN:
                rows = self._to_validate(other, unseen) if unseen and role(other) == VAL else np.arange(len(split))
                splits[other] = _taken(split, self._with_domains(split.extras), rows, recoding)
        unused = {by_column(column) for column in whole.named if column not in options.by}
        splits = {
            n: replace(s, extras={k: v for k, v in s.extras.items() if k not in unused}) for n, s in splits.items()
        }
        named = {column: values for column, values in whole.named.items() if column in options.by}
        return replace(whole, splits=splits, encoding=encoding, named=named)

    def _with_domains(self, extras: Mapping[str, Array]) -> Mapping[str, Array]:
        """They are the groups, unless the data has others."""
        domains = None if self._examples.groups else extras.get(by_column(self._options.leave_out or ""))
        return extras if domains is None else {**extras, GROUPS: domains}

    def _to_validate(self, split: str, unseen: list[int]) -> Array:
        """The rows of a given validation split that may select: those of the training domains."""
        column = str(self._options.leave_out)
        if (domains := self._examples.splits[split].extras.get(by_column(column))) is None:
            problem = f"{split} has no {column!r}, so it may hold rows of the test domain"
            raise InputError(f"{self._origin}: {problem}: give it that column, or remove that split")
        if not len(rows := np.flatnonzero(~np.isin(domains, unseen))):
            problem = f"all rows of {split} are from a domain that is held out"
            raise InputError(f"{self._origin}: {problem}: give it rows of the others, or remove that split")
        return rows

    def _check(self, train: Array, test: Array, name: str) -> None:
        origin, classes = self._origin, self._examples.classes
        units = len(np.unique(self._extras[UNITS][train])) if UNITS in self._extras else len(train)
        if not len(test):
            raise InputError(f"{origin}: {name} would have no row to test on: lower folds")
        if len(train) < FEWEST_TO_TRAIN or units < 1 + (VAL not in self._examples.splits):
            cure = "give it more rows, or fewer folds"
            if UNITS in self._extras:
                cure += ". Rows that stay together with its own do not train, unless you write keep_together: false"
            raise InputError(f"{origin}: {name} leaves {len(train)} rows, too few to train and validate on: {cure}")
        for lacking in np.setdiff1d(np.arange(len(classes)), self._all.y[train]) if classes else ():
            label = quoted(classes[lacking])
            raise InputError(
                f"{origin}: no example of the class {label} would be left to train on when {name} is tested. Give that "
                f"class more examples, merge it with another, or leave it out with:\n  relabel: {{{label}: null}}"
            )


def _stratified(classes: Array, units: Array, count: int) -> Array:
    """Each row's fold. The shuffling is ours, because NumPy promises that this generator's stream never changes."""
    from sklearn.model_selection import KFold, StratifiedGroupKFold, StratifiedKFold

    units = np.random.RandomState(0).permutation(units.max() + 1)[units]
    strata, folds = partition.strata(units, classes), np.empty(units.max() + 1, np.int64)
    with warnings.catch_warnings(action="ignore"):  # of a class with fewer examples than there are folds
        if len(strata) < min(len(units), _MOST_UNITS_BALANCED) and np.bincount(classes).max() >= count:
            tested = [units[rows] for _, rows in StratifiedGroupKFold(count).split(units, classes, units)]
        else:
            splitter = StratifiedKFold(count) if np.bincount(strata).max() >= count else KFold(count)
            tested = [own for _, own in splitter.split(strata, strata)]
    for fold, own in enumerate(tested):
        folds[own] = fold
    return np.asarray(folds[units])


def _taken(split: Split[Array], extras: Mapping[str, Array], rows: Array, recoding: Recoding | None) -> Split[Array]:
    x: Any = split.x[rows] if isinstance(split.x, Stream) else Taken(split.x, rows, recoding)
    return Split(x, split.y[rows], {name: values[rows] for name, values in extras.items()})


def _with_own_groups(examples: Examples) -> Examples:
    """Only the groups that occur, and those of `train` first, as `Examples` has them."""
    members = {name: split.extras[GROUPS] for name, split in examples.splits.items() if GROUPS in split.extras}
    order = list(dict.fromkeys(int(group) for each in members.values() for group in np.unique(each)))
    places = np.zeros(len(examples.groups), np.int64)
    places[order] = np.arange(len(order))
    positions = {name: places[each] for name, each in members.items()}
    return groups.with_groups(examples, positions, tuple(examples.groups[group] for group in order))
