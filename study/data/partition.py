"""Takes a share of some rows to test or validate on: at random, in whole units, or the latest.

A unit is a set of rows that stay together, such as one patient's visits. Stored results depend on these exact draws,
so they are not left to scikit-learn, whose splitters may draw differently in another version.
"""

import numpy as np

from study.core.errors import InputError
from study.data.examples import Array


def at_random(classes: Array | None, rows: int, share: float) -> Array:
    """A mask, the same in every study. Each class gives its share, to within one row."""
    # NumPy promises that this generator's stream never changes, and so neither does the data's fingerprint.
    order = np.random.RandomState(0).permutation(rows)
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
    taken = np.zeros(rows, dtype=bool)
    taken[order] = np.diff(np.floor(np.arange(rows + 1) * share + 0.5)) > 0
    return taken


def in_units(units: Array, classes: Array | None, share: float, shuffled: Array) -> Array:
    """A mask of whole units. Each class gives as nearly its share of the rows as it can, and keeps a unit.

    `units` are numbered from 0, and `shuffled` has those numbers in a random order.
    """
    sizes = np.bincount(units)
    kinds = np.zeros(len(sizes), np.int64) if classes is None else strata(units, classes)
    is_too_large = sizes > 2 * share * len(units)
    order = shuffled[np.lexsort((is_too_large[shuffled], kinds[shuffled]))]
    taken, owed = np.zeros(len(sizes), dtype=bool), 0.0
    for members in np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1):
        owed += share * sizes[members].sum()
        totals = np.concatenate([[0], np.cumsum(sizes[members[:-1]])])
        count = np.abs(totals - owed).argmin()
        taken[members[:count]] = True
        owed -= totals[count]
    if not taken.any():
        taken[shuffled[sizes[shuffled].argmin()]] = True
    found: Array = taken[units]
    return found


def strata(units: Array, classes: Array) -> Array:
    """For each unit its rarest class, as a rank from the commonest."""
    _, codes, counts = np.unique(classes, return_inverse=True, return_counts=True)
    found = np.zeros(units.max() + 1, np.int64)
    np.maximum.at(found, units, np.argsort(np.argsort(-counts, kind="stable"))[codes])
    return found


def first_times(times: Array, units: Array) -> Array:
    """For each row, the earliest time of its unit."""
    first = np.full(units.max() + 1, times.max())
    np.minimum.at(first, units, times)
    return np.asarray(first[units])


def latest(times: Array, units: Array | None, share: float) -> tuple[Array, Array]:
    """Masks of the earlier rows and of the latest ones. Rows with one time are on one side.

    A unit goes by its first time. The rows of an earlier unit that lie among the latest ones are in neither mask.
    """
    starts = times if units is None else first_times(times, units)
    distinct, counts = np.unique(starts, return_counts=True)
    if len(distinct) > 1:
        cut = distinct[1 + np.abs(len(times) - np.cumsum(counts[:-1]) - share * len(times)).argmin()]
        earlier, later = times < cut, starts >= cut
        if 2 * earlier.sum() >= (~later).sum():
            return earlier, later
    if units is None:
        raise InputError("order_by has too few different times to train, validate and test on: name a finer column")
    raise InputError(
        "the rows that are kept together span the same times, so they cannot also be split by time. Choose one:\n"
        "  order_by: false       # to predict new people or things\n"
        "  keep_together: false  # to predict the future of the known ones"
    )
