"""The files under `plans/`, where users may also keep files of their own."""

import json
import logging
from collections.abc import Iterator

from study.core.errors import InputError, NewerVersion
from study.core.plan import Plan
from study.store import migrations
from study.store.files import DAMAGED, Files

log = logging.getLogger(__name__)


def read(files: Files) -> Iterator[Plan]:
    """The latest first. It must be whole, since the one before would give the tables of another study file."""
    for age, (number, content) in enumerate(_ours(files)):
        place = f"{files.location}/{_name(number)}"
        try:
            yield migrations.plan(json.loads(content))
        except NewerVersion as error:
            raise NewerVersion(f"{place}: {error}") from None
        except DAMAGED:
            if age == 0:
                cure = "run the study file again, which writes a new plan and keeps every result"
                raise InputError(f"{place} is damaged: {cure}") from None
            log.warning("%s is damaged, and is skipped", place)


def latest(files: Files) -> bytes | None:
    return next((content for _, content in _ours(files)), None)


def add(files: Files, content: bytes) -> None:
    number, taken = next((number for number, _ in _ours(files)), 0) + 1, _numbers(files)
    while number in taken:
        number += 1
    files.write(_name(number), content)


def replace_latest(files: Files, content: bytes) -> None:
    files.write(_name(next((number for number, _ in _ours(files)), 1)), content)


def _ours(files: Files) -> Iterator[tuple[int, bytes]]:
    for number in sorted(_numbers(files), reverse=True):
        if (content := files.read(_name(number))) is not None and _is_ours(number, content):
            yield number, content


def _is_ours(number: int, content: bytes) -> bool:
    """JSON is judged by its keys. Anything else is a damaged plan if its number is low, which a date's is not."""
    try:
        stored = json.loads(content)
    except ValueError:
        stored = None
    if not stored:
        return number < 10_000
    return isinstance(stored, dict) and len(stored.keys() & {"settings", "sources", "evaluate_every", "rule"}) > 2


def _numbers(files: Files) -> set[int]:
    stems = {name: name.removesuffix(".json") for name in files.listing("plans")}
    return {int(stem) for name, stem in stems.items() if stem.isdecimal() and f"plans/{name}" == _name(int(stem))}


def _name(number: int) -> str:
    return f"plans/{number:06}.json"
