"""Tells a table's format from its file name, and opens it, packed or not."""

import bz2
import contextlib
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import IO, Any

from criteria.tables.errors import TableError

PARQUET_SUFFIXES = (".parquet", ".pq")
EXCEL_SUFFIXES = (".xlsx", ".xlsm")
ARFF_SUFFIXES = (".arff", ".sparse_arff")
LIBSVM_SUFFIXES = (".libsvm", ".svm", ".svmlight")
_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".train", ".val", ".test", ".trn", ".tst")
_OPENERS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def is_packed(path: Path) -> bool:
    return path.suffix.lower() in (*_OPENERS, ".zip")


def has_table_name(path: Path) -> bool:
    """Whether the name is that of a table. A packed file needs no further suffix."""
    known = (*_TEXT_SUFFIXES, *PARQUET_SUFFIXES, *EXCEL_SUFFIXES, *ARFF_SUFFIXES, *LIBSVM_SUFFIXES)
    return inner_suffix(path) in known or (is_packed(path) and not inner_suffix(path))


def inner_suffix(path: Path) -> str:
    """The suffix that the file has once it is unpacked, in lower case."""
    if path.suffix.lower() == ".zip":
        with _unpacking_errors(path), zipfile.ZipFile(path) as archive:
            return PurePath(_only_member(archive, path)).suffix.lower()
    return PurePath(path.stem if is_packed(path) else path).suffix.lower()


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The unpacked contents."""
    if not is_packed(path):
        with path.open("rb") as file:
            yield file
    elif path.suffix.lower() == ".zip":
        with _unpacking_errors(path), zipfile.ZipFile(path) as archive, archive.open(_only_member(archive, path)) as f:
            yield f
    else:
        with _unpacking_errors(path), _OPENERS[path.suffix.lower()](path) as file:
            yield file


@contextlib.contextmanager
def open_seekable(path: Path) -> Iterator[IO[bytes]]:
    """For formats that are read out of order, which is slow in a packed stream."""
    with open_bytes(path) as file:
        yield io.BytesIO(file.read()) if is_packed(path) else file


def unpacked_size(path: Path) -> int:
    with open_bytes(path) as file:
        return file.seek(0, io.SEEK_END)


def _only_member(archive: zipfile.ZipFile, path: Path) -> str:
    # macOS adds hidden files to each archive.
    members = [each for each in archive.infolist() if not each.is_dir() and PurePath(each.filename).name[:1] != "."]
    if len(members) != 1:
        names = f" ({', '.join(repr(each.filename) for each in members[:5])})" if members else ""
        raise TableError(f"{path} holds {len(members):,} files{names}, not one table: unpack it, and give that path")
    if members[0].flag_bits & 1:
        raise TableError(f"{path} needs a password: unpack it, and give the table's path")
    return members[0].filename


@contextlib.contextmanager
def _unpacking_errors(path: Path) -> Iterator[None]:
    path.open("rb").close()  # A missing or forbidden file raises its own error, and is not called damaged.
    try:
        yield
    except (OSError, EOFError, NotImplementedError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        problem = f"is cut off, or is not a {path.suffix} file ({error})"
        raise TableError(f"{path} {problem}: download or pack it again") from None
