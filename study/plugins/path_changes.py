"""Remembers what each plugin added to `sys.path`, so that one study's folders do not decide another's imports."""

import contextlib
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from study.core.code import Code


class _Added(NamedTuple):
    entry: str
    owner: tuple[str, str]
    is_first: bool


_added: dict[int, _Added] = {}  # by the entry's id, since the user may add an equal one


def _owner(code: Code, path: str) -> tuple[str, str]:
    return path, code.files[code.entry]


@contextlib.contextmanager
def recorded(code: Code, path: str) -> Iterator[None]:
    """Use it around the import of the plugin at `path`."""
    before = {id(entry): entry for entry in sys.path}
    try:
        yield
    finally:
        first = list(itertools.takewhile(lambda entry: id(entry) not in before, sys.path))
        for entry in sys.path:
            if id(entry) not in before and isinstance(entry, str):
                _added[id(entry)] = _Added(entry, _owner(code, path), entry in first)


def own(code: Code, path: str) -> dict[Path, bool]:
    """The folders that this plugin added, and whether it put each before all others."""
    found = (_added[id(entry)] for entry in sys.path if id(entry) in _added)
    return {Path(each.entry).resolve(): each.is_first for each in found if each.owner == _owner(code, path)}


@contextlib.contextmanager
def others_last(code: Code, path: str) -> Iterator[None]:
    """What other plugins added to `sys.path` is searched last, for a while."""
    before = list(sys.path)
    sys.path.sort(key=lambda entry: id(entry) in _added and _added[id(entry)].owner != _owner(code, path))
    try:
        yield
    finally:
        sys.path[:] = before
