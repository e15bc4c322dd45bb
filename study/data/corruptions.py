"""Corrupted copies of a split, to measure a model under a shift that it was not trained on.

The kinds follow Hendrycks and Dietterich (2019), but the strengths are ours, so results do not compare with CIFAR-10-C.
Each takes images of shape (examples, channels, height, width) with values from 0 to 1.
"""

import math
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import RandomState

from study import plugins
from study.core.errors import InputError
from study.core.specification import Plugin
from study.core.splits import TRAIN, role
from study.data.calls import seeded
from study.data.checks import checked_inputs
from study.data.examples import Array, Examples
from study.data.function import as_array
from study.data.memory import require_room
from study.data.stream import Stream

SEVERITIES = (1, 2, 3, 4, 5)
_VALUES_AT_ONCE = 2**21
_SIDE = 32  # lengths are in the pixels of an image with this side, and grow with larger images


def _noise(images: Array, deviation: float, random: RandomState) -> Array:
    return images + deviation * random.standard_normal(images.shape)


def _shot_noise(images: Array, photons: float, random: RandomState) -> Array:
    return np.asarray(random.poisson(images * photons) / photons)


def _impulse_noise(images: Array, share: float, random: RandomState) -> Array:
    draws = random.random_sample(images.shape)
    return np.where(draws < share / 2, 0.0, np.where(draws > 1 - share / 2, 1.0, images))


def _blur(images: Array, deviation: float, _: RandomState) -> Array:
    from scipy import ndimage

    deviation *= _magnification(images)
    return np.asarray(ndimage.gaussian_filter(images, (0, 0, deviation, deviation), mode="nearest"))


def _contrast(images: Array, factor: float, _: RandomState) -> Array:
    means = images.mean((2, 3), keepdims=True)
    return np.asarray(means + factor * (images - means))


def _brightness(images: Array, amount: float, _: RandomState) -> Array:
    return images + amount


def _pixelate(images: Array, side: float, _: RandomState) -> Array:
    block = round(side * _magnification(images))
    for axis in (2, 3):
        starts = np.arange(0, images.shape[axis], block)
        lengths = np.diff(starts, append=images.shape[axis])
        means = np.add.reduceat(images, starts, axis) / (lengths[:, None] if axis == 2 else lengths)
        images = means.repeat(lengths, axis)
    return images


def _rotation(images: Array, degrees: float, _: RandomState) -> Array:
    from scipy import ndimage

    return np.asarray(ndimage.rotate(images, degrees, (2, 3), reshape=False, order=1, mode="grid-constant"))


def _magnification(images: Array) -> float:
    return float(max(1, min(images.shape[2:]) / _SIDE))


class Corruption(NamedTuple):
    function: Callable[[Array, float, RandomState], Array]
    strengths: tuple[float, float, float, float, float]  # by severity


BUILT_IN = {
    "noise": Corruption(_noise, (0.04, 0.08, 0.12, 0.18, 0.26)),
    "shot_noise": Corruption(_shot_noise, (250, 100, 50, 20, 8)),
    "impulse_noise": Corruption(_impulse_noise, (0.01, 0.03, 0.06, 0.1, 0.17)),
    "blur": Corruption(_blur, (0.5, 0.75, 1, 1.5, 2)),
    "contrast": Corruption(_contrast, (0.75, 0.5, 0.4, 0.3, 0.15)),
    "brightness": Corruption(_brightness, (0.1, 0.2, 0.3, 0.4, 0.5)),
    "pixelate": Corruption(_pixelate, (2, 3, 4, 5, 6)),
    "rotation": Corruption(_rotation, (5, 10, 20, 30, 45)),
}


