"""Loads a user's plugin, and points at the user's own line when it fails."""

import contextlib
import importlib
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from study.core import secret_arguments
from study.core.code import text_hash
from study.core.errors import InputError, choices
from study.core.specification import Component, Plugin
from study.plugins import importer, opened


def read_source(path: Path) -> str:
    """Decoded as Python would, so that a byte order mark or other line ends make no new revision."""
    return decode_source(path.read_bytes())


def module_of(plugin: Plugin) -> types.ModuleType:
    """The user's files are run from the source that the plugin carries, not from the disk."""
    try:
        return _from_source(plugin) if plugin.module is None else _installed(plugin, plugin.module)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{plugin.path} could not be loaded: {explain(error, [plugin])}") from None


def load(plugin: Plugin) -> Any:
    """The function or class."""
    module = module_of(plugin)
    try:
        return reduce(getattr, plugin.attribute.split("."), module)
    except AttributeError:
        own = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        cure = choices(plugin.attribute, own) if own else "it defines no function or class"
        raise InputError(f"{plugin.path} has no {plugin.attribute!r}: {cure}") from None


def resolve(
    component: Component, plugins: Mapping[str, Plugin], built_in: Callable[[str], Any] | None = None
) -> tuple[Any, dict[str, Any]]:
    """A component's function or class and its arguments, with each reference replaced by what it names."""
    plugin = plugins.get(component.name)
    arguments = {
        name: load(plugins[value]) if isinstance(value, str) and value in plugins else value
        for name, value in (with_secrets(plugin, component.parameters) if plugin else component.parameters).items()
    }
    return built_in(component.name) if built_in and not plugin else load(plugins[component.name]), arguments


def with_secrets(plugin: Plugin, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments as the plugin is to get them. A plan has `***` in place of each password and key."""
    return secret_arguments.revealed(plugin.attribute, plugin.revision, arguments)


def explain(error: BaseException, plugins: Iterable[Plugin]) -> str:
    """The error, and the last line of the user's own code that it passed through."""
    if isinstance(error, SyntaxError):
        return f"SyntaxError: {error.msg}\n  {error.filename}, line {error.lineno}: {(error.text or '').strip()}"
    paths = {path for plugin in plugins for path in _paths(plugin)}
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in paths]
    place = f"\n  {frames[-1].filename}, line {frames[-1].lineno}: {frames[-1].line}" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


def users_traceback(error: BaseException) -> types.TracebackType | None:
    """From where the error's traceback enters the user's files, if it does."""
    rest = error.__traceback__
    while rest is not None and not rest.tb_frame.f_globals.get("__name__", "").startswith(importer.PREFIX):
        rest = rest.tb_next
    return rest


@contextlib.contextmanager
def without_breakpoints() -> Iterator[None]:
    """Ray's own hook would open a port, and wait there for a debugger for ever."""

    def refuse(*_: Any, **__: Any) -> None:
        raise RuntimeError("breakpoint() works only under 'study debug': use that command, or remove this line")

    before, sys.breakpointhook = sys.breakpointhook, refuse
    try:
        yield
    finally:
        sys.breakpointhook = before


def _paths(plugin: Plugin) -> list[str]:
    code = plugin.code
    return [plugin.path] if code is None else [str(code.folder(plugin.path) / file) for file in code.files]


def _from_source(plugin: Plugin) -> types.ModuleType:
    code = plugin.files
    is_intact = plugin.source is None or text_hash(plugin.source) == plugin.revision
    if code is None or not is_intact or plugin.code_key not in (None, code.key):
        raise InputError(f"the stored source of {plugin.path} is missing or was altered: run the study file again")
    opened.require_same(code, plugin.path)
    return importer.imported(code, plugin.path)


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
        return text_hash(f"{module.__name__} {getattr(module, '__version__', '')}")
    return text_hash(read_source(Path(file)))
