"""Renames labels, and checks that a data set's classes are the ones that its owner meant."""

import logging
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from study.core.errors import InputError
from study.core.splits import TEST, TRAIN
from study.data.examples import Array, Examples
from study.data.options import ReadOptions
from study.data.study_lines import mapping_line, some

_MANY_CLASSES = 20
_GAPS = ("na", "n/a", "#n/a", "nan", "null", "?")
log = logging.getLogger(__name__)


def relabelled(labels: Mapping[str, Array], relabel: Mapping[str, str], origin: object) -> dict[str, Array]:
    """Each split's array of labels, with the new names. They are numbers if all of them are written as numbers."""
    coded = {split: np.unique(array, return_inverse=True) for split, array in labels.items()}
    old = {split: [_as_text(value) for value in values.tolist()] for split, (values, _) in coded.items()}
    warn_of_unused(relabel, {text for texts in old.values() for text in texts}, origin)
    new = {split: [relabel.get(text, text) for text in texts] for split, texts in old.items()}
    are_whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", text) for texts in new.values() for text in texts)
    return {split: np.array(new[split]).astype(np.int64 if are_whole else str)[coded[split][1]] for split in labels}


def warn_of_unused(relabel: Iterable[str], labels: Collection[str], origin: object) -> None:
    if unused := [old for old in relabel if old not in labels]:
        log.warning("%s: relabel names %s, but the labels are %s", origin, some(unused), some(sorted(labels)))


def guess_relabel(train: Sequence[str], test: Sequence[str]) -> dict[str, str]:
    """The test labels that differ from one training label only in case, accents or a full stop."""
    known = {_loose(name): name for name in train}
    return {name: known[_loose(name)] for name in test if _loose(name) in known}


def no_shared_class(train: Sequence[str], test: Sequence[str]) -> str:
    return f"none of the test labels ({some(test, 5)}) is a training class ({some(train, 5)})"


def require_shared_class(found: Examples, origin: object, options: ReadOptions) -> None:
    """Refuses a test split on which every prediction would be wrong."""
    train, test = ([found.classes[label] for label in np.unique(found.splits[name].y)] for name in (TRAIN, TEST))
    if set(train).isdisjoint(test):
        line = mapping_line("relabel", {**options.relabel, **(guess_relabel(train, test) or {test[0]: train[0]})})
        cure = "relabel them in the function" if options.function else f"say which are the same, as in {line}"
        raise InputError(f"{origin}: {no_shared_class(train, test)}: {cure}")


def warn_of_odd_classes(found: Examples, origin: object) -> None:
    classes, train, test = found.classes, found.splits[TRAIN].y, found.splits[TEST].y
    if len(classes) > max(_MANY_CLASSES, len(train) // 10) and all(c.lstrip("-").isdecimal() for c in classes):
        log.warning("%s has %d classes: if its labels are quantities, add regression: true", origin, len(classes))
    elif unseen := [classes[label] for label in np.setdiff1d(test, train)]:
        log.warning("%s: no training example has the test split's class %s", origin, ", ".join(map(repr, unseen[:5])))
    if gap := next((name for name in classes if name.casefold() in _GAPS), None):
        log.warning("%s: %r counts as a class: if it marks a missing label, delete those examples", origin, gap)
    for first, second in similar_spellings(classes):
        log.warning("%s: the classes %r and %r count as two: if they are one, use relabel", origin, first, second)


def similar_spellings(names: Iterable[str]) -> list[tuple[str, str]]:
    """A few pairs that may be one name written in two ways. They are never merged: "mS" and "ms" may differ."""
    seen: dict[str, str] = {}
    pairs = [(seen.setdefault(_loose(name), name), name) for name in names if len(name) > 1 or name.isdecimal()]
    return [pair for pair in pairs if pair[0] != pair[1]][:5]


def _loose(name: str) -> str:
    loose = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
    return re.sub(r"^\+?0*(\d+)(\.0+)?$", r"\1", loose)


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return str(int(value) if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()) else value)
