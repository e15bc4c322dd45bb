"""Writes a function or class of a notebook as a file of its own, with all that it uses. Nothing is pickled."""

import ast
import builtins
import inspect
import re
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from study import plugins
from study.core.errors import InputError
from study.core.specification import Plugin
from study.plugins import definitions, imports, references, revisions, syntax
from study.plugins.definitions import Unwritable, home, literal

_CURE = (
    "Only functions, classes, modules and plain values are stored. Make it inside the code that uses it, or if it is "
    "data, give it as the study's dataset"
)


def plugin(value: Any, name: str, folder: Path, warn: references.Warn) -> Plugin:
    """`name` is what the file calls it. The user's own modules are looked for in `folder` too."""
    file = _File()
    try:
        file.bind(name, value, ())
    except RecursionError:
        raise InputError(f"{name} uses a value that holds itself. {_CURE}") from None
    found = imports.of_file(folder / f"<{name}>.py", folder, file.source())
    for text in found.warnings:
        warn(text)
    made = references.of_code(name, found.code, str(found.path), revisions.meaning(found.code))
    file.compare(vars(plugins.module_of(made)))
    return made


def is_outdated(value: Any, now: Any) -> bool:
    """Whether `now`, which has taken its name, was defined by other code."""
    if now is value or not definitions.is_code(now) or home(now) or _own_name(now) != _own_name(value):
        return False
    try:
        return syntax.meaning(definitions.of(now).text) != syntax.meaning(definitions.of(value).text)
    except Unwritable:
        return True


class _File:
    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._imports: set[str] = set()
        self._statements: list[str] = []
        self._postpones = False

    def source(self) -> str:
        future = ["from __future__ import annotations"] * self._postpones
        return "\n\n".join(filter(None, ["\n".join([*future, *sorted(self._imports)]), *self._statements])) + "\n"

    def bind(self, name: str, value: Any, users: tuple[str, ...]) -> None:
        """Gives the name this value in the file. `users` is the chain of definitions that leads to it."""
        chain = ", which uses ".join([*users[1:], name])
        subject = f"{users[0]} uses {chain}, which" if users else name
        if name in self._values:
            if self._values[name] is not value and _state(self._values[name], id) != _state(value, id):
                cure = "run the cells that use it again, from the top, or rename one"
                raise InputError(f"{subject} has another value elsewhere in the same code: {cure}")
            return
        self._values[name] = value
        try:
            self._write(name, value, (*users, name))
        except Unwritable as error:
            raise InputError(f"{subject} cannot be stored as source: it is {error}. {_CURE}") from None

    def _write(self, name: str, value: Any, users: tuple[str, ...]) -> None:
        if isinstance(value, types.ModuleType) and value.__name__ != "__main__":
            self._imports.add(f"import {value.__name__}" + f" as {name}" * (name != value.__name__))
        elif place := home(value):
            self._imports.add(f"from {place[0]} import {place[1]}" + f" as {name}" * (name != place[1]))
        elif definitions.is_code(value) and _own_name(value) in (name, "<lambda>"):
            self._define(name, definitions.of(value), users)
        else:
            text = literal(value, lambda item: self._name_of(item, users))
            self._statements.append(f"{name} = {text}")

    def _define(self, name: str, definition: definitions.Definition, users: tuple[str, ...]) -> None:
        early, late = definition.names()
        for used in early:
            self.bind(used, definition.scope[used], users)
        self._statements.append(f"{name} = " * isinstance(definition.node, ast.Lambda) + definition.text)
        self._imports |= {f"import {module} as _{module.replace('.', '_')}" for module in definition.submodules()}
        self._postpones |= definition.postpones
        for used in late:
            self.bind(used, definition.scope[used], users)

    def _name_of(self, value: Any, users: tuple[str, ...]) -> str:
        if place := home(value):
            name = "_" + "_".join(place).replace(".", "_")
        elif definitions.is_code(value):
            name = _own_name(value).replace("<lambda>", f"_lambda_{len(self._values)}")
        else:
            raise Unwritable(f"an object of type {type(value).__name__}")
        self.bind(name, value, users)
        return name

    def compare(self, fresh: dict[str, Any]) -> None:
        """Source alone does not say all: a default may come from an earlier value, or a class may have been patched."""
        live_names = {id(value): name for name, value in self._values.items() if _is_defined(name, value)}
        fresh_names = {id(fresh[name]): name for name in live_names.values()}
        for name in live_names.values():
            old = _parts(self._values[name], lambda item: live_names.get(id(item)))
            new = _parts(fresh[name], lambda item: fresh_names.get(id(item)))
            if differing := [part for part in old | new if old.get(part) != new.get(part)]:
                raise InputError(
                    f"{name} is not what its source gives now: its {differing[0]} would differ. It was changed after "
                    "it was defined, or something that it was made from was. Put the change into its definition, and "
                    "run that cell again"
                )


def _own_name(value: Any) -> str:
    return value.__name__ if inspect.isclass(value) else str(definitions.unwrapped(value).__code__.co_name)


def _is_defined(name: str, value: Any) -> bool:
    return definitions.is_code(value) and not home(value) and _own_name(value) in (name, "<lambda>")


def _parts(value: Any, name_of: Callable[[Any], object]) -> dict[str, Any]:
    """What was fixed when a function or class was defined."""
    function = definitions.unwrapped(value)
    if inspect.isfunction(function):
        form = [type(value).__name__, value is function, function.__code__.co_qualname.rpartition("<locals>.")[2]]
        parts = {"definition": form, "defaults": _state([function.__defaults__, function.__kwdefaults__], name_of)}
        parts["decorators"] = _state(_decorators_arguments(value), name_of)
    elif inspect.isclass(value):
        parts = {"base classes": _state(value.__bases__, name_of)}
    else:
        return {}
    for name, member in vars(function).items():
        if inspect.isfunction(definitions.unwrapped(member)) and inspect.isclass(value):
            parts[f"method {name}"] = _parts(member, name_of)  # type: ignore[assignment]
        elif not name.startswith("__"):
            parts[f"attribute {name}"] = _state(member, name_of)
    return parts


def _decorators_arguments(value: Any) -> list[Any]:
    """The numbers and texts that the wrappers around a function hold."""
    if (inner := getattr(value, "__wrapped__", None)) is None:
        return []
    held = inspect.getclosurevars(value).nonlocals.values() if inspect.isfunction(value) else ()
    return [*(each for each in held if isinstance(each, int | float | str)), *_decorators_arguments(inner)]


def _state(value: Any, name_of: Callable[[Any], object]) -> str:
    """A text that is equal for equal values. Of an object that is no plain value it sees the `repr`."""

    def shown(item: Any) -> str:
        known = name_of(item) or home(item) or (item is vars(builtins).get(getattr(item, "__name__", "")) and item)
        return str(known or re.sub(r" at 0x\w+|__main__\.|risksweep_plugin_\w+\.\w+\.|\w+\.<locals>\.", "", repr(item)))

    try:
        return literal(value, shown)
    except Unwritable:
        return shown(value)