def added(examples: Examples, wanted: Mapping[str, Mapping[str, Any]], code: Mapping[str, Plugin]) -> Examples:
    """With a further split for each of `wanted`, which shares its labels and groups with `test` or `val`."""
    for name in wanted:
        if name in examples.splits:
            raise InputError(f"the data has a split {name} already: give the corruption another name")
        if role(name) not in examples.splits:  # a copy of `test` would let selection see it
            cure = f"give one with the key validation, or call it test_{name.partition('_')[2]}"
            raise InputError(f"{name} corrupts the validation split, and this data has no fixed one: {cure}")
    if examples.stream is not None and examples.stream.is_dict:
        raise InputError("the inputs are dicts, which cannot be corrupted: return a changed Dataset under that name")
    sources = [examples.splits[role(name)].x for name in wanted]
    size = examples.nbytes + sum(math.prod(x.shape) * x.dtype.itemsize for x in sources)
    require_room(size, "the data with its corruptions", "ask for fewer of them")
    splits = dict(examples.splits)
    ranges = np.array([(part.min(), part.max()) for part in _parts(splits[TRAIN].x)])
    limits = float(ranges.min()), float(ranges.max())
    for name, keys in wanted.items():
        source, kind = splits[role(name)], keys["corruption"]
        if examples.stream is not None:  # the copy is made in memory
            source = replace(source, x=np.concatenate(list(_parts(source.x))))
        if kind in code:
            x = _own(source.x, code[kind], f"{name}: {kind}", {k: v for k, v in keys.items() if k != "corruption"})
        elif source.x.ndim in (3, 4):
            x = corrupted(source.x, kind, keys["severity"], *limits)
        else:
            problem = f"{kind} is for images, and an example here has shape {examples.input_shape}"
            raise InputError(f"{name}: {problem}: write a corruption of your own, as ./file.py:name")
        splits[name] = replace(source, x=x if examples.stream is None else _typed_as(examples.stream, x, name))
    return replace(examples, splits=splits)


def _parts(x: Array | Stream) -> Iterable[Array]:
    if not isinstance(x, Stream):
        return [x]
    return (x.read(part).inputs.numpy() for part in x.in_parts(max(1, _VALUES_AT_ONCE // math.prod(x.shape[1:]))))


def _typed_as(stream: Stream, x: Array, name: str) -> Array:
    """A user's model gets a Dataset's inputs in their own type."""
    typed = x if stream.is_as_an_array else x.astype(stream.dtype, copy=False)
    if typed is not x and not np.array_equal(typed, x):
        cure = "return a changed Dataset under that name"
        raise InputError(f"{name}: the corrupted inputs do not fit in {stream.dtype}, which the Dataset gives: {cure}")
    return typed


def corrupted(images: Array, kind: str, severity: int, black: float, white: float) -> Array:
    """Bytes stay bytes, unless they are only 0 and 1. Every severity of one kind has the same random draws."""
    function, strengths = BUILT_IN[kind]
    # NumPy promises that this generator's streams never change, and so neither does the split's fingerprint.
    random = RandomState(zlib.crc32(kind.encode()))
    are_bytes = images.dtype == np.uint8 and black >= 0 and 1 < white <= 255
    result = np.empty(images.shape, np.uint8 if are_bytes else np.float32)
    span, rows = (white - black) or 1.0, max(1, _VALUES_AT_ONCE // images[0].size)
    for start in range(0, len(images), rows):
        part = images[start : start + rows]
        unit = ((part.reshape(len(part), -1, *part.shape[-2:]).astype(float) - black) / span).clip(0, 1)
        changed = black + span * function(unit, strengths[severity - 1], random).clip(0, 1).reshape(part.shape)
        result[start : start + rows] = changed.round() if are_bytes else changed
    return result


def _own(inputs: Array, plugin: Plugin, place: str, arguments: Mapping[str, Any]) -> Array:
    function, arguments = plugins.load(plugin), plugins.with_secrets(plugin, arguments)
    try:
        with seeded(0):
            # A copy, which it may change in place, and of floats, because arithmetic on bytes wraps round.
            result = function(inputs.astype(np.float32), **arguments)
    except (Exception, SystemExit) as error:
        raise InputError(f"{place} failed: {plugins.explain(error, [plugin])}") from None
    changed = None if result is None else as_array(result, place)
    if changed is None or changed.shape != inputs.shape:
        given = "nothing" if changed is None else f"shape {changed.shape}"
        raise InputError(f"{place} returned {given}: return all the inputs, in their shape {inputs.shape}")
    return checked_inputs(changed, place)
