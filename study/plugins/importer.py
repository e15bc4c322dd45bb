"""Imports a plugin's files from the source that it carries, never from the disk.

They become a package whose name is a hash, and whose subpackages mirror their folders. So relative imports work as they
are, equally named files of two studies stay apart, and a file called criteria.py or torch.py hides nothing. Absolute
imports are led there by an `__import__` that only these modules have.
"""

import builtins
import contextlib
import importlib
import itertools
import linecache
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path, PurePosixPath
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from study.core.code import Code, text_hash

PREFIX = "risksweep_plugin_"
LISTED = "__imports__"  # a list in a user's file, of the modules that it imports by computed names
READS = "__files__"  # a list in a user's file, of the other files that it reads
IMPORTED = "risksweep.imported"  # an audit event, with the file of a module that a plugin has imported from the disk


def package_name(code: Code, path: str) -> str:
    return PREFIX + text_hash(code.unwatched.key + path)


def root(package: str) -> Path:
    """The folder that holds its files."""
    return Path(_finder.packages[package].root)


def forget(package: str) -> None:
    """Its files are run again when they are next imported."""
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]


def imported(code: Code, path: str) -> ModuleType:
    """The module of the plugin's own file, which was at `path`. It has the same name in every process."""
    name = package_name(code, path)
    if name not in _finder.packages:
        _finder.packages[name] = _Package(name, code, path)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    package = _finder.packages[name]
    if any(package.seen.get(file, content) != content for file, content in code.counted.items()):
        forget(name)  # its modules may hold what that file said before
    package.seen |= code.counted
    linecache.cache.update(package.lines)
    with _path_changes_recorded(code, path):
        return importlib.import_module(package.module_name(code.entry))


class _Package:
    def __init__(self, name: str, code: Code, path: str) -> None:
        self._name, self._code, self.root = name, code, code.folder(path)
        self.seen: dict[str, str] = {}
        self._folders = {str(folder) for file in code.files for folder in PurePosixPath(file).parents}
        # A folder's __init__.py takes the folder's place.
        self._places = {self.module_name(place): place for place in (*self._folders, *code.files)}
        self._names = {top: self.module_name(place) for top, place in code.names.items()}
        # No time stamp: tracebacks then show this source even if the file has changed or is on another machine.
        self.lines: dict[str, Any] = {
            str(self.root / file): (len(text), None, re.findall(r".*\n|.+", text), str(self.root / file))
            for file, text in code.files.items()
        }
        self._importlib = ModuleType("importlib")
        vars(self._importlib).update(
            import_module=self._import_module, __getattr__=lambda attribute: getattr(importlib, attribute)
        )
        is_plain = not code.names and not re.search(r"importlib|__import__|\bsys\b", code.files[code.entry])
        self._builtins = (
            vars(builtins) if is_plain and len(code.files) == 1 else vars(builtins) | {"__import__": self._import}
        )

    def module_name(self, place: str) -> str:
        parts = list(PurePosixPath(place).parts)
        if place in self._code.files and place.removesuffix(".py") not in self._folders:
            parts[-1:] = [] if parts[-1] == "__init__.py" else [parts[-1].removesuffix(".py")]
        return ".".join([self._name, *(part if part.isidentifier() else f"_{text_hash(part)[:8]}" for part in parts)])

    def spec(self, name: str) -> ModuleSpec:
        if name not in self._places:
            cure = f"if it exists, and its name is computed, list it in {LISTED}"
            raise ModuleNotFoundError(f"the plugin's files have no {name.partition('.')[2]!r}: {cure}", name=name)
        place = self._places[name]
        path, source = self.root / place, self._code.files.get(place)
        loader = None if source is None else _Loader(name, str(path), source, self._builtins)
        spec = ModuleSpec(name, loader, origin=str(path) if loader else None)
        spec.has_location = loader is not None
        if loader is None or path.name == "__init__.py":
            spec.submodule_search_locations = [str(path.parent if loader else path)]
        return spec

    def _private(self, name: str) -> str:
        top, dot, rest = name.partition(".")
        return self._names.get(top, top) + dot + rest

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
    ) -> ModuleType:
        module = builtins.__import__(name if level else self._private(name), globals, locals, fromlist or (), level)
        if not level:
            _announce(self._private(name), *(f"{self._private(name)}.{each}" for each in fromlist or ()))
        if not level and not fromlist and (top := name.partition(".")[0]) in self._names:
            return sys.modules[self._names[top]]
        return self._importlib if module is importlib else module

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        try:
            module = importlib.import_module(self._private(name), package and self._private(package))
        except ModuleNotFoundError as error:
            if LISTED not in str(error):
                error.msg = f"{error}. If it is a file of yours, list it in {LISTED}"
            raise
        _announce(module.__name__)
        return module


def _announce(*names: str) -> None:
    """Python opens no file for a module that it has imported before."""
    for name in {each.rsplit(".", cut)[0] for each in names for cut in range(each.count(".") + 1)}:
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        if isinstance(file, str) and "-packages" not in file and not name.startswith((PREFIX, "__main__")):
            sys.audit(IMPORTED, file)


class _Loader(SourceFileLoader):
    """Its base class lets `importlib.resources` find the files that lie beside the module."""

    def __init__(self, name: str, path: str, source: str, own_builtins: dict[str, Any]) -> None:
        super().__init__(name, path)
        self._source, self._builtins = source, own_builtins

    def get_source(self, fullname: str) -> str:
        return self._source

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)


class _Finder:
    def __init__(self) -> None:
        self.packages: dict[str, _Package] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package = self.packages.get(name.partition(".")[0])
        return None if package is None else package.spec(name)


_finder = _Finder()


class _Added(NamedTuple):
    entry: str
    owner: tuple[str, str]
    is_first: bool


_added: dict[int, _Added] = {}  # by the entry's id, since the user may add an equal one


def _owner(code: Code, path: str) -> tuple[str, str]:
    return path, code.files[code.entry]


@contextlib.contextmanager
def _path_changes_recorded(code: Code, path: str) -> Iterator[None]:
    """Use it around the import of the plugin at `path`."""
    before = {id(entry): entry for entry in sys.path}
    try:
        yield
    finally:
        first = list(itertools.takewhile(lambda entry: id(entry) not in before, sys.path))
        for entry in sys.path:
            if id(entry) not in before and isinstance(entry, str):
                _added[id(entry)] = _Added(entry, _owner(code, path), entry in first)


def added_to_the_path(code: Code, path: str) -> dict[Path, bool]:
    """The folders that this plugin added, and whether it put each before all others."""
    found = (_added[id(entry)] for entry in sys.path if id(entry) in _added)
    return {Path(each.entry).resolve(): each.is_first for each in found if each.owner == _owner(code, path)}


@contextlib.contextmanager
def others_last_on_the_path(code: Code, path: str) -> Iterator[None]:
    """What other plugins added to `sys.path` is searched last, for a while."""
    before = list(sys.path)
    sys.path.sort(key=lambda entry: id(entry) in _added and _added[id(entry)].owner != _owner(code, path))
    try:
        yield
    finally:
        sys.path[:] = before
