"""Finds the local paths and the names that would tell who made a pack."""

import ast
import bz2
import contextlib
import getpass
import gzip
import io
import lzma
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import tokenize
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa
from pyarrow import parquet

from study.sharing.archive import Content, opened

_HIDDEN = "anonymous"
# Accounts and hosts that many machines have.
_OF_NOBODY = {"root", "user", "admin", "ubuntu", "runner", "jovyan", "ray", "ec2-user", "localhost", "shared"}
_SHORTEST, _SHORTEST_IN_BINARY = 3, 6  # shorter names occur by chance
_CHUNK, _OVERLAP = 2**22, 2**12
_PACKED = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_CODECS = {b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}


class Identity:
    """`paths` and `hosts` are those of the study. This machine's and this user's are added, but for the `allowed`."""

    def __init__(self, paths: Iterable[Path], hosts: Iterable[str], allowed: Iterable[str]) -> None:
        places = [*paths, Path.home(), Path(sys.prefix)]
        tops = {str(Path(*path.parts[:3])) for path in places if len(path.parts) > 2} | {str(Path.home())}
        users = [path.parts[2] for path in places if len(path.parts) > 2 and path.parts[1] in ("home", "Users")]
        names = [*users, *_own_names(), *(part for host in (*hosts, platform.node()) for part in _spellings(host))]
        kept = {*map(str.lower, allowed), *_OF_NOBODY, "/", "/usr/local"}
        self._paths = sorted({top.lower() for top in tops} - kept)
        self._names = sorted({name.lower() for name in names if len(name) >= _SHORTEST} - kept, key=len, reverse=True)

    def hidden(self, text: str) -> str:
        """For running text. Of a path, the file's name stays."""
        for top in self._paths:
            text = re.sub(rf"(?<![\w.]){re.escape(top)}(?!\w)(?:[^\s'\"]*/)?", ".../", text, flags=re.IGNORECASE)
        for name in self._names:
            text = re.sub(_as_a_word(name), _HIDDEN, text, flags=re.IGNORECASE)
        return text

    def hidden_in_source(self, source: str) -> str:
        """Only in comments and docstrings, so that the code does the same."""
        lines = io.StringIO(source).readlines()
        texts = (node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Expr))
        docstrings = {node.lineno for node in texts if isinstance(node, ast.Constant)}
        for token in reversed(list(tokenize.generate_tokens(io.StringIO(source).readline))):
            (first, start), (last, end) = token.start, token.end
            is_alone = not lines[first - 1][:start].strip() if first <= len(lines) else False
            if token.type == tokenize.COMMENT or (token.type == tokenize.STRING and first in docstrings and is_alone):
                lines[first - 1 : last] = [lines[first - 1][:start] + self.hidden(token.string) + lines[last - 1][end:]]
        return "".join(lines)

    def found_in(self, content: Content) -> str | None:
        """The first path or name in a file, or in what it holds compressed."""
        with opened(content) as file:
            for chunk in _chunks(file):
                # Without its zeros, UTF-16 and NumPy's UTF-32 read as ASCII does.
                is_binary, text = b"\0" in chunk, chunk.replace(b"\0", b"").decode(errors="replace").lower()
                for word in (word for word in (*self._paths, *self._names) if word in text):
                    if is_binary and len(word) >= _SHORTEST_IN_BINARY:
                        return word
                    if not is_binary and re.search(_as_a_word(word), text):
                        return word
        return None


def _as_a_word(word: str) -> str:
    """Also in `ada_results` and `ada2`, but not in `adam` or in a hash. A path must not end a relative one."""
    before = r"(?<![\w.])" if word.startswith("/") else "(?<![a-z0-9])"
    return rf"{before}{re.escape(word)}(?![a-z]|\d+[a-f]|\d{{5}})"


def _spellings(host: str) -> list[str]:
    short = host.partition(".")[0]
    return [host] if short.isdecimal() else [host, short]


def _own_names() -> Iterator[str]:
    with contextlib.suppress(KeyError, OSError):
        yield getpass.getuser()
    with contextlib.suppress(KeyError, ImportError):
        import pwd

        account = pwd.getpwuid(os.getuid())
        yield from (account.pw_name, account.pw_gecos.partition(",")[0])
    for key in ("user.name", "user.email"):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            yield subprocess.run(["git", "config", key], capture_output=True, text=True, timeout=10).stdout.strip()


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    """Its own bytes, and then those of what it holds. They overlap, so that no name is cut in two."""
    start = chunk = file.read(_CHUNK)
    while chunk:
        yield chunk
        chunk = chunk[-_OVERLAP:] + more if (more := file.read(_CHUNK)) else b""
    file.seek(0)
    # A file that only begins as an archive does has been searched as it is.
    with contextlib.suppress(OSError, EOFError, ValueError, zipfile.BadZipFile, lzma.LZMAError, pa.ArrowException):
        if start.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(file) as archive:
                for entry in archive.infolist():
                    with archive.open(entry) as member:
                        yield from _chunks(member)
        for unpack in (unpack for mark, unpack in _PACKED.items() if start.startswith(mark)):
            with unpack(file) as inner:  # type: ignore[operator]
                yield from _chunks(inner)
        for codec in (codec for mark, codec in _CODECS.items() if start.startswith(mark)):
            with tempfile.TemporaryFile() as unpacked:  # Arrow's streams cannot go back to their start
                with contextlib.suppress(OSError):  # the part before any damage is still searched
                    shutil.copyfileobj(pa.input_stream(file, codec), unpacked)
                unpacked.seek(0)
                yield from _chunks(unpacked)
        for batch in _batches(file, start):
            yield "\n".join(batch.schema.names).encode()
            for column in batch.columns:
                yield from _texts(column)


def _batches(file: IO[bytes], start: bytes) -> Iterator[pa.RecordBatch]:
    """Of a table in Parquet, in Feather or in Arrow's stream format."""
    if start.startswith(b"PAR1"):
        yield from parquet.ParquetFile(file).iter_batches()
    elif start.startswith(b"ARROW1"):
        reader = pa.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))
    elif start.startswith(b"\xff\xff\xff\xff"):
        yield from pa.ipc.open_stream(file)


def _texts(array: pa.Array) -> Iterator[bytes]:
    """A chunk for each field of texts or of bytes, however deep it lies. So an image and its path stay apart."""
    if isinstance(array, pa.ExtensionArray):
        yield from _texts(array.storage)
    elif isinstance(array, pa.DictionaryArray):
        yield from _texts(array.dictionary)
    elif isinstance(array, pa.StructArray | pa.UnionArray):
        for position in range(array.type.num_fields):
            yield from _texts(array.field(position))
    elif array.type.num_fields:  # a list or a map
        yield from _texts(array.values)
    elif re.search("string|binary", str(array.type)):
        yield b"\n".join(array.cast(pa.large_binary()).drop_null().to_pylist())
