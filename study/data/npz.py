"""A user's data as NumPy's `.npz`."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from study.core.errors import InputError
from study.core.splits import TEST, TRAIN, VAL
from study.data import named_arrays, own
from study.data.examples import Array, Examples, Split
from study.data.memory import require_room
from study.data.options import RULES, ReadOptions

_HOW = "save it with numpy.savez(path, x_train=…, y_train=…, x_test=…, y_test=…), or with x=… and y=… alone"


def read(path: Path, given: Mapping[str, Path], options: ReadOptions) -> Examples:
    splits, corrections = _splits(path, options)
    return replace(own.examples(with_files(splits, given, path, options), path, options), corrections=corrections)


def with_files(
    splits: Mapping[str, Split[Array]], given: Mapping[str, Path], origin: object, options: ReadOptions
) -> dict[str, Split[Array]]:
    """The splits, and one more from each of the `given` files."""
    found = dict(splits)
    for name, path in given.items():
        if name in splits:
            key = {TEST: "the key test", VAL: "the key validation"}.get(name, f"{name} from splits")
            raise InputError(f"{origin} has a split {name} of its own: remove {key}")
        held, _ = _splits(path, options if name == TEST else replace(options, rules=RULES))
        if len(held) > 1:
            raise InputError(f"{path} holds the splits {', '.join(held)}, and is given as {name}: save only one in it")
        found[name] = held[TRAIN]
        require_room(sum(split.x.nbytes for split in found.values()), f"{origin}, with {path},")
    return found


def _splits(path: Path, options: ReadOptions) -> tuple[dict[str, Split[Array]], tuple[str, ...]]:
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {info.filename.removesuffix(".npy"): info.file_size for info in archive.infolist()}
        layout = named_arrays.layout(_read_by_rules_1(list(sizes)) if options.rules == 1 else list(sizes), path, _HOW)
        require_room(sum(sizes[name] for name in layout.used), path)
        with np.load(path, allow_pickle=False) as arrays:
            return layout.splits(lambda name: _array(arrays, name, path), path, options), layout.corrections
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{path} is cut off, or is not an .npz file ({error}): {_HOW}") from None


def _read_by_rules_1(held: Sequence[str]) -> list[str]:
    spelled = {name.lower(): name for name in held}
    by_split = [spelled[name] for name in ("x_train", "y_train", "x_test", "y_test") if name in spelled]
    return by_split or [spelled[name] for name in "xy" if name in spelled]


def _array(arrays: np.lib.npyio.NpzFile, name: str, path: Path) -> Array:
    try:
        return np.asarray(arrays[name])
    except (ValueError, MemoryError) as error:
        if "allow_pickle" in str(error):
            cure = "convert it with .astype(float), or .astype(str) for labels, before you save it"
            raise InputError(f"{path}: {name} holds Python objects, which could run code when loaded: {cure}") from None
        raise InputError(f"{path}: {name} is damaged ({error}): {_HOW}") from None
