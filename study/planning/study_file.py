"""Opens a study file and its store. It imports no torch, so a mistake in either is reported at once."""

import contextlib
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from study.core.errors import InputError
from study.core.specification import digest
from study.redaction import remember_all
from study.store import inputs
from study.store.store import Store

if TYPE_CHECKING:
    from search_spaces.loader import SearchSpace

StudyFile = str | os.PathLike[str] | Mapping[str, Any]  # a path, a preset's name, or a file's keys
Overrides = Mapping[str, Any] | Iterable[str]


def open_study(file: StudyFile, dir: str | os.PathLike[str] | None, changes: Overrides) -> tuple["SearchSpace", Store]:
    import search_spaces
    from study.planning.code import submitted
    from study.planning.in_memory import Objects

    objects = Objects()
    try:
        file = objects.replaced(file) if isinstance(file, Mapping) else file
        changes = objects.replaced(changes) if isinstance(changes, Mapping) else changes
    except RecursionError:
        raise InputError("the study holds itself: give each key a value of its own") from None
    remember_all([file, changes])
    with as_input_error():
        space = search_spaces.load(file, changes)
    remember_all(space.document.data)
    space.document.given |= objects.code
    submitted.restore(space.document)
    if objects.files:
        folder = Path(tempfile.mkdtemp(prefix="risksweep-"))
        weakref.finalize(space.document, shutil.rmtree, folder, ignore_errors=True)
        for name, content in objects.files.items():
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            space.document.given[name] = path
    return space, Store(f"studies/{_folder_name(space.name)}" if dir is None else dir)


@contextlib.contextmanager
def with_its_data(space: "SearchSpace", store: Store) -> Iterator[None]:
    """For a launch: data that was given in memory is put in the store, and is read from there if that is a folder."""
    files = {name: path for name, path in space.document.given.items() if isinstance(path, Path)}
    with inputs.added(store, files):
        if (folder := store.files.folder) is not None:
            space.document.given |= {name: folder / name for name in files}
        yield


@contextlib.contextmanager
def as_input_error() -> Iterator[None]:
    """`search_spaces` has an error of its own, since it does not import `study`."""
    from search_spaces import StudyFileError

    try:
        yield
    except StudyFileError as error:
        raise InputError(str(error)) from None


def _folder_name(name: str) -> str:
    """The name itself, unless it could be read as a path or is too long for one."""
    safe = re.sub(r'[/\\:*?"<>|]|^[.~\s]|[.\s]$', "_", name).encode()[:200].decode(errors="ignore")
    return safe if safe == name else f"{safe}-{digest(name, 6)}"
