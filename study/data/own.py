"""From the arrays in a user's file to examples. It holds out a test split if there is none, and says what was read."""

import logging
import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np

from study.core.errors import InputError
from study.core.splits import TEST, TRAIN
from study.data.checks import checked_split, to_examples
from study.data.examples import Array, Examples, Split
from study.data.options import ReadOptions

Arrays = Split[Array] | Mapping[str, Split[Array]]  # all the examples together, or by split

_TEST_FRACTION = 0.2
_FEWEST = 5
_MANY_CLASSES = 20
_GAPS = ("na", "n/a", "#n/a", "nan", "null", "?")
log = logging.getLogger(__name__)


def examples(arrays: Arrays, origin: object, options: ReadOptions) -> Examples:
    holds_out = isinstance(arrays, Split)
    if isinstance(arrays, Split):
        whole = checked_split(arrays, "", origin, options.regression, fewest=_FEWEST)
        test = _held_out(whole.y, options.test_fraction or _TEST_FRACTION, by_class=not options.regression)
        if not test.any():
            raise InputError(f"{origin}: {len(whole)} examples leave none to test on: raise test_fraction")
        arrays = {TRAIN: whole.take(~test), TEST: whole.take(test)}
    elif options.test_fraction is not None:
        raise InputError(f"{origin} has a test split of its own: remove test_fraction")
    found = to_examples(arrays, origin, options.regression)
    log.info(
        "%s: %d examples and %d %s, of shape %s, with %s",
        origin,
        len(found.splits[TRAIN]),
        len(found.splits[TEST]),
        "held out for testing" if holds_out else "to test on",
        "×".join(map(str, found.input_shape)),
        f"{len(found.classes)} classes" if found.classes else "quantities to predict",
    )
    if not options.regression:
        _warn_of_odd_classes(found, origin)
    return found


def _held_out(labels: Array, fraction: float, by_class: bool) -> Array:
    """A mask of the test rows, the same for every seed. Each class gives its share, to within one example."""
    # NumPy promises that this generator's stream never changes, and so neither does the data's fingerprint.
    order = np.random.RandomState(0).permutation(len(labels))
    if by_class:
        order = order[np.argsort(labels[order], kind="stable")]
    due = np.floor(np.arange(len(labels) + 1) * fraction + 0.5)
    test = np.zeros(len(labels), dtype=bool)
    test[order] = np.diff(due) > 0
    return test


def _warn_of_odd_classes(found: Examples, origin: object) -> None:
    classes, train, test = found.classes, found.splits[TRAIN].y, found.splits[TEST].y
    if len(classes) > max(_MANY_CLASSES, len(train) // 10) and all(c.lstrip("-").isdecimal() for c in classes):
        log.warning("%s has %d classes: if its labels are quantities, add regression: true", origin, len(classes))
    elif unseen := [classes[label] for label in np.setdiff1d(test, train)]:
        log.warning("%s: no training example has the test split's class %s", origin, ", ".join(map(repr, unseen[:5])))
    if gap := next((name for name in classes if name.casefold() in _GAPS), None):
        log.warning("%s: %r counts as a class: if it marks a missing label, delete those examples", origin, gap)
    warn_of_spellings(classes, f"{origin}: the classes")


def warn_of_spellings(names: Iterable[str], place: str) -> None:
    """Warns of names that differ only in case or accents. They are never merged: "mS" and "ms" may differ."""
    seen: dict[str, str] = {}
    for name in names:
        loose = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if len(name) > 1 and (other := seen.setdefault(loose, name)) != name:
            log.warning("%s %r and %r count as two: if they are one, spell them alike", place, other, name)
