"""Checks the arrays that a reader found, and brings them to the one form that `Examples` has."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from study.core.errors import InputError
from study.core.splits import GROUPS, SPLITS, TEST, TRAIN, VAL, is_further
from study.data import groups
from study.data.examples import Array, Examples, Split
from study.data.stream import Stream

FEWEST_TO_TRAIN = 3  # two to make a batch, and one to validate on
_ROWS_AT_ONCE = 4096


def to_examples(splits: Mapping[str, Split[Array]], origin: object, regression: bool | None = False) -> Examples:
    """`splits` has `train` and `test`, and may have `val` and further ones. `origin` names the data in messages.

    A split's extra `groups` holds raw values, as `groups.numbered` takes them.
    """
    further = sorted((name for name in splits if name not in (TRAIN, TEST)), key=lambda name: name != VAL)
    if wrong := [name for name in further if name not in SPLITS and not is_further(name)]:
        cure = "begin its name with val_ or test_, and go on with a-z, 0-9 and _"
        raise InputError(f"{origin}: a further split cannot be called {wrong[0]!r}: {cure}")
    found = {
        name: checked_split(splits[name], f"_{name}", origin, regression, FEWEST_TO_TRAIN if name == TRAIN else 1)
        for name in (TRAIN, TEST, *further)
    }
    for name, split in found.items():
        _require_like_train(found[TRAIN], split, name, origin)
    positions, names = groups.numbered({n: s.extras[GROUPS] for n, s in found.items() if GROUPS in s.extras}, origin)
    found |= {
        name: replace(found[name], extras={**found[name].extras, GROUPS: each}) for name, each in positions.items()
    }
    if regression:
        return Examples(splits=found, classes=(), groups=names)
    if len(np.unique(found[TRAIN].y)) < 2:
        only = found[TRAIN].y[0]
        raise InputError(f"{origin}: every training label is {only}: classification needs at least two classes")
    # A further split adds no class, or it would change the model.
    classes = np.unique(np.concatenate([found[TRAIN].y, found[TEST].y]))
    for name in further:
        if (unknown := np.setdiff1d(found[name].y, classes)).size:
            problem = f"y_{name} has the label {unknown[0]}, which is no class of train or test"
            raise InputError(f"{origin}: {problem}: spell the labels alike, or remove those examples")
    numbered = {name: replace(s, y=np.searchsorted(classes, s.y).astype(np.int64)) for name, s in found.items()}
    return Examples(splits=numbered, classes=tuple(map(str, classes.tolist())), groups=names)


def checked_split(
    split: Split[Array], suffix: str, origin: object, regression: bool | None, fewest: int
) -> Split[Array]:
    """Messages call its arrays `x` and `y`, followed by `suffix`."""
    x = split.x if isinstance(split.x, Stream) else checked_inputs(split.x, f"{origin}: x{suffix}")
    y = (_targets if regression else checked_labels)(split.y, f"{origin}: y{suffix}")
    for name, values in {"y": y, **split.extras}.items():
        if (rows := len(values) if values.ndim else 1) != len(x):
            array, item = {"y": ("y", "label"), GROUPS: ("g", "group")}.get(name, (name, "value"))
            cure = f"give each example one {item}"
            raise InputError(f"{origin}: x{suffix} has {len(x)} rows and {array}{suffix} has {rows}: {cure}")
    if len(x) < fewest:
        raise InputError(f"{origin}: x{suffix} has {len(x)} examples, and needs at least {fewest}")
    return replace(split, x=x, y=y)


def _require_like_train(train: Split[Array], other: Split[Array], name: str, origin: object) -> None:
    for part, ours, theirs in (("x", train.x, other.x), ("y", train.y, other.y)):
        if ours.shape[1:] != theirs.shape[1:]:
            shapes = f"{part}_train has shape {ours.shape[1:]} and one of {part}_{name} {theirs.shape[1:]}"
            raise InputError(f"{origin}: an example of {shapes}: make them the same")
    if (train.y.dtype.kind == "U") != (other.y.dtype.kind == "U"):
        raise InputError(
            f"{origin}: one of y_train and y_{name} holds text and the other numbers: label both the same way"
        )


def _targets(array: Array, place: str) -> Array:
    if array.dtype.kind not in "buif" or array.ndim not in (1, 2):
        given = f"{array.dtype} values in shape {array.shape}"
        raise InputError(f"{place} holds {given}: regression needs a number, or a row of numbers, for each example")
    return checked_inputs(array, place).astype(np.float32, copy=False)


def checked_inputs(array: Array, place: str) -> Array:
    if array.dtype.kind not in "buif":
        raise InputError(f"{place} holds {array.dtype} values: inputs must be real numbers")
    if array.ndim == 0 or 0 in array.shape[1:]:
        raise InputError(f"{place} has shape {array.shape}: it needs one row of values for each example")
    array = array.reshape(-1, 1) if array.ndim == 1 else array
    if _fits_bytes(array):
        return np.ascontiguousarray(array, dtype=np.uint8)
    with np.errstate(over="ignore"):
        array = np.ascontiguousarray(array, dtype=np.float32)
    for start in range(0, len(array), _ROWS_AT_ONCE):
        finite = np.isfinite(array[start : start + _ROWS_AT_ONCE])
        if not finite.all():
            row = start + int(np.argwhere(~finite)[0, 0])
            raise InputError(
                f"{place}[{row}] holds NaN, infinity or a number too large for float32: correct or drop that example"
            )
    return array


def _fits_bytes(array: Array) -> bool:
    """Pixels take a quarter of the room as bytes, and give the same float32 values."""
    if array.dtype == np.uint8:
        return True
    parts = (array[start : start + _ROWS_AT_ONCE] for start in range(0, len(array), _ROWS_AT_ONCE))
    with np.errstate(invalid="ignore"):
        return all(np.array_equal(part, part.astype(np.uint8)) for part in parts)


def checked_labels(array: Array, place: str) -> Array:
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(
            f"{place} has shape {array.shape}: it needs one label an example (for one-hot rows, save their argmax)"
        )
    if array.dtype.kind in "US":
        return np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array
    if array.dtype.kind not in "buif":
        raise InputError(f"{place} holds {array.dtype} values: labels must be whole numbers or text")
    with np.errstate(invalid="ignore"):
        whole = array.astype(np.int64)
    if (wrong := np.flatnonzero(whole != array)).size:
        cure = "labels must be whole numbers or text. To predict quantities, add regression: true"
        raise InputError(f"{place}[{wrong[0]}] is {array[wrong[0]]}: {cure}")
    return whole
