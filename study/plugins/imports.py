"""Follows a plugin's imports to all the user's own files that it can reach."""

import glob
import importlib
import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from study.core.code import Code, file_hash
from study.core.errors import InputError
from study.plugins import installed, read_source, syntax
from study.plugins.importer import LISTED, READS

_LARGEST_FILE = 1_000_000
_INIT = "__init__.py"
WEIGHTS = (".safetensors", ".onnx")  # compiled code opens these, which Python does not see


class Followed(NamedTuple):
    code: Code
    path: Path  # of the plugin's own file
    warnings: list[str]


def of_file(path: Path, folder: Path, source: str | None = None, first: Sequence[Path] = ()) -> Followed:
    """`folder` is the study file's, and `first` come before any other. With `source`, the file itself is not read."""
    above = [package.parent for package in _packages(path.parent)[-1:]]
    search = _Search([*first, *above, path.parent, folder], path.parents)
    search.add(path, source)
    return search.result(path)


def of_module(name: str, folder: Path, first: Sequence[Path] = ()) -> Followed | None:
    """None for a library's module, and for one that is not found."""
    search = _Search([*first, folder], ())
    reached = search.absolute(name.split("."))
    if len(reached) <= name.count(".") or (path := _file(reached[-1])) is None:
        return None
    search.follow(syntax.Import(tuple(name.split("."))), path)
    return search.result(path)


def of_ours(modules: Iterable[str], root: Path) -> tuple[dict[str, str], set[str]]:
    """Our own files under `root` that importing these modules runs, and the other top-level names that they import."""
    search = _Search([root], (), is_ours=True)
    for module in modules:
        search.follow(syntax.Import(tuple(module.split("."))), root)
    files, others = search.reached()
    return {file.relative_to(root).as_posix(): source for file, source in files.items()}, others


def unsent(files: Sequence[Path], root: Path) -> dict[str, str]:
    """As `Code.seen` has them."""
    return {Path(os.path.relpath(file, root)).as_posix(): file_hash(file) for file in files}


class _Search:
    """If the code `is_ours`, imports inside functions are not followed, as they put off what is rarely needed."""

    def __init__(self, roots: Sequence[Path], ancestors: Sequence[Path], is_ours: bool = False) -> None:
        importlib.invalidate_caches()
        self._roots, self._ancestors, self._is_ours = roots, ancestors, is_ours
        self._files: dict[Path, str] = {}
        self._reads: dict[Path, str] = {}
        self._waiting: list[tuple[syntax.Import, Path]] = []
        self._tops: dict[str, Path | None] = {}
        self._used: set[str] = set()  # a folder of logs or data may have the name of a library that is not installed
        self._missing: set[str] = set()
        self._bases: set[Path] = set()
        self._libraries: dict[str, str] = {}
        self._warnings: list[str] = []
        self._unsent: list[Path] = []  # files that count, and are neither stored nor listed

    def reached(self) -> tuple[dict[Path, str], set[str]]:
        """The source of each file, and the top-level names that lead to none of them."""
        for wanted, importer in self._waiting:  # which grows meanwhile
            self.follow(wanted, importer)
        return self._files, {name for name, place in self._tops.items() if place is None}

    def result(self, entry: Path) -> Followed:
        self.reached()
        names = {name: place for name, place in self._tops.items() if place and name in self._used}
        root = Path(os.path.commonpath([*(file.parent for file in self._files), *self._bases, *_folders(names)]))
        code = Code(
            files={file.relative_to(root).as_posix(): self._files[file] for file in (entry, *self._files)},
            names={name: place.relative_to(root).as_posix() for name, place in names.items()},
            libraries=dict(sorted(self._libraries.items())),
            reads={Path(os.path.relpath(file, root)).as_posix(): content for file, content in self._reads.items()},
            seen=unsent(self._unsent, root) or None,
        )
        return Followed(code, entry, self._warnings)

    def add(self, path: Path, source: str | None = None) -> None:
        if path in self._files:
            return
        self._files[path] = _read(path) if source is None else source
        try:
            scan = syntax.scan(self._files[path], top_level=self._is_ours)
        except ValueError as error:
            raise InputError(f"{path}, {error}") from None
        self._waiting += [(wanted, path) for wanted in scan.imports]
        for pattern in scan.reads or ():
            self._reads |= _hashes(pattern, path)
        named = (path.parent / text for text in scan.texts if text.endswith(WEIGHTS))
        self._unsent += filter(os.path.isfile, named)

    def follow(self, wanted: syntax.Import, importer: Path) -> None:
        is_all = wanted.parts[-1:] == ("*",)
        parts, packages = wanted.parts[: -1 if is_all else None], []
        if not wanted.level:
            reached = self.absolute(parts)
        elif wanted.level <= len(importer.parents):
            self._bases.add(base := importer.parents[wanted.level - 1])
            packages, reached = [*_packages(importer.parent), *_packages(base)], [base, *_descend(base, parts)]
        else:
            return
        is_whole = len(reached) == len(parts) + bool(wanted.level)
        if wanted.is_listed and not is_whole and (reached or parts[0] in self._missing):
            raise InputError(f"{importer} lists {'.'.join(wanted.parts)} in {LISTED}, and there is no such module")
        if is_all and is_whole and reached[-1].is_dir():
            reached += _all_modules(reached[-1]) if wanted.is_listed else _exported_modules(reached[-1])
        for file in filter(None, map(_file, [*packages, *reached])):
            self._used.update(() if wanted.level else parts[:1])
            self.add(file)

    def absolute(self, parts: Sequence[str]) -> list[Path]:
        """The user's files and folders along a dotted name, as far as they exist."""
        if parts[0] not in self._tops:
            self._tops[parts[0]] = self._top(parts[0])
        top = self._tops[parts[0]]
        return [] if top is None else [top, *_descend(top, parts[1:])]

    def _top(self, name: str) -> Path | None:
        """A library comes before a neighbour, so that a file may be called anything."""
        if self._is_ours:
            return self._roots[0] / name if name in installed.OURS else None
        found = installed.find(name)
        beside = list(filter(None, (_child(root, name) for root in self._roots)))
        if found is not None and found.path is None:
            self._libraries |= installed.versions(name)
            hidden = next((file for file in map(_file, beside) if file and file not in self._files), None)
            if found.place:
                self._unsent += installed.module_files(found.place)
            elif hidden and name not in installed.OURS:
                self._warnings.append(
                    f"'import {name}' gives the installed module, and not {hidden}. If you mean that file, rename "
                    f"it, or import it relatively, as in 'from . import {name}'"
                )
            return None
        around = [folder for folder in self._ancestors if folder.name == name]
        places = [*beside, *([found.path] if found and found.path else []), *around]
        if not places:
            self._missing.add(name)
        return next((place for place in places if _file(place)), places[0] if places else None)


