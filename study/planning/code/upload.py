"""Fills the folder that a job uploads: the study, its plugins, and the data that the cluster does not have."""

import glob
import logging
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from search_spaces import bundle, schema
from search_spaces.document import Document, Key
from search_spaces.loader import SearchSpace
from study.planning.code import named_files, submitted

_PLACEHOLDER = re.compile(r"[*{%]")  # as in "digits/{}", where the folder before it counts
log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class _Function:
    """A data function, which runs in `folder`. Its code or its arguments name the `files`, by relative paths."""

    reference: str
    key: Key
    folder: Path
    files: list[Path]
    has_other_source: bool  # so that it may do without them


def write(space: SearchSpace, folder: Path, shared_among: Callable[[Sequence[Path]], Collection[Path]]) -> Path:
    """Returns the study file's path in `folder`. `shared_among` asks the cluster which paths its nodes have."""
    functions = [each for each in _functions(space) if each.files]
    opened = list(dict.fromkeys(file for each in functions for file in each.files))
    paths = list(dict.fromkeys([*bundle.data_paths(space), *opened]))
    # Asking takes some seconds, which is longer than it takes to send a few files.
    shared = shared_among(paths) if any(map(Path.is_dir, paths)) or not _fits(opened) else ()
    places = {each.folder for each in functions}
    # A function has one working folder, so its files are either all read in place or all sent.
    is_in_place = len(places) == 1 and all(file in shared for file in opened)
    if is_in_place:
        opened = []
    else:
        shared = [path for path in shared if path not in opened]
        opened = _sendable(opened, functions, space.document)
    for path in shared:
        log.info("%s is not sent, because every node has it.", path)
    for path in opened:
        log.info("%s is sent along, because the data function names it.", path)
    sent = bundle.bundle(space, folder, shared, opened)
    place = str(*places) if len(places) == 1 else None
    if place and not is_in_place:
        place = os.path.relpath(place, space.document.folder.resolve())
    submitted.write(space.document, folder / sent, place, [each.reference for each in functions if opened])
    return sent


def _sendable(files: list[Path], functions: Sequence[_Function], document: Document) -> list[Path]:
    if _fits(files):
        return files
    problem = f"names {', '.join(map(str, files[:3]))}, which is too large to send, and which not every node has"
    for each in (each for each in functions if not each.has_other_source):
        cure = "put the data in a folder that every node mounts, and give the function its absolute path"
        raise document.error(each.key, f"{each.reference} {problem}: {cure}")
    log.warning("A data function %s. It must find its data elsewhere.", problem)
    return []


def _fits(paths: Sequence[Path]) -> bool:
    files = {file for path in paths for file in bundle.files_in(path)}
    return sum(file.stat().st_size for file in files) <= bundle.LARGEST_BYTES


def _functions(space: SearchSpace) -> Iterator[_Function]:
    """They are not called, as one may take long, or need a library that only the cluster has."""
    named = {(each.recipe.layers.place("dataset", "name"), repr(each.recipe.dataset)): each for each in space.points}
    for (key, _), point in named.items():
        if not isinstance(dataset := point.recipe.dataset, schema.DataFunction):
            continue
        folders, texts, source = [space.document.path(key, ".")], set(_texts(dataset.model_extra)), ""
        if (plugin := submitted.followed(dataset.name, space.document, key, warn=log.debug)) and plugin.code:
            folders.append(Path(plugin.path).resolve().parent)
            texts |= named_files.texts_used(plugin.code, plugin.attribute)
            source = "".join(plugin.code.files.values())
        is_absolute = any(text.startswith(("/", "~")) and len(text) > 1 for text in texts)
        yield _Function(
            reference=dataset.name,
            key=key,
            folder=folders[0],
            files=sorted({file for folder in folders for text in texts for file in _named(text, folder)}),
            has_other_source=is_absolute or "download" in source or "://" in source,
        )


def _named(text: str, folder: Path) -> Iterator[Path]:
    """The files and folders that a relative path or a pattern names. Hidden ones may hold secrets, and are left out."""
    if "\0" in text or not any(map(str.isalnum, text)) or os.path.isabs(text):  # noqa: PTH117
        return
    start = _PLACEHOLDER.split(text)[0].rpartition("/")[0] if _PLACEHOLDER.search(text) else text
    names = [start] if start.strip("./") else glob.glob(text, root_dir=folder, recursive=True)  # noqa: PTH207
    for name in names:
        path = Path(os.path.normpath(folder / name))
        is_hidden = any(part.startswith(".") and part != ".." for part in Path(name).parts)
        if os.path.exists(path) and not is_hidden and not folder.is_relative_to(path):  # noqa: PTH110 (never raises)
            yield path


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
