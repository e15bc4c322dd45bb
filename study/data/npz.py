"""A user's data as NumPy's `.npz`."""

import re
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from study.core.errors import InputError
from study.core.splits import TEST, TRAIN, VAL
from study.data import named_arrays, own, pixel_scales
from study.data.examples import Array, Examples, Split
from study.data.memory import require_room
from study.data.named_arrays import Loaded
from study.data.options import ReadOptions

_HOW = "save it with numpy.savez(path, x_train=…, y_train=…, x_test=…, y_test=…), or with x=… and y=… alone"


def read(path: Path, given: Mapping[str, Path], options: ReadOptions) -> Examples:
    return examples(_loaded(path, options), given, path, options)


def examples(loaded: Loaded, given: Mapping[str, Path], origin: object, options: ReadOptions) -> Examples:
    """Of named arrays, and of one more split from each of the `given` files."""
    loaded = _with_files(loaded, given, origin, options).columns_by_name(origin)
    columns = loaded.columns.get(TRAIN, {}).get("x") or ()
    names = columns if named_arrays.are_named(columns) and len(set(columns)) == len(columns) else ()
    found = own.examples(loaded.splits, origin, options, names=names, beside=loaded.beside)
    if names:
        return replace(found, encoding={"columns": list(found.columns)})
    return pixel_scales.recorded(found, origin, options)


def with_files(
    splits: Mapping[str, Split[Array]], given: Mapping[str, Path], origin: object, options: ReadOptions
) -> dict[str, Split[Array]]:
    """The splits, and one more from each of the `given` files."""
    return dict(_with_files(Loaded(splits), given, origin, options).splits)


def _with_files(loaded: Loaded, given: Mapping[str, Path], origin: object, options: ReadOptions) -> Loaded:
    splits, columns, beside = dict(loaded.splits), dict(loaded.columns), dict(loaded.beside)
    for name, path in given.items():
        if name in loaded.splits:
            key = {TEST: "the key test", VAL: "the key validation"}.get(name, f"{name} from splits")
            raise InputError(f"{origin} has a split {name} of its own: remove {key}")
        held = _loaded(path, options)
        if len(held.splits) > 1:
            problem = f"{path} holds the splits {', '.join(held.splits)}, and is given as {name}"
            raise InputError(f"{problem}: save only one in it")
        splits[name], columns[name] = held.splits[TRAIN], held.columns.get(TRAIN, {})
        beside[name] = held.beside.get(TRAIN, {})
        require_room(sum(split.x.nbytes for split in splits.values()), f"{origin}, with {path},")
    return replace(loaded, splits=splits, columns=columns, beside=beside)


def _loaded(path: Path, options: ReadOptions) -> Loaded:
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {info.filename.removesuffix(".npy"): info.file_size for info in archive.infolist()}
            flat = [name.removesuffix(".npy") for name in archive.namelist() if _is_flat(archive, name)]
        layout = named_arrays.layout(list(sizes), flat, path, _HOW, options)
        require_room(sum(sizes[name] for name in layout.used), path)
        with np.load(path, allow_pickle=False) as arrays:

            def columns_of(name: str) -> list[str] | None:
                is_frame = (stored := named_arrays.COLUMNS_OF + name) in sizes
                return list(map(str, _array(arrays, stored, path))) if is_frame else None

            return layout.loaded(lambda name: _array(arrays, name, path), columns_of, path, options)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{path} is cut off, or is not an .npz file ({error}): {_HOW}") from None


def _is_flat(archive: zipfile.ZipFile, name: str) -> bool:
    """By its header, so that a large array which is not used is not loaded."""
    with archive.open(name) as file:
        return bool(re.search(rb"'shape': \(\d+,\)", file.read(128)))


def _array(arrays: np.lib.npyio.NpzFile, name: str, path: Path) -> Array:
    try:
        return np.asarray(arrays[name])
    except (ValueError, MemoryError) as error:
        if "allow_pickle" in str(error):
            cure = "convert it with .astype(float), or .astype(str) for labels, before you save it"
            raise InputError(f"{path}: {name} holds Python objects, which could run code when loaded: {cure}") from None
        raise InputError(f"{path}: {name} is damaged ({error}): {_HOW}") from None
