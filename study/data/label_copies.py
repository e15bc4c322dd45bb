"""Finds the features that give the label away: its copy under other names, or numbers whose range tells the class."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from study.core.errors import InputError
from study.core.splits import TRAIN, UNITS
from study.data import repeats
from study.data.examples import Array, Examples, Split
from study.data.features import Feature
from study.data.options import ReadOptions
from study.data.study_lines import list_line, some
from study.data.ties import is_listed, line

_FEWEST_ROWS = 10  # outside the largest class. With fewer, a feature may give the label by chance
_ROWS_TRIED, _MOST_CONFIRMED, _MOST_RANGES, _MOST_REMARKS = 1000, 20, 20, 3
_SHORTEST_RUN, _ROWS_AT_A_CUT, _MOST_SUMMED = 4, 15, 200
_NEARLY, _NEARLY_IN_REGRESSION = 0.9, 0.98  # the share of a constant prediction's error that the feature removes


class _Finding(NamedTuple):
    strength: float  # the share of a constant prediction's error that the feature removes
    what: str
    is_copy: bool = False  # if not, it may be an honest measurement that predicts very well
    has_many_values: bool = False
    is_alone: bool = True


def checked(examples: Examples, features: Sequence[Feature], origin: object, options: ReadOptions) -> Examples:
    """Refuses a copy that the study file does not list. It, and a near copy, get a remark."""
    found = dict(_findings(examples, features, options))
    copies = [each for each in features if each.name in found and found[each.name].is_copy]
    stated = [*options.numeric, *options.categorical]
    if len(copies) < len(features) and (unlisted := [each for each in copies if not is_listed(each.name, stated)]):
        lines = _cures(unlisted, examples, options)
        if people := [each.name for each in unlisted if found[each.name].has_many_values]:
            lines.append(f"{line(people[:1])}  # if it names people or things that have several rows each")
        problem = _said([each.name for each in unlisted], found[unlisted[0].name])
        raise InputError("\n  ".join([f"{origin}: the {problem}, so every method would look perfect.", *lines]))
    doubt = "If it is not known when a prediction is needed, the results are too good."
    strongest = sorted(found, key=lambda name: -found[name].strength)[:_MOST_REMARKS]
    said = (_said([name] if found[name].is_alone else list(found), found[name]) for name in strongest)
    return replace(examples, remarks=(*examples.remarks, *(f"The {each}. {doubt}" for each in dict.fromkeys(said))))


def _said(names: Sequence[str], finding: _Finding) -> str:
    return f"column {some(names)} alone {finding.what}" if finding.is_alone else f"columns {some(names)} {finding.what}"


def _cures(copies: Sequence[Feature], examples: Examples, options: ReadOptions) -> list[str]:
    is_table, known = examples.encoding is not None, "# if it is known when a prediction is needed"
    categories = [each.name for each in copies if each.is_category and is_table]
    numbers = [each.name for each in copies if each.name not in categories]
    ignore = list_line("ignore", [*options.ignore, *categories, *numbers])
    return [
        f"{ignore}  # to leave it out" if is_table else "Take it out of the inputs, or add to the dataset:",
        *[f"{list_line('categorical', [*options.categorical, *categories])}  {known}"] * bool(categories),
        *[f"{list_line('numeric', [*options.numeric, *numbers])}  {known}"] * bool(numbers),
    ]


def _findings(examples: Examples, features: Sequence[Feature], options: ReadOptions) -> Iterator[tuple[str, _Finding]]:
    """All features are tried on a sample, and only the promising ones on all rows."""
    train = examples.splits[TRAIN]
    is_common = train.y == np.bincount(train.y).argmax() if examples.classes else np.arange(len(train)) % 2 == 0
    sides = np.flatnonzero(is_common), np.flatnonzero(~is_common)
    if not features or len(sides[1]) < _FEWEST_ROWS:
        return
    tried = train.take(np.sort(np.concatenate([rows[:: max(1, len(rows) // _ROWS_TRIED)] for rows in sides])))
    # Where rows repeat, any measurement has several rows for each value, all with one label.
    are_independent = UNITS not in train.extras and options.keep_together is not False
    are_independent &= len(np.unique(repeats.hashes(tried.x))) > 0.9 * len(tried)
    most_values = len(train) if are_independent else max(4, 2 * len(examples.classes))
    # Arrays without names are often simulated, and then a formula for the label is the task.
    is_recorded = examples.encoding is not None or bool(examples.columns)
    # With a few people, a measurement may tell their classes apart by chance.
    has_few_units = UNITS in train.extras and len(np.unique(train.extras[UNITS])) < 2 * _FEWEST_ROWS

    def of_classes(values: Array, y: Array, is_category: bool) -> _Finding:
        return _of_classes(values, y, is_category, most_values, not has_few_units, is_recorded)

    def finding(feature: Feature, x: Array, y: Array) -> _Finding:
        values, is_known = feature.of(x), np.asarray(~x[:, feature.gaps].any(axis=1))
        if not examples.classes:
            return max(_of_quantity(values[is_known], column[is_known]) for column in y.T[:_MOST_CONFIRMED])
        found = [of_classes(values, y, feature.is_category)]
        if feature.gaps:
            gaps = of_classes(is_known, y, True)  # as a date of death, which only the dead have
            found.append(gaps._replace(what=f"{gaps.what}, by where it is missing"))
            if is_known.sum() - np.bincount(y[is_known], minlength=1).max() >= 2 * _FEWEST_ROWS:
                known = of_classes(values[is_known], y[is_known], feature.is_category)
                found += [known._replace(what=f"{known.what} that has it")] * (known.strength == 1)
        return max(found, key=lambda each: (each.strength, each.is_copy))

    strengths = np.array([finding(each, tried.x, tried.y).strength for each in features])
    best = np.argsort(-strengths, kind="stable")[: min(_MOST_CONFIRMED, np.count_nonzero(strengths > 0.8))]
    alone = {features[position].name: finding(features[position], train.x, train.y) for position in best}
    if not any(each.is_copy for each in alone.values()) and (
        names := _indicators(tried, features) if examples.classes else _summands(tried, features)
    ):
        is_copy = is_recorded or bool(examples.classes)
        yield from ((name, _Finding(1, "together give the label", is_copy, is_alone=False)) for name in names)
    else:
        least = _NEARLY if examples.classes else _NEARLY_IN_REGRESSION
        yield from ((name, each) for name, each in alone.items() if each.strength >= least)


def _indicators(rows: Split[Array], features: Sequence[Feature]) -> list[str]:
    """The features that each mark one class, if they do so for all classes or all but one."""
    classes, marked = np.unique(rows.y), {}
    for feature in features:
        values = feature.of(rows.x)
        for is_marked in (values == values.max(), values == values.min()) if len(np.unique(values)) == 2 else ():
            if np.array_equal(is_marked, rows.y == (label := rows.y[is_marked.argmax()])):
                marked[feature.name] = label
    return list(marked) if len(set(marked.values())) >= max(2, len(classes) - 1) else []


def _summands(rows: Split[Array], features: Sequence[Feature]) -> list[str]:
    """The numbers whose weighted sum is the label, as the parts of a total are."""
    numbers = [each for each in features if not each.is_category]
    if not 2 <= len(numbers) <= min(_MOST_SUMMED, len(rows) / 2 - _FEWEST_ROWS):
        return []
    table = np.column_stack([*(each.of(rows.x) for each in numbers), rows.y[:, 0]]).astype(np.float64)
    table = (table - table.mean(axis=0)) / np.maximum(table.std(axis=0), 1e-30)
    weights = np.linalg.lstsq(table[:, :-1], table[:, -1], rcond=1e-6)[0]
    names = [each.name for each, weight in zip(numbers, weights, strict=True) if abs(weight) > 1e-3]
    return names if len(names) > 1 and np.std(table[:, :-1] @ weights - table[:, -1]) < 1e-3 else []


def _of_classes(
    values: Array, classes: Array, is_category: bool, most_values: int, ranges_count: bool, cuts_count: bool
) -> _Finding:
    distinct, codes = np.unique(values, return_inverse=True)
    sizes, by_value, by_range = np.bincount(classes), 0, 0
    if len(distinct) <= min(most_values, (len(values) - sizes.max()) / 1.5):
        cells, counts = np.unique(codes * len(sizes) + classes, return_counts=True)
        by_value = np.maximum.reduceat(counts, np.unique(cells // len(sizes), return_index=True)[1]).sum()
    if not is_category and len(sizes) <= _MOST_RANGES:
        by_range = _right_by_ranges(codes, classes)
    if not is_category and by_range < len(values) and _has_long_runs(codes, classes):
        by_range = len(values)
    right = max(by_value, by_range)
    strength = float((right - sizes.max()) / (len(values) - sizes.max()))
    if right < len(values):
        return _Finding(strength, f"gives the label in {min(99, int(100 * right / len(values)))}% of the training rows")
    is_code = by_value == right and (by_range < right or len(distinct) <= 2 * len(sizes))
    is_copy = is_code or (
        ranges_count and (_is_no_measurement(values, classes) or (cuts_count and _is_cut(values, classes)))
    )
    return _Finding(1, "gives the label in every training row", is_copy, by_range < right and len(distinct) >= 10)


def _right_by_ranges(ranks: Array, classes: Array) -> int:
    """The most rows that thresholds can get right, with the classes in the order of their means."""
    sizes = np.bincount(classes)
    best = np.zeros(ranks.max() + 2, np.int64)  # among the values below each one, with the classes so far
    for label in np.argsort(np.bincount(classes, ranks) / np.maximum(sizes, 1)):
        below = np.cumsum(np.bincount(ranks[classes == label] + 1, minlength=len(best)))
        best = below + np.maximum.accumulate(best - below)
    return int(best[-1])


def _has_long_runs(ranks: Array, classes: Array) -> bool:
    """Whether every value lies in a range of one class. A class may have several, as in a file sorted in batches."""
    order = np.lexsort((classes, ranks))
    ends = np.flatnonzero(np.diff(classes[order])) + 1
    lengths = np.diff(ranks[order][ends], prepend=0, append=ranks.max() + 1)  # in different values
    return bool(lengths.min() >= _SHORTEST_RUN and np.all(ranks[order][ends] != ranks[order][ends - 1]))


def _is_no_measurement(values: Array, classes: Array) -> bool:
    """Whole numbers, sorted ones and ranges far apart are codes."""
    steps = np.diff(values)
    if not np.any(values % 1) or np.all(steps >= 0) or np.all(steps <= 0):
        return True
    ranges = np.array(sorted((own.min(), own.max()) for own in (values[classes == c] for c in np.unique(classes))))
    return bool(np.all(ranges[1:, 0] - ranges[:-1, 1] >= 2 * np.ptp(ranges, axis=1).mean()))


def _is_cut(values: Array, classes: Array) -> bool:
    """Whether the label was made by thresholds. Classes that are separable by nature thin out where they meet."""
    order = np.argsort(values)
    values, ends = values[order], np.flatnonzero(np.diff(classes[order])) + 1
    if (step := np.diff(ends, prepend=0, append=len(values)).min() // 3) < _ROWS_AT_A_CUT:
        return False
    inner, both = (values[ends + rows - 1] - values[ends - rows] for rows in (step, 2 * step))
    return bool(np.all(inner <= 1.5 * (both - inner)))


def _of_quantity(values: Array, labels: Array) -> _Finding:
    if len(values) < 2 * _FEWEST_ROWS or min(len(np.unique(values)), len(np.unique(labels))) < 5:
        return _Finding(0, "")
    correlation = np.corrcoef(values, labels)[0, 1]
    rising = labels * np.sign(correlation)
    if correlation and np.all(np.diff(rising[np.lexsort((rising, values))]) >= 0):
        return _Finding(1, "puts all training rows in the order of their labels", is_copy=True)
    share = float(correlation**2)
    return _Finding(share, f"explains {min(99.9, 100 * share):.1f}% of the label's variance")
