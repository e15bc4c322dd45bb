"""What programs rely on, as a flat mapping: public names and arguments, the command's flags, and the file's keys."""

import dataclasses
import enum
import importlib
import inspect
import json
import subprocess
import sys
import typing

PUBLIC_MODULES = (
    "study",
    "study.api",
    "criteria",
    "criteria.assessment",
    "criteria.collapse",
    "criteria.testing",
    "search_spaces",
)
PACKAGES = ("study", "criteria", "search_spaces")


def describe(results):
    """`results` are the classes that the API returns, by the call that returns them. Their own names may change."""
    import typer

    import criteria
    import search_spaces
    from study.cli import app

    found = {f"preset {name}": True for name in search_spaces.presets()}
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in module.__all__:
            found.update(_object(f"{module.__name__}.{name}", getattr(module, name)))
    for name in criteria.names():
        found.update(_object(f"criterion {name}", criteria.lookup(name)))
    for call, cls in results.items():
        found.update(_members(call, cls))
    found.update(_command("study", typer.main.get_command(app)))
    schema = subprocess.run([sys.executable, "-m", "study", "schema"], capture_output=True, check=True).stdout
    found.update(_keys("key ", json.loads(schema)))
    return json.loads(json.dumps(found, default=str))


def _object(path, value):
    yield path, [base.__name__ for base in value.__mro__[1:]] if _is_error(value) else True
    if callable(value) and not _is_error(value):
        yield from _arguments(path, value)
    if inspect.isclass(value):
        yield from _members(path, value)


def _is_error(value):
    return inspect.isclass(value) and issubclass(value, BaseException)


def _members(path, cls):
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        if not field.name.startswith("_"):
            yield f"{path}.{field.name}", True
    ours = [base for base in cls.__mro__ if base.__module__.partition(".")[0] in PACKAGES]
    for name in {name for base in ours for name in vars(base) if not name.startswith("_")}:
        yield f"{path}.{name}", True
        if inspect.isroutine(member := getattr(cls, name)):
            yield from _arguments(f"{path}.{name}", member)


def _arguments(path, function):
    parameters = inspect.signature(function).parameters.values()
    yield f"{path}: required", [each.name for each in parameters if each.default is each.empty]
    for place, each in enumerate(parameters):
        default = getattr(each.default, "__name__", None) or repr(each.default)
        yield f"{path}({each.name})", {"place": None if each.kind is each.KEYWORD_ONLY else place, "default": default}


def _command(path, command):
    yield f"{path}: required", [each.name for each in command.params if each.required]
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    types = typing.get_type_hints(inspect.unwrap(command.callback)) if command.params else {}
    for each in command.params:
        names = [f"argument {arguments.index(each)}"] if each in arguments else [*each.opts, *each.secondary_opts]
        for name in names:
            yield f"{path} {name}", {"default": each.default, "values": each.nargs, "repeats": each.multiple}
            if isinstance(types[each.name], enum.EnumType):
                yield from ((f"{path} {name} {choice.value}", True) for choice in types[each.name])
    for name, below in getattr(command, "commands", {}).items():
        yield from _command(f"{path} {name}", below)


def _keys(path, schema):
    """Each key of a JSON Schema, with its default and the words that it takes."""
    if "default" in schema:
        yield from _defaults(f"{path} default", schema["default"])
    if isinstance(schema.get("type"), str):
        yield f"{path} takes {schema['type']}", True
    for word in [*schema.get("enum", ()), *([schema["const"]] if "const" in schema else [])]:
        yield f"{path} = {word}", True
    for name, below in (schema.get("definitions", {}) | schema.get("properties", {})).items():
        yield f"{path}/{name}", True
        yield from _keys(f"{path}/{name}", below)
    for form in schema.get("anyOf", ()):
        yield from _keys(f"{path}[{form['title']}]" if "title" in form else path, form)
    if isinstance(schema.get("items"), dict):
        yield from _keys(path, schema["items"])


def _defaults(path, value):
    """A section's default gains a key whenever the section does."""
    if isinstance(value, dict) and value:
        for name, below in value.items():
            yield from _defaults(f"{path}/{name}", below)
    else:
        yield path, value
