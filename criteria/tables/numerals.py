"""Numbers as spreadsheets in different countries write them."""

import math
import re

_MISSING = re.compile(r"[-+]?(nan|inf|infinity|∞)|na|n/a|<na>|null|none|#[a-z/0]+[!?]|#n/a|[-–—?]", re.IGNORECASE)
_INFINITE = re.compile(r"[-+]?(inf|infinity|∞)", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d_]{2}")


def _numeral(mark: str, groups: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{groups} '’\u00a0\u202f]\d{{3}})+)"
    return re.compile(rf"[-+−]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+−]?\d+)?")


_NUMERALS = {".": _numeral(".", ","), ",": _numeral(",", ".")}
_PLAIN = {
    mark: str.maketrans({mark: ".", "−": "-"} | dict.fromkeys(f"{groups} '’\u00a0\u202f"))
    for mark, groups in (".,", ",.")
}


def is_numeral(text: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return any(numeral.fullmatch(text) for numeral in _NUMERALS.values())


def is_number_or_missing(text: str) -> bool:
    """Whether a cell is a number, or stands where a number should be, as NaN and #DIV/0! do."""
    return is_numeral(text) or bool(_MISSING.fullmatch(text))


def is_gap(text: str) -> bool:
    """Whether a cell among numbers says that its value is not known."""
    return not text or bool(_MISSING.fullmatch(text) and not _INFINITE.fullmatch(text))


def has_word(text: str) -> bool:
    """Whether the text has two letters in a row. One is not enough, because 1e5 is a number."""
    return bool(_WORD.search(text))


def possible_marks(text: str) -> list[str]:
    """The decimal marks under which the text is a number."""
    return [mark for mark, numeral in _NUMERALS.items() if numeral.fullmatch(text)]


def plain(text: str, mark: str) -> str:
    """A number as Python writes it: with a decimal point, and no thousands marks."""
    return text.translate(_PLAIN[mark])


def value(text: str, mark: str) -> float:
    """The number, or NaN if the text is not a number under this decimal mark."""
    return float(plain(text, mark)) if _NUMERALS[mark].fullmatch(text) else math.nan
