"""Numbers as they are printed: with the digits that their spread supports."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_MOST_DECIMALS = 6
_HUGE = 1e6


def short(number: float, digits: int = 3, power: bool = False) -> str:
    """At most so many significant digits, as a `power` of ten if asked, or if very large or very small."""
    if number == 0 or not math.isfinite(number):
        return f"{number + 0.0:g}"
    mantissa, exponent = f"{number:.{digits - 1}e}".split("e")
    if -4 <= int(exponent) < 5 and not power:
        return f"{float(f'{mantissa}e{exponent}'):g}".replace("-", "−")
    ten = f"10{str(int(exponent)).translate(_RAISED)}"
    return ten if float(mantissa) == 1 else f"{float(mantissa):g}×{ten}".replace("-", "−")


def decimals(means: Iterable[float], spreads: Iterable[float]) -> int:
    """For a column: two digits of its typical spread, or without any, three of its typical mean."""
    for numbers, digits in ((spreads, 2), (means, 3)):
        if sizes := [abs(number) for number in numbers if number and math.isfinite(number)]:
            return min(_MOST_DECIMALS, max(0, digits - 1 - math.floor(math.log10(np.median(sizes)))))
    return 0


def fixed(number: float, places: int, signed: bool = False) -> str:
    if math.isnan(number):
        return "–"
    plus = "+" if signed and number > 0 else ""
    if abs(number) >= _HUGE or (places == _MOST_DECIMALS and 0 < abs(number) < 10 ** (1 - places)):
        return plus + short(number)
    return plus + f"{number + 0.0:.{places}f}".replace("-", "−")


def with_signs(numbers: Sequence[float], places: int) -> list[str]:
    """If one would read as zero, all get another decimal. One that still does has no sign."""
    if any(number and not round(number, places) for number in numbers):
        places = min(places + 1, _MOST_DECIMALS)
    texts = (fixed(number, places, signed=True) for number in numbers)
    return [text if text.strip("+−0.") else text.lstrip("+−") for text in texts]


def probability(p: float) -> str:
    return "< 0.001" if p < 0.001 else fixed(p, 3)
