"""YAML to plain data, from PyYAML's event stream.

PyYAML's own loaders read `1e-3` as text and `no` as false, keep the last of two equal keys, forget line numbers and
expand aliases without bound. Scalars here follow the core schema of YAML 1.2, and keys are always text.
"""

import copy
import re
from typing import Any

import yaml

from search_spaces import limits
from search_spaces.document import Key, StudyFileError

_INTEGER = re.compile(r"[-+]?\d{1,30}(_\d{3}){0,9}")
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NOT_FINITE = (".inf", "+.inf", "-.inf", ".nan")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def parse(text: str, origin: str) -> tuple[Any, dict[Key, int]]:
    """The data in `text`, and the line of each key."""
    try:
        reader = _Reader(text, origin)
        return reader.document(), reader.lines
    except yaml.MarkedYAMLError as error:
        raise StudyFileError(_syntax_message(error, text, origin)) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise StudyFileError(f"{origin}: this is not YAML text ({str(error).splitlines()[0]})") from None


def _syntax_message(error: yaml.MarkedYAMLError, text: str, origin: str) -> str:
    number = error.problem_mark.line + 1 if error.problem_mark else 1
    line = "".join(text.splitlines()[number - 1 : number])
    if "\t" in line:
        cure = "indent with spaces, not tabs"
    else:
        cure = "check the indentation, the brackets and the quotes"
        if error.context_mark and error.context_mark.line + 1 != number:
            cure += f" from line {error.context_mark.line + 1} on"
    return f"{origin}, line {number}: this is not valid YAML ({error.problem}): {cure}"


class _Reader:
    def __init__(self, text: str, origin: str) -> None:
        self.lines: dict[Key, int] = {}
        self._origin = origin
        self._events = iter(yaml.parse(text, Loader=_Loader))
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0

    def document(self) -> Any:
        data = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value = self._node(event, ())
                if data is not None and value is not None:
                    raise self._error(event, "a second YAML document starts here: keep one study in a file")
                data = value if data is None else data
        return data

    def _node(self, event: yaml.NodeEvent, key: Key) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if len(key) > limits.DEPTH:
            raise self._error(event, f"values are nested more than {limits.DEPTH} deep, which is the limit")
        if tag := getattr(event, "tag", None):
            raise self._error(event, f"YAML tags such as {tag!r} are not read: write the plain value")
        before = self._values
        self._count(event, 1)
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        else:
            value = self._sequence(key) if isinstance(event, yaml.SequenceStartEvent) else self._mapping(key)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _alias(self, event: yaml.AliasEvent) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, f"*{event.anchor} needs a complete &{event.anchor} before it")
        value, size = self._anchors[event.anchor]
        self._count(event, size)
        try:
            return copy.deepcopy(value)  # so that --set changes one place
        except RecursionError:
            raise self._error(event, f"values are nested more than {limits.DEPTH} deep, which is the limit") from None

    def _scalar(self, event: yaml.ScalarEvent) -> Any:
        text = event.value
        if event.style:
            return text
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        if _INTEGER.fullmatch(text):
            return int(text)
        if text.lower() in _NOT_FINITE:
            raise self._error(event, f"{text} is not a finite number: write one that is")
        return float(text) if _FLOAT.fullmatch(text) else text

    def _sequence(self, key: Key) -> list[Any]:
        items: list[Any] = []
        events = []
        while isinstance(event := next(self._events), yaml.NodeEvent):
            self.lines[*key, len(items)] = _line(event)
            items.append(self._node(event, (*key, len(items))))
            events.append(event)
        if _has_decimal_commas(events):
            raise self._error(events[0], "a comma ends a value: write decimals with a point, as in [0.05, 0.1]")
        return items

    def _mapping(self, key: Key) -> dict[str, Any]:
        own: dict[str, Any] = {}
        while isinstance(event := next(self._events), yaml.NodeEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be a word, not a list, a mapping or an alias")
            name = event.value
            if name in own:
                first = self.lines[*key, name]
                dotted = ".".join(map(str, (*key, name)))
                raise self._error(event, f"{dotted}: this key is repeated (first on line {first}): keep one of them")
            self.lines[*key, name] = _line(event)
            value = next(self._events)
            assert isinstance(value, yaml.NodeEvent)  # the parser gives every key a value, even if it is empty
            own[name] = self._node(value, (*key, name))
        merged = own.pop("<<", [])
        for inherited in merged if isinstance(merged, list) else [merged]:
            if not isinstance(inherited, dict):
                raise self._error(event, "<< merges mappings only")
            own = inherited | own
        return own

    def _count(self, event: yaml.Event, values: int) -> None:
        self._values += values
        if self._values > limits.VALUES:
            raise self._error(
                event, f"with its aliases expanded, the file is over the limit of {limits.VALUES:,} values"
            )

    def _error(self, event: yaml.Event, problem: str) -> StudyFileError:
        return StudyFileError(f"{self._origin}, line {_line(event)}: {problem}")


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


def _has_decimal_commas(events: list[yaml.NodeEvent]) -> bool:
    """Detects lists such as [0,05] and [0,1, 0,5]. YAML reads whole numbers, but the author meant decimals."""
    words = [event.value if isinstance(event, yaml.ScalarEvent) and not event.style else "" for event in events]
    joined = [
        (words[index] + after).lstrip("-").isdecimal() and _are_adjacent(events[index], events[index + 1])
        for index, after in enumerate(words[1:])
    ]
    has_leading_zero = any(
        join and after[:1] == "0" and after != "0" for join, after in zip(joined, words[1:], strict=True)
    )
    return has_leading_zero or (len(joined) > 1 and joined == [True, False] * (len(joined) // 2) + [True])


def _are_adjacent(first: yaml.Event, second: yaml.Event) -> bool:
    """Whether only a comma is between the two values, with no space."""
    end, start = first.end_mark, second.start_mark
    return end is not None and start is not None and (start.line, start.column) == (end.line, end.column + 1)
