"""Criteria as they are written on a command line: `cvar beta=0.9`, or in one word, `cvar:beta=0.9`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from study.core.errors import InputError, StudyError
from study.plugins import explain, load

if TYPE_CHECKING:
    from criteria import Criterion
    from study.core.specification import Plugin

_FIRST_PAIR = re.compile(r":\s*(?=\w+\s*=)")
_REFERENCE = re.compile(r"(.+\.py|[A-Za-z_][\w.]*):[A-Za-z_][\w.]*")
_WORDS = {"true": True, "false": False, "null": None}


def parse_risk(text: str) -> tuple[str, list[str]]:
    """The name and the KEY=VALUE pairs. Names and values may hold colons of their own, as `./mine.py:Mine` does."""
    name, *rest = _FIRST_PAIR.split(text, maxsplit=1)
    # A comma starts a pair only before a key, so that "beta=0,9" is reported as one bad number.
    return name.strip(), re.split(r",(?=\s*\w+\s*=)", rest[0]) if rest else []


def spelled(name: str, pairs: list[str]) -> str:
    return f"{name}:{','.join(pairs)}" if pairs else name


class CriterionBuilder:
    """Builds criteria, and remembers the plugins that they came from so that an error can point into them."""

    def __init__(self) -> None:
        self._plugins: list[Plugin] = []

    def build(self, name: str, pairs: list[str]) -> Criterion:
        """A built-in criterion or a user's, with parameters that may name a user's functions."""
        import criteria
        from criteria.extras import named_by
        from criteria.registry import resolve

        with self.reporting(f"{spelled(name, pairs)}: "):
            if ":" in name and name.partition(":")[0] in criteria.names():
                raise ValueError("write each parameter as KEY=VALUE, such as beta=0.9")
            kind = self._load(name) if _REFERENCE.fullmatch(name) else criteria.lookup(name)
            if not (isinstance(kind, type) and issubclass(kind, criteria.Criterion)):
                raise ValueError("it must be a subclass of criteria.Criterion")
            if needed := [extra for extra, is_required in named_by(kind).items() if is_required]:
                checks = "neither the collapse check nor an assessment of losses applies to it"
                raise ValueError(f"it needs {' and '.join(needed)} besides the losses, so {checks}")
            return kind(**resolve(kind, self._parameters(pairs)))

    @contextlib.contextmanager
    def reporting(self, prefix: str = "") -> Iterator[None]:
        """Turns the errors of `criteria` and of plugins into an `InputError`."""
        try:
            yield
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from error
        except ValueError as error:
            raise InputError(f"{prefix}{error}") from error
        except StudyError:
            raise
        except Exception as error:
            if not self._plugins:
                raise
            raise InputError(f"{prefix}the criterion failed with {explain(error, self._plugins)}") from error

    def _parameters(self, pairs: list[str]) -> dict[str, Any]:
        parameters = {}
        for pair in pairs:
            key, _, text = (part.strip() for part in pair.partition("="))
            if not key or not text:
                raise ValueError(f"write {pair!r} as KEY=VALUE, such as beta=0.9")
            if key in parameters:
                raise ValueError(f"{key} is given twice")
            parameters[key] = self._value(text)
        return parameters

    def _value(self, text: str) -> Any:
        for number in (int, float):
            with contextlib.suppress(ValueError):
                return number(text)
        return self._load(text) if _REFERENCE.fullmatch(text) else _WORDS.get(text.lower(), text)

    def _load(self, reference: str) -> Any:
        from study.plugins.references import bind

        self._plugins.append(bind(reference, Path.cwd()))
        return load(self._plugins[-1])
