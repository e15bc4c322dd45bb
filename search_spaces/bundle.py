"""Copies a study, with the local files that it names, into one folder that can be sent elsewhere."""

import logging
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from search_spaces.document import Document, Key
from search_spaces.loader import SearchSpace

LARGEST_BYTES = 500 * 2**20  # Ray refuses an upload past 512 MiB
log = logging.getLogger("study.bundle")


def bundle(space: SearchSpace, folder: Path, shared: Collection[Path] = (), further: Iterable[Path] = ()) -> Path:
    """Copies the study and its files into `folder`, and returns the study file's path within it.

    Files keep their relative positions, so references to them stay as written. Trials are named after those references.
    The `shared` paths are read where they are. `further` ones are copied though the study file does not name them.
    """
    bundler = _Bundler(space.document, folder, shared)
    for path in further:
        bundler.copy(path)
    data = _with_paths(space.document, space.document.data, (), bundler.place) | {"name": space.name}
    file = destination(folder, space.document.folder.resolve()) / ".submitted.yaml"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(yaml.safe_dump(data, sort_keys=False, allow_unicode=True), encoding="utf-8")
    return file.relative_to(folder)


def data_paths(space: SearchSpace) -> list[Path]:
    """The files and folders of data that `bundle` would copy."""
    found: list[Path] = []

    def note(written: str, key: Key) -> str:
        found.append(space.document.path(key, written))
        return written

    _with_paths(space.document, space.document.data, (), note)
    return [path for path in dict.fromkeys(found) if path.suffix != ".py" and path.exists()]


def destination(folder: Path, path: Path) -> Path:
    """The place of a path's copy. It is in a subfolder, so that the user's files are not on the job's import path."""
    return folder / "files" / path.relative_to(path.anchor)


def files_in(path: Path) -> Iterator[Path]:
    """Without such files as .gitignore, which would make Ray leave others out. A class's folder may be a link."""
    below = (Path(folder, name) for folder, _, names in os.walk(path, followlinks=True) for name in names)
    return (file for file in (path, *below) if file.is_file() and not file.name.endswith("ignore"))


def _with_paths(document: Document, value: Any, key: Key, place: Callable[[str, Key], str]) -> Any:
    """A copy of the value, with what `place` gives for each path in it."""
    if isinstance(value, dict):
        return {name: _with_paths(document, item, (*key, name), place) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_paths(document, item, (*key, index), place) for index, item in enumerate(value)]
    if isinstance(value, str) and ".py:" in value:
        file, _, name = value.rpartition(":")
        return f"{place(file, key)}:{name}"
    words = [word for part in key if isinstance(part, str) for word in part.split(".")]
    if isinstance(value, str) and "dataset" in words and words[-1] in ("dataset", "path", "root", "test"):
        is_name = words[-1] == "dataset" and not any(sign in value for sign in "./")
        on_the_cluster = words[-1] == "root" and Path(value).is_absolute()
        return value if is_name or on_the_cluster else place(value, key)
    names_split = words[-1:] in (["validation"], ["metadata"]) or words[-2:-1] == ["splits"]
    # A data function's own argument may have such a name, and be no path.
    if isinstance(value, str) and value.strip() and "dataset" in words and names_split:
        return place(value, key) if document.path(key, value).exists() else value
    return value


class _Bundler:
    def __init__(self, document: Document, folder: Path, shared: Collection[Path]) -> None:
        self._document, self._folder, self._shared, self._bytes_left = document, folder, shared, LARGEST_BYTES

    def place(self, written: str, key: Key) -> str:
        """Copies a file or a folder, and returns the path to write for it in the copied study file."""
        source = self._document.path(key, written)
        if not source.exists():
            if not Path(written).is_absolute() and not str(key[-1]).endswith("root"):
                raise self._document.error(
                    key, f"{source} does not exist: for a file on the cluster, write its absolute path"
                )
            return written
        if source in self._shared or not self.copy(source):
            return str(source)
        target, home = (destination(self._folder, each) for each in (source, self._document.folder.resolve()))
        return written if Path(os.path.normpath(home / written)) == target else f"./{os.path.relpath(target, home)}"

    def copy(self, source: Path) -> bool:
        """False if it is too large."""
        copies = {path: copy for path in files_in(source) if not (copy := destination(self._folder, path)).exists()}
        size = sum(path.stat().st_size for path in copies)
        if size > self._bytes_left:
            log.warning(
                "%s (%.0f MB) is too large to send, so the cluster must have it at that path", source, size / 1e6
            )
            return False
        self._bytes_left -= size
        for path, copy in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        return True
