"""A user's data as NumPy's `.npz`."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from study.core.errors import InputError
from study.core.splits import TEST, TRAIN
from study.data import own
from study.data.examples import Array, Examples, Split
from study.data.memory import require_room
from study.data.options import ReadOptions

_HOW = "save it with numpy.savez(path, x_train=…, y_train=…, x_test=…, y_test=…), or with x=… and y=… alone"


def read(path: Path, test: Path | None, options: ReadOptions) -> Examples:
    if test is None:
        splits = _splits(path, may_hold_test=True)
        return own.examples(splits if len(splits) > 1 else next(iter(splits.values())), path, options)
    [first], [second] = (_splits(each, may_hold_test=False).values() for each in (path, test))
    return own.examples({TRAIN: first, TEST: second}, path, options)


def _splits(path: Path, may_hold_test: bool) -> dict[str, Split[Array]]:
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {info.filename.removesuffix(".npy"): info.file_size for info in archive.infolist()}
        stored = _names(list(sizes), path)
        if len(stored) > 1 and not may_hold_test:
            raise InputError(f"{path} holds both a training and a test split: remove the key test")
        require_room(sum(sizes[name] for names in stored.values() for name in names), path)
        with np.load(path, allow_pickle=False) as arrays:
            return {name: Split(_array(arrays, x, path), _array(arrays, y, path)) for name, (x, y) in stored.items()}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{path} is cut off, or is not an .npz file ({error}): {_HOW}") from None


def _names(held: Sequence[str], path: Path) -> dict[str, tuple[str, str]]:
    """By split, the file's names for its inputs and labels, which may have capitals. Plain x and y have no split."""
    spelled = {name.lower(): name for name in held}
    pairs = {split: (f"x_{split}", f"y_{split}") for split in (TRAIN, TEST)}
    wanted = {split: pair for split, pair in pairs.items() if spelled.keys() & pair} or {"": ("x", "y")}
    if missing := [name for pair in wanted.values() for name in pair if name not in spelled]:
        raise InputError(f"{path} lacks {', '.join(missing)} (it has {', '.join(held[:12]) or 'nothing'}): {_HOW}")
    return {split: (spelled[x], spelled[y]) for split, (x, y) in wanted.items()}


def _array(arrays: np.lib.npyio.NpzFile, name: str, path: Path) -> Array:
    try:
        return np.asarray(arrays[name])
    except (ValueError, MemoryError) as error:
        if "allow_pickle" in str(error):
            cure = "convert it with .astype(float), or .astype(str) for labels, before you save it"
            raise InputError(f"{path}: {name} holds Python objects, which could run code when loaded: {cure}") from None
        raise InputError(f"{path}: {name} is damaged ({error}): {_HOW}") from None
