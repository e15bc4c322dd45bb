"""A folder holds one study. Another study file with the same name, or the same `--dir`, must not take it by mistake."""

from __future__ import annotations

import contextlib
import itertools
import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from study.core.errors import InputError
from study.core.plan import Plan
from study.planning.code import submitted
from study.store.store import Store

if TYPE_CHECKING:
    from search_spaces.document import Document


def claimed(plan: Plan, document: Document, store: Store, take_over: bool = False) -> Plan:
    """The plan with the place of its study file. It is refused if the folder holds the study of another file."""
    file = submitted.study_file(document)
    plan = replace(plan, origin=_origin(file, store))
    try:
        held = store.plan()
    except InputError:  # there is no plan, or a damaged one that is about to be replaced
        return plan
    if take_over or file in _places(held, store):
        return plan
    other = _existing_file(held, store)
    if _trials(held) == _trials(plan):  # a copy of the study, which leaves the folder to the original
        return replace(plan, origin=held.origin) if other else plan
    has_moved = held.origin and _data(held) & _data(plan)
    # With no file to go by, as for a dict or a store of version 0.1.0, unrelated data shows that it is another study.
    is_edited = held.name == plan.name and _traits(held) & _traits(plan)
    if other is None and (is_edited or has_moved):
        return plan
    whose, this = (
        f"the study of {other}" if other else f"the study {held.name!r}",
        file or document.copy_of or document.origin,
    )
    whose += " on other data" * (other is None and held.name == plan.name)
    raise InputError(
        f"{store.location} holds {whose}, and {this} would take its place. Add one of these to the command:\n"
        f"  --dir {shlex.quote(_free_folder(store))}    to keep the two studies apart\n"
        "  --take-over    if this is a later version of that study (in Python, take_over=True)"
    )


def their_trainings(store: Store, plan: Plan) -> dict[str, set[str]]:
    """The trainings of every other study in the store than the latest `plan`'s, by the study's file or its name."""
    found: dict[str, set[str]] = {}
    own = _places(plan, store)
    with contextlib.suppress(InputError):  # a damaged plan hides those before it
        for each in store.plans():
            is_own = set(_places(each, store)) & set(own)
            file = None if is_own else _existing_file(each, store)
            if file or each.name != plan.name or not (is_own or _data(each) & _data(plan)):
                found.setdefault(str(file or each.name), set()).update(each.goals)
    return found


def _origin(file: Path | None, store: Store) -> tuple[str, ...]:
    """Also as seen from the store, so that a project which is copied with its results goes on at the new place."""
    if file is None:
        return ()
    return (*([os.path.relpath(file, store.files.folder)] if store.files.folder else []), str(file))


def _places(plan: Plan, store: Store) -> list[Path]:
    return [Path(os.path.realpath(Path(store.files.folder or "/", each))) for each in plan.origin]


def _existing_file(plan: Plan, store: Store) -> Path | None:
    return next(filter(os.path.isfile, _places(plan, store)), None)


def _trials(plan: Plan) -> tuple[object, ...]:
    """Those that the file names. A stored search has later stages too."""
    first = (trial for trial in plan.searched.trials if trial.setting.round is None)
    return plan.goal.epochs, {trial.id for trial in first}


def _data(plan: Plan) -> set[str]:
    return {setting.specification.data.fingerprint for setting in plan.settings}


def _traits(plan: Plan) -> set[object]:
    """Edited data keeps at least one of these: its numbers, its source, its shape or the name of a column."""
    found: set[object] = set()
    for encoding in plan.encodings.values():  # of a table, of a data frame, or of pixels
        found |= {*(each["name"] for each in encoding.get("features", ())), *encoding.get("columns", ())}
    for data in (setting.specification.data for setting in plan.settings):
        source = data.parameters.get("function") or data.path or data.name
        found |= {data.fingerprint, source, (*data.input_shape, data.outputs)}
    return found


def _free_folder(store: Store) -> str:
    place, mark, query = store.location.partition("?") if store.files.folder is None else (store.location, "", "")
    names = (f"{place.rstrip('/')}-{number}{mark}{query}" for number in itertools.count(2))
    return next(name for name in names if not Store(name).exists())
