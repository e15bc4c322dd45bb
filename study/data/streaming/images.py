"""Image files as a stream, with the very numbers that they have in memory."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from study.core.errors import InputError
from study.core.specification import Input
from study.data.examples import Array, padded
from study.data.image_files import PixelRange, decode
from study.data.stream import Indices, Loaded, Stream

_AT_ONCE = 256


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageStream(Stream):
    """`paths` are bytes in one array, which forked workers share. `fitted` is the images' shape before any padding."""

    paths: Array
    fitted: tuple[int, ...]
    pixel_range: PixelRange | None

    @classmethod
    def of(cls, paths: Sequence[Path], shape: tuple[int, ...], pixel_range: PixelRange | None) -> Self:
        """Decodes each image once. A damaged one gets the digest 0."""
        found = _in_threads(lambda path: _decoded(path, np.empty(shape, np.uint8), pixel_range), paths)
        digests = np.fromiter(found, "<u8", len(paths))
        return cls(
            items=np.arange(len(paths)),
            digests=digests,
            inputs=(Input(None, "uint8", shape),),
            paths=np.array([os.fsencode(path.absolute()) for path in paths]),
            fitted=shape,
            pixel_range=pixel_range,
        )

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.paths.nbytes

    @property
    def is_as_an_array(self) -> bool:
        return True

    def read(self, items: Indices, seeds: Indices | None = None) -> Loaded:
        return Loaded(torch.from_numpy(self._pixels(items)))

    def contents(self) -> Iterator[bytes]:
        return (pixels.tobytes() for pixels in _in_threads(self._pixels, self.in_parts(1)))

    def moved(self, old: Path, new: Path) -> Self:
        before, after = (os.fsencode(folder) + b"/" for folder in (old, new))
        paths = [after + path[len(before) :] if path.startswith(before) else path for path in self.paths]
        return replace(self, paths=np.array(paths))

    def padded(self, side: int) -> Self:
        return replace(self, inputs=(Input(None, "uint8", (self.fitted[0], side, side)),))

    def _pixels(self, items: Indices) -> Array:
        pixels = np.empty((len(items), *self.fitted), np.uint8)
        for index, out in zip(items, pixels, strict=True):
            path = Path(os.fsdecode(self.paths[index]))
            if (digest := _decoded(path, out, self.pixel_range)) != int(self.digests[index]):
                problem = "is not what it was when the study was planned" if digest else "cannot be read any more"
                cure = "give every node the folder at this path, and leave it as it is during a run"
                raise InputError(f"image {index}, {path}, {problem}: {cure}")
        return pixels if self.shape[1:] == self.fitted else padded(pixels, self.shape[-1])


def _decoded(path: Path, out: Array, pixel_range: PixelRange | None) -> int:
    """Returns the digest of the pixels, or 0 if there are none."""
    return int.from_bytes(hashlib.sha256(out.data).digest()[:8]) | 1 if decode(path, out, pixel_range) else 0


def _in_threads(function: Any, values: Sequence[Any]) -> Iterator[Any]:
    """A few at a time, since the pool would otherwise keep every result."""
    with ThreadPoolExecutor() as pool:
        for start in range(0, len(values), _AT_ONCE):
            yield from pool.map(function, values[start : start + _AT_ONCE])
