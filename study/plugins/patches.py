"""A plugin runs on its files, so it misses what this process has changed in its own copy of such a module."""

import argparse
import dataclasses
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

from study import plugins
from study.core.specification import Plugin
from study.plugins import importer

_DEPTH = 4


def changed(plugin: Plugin) -> dict[str, str]:
    """The file of each such name. A value that differs whenever its file is run, such as the time, is left out."""
    if not (first := dict(_differences(plugin))):
        return {}
    importer.forget(plugins.module_of(plugin).__name__.partition(".")[0])
    return {name: found[0] for name, found in _differences(plugin) if first.get(name) == found}


def _differences(plugin: Plugin) -> Iterator[tuple[str, tuple[str, Any]]]:
    package = plugins.module_of(plugin).__name__.partition(".")[0]
    loaded = [vars(module) for module in list(sys.modules.values()) if type(module) is types.ModuleType]
    fresh = {each.get("__file__"): each for each in loaded if str(each.get("__name__")).startswith(package)}
    for live in loaded:
        name, file = str(live.get("__name__")), live.get("__file__")
        if not isinstance(file, str) or file not in fresh or name.startswith((importer.PREFIX, "__main__")):
            continue
        keys = [key for key in live if fresh[file].get(key, live[key]) is not live[key] and not key.startswith("__")]
        # A private container is usually a cache.
        keys = [key for key in keys if not (key.startswith("_") and isinstance(live[key], dict | list | set))]
        for key in keys:
            if _outline(live[key], _DEPTH) != (in_file := _outline(fresh[file][key], _DEPTH)):
                yield f"{name}.{key}", (file, in_file)


def _outline(value: Any, depth: int) -> Any:
    """What two runs of one file agree on. It leaves out other objects, which may be large or random."""

    def each(items: Any) -> list[Any]:
        return [_outline(item, depth - 1) for item in items] if depth else []

    kind = type(value)  # and not isinstance, which asks a lazy object for its class
    if value is None or kind in (bool, int, float, str):
        return repr(value)
    if kind in (list, tuple, set, frozenset):
        return each(value) if kind in (list, tuple) else sorted(map(str, each(value)))
    if kind is dict:
        return each(value.items())
    if kind is types.FunctionType:
        return value.__code__.co_qualname, value.__code__.co_filename, each(value.__defaults__ or ())
    if issubclass(kind, type):
        members = vars(value).items()
        return value.__name__, each(pair for pair in members if pair[0][0] != "_" or inspect.isfunction(pair[1]))
    if kind in (types.SimpleNamespace, argparse.Namespace) or dataclasses.is_dataclass(kind):
        return each(getattr(value, "__dict__", {}).items())
    return None
