"""Renames labels, and checks that a data set's classes are the ones that its owner meant."""

import collections
import logging
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from study.core.errors import InputError
from study.core.splits import ROWS, TEST, TRAIN
from study.data.checks import checked_labels, checked_split
from study.data.examples import Array, Examples, Split
from study.data.options import ReadOptions
from study.data.study_lines import either, mapping_line, some

_GAPS = ("", "na", "n/a", "<na>", "#n/a", "nan", "null", "?")
_NUMBERED_GAPS = ("-1", "-9", "-99", "-100", "-999", "-9999")
log = logging.getLogger(__name__)


def settled(splits: Mapping[str, Split[Array]], origin: object, options: ReadOptions) -> dict[str, Split[Array]]:
    """The splits after `relabel`. Refuses labels that may not be the classes that they seem to be."""
    splits = _relabelled(splits, origin, options)
    if options.regression or options.rerun:
        return splits
    try:
        labels = [checked_labels(split.y, "") for split in splits.values()]
    except InputError:  # The caller's own check of the arrays names the place.
        return splits
    counts = collections.Counter[str]()
    for values, sizes in (np.unique(each, return_counts=True) for each in labels):
        counts.update(dict(zip(map(str, values.tolist()), sizes.tolist(), strict=True)))
    are_numbers, is_flat = all(each.dtype.kind != "U" for each in labels), len(splits[TRAIN].x.shape) <= 2
    trained = set(map(str, np.unique(labels[list(splits).index(TRAIN)]).tolist()))
    problem = doubt(counts, options, are_numbers=are_numbers, is_flat=is_flat)
    if problem := problem or two_spellings(counts, trained, options):
        raise InputError(f"{origin}: {problem}")
    return splits


def doubt(counts: Mapping[str, int], options: ReadOptions, *, are_numbers: bool, is_flat: bool = True) -> str | None:
    """Why these labels read in two ways, with a line for each way. `counts` has the number of examples of each."""
    if are_numbers and options.regression is None and _may_be_quantities(counts, is_flat):
        numbers = sorted(map(int, counts))
        problem = f"the labels are {len(numbers):,} different whole numbers, from {numbers[0]} to {numbers[-1]}"
        return either(problem, {"regression: true": "they are quantities", "regression: false": "they are classes"})

    # The classes -1 and 1 are common, and so is a scale from -2 to 2.
    is_scale = any(re.fullmatch(r"-\d+", name) and name not in _NUMBERED_GAPS for name in counts)
    gaps = [name for name in counts if name.casefold() in _GAPS or (name in _NUMBERED_GAPS and not is_scale)]
    if len(counts) - len(gaps) > 1 and (gaps := [name for name in gaps if name not in options.relabel.values()]):
        count = f"{sum(counts[name] for name in gaps):,} of {sum(counts.values()):,} examples"
        problem = f"{count} have the label {some(gaps)}, which often means that the label is not known"
        return either(problem, _lines(dict.fromkeys(gaps), options, "leave those examples out", "it is a class"))
    return None


def two_spellings(counts: Mapping[str, int], trained: Collection[str], options: ReadOptions) -> str | None:
    """As `doubt`, for two labels that may be one. `trained` are the labels of the training examples."""
    for first, second in (merged := respellings(counts, trained, options.relabel)).items():
        problem = f"the labels {first!r} and {second!r} differ only in their spelling"
        return either(problem, _lines(merged, options, "they are one class", "they are two"))
    return None


def respellings(
    counts: Mapping[str, int], trained: Collection[str], stated: Mapping[str, str | None]
) -> dict[str, str]:
    """For each name that may be another way to write one that is `trained` on or is commoner, that one.

    They are never merged unasked, as "mS" and "ms" differ. A name that is `stated` as itself is known to differ.
    """
    seen: dict[str, str] = {}
    names = sorted(counts, key=lambda name: (name not in trained, -counts[name], name))
    names = [name for name in names if stated.get(name) != name and (len(name) > 1 or name.isdecimal())]
    return {name: usual for name in names if (usual := seen.setdefault(_loose(name), name)) != name}


def require_one_spelling(
    counts: Mapping[str, int], name: str, stated: Mapping[str, str], place: object, options: ReadOptions
) -> None:
    """Of the values of a column of groups. `stated` is that column's part of `recode`."""
    if merged := respellings(counts, (), stated):
        ways = {"they are one group": merged, "they are two": {word: word for word in merged}}
        lines = {mapping_line("recode", {**options.recode, name: {**stated, **new}}): why for why, new in ways.items()}
        first, second = next(iter(merged.items()))
        raise InputError(either(f"{place}: {first!r} and {second!r} in {name!r} differ only in their spelling", lines))


