"""Checks of constructor arguments, and the binding of a study file's parameters to a constructor."""

import contextlib
import difflib
import inspect
import math
import numbers
import re
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from criteria.base import ParameterError


def within(name: str, value: object, interval: str = "(-inf, inf)") -> float:
    """`value` as a float, if it lies in an interval written like "[0, 1)"."""
    number = _finite(name, value, f"a number in {interval}")
    low, high = (float(end) for end in interval[1:-1].split(","))
    above = number >= low if interval[0] == "[" else number > low
    below = number <= high if interval[-1] == "]" else number < high
    if not (above and below):
        raise ParameterError(f"{name} must be in {interval}, not {value}", name)
    return number


def whole(name: str, value: object) -> int:
    """`value` as an int, if it is a whole number from 0."""
    if not (number := within(name, value, "[0, inf)")).is_integer():
        raise ParameterError(f"{name} must be a whole number, not {value}", name)
    return int(number)


def one_of(name: str, value: object, choices: Iterable[str], *, or_function: bool = False) -> str:
    """The choice that equals `value`, ignoring upper and lower case."""
    spellings = {choice.lower(): choice for choice in choices}
    if isinstance(value, str) and value.lower() in spellings:
        return spellings[value.lower()]
    listed = ", ".join(spellings.values()) + (", or a function" if or_function else "")
    raise ParameterError(f"{name} must be one of {listed}, not {value!r}{nearest(value, spellings)}", name)


def nearest(word: object, valid: Iterable[str]) -> str:
    """The end of an error message that offers the closest valid word, if any is close."""
    matches = difflib.get_close_matches(str(word).lower(), list(valid), n=1, cutoff=0.5)
    return f" (did you mean {matches[0]!r}?)" if matches else ""


def resolve(cls: Callable[..., object], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments for `cls`, in the order of its signature, with defaults filled in and types as declared.

    Two spellings of one setting (1 and 1.0, "Exact" and "exact", a default left out or written) give one result.
    The constructor checks the ranges.
    """
    signature = inspect.signature(cls).parameters.values()
    declared = {p.name: p for p in signature if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    extra = sorted((name for name in parameters if name not in declared), key=str)
    if extra and not any(p.kind is p.VAR_KEYWORD for p in signature):
        takes = f"the parameters are {', '.join(declared)}" if declared else "there are no parameters"
        raise ParameterError(f"unknown parameter {extra[0]!r}{nearest(extra[0], declared)}: {takes}", extra[0])

    resolved = {}
    for name, parameter in declared.items():
        options = _options(_annotation(cls, parameter))
        if name in parameters and parameters[name] is not parameter.default:
            resolved[name] = _convert(name, parameters[name], options)
        elif parameter.default is parameter.empty:
            raise ParameterError(f"parameter {name!r} is missing, and has no default", name)
        else:
            # A default is not checked, as it may be None or inf. It gets the type that a written number would get.
            whole = type(parameter.default) is int and float in options
            resolved[name] = float(parameter.default) if whole else parameter.default
    return resolved | {name: _convert(name, parameters[name], [Any]) for name in extra}


def _annotation(cls: Callable[..., object], parameter: inspect.Parameter) -> Any:
    if parameter.annotation is parameter.empty:
        return float | Any if isinstance(parameter.default, float) else Any
    # Each annotation is resolved alone, so that a name imported only for type checkers does not break the others.
    function = inspect.getattr_static(cls, "__init__") if inspect.isclass(cls) else cls
    module = sys.modules.get(cls.__module__)
    namespace = (vars(module) if module else {}) | getattr(function, "__globals__", {})
    holder = types.SimpleNamespace(__annotations__={parameter.name: parameter.annotation})
    try:
        return typing.get_type_hints(holder, namespace)[parameter.name]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return Any


def _options(annotation: Any) -> list[Any]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return list(typing.get_args(annotation)) if is_union else [annotation]


def _convert(name: str, value: Any, options: list[Any]) -> Any:
    """Converts `value` to one of the types in `options`. Types that a study file cannot express are not checked."""
    kinds = [typing.get_origin(option) or option for option in options]
    choices = [c for option in options if typing.get_origin(option) is Literal for c in typing.get_args(option)]
    takes_function = any(kind is Callable for kind in kinds)
    has_unchecked_type = any(kind not in (float, int, bool, str, types.NoneType, Literal, Callable) for kind in kinds)

    if _is_number(value):
        number = _finite(name, value, "a finite number")
        if float in kinds:
            return number
        if int in kinds and number.is_integer():
            return int(value)
    elif (takes_function and callable(value)) or type(value) in kinds:
        return value
    for choice in choices:
        if value == choice or (isinstance(value, str) and isinstance(choice, str) and value.lower() == choice.lower()):
            return choice
    if has_unchecked_type:
        return value

    words = {float: "a number", int: "a whole number", bool: "true or false", str: "text", Callable: "a function"}
    listed = [str(choice) for choice in choices]
    wanted = ([f"one of {', '.join(listed)}"] if listed else []) + [words[kind] for kind in kinds if kind in words]
    is_quoted = isinstance(value, str) and re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", value)
    cure = ": remove the quotes" if is_quoted else nearest(value, listed)
    raise ParameterError(f"{name} must be {', or '.join(wanted)}, not {value!r}{cure}", name)


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _finite(name: str, value: Any, wanted: str) -> float:
    with contextlib.suppress(OverflowError):  # a whole number too large for a float
        if _is_number(value) and math.isfinite(value):
            return float(value) + 0.0  # −0.0 becomes 0.0, so that the two are one setting
    raise ParameterError(f"{name} must be {wanted}, not {value!r}", name)