def _child(folder: Path, name: str) -> Path | None:
    """In Python's order: a package, a file, and a folder without an __init__.py."""
    try:
        names = os.listdir(folder)  # noqa: PTH208 (by name, since a file system may ignore case)
    except OSError:
        return None
    package = folder / name if name in names and (folder / name).is_dir() else None
    return folder / f"{name}.py" if f"{name}.py" in names and not (package and _file(package)) else package


def _descend(place: Path, parts: Sequence[str]) -> list[Path]:
    child = _child(place, parts[0]) if parts else None
    return [] if child is None else [child, *_descend(child, parts[1:])]


def _file(place: Path) -> Path | None:
    file = place / _INIT if place.is_dir() else place
    return file if file.is_file() else None


def _folders(names: dict[str, Path]) -> list[Path]:
    return [place for place in names.values() if place.is_dir()]


def _packages(folder: Path) -> list[Path]:
    """The folder and those above it, for as long as they are packages."""
    return list(itertools.takewhile(_file, [folder, *folder.parents]))


def _all_modules(folder: Path) -> list[Path]:
    files = sorted(folder.rglob("*.py"))
    return [file for file in files if all(map(str.isidentifier, file.relative_to(folder).with_suffix("").parts))]


def _exported_modules(folder: Path) -> list[Path]:
    """`from package import *` imports the modules that its `__all__` names."""
    names = syntax.exported(_read(file)) if (file := _file(folder)) else []
    return list(filter(None, (_child(folder, name) for name in names)))


def _hashes(pattern: str, listed_in: Path) -> dict[Path, str]:
    """Of the files that a pattern gives. A folder gives all that it holds."""
    names = glob.glob(pattern, root_dir=listed_in.parent, recursive=True)  # noqa: PTH207 (it may be absolute)
    places = [listed_in.parent / name for name in sorted(names or [pattern])]
    files = [file for place in places for file in (place, *sorted(place.rglob("*"))) if file.is_file()]
    if not files:
        raise InputError(f"{listed_in} lists {pattern} in {READS}, and there is no such file in {listed_in.parent}")
    try:
        return {file: file_hash(file) for file in files if "__pycache__" not in file.parts}
    except OSError as error:
        raise InputError(f"{error.filename}, which {listed_in} lists, cannot be read ({error.strerror})") from None


def _read(path: Path) -> str:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError(f"{path} is past the limit of {_LARGEST_FILE:,} bytes: install it, and write module:name")
        return read_source(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}): a path is relative to the study file") from None
    except (SyntaxError, UnicodeError):
        raise InputError(f"{path} is not UTF-8 text: save the file as UTF-8") from None
