"""Opens a study file and its store. It imports no torch, so a mistake in either is reported at once."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from study.core.credentials import remember_all
from study.core.errors import InputError
from study.core.specification import digest
from study.store.store import Store

if TYPE_CHECKING:
    from search_spaces.loader import SearchSpace

StudyFile = str | os.PathLike[str] | Mapping[str, Any]  # a path, a preset's name, or a file's keys
Overrides = Mapping[str, Any] | Iterable[str]


def open_study(file: StudyFile, dir: str | os.PathLike[str] | None, changes: Overrides) -> tuple["SearchSpace", Store]:
    import search_spaces

    remember_all([file, changes])
    with as_input_error():
        space = search_spaces.load(file, changes)
    remember_all(space.document.data)
    return space, Store(f"studies/{_folder_name(space.name)}" if dir is None else dir)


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
