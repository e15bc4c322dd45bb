"""CIFAR-10 and CIFAR-100, from their "python version": a folder of pickles, or the archive that holds it."""

import io
import pickle
import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from study.core.errors import InputError
from study.core.splits import TEST, TRAIN
from study.data.checks import to_examples
from study.data.examples import Array, Examples, Split

_IMAGE = (3, 32, 32)


@dataclass(frozen=True)
class Cifar:
    folder: str
    archive: str
    train: tuple[str, ...]
    test: str
    labels: str

    def find(self, root: Path) -> Path | None:
        folders = [folder for folder in (root / self.folder, root) if (folder / self.train[0]).is_file()]
        return next((place for place in (*folders, root / self.archive) if place.exists()), None)

    def read(self, place: Path) -> Examples:
        names = (*self.train, self.test)
        files = _from_archive(place, names) if place.is_file() else _from_folder(place, names)
        if missing := [name for name in names if name not in files]:
            raise InputError(f"{place} lacks {missing[0]}: add it, or give an empty folder to download into")
        images, labels = zip(*(self._batch(files.pop(name), place / name) for name in names), strict=True)
        train = Split(np.concatenate(images[:-1]), np.concatenate(labels[:-1]))
        return to_examples({TRAIN: train, TEST: Split(images[-1], labels[-1])}, place)

    def _batch(self, content: bytes, path: Path) -> tuple[Array, Array]:
        try:
            batch = _Unpickler(io.BytesIO(content), encoding="latin1").load()
            return batch["data"].bytes.reshape(-1, *_IMAGE), np.array(batch[self.labels], dtype=np.int64)
        except Exception as error:  # damage makes pickle raise almost anything
            raise InputError(f"{path} is cut off or damaged ({error}): replace it with a whole copy") from None


CIFAR10 = Cifar(
    "cifar-10-batches-py",
    "cifar-10-python.tar.gz",
    tuple(f"data_batch_{n}" for n in range(1, 6)),
    "test_batch",
    "labels",
)
CIFAR100 = Cifar("cifar-100-python", "cifar-100-python.tar.gz", ("train",), "test", "fine_labels")


class _Placeholder:
    """Stands in for each part of a pickled array, and only keeps what it is given."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self._state = state

    @property
    def bytes(self) -> Array:
        _, shape, dtype, by_column, content = self._state
        if dtype._arguments[0] != "u1":
            raise ValueError("its pixels are not bytes")
        content = content.encode("latin1") if isinstance(content, str) else content
        return np.frombuffer(content, np.uint8).reshape(shape, order="F" if by_column else "C")


class _Unpickler(pickle.Unpickler):
    """A pickle can call any function that it names. This unpickler gives it placeholders only, even for NumPy."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Placeholder
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which CIFAR's files never do")


def _from_folder(folder: Path, names: tuple[str, ...]) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in names if (folder / name).is_file()}


def _from_archive(path: Path, names: tuple[str, ...]) -> dict[str, bytes]:
    """Nothing is unpacked to disk, so the folder may be read-only."""
    files = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if name in names and member.isfile() and (stream := archive.extractfile(member)):
                    files[name] = stream.read()
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise InputError(f"{path} is cut off or damaged ({reason}): replace it with a whole copy") from None
    return files
