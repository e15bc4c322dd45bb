"""Finds a user's plugin, loads it, and points at the user's own line when it fails."""

import hashlib
import importlib
import linecache
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from study.core.errors import InputError, choices
from study.core.specification import Component, Plugin

_LARGEST_FILE = 1_000_000


def revision(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()[:32]


def read_source(path: Path) -> str:
    """Decoded as Python would, so that a byte order mark or other line ends make no new revision."""
    return decode_source(path.read_bytes())


def bind(reference: str, folder: Path) -> Plugin:
    """The plugin that `./file.py:name` or `module:name` refers to. A file's path is relative to `folder`."""
    place, _, attribute = reference.rpartition(":")
    if not place or not all(part.isidentifier() for part in attribute.split(".")):
        raise InputError(f"{reference!r} names no function or class: write ./file.py:name or module:name")
    if place.endswith(".py") or "/" in place:
        return _of_file((folder / Path(place).expanduser()).resolve(), attribute)
    try:
        module = importlib.import_module(place)
    except Exception as error:
        cure = f"install it, or write a file beside the study as ./{place}.py:{attribute}"
        raise InputError(f"the module {place!r} cannot be imported ({type(error).__name__}: {error}): {cure}") from None
    path = getattr(module, "__file__", None) or place
    return Plugin(attribute=attribute, revision=module_revision(module, attribute), path=path, module=place)


def load(plugin: Plugin) -> Any:
    """The function or class. A file is run from the source that the plugin carries, not from the disk."""
    try:
        module = _from_source(plugin) if plugin.module is None else _installed(plugin, plugin.module)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{plugin.path} could not be loaded: {explain(error, [plugin])}") from None
    try:
        return reduce(getattr, plugin.attribute.split("."), module)
    except AttributeError:
        own = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        cure = choices(plugin.attribute, own) if own else "it defines no function or class"
        raise InputError(f"{plugin.path} has no {plugin.attribute!r}: {cure}") from None


def resolve(
    component: Component, plugins: Mapping[str, Plugin], built_in: Callable[[str], Any]
) -> tuple[Any, dict[str, Any]]:
    """A component's function or class and its arguments, with each reference replaced by what it names."""
    arguments = {
        name: load(plugins[value]) if isinstance(value, str) and value in plugins else value
        for name, value in component.parameters.items()
    }
    return load(plugins[component.name]) if component.name in plugins else built_in(component.name), arguments


def explain(error: BaseException, plugins: Iterable[Plugin]) -> str:
    """The error, and the last line of the user's own code that it passed through."""
    if isinstance(error, SyntaxError):
        return f"SyntaxError: {error.msg}\n  {error.filename}, line {error.lineno}: {(error.text or '').strip()}"
    paths = {plugin.path for plugin in plugins}
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in paths]
    place = f"\n  {frames[-1].filename}, line {frames[-1].lineno}: {frames[-1].line}" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


def _of_file(path: Path, attribute: str) -> Plugin:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError(f"{path} is past the limit of {_LARGEST_FILE:,} bytes: install it, and write module:name")
        source = read_source(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}): a path is relative to the study file") from None
    except (SyntaxError, UnicodeError):
        raise InputError(f"{path} is not UTF-8 text: save the file as UTF-8") from None
    return Plugin(attribute=attribute, revision=revision(source), path=str(path), source=source)


def _from_source(plugin: Plugin) -> types.ModuleType:
    if plugin.source is None or revision(plugin.source) != plugin.revision:
        raise InputError(f"the stored source of {plugin.path} is missing or was altered: run the study file again")
    # No time stamp: tracebacks then show this source even if the file has changed or is on another machine.
    linecache.cache[plugin.path] = (len(plugin.source), None, plugin.source.splitlines(keepends=True), plugin.path)
    # A name of our own, so that a file called criteria.py or torch.py hides nothing.
    name = f"risksweep_plugin_{revision(plugin.revision + plugin.path)}"
    if name not in sys.modules:
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = plugin.path
        try:
            exec(compile(plugin.source, plugin.path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _installed(plugin: Plugin, name: str) -> types.ModuleType:
    module = importlib.import_module(name)
    if module_revision(module, plugin.attribute) != plugin.revision:
        raise InputError(
            f"the module {name} here is not the one that the study was planned with: install the same version"
        )
    return module


def module_revision(module: types.ModuleType, attribute: str) -> str:
    """The hash of the file that defines the attribute, which a package may only re-export."""
    defined_in = getattr(getattr(module, attribute.partition(".")[0], None), "__module__", None)
    file = getattr(sys.modules.get(defined_in or "", module), "__file__", None)
    if file is None or not file.endswith(".py"):
        return revision(f"{module.__name__} {getattr(module, '__version__', '')}")
    return revision(read_source(Path(file)))
