"""Data sets in the four idx files of MNIST's format, packed or not."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from study.core.errors import InputError
from study.core.splits import TEST, TRAIN
from study.data.checks import to_examples
from study.data.examples import Array, Examples, Split

_FILES = {  # the images, and the labels
    TRAIN: ("train-images-idx3-ubyte", "train-labels-idx1-ubyte"),
    TEST: ("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"),
}
_UNSIGNED_BYTES = b"\0\0\x08"


def present(folder: Path) -> bool:
    """Whether any of the four files is there."""
    return any(_find(folder, name) for names in _FILES.values() for name in names)


def read(folder: Path) -> Examples:
    splits = {
        split: Split(_images(_require(folder, images)), _read(_require(folder, labels), dimensions=1))
        for split, (images, labels) in _FILES.items()
    }
    return to_examples(splits, folder)


def _require(folder: Path, name: str) -> Path:
    if (path := _find(folder, name)) is None:
        raise InputError(f"{folder} lacks {name} (or {name}.gz): add it, or give an empty folder to download into")
    return path


def _find(folder: Path, name: str) -> Path | None:
    # Archive tools unpack these files with a dot before "idx", the name they were packed under.
    names = (name, f"{name}.gz", name.replace("-idx", ".idx"))
    return next((folder / each for each in names if (folder / each).is_file()), None)


def _images(path: Path) -> Array:
    return _read(path, dimensions=3)[:, None]  # one channel


def _read(path: Path, dimensions: int) -> Array:
    start = 4 + 4 * dimensions
    try:
        content = path.read_bytes()
        # By content, not by name: browsers unpack a download and leave it called .gz.
        content = gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content
        if content[:4] != _UNSIGNED_BYTES + bytes([dimensions]):
            raise ValueError("it does not begin as an idx file does")
        shape = struct.unpack(f">{dimensions}I", content[4:start])
        if len(content) - start != math.prod(shape):
            raise ValueError(f"it holds {len(content) - start:,} of {math.prod(shape):,} bytes")
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise InputError(f"{path} is cut off or damaged ({error}): replace it with a whole copy") from None
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
