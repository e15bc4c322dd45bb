"""Whole files under one root, written atomically, on a disk or in a bucket."""

import contextlib
import errno
import json
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, Self, TypeVar

from pyarrow import ArrowException, fs

from study.core.errors import DiskFull, InputError, StoreError
from study.host import environment
from study.redaction import encoded, holds_password, one_line, remember

Stamp = tuple[int | None, int]  # time and size, which change when a file is rewritten
T = TypeVar("T")

_RETRY_SECONDS = 120.0  # enough for a server to restart
_TEMPORARY = (None, errno.EIO, errno.ESTALE, errno.ETIMEDOUT)  # a bucket's errors have no number
_READS = 5
_ATOMIC = ("s3", "gcs")  # where an object appears whole or not at all. On Azure and HDFS a reader may find a part
_opening = threading.Lock()
DAMAGED = (ValueError, KeyError, TypeError, AttributeError)  # what reading JSON of the wrong shape raises


class Linked(InputError, StoreError):
    """A store may be someone else's, and a link in it may lead to any file of this user's."""

    @classmethod
    def at(cls, link: Path, cure: str = "put what it points to in its place, or remove it") -> Self:
        return cls(f"{link} is a symbolic link, and nothing is written or deleted through one: {cure}")


def link_on_the_way(root: Path, name: str) -> Path | None:
    """The first symbolic link from below `root` down to `name` itself."""
    parts = PurePosixPath(name).parts
    return next(filter(os.path.islink, (root.joinpath(*parts[: end + 1]) for end in range(len(parts)))), None)


