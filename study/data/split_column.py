"""The values of a `split_column`, which say what split each row belongs to."""

from study.core.errors import InputError
from study.core.splits import TEST, TRAIN, VAL, is_further

_SPELLINGS = {
    **dict.fromkeys((TRAIN, "training", "0"), TRAIN),  # the numbers are those of Waterbirds and CelebA
    **dict.fromkeys((VAL, "valid", "validation", "1"), VAL),
    **dict.fromkeys((TEST, "testing", "2"), TEST),
}


def split_named(value: str, place: str) -> str:
    """`place` is that of a cell with this value."""
    name = value.lower().removesuffix(".0")
    if name not in _SPELLINGS and not is_further(name):
        cure = "write train, val or test (or 0, 1 or 2), or a name that begins with val_ or test_"
        raise InputError(f"{place}: {f'{value!r} is no split' if value else 'this names no split'}: {cure}")
    return _SPELLINGS.get(name, name)
