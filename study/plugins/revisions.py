"""A plugin's revision, which stands for its code in identities. Code that says the same keeps the one that it has."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

from study import plugins
from study.core import secret_arguments
from study.core.code import Code, text_hash
from study.core.errors import InputError
from study.core.plan import Plan
from study.core.specification import Component, Plugin
from study.plugins import syntax
from study.store.store import Store


def meaning(code: Code) -> str:
    """No folder counts, so a project may move. A helper's name does, as a computed import may choose by it."""
    helpers = [f"{PurePath(file).name}={syntax.meaning(source)}" for file, source in code.files.items()][1:]
    reads = [f"{PurePath(file).name}={content}" for file, content in code.reads.items()]
    seen = sorted(f"{PurePath(file).name}={content}" for file, content in code.counted.items())
    return text_hash(" ".join([syntax.meaning(code.files[code.entry]), *helpers, *reads, *seen]))


def first(code: Code) -> str:
    """For code that a store has not seen. A single file has the hash of its text, as it has in every release."""
    is_alone = len(code.files) == 1 and not code.reads and not code.counted
    return text_hash(code.files[code.entry]) if is_alone else meaning(code)


class Revisions:
    def __init__(self, store: Store | None) -> None:
        self._store = store

    def seen_before(self, plugin: Plugin) -> dict[str, str]:
        """The files that the same source was last seen to open."""
        wanted = plugin.code and meaning(plugin.code.unwatched)
        found = (code.seen for *_, code in self._stored if code and code.seen and meaning(code.unwatched) == wanted)
        return next(found, {})

    def as_hashed(self, component: Component) -> dict[str, Any]:
        """Its parameters for the identity. Version 0.1 stored and hashed their secrets, and those trainings stay."""
        parameters = component.parameters
        hashed = secret_arguments.for_identity(parameters)
        if hashed == secret_arguments.values(parameters):
            return hashed
        stored = (setting.specification for plan in self._plans for setting in plan.settings)
        for old in (part for each in stored for part in (each.model, each.criterion, each.loss)):
            if old.name == component.name:
                same = {key: value for key, value in old.parameters.items() if value == parameters.get(key)}
                hashed |= {key: value for key, value in secret_arguments.values(same).items() if value != same[key]}
        return hashed

    def has_source(self, source: str) -> bool:
        return any(source in code.files.values() for *_, code in self._stored if code)

    def kept(self, reference: str, plugin: Plugin) -> Plugin:
        """The plugin under the revision that the store's plans have for its code, if they have one."""
        if plugin.code is None:
            return plugin
        wanted = meaning(plugin.code)
        same = [(name, old) for name, old, code in self._stored if code and meaning(code) == wanted]
        if same:
            _, best = max(same, key=lambda pair: (pair[0] == reference, pair[1].revision == plugin.revision))
            return replace(plugin, revision=best.revision)
        code = plugin.code
        if code.counted and (self.seen_before(plugin) or self._has_newer(code.counted, code, plugin.path)):
            return plugin
        old = self._stored_unwatched(code)
        if old is None and not self._has_newer(list(code.files)[1:], code, plugin.path):
            old = self._stored_as_one_file(reference, plugin, code)
        return plugin if old is None else replace(plugin, revision=old.revision)

    def _has_newer(self, names: Iterable[str], code: Code, path: str) -> bool:
        """Earlier releases kept no hash of these files, so their times must tell whether they were edited."""
        files = [file for name in names if (file := Path(code.folder(path), name)).exists()]
        stamps = self._store.files.listing("plans").values() if self._store and self._stored and files else ()
        planned = max((time or 0 for time, _ in stamps), default=0)
        return any(file.stat().st_mtime_ns > planned for file in files)

    def _stored_unwatched(self, code: Code) -> Plugin | None:
        """The same source as version 0.1 stored it. Once a plan has its files, that revision stands for those."""
        claimed = {old.revision for _, old, _ in self._stored if old.code and old.code.seen is not None}
        unclaimed = (old for _, old, _ in self._stored if old.revision not in claimed)
        return next((old for old in unclaimed if old.code and meaning(old.code) == meaning(code.unwatched)), None)

    def _stored_as_one_file(self, reference: str, plugin: Plugin, code: Code) -> Plugin | None:
        """The first release knew one file of a plugin. Once a plan has the others, that revision stands for them."""
        claimed = {old.revision for _, old, _ in self._stored if old.code}
        for name, old, known in self._stored:
            is_elsewhere = len(code.files) > 1 and name.rpartition(":")[0] != reference.rpartition(":")[0]
            if old.revision in claimed or is_elsewhere:  # a copy of the file may have other neighbours
                continue
            if known and syntax.meaning(known.files[known.entry]) == syntax.meaning(code.files[code.entry]):
                return old
            if old.module and old.revision == plugins.module_revision(plugins.module_of(plugin), plugin.attribute):
                return old
        return None

    @cached_property
    def _stored(self) -> list[tuple[str, Plugin, Code | None]]:
        """With their references, the latest first."""
        found: dict[tuple[str, str, str | None], Plugin] = {}
        for plan in self._plans:
            for used in (*(setting.specification.plugins for setting in plan.settings), plan.goal.plugins):
                for reference, plugin in used.items():
                    found.setdefault((reference, plugin.revision, plugin.code_key), plugin)
        return [(reference, plugin, plugin.files) for (reference, *_), plugin in found.items()]

    @cached_property
    def _plans(self) -> list[Plan]:
        found: list[Plan] = []
        with contextlib.suppress(InputError):  # a damaged plan is about to be replaced
            found.extend(self._store.plans() if self._store else ())
        return found


def edited_files(reference: str, old: Plugin, new: Plugin, folder: Path) -> list[str]:
    """What gave a plugin a new revision. Its own file is named as in the reference, and others from `folder`."""
    own = new.attribute if reference.startswith("__main__") else reference.rpartition(":")[0]
    if old.files is None or new.code is None:
        return [own]
    before = set(map(syntax.meaning, old.files.files.values()))
    changed = [file for file, source in new.code.files.items() if syntax.meaning(source) not in before]
    names = {PurePath(file).name for file in old.files.files}
    changed = [file for file in changed if PurePath(file).name in names] or changed  # a new file was not edited
    was, now = old.files.counted | old.files.reads, new.code.counted | new.code.reads
    changed += [file for file, content in now.items() if was.get(file, content) != content]
    changed = changed or [file for file in now if file not in was]
    return list(_named(changed, own, new.code, new.path, folder)) or [own]


def _named(files: list[str], own: str, code: Code, entry_path: str, folder: Path) -> Iterator[str]:
    for file in files:
        path = os.path.relpath(code.folder(entry_path) / file, folder.resolve())
        is_in_memory = file.endswith(">.py")
        is_named = file == code.entry and (own.endswith(".py") or is_in_memory)
        yield own if is_named else path if path.startswith("..") else f"./{path}"
