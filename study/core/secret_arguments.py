"""Keeps the secrets among a plugin's arguments, such as `api_key`, out of all that is stored or shown.

Such an argument becomes a `Secret`, which reads as `***` wherever it is printed or written as JSON. The plugin alone
gets the value. A stored study has only the `***`, so there the value comes from an environment variable.
"""

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, Self

from study import redaction
from study.core.code import text_hash
from study.core.errors import InputError
from study.redaction import BLANK

_MARKED = re.compile(r"\*\*\*[0-9a-f]{4}")
_given: dict[str, Mapping[str, Any]] = {}  # the arguments that study files of this process gave, by `_call`


class Secret(str):
    """`is_certain` is false for one that may be a hyperparameter too. Its value then counts in identities."""

    value: Any
    is_certain: bool

    def __new__(cls, shown: str, value: Any, is_certain: bool) -> Self:
        secret = super().__new__(cls, shown)
        secret.value, secret.is_certain = value, is_certain
        remember = redaction.remember_value if shown.startswith(BLANK) else redaction.remember_all
        remember(str(value))  # in each process that gets it
        return secret

    def __getnewargs__(self) -> tuple[str, Any, bool]:  # type: ignore[override]
        return str(self), self.value, self.is_certain


def hidden(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments with a `Secret` for each secret, also inside lists and mappings."""
    return _changed(arguments, _hide)


def for_identity(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A password or a key decides no number, so a new one trains nothing again."""
    return _changed(arguments, lambda _, each: each.value if isinstance(each, Secret) and not each.is_certain else each)


def values(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """With the value of each `Secret`."""
    return _changed(arguments, lambda _, each: each.value if isinstance(each, Secret) else each)


def keep_in_memory(function: str, revision: str, arguments: Mapping[str, Any]) -> None:
    """So that a program which has run a study can load its models without setting any variable."""
    if values(arguments) != arguments:
        _given[_call(function, revision, arguments)] = arguments


def revealed(function: str, revision: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments to call a plugin's function with."""

    def reveal(names: tuple[str, ...], each: Any) -> Any:
        if isinstance(each, Secret):
            return each.value
        if not _is_blanked(names, each):
            return each
        variable = re.sub(r"[^A-Z0-9]+", "_", "_".join(["risksweep", function, *names]).upper())
        if variable not in os.environ:
            raise InputError(
                f"{function} has the secret argument {'.'.join(names)}, which is never stored: put its value in the "
                f"environment variable {variable}"
            )
        return os.environ[variable]

    if _given:
        arguments = _given.get(_call(function, revision, arguments), arguments)
    plain = _changed(arguments, reveal)
    redaction.remember_all(plain)  # the plugin's error may quote them
    return plain


def _call(function: str, revision: str, arguments: Mapping[str, Any]) -> str:
    return json.dumps([function, revision, arguments], sort_keys=True, default=repr)


def _changed(arguments: Mapping[str, Any], change: Callable[[tuple[str, ...], Any], Any]) -> dict[str, Any]:
    """`change` gets each single value, and the keys and positions that lead to it."""

    def walk(names: tuple[str, ...], value: Any) -> Any:
        if type(value) is dict:
            return {name: walk((*names, str(name)), each) for name, each in value.items()}
        if type(value) is list:
            return [walk((*names, str(position)), each) for position, each in enumerate(value)]
        return change(names, value)

    return {name: walk((name,), value) for name, value in arguments.items()}


def _hide(names: tuple[str, ...], value: Any) -> Any:
    if isinstance(value, Secret) or _is_blanked(names, value):
        return value
    if redaction.is_secret(names, value):
        return Secret(BLANK, value, is_certain=True)
    if redaction.may_be_secret(names, value):
        return Secret(BLANK + text_hash(value)[:4], value, is_certain=False)  # so that two settings stay two
    if isinstance(value, str) and (shown := redaction.redacted_values(value)) != value:
        return Secret(shown, value, is_certain=False)  # as in an address, the rest may decide the numbers
    return value


def _is_blanked(names: tuple[str, ...], value: Any) -> bool:
    if not isinstance(value, str) or BLANK not in value:
        return False
    if value == BLANK:
        return redaction.has_secret_name(names)
    is_address = re.search(r"[:/]\*\*\*@|://.*[=:]\*\*\*", value)
    return bool(_MARKED.fullmatch(value) or is_address or redaction.has_blanked_pair(value))
