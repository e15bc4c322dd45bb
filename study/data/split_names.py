"""Which split a user's own name stands for: a folder's, an array's, or a value of the `split_column`."""

import re
from collections.abc import Collection, Mapping

from study.core.errors import InputError
from study.core.splits import TEST, TRAIN, VAL, is_further
from study.data.options import ReadOptions
from study.data.study_lines import either, mapping_line

_WORDS = {
    TEST: "test|testing|holdout|heldout|eval|evaluation",
    VAL: "val|valid|validation|dev",
    TRAIN: "train|training",
}
_SPELLINGS = {
    **dict.fromkeys((TRAIN, "training", "0"), TRAIN),  # the numbers are those of Waterbirds and CelebA
    **dict.fromkeys((VAL, "valid", "validation", "1"), VAL),
    **dict.fromkeys((TEST, "testing", "2"), TEST),
}
_FLAGS = (("0", "1"), ("false", "true"), ("no", "yes"))


def meant(name: str) -> str | None:
    """`test` for names such as Testing, seg_test, xtest and test_images, and likewise `val` and `train`."""
    found = (split for split, words in _WORDS.items() if re.search(f"(?<![a-z])[xy]?({words})(?![a-z])", name.lower()))
    return next(found, None)


def split_named(value: str, place: str, stated: Mapping[str, str]) -> str:
    """`place` is that of a cell with this value, and `stated` is the key `split_values`."""
    name = _plain(next((split for old, split in stated.items() if _plain(old) == _plain(value)), value))
    if name not in _SPELLINGS and not is_further(name):
        cure = "write train, val or test (or 0, 1 or 2), or a name that begins with val_ or test_"
        other = f", or say what it means, as in {mapping_line('split_values', {**stated, value: TEST})}" * bool(value)
        raise InputError(f"{place}: {f'{value!r} is no split' if value else 'this names no split'}: {cure}{other}")
    return _SPELLINGS.get(name, name)


def require_meaning(values: Collection[str], place: str, options: ReadOptions) -> None:
    """Refuses a column such as `is_train` or `is_test`: either of its two values could mark the training rows."""
    found = tuple(sorted(set(map(_plain, values))))
    if found in _FLAGS and not options.rerun and not set(found) <= set(map(_plain, options.split_values)):
        lines = {
            mapping_line("split_values", {train: TRAIN, test: TEST}): f"{train} marks the rows to train on"
            for train, test in (found[::-1], found)
        }
        raise InputError(either(f"{place} holds only {found[0]} and {found[1]}", lines))


def meanings(values: Collection[str], stated: Mapping[str, str]) -> dict[str, str]:
    """The split of each value that is not a split's own name."""
    return {value: name for value in values if (name := split_named(value, "", stated)) != value}


def _plain(value: str) -> str:
    return value.lower().removesuffix(".0")
