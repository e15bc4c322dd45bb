"""Writes headings and labels for messages, in a form that can be pasted into a study file."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_PLAIN = re.compile(r"(?!(true|false|null)$)[^\W\d][\w.-]*( [\w.-]+)*", re.IGNORECASE)


def quoted(text: str) -> str:
    """A YAML scalar that reads back as this text, and has no character that a terminal would act on."""
    if _PLAIN.fullmatch(text) and text.isprintable() and not text.endswith("\n"):
        return text
    escaped = json.dumps(text, ensure_ascii=False)
    return "".join(sign if sign.isprintable() else f"\\U{ord(sign):08x}" for sign in escaped)


def list_line(key: str, values: Iterable[str]) -> str:
    return f"{key}: [{', '.join(map(quoted, values))}]"


def mapping_line(key: str, values: Mapping[str, Any]) -> str:
    return f"{key}: {_flow(values)}"


def either(problem: str, lines: Mapping[str, str]) -> str:
    """A refusal of what reads in several ways. `lines` has the line for each way, with what it means."""
    listed = "".join(f"\n  {line}  # {meaning}" for line, meaning in lines.items())
    return f"{problem}. Put one of these lines under dataset:{listed}"


def some(texts: Sequence[str], most: int = 10) -> str:
    """The first few, each cut to a length that suits a message, and how many more there are."""
    shown = ", ".join(quoted(text if len(text) <= 60 else f"{text[:60]}…") for text in texts[:most])
    return shown + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def _flow(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{quoted(key)}: {_flow(each)}' for key, each in value.items())}}}"
    return quoted(value) if isinstance(value, str) else json.dumps(value)
