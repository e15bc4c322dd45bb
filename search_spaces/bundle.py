"""Copies a study, with the local files that it names, into one folder that can be sent elsewhere."""

import logging
import os
import shutil
from pathlib import Path
from typing import Any

import yaml

from search_spaces.document import Document, Key
from search_spaces.loader import SearchSpace

LARGEST_BYTES = 500 * 2**20  # Ray refuses an upload past 512 MiB
log = logging.getLogger("study.bundle")


def bundle(space: SearchSpace, folder: Path) -> Path:
    """Copies the study and its files into `folder`, and returns the study file's path within it.

    Files keep their relative positions, so references to them stay as written. Trials are named after those references.
    """
    bundler = _Bundler(space.document, folder)
    data = bundler.copy_files_in(space.document.data, ()) | {"name": space.name}
    file = bundler.destination(space.document.folder.resolve()) / ".submitted.yaml"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(yaml.safe_dump(data, sort_keys=False, allow_unicode=True), encoding="utf-8")
    return file.relative_to(folder)


class _Bundler:
    def __init__(self, document: Document, folder: Path) -> None:
        self._document, self._folder, self._bytes_left = document, folder, LARGEST_BYTES

    def destination(self, path: Path) -> Path:
        # In a subfolder, so that the user's files are not on the job's import path.
        return self._folder / "files" / path.relative_to(path.anchor)

    def copy_files_in(self, value: Any, key: Key) -> Any:
        if isinstance(value, dict):
            return {name: self.copy_files_in(item, (*key, name)) for name, item in value.items()}
        if isinstance(value, list):
            return [self.copy_files_in(item, (*key, index)) for index, item in enumerate(value)]
        if isinstance(value, str) and ".py:" in value:
            file, _, name = value.rpartition(":")
            return f"{self._copy_path(file, key)}:{name}"
        words = [word for part in key if isinstance(part, str) for word in part.split(".")]
        if isinstance(value, str) and "dataset" in words and words[-1] in ("dataset", "path", "root", "test"):
            is_name = words[-1] == "dataset" and not any(sign in value for sign in "./")
            on_the_cluster = words[-1] == "root" and Path(value).is_absolute()
            return value if is_name or on_the_cluster else self._copy_path(value, key)
        names_split = words[-1:] in (["validation"], ["metadata"]) or words[-2:-1] == ["splits"]
        # A data function's own argument may have such a name, and be no path.
        if isinstance(value, str) and value.strip() and "dataset" in words and names_split:
            return self._copy_path(value, key) if self._document.path(key, value).exists() else value
        return value

    def _copy_path(self, written: str, key: Key) -> str:
        """Copies a file or a folder, and returns the path to write for it in the copied study file."""
        source = self._document.path(key, written)
        if not source.exists():
            if not Path(written).is_absolute() and not str(key[-1]).endswith("root"):
                raise self._document.error(
                    key, f"{source} does not exist: for a file on the cluster, write its absolute path"
                )
            return written
        target = self.destination(source)
        found = (path for path in (source, *source.rglob("*")) if path.is_file() and not path.name.endswith("ignore"))
        files = [path for path in found if not self.destination(path).exists()]
        size = sum(path.stat().st_size for path in files)
        if size > self._bytes_left:
            log.warning(
                "%s (%.0f MB) is too large to send, so the cluster must have it at that path", source, size / 1e6
            )
            return str(source)
        self._bytes_left -= size
        for path in files:
            self.destination(path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, self.destination(path))
        home = self.destination(self._document.folder.resolve())
        return written if Path(os.path.normpath(home / written)) == target else f"./{os.path.relpath(target, home)}"
