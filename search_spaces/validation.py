"""Checks data against a part of the schema, and rewrites pydantic's errors for the author of the file."""

import reprlib
import typing
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from search_spaces.document import Document, Key, StudyFileError, choices
from search_spaces.schema import Section

S = TypeVar("S", bound=Section)
_MOST_PROBLEMS = 5


def check(document: Document, schema: type[S], data: Any, locate: Callable[[Key], Key]) -> S:
    """Validates `data`. For error messages, `locate` turns a key inside `data` into its key in the study file."""
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        found = error.errors(include_url=False)[:_MOST_PROBLEMS]
        problems = [document.describe(locate(detail["loc"]), _problem(schema, detail)) for detail in found]
        raise StudyFileError("\n".join(problems)) from None


def _problem(schema: type[Section], detail: ErrorDetails) -> str:
    kind, given = detail["type"], detail["input"]
    shown = "an empty value" if given is None else reprlib.repr(given)
    if kind == "extra_forbidden":
        return f"unknown key: {choices(detail['loc'][-1], _keys_at(schema, detail['loc'][:-1]))}"
    if kind == "missing":
        return "this key is missing: add it"
    if kind == "value_error":
        return str(detail["ctx"]["error"])
    if kind in ("model_type", "dict_type"):
        return f"must be a mapping, written {{key: value}} or as indented lines, not {shown}"
    if kind == "too_short":
        return "this is empty: give at least one entry"
    if kind in ("float_type", "int_type") and isinstance(given, list | dict):
        return "must be one number here. A grid goes inside a method, as in mean: {optimizer.lr: [0.1, 0.01]}"
    return f"{detail['msg'].replace('Input should', 'must').partition(', unable')[0]}, not {shown}"


def _keys_at(schema: type[Section], key: Key) -> list[str]:
    for name in key:
        if isinstance(name, str):
            schema = _section_in(schema.model_fields[name].annotation) or schema
    return list(schema.model_fields)


def _section_in(annotation: Any) -> type[Section] | None:
    if typing.get_origin(annotation) is None:
        return annotation if isinstance(annotation, type) and issubclass(annotation, Section) else None
    return next(filter(None, map(_section_in, typing.get_args(annotation))), None)
