"""Tells what a column of text holds: numbers, dates, quantities with a unit, or words."""

import collections
import re
from collections.abc import Mapping
from typing import Literal

import numpy as np
import pyarrow as pa

from criteria.tables import Column, numerals

TextKind = Literal["numbers", "dates", "quantities", "words"]

_MOST_TEXTS = 5000
_MONTH = (
    r"((jan|feb)(r?uary?)?|m[aä]r(ch|z)?|apr(il)?|ma[iy]|ju[nl][eiy]?|aug(ust)?|sept?|(sept|nov|de[cz])(ember)?"
    r"|o[ck]t(ober)?)\.?"
)
_DAY = r"\d{1,2}(st|nd|rd|th|\.)?"
_YEAR = r"(19|20)\d\d"
_MONTH_NUMBER = r"(0?[1-9]|1[0-2])"
_TIME = r"\d{1,3}:\d\d(:\d\d([.,]\d+)?)?( ?[ap]\.?m\.?)?( ?([a-z]{1,4}|[-+]\d\d:?\d\d))*"
_WHOLE_DATES = (
    r"(?!\d[-/.]\d\d?[-/.]\d\b)\d{1,4}([-/]|\. ?)\d{1,2}([-/]|\. ?)\d{1,4}\.?",  # 1.4.2 is a version
    rf"{_YEAR}[_ ]{_MONTH_NUMBER}[_ ]\d\d?|\d\d?[_ ]\d\d?[_ ]{_YEAR}",
    rf"{_DAY}[- /]?{_MONTH}[- /,]*\d{{2,4}}|{_MONTH}[- /]*{_DAY}[- /,]+\d{{2,4}}",
    rf"{_DAY}( [^\W\d]+\.?,?){{1,3}} {_YEAR}",  # with the month's name in any language
    r"\d{4}[年년] ?\d{1,2}[月월]( ?\d{1,2}[日일])?",
    rf"{_YEAR}[01]\d[0-3]\d(?=[t _]\d)",
)
_PARTS_OF_DATES = (
    rf"{_YEAR}[-/_]{_MONTH_NUMBER}|{_MONTH_NUMBER}[-/]{_YEAR}|{_YEAR}-[0-3]\d\d",
    rf"{_YEAR}[- ]?(q[1-4]|[wm]\d\d?(-[1-7])?)|q[1-4][- /]?{_YEAR}",
    rf"{_MONTH}[- /,'’]*(\d{{4}}|{_DAY})|{_DAY}[- /]?{_MONTH}|\d{{4}}[- /]{_MONTH}([- /]{_DAY})?",
    r"[0-3]\d/[0-3]\d|[0-3]?\d\.[01]?\d\.",
    rf"(\d+ days?,? )?{_TIME}|\d\d?h\d\d",
)
_WEEKDAY = r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
# Whatever follows a whole date is its time or its zone.
_DATE = re.compile(
    rf"({_WEEKDAY})?(({'|'.join(_WHOLE_DATES)})([t ,:_].*)?|({'|'.join(_PARTS_OF_DATES)})(,? {_TIME}( \d{{4}})?)?)",
    re.IGNORECASE,
)
_NUMBER = r"[-+−]?(\d[\d.,'’ ]*|[.,]\d+)([eE][-+]?\d+)?"
_UNIT = r"[^\d\s,;:_-][^\d\s,;:_]{0,19}[23]?( [^\d\s]{1,10}[23]?){0,2}"
_CURRENCY = r"[A-Z]{0,2}[$¢£¥฿₠-₿]|USD|EUR|GBP|CHF|JPY|CAD|AUD|CNY|RMB|INR|BRL|SEK|NOK|DKK|PLN|Rs\.?|Rp|kr\.?"
_ROUGHLY = r"[<>≤≥~≈]=?|(?i:approx\.?|about|ca\.)"
_SIGNED = re.compile(
    rf"({_ROUGHLY}|[-+−(]?({_CURRENCY})) ?({_CURRENCY})?{_NUMBER} ?({_UNIT})?"
    rf"|({_NUMBER}(±|\+/-) ?{_NUMBER}|\d{{2,3}}/\d{{2,3}} ?)({_UNIT})?"  # with its error; a blood pressure
)
_WITH_UNIT = re.compile(
    rf"{_NUMBER}(?<![ .,])(?P<blank> ?)(?!(st|nd|rd|th)\b)(?P<unit>{_UNIT})(( ?{_NUMBER}) ?{_UNIT})*"
)
_CODE = re.compile(r"\d[A-Z]+")  # as 5G, 2B and 3XL
_CAPITAL_UNITS = ("K", "M", "L", "V", "W", "KG", "KB", "MB", "GB", "TB")


def text_kind(column: Column) -> tuple[TextKind, str]:
    """The kind of most of its cells, so that a typing error makes no category, and a cell of that kind."""
    try:
        column.cells.cast(pa.float64())
        return "numbers", ""
    except pa.ArrowInvalid:
        counts = _counts(column)
    numbers = {text for text in counts if numerals.is_numeral(text)}
    short = [text for text in counts if text not in numbers and len(text) <= 60]
    dates = [text for text in short if _DATE.fullmatch(text)]
    quantities = _quantities(short, beside_numbers=bool(numbers))

    def are_most(texts: set[str]) -> bool:
        # Measurements can be a minority beside one word, such as "not detected".
        are_many = len(texts) >= 10 or sum(map(_has_fraction, texts)) >= 3
        has_most_texts = are_many and 2 * len(texts) > len(counts)
        return has_most_texts or 2 * sum(counts[text] for text in texts) >= sum(counts.values())

    if dates and are_most(set(dates)):
        return "dates", dates[0]
    if are_most(numbers):
        return "numbers", ""
    return ("quantities", quantities[0]) if are_most({*numbers, *quantities}) else ("words", "")


def _counts(column: Column) -> Mapping[str, int]:
    """How often each text comes, for all of them or for an even sample. NA and the like count for no kind."""
    cells = column.cells
    if len(cells) > _MOST_TEXTS:
        sample = cells.take(np.linspace(0, len(cells) - 1, _MOST_TEXTS).astype(int))
        # A column that is nearly empty has too little in the sample.
        cells = sample if len(sample.unique()) > _MOST_TEXTS / 10 else cells
    found = cells.value_counts()[:_MOST_TEXTS]
    counts = collections.Counter[str]()
    for text, count in zip(found.field("values").to_pylist(), found.field("counts").to_pylist(), strict=True):
        if (text := " ".join(text.split())) and (numerals.is_numeral(text) or not numerals.is_number_or_missing(text)):
            counts[text] += count
    return counts


def _quantities(texts: list[str], beside_numbers: bool) -> list[str]:
    """Codes such as 4WD and 2B look like quantities. So a word is a unit only if several numbers come before it."""
    matches = [match for text in texts if (match := _WITH_UNIT.fullmatch(text))]
    uses = collections.Counter(match["unit"].casefold().rstrip("s") for match in matches)
    are_codes = all(_CODE.fullmatch(match.string) and match["unit"] not in _CAPITAL_UNITS for match in matches)

    def is_unit(match: re.Match[str]) -> bool:
        unit = match["unit"]
        is_shared = uses[unit.casefold().rstrip("s")] >= (2 if match["blank"] else 3) and not are_codes
        return is_shared or _has_fraction(match.string) or beside_numbers or not unit[0].isalpha()

    return [*filter(_SIGNED.fullmatch, texts), *(match.string for match in matches if is_unit(match))]


def _has_fraction(text: str) -> bool:
    return bool(re.search(r"\d[.,]\d", text))
