"""Divides a user's rows into splits that do not leak, and refuses the splits and features that do."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from study.core.errors import InputError
from study.core.splits import SPLITS, TEST, TRAIN, UNITS, VAL
from study.data import features, label_copies, named_columns, neighbours, partition, repeats
from study.data import ties as tie
from study.data.examples import TIMES, Array, Examples
from study.data.features import Feature
from study.data.options import ReadOptions
from study.data.study_lines import either, list_line, quoted
from study.data.ties import REPEATED_ROWS, Ties

Sources = dict[str, tuple[str, Array]]  # for each split, the part that it comes from and its rows there
Build = Callable[[Sources], Examples]

FEWEST_EXAMPLES = 5
_TEST_FRACTION = 0.2
_MOST_COPIES_LEFT_OUT = 0.2  # the share of a given split that may be in `train`, where the data has copies anyway


def examples(
    labels: Mapping[str, Array], ties: Ties, build: Build, origin: object, options: ReadOptions
) -> tuple[Examples, list[str]]:
    """The examples, and lines that say how they were divided. `labels` are those of each part.

    Some ties show only in the examples, such as repeated rows. The rows are then divided and built again.
    """
    if TEST in labels and options.test_fraction is not None:
        raise InputError(f"{origin} has a test split of its own: remove test_fraction")
    if TEST in labels and options.has_folds:
        key = "leave_out" if options.leave_out else "folds"
        raise InputError(
            f"{origin} has a test split of its own, and {key} would test on other rows. Remove {key}, or give all rows "
            "together. To measure that split as well, name it under splits, as in splits: {test_external: PATH}"
        )
    classes = None if options.regression else labels[TRAIN]
    sources, found = _divided(classes, ties, build, options)
    known = features.of(found)
    if not options.rerun and options.keep_together is not False:
        ties, sources, found = _with_hidden_units(classes, ties, build, options, sources, found, known)
    if not options.rerun:
        found = replace(found, remarks=(*_shared_units(found, ties), *_shared_examples(found, ties, options)))
    if REPEATED_ROWS in ties.keep_together:
        sources, found = _divided(classes, ties, build, options, _copies(found, sources, ties))
    if not options.rerun:
        _require_order(found, sources, ties, known, options)
        found = label_copies.checked(found, known, origin, options)
    if len(ties.keep_together) > len(options.keep_together or ()):
        found = replace(found, decided={**found.decided, "keep_together": list(ties.keep_together)})
    return named_columns.added(found, sources, ties, options), list(_described(found, sources, ties, options))


def _divided(
    classes: Array | None, ties: Ties, build: Build, options: ReadOptions, copies: Array | None = None
) -> tuple[Sources, Examples]:
    joined = ties.units(copies)
    units = ties.by_part(joined) if joined is not None and joined.max() + 1 < len(joined) else {}
    times = ties.times(ties.order_by) if ties.order_by else {}
    sources = {name: (name, np.arange(size)) for name, size in ties.sizes.items()}
    own = _numbered(units[TRAIN]) if units else None
    holds_out = TEST not in sources and not options.has_folds
    if own is not None and own.max() + 1 < (fewest := 1 + (VAL not in sources) + 3 * holds_out):
        raise InputError(
            f"{ties.origin}: {tie.line(ties.keep_together)} leaves {own.max() + 1} sets of rows, and it takes {fewest} "
            "to divide them: name a column with more values, give the splits yourself, or write keep_together: false"
        )
    if holds_out:
        train, test = _held_out(classes, own, times.get(TRAIN), ties, options.test_fraction or _TEST_FRACTION)
        sources |= {TRAIN: (TRAIN, np.flatnonzero(train)), TEST: (TRAIN, np.flatnonzero(test))}
    if copies is not None:
        by_part, rows = ties.by_part(copies), sources[TRAIN][1]
        given = [by_part[name] for name in (VAL, TEST) if name in by_part]
        sources[TRAIN] = TRAIN, rows[~np.isin(by_part[TRAIN][rows], np.concatenate([[-1], *given]))]
    if options.has_folds:  # a reader needs a test split, so it gets a row that is then dropped
        found = build(sources | {TEST: (TRAIN, sources[TRAIN][1][:1])})
        found = replace(found, splits={name: split for name, split in found.splits.items() if name != TEST})
    else:
        found = build(sources)
    extras: dict[str, dict[str, Array]] = {name: dict(split.extras) for name, split in found.splits.items()}
    if units:  # Those of `train` come first, so that no other split changes its fingerprint.
        numbers = _numbered(np.concatenate([units[sources[name][0]][sources[name][1]] for name in extras]))
        ends = np.cumsum([len(split) for split in found.splits.values()])
        for name, each in zip(extras, np.split(numbers, ends[:-1]), strict=True):
            extras[name][UNITS] = each
    if times and (VAL not in sources or options.folds):
        extras[TRAIN][TIMES] = np.unique(times[TRAIN][sources[TRAIN][1]], return_inverse=True)[1].astype(np.int64)
    return sources, replace(found, splits={name: replace(s, extras=extras[name]) for name, s in found.splits.items()})


def _held_out(
    classes: Array | None, units: Array | None, times: Array | None, ties: Ties, share: float
) -> tuple[Array, Array]:
    """Masks of the rows to train on and to test on, which are the same for every seed."""
    if (size := ties.sizes[TRAIN]) < FEWEST_EXAMPLES:
        raise InputError(f"{ties.origin} has {size} examples, and needs at least {FEWEST_EXAMPLES}")
    if times is not None:
        return partition.latest(times, units, share)
    if units is None or units.max() + 1 == size:
        test = partition.at_random(classes, size, share)
    else:
        test = partition.in_units(units, classes, share, np.random.RandomState(0).permutation(units.max() + 1))
    if not test.any():
        raise InputError(f"{ties.origin}: {size} examples leave none to test on: raise test_fraction")
    return ~test, test


def _with_hidden_units(
    classes: Array | None,
    ties: Ties,
    build: Build,
    options: ReadOptions,
    sources: Sources,
    found: Examples,
    known: Sequence[Feature],
) -> tuple[Ties, Sources, Examples]:
    """Adds the ties that no heading shows. A split by time is meant to have known people, but not copies."""
    if REPEATED_ROWS in ties.keep_together:
        return ties, sources, found
    sample, is_open = None, options.keep_together is None and not ties.order_by
    if is_open and found.stream is None and ties.columns.get(TRAIN):
        sample = neighbours.Sample.of(found, sources[TRAIN][1])
        for name in neighbours.names(ties, known, options):
            if key := neighbours.hidden_units(sample, ties, name, known, tie.is_listed(name, options.group)):
                ties = replace(ties, keep_together=tie.together(ties, [key, *ties.keep_together]))
                sources, found = _divided(classes, ties, build, options)
                break
    train = found.splits[TRAIN]
    if repeats.are_beyond_chance(train, known, train.extras.get(UNITS)):
        return replace(ties, keep_together=(*ties.keep_together, REPEATED_ROWS)), sources, found
    if sample is not None and not ties.keep_together:
        neighbours.refuse_numbered_units(sample, ties, known, options)
    if is_open and (counter := repeats.but_for_one(train, known)):
        problem = f"{ties.origin}: rows repeat with their labels, and differ only in {counter!r}"
        lines = {
            list_line("ignore", [*options.ignore, counter]): "it only numbers the copies, which then stay together"
        }
        if found.encoding is None:
            problem, lines = f"{problem}. If that only numbers the copies, take it out of the inputs", {}
        raise InputError(either(problem, lines | {"keep_together: false": "the rows are independent"}))
    return ties, sources, found


def _copies(found: Examples, sources: Sources, ties: Ties) -> Array:
    """A number for each row of all parts, which is equal where the inputs are."""
    hashes = np.arange(sum(ties.sizes.values()), dtype=np.uint64)
    views = ties.by_part(hashes)
    for name, (part, rows) in sources.items():
        views[part][rows] = repeats.hashes(found.splits[name].x)
    return _numbered(hashes)


def _shared_units(found: Examples, ties: Ties) -> Iterator[str]:
    """A further split may be meant to have known people, so it only gets a remark."""
    units = {name: np.unique(split.extras[UNITS]) for name, split in found.splits.items() if UNITS in split.extras}
    named = " or ".join(quoted(tie.column_of(key)) for key in ties.keep_together if key != REPEATED_ROWS)
    for name, other in itertools.permutations(units, 2):
        if repeats.must_be_apart(name, other) and (count := len(np.intersect1d(units[name], units[other]))):
            problem = f"{count:,} of the {len(units[name]):,} values of {named} in {name} are in {other} too"
            if name in SPLITS and other in SPLITS:
                raise InputError(
                    f"{ties.origin}: {problem}, so a model could score by recognising them. Put the rows of each in "
                    "one split, or give all rows together and let them be divided. If you will predict for those "
                    "that you trained on, or if each file has its own numbering, write:\n  keep_together: false"
                )
            yield f"{problem}, so {name} does not show how a model does on new ones."


def _shared_examples(found: Examples, ties: Ties, options: ReadOptions) -> Iterator[str]:
    for each in repeats.shared(found.splits, but=None if TEST in ties.sizes else (TEST, TRAIN)):
        has_copies = REPEATED_ROWS in ties.keep_together and each.count_ > _MOST_COPIES_LEFT_OUT * each.size
        if each.is_beyond_chance and options.keep_together is False:
            yield f"{each}, so the results on {each.other if each.other != TRAIN else each.split} may be too good."
        elif each.is_beyond_chance or has_copies:
            raise each.error(ties.origin)


def _require_order(
    found: Examples, sources: Sources, ties: Ties, known: Sequence[Feature], options: ReadOptions
) -> None:
    if ties.order_by and (early := _too_early(ties, ties.order_by)):
        raise InputError(
            f"{ties.origin}: by {ties.order_by!r}, {early}. Give it only later rows, or give all rows together and let "
            "them be divided. To keep these splits, write:\n  order_by: false"
        )
    if options.order_by is not None or found.stream is not None or not (clocks := neighbours.clocks(ties, known)):
        return
    sample = neighbours.Sample.of(found, sources[TRAIN][1])
    for clock in clocks:
        key = neighbours.drifting(sample, ties, clock)
        if key and not (VAL in ties.sizes and TEST in ties.sizes and not _too_early(ties, key)):
            named, sort = ", ".join(map(repr, clock)), ", if the rows are sorted from the earliest" * (key == tie.ROW)
            raise InputError(
                f"{ties.origin}: the data drifts with {named}. Split at random, a model would be tested on times that "
                "it has seen, and look better than it will be. Add one of these to the dataset:\n"
                f"  order_by: {quoted(key)}  # to predict later rows{sort}\n"
                "  order_by: false  # to predict rows from the same period"
            )


def _too_early(ties: Ties, column: str) -> str | None:
    """Says which given split begins before the one that it should follow has ended."""
    if not ties.sizes.keys() & {VAL, TEST}:
        return None
    times = ties.times(column)
    for first, second in itertools.combinations([name for name in SPLITS if name in times], 2):
        if count := np.count_nonzero(times[second] < times[first].max()):
            return f"{count:,} rows of {second} are earlier than the last row of {first}"
    return None


def _described(found: Examples, sources: Sources, ties: Ties, options: ReadOptions) -> Iterator[str]:
    if UNITS in found.splits[TRAIN].extras:
        count = 1 + max(int(split.extras[UNITS].max()) for split in found.splits.values())
        other = "" if options.keep_together else ". keep_together: false splits the rows one by one"
        yield f"{tie.line(ties.keep_together)}, so each of {count:,} sets of rows stays in one split{other}"
    if options.divided_by and UNITS in found.splits[TRAIN].extras:
        yield f"a set that has several values of {quoted(options.divided_by)} does not train while one is tested"
    if ties.order_by:
        yield f"order_by: {quoted(ties.order_by)}, so later rows validate{'' if options.leave_out else ' and test'}"
    if left_out := ties.sizes[TRAIN] - sum(len(rows) for part, rows in sources.values() if part == TRAIN):
        why = "are as late as the test rows" if ties.order_by else "have a copy in val or test"
        yield f"left out: {left_out:,} training rows that {why}"


def _numbered(values: Array) -> Array:
    """From 0, in the order in which the values first come."""
    _, first, positions = np.unique(values, return_index=True, return_inverse=True)
    return np.asarray(np.argsort(np.argsort(first))[positions], np.int64)