class Files:
    """Names are relative to the root and use `/`. `folder` is the root's path where it is on a disk.

    While `retry_while()` is true, temporary errors are retried for up to 120 s. That suits a store that has worked.
    """

    def __init__(self, location: str | os.PathLike[str], retry_while: Callable[[], bool] = lambda: False) -> None:
        text, self._retry_while = os.fspath(location), retry_while
        self.folder: Path | None = None
        try:
            # Without its scheme an address would become a folder with the password in its name.
            if holds_password(text) and ("://" in text or not Path(text).exists()):
                remember(text)
                cure = "" if "://" in text else ", or if it is only a folder's name, write ./ before it"
                raise ValueError(f"it holds a password: put credentials in the environment instead{cure}")
            if "://" in text:
                self._system, self._root = _open(text)
                self._root = self._root.rstrip("/")
                if isinstance(self._system, fs.LocalFileSystem):
                    self.folder = Path(self._root)
            else:
                self.folder = Path(text).expanduser().resolve()
                self._system, self._root = fs.LocalFileSystem(), self.folder.as_posix()
        except (ArrowException, OSError, RuntimeError, ValueError) as error:
            raise InputError(f"{text} cannot be a study's folder: {error}") from None
        self.location = str(self.folder or text)

    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""
        return self._do("read", name, self._get)

    def read_json(self, name: str) -> Any:
        """None if the file is missing. A damaged one raises ValueError."""
        # Arrow reads an object's size and then its bytes. If it is replaced in between, the JSON is cut off: retry.
        for _ in range(_READS - 1 if self.folder is None else 0):
            with contextlib.suppress(ValueError):
                return self._parsed(name)
        return self._parsed(name)

    def write(self, name: str, content: bytes) -> None:
        """Readers see the old file or the new one, never a part."""
        if self.folder is None and self._system.type_name not in _ATOMIC:
            raise InputError(
                f"a study cannot be written to {self.location}, because on {self.location.partition(':')[0]}:// a "
                "reader may find a file half written: use a folder or s3://, and copy any stored study there"
            )
        self.refuse_link(name.rpartition("/")[0])  # a link in place of the file itself is only replaced
        put = self._put if self.folder is None else self._replace
        self._do("write", name, lambda path: put(path, content))

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value, allow_nan=False, separators=(",", ":")).encode())

    def delete(self, name: str) -> None:
        self.refuse_link(name.rpartition("/")[0])
        self._do("delete", name, self._remove)

    def refuse_link(self, name: str) -> None:
        if self.folder is not None and (link := link_on_the_way(self.folder, name)):
            raise Linked.at(link)

    def listing(self, folder: str, subfolders: Callable[[str], object] | None = None) -> dict[str, Stamp]:
        """The files in a folder, and in those of its `subfolders` that are wanted, sorted by their relative names."""
        scan = self._objects if self.folder is None else _on_disk
        return dict(self._do("list", folder, lambda path: sorted(scan(path, subfolders))))

    @contextlib.contextmanager
    def removing_new_folders(self, folder: str) -> Iterator[None]:
        """After an exception, removes `folder` and those above it, if they were made meanwhile and are empty."""
        new, path = [], f"{self._root}/{folder}"
        with contextlib.suppress(OSError, ArrowException):
            while "/" in path and self._system.get_file_info(path).type == fs.FileType.NotFound:
                new.append(path)
                path = path.rpartition("/")[0]
        try:
            yield
        except BaseException:
            for path in new:
                with contextlib.suppress(OSError, ArrowException):
                    if self.folder is not None:
                        Path(path).rmdir()
                    elif not self._system.get_file_info(fs.FileSelector(path)):
                        self._system.delete_dir(path)  # Arrow leaves an empty object for each folder
            raise

    def _objects(self, path: str, subfolders: Callable[[str], object] | None) -> Iterator[tuple[str, Stamp]]:
        selector = fs.FileSelector(path, allow_not_found=True, recursive=subfolders is not None)
        for info in self._system.get_file_info(selector):
            name = info.path[len(path) + 1 :]
            *above, _ = name.split("/")
            if info.is_file and (not above or (len(above) == 1 and subfolders and subfolders(above[0]))):
                yield name, (info.mtime_ns, info.size)

    def _parsed(self, name: str) -> Any:
        content = self.read(name)
        return None if content is None else json.loads(content)

    def _get(self, path: str) -> bytes | None:
        try:
            with self._system.open_input_file(path) as file:  # a stream would make a request for each 256 KiB
                return bytes(file.read())
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _put(self, path: str, content: bytes) -> None:
        with self._system.open_output_stream(path, compression=None) as stream:
            stream.write(content)

    def _replace(self, path: str, content: bytes) -> None:
        partial = f"{path}.{uuid.uuid4().hex[:8]}.partial"
        self._system.create_dir(path.rpartition("/")[0])
        try:
            self._put(partial, content)
            self._system.move(partial, path)
        except BaseException:
            with contextlib.suppress(OSError):
                self._system.delete_file(partial)
            raise

    def _remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._system.delete_file(path)

    def _do(self, verb: str, name: str, action: Callable[[str], T]) -> T:
        if ".." in name.split("/"):
            raise StoreError(f"{self.location} names the file {name!r}, which is outside it: the store is damaged")
        began = time.monotonic()
        while True:
            try:
                return action(f"{self._root}/{name}")
            except (OSError, ArrowException) as error:
                code, waited = getattr(error, "errno", None), time.monotonic() - began
                if code in (errno.ENOSPC, errno.EDQUOT):
                    cure = "make room and run the same command again, and the study goes on from its checkpoints"
                    raise DiskFull(f"the disk of {self.location} is full: {cure}") from None
                # On NFS a handle goes stale whenever another host replaces the file.
                limit = _RETRY_SECONDS if self._retry_while() else 1.0 if code == errno.ESTALE else 0.0
                if code not in _TEMPORARY or waited >= limit:
                    reason = os.strerror(code) if code else one_line(error)
                    raise StoreError(f"cannot {verb} {name} in {self.location}: {reason}") from None
            time.sleep(min(5.0, 0.1 + waited / 2))


def _on_disk(path: str, subfolders: Callable[[str], object] | None) -> Iterator[tuple[str, Stamp]]:
    """Not Arrow's listing, which enters users' own folders, and fails on a name that is not UTF-8."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(path) as entries:
        for entry in entries:
            try:
                if subfolders and subfolders(entry.name) and entry.is_dir():
                    yield from ((f"{entry.name}/{name}", stamp) for name, stamp in _on_disk(entry.path, None))
                elif entry.is_file():
                    yield entry.name, (entry.stat().st_mtime_ns, entry.stat().st_size)
            except OSError as error:
                # A file may be deleted as it is listed, and a user's link may lead nowhere.
                if not isinstance(error, FileNotFoundError) and not entry.is_symlink():
                    raise


def _open(uri: str) -> tuple[Any, str]:
    if uri.startswith("s3://"):
        for variable in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
            try:
                encoded(os.environ.get(variable, ""))
            except ValueError as error:
                raise ValueError(f"{variable} was not used, as {error}") from None
        uri += f"{'&' if '?' in uri else '?'}allow_delayed_open=true"  # writes a small file in one request, not three
    with _opening:
        # Even with a key, Amazon's library asks a cloud metadata address as it makes its client.
        silence = "AWS_ACCESS_KEY_ID" in os.environ and "AWS_EC2_METADATA_DISABLED" not in os.environ
        with environment.changed({"AWS_EC2_METADATA_DISABLED": "true"} if silence else {}):
            system, root = fs.FileSystem.from_uri(uri)
    return system, root
