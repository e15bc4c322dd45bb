"""The zip file of a pack. Its manifest has a hash of each other file, so that a damaged pack is refused."""

import contextlib
import hashlib
import io
import json
import os
import shutil
import stat
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, cast

from study.core.errors import InputError, StudyError
from study.store.files import DAMAGED, Linked, link_on_the_way

Content = bytes | Path  # a large file is not read into memory
MANIFEST = "pack.json"
_FORMAT = 1
_CHUNK = 2**20
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, OSError, *DAMAGED)


def is_pack(file: object) -> bool:
    """Whether it is meant as one, and not as a study file."""
    if not isinstance(file, str | os.PathLike):
        return False
    return Path(file).suffix.lower() == ".zip" or (os.path.isfile(file) and zipfile.is_zipfile(file))  # noqa: PTH113


def opened(content: Content) -> IO[bytes]:
    return io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")


def require_replaceable(out: Path) -> None:
    """Only an earlier pack is overwritten."""
    if out.is_file():
        with contextlib.suppress(*_UNREADABLE), zipfile.ZipFile(out) as earlier:
            if MANIFEST in earlier.namelist():
                return
    if os.path.lexists(out):
        raise InputError(f"{out} exists, and is no pack: give --out a new file, such as mine.zip")


@contextlib.contextmanager
def written(out: Path, files: Mapping[str, Content]) -> Iterator[Path]:
    """Yields the finished file under another name, to be checked. It becomes `out` if the block raises nothing."""
    partial = out.with_name(f"{out.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        try:
            out.parent.mkdir(parents=True, exist_ok=True)
            with zipfile.ZipFile(partial, "x") as archive:
                hashes = {name: _add(archive, name, content) for name, content in files.items()}
                _add(archive, MANIFEST, json.dumps({"format": _FORMAT, "sha256": hashes}, indent=1).encode())
        except OSError as error:
            raise StudyError(f"{out} was not written: {error}") from None
        yield partial
        partial.replace(out)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _add(archive: zipfile.ZipFile, name: str, content: Content) -> str:
    """Every file gets the same date and permissions, since the real ones say something about the author."""
    entry, found = zipfile.ZipInfo(name), hashlib.sha256()
    entry.compress_type, entry.external_attr = zipfile.ZIP_DEFLATED, (stat.S_IFREG | 0o644) << 16
    entry.file_size = len(content) if isinstance(content, bytes) else content.stat().st_size  # decides on Zip64
    with opened(content) as source, archive.open(entry, "w") as target:
        while chunk := source.read(_CHUNK):
            found.update(chunk)
            target.write(chunk)
    return found.hexdigest()


class Archive:
    """A pack whose every name and hash has been checked. Opening it writes nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not os.path.isfile(path):  # noqa: PTH113 (never raises)
            raise InputError(f"{path}: there is no such file")
        with self._reading() as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            for entry in archive.infolist():
                if _leads_outside(entry):
                    raise self.outside(entry.filename)
            self.names = [entry.filename for entry in entries]
            if MANIFEST not in self.names:
                raise InputError(f"{path} has no {MANIFEST}: give a file that 'study pack' wrote")
            self.manifest, self._bytes = archive.read(MANIFEST), sum(entry.file_size for entry in entries)
            stored = json.loads(self.manifest)
            if stored["format"] > _FORMAT:
                raise InputError(f"{path} was packed by a newer version: upgrade risksweep")
            if lacking := stored["sha256"].keys() - set(self.names):
                raise self.damaged(f"it lacks {min(lacking)!r}")
            for entry in (entry for entry in entries if entry.filename != MANIFEST):
                with archive.open(entry) as file:
                    found = hashlib.file_digest(cast(io.BufferedIOBase, file), "sha256").hexdigest()
                if found != stored["sha256"].get(entry.filename):
                    raise self.damaged(f"{entry.filename!r} is not what was packed")

    def read(self, name: str) -> bytes:
        with self._reading() as archive:
            return archive.read(name)

    def unpack(self, folder: Path) -> None:
        """The manifest goes first, so that an interrupted folder is known to be this pack's."""
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not (folder / MANIFEST).exists() and self._bytes > shutil.disk_usage(folder).free:
                raise InputError(f"{self.path} unpacks to {self._bytes / 1e9:.1f} GB, for which {folder} has no room")
            with zipfile.ZipFile(self.path) as archive:
                for name in sorted(self.names, key=lambda name: name != MANIFEST):
                    if link := link_on_the_way(folder.parent, f"{folder.name}/{name}"):
                        raise Linked.at(link)
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    with archive.open(name) as source, (folder / name).open("wb") as target:
                        shutil.copyfileobj(source, target)
        except OSError as error:
            raise StudyError(f"{self.path} could not be unpacked: {error}") from None

    def damaged(self, problem: str) -> InputError:
        return InputError(f"{self.path} is damaged ({problem}): ask for a new copy")

    def outside(self, name: object) -> InputError:
        return InputError(f"{self.path} is refused, because its path {str(name)!r} leads outside the pack")

    @contextlib.contextmanager
    def _reading(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except InputError:
            raise
        except _UNREADABLE as error:
            raise self.damaged(str(error)) from None


def _leads_outside(entry: zipfile.ZipInfo) -> bool:
    parts = entry.filename.removesuffix("/").replace("\\", "/").split("/")
    return stat.S_ISLNK(entry.external_attr >> 16) or parts[0].endswith(":") or bool({"", ".", ".."} & set(parts))
