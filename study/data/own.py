"""From the arrays in a user's file to examples. It holds out a test split if there is none, and says what was read."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from study.core.errors import InputError
from study.core.splits import ROWS, TEST, TRAIN, VAL
from study.data import classes
from study.data.checks import checked_split, to_examples
from study.data.examples import Array, Examples, Split
from study.data.options import ReadOptions
from study.data.study_lines import quoted, some

Arrays = Split[Array] | Mapping[str, Split[Array]]  # all the examples together, or by split, with or without `test`

_TEST_FRACTION = 0.2
_FEWEST = 5
log = logging.getLogger(__name__)


def examples(arrays: Arrays, origin: object, options: ReadOptions, label: str | None = None) -> Examples:
    """`label` is the column that the labels came from, if any."""
    arrays = {TRAIN: arrays} if isinstance(arrays, Split) else arrays
    if options.relabel:
        labels = classes.relabelled({name: split.y for name, split in arrays.items()}, options.relabel, origin)
        arrays = {name: replace(split, y=labels[name]) for name, split in arrays.items()}
    if holds_out := TEST not in arrays:
        whole = checked_split(arrays[TRAIN], "", origin, options.regression, fewest=_FEWEST)
        whole = replace(whole, extras={ROWS: np.arange(len(whole)), **whole.extras})
        test = held_out(whole.y, origin, options)
        arrays = {**arrays, TRAIN: whole.take(~test), TEST: whole.take(test)}
    else:
        refuse_test_fraction(origin, options)
    found = to_examples(arrays, origin, options.regression)
    if not (options.regression or holds_out or options.rules == 1):
        classes.require_shared_class(found, origin, options)
    describe(found, origin, options, holds_out=holds_out, label=label)
    return found


def held_out(labels: Array, origin: object, options: ReadOptions) -> Array:
    """A mask of the test rows, the same for every seed. Each class gives its share, to within one example."""
    if len(labels) < _FEWEST:
        raise InputError(f"{origin} has {len(labels)} examples, and needs at least {_FEWEST}")
    # NumPy promises that this generator's stream never changes, and so neither does the data's fingerprint.
    order = np.random.RandomState(0).permutation(len(labels))
    if not options.regression:
        order = order[np.argsort(labels[order], kind="stable")]
    due = np.floor(np.arange(len(labels) + 1) * (options.test_fraction or _TEST_FRACTION) + 0.5)
    test = np.zeros(len(labels), dtype=bool)
    test[order] = np.diff(due) > 0
    if not test.any():
        raise InputError(f"{origin}: {len(labels)} examples leave none to test on: raise test_fraction")
    return test


def refuse_test_fraction(origin: object, options: ReadOptions) -> None:
    if options.test_fraction is not None:
        raise InputError(f"{origin} has a test split of its own: remove test_fraction")


def describe(
    found: Examples,
    origin: object,
    options: ReadOptions,
    *,
    holds_out: bool,
    label: str | None = None,
    details: Iterable[str] = (),
) -> None:
    """Logs what was read, and warns of odd classes. `label` is a table's column, and `details` are more lines."""
    sizes = {name: f"{len(split):,}" for name, split in found.splits.items()}
    uses = [
        f"{sizes.pop(TRAIN)} to train{'' if VAL in sizes else ' and validate'} on",
        *([f"{sizes.pop(VAL)} to validate on"] if VAL in sizes else []),
        f"{sizes.pop(TEST)} {'held out for testing' if holds_out else 'to test on'}",
        *(f"{size} in {name}" for name, size in sizes.items()),
    ]
    kind = f"{len(found.classes):,} classes ({some(found.classes)})" if found.classes else "quantities to predict"
    lines = [
        f"{origin}: examples of shape {'×'.join(map(str, found.input_shape))}: {', '.join(uses)}",
        f"labels: {kind}" if label is None else f"label: {quoted(label)}, with {kind}",
        *details,
    ]
    log.info("%s", "\n  ".join(lines))
    if not options.regression:
        classes.warn_of_odd_classes(found, origin)
