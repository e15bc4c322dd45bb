"""The source files of a plugin, and their stored form."""

import functools
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Self

WRITTEN = ""  # in place of the hash of a file that the plugin writes itself, such as a log or a cache


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def file_hash(path: Path) -> str:
    status = path.stat()
    return _file_hash(path, status.st_mtime_ns, status.st_ctime_ns, status.st_size)


@functools.cache
def _file_hash(path: Path, *_: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


@dataclass(frozen=True, kw_only=True)
class Code:
    """A file, and the user's own files that it reaches. Paths are relative to a folder that holds them all.

    Attributes:
        files: The source by path, in the order in which the imports reach them. The plugin's own file is first.
        names: For each top-level name that an absolute import finds among them, the path of its file or folder.
        libraries: The version of each installed distribution that they import.
        reads: The hash of each other file that they say they read, by path. Such a file is not stored.
        seen: The same for each file that they were seen to open. None if they have not been watched.
    """

    files: dict[str, str]
    names: dict[str, str] = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)
    reads: dict[str, str] = field(default_factory=dict)
    seen: dict[str, str] | None = None

    @property
    def entry(self) -> str:
        return next(iter(self.files))

    @property
    def counted(self) -> dict[str, str]:
        """The files that were seen, and that count as the source does."""
        return {name: content for name, content in (self.seen or {}).items() if content != WRITTEN}

    @functools.cached_property
    def unwatched(self) -> "Code":
        return replace(self, seen=None)

    def folder(self, entry_path: str) -> PurePath:
        """What the paths are relative to, if the plugin's own file is at `entry_path`."""
        return PurePath(*PurePath(entry_path).parts[: -len(PurePath(self.entry).parts)])

    @functools.cached_property
    def sources(self) -> dict[str, str]:
        """Each file by its hash, and last a list of them by its own, so that a plan holds a shared file once."""
        hashes = {path: text_hash(source) for path, source in self.files.items()}
        reads = {"reads": self.reads} if self.reads else {}
        reads |= {} if self.seen is None else {"seen": self.seen}
        listing = json.dumps({"files": hashes, "names": self.names, "libraries": self.libraries} | reads)
        return {hashes[path]: source for path, source in self.files.items()} | {text_hash(listing): listing}

    @property
    def key(self) -> str:
        return next(reversed(self.sources))

    @classmethod
    def from_sources(cls, key: str, sources: Mapping[str, str]) -> Self | None:
        """None if anything is missing. An altered file gives another `key`."""
        try:
            listing = json.loads(sources[key])
            return cls(**listing | {"files": {path: sources[name] for path, name in listing["files"].items()}})
        except (KeyError, ValueError):
            return None
