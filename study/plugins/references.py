"""Makes the plugin that `./file.py:name` or `module:name` refers to."""

import importlib
import logging
from collections.abc import Callable
from pathlib import Path

from study import plugins
from study.core.code import Code
from study.core.errors import InputError
from study.core.specification import Plugin
from study.plugins import importer, imports, installed, revisions
from study.plugins.imports import Followed

Warn = Callable[[str], None]
log = logging.getLogger(__name__)


def bind(reference: str, folder: Path, warn: Warn = log.warning) -> Plugin:
    """A file's path is relative to `folder`."""
    place, _, attribute = reference.rpartition(":")
    if not place or not all(part.isidentifier() for part in attribute.split(".")):
        raise InputError(f"{reference!r} names no function or class: write ./file.py:name or module:name")
    if place.endswith(".py") or "/" in place:
        path = (folder / Path(place).expanduser()).resolve()
        plugin = _own(attribute, lambda first: imports.of_file(path, folder, first=first), warn)
        return plugin or _installed(place, attribute)
    try:
        plugin = _own(attribute, lambda first: imports.of_module(place, folder, first), warn)
    except InputError as error:
        # A package may depend on its own name, as one does that looks up its version by __name__.
        try:
            return _installed(place, attribute)
        except InputError:
            raise error from error.__context__
    return plugin or _installed(place, attribute)


def of_code(attribute: str, code: Code, path: str, revision: str) -> Plugin:
    return Plugin(attribute=attribute, revision=revision, path=path, code=code, code_key=code.key)


def _own(attribute: str, follow: Callable[[list[Path]], Followed | None], warn: Warn) -> Plugin | None:
    """`follow` takes the folders that the plugin has put first in `sys.path`."""

    def loaded(found: Followed) -> Plugin:
        plugins.module_of(plugin := of_code(attribute, found.code, str(found.path), revisions.first(found.code)))
        return plugin

    if (found := follow([])) is None:
        return None
    owner = found.code, str(found.path)
    try:
        try:
            loaded(found)
        except InputError:
            if not importer.added_to_the_path(*owner):  # or it has said where the files are that it lacked
                raise
        if added := importer.added_to_the_path(*owner):
            with importer.others_last_on_the_path(*owner):
                found = follow([folder for folder, is_first in added.items() if is_first]) or found
        plugin = loaded(found)
    finally:  # if it fails, one of them may be the reason
        for text in found.warnings:
            warn(text)
    return plugin


def _installed(name: str, attribute: str) -> Plugin:
    try:
        module = importlib.import_module(name)
    except Exception as error:
        cure = f"install it, or write a file beside the study as ./{name}.py:{attribute}"
        raise InputError(f"the module {name!r} cannot be imported ({type(error).__name__}: {error}): {cure}") from None
    found = installed.find(name.partition(".")[0])
    if own := found and (found.path or found.place):
        # The user's own package, whose source cannot be stored. A file that imports it stands in, so that edits count.
        seen = imports.unsent(installed.module_files(own), own.parent)
        code = Code(files={f"<{name}>.py": f"from {name} import {attribute.partition('.')[0]}\n"}, seen=seen)
        return of_code(attribute, code, str(own.parent / code.entry), revisions.meaning(code))
    return Plugin(
        attribute=attribute,
        revision=plugins.module_revision(module, attribute),
        path=getattr(module, "__file__", None) or name,
        module=name,
    )