def require_used(labels: Collection[str], origin: object, options: ReadOptions) -> None:
    """Refuses a name under `relabel` that no example has, if it may be a slip for a label that is left as it is."""
    unused = [old for old, new in options.relabel.items() if old not in labels and old != new]
    if unused and not options.rerun and {*labels} - {*options.relabel, *options.relabel.values()}:
        problem = f"relabel names {some(unused)}, but the labels are {some(sorted(labels))}"
        raise InputError(f"{origin}: {problem}: correct it there, or remove it")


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
        raise InputError(f"{origin}: {no_shared_class(train, test)}: say which are the same, as in {line}")


def warn_of_odd_classes(found: Examples, origin: object) -> None:
    """The model gets every example of such a class wrong, and the test metrics count that."""
    if unseen := [found.classes[label] for label in np.setdiff1d(found.splits[TEST].y, found.splits[TRAIN].y)]:
        log.warning("%s: no training example has the test split's class %s", origin, ", ".join(map(repr, unseen[:5])))


def say_left_out(count: int, total: int, place: object) -> None:
    whole = ", so this split is not used" if count == total else ""
    log.info("%s: relabel leaves out %s of %s examples%s", place, f"{count:,}", f"{total:,}", whole)


def _relabelled(splits: Mapping[str, Split[Array]], origin: object, options: ReadOptions) -> dict[str, Split[Array]]:
    """The new labels are numbers if all of them are written as numbers."""
    if all(old == new for old, new in options.relabel.items()):
        return dict(splits)
    coded = {name: np.unique(split.y, return_inverse=True) for name, split in splits.items()}
    old = {name: [_as_text(value) for value in values.tolist()] for name, (values, _) in coded.items()}
    require_used({text for texts in old.values() for text in texts}, origin, options)
    new = {name: [options.relabel.get(text, text) for text in texts] for name, texts in old.items()}
    kept = [text for texts in new.values() for text in texts if text is not None]
    kind = np.int64 if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", text) for text in kept) else str
    found = {}
    for name, split in splits.items():
        codes = coded[name][1]
        split = replace(split, y=np.array(["0" if text is None else text for text in new[name]]).astype(kind)[codes])
        if None in new[name]:
            checked_split(split, f"_{name}", origin, regression=False, fewest=1)  # that its arrays have the same rows
            is_kept = np.array([text is not None for text in new[name]])[codes.ravel()]
            say_left_out(len(split) - int(is_kept.sum()), len(split), f"{origin}, {name}")
            split = replace(split, extras={ROWS: np.arange(len(split)), **split.extras}).take(is_kept)
        if None not in new[name] or len(split) or name == TRAIN:
            found[name] = split
    return found


def _lines(changed: Mapping[str, str | None], options: ReadOptions, if_changed: str, if_kept: str) -> dict[str, str]:
    return {
        mapping_line("relabel", {**options.relabel, **changed}): if_changed,
        mapping_line("relabel", {**options.relabel, **{name: name for name in changed}}): if_kept,
    }


def _may_be_quantities(counts: Mapping[str, int], is_flat: bool) -> bool:
    """Many classes are numbered from 0 or 1 without a gap. So are counts, but their high values are rare."""
    if not all(re.fullmatch(r"-?\d{1,30}", name) for name in counts):
        return False
    sizes = {int(name): count for name, count in counts.items() if name not in _NUMBERED_GAPS}
    if len(sizes) < 5:
        return False
    span, mean = max(sizes) - min(sizes) + 1, sum(sizes.values()) / len(sizes)
    if min(sizes) in (0, 1) and span == len(sizes):
        return len(sizes) > 20 and is_flat and (mean < 5 or min(sizes.values()) < mean / 10)
    is_sparse = span > (3 if is_flat else 10) * len(sizes) and (is_flat or len(sizes) > 10)
    return len(sizes) > 20 or mean < 2 or is_sparse or (len(sizes) > 10 and min(sizes) > 1)


def _loose(name: str) -> str:
    loose = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
    return re.sub(r"^\+?0*(\d+)(\.0+)?$", r"\1", loose)


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return str(int(value) if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()) else value)
