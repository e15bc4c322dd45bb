"""Which values are black and white in a folder's images of 16 or 32 bits.

A camera or scanner often fills only 8 to 12 of those bits, and the file does not say so.
"""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from study.core.errors import InputError
from study.core.splits import TEST, TRAIN
from study.data.image_files import SIXTEEN_BITS, TWELVE_BITS, PixelRange, deep_values

_MOST = 0.9  # the share of the images that stand for their split
_TOO_DARK, _UNLIKE = 16, 8  # ratios of two ranges' widths
_FEWEST_TO_COMPARE = 5
log = logging.getLogger(__name__)


class _Extremes(NamedTuple):
    lowest: float
    highest: float
    is_float: bool


def choose(deep: Mapping[str, Sequence[Path]], all_are_deep: bool, folder: Path) -> PixelRange | None:
    """From the images to train on. `deep` has each split's images of over 8 bits, and without any there is no range."""
    with ThreadPoolExecutor() as pool:
        found = {name: each for name, paths in deep.items() if (each := list(filter(None, pool.map(_extremes, paths))))}
    if not found:
        return None
    deciding = next(name for name in (TRAIN, TEST, *found) if name in found)
    chosen, usual = _range(found[deciding], all_are_deep), _usual_range(found[deciding], all_are_deep)
    if _width(_tight(found[deciding], all_are_deep)) >= _TOO_DARK * _width(usual):
        problem = f"most images of {deciding} have values up to {usual[1]:g}, and a few up to {chosen[1]:g}"
        cure = f"write {_line(usual)} to make higher values white, or {_line(chosen)} to leave most images nearly black"
        raise InputError(f"{folder}: {problem}: {cure}")
    for name, extremes in found.items():
        own = _usual_range(extremes, all_are_deep)
        if len(extremes) >= _FEWEST_TO_COMPARE and not 1 / _UNLIKE < _width(own) / _width(usual) < _UNLIKE:
            problem = f"the images of {deciding} have values up to {usual[1]:g}, and those of {name} up to {own[1]:g}"
            cure = f"save both with the same number of bits. If one is meant to be darker, write {_line(chosen)}"
            raise InputError(f"{folder}: {problem}: {cure}")
    log.info(
        "%s: in images of over 8 bits, %g is black and %g is white. pixel_range sets other values", folder, *chosen
    )
    return chosen


def _extremes(path: Path) -> _Extremes | None:
    if (values := deep_values(path)) is None:
        return None
    # The highest value of 16 bits marks a faulty pixel or a gap more often than it is measured.
    measured = values[np.isfinite(values) & (values != SIXTEEN_BITS[1])]
    measured = measured if measured.size else np.zeros(1, values.dtype)
    return _Extremes(measured.min().item(), measured.max().item(), values.dtype.kind == "f")


def _range(images: Sequence[_Extremes], may_shift: bool) -> PixelRange:
    """Whole numbers that fill more than 12 of 16 bits keep the range of their type."""
    black, white = tight = _tight(images, may_shift)
    fits = not any(each.is_float for each in images) and black >= 0 and max(e.highest for e in images) < SIXTEEN_BITS[1]
    return SIXTEEN_BITS if fits and white - black > TWELVE_BITS[1] else tight


def _usual_range(images: Sequence[_Extremes], may_shift: bool) -> PixelRange:
    """Without the few brightest images."""
    highest = np.quantile([each.highest for each in images], _MOST, method="nearest")
    return _tight([each for each in images if each.highest <= highest], may_shift)


def _tight(images: Sequence[_Extremes], may_shift: bool) -> PixelRange:
    """Black is 0, unless values are negative, or all lie far above 0 as in thermal images."""
    lowest, highest = min(each.lowest for each in images), max(each.highest for each in images)
    black = lowest if lowest < 0 or (may_shift and highest > max(255, lowest) and lowest > 0.75 * highest) else 0
    if any(each.is_float for each in images):
        return black, highest if highest > black else black + 1
    return black, black + 2 ** max(8, int(highest - black).bit_length()) - 1


def _width(values: PixelRange) -> float:
    return values[1] - values[0]


def _line(values: PixelRange) -> str:
    return f"pixel_range: [{values[0]:.10g}, {values[1]:.10g}]"
